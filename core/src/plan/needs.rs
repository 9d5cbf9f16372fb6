//! The stopping rule: how many more scored outcomes a test needs, and from which mode.

use super::{
    lab::{Job, State},
    ledger::History,
};
use crate::{
    outcome::{Mode, Side, Tally},
    suite::TestIx,
};

/// Turns without any pass or failure after which a test is taken to be always skipped, or out of reach.
const FRUITLESS_TURNS: u32 = 4;
/// A test gets at most this many turns for each outcome that it needs.
const TURNS_PER_OUTCOME: u32 = 5;
/// The baseline, its reverse, and six shuffles with theirs. Most victims show within those.
const BYSTANDER_ROUNDS: u32 = 15;

#[derive(Clone, Copy)]
pub(crate) struct Need {
    pub outcomes: u32,
    /// [`Mode::Shuffled`] stands for the usual mix of rounds.
    pub mode: Mode,
}

pub(crate) fn need(job: &Job, state: &State, test: TestIx) -> Option<Need> {
    let history = &state.ledger[test];
    if state.only_watches(test) {
        let outcomes = BYSTANDER_ROUNDS.min(job.passes_needed).saturating_sub(history.counts().rounds());
        return (outcomes > 0 && job.has_rounds()).then_some(Need { outcomes, mode: Mode::Shuffled });
    }
    let scored = history.counts().scored();
    let wanted =
        (if state.is_concluded(test) { 0 } else { job.passes_needed }).max(outcomes_for_rate_width(job, scored));
    let outcomes = wanted.saturating_sub(scored.total());
    (outcomes > 0 && !is_fruitless(history, wanted)).then(|| Need { outcomes, mode: best_mode(job, history) })
}

/// Whether `test` still waits for the one isolated run that every target gets.
pub(crate) fn awaits_isolation(state: &State, test: TestIx) -> bool {
    state.setting.is_some_and(|setting| setting.isolates_all)
        && state.ledger[test].alone.is_none()
        && !state.only_watches(test)
}

/// Whether its id is missing from most collections.
pub(crate) fn is_elusive(history: &History) -> bool {
    history.absences >= FRUITLESS_TURNS && history.absences > 3 * history.counts().in_rounds().total()
}

fn is_fruitless(history: &History, wanted: u32) -> bool {
    let counts = history.counts();
    let turns = counts.rounds() + counts.turns[Mode::Isolated];
    let never_anything = counts.scored().total() == 0 && turns >= FRUITLESS_TURNS.min(wanted) && !history.has_failed();
    never_anything || is_elusive(history) || turns >= wanted.saturating_mul(TURNS_PER_OUTCOME)
}

/// A test that some orders skip first gets its share of shuffles, and then the mode that actually runs it.
fn best_mode(job: &Job, history: &History) -> Mode {
    let counts = history.counts();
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
fn outcomes_for_rate_width(job: &Job, scored: Tally) -> u32 {
    let Some(wanted) = job.policy.rate_width.filter(|_| scored.count(Side::Fail) > 0) else { return 0 };
    let width = job.policy.prior.posterior(scored).width();
    if width <= wanted {
        return 0;
    }
    // The width shrinks at least as fast as 1/n, so this never asks for too many.
    ((f64::from(scored.total()) * width / wanted) as u32).max(scored.total() + 1)
}

/// What an experiment may wait on. A healthy test's one isolated pass is not announced, so nothing may wait for that.
pub(crate) fn needs_rounds(job: &Job, state: &State, test: TestIx) -> bool {
    let is_more = |need: Need| {
        !job.has_rounds() || (need.mode != Mode::Isolated && need.outcomes > awaits_isolation(state, test).into())
    };
    need(job, state, test).is_some_and(is_more)
}
