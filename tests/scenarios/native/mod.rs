//! The project's own command is run too: as a control, as evidence, and for what fails outside any test.

mod others;
mod pytest;

use flakesift_core::report::{TestReport, Verdict};

use crate::project::Judged;

/// Two or three runs of the project's own command, and none of ours.
const ONLY_NATIVE: [&str; 4] = ["--modes", "native", "--confidence", "0.3"];

/// Checks that the job has just this one failure outside its tests.
#[track_caller]
fn suite_failure<'a>(judged: &'a Judged, id: &str, verdict: Verdict, words: &str) -> &'a TestReport {
    let [failure] = &judged.report.suite_failures[..] else { panic!("not one suite failure in:\n{}", judged.text) };
    assert_eq!((&*failure.id, failure.verdict, judged.status), (id, verdict, 1), "{}", judged.text);
    judged.assert_says(words);
    failure
}
