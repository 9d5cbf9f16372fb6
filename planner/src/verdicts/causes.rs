//! Puts what is known of why a test fails into its report.

use flakesift_core::{
    delay::{Delay, MOST_TELLING_MILLIS},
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
    carried: &[Sensitivity],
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
    // A longer delay than the test is ever likely to meet says less than any other condition.
    let is_far = |trigger: &Trigger| trigger.delay.as_ref().is_some_and(|own| own.millis > MOST_TELLING_MILLIS);
    shown.sort_by_key(|(explains, own)| (!explains, !own.in_history, is_far(own), own.provocation as u8));
    let sensitivity = |&(_, trigger): &(bool, &Trigger)| Sensitivity {
        cause: trigger.cause(),
        condition: trigger.provocation.name(),
        description: trigger.description.clone(),
        with: trigger.comparison.treatment,
        without: trigger.comparison.control,
        failure: trigger.failure.clone().map(|failure| FailureCount::new(failure, trigger.comparison.treatment.failed)),
        reproduce: trigger.failing.describe(replay),
        delay_millis: trigger.delay.as_ref().map(|delay| delay.millis),
        line: trigger.delay.as_ref().and_then(Delay::line).map(str::to_owned),
        in_history: trigger.in_history,
        earlier_job: None,
    };
    report.conditions = shown.iter().map(sensitivity).collect();
    let is_carried = shown.is_empty() && report.cause.is_none() && (report.verdict == Verdict::Nod || !has_failed);
    report.conditions.extend(carried.iter().filter(|_| is_carried).cloned());
    let is_explained = shown.first().map_or(is_carried, |(explains, _)| *explains);
    if let Some(first) = report.conditions.first().filter(|_| is_explained) {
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
