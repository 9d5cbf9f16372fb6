//! Decides whether every target is run alone, or only those that fail.

use super::{
    lab::{Lab, State},
    needs::awaits_isolation,
    timing::TELLING_ISOLATED_RUNS,
};
use crate::report::counted;

/// Gives up the isolated runs that are left if they would cost more than all the rounds.
///
/// The first estimate is a guess, since a runner may decline to fork, so it is checked again as they go.
pub(super) fn reconsider(lab: &Lab, state: &mut State) {
    let job = &lab.job;
    let made = state.timing.isolated_runs();
    let is_due = made == 0 || (made >= TELLING_ISOLATED_RUNS && made.is_power_of_two());
    let is_optional = job.policy.modes.is_empty() && state.setting.is_some_and(|setting| setting.isolates_all);
    let Some(round) = state.timing.round_seconds().filter(|_| is_due && is_optional) else { return };
    let left = job.targets.iter().filter(|&&test| awaits_isolation(state, test)).count();
    let isolation = state.timing.alone_seconds(job, lab.can_fork(state)) * left as f64;
    let rounds = round * f64::from(job.passes_needed);
    // So few runs are never the larger cost, whatever the clock said of one round.
    if isolation <= rounds || left <= job.passes_needed.max(TELLING_ISOLATED_RUNS) as usize {
        return;
    }
    state.setting.iter_mut().for_each(|setting| setting.isolates_all = false);
    state.needs_changed = true;
    state.note(format!(
        "{} will run alone only after a failure, because running each alone would cost {:.1} times as much as the \
         rounds. A brittle test that passes in nearly every order can be missed. \
         To run each alone, add --modes original,shuffled,isolated.",
        counted(left, "test"),
        isolation / rounds,
    ));
}
