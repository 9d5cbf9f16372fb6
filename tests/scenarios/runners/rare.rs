//! Rare flakes, which a job finds and explains without being asked to provoke.

use std::process::Command;

use flakesift_core::report::{
    Cause::{self, Clock, RandomSeed, Timing, Unordered},
    TestReport,
};

use super::fixture::Fixture;
use crate::{
    project,
    project::{ALL_MODES, Judged},
    python::succeed,
};

/// The least at which a job provokes unasked.
const CONFIDENCE: &str = "0.75";

fn job(fixture: &Fixture, confidence: &str) -> Judged {
    // The project's own command would take most of the time.
    fixture.run(&[&ALL_MODES[..], &["--confidence", confidence, "--native-command", "true", "--no-leaks"]].concat())
}

/// Each test is named by the end of its id. All others must have no cause.
#[track_caller]
fn assert_causes(judged: &Judged, expected: &[(&str, Cause)]) {
    for test in &judged.report.tests {
        let cause = expected.iter().find(|(name, _)| test.id.ends_with(name)).map(|(_, cause)| *cause);
        assert_eq!(test.cause, cause, "{} in:\n{}", test.id, judged.text);
    }
}

fn line(test: &TestReport) -> Option<&str> {
    test.conditions.first()?.line.as_deref()
}

#[test]
fn pytest_also_with_a_failure_from_ci_and_in_the_next_job() {
    const LATE: &str = "test_rare.py::test_has_a_deadline";
    let report = r#"<testsuite><testcase classname="test_rare" name="test_has_a_deadline">
        <failure message="AssertionError: it is late"/></testcase></testsuite>"#;
    let project = project!("bare").file("test_rare.py", include_str!("../../fixtures/rare/pytest/test_rare.py"));
    let project = project.file("ci.xml", report);
    assert_eq!(project.ask(&["import", "ci.xml"]).status, 0);
    let job = |seed| project.run(&[&ALL_MODES[..], &["--confidence", CONFIDENCE, "--seed", seed]].concat());
    let causes = [("a_deadline", Timing), ("twice", Clock), ("folder", Unordered)];

    let first = job("1");
    assert_causes(&first, &causes);
    first.assert_verdicts(4, &[]);
    let late = first.test(LATE);
    assert_eq!(
        (line(late), late.conditions[0].in_history, first.status),
        (Some("test_rare.py:12"), true, 0),
        "{}",
        first.text
    );
    let summary = first.text.split_once("\n\nsensitive  ").unwrap().1;
    assert!(summary.starts_with(LATE), "{summary}");
    assert_eq!(project.shell(&late.reproduce.as_ref().unwrap().command).status, 1);

    let second = job("2");
    assert_causes(&second, &causes);
    assert_eq!(
        (second.report.cost.provoked_runs, second.test(LATE).conditions[0].earlier_job.as_deref()),
        (0, Some("1"))
    );
}

#[test]
fn a_python_generator_that_seeds_itself_follows_the_runs_seed() {
    let project =
        project!("bare").file("test_a.py", "import random\ndef test_a(): raise Exception(random.Random().random())");
    let draws = |seed| {
        let failures = project.run(&["--max-runs", "2", "-j", "1", "--seed", seed]).report.tests.remove(0).failures;
        Vec::from_iter(failures.into_iter().map(|failure| failure.message))
    };
    let first = draws("1");
    assert!(first == draws("1") && first != draws("2"), "{first:?}");
}

#[test]
#[ignore = "slow: add `-- --ignored`"]
fn go() {
    let Some(fixture) = Fixture::needing(&["go"]) else { return };
    let judged = job(&fixture.with("rare/go"), "0.95");
    let (timing, others) = (
        [("Deadline", Timing), ("Waiting", Timing), ("Early", Timing)],
        [("Twice", Clock), ("Order", Unordered), ("Draws", RandomSeed)],
    );
    assert_causes(&judged, &[&timing[..], &others].concat());
    assert_eq!(line(&judged.report.tests[0]), Some("rare_test.go:16"), "{}", judged.text);
}

#[test]
#[ignore = "slow: add `-- --ignored`"]
fn cargo() {
    let Some(fixture) = Fixture::with_manifest(&["cargo"], "rare", "cargo", "Cargo.toml.in") else { return };
    let causes = [("deadline", Timing), ("expires", Timing), ("twice", Clock), ("draws", RandomSeed)];
    assert_causes(&job(&fixture, "0.95"), &causes);
}

#[test]
#[ignore = "slow: add `-- --ignored`"]
fn junit() {
    let Some(fixture) = Fixture::with_manifest(&["mvn", "javac"], "rare", "maven", "pom.xml") else { return };
    assert_causes(&job(&fixture, "0.9"), &[("Deadline", Timing), ("draws", RandomSeed)]);
}

#[test]
#[ignore = "slow: add `-- --ignored`"]
fn jest_and_vitest() {
    for tool in ["jest", "vitest"] {
        let Some(fixture) = Fixture::needing(&["node", "npm"]) else { return };
        let fixture = fixture.with("rare/javascript").with(&format!("watchers/{tool}")).with_node_modules();
        assert_causes(&job(&fixture, "0.9"), &[("deadline", Timing), ("twice", Clock), ("timer", Clock)]);
    }
}

#[test]
#[ignore = "slow: add `-- --ignored`"]
fn vitest_before_version_3() {
    let tests =
        "let isDirty; test('victim', () => expect(isDirty).toBeFalsy()); test('polluter', () => { isDirty = true })";
    for version in ["1", "2"] {
        let Some(fixture) = Fixture::needing(&["node", "npm"]) else { return };
        let fixture = fixture.with("watchers/vitest").file("a.test.js", tests);
        let install = ["install", "--no-audit", "--no-fund", &format!("vitest@{version}")];
        succeed(Command::new("npm").args(install).current_dir(fixture.project.path()));
        let judged = fixture.run(&ALL_MODES);
        assert_eq!(judged.test("a.test.js::victim").culprits, [["a.test.js::polluter"]], "{}", judged.text);
        assert!(judged.test("a.test.js::polluter").outcomes.native.passed > 0, "{}", judged.text);
    }
}
