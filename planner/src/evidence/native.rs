//! What the runs of the project's own command have shown, and how many of those a job wants.
//!
//! Their tests may overlap, so an outcome has no context, and is kept apart from the ledger that orders are judged by.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use flakesift_core::{
    outcome::{Failure, Mode, Side, Status, Tally},
    report::{FailureLog, Overview},
    run::{Incident, IncidentKind, NativeResult, RunResult, StoppedWrite},
    suite::{MAX_TESTS, TestIx},
};

use super::{job::JobDefinition, ledger::Ledger, run::Run};

/// Two show whether the command always keeps one order.
pub(crate) const FIRST_RUNS: u32 = 2;
/// A command that has reached no test in so many runs is given up, and so is a module that has never loaded.
const TRIES: u32 = 4;
/// The chance that the runs miss a flake which fails twice as often as the job's bound.
const MISSED: f64 = 0.01;
/// A failure that the rounds have pointed to is looked for in waves, until it has been seen often enough.
const WAVE: u32 = 4;
const ENOUGH_FAILURES: u32 = 3;
const MOST_SUITE_FAILURES: usize = 50;
/// Orders are found only by our rounds, so those still give three quarters of a test's passes, and at least so many.
const CREDIT_DIVISOR: u32 = 4;
const FEWEST_OWN_OUTCOMES: u32 = 16;

/// The native outcomes of one test, or the times that the suite failed in one way.
#[derive(Clone, Default)]
pub(crate) struct Seen {
    pub tally: Tally,
    pub skips: u32,
    /// Of its passes: those on a retry.
    pub retried: u32,
    pub trailing_failures: u32,
    pub failures: FailureLog,
    /// The numbers of the runs.
    pub failed_in: BTreeSet<u64>,
    /// The command of its latest failure.
    pub command: Option<String>,
}

impl Seen {
    fn add(&mut self, run: &Run, status: Status, failure: &Failure) {
        self.skips += u32::from(status == Status::Skipped);
        let Some(side) = status.side() else { return };
        self.tally.record(side);
        self.trailing_failures = if side == Side::Fail { self.trailing_failures + 1 } else { 0 };
        if side == Side::Fail {
            self.failures.record(failure);
            self.failed_in.insert(run.number);
            self.command.clone_from(&run.command);
        }
    }
}

/// One way in which the command has failed outside any test.
pub(crate) struct SuiteFailure {
    pub kind: IncidentKind,
    failed: Seen,
    /// The tests that had no outcome in any run with it.
    unreached: BTreeSet<TestIx>,
}

#[derive(Default)]
pub(crate) struct NativeEvidence {
    pub command: String,
    pub runs: u32,
    pub green_runs: u32,
    /// The first runs.
    pub kept: Vec<Rc<Run>>,
    timeouts: u32,
    /// The command does something that our rounds do not.
    pub differs: bool,
    first_order: Option<Vec<TestIx>>,
    has_reached_a_test: bool,
    /// It is empty until the first run.
    tests: Vec<Seen>,
    nothing: Seen,
    pub unlisted: BTreeMap<String, Seen>,
    /// By the module or fixture, or by nothing for the suite as a whole.
    by_subject: BTreeMap<String, SuiteFailure>,
    pub stopped_write: Option<StoppedWrite>,
    /// Some test has only these runs to be judged on.
    pub is_sole_evidence: bool,
    /// Some test has failed here, and in none of our runs.
    has_failures_of_its_own: bool,
    /// One of our rounds has failed outside any test, or the command has on a part of the suite.
    has_lead: bool,
    has_green_part: bool,
    /// The fewest runs that any test needs, if the command differs from the rounds.
    common_gap: u32,
    /// The tests that have hung in our runs, or ended their process.
    crashers: BTreeSet<TestIx>,
}

impl NativeEvidence {
    pub(super) fn new(job: &JobDefinition) -> Self {
        let is_run = |&test: &TestIx| job.is_judged(test) && job.carried.of(test).is_none_or(|own| !own.is_skipped);
        let common_gap = job.targets.iter().copied().filter(is_run).map(|test| gap(job, test)).min().unwrap_or(0);
        Self { common_gap, differs: job.carried.coverage.native_differs, ..Self::default() }
    }

    pub fn of(&self, test: TestIx) -> &Seen {
        self.tests.get(test.index()).unwrap_or(&self.nothing)
    }

    /// Takes a run of our own that counts.
    pub(super) fn compare_with(&mut self, run: &Run, result: &RunResult) {
        self.has_lead |= matches!(run.spec.mode, Mode::Original | Mode::Shuffled) && !result.incidents.is_empty();
        let crashes = result.non_passes.iter().filter(|own| matches!(own.status, Status::Crashed | Status::TimedOut));
        self.crashers.extend(crashes.map(|crash| run.order[crash.position as usize]));
    }

    pub(super) fn add(&mut self, run: &Rc<Run>, result: &RunResult, job: &JobDefinition, ledger: &Ledger) {
        let no_result = NativeResult::default();
        let &NativeResult { is_red, timed_out, differs, ref unlisted, .. } =
            result.native.as_ref().unwrap_or(&no_result);
        self.add_outcomes(run, result, job, ledger);
        // What else the whole suite does is not what the job asks.
        if job.has_other_tests(&run.spec) {
            // A part of the suite may always miss a threshold of coverage.
            let is_part = run.spec.order.len() < job.suite.len();
            let is_news = |own: &Incident| own.kind != IncidentKind::ExitStatus || self.has_green_part;
            self.has_lead |= is_part && result.incidents.iter().any(is_news);
            self.has_green_part |= is_part && !is_red;
            return;
        }
        self.command = result.command.clone().unwrap_or(std::mem::take(&mut self.command));
        self.runs += 1;
        self.kept.extend((self.kept.len() < Overview::FIRST_RUNS).then(|| run.clone()));
        self.green_runs += u32::from(!is_red);
        self.timeouts += u32::from(timed_out);
        self.has_reached_a_test |= result.reached > 0 || !unlisted.is_empty();
        self.stopped_write = self.stopped_write.take().or_else(|| result.stopped_writes.first().cloned());
        // A run that ended early has the rest of its tests in the order that was asked for.
        let is_whole = !is_red || result.reached as usize == run.order.len();
        self.differs |=
            differs || (is_whole && *self.first_order.get_or_insert_with(|| run.order.clone()) != run.order);
        for (id, status, failure) in unlisted {
            if self.unlisted.len() < MAX_TESTS {
                let seen = self.unlisted.entry(id.clone()).or_default();
                seen.add(run, *status, failure);
                // An id that never comes again cannot be judged, however many runs there are.
                self.is_sole_evidence |= seen.tally.total() > 1;
            }
        }
        result.incidents.iter().for_each(|incident| self.add_incident(run, incident));
    }

    fn add_outcomes(&mut self, run: &Run, result: &RunResult, job: &JobDefinition, ledger: &Ledger) {
        self.tests.resize_with(job.suite.len(), Seen::default);
        let (mut non_passes, no_failure) = (result.non_passes.iter().peekable(), Failure::default());
        for (position, (test, status)) in (0..).zip(run.outcomes()) {
            let non_pass = non_passes.next_if(|next| next.position == position);
            if !job.is_target(test) {
                continue;
            }
            self.tests[test.index()].add(run, status, non_pass.map_or(&no_failure, |own| &own.failure));
            self.has_failures_of_its_own |=
                status.is_failure() && !ledger[test].has_failed() && !job.is_known_flake(test);
            self.is_sole_evidence |= status.side().is_some() && ledger[test].was_only_left_out();
        }
        let retried = result.native.iter().flat_map(|native| &native.retried);
        for test in retried.filter_map(|&position| run.order.get(position as usize)) {
            self.tests[test.index()].add(run, Status::Passed, &no_failure);
            self.tests[test.index()].retried += 1;
        }
    }

    fn add_incident(&mut self, run: &Run, incident: &Incident) {
        if self.by_subject.len() >= MOST_SUITE_FAILURES && !self.by_subject.contains_key(&incident.subject) {
            return;
        }
        let unreached: BTreeSet<TestIx> = run.order[run.statuses.len()..].iter().copied().collect();
        let new = || SuiteFailure { kind: incident.kind, failed: Seen::default(), unreached: unreached.clone() };
        let known = self.by_subject.entry(incident.subject.clone()).or_insert_with(new);
        known.unreached.retain(|test| unreached.contains(test));
        known.failed.add(run, Status::Failed, &failure_of(incident));
    }

    /// A command of the user's choice that cannot be listened to is still judged by its exit status.
    pub fn is_usable(&self) -> bool {
        self.has_reached_a_test || self.differs
    }

    /// The first error of a command that is of no use.
    pub fn first_error(&self) -> Option<String> {
        let mut errors = self.by_subject.values().flat_map(|own| own.failed.failures.most_common_first());
        errors.next().map(|error| error.message)
    }

    /// Each with its subject, and its counts over all runs. One that a test's own crash explains is left out.
    pub fn suite_failures(&self) -> impl Iterator<Item = (&str, IncidentKind, Seen)> {
        let stands =
            |own: &SuiteFailure| own.kind == IncidentKind::Collection || own.unreached.is_disjoint(&self.crashers);
        self.by_subject.iter().filter(move |(_, own)| self.is_usable() && stands(own)).map(|(subject, own)| {
            // A test's failure hides what the exit status would have said.
            let passed = match own.kind {
                IncidentKind::ExitStatus => self.green_runs,
                _ => self.runs.saturating_sub(own.failed.tally.failed),
            };
            let tally = Tally { passed, ..own.failed.tally };
            let trailing_failures = if passed == 0 { tally.failed } else { 0 };
            (&**subject, own.kind, Seen { tally, trailing_failures, ..own.failed.clone() })
        })
    }

    /// The number of runs that the job wants, as far as is known now.
    pub fn wanted(&self, job: &JobDefinition) -> u32 {
        if !job.runs_natively() {
            return 0;
        }
        let (carried, thorough) = (job.carried.coverage, thorough_runs(job));
        let first = if carried.native_runs > 0 && job.meetings() == 0 && self.is_known_after_one_run() {
            1
        } else {
            FIRST_RUNS
        };
        if self.runs < first || self.timeouts == self.runs {
            return first;
        }
        if !self.is_usable() {
            return if self.green_runs > 0 { FIRST_RUNS } else { TRIES };
        }
        let mut wanted = match () {
            () if self.has_failures_of_its_own => thorough,
            () if carried.has_native_findings => job.share(thorough).max(first),
            () if self.differs => job.share(self.common_gap.max(job.meetings_of_all_parts())).clamp(first, thorough),
            () => first,
        };
        for (_, kind, seen) in self.suite_failures() {
            let never_loads = kind == IncidentKind::Collection && seen.tally.passed == 0;
            wanted = wanted.max(if never_loads { TRIES } else { thorough });
        }
        let is_found = self.by_subject.values().any(|own| own.failed.tally.failed >= ENOUGH_FAILURES);
        if self.has_lead && !is_found {
            wanted = wanted.max((self.runs + WAVE).min(thorough.max(job.passes_needed)));
        }
        let missing = job.passes_wanted_natively().saturating_sub(self.carried_runs(job));
        let alone = if self.has_failure() { job.passes_needed } else { job.share(missing) };
        if self.is_sole_evidence || job.is_only_native() { wanted.max(alone) } else { wanted }
    }

    /// A test that only this command has shows as such in its second run.
    fn is_known_after_one_run(&self) -> bool {
        self.unlisted.is_empty() && (self.runs == 0 || self.has_reached_a_test)
    }

    /// The runs of earlier jobs that count for whatever has only this command to be judged on.
    pub fn carried_runs(&self, job: &JobDefinition) -> u32 {
        if self.has_failure() || job.carried.coverage.has_native_findings {
            0
        } else {
            job.carried.coverage.native_runs
        }
    }

    fn has_failure(&self) -> bool {
        self.has_failures_of_its_own || self.unlisted.values().any(|seen| seen.tally.failed > 0)
    }

    /// The runs that a test needs beyond those of the job's whole command.
    pub fn owed(&self, test: TestIx, job: &JobDefinition) -> u32 {
        let is_run = self.differs && self.of(test).tally.total() > 0 && self.timeouts < self.runs;
        if is_run && job.is_judged(test) { job.share(gap(job, test)).saturating_sub(self.wanted(job)) } else { 0 }
    }

    pub fn is_pending(&self, job: &JobDefinition) -> bool {
        self.runs < self.wanted(job)
    }

    /// How many outcomes here stand in for rounds of ours, counting those that are still to come.
    ///
    /// A command that differs from the rounds gets so many runs that it would otherwise add two thirds to a job.
    pub fn credit(&self, test: TestIx, job: &JobDefinition) -> u32 {
        let outcomes = self.of(test).tally.total() + job.carried_in(test, Mode::Native);
        if !self.differs || outcomes == 0 || (self.timeouts == self.runs && self.runs > 0) {
            return 0;
        }
        let wanted = job.passes_wanted(test);
        let most = (wanted / CREDIT_DIVISOR).min(wanted.saturating_sub(FEWEST_OWN_OUTCOMES));
        most.min(outcomes + gap(job, test).saturating_sub(self.runs))
    }
}

/// The runs that a test lacks, of a command that differs from the rounds.
fn gap(job: &JobDefinition, test: TestIx) -> u32 {
    let wanted = if job.passes_wanted(test) < job.passes_needed { job.passes_wanted(test) } else { u32::MAX };
    thorough_runs(job).min(wanted).saturating_sub(job.carried_in(test, Mode::Native))
}

/// The runs of a command that differs from the rounds.
pub(crate) fn thorough_runs(job: &JobDefinition) -> u32 {
    runs_to_see(2.0 * (1.0 - job.policy.confidence))
}

/// What a report and the history say of it.
pub(crate) fn failure_of(incident: &Incident) -> Failure {
    Failure { error_type: String::new(), message: incident.message.clone() }
}

fn runs_to_see(rate: f64) -> u32 {
    ((MISSED.ln() / (1.0 - rate).max(0.0).ln()).ceil() as u32).max(FIRST_RUNS)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_default_sees_a_flake_of_one_in_ten() {
        assert_eq!([0.1, 0.4, 1.4].map(super::runs_to_see), [44, 10, 2]);
    }
}
