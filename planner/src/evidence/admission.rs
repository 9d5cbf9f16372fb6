//! Decides whether an outcome counts, and as what.
//!
//! [`admit_run`] says whether a run's outcomes are looked at, and [`admit`] rules on each of them. The ledger keeps
//! those rulings, and whoever reads an old run asks [`TestLedger::stands`] for them.

use flakesift_core::{
    outcome::{Mode, Side, Status},
    overlap::Arrangement,
    run::{Isolation, Launch, Parallelism, Purpose},
    suite::{Anchor, Suite},
};

use super::{ledger::TestLedger, run::Run};

/// What one test's outcome in one run is taken for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Admission {
    /// It counts as its status says.
    Counted,
    /// The test has had a turn, but a declared order was not kept, so the outcome says nothing of it.
    OutOfOrder,
    /// The test framework itself crashed, which earlier tests may be to blame for.
    Disputed,
    /// A fork's failure counts for nothing until a fresh process repeats it.
    FailedInFork,
    /// It failed alone for lack of the tests that are declared to come first, so it gets another run with those.
    NeedsDeclared,
    /// The test ran only as the context of another, a fork's outcome adds nothing, or only native runs count for it.
    Ignored,
}

/// What becomes of a run as a whole.
pub(super) enum RunAdmission {
    /// It was made as the job's rounds are, so each of its outcomes goes to [`admit`].
    Entered,
    /// It is part of the baseline, which says later whether it is entered.
    Held,
    /// It is of the project's own command, so its outcomes count, but say nothing of an order.
    Native,
    /// It is of that command, shuffled or made wider. Its failures are leads to races, and count in no score.
    Rearranged,
    /// Only the experiment that asked for it reads it.
    LeftOut,
}

/// `isolation` is that of the job's rounds.
pub(super) fn admit_run(run: &Run, isolation: Isolation) -> RunAdmission {
    let spec = &run.spec;
    let is_in_our_order = match spec.launch {
        Launch::Fresh | Launch::Forked => true,
        // The project's own plugins order a plain run.
        Launch::Plain { .. } => false,
        Launch::Native => {
            return match spec.arrangement() {
                None => RunAdmission::Native,
                Some(Arrangement::Shuffled { .. }) => RunAdmission::Rearranged,
                Some(Arrangement::Together(_) | Arrangement::Traced) => RunAdmission::LeftOut,
            };
        }
    };
    let is_one_process = match spec.parallelism {
        Parallelism::Any | Parallelism::Solo => true,
        // Copies at once are there to provoke failures.
        Parallelism::Copies(_) => false,
    };
    let is_ordinary = is_in_our_order && is_one_process && spec.isolation == isolation && spec.variation.is_none();
    match spec.purpose {
        Purpose::Baseline { .. } => RunAdmission::Held,
        // A fork only guides a search.
        Purpose::Experiment { .. } | Purpose::Imitation { .. } if run.forked => RunAdmission::LeftOut,
        _ if is_ordinary => RunAdmission::Entered,
        _ => RunAdmission::LeftOut,
    }
}

/// Rules on the outcome at `position`. `entry` has what is known so far of the test that is there.
pub(super) fn admit(run: &Run, position: usize, entry: &TestLedger, pins: &PinCheck, suite: &Suite) -> Admission {
    let (test, status) = (run.order[position], run.status_at(position));
    let lacks_declared = status.is_failure() && !pins.are_met(suite.anchor_of(test), position);
    match run.alone_serial(test, suite) {
        _ if entry.is_set_aside => Admission::Ignored,
        Some(_) if run.forked && status.is_failure() => Admission::FailedInFork,
        Some(_) if run.forked && (status != Status::Passed || entry.alone.is_some() || entry.has_failed()) => {
            Admission::Ignored
        }
        Some(_) if lacks_declared && !entry.needs_declared => Admission::NeedsDeclared,
        None if run.spec.mode == Mode::Isolated => Admission::Ignored,
        None if lacks_declared && (entry.needs_declared || entry.alone.is_none()) => Admission::OutOfOrder,
        None if !run.kept_pin_at(position, suite) => Admission::OutOfOrder,
        _ if entry.is_disputed(run, position) => Admission::Disputed,
        _ => Admission::Counted,
    }
}

impl TestLedger {
    fn is_disputed(&self, run: &Run, position: usize) -> bool {
        run.disputed_crash == Some(position) && !self.crash_is_own
    }

    /// The test's pass or failure in any run, for the experiment that asked for it. A disputed crash is neither.
    pub fn side_at(&self, run: &Run, position: usize) -> Option<Side> {
        run.status_at(position).side().filter(|_| !self.is_disputed(run, position))
    }

    /// Whether an outcome in a run that was entered was counted, and still is after any amendments.
    pub fn stands(&self, run_number: u64, had_other_runs: bool, status: Status) -> bool {
        let was_counted =
            if status.is_failure() { self.failed_in(run_number) } else { !self.out_of_order.contains(&run_number) };
        was_counted && !self.is_set_aside && !(self.solo_only && had_other_runs)
    }
}

/// Whether a run kept the order that anchored pins declare. A failure where it did not is expected.
pub(super) struct PinCheck {
    first_ran: bool,
    before_last: usize,
}

impl PinCheck {
    pub fn of(run: &Run, suite: &Suite) -> Self {
        let anchored = |anchor| suite.pins().iter().find(|pin| pin.anchor == anchor).map_or(&[][..], |pin| &pin.tests);
        Self {
            first_ran: run.order.starts_with(anchored(Anchor::First)),
            before_last: suite.len() - anchored(Anchor::Last).len(),
        }
    }

    fn are_met(&self, anchor: Anchor, position: usize) -> bool {
        match anchor {
            Anchor::First => true,
            Anchor::Anywhere => self.first_ran,
            Anchor::Last => position >= self.before_last,
        }
    }
}
