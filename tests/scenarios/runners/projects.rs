//! Choosing a runner, building, and what only one of the runners has to cope with.

use std::fs;

use flakesift_core::report::Verdict;

use super::fixture::Fixture;
use crate::{
    cluster::harness::{Cluster, Process, joined},
    project::QUICK,
};

const GO_MODULE: &str = "module shop\n\ngo 1.20\n";
/// Two runs settle a test.
const FEW_RUNS: [&str; 4] = ["--confidence", "0.2", "--modes", "original,shuffled"];

fn go_tests(imports: &str, code: &str) -> String {
    format!("package shop\n\nimport (\"testing\"; {imports})\n\n{code}")
}

#[test]
fn several_ecosystems_are_named_with_the_way_to_choose() {
    let fixture = Fixture::needing(&[]).unwrap().file("api/go.mod", "").file("web/vitest.config.ts", "");
    fixture.assert_refused(&[], &["go (api/go.mod), vitest (web/vitest.config.ts)", "Give the project's folder"]);
    let fixture = fixture.file("Cargo.toml", "").file("tests/test_a.py", "").file("target/x/test_b.py", "");
    fixture.assert_refused(&[], &["cargo (Cargo.toml), pytest (tests/test_a.py). Choose one with --runner"]);
}

#[test]
fn a_missing_toolchain_is_named() {
    let fixture = Fixture::needing(&[]).unwrap().file("pom.xml", "");
    for (runner, program) in [("cargo", "cargo"), ("go", "go"), ("junit", "mvn"), ("jest", "node")] {
        fixture.assert_refused(&["--runner", runner, "--env", "PATH=/none"], &[&format!("`{program}` is not on PATH")]);
    }
}

#[test]
fn a_build_may_write_generated_code_anew_unless_that_never_ends() {
    let Some(fixture) = Fixture::needing(&["cargo"]) else { return };
    let script = |text: &str| format!("fn main() {{ std::fs::write(\"target/made.rs\", {text}).unwrap() }}");
    let fixture = fixture
        .file("Cargo.toml", "[package]\nname = 'shop'\nedition = '2021'\n[lib]\ndoctest = false")
        .file("build.rs", script("\"#[test] fn is_made() {}\""))
        .file("src/lib.rs", "#[path = \"../target/made.rs\"] mod made;")
        .file("target/made.rs", "");
    assert_eq!(fixture.run(&["--modes", "original", "--target", "is_made"]).report.tests.len(), 1);
    let always = "println!(\"cargo::rerun-if-changed=none\"); format!(\"// {:?}\", std::time::SystemTime::now())";
    let fixture = fixture.file("build.rs", script(&format!("{{ {always} }}")));
    fixture.assert_refused(&[], &["target/made.rs changed each time", "have git ignore it"]);
}

#[test]
fn a_failed_build_ends_with_the_tools_own_message() {
    let Some(fixture) = Fixture::needing(&["cargo", "go"]) else { return };
    let fixture = fixture
        .file("Cargo.toml", "[package]\nname = 'shop'\nedition = '2021'")
        .file("src/lib.rs", "fn broken() { no_such_function() }")
        .file("go.mod", GO_MODULE)
        .file("a_test.go", go_tests("", "func TestA(t *testing.T) { noSuchFunction() }"));
    fixture.assert_refused(&["--runner", "cargo"], &["could not be built", "cannot find function `no_such_function`"]);
    fixture.assert_refused(&["--runner", "go"], &["could not be built", "undefined: noSuchFunction"]);
}

#[test]
fn an_unsupported_version_is_refused() {
    let Some(fixture) = Fixture::needing(&["node"]) else { return };
    let fixture = fixture.file("jest.config.js", "").file("node_modules/jest/package.json", r#"{"version": "24.9.0"}"#);
    fixture.assert_refused(&[], &["needs jest 27 or later", "24.9.0"]);
}

#[test]
#[ignore = "slow: add `-- --ignored`"]
fn a_file_that_jest_cannot_load_leaves_the_others_judged() {
    let Some(fixture) = Fixture::needing(&["node", "npm"]) else { return };
    let fixture = fixture.with_node_modules().file("package.json", r#"{"jest": {}}"#);
    let fixture = fixture.file("a.test.js", "require('./absent')").file("b.test.js", "test('b', () => {})");
    let judged = fixture.run(&FEW_RUNS);
    judged.assert_verdicts(1, &[]);
    judged.assert_says("a.test.js could not be collected");
    assert_eq!(judged.status, 2);
}

#[test]
fn a_goroutine_that_outlives_its_test_is_not_charged_to_the_next() {
    let Some(fixture) = Fixture::needing(&["go"]) else { return };
    let code = "var started, leaked = make(chan bool), false
        func TestLeaks(t *testing.T) { leaked = true; go func() { <-started; panic(os.ErrClosed) }() }
        func TestInnocent(t *testing.T) { if leaked { close(started); select {} } }";
    let judged = fixture.file("go.mod", GO_MODULE).file("a_test.go", go_tests("\"os\"", code)).run(&[]);
    judged.assert_says("TestLeaks failed outside any test");
    assert!(judged.report.tests.iter().all(|test| test.failures.is_empty()), "{}", judged.text);
}

#[test]
#[ignore = "slow: add `-- --ignored`"]
fn gradle_runs_junit_6_with_the_tasks_own_settings() {
    let Some(fixture) = Fixture::needing(&["gradle"]) else { return };
    let fixture = fixture.with("gradle").with_folder("tests/fixtures/jupiter", "jupiter");
    let chosen = ["*.healthy", "*.excluded", "*.skipped", "StepsTest"].map(|pattern| ["--tests", pattern]).concat();
    let judged = fixture.run(&[&FEW_RUNS[..], &["--sandbox", "off", "--"], &chosen].concat());
    judged.assert_verdicts(4, &[("jupiter::shop.KindsTest#skipped", Verdict::Skipped)]);
    judged.assert_says("JUnit 6");
}

#[test]
#[ignore = "slow: add `-- --ignored`"]
fn a_worker_builds_a_snapshot_once() {
    let Some(fixture) = Fixture::needing(&["go"]) else { return };
    let code = "var dirty bool
        func TestVictim(t *testing.T) { if _, err := os.Stat(\"go.mod\"); dirty || err != nil { t.Fail() } }
        func TestPolluter(t *testing.T) { dirty = true }";
    let fixture = fixture.file("go.mod", GO_MODULE).file("a_test.go", go_tests("\"os\"", code));
    let cluster = Cluster::start(fixture.project, &[]);
    let _worker = joined(cluster.worker_command("one").env("HOME", std::env::home_dir().unwrap()));
    let binaries = || {
        let files = walkdir::WalkDir::new(cluster.project.beside("worker-one")).into_iter().flatten();
        let built = files.filter(|file| file.file_name() == "shop.test");
        built.map(|file| fs::metadata(file.path()).unwrap().modified().unwrap()).collect::<Vec<_>>()
    };
    let [first, second] = ["auto", "off"].map(|sandbox| {
        let mut submit = cluster.command(&["submit", "--json", "-", "--confidence", QUICK, "--sandbox", sandbox]);
        Process::start(&mut submit).judged().assert_verdicts(2, &[("a_test.go::TestVictim", Verdict::Od)]);
        binaries()
    });
    assert_eq!((first.len(), &first), (1, &second));
}

#[test]
#[ignore = "slow: add `-- --ignored`"]
fn playwrights_projects_are_apart_and_run_after_their_set_up() {
    let Some(fixture) = Fixture::needing(&["node", "npm"]) else { return };
    let settings = "module.exports = { projects: [
        { name: 'log in', testMatch: 'in.js' },
        { name: 'one', dependencies: ['log in'] },
        { name: 'two', dependencies: ['log in'] },
    ] };";
    let spec = |call: &str| format!("require('@playwright/test').test('it', () => require('fs').{call});");
    let fixture = fixture.with_node_modules().file("playwright.config.js", settings);
    let fixture = fixture.file("in.js", spec("mkdirSync('session')")).file("a.spec.js", spec("readdirSync('session')"));
    let judged = fixture.run(&["--modes", "original,shuffled", "--confidence", "0.4"]);
    judged.assert_verdicts(2, &[]);
    judged.assert_says("are not judged: log in");
    let orders = judged.test("a.spec.js[two]::it").outcomes;
    assert!(orders.shuffled.passed > 0 && judged.report.cost.pair_coverage == Some(1.0), "{}", judged.text);
}
