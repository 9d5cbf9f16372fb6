//! Puts what is known of why a test fails into its report.

use flakesift_core::{
    report::{Cause, FailureCount, Sensitivity, TestReport, Verdict, counted},
    run::RunSpec,
    suite::Suite,
};

use crate::experiments::toolkit::{
    conclusion::{Conclusion, Trigger},
    findings::TestFindings,
};

pub(super) fn describe(
    report: &mut TestReport,
    findings: &TestFindings,
    suite: &Suite,
    failures: u32,
    replay: &mut dyn FnMut(&RunSpec) -> (String, String),
) {
    let has_failed = report.has_failed();
    report.locators = findings.locators.clone().map(Box::new);
    if matches!(report.verdict, Verdict::Nod | Verdict::Broken) && report.cause.is_none() {
        report.cause = findings.locators.as_ref().and_then(|found| found.cause(failures));
    }
    // A flaky test can also be sensitive to something that has no part in its own failures.
    let explains = |trigger: &Trigger| match report.verdict {
        Verdict::Nod => report.cause.map_or(trigger.resembles(&report.failures), |own| own == trigger.cause()),
        _ => !has_failed,
    };
    let mut shown: Vec<(bool, &Trigger)> = findings.triggers.iter().map(|found| (explains(found), found)).collect();
    shown.sort_by_key(|(explains, trigger)| (!explains, trigger.provocation as u8));
    let sensitivity = |&(_, trigger): &(bool, &Trigger)| Sensitivity {
        cause: trigger.cause(),
        condition: trigger.provocation.name(),
        description: trigger.description.clone(),
        with: trigger.comparison.treatment,
        without: trigger.comparison.control,
        failure: trigger.failure.clone().map(|failure| FailureCount::new(failure, trigger.comparison.treatment.failed)),
        reproduce: trigger.failing.describe(replay),
    };
    report.conditions = shown.iter().map(sensitivity).collect();
    if let (Some((true, _)), Some(first)) = (shown.first(), report.conditions.first()) {
        (report.cause, report.reproduce) = (Some(first.cause), Some(first.reproduce.clone()));
    }
    let has = |cause| report.conditions.iter().any(|found| found.cause == cause);
    report.nio = has(Cause::Nio);
    report.sensitive = !has_failed && report.conditions.len() > usize::from(report.nio);
    if report.verdict == Verdict::Nod && report.cause.is_none() {
        report.ruled_out = findings.ruled_out.iter().copied().filter(|&cause| !has(cause)).collect();
    }
    if let (false, [first, ..]) = (report.is_finding(), &findings.failed_under[..]) {
        let runs = counted(findings.failed_under.len(), "provoked run");
        let first = if first.is_seed() { "with new seeds" } else { first.description() };
        report.notes.push(format!("It failed in {runs}, first {first}. No comparison showed that to be why."));
    }
    if let Some(Conclusion::OrderDependent(_)) = findings.conclusion {
        report.leak.clone_from(&findings.leak);
        report.cleaners = findings.cleaners.iter().map(|&cleaner| suite.id(cleaner).to_owned()).collect();
    }
    report.advice = report.fitting_advice();
}
