//! Leaked state is named and undone for every runner. pytest has scenarios of its own.

use super::fixture::Fixture;
use crate::project::Ran;

/// Each victim is named by the end of its id, with its leak if that can be named. `command` is the project's own.
#[track_caller]
fn assert_mended(fixture: &Fixture, leaks: &[(&str, &str)], command: &str, arguments: &[&str]) {
    let judged = fixture.run(&[&["--confidence", "0.8"], arguments].concat());
    let mut failing = Vec::new();
    for (victim, leak) in leaks {
        let test = judged.report.tests.iter().find(|test| test.id.ends_with(victim)).unwrap();
        let changes = test.leak.iter().filter(|leak| leak.confirmed).flat_map(|leak| &leak.changes);
        assert_eq!(Vec::from_iter(changes.map(|change| change.phrase())).concat(), *leak, "{}", judged.text);
        failing.push(test.reproduce.clone().unwrap().command);
    }
    let Ran { status, stdout, stderr } =
        fixture.at_home(&mut fixture.project.flakesift(&["fix", "--apply"])).output().unwrap().into();
    assert_eq!((status, stdout.matches("\nfixed  ").count()), (0, leaks.len()), "{stdout}{stderr}");
    for command in failing.iter().map(String::as_str).chain([command]) {
        let ran = fixture.shell(command);
        assert_eq!(ran.status, 0, "{command}\n{}{}{stdout}", ran.stdout, ran.stderr);
    }
}

const VARIABLE: &str = "the environment variable SHOP_MODE, set";
const FOLDER: &str = "the working folder, changed";

#[test]
#[ignore = "slow: add `-- --ignored`"]
fn go() {
    let Some(fixture) = Fixture::needing(&["go"]) else { return };
    let leaks = [("VariableVictim", VARIABLE), ("FolderVictim", FOLDER), ("GlobalVictim", "")];
    assert_mended(&fixture.with("leaks/go"), &leaks, r#"go vet . && test -z "$(gofmt -l .)" && go test ."#, &[]);
}

#[test]
#[ignore = "slow: add `-- --ignored`"]
fn cargo() {
    let Some(fixture) = Fixture::with_manifest(&["cargo"], "leaks", "cargo", "Cargo.toml.in") else { return };
    let leaks = [("variable_victim", VARIABLE), ("folder_victim", FOLDER)];
    assert_mended(&fixture, &leaks, "cargo test -- --test-threads=1", &["--", "--", "--test-threads=1"]);
}

#[test]
#[ignore = "slow: add `-- --ignored`"]
fn a_thread_that_a_test_of_cargo_leaves_running_is_listed() {
    let Some(fixture) = Fixture::needing(&["cargo"]) else { return };
    let tests = "static LOCK: std::sync::Mutex<()> = std::sync::Mutex::new(());
        #[test] fn a_victim() { assert!(LOCK.try_lock().is_ok()) }
        #[test] fn starts() {
            let (locked, has_locked) = std::sync::mpsc::channel();
            std::thread::spawn(move || { let _held = LOCK.lock(); locked.send(()).ok(); loop { std::thread::park() } });
            has_locked.recv().unwrap()
        }";
    let fixture = fixture.file("Cargo.toml", "[package]\nname = 'shop'\nedition = '2021'").file("tests/a.rs", tests);
    fixture.run(&["--confidence", "0.8", "--", "--", "--test-threads=1"]).assert_says("thread that it started");
}

#[test]
#[ignore = "slow: add `-- --ignored`"]
fn junit() {
    let Some(fixture) = Fixture::with_manifest(&["mvn", "javac"], "leaks", "maven", "pom.xml") else { return };
    let leaks = [
        ("fieldVictim", "shop.Settings.currency, changed"),
        ("mapVictim", "shop.Settings.PRICES, changed"),
        ("propertyVictim", "the system property shop.mode, set"),
    ];
    assert_mended(&fixture, &leaks, "mvn --quiet test", &[]);
}

#[test]
#[ignore = "slow: add `-- --ignored`"]
fn jest_and_vitest() {
    for (tool, command) in [("jest", "npx jest"), ("vitest", "npx vitest run")] {
        let Some(fixture) = Fixture::needing(&["node", "npm"]) else { return };
        let fixture = fixture.with("leaks/javascript").with(&format!("watchers/{tool}")).with_node_modules();
        let leaks = [
            ("variable victim", VARIABLE),
            ("global victim", "globalThis.shopName, set"),
            ("spy victim", "the mocks' spies, changed"),
            ("timer victim", "the timers, left patched"),
        ];
        assert_mended(&fixture, &leaks, command, &[]);
    }
}
