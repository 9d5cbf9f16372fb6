//! Puts what is known of why a test fails into its report.

use crate::{
    investigate::{Case, Conclusion, Reaction},
    report::{Cause, FailureCount, Sensitivity, TestReport, Verdict, counted},
    run::RunSpec,
    suite::Suite,
};

pub(super) fn describe(
    report: &mut TestReport,
    case: &Case,
    suite: &Suite,
    failures: u32,
    replay: &mut dyn FnMut(&RunSpec) -> (String, String),
) {
    let has_failed = report.has_failed();
    report.locators = case.locators.clone().map(Box::new);
    if matches!(report.verdict, Verdict::Nod | Verdict::Broken) && report.cause.is_none() {
        report.cause = case.locators.as_ref().and_then(|found| found.cause(failures));
    }
    // A flaky test can also be sensitive to something that has no part in its own failures.
    let explains = |reaction: &Reaction| match report.verdict {
        Verdict::Nod => report.cause.map_or(reaction.resembles(&report.failures), |own| own == reaction.cause()),
        _ => !has_failed,
    };
    let mut shown: Vec<(bool, &Reaction)> = case.reactions.shown.iter().map(|found| (explains(found), found)).collect();
    shown.sort_by_key(|(explains, reaction)| (!explains, reaction.provocation as u8));
    let sensitivity = |&(_, reaction): &(bool, &Reaction)| Sensitivity {
        cause: reaction.cause(),
        condition: reaction.provocation.name(),
        description: reaction.description.clone(),
        with: reaction.comparison.treatment,
        without: reaction.comparison.control,
        failure: reaction
            .failure
            .clone()
            .map(|failure| FailureCount::new(failure, reaction.comparison.treatment.failed)),
        reproduce: reaction.failing.describe(replay),
    };
    report.conditions = shown.iter().map(sensitivity).collect();
    if let (Some((true, _)), Some(first)) = (shown.first(), report.conditions.first()) {
        (report.cause, report.reproduce) = (Some(first.cause), Some(first.reproduce.clone()));
    }
    let has = |cause| report.conditions.iter().any(|found| found.cause == cause);
    report.nio = has(Cause::Nio);
    report.sensitive = !has_failed && report.conditions.len() > usize::from(report.nio);
    if report.verdict == Verdict::Nod && report.cause.is_none() {
        report.ruled_out = case.reactions.ruled_out.iter().copied().filter(|&cause| !has(cause)).collect();
    }
    if let (false, [first, ..]) = (report.is_finding(), &case.reactions.stray[..]) {
        let runs = counted(case.reactions.stray.len(), "provoked run");
        let first = if first.is_seed() { "with new seeds" } else { first.description() };
        report.notes.push(format!("It failed in {runs}, first {first}. No comparison showed that to be why."));
    }
    if let Some(Conclusion::OrderDependent(_)) = case.conclusion {
        report.leak.clone_from(&case.leak);
        report.cleaners = case.cleaners.iter().map(|&cleaner| suite.id(cleaner).to_owned()).collect();
    }
    report.advice = report.fitting_advice();
}
