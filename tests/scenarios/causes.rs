//! Provoked failures, leaked state and tests that pollute themselves, with pytest.

use std::net::TcpListener;

use flakesift_core::report::{Cause, Change, Verdict};

use crate::{
    project,
    project::{Judged, Project},
};

const SENSITIVE: &str = "
import os, socket, threading, time
from datetime import date, datetime, timezone

def test_midnight(): assert (date.today().day, date.today().day) != (14, 15)
def test_zone(): assert time.localtime(0).tm_gmtoff != -11 * 3600
def test_network(): socket.create_connection(('127.0.0.1', int(os.environ['PORT']))).close()
def test_threads():
    began, thread = time.monotonic(), threading.Thread(target=int)
    thread.start()
    thread.join()
    assert time.monotonic() - began < 0.15 or os.environ.get('FLAKESIFT_CONDITION') != 'late-threads'
def test_any_shift(): # One date is enough, and each further one would cost a comparison.
    assert datetime.now(timezone.utc).year != 2028 or os.environ.get('FLAKESIFT_CONDITION') != 'leap-day'
def test_healthy():
    assert date.today() <= date.today()
    assert not threading.Event().wait(0.001)
";

const LEAKY: &str = "
import json, os, pathlib
from unittest import mock

class Settings: currency, visits = 'USD', 0
LOG, DUMPS = [], json.dumps

def test_variable(): assert 'SHOP_KEY' not in os.environ
def test_attribute(): assert Settings.currency == 'USD'
def test_patch(): assert json.dumps is DUMPS
def test_file(): assert not pathlib.Path(__file__).with_name('lock').exists()
def test_folder(): assert os.path.exists('test_a.py')
def test_cleaner(): Settings.currency = 'USD'
def test_polluter():
    pathlib.Path('lock').touch()
    pathlib.Path('harmless').touch()
    os.environ.update(SHOP_KEY='hunter2', HARMLESS='1')
    Settings.currency, Settings.visits = 'EUR', 1
    LOG.append(1)
    mock.patch('json.dumps').start()
    os.chdir('/')
";

fn leaked(judged: &Judged, test: &str) -> Vec<String> {
    let leak = judged.test(test).leak.as_ref().filter(|leak| leak.confirmed);
    leak.unwrap_or_else(|| panic!("no leak for {test} in:\n{}", judged.text))
        .changes
        .iter()
        .map(Change::phrase)
        .collect()
}

#[track_caller]
fn assert_reproduces(project: &Project, judged: &Judged, test: &str, start: &str) {
    let command = &judged.test(test).reproduce.as_ref().unwrap().command;
    let ran = project.shell(command);
    assert!(command.contains(start) && ran.status == 1, "{command}\n{}{}", ran.stdout, ran.stderr);
}

#[test]
#[ignore = "slow: add `-- --ignored`"]
fn a_test_that_fails_only_when_provoked_is_reported_apart_with_its_cause() {
    let (project, service) = (project!("bare").file("test_a.py", SENSITIVE), TcpListener::bind("127.0.0.1:0").unwrap());
    let (port, page) = (format!("PORT={}", service.local_addr().unwrap().port()), project.beside("report.html"));
    std::thread::spawn(move || service.incoming().for_each(drop));
    let judged = project.run(&[
        "--provoke",
        "--confidence",
        "0.3",
        "--modes",
        "original",
        "--env",
        &port,
        "--html",
        page.to_str().unwrap(),
    ]);
    judged.assert_verdicts(6, &[]);
    let causes = judged.report.tests.iter().map(|test| (test.cause, test.sensitive, test.outcomes.total().failed));
    let expected = [Some(Cause::Clock), Some(Cause::Timezone), Some(Cause::Network), Some(Cause::Timing), None, None];
    assert_eq!(Vec::from_iter(causes), expected.map(|cause| (cause, cause.is_some(), 0)), "{}", judged.text);
    assert_eq!(judged.status, 0);
    judged.assert_says("4 failed only when provoked");
    assert_reproduces(&project, &judged, "test_a.py::test_zone", "TZ=Pacific/Pago_Pago ");
    assert_reproduces(&project, &judged, "test_a.py::test_midnight", "replay");

    assert_eq!(project.ask(&["report", "--fail-on", "sensitive"]).status, 1);
    let (explained, page) = (project.ask(&["explain", "test_zone"]).stdout, std::fs::read_to_string(page).unwrap());
    for words in ["in the time zone Pacific/Pago_Pago, against 0 of", "Name the time zone"] {
        assert!(explained.contains(words) && page.contains(words), "{explained}");
    }
}

#[test]
fn a_test_that_pollutes_itself_is_nio_and_its_victim_is_not() {
    let tests = "
import pytest
CARTS = []
@pytest.fixture
def fresh(): return []
def test_nio(): CARTS.append(1); assert len(CARTS) == 1
def test_victim(): assert len(CARTS) < 2
def test_fixture(fresh): fresh.append(1); assert fresh == [1]
class TestInstance:
    def test_own(self): assert not vars(self); self.used = True
";
    let project = project!("bare").file("test_a.py", tests);
    let judged = project.run(&["--twice", "--fail-on", "nio"]);
    judged.assert_verdicts(4, &[]);
    assert_eq!(Vec::from_iter(judged.report.tests.iter().map(|test| test.nio)), [true, false, false, false]);
    assert_eq!(judged.status, 1);
    assert_reproduces(&project, &judged, "test_a.py::test_nio", "replay");
}

#[test]
#[ignore = "slow: add `-- --ignored`"]
fn each_victim_gets_the_one_change_that_it_suffers_from() {
    let project = project!("bare").file("test_a.py", LEAKY);
    let judged = project.judge(&mut project.thorough_command(&["--confidence", project::QUICK]));
    for (test, change) in [
        ("variable", "the environment variable SHOP_KEY, set"),
        ("attribute", "test_a.Settings.currency, changed"),
        ("patch", "json.dumps, left patched"),
        ("file", "the file lock, created"),
        ("folder", "the working folder, changed"),
    ] {
        let test = format!("test_a.py::test_{test}");
        assert_eq!((judged.test(&test).verdict, leaked(&judged, &test)), (Verdict::Od, vec![change.to_owned()]));
        judged.assert_says(change);
    }
    assert_eq!(judged.test("test_a.py::test_attribute").cleaners, ["test_a.py::test_cleaner"]);
    let leak = &judged.test("test_a.py::test_variable").leak;
    assert!(!format!("{leak:?}").contains("hunter2"));
}

#[test]
#[ignore = "slow: add `-- --ignored`"]
fn a_leak_that_cannot_be_seen_is_not_blamed_on_what_pytest_changes() {
    let tests = "
from resource import *
def test_victim(): assert getrlimit(RLIMIT_NOFILE)[0] != 777
def test_polluter(): setrlimit(RLIMIT_NOFILE, (777, 777))
";
    let project = project!("bare").file("test_a.py", tests);
    let judged = project.judge(&mut project.thorough_command(&[]));
    assert!(judged.test("test_a.py::test_victim").leak.is_none(), "{}", judged.text);
    judged.assert_says("was seen to change nothing");
}

#[test]
#[ignore = "slow: add `-- --ignored`"]
fn a_removed_file_and_a_new_logger_are_found_without_an_overlay_too() {
    let tests = "
import logging, os
CHILD = logging.getLogger('shop.cart')
def test_victim(): open('data/rates.csv')
def test_logger(): assert not logging.getLogger('shop').handlers and CHILD.parent.name == 'shop'
def test_polluter():
    os.remove('data/rates.csv')
    logging.getLogger('shop').addHandler(logging.NullHandler())
";
    let project = project!("bare").file("test_a.py", tests).file("data/rates.csv", "1");
    let judged = project.judge(&mut project.thorough_command(&["--sandbox", "off"]));
    assert_eq!(leaked(&judged, "test_a.py::test_victim"), ["the file data/rates.csv, removed"]);
    assert_eq!(leaked(&judged, "test_a.py::test_logger"), ["logging.getLogger('shop'), changed"]);
}
