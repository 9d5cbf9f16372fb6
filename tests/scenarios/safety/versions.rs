//! A job is about one version of the code, whatever the user does meanwhile.

use std::{fs, os::unix::net::UnixListener};

use flakesift_core::report::{JobState, Verdict::*};

use crate::{
    cluster::harness::{Process, assert_refused},
    project,
    project::{Judged, Project},
};

/// While the socket exists, each run from the fourth on waits at it before it reads anything.
const WAITS: &str = "
import os, socket
line = socket.socket(socket.AF_UNIX)
if int(os.environ['FLAKESIFT_RUN']) >= 4 and line.connect_ex('../line') == 0: line.recv(1)
";

/// Runs `edit` in the project in the middle of a job.
fn edited_during_job(project: &Project, arguments: &[&str], edit: &str) -> Judged {
    let listener = UnixListener::bind(project.beside("line")).unwrap();
    let mut job = Process::start(&mut project.run_command(&[&["-j", "1"], arguments].concat()));
    let held = listener.accept().unwrap();
    assert_eq!(project.shell(edit).status, 0);
    drop((listener, held));
    fs::remove_file(project.beside("line")).unwrap();
    job.judged()
}

fn with_test(project: Project, body: &str) -> Project {
    project.file("test_a.py", format!("{WAITS}def test_a():\n    {body}\n"))
}

const CHECKS_ALL: &str = "import calc, glob, generated
    assert (calc.SUM, generated.SUM, open('cases/one.txt').read(), len(glob.glob('cases/*'))) == (3, 3, 'one', 1)";
const EDITS_ALL: &str = "echo 'SUM = 40' | tee calc.py >build/generated.py; rm cases/one.txt; touch cases/two.txt
    echo 'raise SystemExit(9)' >conftest.py";

#[test]
fn edits_removals_and_new_files_do_not_reach_a_job() {
    for (project, sandbox) in [(project!("bare"), "auto"), (project!("bare").without_pytest(), "off")] {
        let project = with_test(project, &format!("import sys; sys.path.append('build'); {CHECKS_ALL}"));
        let project = project.file("calc.py", "SUM = 3").file("build/generated.py", "SUM = 3");
        let project = project.file("cases/one.txt", "one").file(".gitignore", "build");
        let judged = edited_during_job(&project, &["--sandbox", sandbox], EDITS_ALL);
        judged.assert_verdicts(1, &[]);
        assert_eq!(judged.status, 0, "{}", judged.text);
    }
}

#[track_caller]
fn assert_stopped_by(judged: &Judged, file: &str) {
    judged.assert_says(&format!("{file} changed during the job"));
    judged.assert_verdicts(1, &[("test_a.py::test_a", Undecided)]);
    let outcomes = judged.report.tests[0].outcomes.total();
    assert_eq!((judged.status, judged.report.state, outcomes.failed), (2, JobState::Failed, 0));
    assert!(outcomes.passed > 0);
}

#[test]
fn an_edit_that_a_run_can_see_ends_the_job_and_only_earlier_runs_count() {
    let project = project!("bare").without_pytest().file("calc.py", "3");
    let by_absolute_path = format!("assert open({:?}).read() == '3'", project.path().join("calc.py"));
    let project = with_test(project, &by_absolute_path);
    assert_stopped_by(&edited_during_job(&project, &["--sandbox", "off"], "echo 4 >calc.py"), "calc.py");
    project.shell("printf 3 >calc.py");
    assert_eq!(project.ask(&["run", "--resume", "1"]).status, 0);

    let project = with_test(project!("bare"), "import library; assert library.SUM == 3");
    let project = project.file("pytest.ini", "[pytest]\npythonpath = ../other").file("../other/library.py", "SUM = 3");
    assert_stopped_by(&edited_during_job(&project, &[], "echo 'SUM = 40' >../other/library.py"), "other/library.py");
    assert_refused(&project.ask(&["run", "--resume", "1"]), "other/library.py has changed");
}

#[test]
fn ignored_data_that_is_too_large_to_freeze_ends_the_job_only_if_a_run_reads_it_changed() {
    for (sandbox, neighbours) in [("auto", 0), ("off", 0), ("off", 2100)] {
        let project = with_test(project!("bare").without_pytest(), "assert open('data/used').read(1) == '\\0'");
        let project = project.file(".gitignore", "data").file("data/unused", "");
        project.shell(&format!("cd data; truncate -s 2M used unused; seq {neighbours} | xargs touch used"));
        let arguments = ["--sandbox", sandbox, "--confidence", "0.5"];
        edited_during_job(&project, &arguments, "echo 1 >data/unused; echo 1 >data/new").assert_verdicts(1, &[]);
        project.shell("rm -r .flakesift");
        assert_stopped_by(&edited_during_job(&project, &arguments, "echo 1 >data/used"), "data/used");
        assert_refused(&project.ask(&["run", "--resume", "1"]), "data/used has changed");
    }
}

#[test]
fn a_job_resumes_only_on_its_own_code_and_keeps_its_report_otherwise() {
    let project = project!("bare").without_pytest().file("test_a.py", "def test_a(): pass\n").file("page.html", "old");
    let project =
        project.file("golden/a.out", "1").file("built/a.py", "1").file(".gitignore", "built").file("old.json", "1");
    project.shell("git init --quiet; git add golden");
    assert_eq!(
        project.run_command(&["--max-runs", "3", "--html", "page.html"]).output().unwrap().status.code(),
        Some(3)
    );
    let report = || project.ask(&["report", "1", "--json", "-"]).stdout;
    let before = report();
    for (edit, undo, words) in [
        ("echo 1/0 >>test_a.py", "echo 'def test_a(): pass' >test_a.py", "test_a.py has changed"),
        ("touch conftest.py", "rm conftest.py", "conftest.py was added"),
        ("echo 2 >golden/a.out", "printf 1 >golden/a.out", "golden/a.out has changed"),
        ("echo 2 >built/a.py", "rm -r built old.json", "built/a.py has changed"),
    ] {
        project.shell(edit);
        assert_refused(&project.ask(&["run", "--resume", "1"]), words);
        assert_eq!(report(), before);
        project.shell(undo);
    }
    let resumed = project.file("notes.md", "unrelated").ask(&["run", "--resume", "1"]);
    assert_eq!(resumed.status, 0, "{}", resumed.stderr);
}

#[test]
fn a_job_without_digests_resumes_at_its_commit_if_no_file_is_newer() {
    let project = project!("bare").without_pytest().file("test_a.py", "def test_a(): pass\n");
    let commit = "git -c user.name=a -c user.email=a@example.com commit --quiet --allow-empty --message a";
    project.shell(&format!("git init --quiet; git add .; {commit}; touch -t 202001010000 test_a.py"));
    // Like a job of format 1, one that has not listed its tests has no digests.
    assert_eq!(project.run(&["--before-run", "test -e ../ready"]).status, 2);
    fs::write(project.beside("ready"), "").unwrap();
    for (edit, undo, words) in [
        (commit, "git reset --quiet HEAD~", "began at commit"),
        ("touch -t 209001010000 test_a.py", "touch -t 202001010000 test_a.py", "test_a.py has changed since job 1"),
    ] {
        project.shell(edit);
        assert_refused(&project.ask(&["run", "--resume", "1"]), words);
        project.shell(undo);
    }
    assert_eq!(project.ask(&["run", "--resume", "1"]).status, 0);
}
