//! Races between tests, in each framework.
//!
//! In every project one test holds some state for a while, and another watches for it and fails if it sees it. A second
//! such pair is kept apart in the framework's own way, and must stay non-flaky.

use flakesift_core::report::{Cause, Resource, ResourceKind, TestReport, Verdict};

use crate::{
    project,
    project::{Judged, Ran},
    runners::fixture::Fixture,
};

const AT_ONCE: [&str; 5] = ["--modes", "original,shuffled,native", "--confidence", "0.6", "--no-leaks"];

/// Checks that the job's one finding is this race, and that its printed command shows it.
#[track_caller]
fn race<'a>(judged: &'a Judged, [test, partner]: [&str; 2], shell: impl Fn(&str) -> Ran) -> &'a TestReport {
    let found: Vec<_> =
        judged.report.entries().filter(|one| one.is_finding() || one.verdict != Verdict::NonFlaky).collect();
    let [race] = found[..] else { panic!("not one finding in:\n{}", judged.text) };
    assert_eq!(
        (&*race.id, race.cause, &race.partners[..]),
        (test, Some(Cause::Concurrency), &[partner.to_owned()][..]),
        "{}",
        judged.text
    );
    let drawn = |id: &str| race.race.iter().flat_map(|race| &race.lanes).any(|bar| bar.id == id);
    assert!(drawn(test) && drawn(partner), "{race:?}");
    let Ran { status, stdout, stderr } = shell(&race.reproduce.as_ref().unwrap().command);
    assert!(status != 0 && format!("{stdout}{stderr}").contains("they met"), "{}\n{stdout}{stderr}", judged.text);
    race
}

#[track_caller]
fn assert_shared(race: &TestReport, kind: ResourceKind, name: &str) {
    assert_eq!(race.race.as_ref().unwrap().shared, [Resource { kind, name: name.into() }]);
}

const GO_HELPERS: &str = r#"
    // With more than one core, the other package is sure to come.
    func goesOn(turn int) bool {
        _, err := os.Stat("../watched")
        return turn < 3 || (os.Getenv("GOMAXPROCS") != "1" && err != nil && turn < 600)
    }
    func hold(path string) { os.WriteFile(path, nil, 0600); time.Sleep(100 * time.Millisecond); os.Remove(path) }
    func watch(t *testing.T, path string) {
        for begun := time.Now(); time.Since(begun) < 100*time.Millisecond; time.Sleep(time.Millisecond) {
            if _, err := os.ReadFile(path); err == nil { t.Fatal("they met") }
        }
    }"#;

fn go_package(name: &str, tests: &str) -> String {
    format!("package {name}\nimport (\"os\"; \"testing\"; \"time\")\n{GO_HELPERS}\n{tests}")
}

#[test]
#[ignore = "slow: add `-- --ignored`"]
fn go_packages_that_only_a_larger_machine_overlaps_are_sensitive() {
    let Some(fixture) = Fixture::needing(&["go"]) else { return };
    let holds = r#"func TestHolds(t *testing.T) { for i := 0; goesOn(i); i++ { hold("../draft") } }
        func TestHoldsInTurn(t *testing.T) { t.Parallel(); hold("own") }
        func TestWatchesInTurn(t *testing.T) { watch(t, "own") }"#;
    let watches = r#"func TestWatches(t *testing.T) {
        defer os.WriteFile("../watched", nil, 0600)
        for i := 0; goesOn(i); i++ { watch(t, "../draft") }
    }"#;
    let fixture = fixture.file("go.mod", "module shop\ngo 1.20").file("a/a_test.go", go_package("a", holds));
    let fixture = fixture.file("b/b_test.go", go_package("b", watches));
    let judged = fixture.run(&[&AT_ONCE[..], &["--env", "GOMAXPROCS=1"]].concat());
    let race = race(&judged, ["b/b_test.go::TestWatches", "a/a_test.go::TestHolds"], |command| fixture.shell(command));
    assert_eq!((race.verdict, race.sensitive, judged.status), (Verdict::NonFlaky, true, 0));
    assert!(race.race.as_ref().unwrap().shared.contains(&Resource { kind: ResourceKind::File, name: "draft".into() }));
}

#[test]
#[ignore = "slow: add `-- --ignored`"]
fn a_go_race_that_needs_a_late_start_is_found_from_a_log_and_replayed() {
    let Some(fixture) = Fixture::needing(&["go"]) else { return };
    // Natively they start together or in turn, so the first has always looked before the second holds the file.
    let tests = r#"func TestLooks(t *testing.T) { t.Parallel(); if _, err := os.Stat("draft"); err == nil { t.Fatal("they met") } }
        func TestHolds(t *testing.T) { t.Parallel(); time.Sleep(100 * time.Millisecond); hold("draft") }"#;
    let event = |event: &str| {
        event
            .split_once(' ')
            .map(|(action, test)| format!(r#"{{"Action":"{action}","Package":"shop","Test":"Test{test}"}}"#))
    };
    let log =
        ["cont Holds", "cont Looks", "fail Looks", "pass Holds"].into_iter().filter_map(event).collect::<Vec<_>>();
    let fixture = fixture.file("go.mod", "module shop\ngo 1.20").file("a_test.go", go_package("shop", tests));
    let fixture = fixture.file("ci.json", log.join("\n"));
    // The race detector would have to compile the standard library.
    let judged = fixture.run(&[&AT_ONCE[..], &["--order", "ci.json", "--env", "CGO_ENABLED=0"]].concat());
    let race = race(&judged, ["a_test.go::TestLooks", "a_test.go::TestHolds"], |command| {
        fixture.shell(&format!("CGO_ENABLED=0 {command}"))
    });
    assert!(race.sensitive && race.reproduce.as_ref().unwrap().replay_file.is_some(), "{}", judged.text);
}

#[test]
#[ignore = "slow: add `-- --ignored`"]
fn gos_race_detector_gives_the_two_lines() {
    let Some(fixture) = Fixture::needing(&["go", "cc"]) else { return };
    let tests = r#"package shop
        import ("sync"; "testing"; "time")
        var percent, locked int
        var lock sync.Mutex
        func hold(value *int) { *value = 20; time.Sleep(40 * time.Millisecond); *value = 0 }
        func look(t *testing.T, value *int) { time.Sleep(20 * time.Millisecond); if *value != 0 { t.Fatal("they met") } }
        func TestHolds(t *testing.T) { t.Parallel(); hold(&percent) }
        func TestLooks(t *testing.T) { t.Parallel(); look(t, &percent) }
        func TestHoldsLocked(t *testing.T) { t.Parallel(); lock.Lock(); defer lock.Unlock(); hold(&locked) }
        func TestLooksLocked(t *testing.T) { t.Parallel(); lock.Lock(); defer lock.Unlock(); look(t, &locked) }"#;
    let fixture = fixture.file("go.mod", "module shop\ngo 1.20").file("a_test.go", tests);
    let judged = fixture.run(&[&AT_ONCE[..], &["--", "-parallel=4"]].concat());
    let race = race(&judged, ["a_test.go::TestLooks", "a_test.go::TestHolds"], |command| fixture.shell(command));
    assert_eq!(race.verdict, Verdict::Nod);
    ["a write at a_test.go:5", "a read at a_test.go:6", "t.Setenv"]
        .into_iter()
        .for_each(|words| judged.assert_says(words));
}

#[test]
fn a_target_gets_its_partner_among_the_other_tests_of_its_binary() {
    let Some(fixture) = Fixture::needing(&["cargo"]) else { return };
    let tests = r#"use std::{env, thread::sleep, time::Duration};
        #[test] fn holds() { env::set_var("MODE", "1"); sleep(Duration::from_millis(100)); env::remove_var("MODE") }
        #[test] fn watches() { for _ in 0..50 { assert!(env::var("MODE").is_err(), "they met"); sleep(Duration::from_millis(1)) } }"#;
    let fixture = fixture.file("Cargo.toml", "[package]\nname = 'shop'\nedition = '2021'").file("tests/a.rs", tests);
    let judged = fixture.run(&[&AT_ONCE[..], &["--env", "RUST_TEST_THREADS=2", "--target", "watches"]].concat());
    let race = race(&judged, ["tests/a.rs::watches", "tests/a.rs::holds"], |command| fixture.shell(command));
    assert_eq!(race.verdict, Verdict::Nod);
}

#[test]
fn cargos_threads_meet_on_a_variable_and_the_race_is_in_every_report() {
    let Some(fixture) = Fixture::needing(&["cargo"]) else { return };
    let tests = r#"use std::{env, sync::Mutex, thread::sleep, time::Duration};
        static LOCK: Mutex<()> = Mutex::new(());
        fn hold(name: &str) { env::set_var(name, "1"); sleep(Duration::from_millis(100)); env::remove_var(name) }
        fn watch(name: &str) { for _ in 0..50 { assert!(env::var(name).is_err(), "they met"); sleep(Duration::from_millis(1)) } }
        #[test] fn holds() { hold("MODE") }
        #[test] fn writes_and_is_timed() {
            let _lock = LOCK.lock();
            let began = std::time::Instant::now();
            (0..5).for_each(|_| env::set_var("BRIEF", "1"));
            if began.elapsed().as_millis() >= 50 { std::fs::write(env::var("TURNS").unwrap(), "").unwrap() }
        }
        #[test] fn watches() { watch("MODE") }
        #[test] fn locked_holds() { let _lock = LOCK.lock(); hold("OTHER") }
        #[test] fn locked_watches() { let _lock = LOCK.lock(); watch("OTHER") }"#;
    let fixture = fixture.file("Cargo.toml", "[package]\nname = 'shop'\nedition = '2021'").file("tests/a.rs", tests);
    let judged = fixture.run(&[&AT_ONCE[..], &["--env", "RUST_TEST_THREADS=4"]].concat());
    let race = race(&judged, ["tests/a.rs::watches", "tests/a.rs::holds"], |command| fixture.shell(command));
    assert_eq!((race.verdict, judged.status), (Verdict::Nod, 1));
    assert_shared(race, ResourceKind::Variable, "MODE");
    assert!(fixture.project.beside("shared/turns").exists(), "no wide run has paused after a change");
    assert_eq!(Some(race.score.upper), race.score.upper_by_mode.native, "serial runs have thinned its rate");
    let words =
        ["Race  tests/a.rs::watches", "runs of `cargo test --no-fail-fast`; never when they run apart", "#[serial]"];
    words.into_iter().for_each(|words| judged.assert_says(words));
    assert!(
        judged.report.native.as_ref().is_some_and(|native| native.overlap_coverage == Some(1.0)),
        "{}",
        judged.text
    );

    let files = ["html", "markdown", "junit", "csv"].map(|kind| (format!("--{kind}"), fixture.project.beside(kind)));
    let mut report = fixture.project.flakesift(&["report"]);
    files.iter().fold(&mut report, |command, (flag, file)| command.arg(flag).arg(file)).output().unwrap();
    let texts = files.map(|(_, file)| std::fs::read_to_string(file).unwrap());
    assert!(texts[0].contains("A lane that ran tests/a.rs::holds"));
    let others = [fixture.project.ask(&["explain", "tests/a.rs::watches"]).stdout];
    for text in texts.iter().chain(&others) {
        assert!(text.to_lowercase().contains("beside") || text.contains("concurrency"), "{text}");
    }
}

#[test]
#[ignore = "slow: add `-- --ignored`"]
fn xdists_workers_meet_on_a_port_and_a_group_keeps_two_apart() {
    let tests = "import socket, time, pytest
def hold(port):
    with socket.create_server(('127.0.0.1', port), backlog=200): time.sleep(0.4)
def watch(port):
    for _ in range(40):
        with socket.socket() as client: assert client.connect_ex(('127.0.0.1', port)), 'they met'
        time.sleep(0.01)
def test_holds(): hold(PORT)
def test_watches(): watch(PORT)
@pytest.mark.xdist_group('port')
def test_grouped_holds(): hold(OTHER)
@pytest.mark.xdist_group('port')
def test_grouped_watches(): watch(OTHER)";
    let free = [(); 2].map(|()| std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let [port, other] = free.map(|socket| socket.local_addr().unwrap().port().to_string());
    let project = project!("plugins").file("test_a.py", tests.replace("PORT", &port).replace("OTHER", &other));
    let project = project.file("pytest.ini", "[pytest]\naddopts = -n 3 --dist loadgroup -p no:randomly -p no:django");
    let judged = project.run(&[&AT_ONCE[..4], &["-j", "1"]].concat());
    let race = race(&judged, ["test_a.py::test_watches", "test_a.py::test_holds"], |command| project.shell(command));
    assert_shared(race, ResourceKind::Port, &port);
    judged.assert_says("xdist_group");
}

fn files_race(tool: &str, package: &str, imports: &str) {
    let Some(fixture) = Fixture::needing(&["node", "npm"]) else { return };
    let hold =
        |file| format!("async () => {{ fs.writeFileSync('{file}', ''); await pause(1000); fs.rmSync('{file}'); }}");
    let watch = |file| {
        format!(
            "async () => {{ for (let i = 0; i < 50; i++, await pause(20)) if (fs.existsSync('{file}')) throw Error('they met'); }}"
        )
    };
    let start = format!("{imports}; const pause = (millis) => new Promise((done) => setTimeout(done, millis));");
    let in_turn = format!("test('holds in turn', {}); test('watches in turn', {});", hold("own"), watch("own"));
    let fixture = fixture.with_node_modules().file("package.json", package);
    let fixture = fixture.file("a.test.js", format!("{start} test('holds', {}); {in_turn}", hold("draft")));
    let fixture = fixture.file("b.test.js", format!("{start} test('watches', {});", watch("draft")));
    let judged = fixture.run(&AT_ONCE);
    let race = race(&judged, ["b.test.js::watches", "a.test.js::holds"], |command| fixture.shell(command));
    assert!(race.reproduce.as_ref().unwrap().command.contains(&format!("npx {tool}")), "{}", judged.text);
    assert_shared(race, ResourceKind::File, "draft");
}

#[test]
#[ignore = "slow: add `-- --ignored`"]
fn jests_workers_meet_on_a_file() {
    files_race("jest", r#"{"scripts": {"test": "jest"}, "jest": {"transform": {}}}"#, "const fs = require('fs')");
}

#[test]
#[ignore = "slow: add `-- --ignored`"]
fn vitests_workers_meet_on_a_file() {
    let imports = "import fs from 'node:fs'; import { test } from 'vitest'";
    files_race("vitest", r#"{"type": "module", "scripts": {"test": "vitest"}}"#, imports);
}

#[test]
#[ignore = "slow: add `-- --ignored`"]
fn jupiters_threads_meet_on_a_field_and_a_resource_lock_keeps_two_apart() {
    let Some(fixture) = Fixture::needing(&["mvn", "javac"]) else { return };
    let tests = r#"import java.util.*; import org.junit.jupiter.api.*; import org.junit.jupiter.api.parallel.*;
        class RaceTest {
            static Set<String> held = Collections.synchronizedSet(new HashSet<>());
            static void hold(String name) throws Exception { held.add(name); Thread.sleep(300); held.remove(name); }
            static void watch(String name) throws Exception {
                for (int i = 0; i < 30; i++, Thread.sleep(10)) Assertions.assertFalse(held.contains(name), "they met");
            }
            @Test void holds() throws Exception { hold("a"); }
            @Test void watches() throws Exception { watch("a"); }
            @Test @ResourceLock("b") void lockedHolds() throws Exception { hold("b"); }
            @Test @ResourceLock("b") void lockedWatches() throws Exception { watch("b"); }
        }"#;
    let settings = ["enabled=true", "mode.default=concurrent", "config.strategy=fixed", "config.fixed.parallelism=4"];
    let settings = settings.map(|setting| format!("junit.jupiter.execution.parallel.{setting}\n")).concat();
    let fixture = fixture.with("maven").file("jupiter/src/test/java/RaceTest.java", tests);
    let fixture = fixture.file("jupiter/src/test/resources/junit-platform.properties", settings);
    let judged = fixture.run(&[&AT_ONCE[..], &["--", "--projects", "jupiter"]].concat());
    let race =
        race(&judged, ["jupiter::RaceTest#watches", "jupiter::RaceTest#holds"], |command| fixture.shell(command));
    // The build's own retry would make its command pass.
    assert!(race.reproduce.as_ref().unwrap().replay_file.is_some(), "{}", judged.text);
    judged.assert_says("@ResourceLock");
}
