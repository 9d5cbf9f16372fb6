//! Does the test fail only because a flaky test has failed before it, as when that leaves a mutex poisoned?
//!
//! The rounds show which test that is, so it needs no search, and all that fail after it share one comparison.

use flakesift_core::{outcome::Side, suite::TestIx};

use super::{Culprit, TELLING, confirm, confirm_jointly};
use crate::{
    evidence::run::Occurrence,
    experiments::toolkit::{conclusion::OrderDependence, context::Step, subject::Subject},
};

/// A comparison would end before it had seen enough failures of a test that fails more rarely.
const COMPARABLE_RATE: f64 = 0.1;

pub(super) async fn examine(subject: &Subject) -> Option<OrderDependence> {
    let (source, failures) = source_of_failures(subject).filter(|_| subject.control_outcomes().failed == 0)?;
    let (steps, rate) =
        (vec![Step::Test(source)], subject.handle.view().ledger[source].counts().in_rounds().share(Side::Fail));
    let id = subject.suite().id(source);
    if failures >= TELLING as usize {
        subject.note(format!("Each of its {failures} failures in rounds came after {id} had failed in the same run."));
    }
    if rate < COMPARABLE_RATE {
        return None;
    }
    match confirm_jointly(subject, &Culprit { steps: steps.clone(), effect: Side::Fail, must_fail: true }).await {
        None => confirm(subject, steps, Side::Fail, true).await,
        found => found,
    }
}

/// The flaky test that failed before each of the subject's failures, and never before a pass. It also counts those.
fn source_of_failures(subject: &Subject) -> Option<(TestIx, usize)> {
    let view = subject.handle.view();
    let turns: Vec<(Occurrence, Side)> = view.ledger.in_rounds(subject.test).collect();
    let failures: Vec<_> = turns.iter().filter(|(_, side)| *side == Side::Fail).map(|(turn, _)| turn).collect();
    let first = failures.first()?;
    let has_failed_before =
        |turn: &Occurrence, other| turn.follows(other) && turn.run.side_of(other) == Some(Side::Fail);
    // A test that fails whenever it comes first is an ordinary polluter.
    let is_source = |&other: &TestIx| {
        turns.iter().all(|(turn, side)| has_failed_before(turn, other) == (*side == Side::Fail))
            && turns.iter().any(|(turn, side)| turn.follows(other) && *side == Side::Pass)
    };
    let earlier = first.run.outcomes().take(first.position).filter(|(_, status)| status.is_failure());
    Some((earlier.map(|(other, _)| other).find(is_source)?, failures.len()))
}
