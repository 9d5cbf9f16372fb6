//! One answer to whether a test is flaky, in every command and page, through a test's whole life.

use std::fs;

use serde_json::{Value, json};

use super::{answer, ask, bare, each, report};
use crate::{
    cluster::harness::{Cluster, assert_refused},
    project,
    project::{POLLUTED, Project},
};

type Results<'a> = [(&'a str, Option<&'a str>)];

fn import(project: &Project, commit: usize, cases: &Results) {
    fs::write(project.beside("ci.xml"), report("", cases)).unwrap();
    assert_eq!(project.ask(&["import", "../ci.xml", "--commit", &format!("c{commit}")]).status, 0);
}

fn triage(project: &Project, cases: &Results, flags: &[&str]) -> (i32, Value) {
    fs::write(project.beside("ci.xml"), report("", cases)).unwrap();
    ask(project, &[&["triage", "../ci.xml", "--commit", "head"], flags].concat())
}

fn state(project: &Project, test: &str) -> Value {
    ask(project, &["history", test]).1["tests"][0]["standing"]["state"].clone()
}

#[test]
fn a_test_goes_from_flaky_through_recovered_and_back_alike_everywhere() {
    let (cluster, mut commit) = (Cluster::bare(&[]), 0);
    let write = |file: &str, failure| {
        let run = report(&format!("name='{file}'"), &[("pay", failure), ("sum", None)]);
        fs::write(cluster.project.path().join(file), run).unwrap();
    };
    // Each word is a commit, and each letter a report.
    let mut import = |commits: &str| {
        for runs in commits.split(' ') {
            commit += 1;
            let files: Vec<String> = (0..runs.len()).map(|run| format!("{commit}-{run}.xml")).collect();
            files.iter().zip(runs.chars()).for_each(|(file, run)| write(file, (run == 'F').then_some("timed out")));
            let mut import = cluster.command(&["import", "--commit", &format!("c{commit}")]);
            assert!(import.args(files).output().unwrap().status.success());
        }
    };
    let views = || {
        let ask = |arguments: &[&str]| answer(cluster.ask(&[arguments, &["--json", "-"]].concat())).1["tests"].clone();
        write("head.xml", Some("timed out"));
        let (record, triaged) = (ask(&["history", "pay"]), ask(&["triage", "head.xml", "--commit", "head"]));
        let page = cluster.get("/api/v1/tests?q=pay", "");
        let page: Value = serde_json::from_str(page.split_once("\r\n\r\n").unwrap().1).unwrap();
        for other in [&page["groups"][0]["tests"][0], &triaged[0]["standing"]] {
            assert_eq!(other["reason"], record[0]["standing"]["reason"]);
        }
        let is_proposed = cluster.ask(&["quarantine", "propose"]).stdout.contains("C.pay");
        json!([record[0]["standing"]["state"], ask(&["history"])[0]["id"], is_proposed, triaged[0]["judgement"]])
    };
    let flaky = json!(["flaky", "C.pay", true, "known-flake"]);

    import(". F . F F . . F . F . . . . .");
    assert_eq!(views(), flaky);
    cluster.ask(&["quarantine", "propose", "--apply"]);
    let kept = cluster.ask(&["quarantine", "release"]).stdout;
    assert!(kept.contains("must pass 30 ordinary runs on later code, and has passed 5"), "{kept}");
    import(&".".repeat(25));
    assert!(cluster.ask(&["quarantine", "release"]).stdout.starts_with("released  C.pay"));
    assert_eq!(views(), json!(["recovered", null, false, "regression"]));
    import("F .");
    assert_eq!(views(), flaky);
}

#[test]
fn a_fixed_victim_recovers_by_its_old_order_and_a_discarded_fix_does_not_count() {
    let (tests, polluter) = POLLUTED.split_at(POLLUTED.find("def test_polluter").unwrap());
    let polluter = format!("from test_a import state\n{polluter}");
    let project = project!("bare").without_pytest().file("test_a.py", tests).file(".gitignore", "__pycache__");
    super::commits::commit(&project, "test_b.py", &polluter);
    project.run(&[]);
    let order = |first, second| {
        let case = |name: &str| match name {
            "victim" => {
                "<testcase classname='test_a' name='test_victim'><failure message=\"it is 'dirty'\"/></testcase>"
            }
            _ => {
                "<testcase classname='test_b' name='test_polluter'/><testcase classname='test_a' name='test_bystander'/>"
            }
        };
        let run = format!("<testsuite>{}{}</testsuite>", case(first), case(second));
        fs::write(project.beside("ci.xml"), run).unwrap();
        ask(&project, &["triage", "../ci.xml", "--commit", "head"])
    };
    let (status, triaged) = order("polluter", "victim");
    assert!(status == 0 && triaged["tests"][0]["reason"].to_string().contains("test_polluter"), "{triaged:#}");
    assert_ne!(order("victim", "polluter").0, 0);

    fs::write(project.path().join("test_b.py"), polluter.replace("state['dirty'] = True", "pass")).unwrap();
    project.run(&["--target", "test_a.test_victim"]);
    assert_eq!(state(&project, "test_victim"), "recovered");
    fs::write(project.path().join("test_b.py"), polluter).unwrap();
    project.run(&["--target", "*test_bystander"]);
    assert_eq!(state(&project, "test_victim"), "od");

    assert_eq!(project.ask(&["forget", "--job", "1"]).status, 0);
    assert_eq!(state(&project, "test_victim"), "healthy");
    assert_refused(&project.ask(&["report", "1"]), "no job 1");
}

#[test]
fn a_run_that_stopped_at_a_flake_is_not_passed_but_a_shard_is() {
    let (project, late) = (bare(), Some("late"));
    let [first, second]: [&Results; 2] =
        [&[("flaky", late), ("flaky", None), ("a", None), ("b", None)], &[("c", None)]];
    import(&project, 1, first);
    import(&project, 1, second);
    assert_eq!(triage(&project, &[("flaky", late), ("a", None), ("b", None)], &[]).0, 0);
    assert_eq!(triage(&project, &[("a", None), ("renamed", None), ("flaky", late)], &[]).0, 0);
    let stopped = [("flaky", late)];
    assert_eq!(triage(&project, &stopped, &["--partial"]).0, 0);
    // An earlier run that stopped there too is no shard.
    import(&project, 2, &stopped);
    let (status, triaged) = triage(&project, &stopped, &[]);
    assert_eq!((status, &triaged["missing_tests"]), (3, &json!(2)));
}

#[test]
fn outages_make_no_test_flaky_and_a_deleted_test_is_gone() {
    let (project, names) = (bare(), ["a", "b", "c", "d", "e", "f"]);
    for (commit, run) in ".X.X.X.".chars().enumerate() {
        let mut cases = names.map(|name| (name, (run == 'X').then_some("no disk"))).to_vec();
        cases.extend([("flaky", Some("late")), ("flaky", None)]);
        import(&project, commit, &cases);
    }
    let listed = || json!(each(&ask(&project, &["history"]).1["tests"], "/id"));
    assert_eq!(listed(), json!(["C.flaky"]));
    import(&project, 7, &names.map(|name| (name, None)));
    assert_eq!(listed(), json!(["C.flaky"]), "its shard may be yet to come");
    import(&project, 8, &names.map(|name| (name, None)));
    assert_eq!((listed(), state(&project, "flaky")), (json!([]), json!("gone")));
}

#[test]
fn an_import_can_be_taken_back_and_old_ones_pruned() {
    let project = bare();
    import(&project, 1, &[("pay", None)]);
    import(&project, 1, &[("pay", Some("no")), ("stray", None)]);
    assert_eq!(project.ask(&["forget", "--import", "2", "--dry-run"]).status, 0);
    assert_eq!(state(&project, "pay"), "flaky");
    assert_eq!(project.ask(&["forget", "--import", "2"]).status, 0);
    assert_eq!(state(&project, "pay"), "healthy");
    assert_refused(&project.ask(&["history", "stray"]), "no test in the history matches");
    let (_, again) = ask(&project, &["import", "../ci.xml", "--commit", "c1"]);
    assert_eq!(json!([again["files"][0]["duplicate"], again["import"]]), json!([false, 3]));
    assert_refused(&project.ask(&["forget", "--import", "2"]), "has no import 2");
    assert_refused(&project.ask(&["forget", "--older-than", "90"]), "as in 90d");

    let texts: Vec<[String; 2]> = (0..2000).map(|test| [format!("t{test}"), format!("{test:01000}")]).collect();
    let many: Vec<_> = texts.iter().map(|[name, message]| (&**name, Some(&**message))).collect();
    fs::write(project.beside("old.xml"), report("timestamp='2001-01-01T00:00:00'", &many)).unwrap();
    project.ask(&["import", "../old.xml", "--commit", "old"]);
    let size = || fs::metadata(project.path().join(".flakesift/store.redb")).unwrap().len();
    let (before, pruned) = (size(), project.ask(&["forget", "--older-than", "90d"]));
    assert!(pruned.stdout.contains("Removed 1 import and 0 jobs") && size() < before / 2, "{}", pruned.stdout);
    assert_eq!(state(&project, "pay"), "flaky");
    assert!(project.ask(&["forget", "--commit", "c1"]).stdout.contains("Removed 2 imports"));
}

#[test]
fn a_suite_that_is_read_on_several_threads_is_listed_whole() {
    let (project, names) = (bare(), Vec::from_iter((0..20_300).map(|number| format!("t{number}"))));
    let flaky = ["t0", "t19999", "t20000", "t20299"];
    let passes = names.iter().map(|name| (&**name, None));
    import(&project, 1, &passes.collect::<Vec<_>>());
    import(&project, 1, &flaky.map(|name| (name, Some("timed out"))));
    assert_eq!(
        json!(each(&ask(&project, &["history"]).1["tests"], "/id")),
        json!(flaky.map(|name| format!("C.{name}")))
    );
}
