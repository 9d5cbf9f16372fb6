//! A fork must neither invent a failure nor hide one.

use flakesift_core::report::{Cause, Kind, Verdict};

use crate::{
    project,
    project::{Judged, POLLUTED, Project},
    python::missing,
};

/// Runs each test alone, once, one after another. Gives nothing on a machine without the sandbox that forks need.
fn each_alone(project: &Project, more: &[&str]) -> Option<Judged> {
    let judged = project.run(&[&["--modes", "isolated", "--confidence", "0.1", "-j", "1"], more].concat());
    if judged.text.contains("Not undone between runs") { missing("overlays") } else { Some(judged) }
}

/// A failure in a fork would have left a note.
#[track_caller]
fn assert_all_passed(judged: &Judged, tests: usize, in_forks: u64) {
    judged.assert_verdicts(tests, &[]);
    let notes: Vec<_> = judged.report.tests.iter().flat_map(|test| &test.notes).collect();
    assert_eq!((judged.report.cost.forked_runs, notes), (in_forks, vec![]), "{}", judged.text);
}

#[test]
fn each_fork_starts_pristine() {
    let tests = "
import os, pathlib, shutil, socket, subprocess, sys, tempfile
import pytest
state = []
NEW = [pathlib.Path(folder, 'new') for folder in ('.', 'data', pathlib.Path.home(), tempfile.gettempdir())]
def create():
    for path in NEW: (path / 'deep').mkdir(parents=True)
def replace():
    shutil.rmtree('data')
    os.mkdir('data')
def leave_a_process():
    held = socket.socket(socket.AF_UNIX)
    held.bind(NAME)
    subprocess.Popen([sys.executable, '-c', 'import signal; signal.pause()'], pass_fds=[held.fileno()])
NAME = '\\0' + os.getcwd()
CHANGES = [create, lambda: open('data/kept', 'a').write('more'), lambda: os.remove('data/kept'), replace,
           lambda: os.chmod('data', 0o700), lambda: os.rename('data/kept', 'data/moved'), leave_a_process, create]

@pytest.mark.parametrize('change', range(len(CHANGES)))
def test_finds_nothing_and_leaves_a_mess(change, tmp_path):
    assert not state and not any(path.exists() for path in NEW) and not list(tmp_path.iterdir())
    assert os.listdir('data') == ['kept'] and open('data/kept').read() == 'as it was'
    assert os.stat('data').st_mode & 0o777 != 0o700
    socket.socket(socket.AF_UNIX).bind(NAME)
    state.append(change)
    (tmp_path / 'file').touch()
    CHANGES[change]()
";
    let project = project!("bare").file("test_a.py", tests).file("data/kept", "as it was");
    let Some(judged) = each_alone(&project, &[]) else { return };
    assert_all_passed(&judged, 8, 8);
}

#[test]
fn a_fork_keeps_a_seed_that_the_project_set_and_otherwise_gets_its_own() {
    let seeded = "
import random, pytest
random.seed(42)
@pytest.mark.parametrize('_', range(2))
def test_seeded(_): assert random.random() == random.Random(42).random()
";
    let unseeded = "
import random, pytest
@pytest.mark.parametrize('_', range(3))
def test_draws(_): open(f'../drawn/{random.random()}', 'x')
";
    let project = project!("bare").file("test_a.py", seeded).file("test_b.py", unseeded);
    std::fs::create_dir(project.beside("drawn")).unwrap();
    let Some(judged) = each_alone(&project, &["--share", "../drawn"]) else { return };
    assert_all_passed(&judged, 5, 5);
}

#[test]
fn a_module_that_holds_what_forks_would_lose_or_share_gets_fresh_processes() {
    let thread = "
import threading
worker = threading.Thread(target=threading.Event().wait, daemon=True)
worker.start()
def test_it(): assert worker.is_alive()
";
    let file = "file = open(__file__)\ndef test_a(): assert file.read()\ndef test_b(): assert file.read()";
    let memory = "
import mmap
memory = mmap.mmap(-1, 1)
def test_a(): assert memory[0] == 0; memory[0] = 1
def test_b(): test_a()
";
    let project = project!("bare").file("test_a.py", thread).file("test_b.py", file).file("test_c.py", memory);
    let Some(judged) = each_alone(&project.file("test_d.py", "def test_plain(): pass"), &[]) else { return };
    assert_all_passed(&judged, 6, 1);
}

#[test]
fn a_session_that_cleans_up_after_itself_and_no_fork_get_fresh_processes() {
    let project = project!("bare").file("test_a.py", POLLUTED);
    let Some(judged) = each_alone(&project, &["--no-fork"]) else { return };
    assert_all_passed(&judged, 3, 0);
    let project = project.file("conftest.py", "def pytest_sessionfinish(): pass");
    assert_all_passed(&each_alone(&project, &[]).unwrap(), 3, 0);
}

#[test]
fn a_fork_has_only_the_modules_that_a_fresh_process_would() {
    // No round can show this, since every round imports both modules.
    let project = project!("bare")
        .file("registry.py", "names = []")
        .file("test_a.py", "import registry\nregistry.names.append('a')\ndef test_first(): pass")
        .file("test_b.py", "import registry\ndef test_needs_it(): assert registry.names");
    let judged = project.run(&["-j", "1"]);
    judged.assert_verdicts(2, &[("test_b.py::test_needs_it", Verdict::Od)]);
    let brittle = judged.test("test_b.py::test_needs_it");
    assert_eq!((brittle.kind, brittle.cause), (Some(Kind::Brittle), Some(Cause::Import)));
}

#[test]
fn a_failure_or_crash_that_only_a_fork_has_is_noted_and_not_counted() {
    let tests = "
import os
IMPORTED_BY = os.getpid()
def test_fails(): assert os.getpid() == IMPORTED_BY
def test_crashes(): os.getpid() == IMPORTED_BY or os.abort()
def test_after_them(): pass
";
    let Some(judged) = each_alone(&project!("bare").file("test_a.py", tests), &[]) else { return };
    judged.assert_verdicts(3, &[]);
    let noted: Vec<_> = judged.report.tests.iter().map(|test| test.notes.concat().contains("forked")).collect();
    assert_eq!((noted, judged.report.cost.forked_runs), (vec![true, true, false], 3));
}

#[test]
fn one_server_outlasts_writes_to_a_log_and_to_a_file_that_was_there() {
    let tests = "
import logging, os, pytest
log = logging.Logger('log')
log.addHandler(logging.FileHandler('test.log'))
log.error('imported')
open('../imports/' + os.environ['FLAKESIFT_RUN'], 'w').close()
MODIFIED = os.stat('kept').st_mtime_ns
@pytest.mark.parametrize('_', range(3))
def test_writes(_):
    assert (open('kept').read(), os.stat('kept').st_mtime_ns) == ('as it was', MODIFIED)
    open('kept', 'w').write('changed')
    log.error('ran')
    assert open('test.log').read().split() == ['imported', 'ran']
";
    let project = project!("bare").file("test_a.py", tests).file("kept", "as it was");
    std::fs::create_dir(project.beside("imports")).unwrap();
    let Some(judged) = each_alone(&project, &["--share", "../imports"]) else { return };
    assert_all_passed(&judged, 3, 3);
    // The listing, and one server.
    assert_eq!(std::fs::read_dir(project.beside("imports")).unwrap().count(), 2);
}
