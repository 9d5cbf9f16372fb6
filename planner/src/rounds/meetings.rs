//! Lets the tests that are settled by earlier jobs, or that a change does not affect, meet the new ones.
//!
//! The new tests need many rounds, and the others only a few. So each order and its reverse take one slice of the others.
//! A slice also lacks most cleaners, so a victim shows in it more readily than in a whole round.

use flakesift_core::{
    carried::FEWEST_MEETINGS,
    order::{Draw, Pattern},
    suite::{Hosting, Reordering, TestIx},
};

use crate::evidence::job::{BASELINE_ROUNDS, JobDefinition};

/// Into how many the others are cut.
pub(super) fn slices(job: &JobDefinition) -> u32 {
    // Not every round is a shuffle, and native runs can stand in for a quarter of them.
    let rounds = job.share(job.fewest_passes_wanted()) * if job.carried.coverage.native_differs { 5 } else { 7 } / 8;
    let fitting = (rounds / job.meetings().saturating_sub(BASELINE_ROUNDS).max(1)).max(1);
    // With only as many rounds as a whole job, slices would miss more victims than it does. Thinner ones cost only more starts.
    if fitting > 1 && job.meetings() > FEWEST_MEETINGS { 2 * fitting } else { fitting }
}

/// The rounds that it takes to give a test so many more meetings.
pub(super) fn rounds_for(job: &JobDefinition, meetings: u32) -> u32 {
    if job.meetings() > FEWEST_MEETINGS { meetings.saturating_mul(slices(job)) } else { meetings }
}

/// Whether `test` belongs to the slice of a round.
pub(super) fn is_in_slice(job: &JobDefinition, draw: Draw, test: TestIx) -> bool {
    let slices = slices(job);
    let pair = match draw.pattern {
        Pattern::Original => return slices == 1,
        _ if job.suite.abilities().reordering != Reordering::Free => draw.number,
        Pattern::Flat | Pattern::FlatPairs => 2 * draw.number,
        Pattern::Grouped | Pattern::GroupedPairs => 2 * draw.number + 1,
    };
    // A module with a process of its own is not worth starting for a part of its tests.
    let is_apart = job.suite.abilities().hosting == Hosting::Apart;
    let own = if is_apart { job.suite.module_of(test).0 } else { job.suite.unit_of(&test)[0].0 };
    // Each pass over the slices cuts them anew, so that a test gets both kinds of shuffle, and other cleaners beside it.
    let shift = u64::from(pair / slices) * u64::from(own / slices + 1);
    (u64::from(own) + shift) % u64::from(slices) == u64::from(pair % slices)
}
