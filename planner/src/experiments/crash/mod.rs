//! Who is to blame when the test framework itself crashes in mid-run?
//!
//! Pollution can break the framework for whichever test comes next. Charging that to the running test would make a
//! victim of every healthy test, so it is charged only if other tests survive the same culprit.

use std::collections::HashSet;

use flakesift_core::{
    outcome::{Failure, Side, Status},
    suite::TestIx,
};

use crate::{
    evidence::{Amendment, Lead, run::Occurrence},
    experiments::toolkit::{
        context::{self, Step},
        findings::{JobEvent, Observation},
        handle::Handle,
        minimise::Oracle,
        shrink::{Shrunk, shrink},
        subject::Subject,
    },
};

const WITNESSES: usize = 2;
/// Searches in one job that end without a test to charge.
const MOST_EXAMINATIONS: u32 = 12;

#[derive(Default)]
struct Crashes {
    /// The tests whose crash is being looked into, or waits for that.
    open: HashSet<TestIx>,
    is_examining: bool,
    fruitless_examinations: u32,
    /// Contexts after which the framework crashes in any test.
    culprits: Vec<Vec<Step>>,
}

pub(super) fn on_lead(handle: &Handle, lead: &Lead) {
    let Lead::Crash(crash, failure) = lead else { return };
    let test = crash.test();
    let is_unsettled = handle.job.is_target(test) && !handle.view().ledger[test].crash_is_own;
    if is_unsettled && handle.with_state(|all: &mut Crashes| all.open.insert(test)) {
        handle.report(test, Observation::Opened);
        handle.spawn(settle(handle.clone(), crash.clone(), failure.clone()));
    }
}

async fn settle(handle: Handle, crash: Occurrence, failure: Failure) {
    // One at a time, since most crashes have the culprit of the first.
    let take_turn = |all: &mut Crashes| !std::mem::replace(&mut all.is_examining, true);
    handle.until(|_| handle.with_state(take_turn).then_some(())).await;
    let test = crash.test();
    let is_to_blame =
        is_to_blame(&Subject::new(&handle, test), &context::before(&crash, handle.suite()), &failure).await;
    handle.with_state(|all: &mut Crashes| (all.is_examining = false, all.open.remove(&test)));
    handle.report(test, Observation::Closed);
    handle.amend(Amendment::SettleCrashes { test, is_to_blame });
}

async fn is_to_blame(subject: &Subject, steps: &[Step], failure: &Failure) -> bool {
    let (handle, suite) = (&subject.handle, subject.suite());
    let is_known = |all: &mut Crashes| {
        all.fruitless_examinations >= MOST_EXAMINATIONS
            || all.culprits.iter().any(|known| context::contains(steps, known, suite))
    };
    if handle.with_state(is_known) {
        return false;
    }
    subject.distrust_forks();
    let oracle = BreaksDown(subject);
    if oracle.shows(&[]).await {
        return true;
    }
    handle.with_state(|all: &mut Crashes| all.fruitless_examinations += 1);
    if !oracle.shows(steps).await {
        return false;
    }
    let Shrunk::Minimal(culprit) = shrink(subject, Side::Fail, steps, &oracle).await else { return false };
    for witness in witnesses(subject, &culprit) {
        if BreaksDown(&Subject::new(handle, witness)).shows(&culprit).await {
            let note = format!(
                "The test framework itself crashes {}, in whichever test comes next. Those tests are not blamed. {}: {}",
                context::describe(&culprit, suite),
                failure.error_type,
                failure.message,
            );
            culprit
                .iter()
                .filter_map(|step| step.test())
                .for_each(|test| handle.report(test, Observation::Note(note.clone())));
            handle.tell(JobEvent::Note(note));
            handle.with_state(|all: &mut Crashes| all.culprits.push(culprit));
            return false;
        }
    }
    handle.with_state(|all: &mut Crashes| all.fruitless_examinations -= 1);
    true
}

/// Healthy tests that have as little as possible to do with the subject.
fn witnesses(subject: &Subject, culprit: &[Step]) -> Vec<TestIx> {
    let (view, suite) = (subject.handle.view(), subject.suite());
    let healthy = |test: &TestIx| !view.ledger[*test].has_failed() && view.ledger[*test].counts().scored().passed > 0;
    let uninvolved =
        |test: &TestIx| *test != subject.test && !culprit.contains(&Step::Test(*test)) && suite.pin_of(*test).is_none();
    let mut tests: Vec<TestIx> = suite.indices().filter(healthy).filter(uninvolved).collect();
    tests.sort_by_key(|&test| {
        (view.ledger[test].disputed_crashes > 0, suite.module_of(test) == suite.module_of(subject.test))
    });
    tests.truncate(WITNESSES);
    tests
}

struct BreaksDown<'a>(&'a Subject);

impl Oracle<Step> for BreaksDown<'_> {
    async fn shows(&self, steps: &[Step]) -> bool {
        let run = self.0.handle.run(self.0.spec(steps, self.0.fresh_seeds())).await;
        run.position_of(self.0.test).is_some_and(|position| run.status_at(position) == Status::Crashed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::experiments::toolkit::fake::{FakeSuite, Turn};

    fn is_charged(crashes: fn(&Turn) -> bool) -> bool {
        let mut suite = FakeSuite::new(5, crashes);
        suite.adjust = |_, result| {
            result.non_passes.iter_mut().for_each(|crash| (crash.status, crash.in_framework) = (Status::Crashed, true))
        };
        suite.round("a", &[0, 1, 2, 3, 4]);
        let steps = context::before(&suite.round("a", &[3, 4, 0]), suite.handle.suite());
        suite.run(0, async move |subject| is_to_blame(&subject, &steps, &Failure::default()).await)
    }

    #[test]
    fn a_crash_is_charged_only_to_a_test_that_others_would_not_share_it_with() {
        assert!(is_charged(|turn| turn.test == 0 && turn.before.contains(&4)));
        assert!(!is_charged(|turn| turn.before.contains(&4)));
    }
}
