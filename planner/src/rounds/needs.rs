//! The stopping rule: how many more scored outcomes a test needs, and from which mode.

use flakesift_core::{
    outcome::{Mode, Side, Tally},
    suite::TestIx,
};

use crate::{
    evidence::{job::JobDefinition, ledger::TestLedger},
    experiments::toolkit::view::{StoppingRule, View},
};

/// Turns without any pass or failure after which a test is taken to be always skipped, or out of reach.
const FRUITLESS_TURNS: u32 = 4;
/// A test gets at most this many turns for each outcome that it needs.
const TURNS_PER_OUTCOME: u32 = 5;

#[derive(Clone, Copy)]
pub(crate) struct Need {
    pub outcomes: u32,
    /// [`Mode::Shuffled`] stands for the usual mix of rounds.
    pub mode: Mode,
    /// It has its own passes, and is only yet to meet the new tests.
    pub is_of_meetings: bool,
}

pub(crate) fn need(view: &View, test: TestIx) -> Option<Need> {
    let (job, entry) = (view.job, &view.ledger[test]);
    if entry.is_set_aside || job.is_only_native() || view.is_known_and_passing(test) {
        return None;
    }
    let scored = entry.counts().scored();
    let is_skipped = scored.total() == 0 && entry.skips > 0 && job.carried.of(test).is_some_and(|own| own.is_skipped);
    let wanted = (if view.is_concluded(test) { 0 } else { own_passes_needed(view, test) })
        .max(outcomes_for_rate_width(job, scored));
    let outcomes = wanted.saturating_sub(scored.total());
    if outcomes > 0 && !(view.only_watches(test) || is_skipped || is_fruitless(entry, wanted)) {
        return Some(Need { outcomes, mode: best_mode(job, entry), is_of_meetings: false });
    }
    let outcomes = job.meetings().saturating_sub(entry.counts().rounds());
    (outcomes > 0 && !entry.has_failed()).then_some(Need { outcomes, mode: Mode::Shuffled, is_of_meetings: true })
}

/// Earlier jobs and runs of the project's own command supply the rest, unless the test has failed.
pub(crate) fn own_passes_needed(view: &View, test: TestIx) -> u32 {
    let job = view.job;
    if view.ledger[test].has_failed() {
        return job.passes_needed;
    }
    let credit = view.native.credit(test, job);
    if view.has_failed(test) {
        return job.passes_needed.saturating_sub(credit).max(1);
    }
    job.share_of_rounds(job.passes_wanted(test).saturating_sub(job.carried_passes(test)).saturating_sub(credit)).max(1)
}

/// Whether `test` still waits for the one isolated run that every target gets.
pub(crate) fn awaits_isolation(view: &View, test: TestIx) -> bool {
    let is_carried = view.job.carried.of(test).is_some_and(|own| own.is_skipped || own.passes[Mode::Isolated] > 0);
    let is_due = view.ledger[test].alone.is_none() && !view.ledger[test].is_set_aside && !view.only_watches(test);
    is_due && !is_carried && view.job.isolates(test) && view.setup.is_some_and(|setup| setup.isolates_all)
}

/// Whether its id is missing from most collections.
pub(crate) fn is_mostly_uncollected(entry: &TestLedger) -> bool {
    entry.absences >= FRUITLESS_TURNS && entry.absences > 3 * entry.counts().in_rounds().total()
}

fn is_fruitless(entry: &TestLedger, wanted: u32) -> bool {
    let counts = entry.counts();
    let turns = counts.rounds() + counts.turns[Mode::Isolated];
    let never_anything = counts.scored().total() == 0 && turns >= FRUITLESS_TURNS.min(wanted) && !entry.has_failed();
    never_anything || is_mostly_uncollected(entry) || turns >= wanted.saturating_mul(TURNS_PER_OUTCOME)
}

/// A test that some orders skip first gets its share of shuffles, and then the mode that actually runs it.
fn best_mode(job: &JobDefinition, entry: &TestLedger) -> Mode {
    let counts = entry.counts();
    if !job.has_rounds() {
        return Mode::Isolated;
    }
    if counts.rounds() < job.passes_needed {
        return Mode::Shuffled;
    }
    let yields = |mode| f64::from(counts.tallies[mode].total()) / f64::from(counts.turns[mode].max(1));
    let productive = |&mode: &Mode| job.policy.allows(mode) && yields(mode) >= 0.75;
    [Mode::Shuffled, Mode::Original, Mode::Isolated].into_iter().find(productive).unwrap_or(Mode::Shuffled)
}

/// About how many outcomes in all would make a failing test's interval as narrow as was asked.
fn outcomes_for_rate_width(job: &JobDefinition, scored: Tally) -> u32 {
    let Some(wanted) = job.policy.rate_width.filter(|_| scored.count(Side::Fail) > 0) else { return 0 };
    let width = job.policy.prior.posterior(scored).width();
    if width <= wanted {
        return 0;
    }
    // The width shrinks at least as fast as 1/n, so this never asks for too many.
    ((f64::from(scored.total()) * width / wanted) as u32).max(scored.total() + 1)
}

pub(crate) const STOPPING_RULE: StoppingRule =
    StoppingRule { needs_outcomes: |view, test| need(view, test).is_some(), needs_rounds };

fn needs_rounds(view: &View, test: TestIx) -> bool {
    let is_more = |need: Need| {
        !view.job.has_rounds() || (need.mode != Mode::Isolated && need.outcomes > awaits_isolation(view, test).into())
    };
    need(view, test).is_some_and(is_more)
}
