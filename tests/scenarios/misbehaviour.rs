//! Tests that hang, crash, or otherwise do not play fair.

use std::{io::Read, os::unix::net::UnixListener};

use flakesift_core::report::Verdict::*;

use crate::project;

#[test]
fn a_hang_or_a_crash_is_charged_to_its_test_alone() {
    let source = "
import ctypes, os, sys, threading, pytest
def test_before(): pass
def test_hangs(): threading.Event().wait()
def test_segfaults(): ctypes.string_at(0)
def test_exits_quietly(): os._exit(0)
def test_stops_pytest(): pytest.exit('enough')
def test_after(): pass
";
    let judged = project!("bare").file("test_a.py", source).run(&["--test-timeout", "3s", "--confidence", "0.4"]);
    let expected = [
        ("hangs", "Timeout", "in test_hangs"),
        ("segfaults", "SIGSEGV", "in test_segfaults"),
        ("exits_quietly", "Exit", "status 0"),
        ("stops_pytest", "Exit", "enough"),
    ];
    for (name, error_type, words) in expected {
        let test = judged.test(&format!("test_a.py::test_{name}"));
        assert_eq!((test.verdict, &*test.failures[0].error_type), (Broken, error_type), "{}", judged.text);
        assert!(test.failures[0].message.contains(words), "{:?}", test.failures);
    }
    assert_eq!(judged.report.with_verdict(NonFlaky).count(), 2, "{}", judged.text);
}

#[test]
fn an_object_that_only_claims_to_be_a_module_is_left_alone() {
    let source = "
import sys, types
class Library:
    __slots__ = ()
    __class__ = types.ModuleType
sys.modules['library'] = Library()
def test_a(): pass
";
    project!("bare").file("test_a.py", source).run(&["--modes", "original"]).assert_verdicts(1, &[]);
}

#[test]
fn a_victim_may_crash_instead_of_failing() {
    let source = crate::project::POLLUTED.replace("assert 'dirty' not in state", "state and __import__('os').abort()");
    let project = project!("bare").file("test_a.py", source);
    let judged = project.run(&[]);
    judged.assert_verdicts(3, &[("test_a.py::test_victim", Od)]);
    project.assert_victim(&judged, "test_a.py::test_victim", &["test_a.py::test_polluter"]);
}

#[test]
fn a_crash_in_a_shared_teardown_is_charged_to_no_test() {
    let source = "
import os, pytest
@pytest.fixture(scope='module')
def server():
    yield
    os.abort()
def test_a(server): pass
def test_b(server): pass
";
    let judged = project!("bare").file("test_a.py", source).file("test_b.py", "def test_c(): pass\n").run(&[]);
    judged.assert_verdicts(3, &[]);
    judged.assert_says("killed by SIGABRT");
}

/// A hook that pytest cannot survive, in the tests that `condition` picks, once the polluter has run.
fn breaks_pytest(condition: &str) -> String {
    format!(
        "import os\ndef pytest_runtest_logstart(nodeid):\n    if os.environ.get('POLLUTED') and {condition}: raise RuntimeError('no clock')\n"
    )
}

const POLLUTES_PYTEST: &str = "
import os
def test_a(): pass
def test_b(): pass
def test_c(): pass
def test_polluter(): os.environ['POLLUTED'] = '1'
";

#[test]
fn pollution_that_crashes_pytest_in_any_test_blames_none_of_them() {
    let judged =
        project!("bare").file("conftest.py", breaks_pytest("True")).file("test_a.py", POLLUTES_PYTEST).run(&[]);
    judged.assert_verdicts(4, &[]);
    judged.assert_says("crashes after test_a.py::test_polluter, in whichever test comes next");
}

#[test]
#[ignore = "slow: add `-- --ignored`"]
fn pollution_that_crashes_pytest_in_one_test_makes_that_a_victim() {
    let project = project!("bare").file("conftest.py", breaks_pytest("nodeid.endswith('test_b')"));
    let judged = project.file("test_a.py", POLLUTES_PYTEST).run(&[]);
    judged.assert_verdicts(4, &[("test_a.py::test_b", Od)]);
    assert_eq!(judged.test("test_a.py::test_b").culprits, [["test_a.py::test_polluter"]]);
}

#[test]
fn patches_left_on_the_standard_library_do_not_reach_the_plugin() {
    let source = "
import json, os
def test_polluter(): os.write = os.getpid = json.dumps = json.JSONEncoder.encode = None
def test_other(): pass
";
    project!("bare").file("test_a.py", source).run(&["--", "-p", "no:cacheprovider"]).assert_verdicts(2, &[]);
}

#[test]
fn no_child_outlives_its_run_or_holds_it_up() {
    let source = "
import os, socket, subprocess, sys, threading
def test_leaves_a_daemon():
    line = socket.socket(socket.AF_UNIX)
    line.connect('../line')
    if os.fork() == 0:
        os.setsid()
        threading.Event().wait()
def test_leaves_a_thread(): threading.Thread(target=threading.Event().wait).start()
";
    for sandbox in ["auto", "off"] {
        let project = project!("bare").file("test_a.py", source);
        let listener = UnixListener::bind(project.beside("line")).unwrap();
        let judged = project.run(&["--sandbox", sandbox]);
        judged.assert_verdicts(2, &[]);
        listener.set_nonblocking(true).unwrap();
        let mut lines: Vec<_> = listener.incoming().map_while(Result::ok).collect();
        assert_eq!(lines.len(), judged.report.tests[0].outcomes.total().passed as usize);
        for line in &mut lines {
            line.set_nonblocking(true).unwrap();
            assert_eq!(line.read(&mut [0]).ok(), Some(0), "a daemon still holds its socket");
        }
    }
}

#[test]
fn a_fork_that_runs_on_into_pytest_is_ignored() {
    let source = "import os\ndef test_forks(): os.fork() and os.wait()\ndef test_other(): pass\n";
    project!("bare").file("test_a.py", source).run(&[]).assert_verdicts(2, &[]);
}

#[test]
#[ignore = "slow: add `-- --ignored`"]
fn a_gigabyte_of_output_is_not_kept() {
    let source = "
import os, resource
def test_prints():
    for _ in range(1024): os.write(1, b'x' * 2**20)
def test_memory(): assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < 500 * 2**(20 if os.uname()[0] == 'Darwin' else 10)
";
    let project = project!("bare").file("test_a.py", source);
    for capture in ["--capture=fd", "--capture=no"] {
        let judged = project.run(&["--confidence", "0.2", "--modes", "original", "--", capture]);
        judged.assert_verdicts(2, &[]);
        assert!(std::fs::metadata(project.path().join(".flakesift/store.redb")).unwrap().len() < 16 << 20);
    }
}

#[test]
fn a_message_cannot_steer_the_terminal() {
    let source = "def test_a(): raise ValueError('\\x1b[2J\\x1b]0;title\\x07\\rgone \\udc80')\n";
    let judged = project!("bare").file("test_a.py", source).run(&[]);
    judged.assert_verdicts(1, &[("test_a.py::test_a", Broken)]);
    assert!(!judged.text.contains(['\x1b', '\x07', '\r']), "{:?}", judged.text);
}
