//! Projects whose own options and plugins would get in the way.

use flakesift_core::report::{Cause, Verdict::*};

use crate::{project, project::POLLUTED};

/// Without the plugins that a scenario does not need, which take time to load.
fn settings(options: &str, needed: &[&str]) -> String {
    let all = [
        "xdist",
        "pytest_cov",
        "rerunfailures",
        "randomly",
        "random_order",
        "flaky",
        "django",
        "pytest_order",
        "dependency",
    ];
    let unneeded: String =
        all.iter().filter(|name| !needed.contains(name)).map(|name| format!(" -p no:{name}")).collect();
    format!("[pytest]\naddopts = {options}{unneeded}\n")
}

#[test]
fn options_that_distribute_stop_retry_or_shuffle_are_overridden() {
    let options =
        "-n 4 -x --lf --reruns 2 --cov=. --cov-fail-under=100 --randomly-seed=1 --random-order --strict-markers";
    let needed = ["xdist", "pytest_cov", "rerunfailures", "randomly", "random_order"];
    let source = format!("def test_broken(): assert False\n{POLLUTED}");
    let project = project!("plugins").file("pytest.ini", settings(options, &needed)).file("test_a.py", source);
    let judged = project.run(&[]);
    judged.assert_verdicts(4, &[("test_a.py::test_broken", Broken), ("test_a.py::test_victim", Od)]);
    assert_eq!(judged.report.tests[1].id, "test_a.py::test_victim");
    assert!(
        judged.test("test_a.py::test_victim").reproduce.as_ref().unwrap().command.contains("-n0"),
        "{}",
        judged.text
    );
    project.assert_victim(&judged, "test_a.py::test_victim", &["test_a.py::test_polluter"]);
}

#[test]
fn retries_do_not_hide_a_failure() {
    let source = "
import flaky, pytest
calls = []
@pytest.mark.flaky(reruns=3)
def test_marked(): calls.append('m'); assert calls.count('m') > 1
@flaky.flaky(max_runs=3)
def test_decorated(): calls.append('d'); assert calls.count('d') > 1
";
    let project = project!("plugins").file("pytest.ini", settings("--strict-markers", &["rerunfailures", "flaky"]));
    let judged = project.file("test_a.py", source).run(&[]);
    judged.assert_verdicts(2, &[("test_a.py::test_marked", Broken), ("test_a.py::test_decorated", Broken)]);
    assert!(judged.report.tests.iter().all(|test| test.failures[0].error_type == "AssertionError"), "{}", judged.text);
}

#[test]
#[ignore = "slow: add `-- --ignored`"]
fn a_plugin_that_seeds_the_generators_does_not_hide_a_flake() {
    let project = project!("plugins").file("pytest.ini", settings("--randomly-seed=1", &["randomly"]));
    let project = project.file("test_a.py", "import numpy\ndef test_draw(): assert numpy.random.random() < 0.5\n");
    let judged = project.run(&["--env", "OPENBLAS_NUM_THREADS=1"]);
    let test = judged.test("test_a.py::test_draw");
    assert_eq!((test.verdict, test.cause), (Nod, Some(Cause::RandomSeed)), "{}", judged.text);
}

#[test]
fn order_and_dependency_marks_are_honoured() {
    let source = "
import pytest
log = []
@pytest.mark.order('last')
def test_summary(): assert {'create', 'read', 'plain'} <= set(log)
@pytest.mark.order(2)
def test_read(): assert log == ['create']; log.append('read')
@pytest.mark.order(1)
def test_create(): log.append('create')
def test_plain(): assert 'create' in log; log.append('plain')
@pytest.mark.order(after='test_open')
def test_close(): assert 'open' in log
def test_open(): log.append('open')
class TestChain:
    @pytest.mark.dependency()
    def test_login(self): pass
    @pytest.mark.dependency(depends=['TestChain::test_login'])
    def test_logout(self): pass
";
    let project = project!("plugins").file("pytest.ini", settings("", &["pytest_order", "dependency"]));
    let judged = project.file("test_a.py", source).file("test_b.py", POLLUTED).run(&[]);
    judged.assert_verdicts(11, &[("test_b.py::test_victim", Od)]);
    assert_eq!(judged.test("test_b.py::test_victim").culprits, [["test_b.py::test_polluter"]]);
    assert!(!judged.text.contains("Skipped in some orders"), "{}", judged.text);
}

#[test]
fn each_slot_gets_a_django_database_of_its_own() {
    let django = "SECRET_KEY = 'x'\nDATABASES = {'default': {'ENGINE': 'django.db.backends.sqlite3', 'NAME': 'db', 'TEST': {'NAME': 'test_db'}}}\n";
    let source = "
import os
from django.db import connection
def test_name(db): assert connection.settings_dict['NAME'] == 'test_db_flakesift' + os.environ['FLAKESIFT_SLOT']
";
    let project = project!("plugins").file("pytest.ini", settings("--ds=site_settings", &["django"]));
    project.file("site_settings.py", django).file("test_a.py", source).run(&[]).assert_verdicts(1, &[]);
}
