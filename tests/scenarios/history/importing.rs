//! Reports from CI, and what is then told of them.

use serde_json::{Value, json};

use super::{answer, ask, bare, each, report};
use crate::{cluster::harness::Cluster, project::Project};

/// Imports one run at its own commit, and gives the status.
fn import(project: &Project, commit: &str, cases: &[(&str, Option<&str>)]) -> i32 {
    let file = project.beside("report.xml");
    std::fs::write(&file, report("", cases)).unwrap();
    project.ask(&["import", file.to_str().unwrap(), "--commit", commit]).status
}

#[test]
fn files_folders_and_globs_are_imported_once_and_a_cut_file_not_at_all() {
    let whole = report("", &[("cut", None), ("t", None)]);
    let project = bare()
        .file("ci/1/a.xml", report("", &[("t", Some("late by 3 s"))]))
        .file("ci/2/b.XML", report("", &[("t", None)]))
        .file("ci/2/pom.xml", "<project><broken></project>")
        .file("cut.xml", &whole[..whole.len() - 20]);

    let (status, first) = ask(&project, &["import", "ci/1", "cut.xml", "--commit", "a"]);
    crate::surface::assert_shape("import", &first);
    assert_eq!((status, each(&first["tests"], "/id")), (2, vec![&json!("C.t")]));
    assert!(first["errors"][0].as_str().unwrap().contains("cut.xml: the XML ends early, at line 1, column"), "{first}");
    for (files, duplicates) in [("ci/*", [true, false]), ("ci", [true, true])] {
        let (status, again) = ask(&project, &["import", files, "--commit", "a"]);
        assert_eq!((status, json!(each(&again["files"], "/duplicate"))), (0, json!(duplicates)));
        let test = &again["tests"][0];
        assert_eq!((&test["outcomes"]["imported"], &test["flaky"]), (&json!({"passed": 1, "failed": 1}), &json!(true)));
    }
    assert!(project.ask(&["history", "cut"]).stderr.contains("no test in the history matches"));

    for (file, words) in [("none.xml", "there is no file"), ("ci/2/pom.xml", "not JUnit XML"), ("-", "it is empty")] {
        let refused = project.ask(&["import", file]);
        assert!(refused.status == 2 && refused.stderr.contains(words), "{}", refused.stderr);
    }
}

#[test]
fn only_one_commit_or_one_command_makes_a_failure_and_a_pass_flaky() {
    let project = bare().file("bad.xml", report("", &[("t", Some("no"))])).file("good.xml", report("", &[("t", None)]));
    for commit in [&[][..], &["--commit", "a"]] {
        assert_eq!(project.ask(&[&["import", "bad.xml"], commit].concat()).status, 0);
    }
    for commit in [&[][..], &["--commit", "b"]] {
        assert_eq!(project.ask(&[&["import", "good.xml"], commit].concat()).status, 0);
    }
    let test = &ask(&project, &["history", "C.t"]).1["tests"][0];
    assert_eq!((&test["flaky"], &test["total_commits"]), (&json!(false), &json!(4)));
    assert_eq!(ask(&project, &["import", "bad.xml", "good.xml", "--project", "other"]).1["tests"][0]["flaky"], true);
}

#[test]
fn stability_follows_the_flag_then_the_file_then_the_stored_setting() {
    let project = bare();
    for (commit, run) in "..a...".chars().enumerate() {
        assert_eq!(import(&project, &commit.to_string(), &[("t", (run == 'a').then_some("no")), ("healthy", None)]), 0);
    }
    let unstable = |project: &Project, flags: &[&str]| {
        json!(each(&ask(project, &[&["history"], flags].concat()).1["tests"], "/stability/score"))
    };
    assert_eq!((unstable(&project, &[]), unstable(&project, &["--all"])), (json!([]), json!([0.8])));
    assert_eq!(project.ask(&["project", "--stability-threshold", "0.9"]).status, 0);
    assert_eq!(unstable(&project, &[]), json!([0.8]));
    crate::surface::assert_shape("history", &ask(&project, &["history"]).1);
    let project = project.file("flakesift.toml", "stability-window = 4");
    assert_eq!((unstable(&project, &[]), unstable(&project, &["--stability-window", "3"])), (json!([0.75]), json!([])));
    assert!(project.ask(&["history", "--stability-window", "21"]).stderr.contains("from 1 to 20"));
}

#[test]
fn triage_exits_with_0_only_if_every_failure_is_a_known_flake() {
    let project = bare();
    for commit in ["a", "b", "c", "d", "e"] {
        let late = format!("late by {} s", commit.as_bytes()[0]);
        import(&project, commit, &[("flaky", Some(&late)), ("flaky", None), ("healthy", None)]);
    }
    let outside = "<testsuite><testcase classname='p' name='[build failed]'><error/></testcase></testsuite>";
    let cases = [
        (report("", &[("healthy", None)]), 0, json!([])),
        (report("", &[("flaky", Some("late by 17 s")), ("healthy", None)]), 0, json!(["known-flake"])),
        (report("", &[("flaky", Some("wrong sum"))]), 1, json!(["regression"])),
        (
            report("", &[("flaky", Some("late by 1 s")), ("healthy", Some("no"))]),
            1,
            json!(["regression", "known-flake"]),
        ),
        (report("", &[("new", Some("no"))]), 3, json!(["unknown"])),
        (outside.to_owned(), 2, json!([])),
        (report("", &[]), 2, json!([])),
    ];
    for (at, (xml, status, judgements)) in cases.into_iter().enumerate() {
        std::fs::write(project.path().join("ci.xml"), &xml).unwrap();
        let backup = format!("store-{at}");
        assert_eq!(project.ask(&["backup", &backup]).status, 0);
        let flags = ["ci.xml", "--commit", "f", "--store", &backup];
        let (found, before) = ask(&project, &[&["triage"][..], &flags].concat());
        assert_eq!((found, json!(each(&before["tests"], "/judgement"))), (status, judgements), "{xml}");
        project.ask(&[&["import"][..], &flags].concat());
        assert_eq!(ask(&project, &[&["triage"][..], &flags].concat()), (found, before));
    }
}

#[test]
fn exports_keep_users_text_as_text() {
    let formula = "=cmd|\"/c calc\"!A1";
    let project = bare().file("a.xml", format!("<testcase name='@t'><flakyFailure message='{formula}'/></testcase>"));
    project.ask(&[
        "import",
        "a.xml",
        "--commit",
        "abc",
        "--time",
        "2026-01-02T03:04:05Z",
        "--worker",
        "w",
        "--branch",
        "main",
    ]);
    let export = |flags: &[&str]| project.ask(&[&["export"], flags].concat()).stdout;

    let csv = export(&[]);
    let rows: Vec<Vec<String>> = csv::Reader::from_reader(csv.as_bytes()).deserialize().map(Result::unwrap).collect();
    let start = ["'@t", "abc", "", "main", "", "2026-01-02T03:04:05Z", "", "imported", "w"];
    assert_eq!(rows[0][..12], [&start[..], &["failed", "", &format!("'{formula}")]].concat());
    assert_eq!(rows[1], [&start[..], &["passed", "", "", ""]].concat());
    let lines: Vec<Value> =
        export(&["--format", "jsonl"]).lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    crate::surface::assert_shape("export", &lines[0]);
    assert_eq!((lines.len(), &lines[0]["message"]), (2, &json!(formula)));
    assert_eq!(export(&["--format", "idoft"]).lines().nth(1), Some(",abc,.,'@t,UD,,,"));
    assert_eq!(export(&["--sample", "5"]).lines().count(), 3);
    assert_eq!(export(&["--branch", "other"]).lines().count(), 1);
}

#[test]
fn a_coordinator_keeps_projects_apart_and_lets_only_submitters_import() {
    let project = bare().file("a.xml", report("", &[("t", Some("no")), ("t", None)]));
    let project = project.file("submit", "submit-token-0123456789").file("read", "read-token-0123456789");
    let flags = ["--submit-token-file", "submit", "--read-token-file", "read", "--worker-token-file", "work"];
    let cluster = Cluster::start(project.file("work", "work-token-0123456789"), &flags);
    let with = |token, arguments: &[&str]| cluster.ask(&[arguments, &["--token-file", token]].concat());

    assert!(with("read", &["import", "a.xml"]).stderr.contains("submit token"));
    assert_eq!(with("submit", &["import", "a.xml", "--project", "shop"]).status, 0);
    assert_eq!(
        answer(with("read", &["history", "t", "--project", "shop", "--json", "-"])).1["tests"][0]["flaky"],
        true
    );
    assert_eq!(with("read", &["triage", "a.xml", "--project", "shop"]).status, 0);
    assert!(with("read", &["history", "t"]).stderr.contains("Give one that has with --project: shop"));
    assert!(!cluster.project.path().join(".flakesift").exists());
}
