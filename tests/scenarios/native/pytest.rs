//! With pytest, which also stands for what is common to all runners.

use flakesift_core::report::Verdict::*;

use super::{ONLY_NATIVE, suite_failure};
use crate::{
    project,
    project::{ALL_MODES, POLLUTED},
};

#[test]
fn a_serial_suite_costs_two_more_runs_and_has_its_environments_programs() {
    let test = "import shutil, sys\ndef test_a(): assert shutil.which('pytest').startswith(sys.prefix)\n";
    let judged =
        project!("bare").file("test_a.py", test).run(&[&ALL_MODES[..], &["--env", "PATH=/usr/bin:/bin"]].concat());
    judged.assert_verdicts(1, &[]);
    let native = judged.report.native.as_ref().unwrap();
    assert_eq!((native.runs, native.differs, judged.report.tests[0].outcomes.native.passed), (2, false, 2));
    judged.assert_says("python -m pytest`, had 2 runs");
    crate::surface::assert_shape("native", &serde_json::to_value(native).unwrap());
}

#[test]
fn a_test_that_our_runs_fail_or_lack_is_judged_on_the_projects_command() {
    let tests = "
import sys
IS_OURS = '_flakesift.plugin' in sys.modules
def test_disturbed(): assert not IS_OURS
def test_only_red_natively(): assert IS_OURS
if not IS_OURS:
    def test_unlisted(): pass
";
    let project = project!("bare").file("test_a.py", tests);
    let judged = project.run(&ALL_MODES);
    judged.assert_verdicts(3, &[("test_a.py::test_only_red_natively", Broken)]);
    let outcomes = judged.test("test_a.py::test_disturbed").outcomes;
    assert_eq!(outcomes.total(), outcomes.native);
    judged.assert_says("test_disturbed: It fails in flakesift's runs");
    judged.assert_says("runs 1 test, such as test_a.py::test_unlisted");
    let history = |test| project.ask(&["history", test, "--json", "-"]).stdout;
    assert!(
        history("test_unlisted").contains("test_a.py::test_unlisted") && !history("test_disturbed").contains("IS_OURS")
    );
}

#[test]
fn a_red_run_with_green_tests_is_a_finding_with_its_culprit_and_can_be_quarantined() {
    let check = "
OPEN = []
def pytest_sessionfinish(session):
    if OPEN:
        print('\\nconnection left open')
        session.exitstatus = 1
";
    let tests = "import conftest\ndef test_plain(): pass\ndef test_fetch(): conftest.OPEN.append(1)\n";
    let project = project!("bare").file("conftest.py", check).file("test_a.py", tests);
    let judged = project.run(&["--modes", "original,native", "--confidence", "0.3"]);
    judged.assert_verdicts(2, &[]);
    assert_eq!(suite_failure(&judged, "(suite)", Broken, "connection left open").culprits, [["test_a.py::test_fetch"]]);
    assert!(project.ask(&["history", "(suite)"]).stdout.contains("connection left open"));
    assert_eq!(project.ask(&["quarantine", "add", "(suite)", "--reason", "known"]).status, 0);
    let excused = project.run(&ONLY_NATIVE);
    assert_eq!((excused.status, excused.report.suite_failures.len()), (0, 1), "{}", excused.text);

    let whole_run_check = "def pytest_sessionfinish(session): session.exitstatus = int(len(session.items) < 3)";
    let project =
        project.file("conftest.py", format!("OPEN = []\n{whole_run_check}")).file("test_b.py", "def test_b(): pass");
    let part = project.run(&[&ONLY_NATIVE[..], &["--target", "test_b.py"]].concat());
    assert_eq!((part.status, part.report.suite_failures.len()), (0, 0), "{}", part.text);
    assert!(part.report.native.unwrap().command.ends_with("pytest test_b.py"));
}

#[test]
fn a_hang_at_exit_names_its_thread() {
    let test =
        "import threading\ndef test_a(): threading.Thread(target=threading.Event().wait, name='reader').start()\n";
    let judged = project!("bare").file("test_a.py", test).run(&[&ONLY_NATIVE[..], &["--test-timeout", "2s"]].concat());
    judged.assert_verdicts(1, &[]);
    suite_failure(&judged, "(suite)", Broken, "The thread reader is no daemon");
}

#[test]
fn a_shared_fixtures_teardown_is_no_tests_failure_on_the_oldest_pytest_too() {
    let tests = "
import pytest
@pytest.fixture(scope='module')
def server():
    yield
    raise OSError('it would not stop')
def test_last(server): pass
";
    for python in crate::python::environment("bare").into_iter().chain(crate::python::oldest()) {
        let judged = project::Project::on(python).file("test_a.py", tests).run(&ONLY_NATIVE);
        judged.assert_verdicts(1, &[]);
        suite_failure(&judged, "(suite) the module fixture server", Broken, "it would not stop");
    }
}

#[test]
fn a_module_that_only_sometimes_imports_is_listed_and_is_a_finding() {
    let module = "
import os
with open('../counted/imports', 'a') as count: count.write('.')
assert os.path.getsize('../counted/imports') not in (1, 3), 'too early'
def test_a(): pass
";
    let project = project!("bare").file("test_a.py", module).file("../counted/imports", "");
    let judged = project.run(&[&ONLY_NATIVE[..], &["--share", "../counted"]].concat());
    assert_eq!((judged.report.tests.len(), judged.report.errors.len()), (1, 0), "{}", judged.text);
    suite_failure(&judged, "(suite) test_a.py", Nod, "too early");
}

#[test]
fn a_command_of_the_users_is_listened_to_or_else_judged_by_its_status() {
    let project = project!("bare").file("test_a.py", POLLUTED);
    let run = |command: &str| project.run(&[&ONLY_NATIVE[..], &["--native-command", command]].concat());
    let reversed = run("pytest test_a.py::test_polluter test_a.py::test_bystander test_a.py::test_victim");
    reversed.assert_verdicts(3, &[("test_a.py::test_victim", Broken)]);
    suite_failure(&run("PYTHONPATH=. pytest -q && echo lint failed && false"), "(suite)", Broken, "lint failed");
}

#[test]
fn xdist_and_retries_are_the_projects_own() {
    let tests = "
import os
TRIES = []
def test_saved_by_a_retry(): TRIES.append(1); assert len(TRIES) > 1
def test_in_a_worker(): assert 'PYTEST_XDIST_WORKER' in os.environ and 'PYTHONPATH' not in os.environ
";
    let project = project!("plugins")
        .file("test_a.py", tests)
        .file("pytest.ini", "[pytest]\naddopts = -n 1 --reruns 1 -p no:flaky");
    let judged = project.run(&ONLY_NATIVE);
    judged.assert_verdicts(2, &[("test_a.py::test_saved_by_a_retry", Nod)]);
    let (retried, native) =
        (judged.test("test_a.py::test_saved_by_a_retry").outcomes.native, judged.report.native.unwrap());
    assert_eq!((retried.passed, retried.failed, native.differs), (native.runs, native.runs, true));
}

#[test]
fn our_runs_keep_what_plugins_promise() {
    let settings = "SECRET_KEY = 'x'\nDATABASES = {'default': {'ENGINE': 'django.db.backends.sqlite3'}}";
    let tests = "
import pytest
EMPTIED = []
@pytest.mark.django_db
def test_reads(request): assert not EMPTIED and request.config.getoption('randomly_seed') + 1
@pytest.mark.django_db(transaction=True)
def test_empties(): EMPTIED.append(1)
";
    let project = project!("plugins").file("test_a.py", tests).file("settings.py", settings);
    let project = project.file("pytest.ini", "[pytest]\nDJANGO_SETTINGS_MODULE = settings");
    project.run(&["--modes", "shuffled", "--confidence", "0.3"]).assert_verdicts(2, &[]);
}
