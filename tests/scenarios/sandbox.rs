//! Runs start pristine, and do not disturb each other.

use std::{fs, net::TcpListener, os::unix::net::UnixListener, process::Command};

use flakesift_core::report::Verdict::*;

use crate::{
    project,
    project::{POLLUTED, Project},
    python::{missing, site_packages, succeed},
};

const WRITES_EVERYWHERE: &str = "
import os, pathlib, shutil, tempfile
PLACES = [pathlib.Path(place, 'left-over') for place in ('.', pathlib.Path.home(), tempfile.gettempdir())]
def test_victim(): assert not any(place.exists() for place in PLACES)
def test_polluter():
    for place in PLACES: place.write_text('x')
def test_destroys():
    assert open('data/file').read() == 'original' and open(os.path.expanduser('~/.profile')).read() == 'original'
    open(os.path.expanduser('~/.profile'), 'w').write('changed')
    shutil.rmtree('data')
    os.mkdir('data')
    assert os.listdir('data') == []
";

pub fn has_overlays(project: &Project) -> bool {
    let refused = project.run(&["--sandbox", "on", "--max-runs", "1"]).text.contains("--sandbox on needs");
    !refused || missing::<()>("user namespaces and overlays").is_some()
}

fn writes_everywhere(project: Project) -> Project {
    fs::write(project.beside("home/.profile"), "original").unwrap();
    project.file("test_a.py", WRITES_EVERYWHERE).file("data/file", "original")
}

#[test]
fn a_run_sees_its_own_writes_and_no_other_does() {
    for sandbox in ["auto", "off"] {
        let project = writes_everywhere(project!("bare").without_pytest());
        let judged = project.run(&["--sandbox", sandbox]);
        judged.assert_verdicts(3, &[("test_a.py::test_victim", Od)]);
        assert!(sandbox == "auto" || judged.text.contains("works in a copy"));
        project.assert_victim(&judged, "test_a.py::test_victim", &["test_a.py::test_polluter"]);
    }
}

#[test]
fn an_ordinary_user_gets_the_sandbox_and_keeps_their_id() {
    let Some(project) = writes_everywhere(project!("bare")).of_an_ordinary_user().filter(has_overlays) else { return };
    let renames = format!(
        "import os\ndef test_user(): assert os.getuid() == {}\ndef test_renames(): os.rename('folder', 'moved')\n",
        project.user()
    );
    let run = |project: &Project| project.run(&["--sandbox", "on"]);
    let judged = run(&project);
    judged.assert_verdicts(3, &[("test_a.py::test_victim", Od)]);
    assert!(judged.report.notes.is_empty(), "{}", judged.text);

    // In a user namespace, an overlay cannot rename a folder.
    let judged = run(&project.file("test_a.py", renames).file("folder/file", ""));
    judged.assert_verdicts(2, &[]);
    judged.assert_says("test_a.py::test_renames fails in an overlay and passes in a copy");
}

#[test]
fn a_fixed_port_is_no_flake() {
    let port = TcpListener::bind("127.0.0.1:0").unwrap();
    let source = format!(
        "import socket\ndef test_binds(): socket.socket().bind(('127.0.0.1', {}))\n",
        port.local_addr().unwrap().port()
    );
    let project = project!("bare").file("test_a.py", source);
    if has_overlays(&project) {
        // The port is taken on the machine for the whole job, so only a private loopback can pass.
        project.run(&[]).assert_verdicts(1, &[]);
    }
}

#[test]
fn servers_outside_stay_in_reach() {
    let project = project!("bare");
    let port = TcpListener::bind("127.0.0.1:0").unwrap();
    let socket = project.beside("tmp/.s.PGSQL");
    let _server = UnixListener::bind(&socket).unwrap();
    let source = format!(
        "import socket\ndef test_tcp(): socket.create_connection(('127.0.0.1', {}))\ndef test_unix(): socket.socket(socket.AF_UNIX).connect({socket:?})\n",
        port.local_addr().unwrap().port()
    );
    let judged = project.file("test_a.py", source).run(&[]);
    judged.assert_verdicts(2, &[]);
    assert!(!judged.text.contains("plain copy"), "{}", judged.text);
}

#[test]
fn failures_from_colliding_runs_are_set_aside() {
    // Each run holds the lock from its import to its end, so any two that overlap collide.
    let source = "
import fcntl
lock = open('../outside/lock', 'w')
try: fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB); holds = True
except OSError: holds = False
def test_needs_the_lock(): assert holds
def test_other(): pass
";
    let project = project!("bare").without_pytest().file("test_a.py", source);
    let project = project.file("conftest.py", "import time\ntime.sleep(0.2)\n");
    fs::create_dir(project.beside("outside")).unwrap();
    let judged = project.run(&["--share", "../outside", "--confidence", "0.8"]);
    judged.assert_verdicts(2, &[]);
    judged.assert_says("fails when it runs beside other runs and passes solo");
    assert!(project.beside("outside/lock").exists());
}

#[test]
fn commands_around_a_run_share_its_sandbox() {
    let source =
        "import os\ndef test_prepared(): assert open('prepared').read().strip() == os.environ['FLAKESIFT_RUN']\n";
    let project = project!("bare").file("test_a.py", source);
    fs::create_dir(project.beside("log")).unwrap();
    let after = format!("echo $FLAKESIFT_SLOT > {}/$FLAKESIFT_RUN", project.beside("log").display());
    let judged =
        project.run(&["--before-run", "echo $FLAKESIFT_RUN > prepared", "--after-run", &after, "--share", "../log"]);
    judged.assert_verdicts(1, &[]);
    let (listing, trial_without_network) = (1, u64::from(has_overlays(&project)));
    let calls = fs::read_dir(project.beside("log")).unwrap().count() as u64;
    assert_eq!(calls, listing + trial_without_network + judged.report.cost.runs);
    assert!(!judged.text.contains("network"), "{}", judged.text);
}

#[test]
fn commands_around_a_run_reach_a_server_on_a_port() {
    let project = project!("bare").without_pytest().file("test_a.py", "def test_a(): pass\n");
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = server.local_addr().unwrap().port();
    std::thread::spawn(move || server.incoming().for_each(drop));
    let call = format!(
        "{} -S -c 'import socket; socket.create_connection((\"127.0.0.1\", {port}))'",
        project.python.display()
    );
    for flags in [&["--before-run", &call, "--provoke"][..], &["--after-run", &call]] {
        let judged = project.run(&[flags, &["--confidence", "0.3"]].concat());
        assert_eq!(judged.status, 0, "{}", judged.text);
    }
}

#[test]
fn the_command_after_a_run_may_take_longer_than_a_process_may_to_exit() {
    let project = project!("bare").without_pytest().file("test_a.py", "def test_a(): pass\n");
    fs::create_dir(project.beside("log")).unwrap();
    let slow_once = format!("if mkdir {}/once; then sleep 11; fi", project.beside("log").display());
    project.run(&["--after-run", &slow_once, "--share", "../log"]).assert_verdicts(1, &[]);
}

#[test]
#[ignore = "slow: add `-- --ignored`"]
fn an_editable_install_with_its_tests_inside_runs_from_the_sandbox() {
    let settings = "[project]\nname = 'pkg'\nversion = '1'\n[tool.setuptools]\npackages = ['pkg', 'pkg.tests']\npackage-dir = {pkg = 'lib'}\n";
    let package = "import pathlib\nstate = {}\ndef save(): (pathlib.Path(__file__).parent / 'saved').touch()\n";
    let source = POLLUTED.replace(
        "state = {}",
        "import os, pkg\nfrom pkg import state\npkg.save()\nassert pkg.__file__.startswith(os.getcwd())",
    );
    let project = project!("bare").file("pyproject.toml", settings).file("lib/__init__.py", package);
    let project = project.file("lib/tests/__init__.py", "").file("lib/tests/test_a.py", source);
    let venv = project.path().join(".venv");
    succeed(Command::new(&project.python).args(["-m", "venv", "--without-pip"]).arg(&venv));
    fs::write(format!("{}/pytest.pth", site_packages(&venv.join("bin/python"))), site_packages(&project.python))
        .unwrap();
    let pip =
        ["-m", "pip", "--quiet", "--python", &venv.join("bin/python").display().to_string(), "install", "--editable"]
            .map(String::from);
    succeed(Command::new(&project.python).args(pip).arg(project.path()));

    for sandbox in ["auto", "off"] {
        let arguments = ["run", "--json", "-", "--confidence", "0.6", "--no-leaks", "--sandbox", sandbox];
        let judged = project.judge(&mut project.flakesift(&arguments));
        judged.assert_says("(.venv/bin/python)");
        judged.assert_verdicts(3, &[("lib/tests/test_a.py::test_victim", Od)]);
    }
}
