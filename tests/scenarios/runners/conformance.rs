//! One scenario for every runner. A fixture's tests say what they are by their names, and its NOD test fails on its
//! fifth turn only. The runners whose processes are slowest to start also have a short form of it, which is a whole job
//! of the victim's file.

use flakesift_core::report::{JobState, Kind, Outcomes, TestReport, Verdict};

use super::fixture::Fixture;
use crate::project::{ALL_MODES, Judged};

/// What differs between runners.
#[derive(Default)]
struct Expected<'a> {
    arguments: &'a [&'a str],
    tests: usize,
    /// Ids that are hard to pass on, or to keep apart.
    awkward: &'a [&'a str],
    /// How the commands for the victim and for the brittle test start.
    commands: [&'a str; 2],
    /// In the failures of the crash and of the hang.
    last_words: [&'a str; 2],
    notes: &'a [&'a str],
    /// The framework's own command, which is to go on after a failure.
    plain: &'a str,
    /// The runner's arguments that leave only the victim, its polluter and its cleaner.
    victims_file: &'a [&'a str],
}

fn is(test: &TestReport, role: &str) -> bool {
    test.id.rsplit([':', '#', ' ']).next().unwrap().to_lowercase().contains(role)
}

fn the<'a>(judged: &'a Judged, role: &str) -> &'a TestReport {
    judged.report.tests.iter().find(|test| is(test, role)).unwrap_or_else(|| panic!("no {role} in:\n{}", judged.text))
}

fn healthy<'a>(judged: &'a Judged, expected: &'a Expected) -> impl Iterator<Item = &'a TestReport> {
    let with_role = ["healthy", "cleaner", "survivor"].map(|role| the(judged, role));
    with_role.into_iter().chain(expected.awkward.iter().map(|id| judged.test(id)))
}

fn tells_of_each_test(judged: &Judged, expected: &Expected) {
    expected.notes.iter().for_each(|note| judged.assert_says(note));
    for test in healthy(judged, expected) {
        let Outcomes { original, shuffled, .. } = &test.outcomes;
        assert!(original.passed > 0 && shuffled.passed > 0 && test.outcomes.total().failed == 0, "{test:?}");
    }
    let [crash, hang] = expected.last_words;
    for (role, words) in [("broken", "it is broken"), ("victim", "it is dirty"), ("crash", crash), ("hang", hang)] {
        let failures = &the(judged, role).failures;
        assert!(failures.iter().any(|failure| failure.message.contains(words)), "{words:?} is not in {failures:?}");
    }
    assert_eq!(the(judged, "hang").failures[0].error_type, "Timeout");
}

fn judges_one_file(fixture: &Fixture, expected: &Expected) {
    let judged =
        fixture.run(&[&ALL_MODES[..], &["--confidence", "0.5", "--no-leaks", "--"], expected.victims_file].concat());
    judged.assert_verdicts(3, &[(&the(&judged, "victim").id, Verdict::Od)]);
    assert_eq!((judged.status, judged.report.state), (1, JobState::Finished), "{}", judged.text);
    let Outcomes { isolated, native, .. } = the(&judged, "polluter").outcomes;
    assert!(isolated.passed > 0 && native.passed == 2, "{}", judged.text);
    finds_the_polluter(fixture, &judged, expected);
}

fn conforms(fixture: &Fixture, expected: &Expected) {
    let judged = fixture.run(&[&["--test-timeout", "5s"], expected.arguments].concat());
    let roles = [
        ("skipped", Verdict::Skipped),
        ("broken", Verdict::Broken),
        ("crash", Verdict::Broken),
        ("hang", Verdict::Broken),
        ("nod", Verdict::Nod),
        ("victim", Verdict::Od),
        ("brittle", Verdict::Od),
    ];
    let with_role = |(role, verdict)| {
        the(&judged, role);
        judged.report.tests.iter().filter(move |test| is(test, role)).map(move |test| (test.id.as_str(), verdict))
    };
    judged.assert_verdicts(expected.tests, &roles.into_iter().flat_map(with_role).collect::<Vec<_>>());
    assert_eq!(judged.status, 1, "{}", judged.text);
    tells_of_each_test(&judged, expected);
    assert!(healthy(&judged, expected).all(|test| test.outcomes.isolated.passed > 0), "{}", judged.text);

    finds_the_polluter(fixture, &judged, expected);
    let victim = the(&judged, "victim");
    assert!(victim.notes.iter().any(|note| note.contains("in the process, not in a file")), "{victim:?}");
    assert!(victim.cleaners.iter().all(|id| *id == the(&judged, "cleaner").id), "{victim:?}");
    let command = blames(&judged, "brittle", Kind::Brittle, "setter", expected.commands[1]);
    // A replay builds first, so the victim's is enough.
    if expected.commands[1] != "replay" {
        fails_by(fixture, command, "brittle");
    }
    if !expected.plain.is_empty() {
        skips_the_quarantine(fixture, &judged, expected);
    }
}

/// Gives the command that reproduces the failure, which must have `words`.
fn blames<'a>(judged: &'a Judged, role: &str, kind: Kind, culprit: &str, words: &str) -> &'a str {
    let test = the(judged, role);
    assert_eq!((test.kind, &test.culprits), (Some(kind), &vec![vec![the(judged, culprit).id.clone()]]));
    let command = &test.reproduce.as_ref().unwrap().command;
    assert!(command.contains(words), "{command}");
    command
}

fn fails_by(fixture: &Fixture, command: &str, role: &str) {
    let ran = fixture.shell(command);
    let output = (ran.stdout + &ran.stderr).to_lowercase();
    assert!(ran.status != 0 && output.contains(role) && output.contains("fail"), "{command}\n{output}");
}

fn finds_the_polluter(fixture: &Fixture, judged: &Judged, expected: &Expected) {
    fails_by(fixture, blames(judged, "victim", Kind::Victim, "polluter", expected.commands[0]), "victim");
}

/// The hang would outlast the timeout, and the broken test shows that others still run.
fn skips_the_quarantine(fixture: &Fixture, judged: &Judged, expected: &Expected) {
    let quarantine = |arguments: &[&str]| {
        let ran = fixture.project.ask(&[&["quarantine"], arguments].concat());
        assert_eq!(ran.status, 0, "{}", ran.stderr);
        ran.stdout
    };
    quarantine(&["propose", "--apply"]);
    let deadly = judged.report.tests.iter().filter(|test| is(test, "hang") || is(test, "crash")).map(|test| &*test.id);
    deadly.chain(expected.awkward.iter().copied()).for_each(|id| drop(quarantine(&["add", id, "--reason", "deadly"])));
    let command = format!("timeout 200 {} {}", expected.plain, quarantine(&["skip-args"]));
    let ran = fixture.shell(&command);
    let output = ran.stdout + &ran.stderr;
    assert!(ran.status == 1 || ran.status == 101, "{command}\n{output}");
    assert!(output.contains("it is broken") && !output.contains("it is dirty"), "{command}\n{output}");
}

#[test]
fn cargo() {
    let Some(fixture) = Fixture::needing(&["cargo"]) else { return };
    let expected = Expected {
        arguments: &["--", "--features", "extra"],
        tests: 16,
        awkward: &[
            "member/tests/kinds.rs::größe::r#type",
            "member/tests/kinds.rs::panics",
            "src/lib.rs::with_feature",
            "tests/own_harness.rs",
        ],
        commands: ["--shuffle-seed=", "cargo test --features extra --workspace --lib -- "],
        last_words: ["status 0", "did not end"],
        plain: "cargo test --features extra --workspace --no-fail-fast",
        ..Expected::default()
    };
    conforms(&fixture.with("cargo"), &expected);
}

#[test]
fn go() {
    let Some(fixture) = Fixture::needing(&["go"]) else { return };
    let expected = Expected {
        tests: 17,
        awkward: &[
            "state_test.go::TestTwice",
            "external_test.go::TestTwice",
            "external_test.go::FuzzSeeds",
            "external_test.go::Example",
            "kinds/kinds_test.go::TestGröße",
        ],
        commands: ["'^(TestPolluter|TestVictim)$' -shuffle=", "go test . -count=1 -run"],
        last_words: ["panic: boom\nat ", "deadly_test.go:10"],
        plain: "go test ./...",
        ..Expected::default()
    };
    conforms(&fixture.with("go"), &expected);
}

#[test]
#[ignore = "slow: add `-- --ignored`"]
fn command() {
    let Some(fixture) = Fixture::needing(&["rspec"]) else { return };
    let expected = Expected {
        tests: 13,
        awkward: &["spec/shop_spec.rb::Shop größe \"a\" # SKIP \\ $(c)"],
        commands: ["replay"; 2],
        last_words: ["status 0", "did not end"],
        ..Expected::default()
    };
    conforms(&fixture.with("rspec").with_folder("example/rspec", ""), &expected);
}

type Scenario = fn(&Fixture, &Expected);

fn junit(scenario: Scenario) {
    let Some(fixture) = Fixture::needing(&["mvn", "javac"]) else { return };
    let expected = Expected {
        tests: 23,
        awkward: &[
            "four::shop.ParametersTest#named[größe \"a\"::b #$(c)]",
            "four::shop.OldTest#testHealthy",
            "four::shop.StepsTest#second",
            "jupiter::shop.StepsTest#later",
            "jupiter::shop.KindsTest#größe()",
            "jupiter::shop.KindsTest#größe(java.lang.String)",
        ],
        commands: ["replay"; 2],
        last_words: ["status 0", "ZDeadlyTest.java:13"],
        notes: &["shop.StepsTest failed outside any test"],
        plain: "mvn --batch-mode --fail-at-end test",
        victims_file: &["--projects", "four", "-Dtest=StateTest"],
        ..Expected::default()
    };
    scenario(&fixture.with("maven").with_folder("tests/fixtures/jupiter", "jupiter"), &expected);
}

fn javascript(tool: &str, crash: &str, scenario: Scenario) {
    let Some(fixture) = Fixture::needing(&["node", "npm"]) else { return };
    let expected = Expected {
        tests: 14,
        awkward: &["kinds.test.js::größe \"a\"::b $(c)::twice", "kinds.test.js::größe \"a\"::b $(c)::twice #2"],
        commands: ["replay", &format!("npx {tool} ")],
        last_words: [crash, "did not end"],
        notes: &["kinds.test.js failed outside any test"],
        plain: &format!("node_modules/.bin/{tool}"),
        victims_file: &["state.test.ts"],
        ..Expected::default()
    };
    scenario(&fixture.with("javascript").with(tool).with_node_modules(), &expected);
}

fn jest(scenario: Scenario) {
    javascript("jest", "SIGSEGV", scenario);
}

fn vitest(scenario: Scenario) {
    javascript("vitest", "worker", scenario);
}

fn playwright(scenario: Scenario) {
    let Some(fixture) = Fixture::needing(&["node", "npm"]) else { return };
    let expected = Expected {
        tests: 15,
        awkward: &["e2e/kinds.spec.js[one]::größe \"a\"::b $(c)::anywhere", "e2e/kinds.spec.js[one]::steps::second"],
        commands: ["replay", "npx playwright test e2e/b.spec.js "],
        last_words: ["SIGKILL", "did not end"],
        plain: "node_modules/.bin/playwright test --retries=0 --reporter=line",
        victims_file: &["state.spec.ts"],
        ..Expected::default()
    };
    scenario(&fixture.with("playwright").with_node_modules(), &expected);
}

macro_rules! in_both_forms {
    ($($(#[$of_short:meta])* $runner:ident),*) => {$(
        mod $runner {
            #[test]
            $(#[$of_short])*
            fn conforms_in_short() {
                super::$runner(super::judges_one_file);
            }

            #[test]
            #[ignore = "slow: add `-- --ignored`"]
            fn conforms() {
                super::$runner(super::conforms);
            }
        }
    )*};
}

in_both_forms!(
    jest,
    junit,
    #[ignore = "slow: add `-- --ignored`"]
    playwright,
    #[ignore = "slow: add `-- --ignored`"]
    vitest
);
