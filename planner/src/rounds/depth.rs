//! Chooses the tests of a round that is made for depth, by what recent jobs and imports have shown.
//!
//! The chance that one more run reveals a flake falls with the passes that a test has had since it last failed. So the
//! tests that are new, or that have failed elsewhere, catch up with the others.

use flakesift_core::{order::Draw, suite::TestIx};

use crate::experiments::toolkit::view::View;

/// One draw in so many has the whole suite, since any test can be a victim.
const DRAWS_PER_WHOLE: u32 = 4;

/// By test: whether the round needs it. Nothing if it needs them all.
pub(super) fn least_known(view: &View, draw: Draw) -> Option<Vec<bool>> {
    let job = view.job;
    if draw.number.is_multiple_of(DRAWS_PER_WHOLE) || !job.has_divisible_rounds() {
        return None;
    }
    let passes = |test: TestIx| {
        let own = view.ledger[test].counts().scored().passed;
        let recent = job.carried.of(test).map_or(0, |carried| carried.recent_passes);
        (own > 0 && !view.has_failed(test)).then(|| own.saturating_add(recent))
    };
    lagging(&job.suite.indices().map(passes).collect::<Vec<_>>())
}

/// Those with less than half the median.
fn lagging(passes: &[Option<u32>]) -> Option<Vec<bool>> {
    let mut known: Vec<u32> = passes.iter().flatten().copied().collect();
    known.sort_unstable();
    let median = *known.get(known.len() / 2)?;
    let lags: Vec<bool> = passes.iter().map(|own| own.is_some_and(|own| own < median / 2)).collect();
    lags.contains(&true).then_some(lags)
}
