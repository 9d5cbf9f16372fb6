//! Which of a job's findings a change is to answer for.

use crate::{
    history::standing::{Condition, Standing},
    report::{Excuse, ExcuseCode, TestReport, Verdict},
};

/// `is_changed` takes a test's id or a module. `before` is where the test stood at the change's base.
pub fn excuse(test: &TestReport, is_changed: impl Fn(&str) -> bool, before: Option<&Standing>) -> Option<Excuse> {
    if !test.has_failed() {
        return None;
    }
    let culprit = test.blamed_tests();
    let has_changed_culprit = culprit.iter().chain(&test.imports).any(|other| is_changed(other));
    let known = before.filter(|before| match (before.condition, test.verdict) {
        (Condition::Broken, _) => !test.flaky,
        (_, Verdict::Broken) => false,
        (Condition::Od, Verdict::Od) => !has_changed_culprit || before.culprit == culprit,
        (Condition::Nod, _) if !test.partners.is_empty() => !has_changed_culprit || before.culprit == culprit,
        // A test that depends on its order, and now fails whatever the order, has a new fault.
        (Condition::Od, Verdict::Nod) => false,
        (Condition::Od | Condition::Nod | Condition::Flaky, _) => !has_changed_culprit,
        _ => false,
    });
    // Until a culprit is found, it may be one that changed.
    let needs_no_culprit = matches!(test.verdict, Verdict::Nod | Verdict::Broken) && !test.is_suite_failure();
    let is_explained = needs_no_culprit || !culprit.is_empty();
    let (code, message) = match known {
        Some(before) if before.condition == Condition::Broken => {
            (ExcuseCode::Known, "It was broken before the change.")
        }
        Some(_) => (ExcuseCode::Known, "It was flaky before the change."),
        None if is_explained && !has_changed_culprit && !is_changed(&test.id) => (
            ExcuseCode::Unrelated,
            "The change does not affect it, and no test that it affects is shown to be its culprit.",
        ),
        None => return None,
    };
    Some(Excuse { code, message: message.into() })
}
