//! A signal ends a command at any stage, and what a run set up is still cleared away.

use std::{fs, io::Read, os::unix::net::UnixListener};

use nix::sys::signal::Signal;

use crate::{
    cluster::harness::{Process, until},
    project,
};

#[test]
fn the_command_after_a_run_follows_ctrl_c_and_kill_9() {
    let hangs =
        "import socket\ndef test_a():\n    line = socket.socket(socket.AF_UNIX); line.connect('../line'); line.recv(1)";
    for (signal, sandbox) in [(Signal::SIGINT, "auto"), (Signal::SIGINT, "off"), (Signal::SIGKILL, "auto")] {
        let project = project!("bare").without_pytest().file("test_a.py", hangs);
        let (listener, databases) = (UnixListener::bind(project.beside("line")).unwrap(), project.beside("databases"));
        fs::create_dir(&databases).unwrap();
        let before = "echo ../databases/$FLAKESIFT_RUN >name; touch $(cat name)";
        let hooks = ["--before-run", before, "--after-run", "echo dropping; rm $(cat name)", "--share", "../databases"];
        let mut job = Process::start(&mut project.run_command(&[&hooks[..], &["--sandbox", sandbox]].concat()));
        let _held = listener.accept().unwrap();
        let count = || fs::read_dir(&databases).unwrap().count();
        assert!(count() > 0);
        job.signal(signal);
        job.end();
        until(|| signal == Signal::SIGINT || count() == 0);
        assert_eq!(count(), 0);
    }
}

#[test]
fn sigterm_ends_a_command_that_is_writing_its_reports() {
    let many = "for number in range(300): globals()[f'test_{number}'] = lambda: None";
    let project = project!("bare").without_pytest().file("test_a.py", many);
    nix::unistd::mkfifo(&project.beside("pipe"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    let mut command = project.flakesift(&["run", "--json", "../pipe", "--max-runs", "1"]);
    let mut job = Process::start(command.args(project.runner_flags()));
    // The report is larger than a pipe holds.
    let mut report = fs::File::open(project.beside("pipe")).unwrap();
    report.read_exact(&mut [0]).unwrap();
    job.signal(Signal::SIGTERM);
    assert_eq!(job.end().status, 130);
}
