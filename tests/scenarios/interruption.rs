//! Ctrl-C, `kill -9` and `--resume`.

use std::{
    collections::HashSet,
    fs,
    io::Read,
    os::unix::{net::UnixListener, process::CommandExt},
    process::Stdio,
};

use flakesift_coordinator::store::{JobId, Store, StoreError};
use flakesift_core::{
    report::{JobState, StopCode, Verdict::*},
    run::RunRecord,
};
use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};

use crate::{
    project,
    project::{Judged, POLLUTED, Project},
};

/// While the socket exists, every run from the eighth on starts a daemon that calls it, and then waits for ever.
const STALLS: &str = "
import os, socket, threading
def pytest_runtest_setup():
    line = socket.socket(socket.AF_UNIX)
    if int(os.environ['FLAKESIFT_RUN']) >= 8 and line.connect_ex('../line') == 0:
        os.fork() or os.setsid()
        threading.Event().wait()
";

fn matrix(project: &Project) -> Vec<RunRecord> {
    let mut records = Vec::new();
    let keep = |record| {
        records.push(record);
        Ok::<_, StoreError>(())
    };
    Store::open(&project.path().join(".flakesift")).unwrap().each_run(JobId(1), keep).unwrap();
    records
}

fn stop_and_resume(project: Project, signal: Signal, sandbox: &str) {
    let project = project.file("test_a.py", POLLUTED).file("conftest.py", STALLS);
    let listener = UnixListener::bind(project.beside("line")).unwrap();
    let mut command = project.run_command(&["--sandbox", sandbox, "--confidence", project::QUICK]);
    let job = command.stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0).spawn().unwrap();
    let (mut line, _) = listener.accept().unwrap();

    assert!(project.ask(&["jobs"]).stdout.contains("running"));
    let second = project.ask(&["run", "--resume", "1"]);
    assert!(
        second.status == 2 && second.stderr.contains(&format!("being run by process {}", job.id())),
        "{}",
        second.stderr
    );

    // To the whole group, as a terminal sends it.
    killpg(Pid::from_raw(job.id() as i32), signal).unwrap();
    let output = job.wait_with_output().unwrap();
    line.set_nonblocking(signal != Signal::SIGKILL).unwrap();
    assert_eq!(line.read(&mut [0]).ok(), Some(0), "a process of the job is still alive");
    if signal != Signal::SIGKILL {
        let judged = Judged::from(output);
        assert_eq!((judged.status, judged.report.state), (130, JobState::Interrupted));
        assert!(
            judged
                .report
                .tests
                .iter()
                .all(|test| (test.verdict, test.stopped.code) == (Undecided, StopCode::Interrupted))
        );
        assert!(judged.test("test_a.py::test_bystander").outcomes.total().passed > 0);
        judged.assert_says("flakesift run --resume 1");
    }
    assert!(project.ask(&["jobs"]).stdout.contains("interrupted"));
    assert_eq!(project.ask(&["report"]).status, 130);

    drop(listener);
    let finished = matrix(&project);
    assert!(finished.len() >= 5);
    let resumed: Judged = project.flakesift(&["run", "--resume", "1", "--json", "-"]).output().unwrap().into();
    resumed.assert_verdicts(3, &[("test_a.py::test_victim", Od)]);
    let all = matrix(&project);
    assert_eq!(all[..finished.len()], finished);
    assert_eq!(all.iter().map(|record| &record.spec).collect::<HashSet<_>>().len(), all.len());
    assert_eq!(fs::read_dir(project.beside("tmp")).unwrap().count(), 0, "a working folder was left");
}

#[test]
fn ctrl_c_reports_what_is_known_and_resumes() {
    stop_and_resume(project!("bare").without_pytest(), Signal::SIGINT, "auto");
}

#[test]
fn kill_9_leaves_no_process_and_resumes() {
    stop_and_resume(project!("bare"), Signal::SIGKILL, "auto");
}

#[test]
fn kill_9_leaves_no_process_without_namespaces_either() {
    stop_and_resume(project!("bare").without_pytest(), Signal::SIGKILL, "off");
}

#[test]
fn a_job_that_a_limit_cut_is_undecided_and_resumes() {
    let project = project!("bare").file("test_a.py", "def test_a(): pass\n");
    let cut = project.run(&["--max-runs", "3"]);
    assert_eq!((cut.status, cut.report.cost.runs, cut.report.tests[0].stopped.code), (3, 3, StopCode::MaxRuns));
    let project = project.file("target/built", "");
    let resumed: Judged = project.flakesift(&["run", "--resume", "1", "--json", "-"]).output().unwrap().into();
    assert_eq!((resumed.status, resumed.report.cost.runs), (0, resumed.report.policy.passes_needed.into()));
    assert!(!resumed.text.contains("built"), "a build's output is no change to the project:\n{}", resumed.text);
}

#[test]
fn a_budget_ends_even_a_run_that_hangs() {
    let judged = project!("bare")
        .file("test_a.py", "import threading\ndef test_a(): threading.Event().wait()\n")
        .run(&["--budget", "1s"]);
    assert_eq!((judged.status, judged.report.tests[0].stopped.code), (3, StopCode::Budget));
}
