//! Does a condition make the test fail: a seed, the clock, a time zone, a locale, a slow machine or a second run?
//!
//! [`screen_suite`] tries each condition on the healthy tests, and [`explain`] on a test that no order explains. A
//! condition is reported only once a comparison of new runs with it and without it has shown its effect.

mod check;
mod delays;
mod diagnose;
mod passes;
mod screening;
mod seeds;
mod unasked;

use std::collections::HashMap;

use flakesift_core::{
    provocation::{Provocation, Provocations},
    report::{Cause, FailureCount},
    suite::TestIx,
};

use futures::future::join_all;

use self::check::Check;
use crate::experiments::toolkit::{
    conclusion::{Reproduction, Trigger},
    handle::Handle,
    subject::Subject,
    view::View,
};

/// Up to so many tests that the user has named each get a search of their own.
const MOST_NAMED: usize = 5;
const MOST_NATIVE_FAILURES: usize = 10;

/// What has been tried so far.
#[derive(Default)]
struct Trials {
    /// The last number that was given to a run.
    serial: u32,
    by_test: HashMap<TestIx, Tried>,
}

#[derive(Default)]
struct Tried {
    /// A condition is here once for each check.
    checked: Vec<Provocation>,
    /// The test has passed under these.
    survived: Provocations,
}

fn with_tried<T>(handle: &Handle, test: TestIx, work: impl FnOnce(&mut Tried) -> T) -> T {
    handle.with_state(|trials: &mut Trials| work(trials.by_test.entry(test).or_default()))
}

pub(super) async fn screen_suite(handle: Handle) {
    const IF_UNFINISHED: &str = "The job ended before its provoked runs did, so more tests may be sensitive.";
    let (job, policy) = (&handle.job, &handle.job.policy);
    if (policy.provoke || policy.twice) && !policy.only_measures {
        handle.noting_if_unfinished(IF_UNFINISHED, screening::screen(handle.clone())).await;
    }
    if job.provokes_unasked && !policy.provoke {
        unasked::provoke(&handle).await;
    }
    let are_named = job.is_narrow() && !job.watches_others() && job.targets.len() <= MOST_NAMED;
    let is_wanted = |&test: &TestIx| {
        let (view, has_failed_elsewhere) = (handle.view(), !job.known_failures(test).is_empty());
        let is_reproduced = view.findings.of(test).triggers.iter().any(|own| own.in_history || !has_failed_elsewhere);
        let is_asked = policy.provoke || (job.provokes_unasked && has_failed_elsewhere);
        is_asked && !is_reproduced && passes::is_candidate(&view, test, Cause::Concurrency)
    };
    let named: Vec<TestIx> = job.targets.iter().copied().filter(|test| are_named && is_wanted(test)).collect();
    join_all(named.into_iter().map(async |test| diagnose::diagnose(&Subject::new(&handle, test)).await)).await;
}

/// A test that has failed only in the project's own command is no lead for any other search of a condition.
pub(super) async fn explain_native_failures(handle: Handle) {
    let (job, mut tried) = (&handle.job, Vec::new());
    while (job.provokes_unasked || job.policy.provoke) && job.runs_natively() && tried.len() < MOST_NATIVE_FAILURES {
        let next = |view: &View| {
            let is_due = |&test: &TestIx| {
                let is_only_native = view.native.of(test).tally.is_mixed() && !view.ledger[test].has_failed();
                let is_open =
                    view.findings.of(test).race.is_none() && !job.is_known_flake(test) && !view.needs_rounds(test);
                is_only_native && is_open && !tried.contains(&test) && passes::is_candidate(view, test, Cause::Timing)
            };
            view.setup.filter(|_| !view.native.is_pending(job)).and_then(|_| job.targets.iter().copied().find(is_due))
        };
        let test = handle.until(next).await;
        tried.push(test);
        diagnose::diagnose(&Subject::new(&handle, test)).await;
    }
}

/// Gives the cause if that is a seed, and a way to make the test fail. Other conditions are reported as they are shown.
pub(super) async fn explain(subject: &Subject) -> (Option<Cause>, Reproduction) {
    let (cause, failing) = seeds::explain(subject).await;
    if cause.is_none() {
        diagnose::diagnose(subject).await;
    }
    (cause, failing)
}

/// Whether the test has one of these failures by itself, on a busy machine.
pub(super) async fn fails_under_load(subject: &Subject, failures: &[FailureCount]) -> bool {
    let (handle, test, provocation) = (&subject.handle, subject.test, Provocation::Starved);
    let is_new = with_tried(handle, test, |tried| !tried.checked.contains(&provocation));
    if is_new && handle.suite().abilities().provocations.contains(provocation) {
        Check::of(handle, provocation).screen_and_compare(vec![test]).await;
    }
    let is_load = |trigger: &Trigger| trigger.provocation == provocation && trigger.resembles(failures);
    handle.view().findings.of(test).triggers.iter().any(is_load)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::experiments::toolkit::fake::FakeSuite;
    use flakesift_core::{policy::Policy, suite::Abilities};

    #[test]
    fn a_failure_that_follows_the_hash_seed_is_put_down_to_that() {
        let mut suite = FakeSuite::new(1, |turn| turn.spec.seeds.hash % 8 == 0);
        suite.round("a", &[0]);
        let (cause, failing) = suite.run(0, async |subject| explain(&subject).await);
        assert_eq!((cause, failing.outcomes.passed), (Some(Cause::HashSeed), 0));
    }

    #[test]
    fn screening_reports_just_the_test_that_a_condition_makes_fail() {
        let abilities =
            Abilities { provocations: [Provocation::Turkish].into_iter().collect(), ..Abilities::default() };
        let policy = Policy { provoke: true, ..Policy::default() };
        let mut suite = FakeSuite::with(3, abilities, policy, |turn| turn.test == 1 && turn.spec.variation.is_some());
        suite.run(0, async |subject| screen_suite(subject.handle).await);
        let reacts = |test| suite.handle.view().findings.of(TestIx(test)).reacts_to(Cause::Locale);
        assert_eq!([0, 1, 2].map(reacts), [false, true, false]);
    }
}
