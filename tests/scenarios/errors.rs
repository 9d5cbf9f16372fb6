//! What keeps a job from running gives exit status 2, its cause, and the next step.

use std::{fs, process::Command};

use flakesift_core::report::Verdict::*;

use crate::{
    project,
    project::{POLLUTED, Ran},
    python::succeed,
};

#[track_caller]
fn assert_refused(ran: Ran, words: &[&str]) {
    assert!(
        ran.status == 2 && words.iter().all(|words| ran.stderr.contains(words)),
        "{words:?}: {} {}",
        ran.status,
        ran.stderr
    );
}

#[test]
fn a_module_that_fails_to_import_is_reported_and_the_rest_judged() {
    let judged = project!("bare").file("test_a.py", POLLUTED).file("test_b.py", "import no_such_module\n").run(&[]);
    judged.assert_verdicts(3, &[("test_a.py::test_victim", Od)]);
    assert_eq!(judged.status, 2);
    assert_eq!(judged.report.errors.len(), 1);
    judged.assert_says("test_b.py could not be collected: ModuleNotFoundError: No module named 'no_such_module'");
}

#[test]
fn a_suite_that_cannot_be_listed_says_why() {
    let project = project!("bare");
    let run =
        |project: &crate::project::Project, arguments: &[&str]| project.run_command(arguments).output().unwrap().into();
    assert_refused(run(&project, &[]), &["no tests were collected", "--runner"]);
    let project = project.file("test_a.py", "def test_a(): pass\n");
    assert_refused(run(&project, &["--", "-k", "nothing"]), &["no tests were collected"]);
    assert_refused(run(&project, &["--", "--no-such-flag"]), &["unrecognized arguments: --no-such-flag"]);
    assert_refused(run(&project, &["--", "missing.py"]), &["not found: missing.py"]);
    assert_refused(run(&project, &["--target", "test_b"]), &["matches no test", "test_a.py::test_a"]);
    assert_refused(
        run(&project, &["--before-run", "echo no database; exit 7"]),
        &["--before-run", "status 7", "no database"],
    );
    assert_refused(run(&project, &["--share", "missing"]), &["cannot share"]);
    let project = project.file("conftest.py", "raise KeyError('DATABASE_URL')\n");
    assert_refused(run(&project, &[]), &["could not be listed", "DATABASE_URL"]);
}

#[test]
fn a_missing_interpreter_or_pytest_says_what_to_do() {
    let project = project!("bare").file("test_a.py", "def test_a(): pass\n");
    assert_refused(project.ask(&["run", "--python", "/no/python"]), &["/no/python", "--python"]);
    assert_refused(project.ask(&["run", "--python", "/bin/true"]), &["does not work as a Python"]);
    assert_refused(
        project.flakesift(&["run"]).env("PATH", "/nowhere").output().unwrap().into(),
        &["no Python was found"],
    );
    succeed(Command::new(&project.python).args(["-m", "venv", "--without-pip"]).arg(project.path().join(".venv")));
    assert_refused(project.ask(&["run"]), &["pytest is not installed", ".venv/bin/python -m pip install pytest"]);
}

#[test]
fn runs_that_stop_working_fail_the_job_and_no_test() {
    let project = project!("bare").file("test_a.py", "def test_a(): pass\n");
    let hook = project.run(&["--before-run", "test $FLAKESIFT_RUN -lt 4"]);
    let project = project.file("conftest.py", "import os\nassert int(os.environ['FLAKESIFT_RUN']) < 4, 'worn out'\n");
    for (judged, words) in [(hook, "failed 3 times for a reason outside the tests"), (project.run(&[]), "worn out")] {
        assert_eq!((judged.status, judged.report.tests[0].outcomes.total().failed), (2, 0), "{}", judged.text);
        judged.assert_verdicts(1, &[("test_a.py::test_a", Undecided)]);
        judged.assert_says(words);
    }
}

#[test]
fn bad_settings_are_refused_before_anything_runs() {
    let project = project!("bare").file("test_a.py", "").file("empty.txt", "\n");
    for (arguments, words) in [
        (&["--confidence", "95"][..], "such as 0.95"),
        (&["--confidence", "NaN"], "such as 0.95"),
        (&["-j", "0"], "-j must be from 1"),
        (&["--budget", "soon"], "such as 90s"),
        (&["--prior", "0,1"], "a prior needs"),
        (&["--json", "missing/report.json"], "its folder does not exist"),
        (&["--order", "empty.txt"], "names no test"),
        (&["--resume", "1"], "there is no store"),
        (&["test_a.py"], "flakesift run -- test_a.py"),
    ] {
        assert_refused(project.ask(&[&["run"], arguments].concat()), &[words]);
    }
    assert!(!project.path().join(".flakesift").exists());
    assert_refused(
        project.file("flakesift.toml", "\nconfidnce = 0.9\n").ask(&["run"]),
        &["line 2", "unknown field `confidnce`"],
    );
}

#[test]
fn a_newer_store_or_replay_file_is_refused_untouched() {
    let project = project!("bare")
        .file("store/format", "99\n")
        .file("store/store.redb", "future")
        .file("r.json", r#"{"kind": "flakesift-replay", "format": 3}"#);
    for command in ["run", "jobs", "report"] {
        assert_refused(project.ask(&[command, "--store", "store"]), &["format 99", "Upgrade flakesift"]);
    }
    assert_eq!(fs::read_dir(project.path().join("store")).unwrap().count(), 2);
    assert_eq!(fs::read(project.path().join("store/store.redb")).unwrap(), b"future");
    assert_refused(project.ask(&["replay", "r.json"]), &["format 3", "Upgrade flakesift"]);
    assert_refused(project.file("store/format", "1\n").ask(&["jobs", "--store", "store"]), &["is damaged"]);
}
