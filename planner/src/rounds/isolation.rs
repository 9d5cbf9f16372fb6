//! Decides whether every target is run alone, or only those that fail.

use flakesift_core::report::counted;

use super::needs::awaits_isolation;
use crate::{evidence::timing::TELLING_ISOLATED_RUNS, experiments::toolkit::view::View};

/// Gives a note for the user if the isolated runs that are left would cost more than all the rounds.
///
/// The first estimate is a guess, since a runner may decline to fork, so it is checked again as they go.
pub(crate) fn reason_to_stop(view: &View) -> Option<String> {
    let job = view.job;
    let made = view.timing.isolated_runs();
    let is_due = made == 0 || (made >= TELLING_ISOLATED_RUNS && made.is_power_of_two());
    let is_optional = job.policy.modes.is_empty() && view.setup.is_some_and(|setup| setup.isolates_all);
    let round = view.timing.round_seconds().filter(|_| is_due && is_optional)?;
    let left = job.targets.iter().filter(|&&test| awaits_isolation(view, test)).count();
    let isolation = view.timing.alone_seconds(job, view.can_fork()) * left as f64;
    let rounds = round * f64::from(job.share(job.passes_needed));
    // So few runs are never the larger cost, whatever the clock said of one round.
    if isolation <= rounds || left <= job.passes_needed.max(TELLING_ISOLATED_RUNS) as usize {
        return None;
    }
    Some(format!(
        "{} will run alone only after a failure, because running each alone would cost {:.1} times as much as the \
         rounds. A brittle test that passes in nearly every order can be missed. \
         To run each alone, add --modes original,shuffled,isolated.",
        counted(left, "test"),
        isolation / rounds,
    ))
}
