//! Report files, the quarantine, the gate for a change, and completions.

use std::fs;

use flakesift_core::report::{ExcuseCode, Verdict};
use serde_json::json;

use crate::{
    cluster::harness::assert_refused,
    history::{
        ask, bare,
        commits::{commit, git},
        each, report,
    },
    project,
    project::{Judged, POLLUTED, Project},
};

const QUARANTINE: &str = "flakesift-quarantine.toml";
const VICTIM: &str = "test_a.py::test_victim";

fn read(project: &Project, name: &str) -> String {
    fs::read_to_string(project.path().join(name)).unwrap()
}

fn entry(id: &str, expires: &str) -> String {
    format!("[[test]]\nid = {id:?}\nreason = 'slow'\nadded = 2001-01-01\nexpires = {expires}\n")
}

fn excuses(judged: &Judged) -> Vec<(&str, Option<ExcuseCode>)> {
    let failing = judged.report.tests.iter().filter(|test| test.has_failed());
    failing.map(|test| (&*test.id, test.excuse.as_ref().map(|excuse| excuse.code))).collect()
}

#[test]
fn a_finding_is_reported_quarantined_skipped_and_released_once_it_is_fixed() {
    let project = project!("bare").without_pytest().file("test_a.py", POLLUTED);
    let project = project.file("flakesift.toml", "csv = '../all.csv'");
    let files = ["--html", "../r.html", "--markdown", "../r.md", "--junit", "../r.xml"];
    assert_eq!(project.run(&[&files[..], &["--confidence", project::QUICK]].concat()).status, 1);
    for (flag, file) in
        [("--html", "../r.html"), ("--markdown", "../r.md"), ("--junit", "../r.xml"), ("--csv", "../all.csv")]
    {
        let again = project.ask(&["report", flag, "-"]);
        assert!(again.stdout == read(&project, file) && again.stdout.contains("test_polluter"), "{}", again.stdout);
    }
    assert!(read(&project, "../r.html").contains("<bdi>project, 20"), "the page lacks its project and date");
    let (_, imported) = ask(&project, &["import", "../r.xml", "--store", "../other"]);
    assert_eq!(each(&imported["tests"], "/flaky"), [true, false, false]);
    assert_refused(&project.ask(&["report", "--csv", "-", "--json", "-"]), "CSV and JSON would both go to -");
    fs::write(project.beside("summary"), "Earlier\n").unwrap();
    project
        .flakesift(&["report", "--markdown", "../summary"])
        .env("GITHUB_STEP_SUMMARY", "../summary")
        .output()
        .unwrap();
    assert!(read(&project, "../summary").starts_with("Earlier\n## flakesift: 1 flaky test\n"));

    let proposal = project.ask(&["quarantine", "propose"]).stdout;
    assert!(proposal.contains("fails after test_a.py::test_polluter") && !project.path().join(QUARANTINE).exists());
    project.ask(&["quarantine", "propose", "--apply"]);
    assert_eq!(each(&ask(&project, &["quarantine", "list"]).1["tests"], "/id"), [VICTIM]);
    let excused = project.run(&[]);
    assert_eq!((excused.status, excuses(&excused)), (0, vec![(VICTIM, Some(ExcuseCode::Quarantined))]));
    assert_eq!(project.ask(&["report", "--no-quarantine"]).status, 1);
    let skipping = project.ask(&["quarantine", "skip-args", "--runner", "pytest"]).stdout;
    let ran = project.shell(&format!("{} -B -m pytest -p no:cacheprovider {skipping}", project.python.display()));
    assert!(ran.stdout.contains("2 passed, 1 deselected"), "{}", ran.stdout);

    let release = |project: &Project| project.ask(&["quarantine", "release"]).stdout;
    assert!(release(&project).contains("Job 2 found that it fails after"));
    let project = project.file("test_a.py", POLLUTED.replace("state['dirty'] = True", "pass"));
    project.run(&["--modes", "original"]);
    assert!(release(&project).contains("when a job on later code sees its failing order pass"));
    project.run(&[]).assert_says("1 quarantined test did not fail");
    assert!(release(&project).starts_with("released") && !read(&project, QUARANTINE).contains(VICTIM));
}

#[test]
fn the_quarantine_file_keeps_what_people_wrote_and_refuses_what_it_cannot_read() {
    let written = format!(
        "\u{feff}format = 1\n\n# Ask the bank\n{}\n{}",
        entry("a", "'2999-01-01' # soon"),
        entry("b", "2001-02-03")
    );
    let project = bare().file(QUARANTINE, written.replace('\n', "\r\n"));
    let quarantine = |arguments: &[&str]| project.ask(&[&["quarantine"], arguments].concat());
    let awkward = "c\"\n[[test]] $(x)";
    assert_eq!(quarantine(&["add", awkward, "--reason", "odd", "--expires", "2w"]).status, 0);
    assert_eq!(quarantine(&["add", "a", "--expires", "2998-01-01"]).status, 0);
    let (_, listed) = ask(&project, &["quarantine", "list"]);
    assert_eq!(
        (each(&listed["tests"], "/id"), each(&listed["tests"], "/expired")),
        (vec![&json!("a"), &json!("b"), &json!(awkward)], vec![&json!(false), &json!(true), &json!(false)])
    );
    let skipping = quarantine(&["skip-args", "--runner", "pytest"]);
    assert!(skipping.stderr.contains("has expired, and no longer applies: b"), "{}", skipping.stderr);
    assert_eq!(
        project.shell(&format!("printf '%s|' {}", skipping.stdout)).stdout,
        format!("--deselect=a|--deselect={awkward}|")
    );
    assert_eq!(quarantine(&["remove", "b"]).status, 0);
    let text = read(&project, QUARANTINE);
    assert!(
        text.contains("# Ask the bank\r\n[[test]]") && text.contains("2998-01-01 # soon") && !text.contains("\"b\""),
        "{text}"
    );

    assert_eq!(text.matches("\n[[test]]").count(), 2);

    assert_refused(&quarantine(&["add", "d"]), "--reason");
    assert_refused(&quarantine(&["add", "d", "--expires", "2001-01-01"]), "that day is over");
    assert_refused(&quarantine(&["remove", "z"]), "no quarantined test matches");
    for (text, words) in [
        ("format = 2\nnew = true".into(), "newer than this flakesift"),
        (entry("a", "'soon'"), "give a date"),
        (entry("a", "2999-01-01").repeat(2), "two entries"),
        (entry("a", "2999-01-01").replace("reason", "raeson"), "unknown field"),
    ] {
        fs::write(project.path().join(QUARANTINE), &text).unwrap();
        assert_refused(&quarantine(&["add", "d", "--reason", "x"]), words);
        assert_refused(&project.ask(&["run"]), words);
        assert_eq!(read(&project, QUARANTINE), text);
    }
}

#[test]
fn pytest_skips_the_quarantine_wherever_its_rootdir_is() {
    for settings in ["../pytest.ini", "tests/pytest.ini"] {
        let quarantine = entry("tests/test_a.py::test_victim", "2999-01-01");
        let project =
            project!("bare").file("tests/test_a.py", POLLUTED).file(settings, "").file(QUARANTINE, quarantine);
        let skipping = project.ask(&["quarantine", "skip-args"]).stdout;
        let ran = project.shell(&format!("{} -B -m pytest tests {skipping}", project.python.display()));
        assert!(ran.stdout.contains("2 passed, 1 deselected"), "{}", ran.stdout);
    }
}

#[test]
fn triage_lets_a_quarantined_failure_pass_until_it_expires() {
    let run =
        "<testsuite><testcase classname='test_a' name='test_victim'><failure message='no'/></testcase></testsuite>";
    let project = bare().file("ci.xml", run).file(QUARANTINE, entry(VICTIM, "2999-01-01"));
    let (status, triaged) = ask(&project, &["triage", "ci.xml"]);
    assert_eq!((status, &triaged["tests"][0]["quarantined_as"]), (0, &json!(VICTIM)));
    assert_eq!(project.ask(&["triage", "ci.xml", "--no-quarantine"]).status, 3);
    let project = project.file("other.xml", report("", &[("pay", Some("no"))]));
    assert_eq!(project.ask(&["triage", "ci.xml", "other.xml"]).status, 3);
    assert_eq!(project.file(QUARANTINE, entry(VICTIM, "2001-01-02")).ask(&["triage", "ci.xml"]).status, 3);
}

#[test]
fn the_gate_fails_only_on_what_a_change_brings() {
    let old = "import shop\ndef test_tidy(): assert not shop.state\n";
    let project = project!("bare").without_pytest().file("shop.py", "state = {}").file("test_old.py", old);
    commit(&project, "test_a.py", POLLUTED);
    project.run(&[]).assert_verdicts(4, &[(VICTIM, Verdict::Od)]);
    git(&project, &["checkout", "--quiet", "-b", "feature"]);
    let gate = |project: &Project| project.run(&["--changed-since", "main"]);

    commit(&project, "README", "No test");
    let untouched = gate(&project);
    assert_eq!((untouched.status, untouched.report.cost.runs), (0, 0), "{}", untouched.text);

    commit(&project, "test_a.py", &format!("{POLLUTED}def test_healthy(): pass\n"));
    let known = gate(&project);
    known.assert_verdicts(4, &[(VICTIM, Verdict::Od)]);
    assert_eq!((known.status, excuses(&known)), (0, vec![(VICTIM, Some(ExcuseCode::Known))]), "{}", known.text);

    let project = project.file("test_zoo.py", "import shop\ndef test_new(): shop.state['open'] = True\n");
    commit(&project, "test_a.py", POLLUTED);
    for _a_retry_is_no_way_round in 0..2 {
        let polluting = gate(&project);
        let expected = vec![(VICTIM, Some(ExcuseCode::Known)), ("test_old.py::test_tidy", None)];
        assert_eq!((polluting.status, excuses(&polluting)), (1, expected), "{}", polluting.text);
        assert!(polluting.test(VICTIM).experiments.is_empty(), "{}", polluting.text);
        assert_eq!(polluting.test("test_old.py::test_tidy").culprits, [["test_zoo.py::test_new"]]);
    }
    assert_refused(&project.ask(&["run", "--changed-since", "gone"]), "fetch more of the history");
}

#[test]
fn bash_completes_commands_and_flags() {
    let project = bare();
    let script = project.ask(&["completions", "bash"]).stdout;
    let attempt = "COMP_WORDS=(flakesift run --chan); COMP_CWORD=2; _flakesift flakesift --chan run; echo $COMPREPLY";
    let project = project.file("completions", script + attempt);
    assert_eq!(project.shell("bash completions").stdout, "--changed-since\n");
}
