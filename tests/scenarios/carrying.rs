//! Passes that count in later jobs for as long as a test's inputs are unchanged, and the gate that rests on those.

use flakesift_core::report::Verdict;

use crate::{
    history::commits::{commit, git},
    project,
    project::{Judged, Project},
};

/// The least at which a job carries anything over.
const CONFIDENCE: [&str; 2] = ["--confidence", "0.75"];
const DISCOUNT: &str = "test_shop.py::test_discount";

fn job(project: &Project, seed: &str, more: &[&str]) -> Judged {
    project.run(&[&CONFIDENCE[..], &["--seed", seed], more].concat())
}

fn carried(judged: &Judged) -> Vec<&str> {
    judged.report.tests.iter().filter(|test| test.carried_passes.is_some()).map(|test| &*test.id).collect()
}

#[test]
fn passes_count_until_something_that_their_test_reads_has_changed() {
    let project = project!("bare")
        .file("shop.py", "def discount(): return 0")
        .file("rate.txt", "20")
        .file("test_tax.py", "def test_tax(): assert open('rate.txt').read() == '20'");
    commit(&project, "test_shop.py", "import shop\ndef test_discount(): assert shop.discount() == 0");
    let first = job(&project, "1", &[]);
    let second = job(&project, "2", &[]);
    second.assert_verdicts(2, &[]);
    assert_eq!((carried(&first).len(), carried(&second).len(), second.report.cost.runs), (0, 2, 2), "{}", second.text);

    git(&project, &["checkout", "--quiet", "-b", "feature"]);
    commit(&project, "shop.py", "def discount(): return 5");
    let gate = job(&project, "3", &["--changed-since", "main"]);
    gate.assert_verdicts(1, &[(DISCOUNT, Verdict::Broken)]);
    assert_eq!(gate.status, 1, "{}", gate.text);

    let cut = |seed, more: &[&str]| job(&project, seed, &[&["--max-runs", "2"], more].concat());
    let failing = cut("4", &[]);
    assert_eq!((carried(&failing), failing.status), (vec!["test_tax.py::test_tax"], 3), "{}", failing.text);
    failing.assert_says(&format!("failing, undecided  {DISCOUNT}"));

    let lenient = |fail_on| cut("7", &["--allow-unfinished", "--fail-on", fail_on]).status;
    assert_eq!((lenient("od"), lenient("none")), (3, 0));

    git(&project, &["checkout", "--quiet", "main"]);
    cut("5", &["--env", "TZ=UTC"]).assert_says("No pass is carried over, because the variable TZ has changed");
    let fresh = cut("6", &["--fresh", "--allow-unfinished"]);
    assert_eq!((carried(&fresh).len(), fresh.status), (0, 0), "{}", fresh.text);
}

#[test]
fn a_file_counts_for_a_test_that_could_compute_its_name() {
    let rare = "import os\ndef test_rare(): assert not os.getenv('ZONE') or open(os.getenv('ZONE') + '.txt').read()";
    let project = project!("bare")
        .file("test_rare.py", rare)
        .file("test_tax.py", "def test_tax(): assert open('eu.txt').read()")
        .file("test_shop.py", "def test_discount(): pass");
    commit(&project, "eu.txt", "20");
    job(&project, "1", &["--no-provoke"]);
    commit(&project, "eu.txt", "21");
    assert_eq!(carried(&job(&project, "2", &["--max-runs", "2"])), [DISCOUNT]);
}

#[test]
#[ignore = "slow: add `-- --ignored`"]
fn the_parts_of_a_job_add_up_once_their_stores_are_merged() {
    let victim =
        "import os\ndef test_clean(): assert 'DIRT' not in os.environ\ndef test_dirty(): os.environ['DIRT'] = ''";
    let project = project!("bare").file("test_dirt.py", victim);
    commit(&project, "test_shop.py", "def test_discount(): pass");
    let stores = tempfile::tempdir().unwrap();
    let [one, two] = ["one", "two"].map(|name| stores.path().join(name).to_str().unwrap().to_owned());
    // Its test takes the first number there, so the two stores number the others differently.
    let report = stores.path().join("report.xml");
    std::fs::write(
        &report,
        r#"<testsuite><testcase classname="C" name="pay"><failure message="late"/></testcase></testsuite>"#,
    )
    .unwrap();
    assert_eq!(project.ask(&["import", report.to_str().unwrap(), "--store", &two]).status, 0);

    let first = job(&project, "1", &["--part", "1/2", "--store", &one, "--fail-on", "nod"]);
    let second = job(&project, "1", &["--part", "2/2", "--store", &two]);
    assert_eq!((first.status, second.status), (0, 1), "{}{}", first.text, second.text);

    let merged = project.ask(&["merge", &one, &two]).stdout;
    assert!(merged.contains("two: its job 1 is job 2 here; 1 imported report added"), "{merged}");
    assert_eq!(project.ask(&["merge", &two, &one]).stdout.matches("nothing is new").count(), 2);
    let rows = |more: &[&str]| project.ask(&[&["export"], more].concat()).stdout.lines().count() - 1;
    assert_eq!(rows(&[]), rows(&["--store", &one]) + rows(&["--store", &two]));
    assert!(project.ask(&["export"]).stdout.lines().any(|row| row.contains("C.pay") && row.contains("late")));

    let last = job(&project, "3", &["--max-runs", "4"]);
    let discount = last.report.tests.iter().find(|test| test.id == DISCOUNT).unwrap();
    assert_eq!((discount.verdict, discount.outcomes.shuffled.passed <= 2), (Verdict::NonFlaky, true), "{}", last.text);
}
