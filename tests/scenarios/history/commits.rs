//! Running tests at the commits of a real git history.

use std::{fs, process::Command};

use serde_json::{Value, json};

use super::{answer, ask, bare, each};
use crate::{
    cluster::harness::Cluster,
    project,
    project::{POLLUTED, Project},
    surface::assert_shape,
};

/// Writes JUnit XML. `pay` reads how it behaves from a file, and as a flake fails every fourth of its turns.
const SUITE: &str = r#"
echo >>"$TURNS"
turn=$(wc -l <"$TURNS")
case $(cat behaviour) in
  flaky) [ $((turn % 4)) != 0 ] || failure="<failure type='Timeout' message='no answer after $turn ms'/>" ;;
  broken) failure="<failure type='Mismatch' message='the sum is wrong'/>" ;;
esac
echo "<testsuite><testcase name='pay'>$failure</testcase><testcase name='healthy'/></testsuite>" >"$FLAKESIFT_REPORT"
"#;
const BEHAVIOURS: [&str; 8] = ["healthy", "healthy", "healthy", "flaky", "unbuilt", "flaky", "broken", "flaky"];

pub fn git(project: &Project, arguments: &[&str]) -> String {
    let identity = ["-c", "user.name=flakesift", "-c", "user.email=flakesift@example.invalid"];
    let output = project.command("git").args(identity).args(arguments).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

/// Gives its hash.
pub fn commit(project: &Project, file: &str, text: &str) -> String {
    fs::write(project.path().join(file), text).unwrap();
    git(project, &["init", "--quiet", "--initial-branch=main"]);
    git(project, &["add", "--all"]);
    git(project, &["commit", "--quiet", "--allow-empty", "--message", "Change it"]);
    git(project, &["rev-parse", "HEAD"])
}

/// A commit for each behaviour.
fn shop(behaviours: &[&str]) -> (Project, Vec<String>) {
    let project = bare();
    let shared = project.beside("shared");
    fs::create_dir(&shared).unwrap();
    let settings = format!(
        "test-command = 'sh suite'\nsetup = '! grep unbuilt behaviour'\nslots = 1\nshare = {shared:?}\nenv = 'TURNS={}/turns'",
        shared.display()
    );
    let project = project.file("suite", SUITE).file("flakesift.toml", settings).file(".gitignore", "*.xml\nsuite\n");
    git(&project, &["init", "--quiet", "--initial-branch=main"]);
    // It is tracked although it is ignored.
    git(&project, &["add", "--force", "suite"]);
    let commits = behaviours.iter().map(|behaviour| commit(&project, "behaviour", behaviour)).collect();
    (project, commits)
}

/// Leaves `ci.xml` as a CI run at a commit with this behaviour does when `pay` fails.
fn fail_in_ci(project: &Project, behaviour: &str) {
    let folder = project.beside("ci");
    fs::create_dir_all(&folder).unwrap();
    fs::write(folder.join("behaviour"), behaviour).unwrap();
    fs::write(folder.join("turns"), "\n".repeat(1003)).unwrap();
    let mut suite = Command::new("sh");
    suite
        .args(["-c", SUITE])
        .current_dir(folder)
        .env("TURNS", "turns")
        .env("FLAKESIFT_REPORT", project.path().join("ci.xml"));
    assert!(suite.status().unwrap().success());
}

fn the<'a>(answer: &'a Value, id: &str) -> &'a Value {
    answer["tests"]
        .as_array()
        .unwrap()
        .iter()
        .find(|test| test["id"] == id)
        .unwrap_or_else(|| panic!("no {id} in {answer}"))
}

fn changes(test: &Value) -> Value {
    json!([each(&test["changes"], "/kind"), each(&test["changes"], "/revision/commit")])
}

#[test]
fn sweep_triage_and_bisect_name_the_right_commits() {
    let (project, commits) = shop(&BEHAVIOURS);
    let (flaky, broken, mended) = (&commits[3], &commits[6], &commits[7]);
    fs::write(project.path().join("behaviour"), "not committed").unwrap();
    let index = fs::read(project.path().join(".git/index")).unwrap();

    let (status, swept) = ask(&project, &["sweep", &format!("{}..main", commits[0])]);
    assert_shape("sweep", &swept);
    let pay = the(&swept, "pay");
    assert_eq!(
        changes(pay),
        json!([["flakiness-introduced", "regression-introduced", "fixed"], [flaky, broken, mended]])
    );
    assert_eq!((status, &pay["depends_on_commit"], &the(&swept, "healthy")["p_value"]), (1, &json!(true), &json!(1.0)));
    assert_eq!(swept["commits"][3]["state"], "does-not-build");
    let totals = ["total_tests", "total_commits", "flaky_tests", "consistently_failing_tests"]
        .map(|name| &swept["summary"][name]);
    assert_eq!(json!([totals, swept["summary"]["levels"][0]["distinct_histories"]]), json!([[2, 6, 1, 1], "9"]));
    assert!(
        each(&pay["commits"], "/ordinary")
            .iter()
            .all(|runs| runs["passed"].as_u64().unwrap() + runs["failed"].as_u64().unwrap() == 30)
    );
    assert_shape("history-of-a-test", &ask(&project, &["history", "pay"]).1);
    let (_, reused) = ask(&project, &["sweep", "HEAD~3..", "--reuse"]);
    assert_eq!((&reused["runs"], &reused["summary"]["total_commits"]), (&json!(0), &json!(3)));

    for (behaviour, at, expected) in
        [("broken", broken, (1, "regression", broken)), ("flaky", mended, (0, "known-flake", flaky))]
    {
        fail_in_ci(&project, behaviour);
        let (status, triaged) = ask(&project, &["triage", "ci.xml", "--commit", at]);
        assert_shape("triage", &triaged);
        let pay = the(&triaged, "pay");
        assert_eq!(json!([status, pay["judgement"], pay["since"]["commit"]]), json!(expected));
    }

    let (status, bisected) = ask(&project, &["bisect", "pay", "--good", &commits[0], "--bad", "main"]);
    assert_eq!((status, &bisected["likeliest"]), (0, &json!([flaky])), "{bisected}");
    assert_shape("bisect", &bisected);
    assert!(bisected["probability"].as_f64() >= Some(0.99));

    assert_eq!(fs::read_to_string(project.path().join("behaviour")).unwrap(), "not committed");
    assert_eq!(fs::read(project.path().join(".git/index")).unwrap(), index);
    assert_eq!(fs::read_dir(project.beside("tmp")).unwrap().count(), 0);
}

#[test]
#[ignore = "slow: add `-- --ignored`"]
fn reruns_settle_a_failure_that_has_no_history() {
    let (project, commits) = shop(&["healthy", "flaky", "flaky", "broken"]);
    for (at, behaviour, expected) in
        [(1, "flaky", (1, "regression")), (2, "flaky", (0, "known-flake")), (3, "broken", (1, "regression"))]
    {
        fail_in_ci(&project, behaviour);
        let store = project.beside(&format!("store-{at}"));
        let triage = ["triage", "ci.xml", "--commit", &commits[at], "--store", store.to_str().unwrap()];
        assert_eq!(project.ask(&triage).status, 3);
        let (status, triaged) = ask(&project, &[&triage[..], &["--rerun"]].concat());
        assert_eq!(json!([status, triaged["tests"][0]["judgement"]]), json!(expected), "{triaged}");
    }
}

#[test]
#[ignore = "slow: add `-- --ignored`"]
fn a_test_that_the_base_cannot_collect_is_not_taken_for_new() {
    let fails_in_ci = "import os\ndef test_it(): assert 'IN_CI' not in os.environ\n";
    let project =
        project!("bare").file("test_a.py", fails_in_ci).file(".gitignore", "*.xml\n__pycache__\n.pytest_cache\n");
    commit(&project, "test_b.py", "import no_such_module");
    commit(&project, "test_b.py", fails_in_ci);
    let python = project.python.to_str().unwrap();
    project.shell(&format!("IN_CI=1 {python} -m pytest --junitxml=ci.xml"));
    let (_, triaged) = ask(&project, &["triage", "ci.xml", "--rerun", "--python", python, "--max-runs", "10"]);
    assert_eq!(json!(each(&triaged["tests"], "/judgement")), json!(["known-flake", "known-flake"]), "{triaged:#}");
}

#[test]
fn a_sweep_of_one_test_is_reused_only_for_that_test() {
    let (project, _) = shop(&["healthy", "healthy"]);
    let runs = |more: &[&str]| {
        ask(&project, &[&["sweep", "HEAD~1..", "--repeat", "3", "--reuse"], more].concat()).1["runs"].as_u64().unwrap()
    };
    let is_run =
        [&["--target", "pay"][..], &["--target", "pay"], &["--target", "healthy"], &[], &[]].map(|more| runs(more) > 0);
    assert_eq!(is_run, [true, false, true, true, false]);
}

#[test]
fn a_sweep_runs_on_a_coordinators_workers() {
    let (project, commits) = shop(&["healthy", "healthy", "unbuilt", "broken"]);
    let cluster = Cluster::start(project, &[]);
    let _workers = ["a", "b"].map(|name| cluster.worker(name));
    let (status, swept) = answer(cluster.ask(&["sweep", "HEAD~3..HEAD", "--repeat", "6", "--json", "-"]));
    assert_eq!((status, json!(each(&swept["commits"], "/state"))), (1, json!(["tested", "does-not-build", "tested"])));
    assert_eq!(changes(the(&swept, "pay")), json!([["regression-introduced"], [commits[3]]]));
}

#[test]
fn a_wrong_range_or_test_is_refused_with_the_reason() {
    let (project, _) = shop(&["healthy", "healthy"]);
    let cases: [(&[&str], &str); 5] = [
        (&["sweep", "HEAD..HEAD~1"], "Give the older one first"),
        (&["sweep", "nowhere..HEAD"], "git has no commit \"nowhere\""),
        (&["sweep", "HEAD~1..", "--modes", "shuffled"], "no use for --modes"),
        (&["bisect", "pay", "--good", "HEAD", "--bad", "HEAD~1"], "not swapped"),
        (&["bisect", "refund", "--good", "HEAD~1"], "matches no test at the bad commit"),
    ];
    for (arguments, words) in cases {
        let refused = project.ask(arguments);
        assert!(refused.status == 2 && refused.stderr.contains(words), "{}", refused.stderr);
    }
    assert!(bare().ask(&["sweep", "a..b"]).stderr.contains("must be in a git repository"));
}

#[test]
#[ignore = "slow: add `-- --ignored`"]
fn pytests_jobs_and_reports_meet_and_a_checkout_imports_its_own_code() {
    let uses_shop = "import shop\ndef test_pay():\n    assert shop.PAID, shop.__file__\n";
    let project = project!("bare").file("tests/test_a.py", format!("{uses_shop}{POLLUTED}")).file("src/other", "");
    let project = project.file(".gitignore", "*.xml\n__pycache__\n.pytest_cache\n");
    let commits = ["PAID = True", "PAID = False"].map(|code| commit(&project, "src/shop.py", code));
    // As an editable install does.
    let (python, installed) =
        (project.python.to_str().unwrap(), format!("PYTHONPATH={}/src", project.path().display()));
    project.shell(&format!("{installed} {python} -m pytest --junitxml=ci.xml"));
    assert_eq!(project.ask(&["import", "ci.xml"]).status, 0);

    let (_, swept) = ask(
        &project,
        &["sweep", "main", "--repeat", "2", "--target", "*test_pay", "--python", python, "--env", &installed],
    );
    assert_eq!(json!(each(&swept["tests"][0]["commits"], "/ordinary/failed")), json!([0, 2]));
    let pay = &ask(&project, &["history", "tests.test_a.test_pay"]).1["tests"][0];
    assert_eq!(
        (&pay["id"], &pay["ordinary"]),
        (&json!("tests/test_a.py::test_pay"), &json!({"passed": 2, "failed": 3}))
    );
    assert_eq!(json!(each(&pay["signatures"], "/distinct_messages")), json!([1]));

    fs::write(project.path().join("src/shop.py"), "PAID = True # again").unwrap();
    project.run(&["--env", &installed, "--target", "*test_victim"]);
    let victim = &ask(&project, &["history", "test_victim"]).1["tests"][0];
    let [imported, run] = [0, 1].map(|at| &victim["commits"][at]);
    assert_eq!(
        json!([imported["revision"]["commit"], imported["revision"]["uncommitted"], run["revision"]["branch"]]),
        json!([commits[1], "", "main"])
    );
    assert_ne!(run["revision"]["uncommitted"], "");
    assert_eq!(json!([victim["flaky"], victim["stability"]["score"], run["verdict"]]), json!([true, 1.0, "od"]));
    assert!(run["shuffled"]["failed"].as_u64() > Some(0) && run["probe"]["failed"].as_u64() > Some(0), "{run}");
    assert!(project.ask(&["export", "--format", "idoft"]).stdout.ends_with("tests/test_a.py::test_victim,OD-Vic,,,\n"));
}
