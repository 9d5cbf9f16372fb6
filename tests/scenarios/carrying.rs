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

    git(&project, &["checkout", "--quiet", "main"]);
    cut("5", &["--env", "TZ=UTC"]).assert_says("No pass is carried over, because the variable TZ has changed");
    let fresh = cut("6", &["--fresh", "--allow-unfinished"]);
    assert_eq!((carried(&fresh).len(), fresh.status), (0, 0), "{}", fresh.text);
}
