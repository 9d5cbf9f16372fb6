//! Why do a browser test's locators fail, and what would repair them?
//!
//! It waits for the test's verdict. Its snapshots and a few runs with longer waits go in, and a finding for each locator
//! comes out. A repair is reported as verified only once the test has passed with it as often as a healthy one must.

mod healer;

use std::{collections::BTreeMap, rc::Rc};

use flakesift_core::{
    browser::Snapshot,
    locators::diagnosis::{LocatorEvidence, WaitEffect, by_locator},
    outcome::Side,
    report::{Kind, Locators},
    run::{RunSpec, Variation},
    suite::TestIx,
};
use futures::future::join_all;

use crate::{
    evidence::{Lead, pages::PageSamples, run::Run},
    experiments::toolkit::{
        conclusion::Conclusion, context::Step, findings::Observation, handle::Handle, subject::Subject, view::View,
    },
};

/// So many runs with longer waits must agree before a locator is blamed.
const CONFIRMATIONS: usize = 2;
const MOST_LONGER_RUNS: u32 = 24;

pub(super) fn on_lead(handle: &Handle, lead: &Lead) {
    if let &Lead::LocatorFailure(test) = lead {
        handle.spawn(examine(handle.clone(), test));
    }
}

/// A test, and the context in which it fails.
pub(super) struct FailingContext {
    pub subject: Subject,
    steps: Vec<Step>,
}

impl FailingContext {
    /// Nothing for a brittle test, whose failures are for lack of its set-up.
    fn of(handle: &Handle, test: TestIx) -> Option<Self> {
        let (mut subject, view) = (Subject::new(handle, test), handle.view());
        let steps = match &view.findings.of(test).conclusion {
            Some(Conclusion::OrderDependent(od)) if od.kind == Kind::Brittle => return None,
            Some(Conclusion::OrderDependent(od)) => {
                subject.base.clone_from(&od.base);
                od.steps.clone()
            }
            _ => Vec::new(),
        };
        Some(Self { subject, steps })
    }

    pub async fn runs(&self, variation: &Variation, count: u32) -> Vec<Rc<Run>> {
        let spec = |_| RunSpec {
            variation: Some(variation.clone()),
            ..self.subject.spec(&self.steps, self.subject.fresh_seeds())
        };
        join_all((0..count).map(spec).map(|spec| self.subject.handle.run(spec))).await
    }
}

/// What the runs with longer waits have met.
#[derive(Default)]
struct Waited {
    passing: Vec<Snapshot>,
    failing: Vec<Snapshot>,
}

impl Waited {
    /// With the number of runs that show it.
    fn patience(&self, failed: &[&Snapshot]) -> (WaitEffect, usize) {
        let gave_up = failed.iter().map(|snapshot| snapshot.waited_millis).min().unwrap_or(0);
        let is_own = |snapshot: &&Snapshot| snapshot.locator == failed[0].locator;
        let late = self.passing.iter().filter(is_own).filter(|own| own.was_awaited && own.waited_millis > gave_up);
        match (self.failing.iter().filter(is_own).count(), late.count()) {
            (0, 0) => (WaitEffect::Untried, 0),
            (failures, late) if late > failures => (WaitEffect::Helps, late),
            (failures, _) => (WaitEffect::DoesNotHelp, failures),
        }
    }

    /// A run that passes also becomes the test's stable one.
    async fn gather(context: &FailingContext, pages: &mut PageSamples) -> Self {
        let (seen, mut waited) = (context.subject.seen(), Self::default());
        let most = (4.0 / seen.share(Side::Fail).min(0.5)).min(MOST_LONGER_RUNS.into()) as u32;
        let mut lacks_a_pass = seen.passed > 0 && pages.stable.is_empty();
        for _ in 0..most.div_ceil(2) {
            let is_open = |failed: &Vec<&Snapshot>| waited.patience(failed).1 < CONFIRMATIONS;
            if !lacks_a_pass && !by_locator(&pages.failing).iter().any(is_open) {
                break;
            }
            for run in context.runs(&Variation::LongerWaits, 2).await {
                let own = run.snapshots_of(context.subject.test);
                if own.iter().any(|snapshot| snapshot.error.is_none() && snapshot.has_page()) {
                    (pages.stable, lacks_a_pass) = (own.to_vec(), false);
                }
                for snapshot in own {
                    if snapshot.error.is_some() { &mut waited.failing } else { &mut waited.passing }
                        .push(snapshot.clone());
                }
            }
        }
        waited
    }
}

async fn examine(handle: Handle, test: TestIx) {
    let is_judged = |view: &View| {
        let is_open = view.with_new_outcomes().any(|other| other == test) || view.findings.of(test).is_open();
        !is_open && !view.needs_rounds(test)
    };
    let mut pages = handle.until(|view| view.pages.get(&test).filter(|_| is_judged(view)).cloned()).await;
    let Some(context) = FailingContext::of(&handle, test) else { return };
    let seen = context.subject.seen();
    let waited = if seen.failed > 0 && !pages.failing.is_empty() {
        Waited::gather(&context, &mut pages).await
    } else {
        // Any failure here was set aside.
        (pages.failing, pages.failures) = (std::mem::take(&mut pages.recalled), BTreeMap::new());
        Waited::default()
    };
    let diagnose = |failed: &Vec<&Snapshot>| {
        // A test that runs out of time leaves no snapshot of the end of its wait, and one that waits longer does.
        let waited_longer: Vec<_> =
            waited.failing.iter().filter(|own| own.locator == failed[0].locator && own.has_page()).collect();
        let failing = if waited_longer.is_empty() { failed.clone() } else { waited_longer };
        let evidence = LocatorEvidence {
            stable: &pages.stable,
            failing: &failing,
            patience: waited.patience(failed).0,
            still_passes: seen.passed > 0,
        };
        let mut diagnosis = evidence.diagnose()?;
        diagnosis.finding.failures = pages.failures.get(&failed[0].locator).copied().unwrap_or(failed.len() as u32);
        Some(diagnosis)
    };
    let diagnoses: Vec<_> = by_locator(&pages.failing).iter().filter_map(diagnose).collect();
    let found = Locators::new(diagnoses.iter().map(|diagnosis| diagnosis.finding.clone()).collect());
    let heals = found.unstable && handle.job.policy.heal != Some(false);
    if !found.findings.is_empty() {
        handle.report(test, Observation::Locators(found));
    }
    if heals {
        healer::heal(&context, &pages, diagnoses).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::experiments::toolkit::fake::FakeSuite;
    use flakesift_core::{
        browser::{
            TestSnapshots,
            failure::LocatorError,
            page::{Element, Page},
        },
        report::ElementState,
    };

    #[test]
    fn an_element_that_comes_with_a_longer_wait_is_late_and_needs_no_repair() {
        let mut suite = FakeSuite::new(1, |turn| turn.spec.variation != Some(Variation::LongerWaits));
        suite.adjust = |_, result| {
            let has_failed = !result.non_passes.is_empty();
            let button = Element { tag: "button".into(), text: "Buy".into(), ..Element::default() };
            let snapshot = Snapshot {
                locator: "getByText('Buy')".into(),
                page: Page::new(
                    String::new(),
                    String::new(),
                    vec![if has_failed { Element::default() } else { button }],
                )
                .into(),
                targets: if has_failed { Vec::new() } else { vec![0] },
                error: has_failed.then_some(LocatorError::Timeout),
                waited_millis: if has_failed { 100 } else { 400 },
                was_awaited: true,
                ..Snapshot::default()
            };
            result.snapshots = vec![TestSnapshots { test: TestIx(0), is_recalled: false, snapshots: vec![snapshot] }];
        };
        suite.run(0, async |subject| examine(subject.handle, subject.test).await);
        let found = suite.handle.view().findings.of(TestIx(0)).locators.clone().unwrap();
        assert_eq!((found.findings[0].element, found.unstable, found.heal), (ElementState::Slow, false, None));
    }
}
