//! Narrow questions, settings, and the commands that read the store.

use std::process::Stdio;

use flakesift_core::report::Verdict::*;
use serde_json::{Value, json};

use crate::{
    project,
    project::{Judged, POLLUTED, Project},
};

#[test]
fn a_stored_job_can_be_listed_reported_and_explained() {
    let project = project!("bare").without_pytest().file("test_a.py", POLLUTED).file("sub/empty", "");
    let judged = project.run(&[]);
    let again: Judged =
        project.flakesift(&["report", "--json", "-"]).current_dir(project.path().join("sub")).output().unwrap().into();
    assert_eq!((again.status, &again.report), (1, &judged.report));
    assert_eq!(project.ask(&["report", "1", "--fail-on", "nod,broken"]).status, 0);

    let jobs = project.ask(&["jobs"]).stdout;
    assert_eq!(
        jobs.lines().nth(1).unwrap().split_whitespace().skip(2).take(3).collect::<Vec<_>>(),
        ["finished", "3", "1"]
    );
    let explained = project.ask(&["explain", "test_victim"]).stdout;
    for words in [
        "OD victim",
        "failed 7 of 7 after test_a.py::test_polluter",
        "failed 0 of 7 alone",
        "3,432 to 1",
        "AssertionError",
    ] {
        assert!(explained.contains(words), "{words:?} is not in:\n{explained}");
    }
    assert_eq!(project.ask(&["explain", "nothing"]).status, 2);
    assert_eq!(
        project.shell("git init -q . && git status --porcelain --untracked-files=all").stdout,
        "?? sub/empty\n?? test_a.py\n"
    );
}

#[test]
fn the_json_has_its_documented_names() {
    let project = project!("bare").without_pytest().file("test_a.py", POLLUTED);
    let report: Value = serde_json::from_slice(&project.run_command(&[]).output().unwrap().stdout).unwrap();
    let expected = [
        ("/schema", json!(1)),
        ("/job", json!("1")),
        ("/state", json!("finished")),
        ("/seed", json!("1")),
        ("/policy/confidence", json!(0.5)),
        ("/errors", json!([])),
        ("/tests/0/verdict", json!("od")),
        ("/tests/0/flaky", json!(true)),
        ("/tests/0/basis", json!("confirmed")),
        ("/tests/0/kind", json!("victim")),
        ("/tests/0/deterministic", json!(true)),
        ("/tests/0/cause", json!(null)),
        ("/tests/0/culprits", json!([["test_a.py::test_polluter"]])),
        ("/tests/0/reproduce/attempts", json!(3)),
        ("/tests/0/reproduce/failures", json!(3)),
        ("/tests/0/outcomes/isolated", json!({"passed": 1, "failed": 0})),
        ("/tests/0/failures/0/type", json!("AssertionError")),
        ("/tests/0/stopped/code", json!("confirmed")),
        ("/tests/1/verdict", json!("non-flaky")),
        ("/tests/1/score/consecutive_failures", json!(0)),
        ("/tests/1/notes", json!([])),
    ];
    for (pointer, value) in expected {
        assert_eq!(report.pointer(pointer), Some(&value), "{pointer}");
    }
    let numbers = ["/cost/runs", "/cost/test_executions", "/cost/wall_seconds"].map(String::from).into_iter();
    for pointer in numbers.chain(
        ["failure_rate", "variance", "lower", "upper", "confidence"].map(|name| format!("/tests/1/score/{name}")),
    ) {
        assert!(report.pointer(&pointer).and_then(Value::as_f64).is_some_and(|number| number > 0.0), "{pointer}");
    }
}

#[test]
fn an_order_from_ci_leads_straight_to_the_polluter() {
    let project = project!("bare").file("test_a.py", POLLUTED);
    let order = "test_a.py::test_polluter test_a.py::test_bystander test_a.py::test_victim";
    assert_eq!(project.shell(&format!("{} -m pytest --junitxml=ci.xml {order}", project.python.display())).status, 1);
    let as_powershell_saves: Vec<u8> = format!("\u{feff}# CI\r\n{} FAILED [100%]\r\n\r\n", order.replace(' ', "\r\n"))
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let project = project.file("order.txt", as_powershell_saves).without_pytest();
    for file in ["ci.xml", "order.txt"] {
        let judged = project.run(&["--target", "*victim", "--order", file, "-j", "1", "--confidence", "0.99"]);
        judged.assert_verdicts(1, &[("test_a.py::test_victim", Od)]);
        assert_eq!((judged.report.cost.rounds, &judged.report.notes), (0, &vec![]));
    }
}

#[test]
fn flags_win_over_the_settings_file() {
    let settings =
        "\u{feff}max-runs = 2\r\nconfidence = 0.99\r\nbudget = \"1h\"\r\nrunner-args = \"-k 'not skip_me'\"\r\n";
    let project = project!("bare")
        .file("test_a.py", "def test_a(): pass\ndef test_skip_me(): pass\n")
        .file("flakesift.toml", settings);
    let report = project.run(&["--confidence", "0.8"]).report;
    assert_eq!(
        (report.tests.len(), report.policy.confidence, report.cost.runs, report.policy.budget_seconds),
        (1, 0.8, 2, Some(3600.0))
    );
}

#[test]
fn the_printed_command_keeps_the_users_options_and_drops_their_paths() {
    let project = project!("bare")
        .file("unit/test_a.py", POLLUTED)
        .file("conftest.py", "def pytest_addoption(parser): parser.addoption('--db', required=True)\n");
    let judged = project.run(&["--", "unit", "--db=unit"]);
    let command = &judged.test("unit/test_a.py::test_victim").reproduce.as_ref().unwrap().command;
    assert!(
        command.ends_with("-m pytest --db=unit unit/test_a.py::test_polluter unit/test_a.py::test_victim"),
        "{command}"
    );
}

#[test]
fn the_printed_resume_goes_on_past_a_limit_in_the_settings_file() {
    let project = project!("bare")
        .without_pytest()
        .file("test_a.py", "def test_a(): pass\n")
        .file("flakesift.toml", "max-runs = 2");
    assert_eq!(project.run(&["--store", "../store"]).status, 3);
    let shown = project.ask(&["report", "--store", "../store"]).stdout;
    let words: Vec<&str> = shown.rsplit_once(": flakesift ").unwrap().1.split_whitespace().collect();
    assert_eq!(project.ask(&words).status, 0, "{words:?}");
}

#[test]
fn no_command_ignores_a_flag_or_writes_over_its_input() {
    let matrix = "test,run,mode,outcome\na,1,original,passed\n";
    let project = Project::on("python3".into()).file("m.csv", matrix);
    for (command, words) in [
        ("heal x --target y", "no use for --target"),
        ("heal x", "is for Playwright Test"),
        ("heal x --runner pytest", "Give --runner playwright"),
        ("features --store x", "no use for --store"),
        ("sweep a..b --no-heal", "no use for --no-heal"),
        ("sweep a..b --fail-on od", "takes flaky, nod"),
        ("coordinator --store x --keep-jobs 90", "as in 90d"),
        ("classify m.csv --csv m.csv", "would overwrite"),
        ("import m.csv --json m.csv", "would overwrite"),
    ] {
        let ran = project.ask(&command.split(' ').collect::<Vec<_>>());
        assert!(ran.status == 2 && ran.stderr.contains(words), "{command}: {}", ran.stderr);
    }
    assert_eq!(project.shell("cat m.csv; ls -A").stdout, format!("{matrix}m.csv\n"));
}

#[test]
fn two_jobs_can_share_a_store() {
    let project = project!("bare").without_pytest().file("test_a.py", "def test_a(): pass\n");
    let start = || project.run_command(&[]).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut ended = [start(), start()]
        .map(|job| Judged::from(job.wait_with_output().unwrap()))
        .map(|judged| (judged.report.job, judged.status));
    ended.sort();
    assert_eq!(ended, [("1".into(), 0), ("2".into(), 0)]);
}
