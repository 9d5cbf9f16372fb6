//! From a finding to a verified fix: `flakesift fix` and `flakesift verify`.

use std::fs;

use serde_json::Value;

use crate::{
    history::{
        ask,
        commits::{commit, git},
        each,
    },
    project,
    project::{ALL_MODES, POLLUTED, Project, Ran},
    surface::assert_shape,
};

const VICTIM: &str = "test_a.py::test_victim";

/// The exit status and the JSON of `verify`, with this text in the place of the tests.
fn verified(project: &Project, text: &str) -> (i32, Value) {
    fs::write(project.path().join("test_a.py"), text).unwrap();
    ask(project, &["verify", "test_victim"])
}

#[track_caller]
fn assert_not_fixed(project: &Project, text: &str, words: &str) {
    let (status, answer) = verified(project, text);
    assert!(status == 1 && answer["tests"][0]["reason"].as_str().unwrap().contains(words), "{answer:#}");
}

fn state(project: &Project) -> Value {
    ask(project, &["history", VICTIM]).1["tests"][0]["standing"]["state"].clone()
}

/// Its runner starts quickly, and the code at which the flake is found is in no commit.
#[test]
fn verify_is_not_fooled_and_a_real_fix_recovers_once_it_is_committed() {
    let project = project!("bare").without_pytest().file("test_a.py", "");
    commit(&project, "test_a.py", "");
    let project = project.file("test_a.py", POLLUTED);
    project.run(&[]).assert_says("`flakesift verify TEST` checks");
    assert_eq!(project.ask(&["quarantine", "add", VICTIM, "--reason", "flaky"]).status, 0);

    let harmless = POLLUTED.replace("state['dirty'] = True", "pass");
    assert_not_fixed(&project, POLLUTED, "It still fails after test_a.py::test_polluter");
    assert_not_fixed(&project, &POLLUTED.replace("test_polluter", "test_renamed"), "deleted or renamed");
    assert_not_fixed(&project, &harmless.replace("def test_v", "retry = lambda f: f\n@retry\ndef test_v"), "retried");
    assert_not_fixed(&project, &harmless.replace("bystander(): pass", "bystander(): assert 0"), "test_bystander fail");
    assert_not_fixed(
        &project,
        &harmless.replace("bystander(): pass", "bystander(): state['dirty'] = 1"),
        "in a run of the suite",
    );

    let (status, answer) = verified(&project, &harmless.replace("assert 'dirty' not in state", "assert not state"));
    assert_eq!((status, &answer["tests"][0]["trials"][0]["before"]["failed"]), (0, &3.into()), "{answer:#}");
    assert!(answer["tests"][0]["warnings"][0].as_str().unwrap().starts_with("An assertion was changed"));
    assert_shape("verify", &answer);
    assert_eq!(state(&project), "od");
    git(&project, &["commit", "--quiet", "--all", "--message", "Fix it"]);
    assert_eq!(state(&project), "recovered");
    assert!(project.ask(&["quarantine", "release"]).stdout.contains(VICTIM));
}

#[test]
fn fix_changes_a_file_only_when_told_to_and_says_what_it_cannot_mend() {
    let tests = format!("{POLLUTED}def test_broken(): assert 0\n").replace("polluter(): ", "polluter():\n    ");
    let project = project!("bare").without_pytest().file("test_a.py", &tests);
    project.run(&[]);
    // Its runner has no fixtures, so no proposal works there.
    let (status, answer) = ask(&project, &["fix", "--apply"]);
    assert_eq!((status, each(&answer["unfixed"], "/id")), (3, vec![&VICTIM.into()]), "{answer:#}");
    assert_eq!(fs::read_to_string(project.path().join("test_a.py")).unwrap(), tests);
}

#[test]
fn fix_undoes_a_leak_in_a_file_as_windows_saves_it_and_outside_git() {
    let tests = "\u{feff}import os\n\ndef test_victim():\n\tassert 'MODE' not in os.environ\n\ndef test_polluter():\n\tos.environ['MODE'] = 'é'";
    let tests = tests.replace('\n', "\r\n");
    let project = project!("bare").file("test_a.py", &tests);
    project.judge(&mut project.thorough_command(&[])).assert_says("`flakesift fix TEST` proposes");
    let (status, answer) = ask(&project, &["fix", "--apply"]);
    assert_eq!((status, each(&answer["tests"], "/state")), (0, vec![&"fixed".into()]), "{answer:#}");
    assert_shape("fix", &answer);
    let expected = tests.replace("polluter()", "polluter(monkeypatch)");
    let expected = expected.replace("os.environ['MODE'] = 'é'", "monkeypatch.setenv('MODE', 'é')");
    assert_eq!(fs::read_to_string(project.path().join("test_a.py")).unwrap(), expected);
    assert_eq!(state(&project), "recovered");
}

#[test]
#[ignore = "slow: add `-- --ignored`"]
fn a_skip_or_an_expected_failure_is_no_fix_and_nor_is_a_race_that_has_only_moved() {
    let project = project!("bare").file("test_a.py", POLLUTED);
    project.run(&[]);
    let marked =
        |mark| format!("import pytest{}", POLLUTED.replace("def test_v", &format!("@pytest.mark.{mark}\ndef test_v")));
    assert_not_fixed(&project, &marked("xfail"), "expected to fail");
    assert_not_fixed(&project, &marked("skip"), "skipped");

    let racy = "import threading, time
def test_victim():
    done = []
    thread = threading.Thread(target=lambda: done.append(1))
    thread.start()
    time.sleep(0.03)
    assert done
";
    let project = project!("bare").file("test_a.py", racy);
    project.run(&[&ALL_MODES[..], &["--confidence", "0.75"]].concat()).assert_says("sensitive");
    assert_not_fixed(&project, &format!("\n\n{racy}"), "It still fails when");
    let (status, answer) = verified(&project, &racy.replace("time.sleep(0.03)", "thread.join()"));
    assert_eq!(status, 0, "{answer:#}");
}

#[test]
#[ignore = "slow: add `-- --ignored`"]
fn fix_mends_a_brittle_test_a_test_that_pollutes_itself_and_a_leaked_file() {
    let tests = "import os
import unittest

plugins, seen = {}, []

def register(name):
    plugins[name] = True

def test_setter():
    register('a')
    assert plugins

def test_brittle():
    assert 'a' in plugins

def test_once():
    seen.append(1)
    assert len(seen) == 1

class Files(unittest.TestCase):
    def test_reads(self):
        self.assertFalse(os.path.exists('out.db'))

    def test_writes(self):
        open('out.db', 'w').close()
";
    let project = project!("bare").file("test_a.py", tests);
    project.judge(&mut project.thorough_command(&["--twice"]));
    let (status, answer) = ask(&project, &["fix", "--apply"]);
    assert_eq!((status, answer["tests"].as_array().unwrap().len()), (0, 3), "{answer:#}");
    let again = project.run(&["--twice", "--fresh"]);
    assert!(again.report.tests.iter().all(|test| !test.is_finding()), "{}", again.text);
}

#[test]
#[ignore = "slow: add `-- --ignored`"]
fn a_patch_does_not_rely_on_the_import_of_another_file() {
    let victim = "import shop\nshop.classes['A'] = [1]\n\ndef test_victim():\n    assert shop.classes['A'] == [1]\n";
    let polluter = "import shop\n\ndef test_polluter():\n    shop.classes.setdefault('A', []).append(2)\n";
    let project =
        project!("bare").file("shop.py", "classes = {}").file("test_a.py", victim).file("test_b.py", polluter);
    project.judge(&mut project.thorough_command(&[]));
    let (status, answer) = ask(&project, &["fix", "--apply"]);
    assert_eq!(status, 0, "{answer:#}");
    project.run(&["--fresh", "--", "test_b.py"]).assert_verdicts(1, &[]);
}

#[test]
fn an_edit_that_keeps_a_file_from_loading_by_itself_is_no_fix() {
    let project =
        project!("bare").file("shop.py", "").file("test_0.py", "import shop\nshop.rate = 1\ndef test_0(): pass");
    let project = project.file("test_a.py", POLLUTED);
    project.run(&[]);
    let edited = format!("from shop import rate\n{}", POLLUTED.replace("state['dirty'] = True", "pass"));
    let (status, answer) = verified(&project, &edited);
    let error = answer["other_tests"]["harmed"][0]["failure"]["message"].to_string();
    assert!(status == 1 && error.contains("cannot import name 'rate'"), "{answer:#}");
}

#[test]
#[ignore = "slow: add `-- --ignored`"]
fn an_edit_that_only_moves_the_failing_seeds_is_no_fix() {
    let test = |condition: &str| format!("import random\ndef test_victim(): assert {condition}\n");
    let project = project!("bare").file("test_a.py", test("random.random() < 0.5"));
    project.judge(&mut project.thorough_command(&[])).assert_says("the random seed");
    fs::write(project.path().join("test_a.py"), test("random.random() >= 0.5")).unwrap();
    let Ran { status, stdout, .. } = project.ask(&["verify", "test_victim"]);
    assert!(status == 1 && stdout.contains("It no longer fails with random seed"), "{stdout}");
    assert!(stdout.contains("alone, with new seeds") && !stdout.contains("rules out"), "{stdout}");
}

#[test]
#[ignore = "slow: add `-- --ignored`"]
fn a_flake_that_only_a_report_shows_gets_a_bound() {
    let report =
        r#"<testsuite><testcase classname="test_a" name="test_victim"><failure message="no"/></testcase></testsuite>"#;
    let project = project!("bare").file("ci.xml", report);
    commit(&project, "test_a.py", "def test_victim(): pass\n");
    assert_eq!(project.ask(&["import", "ci.xml"]).status, 0);
    let (status, answer) = ask(&project, &["verify", "test_victim", "--python", project.python.to_str().unwrap()]);
    assert!(status == 3 && answer["tests"][0]["reason"].as_str().unwrap().contains("rule out a rate"), "{answer:#}");
}
