//! The counts of each test, and the runs in which it failed and passed.

use std::{collections::BTreeSet, rc::Rc};

use flakesift_core::{
    outcome::{Failure, Mode, PerMode, Side, Status, Tally},
    report::{FailureLog, Overview},
    run::{NonPass, Purpose, StoppedWrite},
    suite::{Suite, TestIx},
};

use super::{
    admission::{Admission, PinCheck, admit},
    run::{Occurrence, Origin, Run},
    stopped_writes::Suspect,
};

/// The overview shows these, and they are enough to single out one suspect among millions.
const KEPT_ROUNDS: usize = Overview::FIRST_RUNS;
/// Of all tests in those rounds. A suite so large that this is fewer still has a default job's rounds kept.
const KEPT_TURNS: usize = 4 << 20;
const USUAL_ROUNDS: usize = 72;
/// For each test and side. The shortest contexts are kept.
const KEPT_OCCURRENCES: usize = 12;
/// A test that has failed on more workers than this is not tried on just those.
const KEPT_ORIGINS: usize = 32;

/// Counts over some of a test's runs.
#[derive(Clone, Default)]
pub(crate) struct Counts {
    pub tallies: PerMode<Tally>,
    /// Runs that should have given an outcome, whether or not they did.
    pub turns: PerMode<u32>,
    pub trailing_failures: u32,
}

impl Counts {
    pub fn scored(&self) -> Tally {
        Mode::SCORED.iter().map(|&mode| self.tallies[mode]).sum()
    }

    pub fn in_rounds(&self) -> Tally {
        self.tallies[Mode::Original] + self.tallies[Mode::Shuffled]
    }

    pub fn everywhere(&self) -> Tally {
        self.scored() + self.tallies[Mode::Probe]
    }

    pub fn rounds(&self) -> u32 {
        self.turns[Mode::Original] + self.turns[Mode::Shuffled]
    }

    fn retract_isolated_pass(&mut self) {
        self.turns[Mode::Isolated] -= 1;
        self.tallies[Mode::Isolated].passed -= 1;
    }

    fn record(&mut self, mode: Mode, side: Option<Side>) {
        self.turns[mode] += 1;
        let Some(side) = side else { return };
        self.tallies[mode].record(side);
        if mode != Mode::Probe {
            self.trailing_failures = if side == Side::Fail { self.trailing_failures + 1 } else { 0 };
        }
    }
}

/// Kept only for tests that have failed or been in a dispute.
#[derive(Default)]
struct Details {
    scored_failures: FailureLog,
    probe_failures: FailureLog,
    failing: Vec<Occurrence>,
    passing: Vec<Occurrence>,
    disputes: Vec<(Occurrence, Failure)>,
    failed_on: Vec<Rc<Origin>>,
    /// The numbers of the runs whose failure was counted.
    failed_in: BTreeSet<u64>,
    stopped_writes: Vec<Suspect>,
}

/// What counts of one test.
///
/// A shuffled round visits the entries at random, so the fields that a pass touches come first and lie together.
#[derive(Default)]
#[repr(C)]
pub(crate) struct TestLedger {
    details: Option<Box<Details>>,
    /// Our runs were shown to differ from the project's own command for it, so none of them counts.
    pub is_set_aside: bool,
    all: Counts,
    solo: Counts,
    /// Our own parallel runs were shown to make it fail, so only solo runs count.
    pub solo_only: bool,
    /// Its latest isolated run.
    pub alone: Option<Status>,
    pub alone_serial: u32,
    /// Its isolated pass is from a fork, and whether that had other runs beside it.
    forked_pass: Option<bool>,
    /// It failed in a fork, which counts for nothing until a fresh process does the same.
    pub failed_in_fork: bool,
    /// It failed without the tests that the project declares to come before it.
    pub needs_declared: bool,
    /// A crash of the framework during it was shown to be its own doing.
    pub crash_is_own: bool,
    pub disputed_crashes: u32,
    pub skips: u32,
    /// The numbers of the runs that did not keep the order that is declared for it.
    pub(super) out_of_order: BTreeSet<u64>,
    /// Rounds in which the runner could not find it.
    pub absences: u32,
}

impl TestLedger {
    pub fn counts(&self) -> &Counts {
        if self.solo_only { &self.solo } else { &self.all }
    }

    /// Our runs have skipped it or failed to find it, and have given it no outcome.
    pub fn was_only_left_out(&self) -> bool {
        self.skips + self.absences > 0 && self.all.scored().total() == 0
    }

    pub fn parallel_failures(&self) -> u32 {
        self.all.everywhere().failed - self.solo.everywhere().failed
    }

    pub fn failed_solo(&self) -> bool {
        self.solo.everywhere().failed > 0
    }

    pub fn has_failed(&self) -> bool {
        self.counts().everywhere().failed > 0
    }

    /// Everywhere that it has failed, unless that is too many places.
    pub fn failed_on(&self) -> Option<&[Rc<Origin>]> {
        self.details.as_deref().map(|details| &details.failed_on[..]).filter(|origins| origins.len() <= KEPT_ORIGINS)
    }

    pub(super) fn failed_in(&self, run: u64) -> bool {
        self.details.as_deref().is_some_and(|details| details.failed_in.contains(&run))
    }

    pub fn failures(&self) -> FailureLog {
        match self.details.as_deref().filter(|_| self.has_failed()) {
            Some(details) if details.scored_failures.is_empty() => details.probe_failures.clone(),
            Some(details) => details.scored_failures.clone(),
            None => FailureLog::default(),
        }
    }

    fn count(&mut self, run: &Run, side: Option<Side>) {
        self.all.record(run.spec.mode, side);
        if !run.had_other_runs() {
            self.solo.record(run.spec.mode, side);
        }
    }

    /// Says whether the occurrence was kept.
    fn remember(&mut self, occurrence: Occurrence, side: Side) -> bool {
        let solo_only = self.solo_only;
        let Some(details) = self.details.as_deref_mut() else { return false };
        let kept = if side == Side::Fail { &mut details.failing } else { &mut details.passing };
        let rank = |occurrence: &Occurrence| (solo_only && occurrence.run.had_other_runs(), occurrence.position);
        kept.sort_by_key(rank);
        let at = kept.partition_point(|other| rank(other) <= rank(&occurrence));
        kept.insert(at, occurrence);
        kept.truncate(KEPT_OCCURRENCES);
        at < KEPT_OCCURRENCES
    }

    fn log(&mut self, run: &Run, position: usize, failure: &Failure) {
        // A fork's pass is not good enough to make a test flaky, or to rest an investigation on.
        if let Some(had_other_runs) = self.forked_pass.take() {
            self.alone = None;
            self.all.retract_isolated_pass();
            if !had_other_runs {
                self.solo.retract_isolated_pass();
            }
        }
        let details = self.details.get_or_insert_default();
        match details.failed_in.is_empty() {
            true => details.stopped_writes = Suspect::all_in(run, position),
            false => {
                details.stopped_writes.retain(|suspect| suspect.is_in(run, position) || suspect.is_named_in(failure))
            }
        }
        details.failed_in.insert(run.number);
        if details.failed_on.len() <= KEPT_ORIGINS && !details.failed_on.contains(&run.origin) {
            details.failed_on.push(run.origin.clone());
        }
        if run.spec.mode == Mode::Probe { &mut details.probe_failures } else { &mut details.scored_failures }
            .record(failure);
    }
}

/// It has an entry for each test of the suite, and only ordinary runs are entered.
pub(crate) struct Ledger {
    tests: Vec<TestLedger>,
    rounds: Vec<Rc<Run>>,
    /// By number: whether each run that was entered had others beside it.
    entered: Vec<Option<bool>>,
}

impl std::ops::Index<TestIx> for Ledger {
    type Output = TestLedger;

    fn index(&self, test: TestIx) -> &TestLedger {
        &self.tests[test.index()]
    }
}

impl Ledger {
    pub fn new(tests: usize) -> Self {
        let tests = std::iter::repeat_with(TestLedger::default).take(tests).collect();
        Self { tests, rounds: Vec::new(), entered: Vec::new() }
    }

    /// The first runs of rounds that were entered.
    pub fn rounds(&self) -> &[Rc<Run>] {
        &self.rounds
    }

    /// It says of each run whether others ran beside it, and is `None` for a run that is no part of the evidence.
    pub fn entered(&self, run: u64) -> Option<bool> {
        *self.entered.get(run as usize)?
    }

    /// Enters a run, and returns the tests of which it says something that is worth a look.
    pub(super) fn add(&mut self, run: &Rc<Run>, non_passes: &[NonPass], suite: &Suite) -> Vec<TestIx> {
        self.entered.resize(self.entered.len().max(run.number as usize + 1), None);
        self.entered[run.number as usize] = Some(run.had_other_runs());
        let mode = run.spec.mode;
        let in_round = matches!(mode, Mode::Original | Mode::Shuffled);
        let kept_turns = || self.rounds.iter().map(|run| run.order.len()).sum::<usize>();
        if in_round && self.rounds.len() < KEPT_ROUNDS && kept_turns() < KEPT_TURNS.max(USUAL_ROUNDS * suite.len()) {
            self.rounds.push(run.clone());
        }
        // Tests that were not reached get their turn in the remainder, if there is one.
        let remainder = if in_round { run.remainder(suite).map_or(0, |rest| rest.order.len()) } else { 0 };
        let is_experiment = mode == Mode::Probe && !matches!(run.spec.purpose, Purpose::Alone { .. });
        let turns = if is_experiment { run.statuses.len() } else { run.order.len() - remainder };
        let pins = PinCheck::of(run, suite);
        let mut non_passes = non_passes.iter().peekable();
        let mut notable = Vec::new();
        for (position, &test) in run.order.iter().enumerate().take(turns.max(run.statuses.len())) {
            let non_pass = non_passes.next_if(|non_pass| non_pass.position as usize == position);
            let entry = &mut self.tests[test.index()];
            let status = run.status_at(position);
            let admission = admit(run, position, entry, &pins, suite);
            if let Some(serial) = run.alone_serial(test, suite) {
                entry.alone_serial = entry.alone_serial.max(serial + 1);
                if matches!(admission, Admission::Counted | Admission::Disputed) {
                    entry.alone = Some(status);
                    entry.forked_pass = run.forked.then(|| run.had_other_runs()).or(entry.forked_pass);
                }
            }
            let occurrence = || Occurrence { run: run.clone(), position };
            match admission {
                Admission::Counted | Admission::Ignored => {}
                Admission::OutOfOrder => {
                    entry.count(run, None);
                    entry.out_of_order.insert(run.number);
                }
                Admission::FailedInFork => entry.failed_in_fork = true,
                Admission::NeedsDeclared => entry.needs_declared = true,
                Admission::Disputed => {
                    entry.disputed_crashes += 1;
                    let disputes = &mut entry.details.get_or_insert_default().disputes;
                    let crash = non_pass.filter(|_| disputes.len() < KEPT_OCCURRENCES);
                    disputes.extend(crash.map(|crash| (occurrence(), crash.failure.clone())));
                    if position < turns {
                        entry.count(run, None);
                    }
                }
            }
            if admission != Admission::Counted {
                continue;
            }
            entry.count(run, status.side());
            let Some(side) = status.side() else {
                entry.skips += u32::from(status == Status::Skipped && mode != Mode::Probe);
                entry.absences += u32::from(in_round && non_pass.is_some() && status == Status::NotRun);
                continue;
            };
            if let Some(non_pass) = non_pass.filter(|_| side == Side::Fail) {
                entry.log(run, position, &non_pass.failure);
            }
            // An experiment reads its own runs. Taking them as new leads would have it chase itself.
            let own = matches!(run.spec.purpose, Purpose::Experiment { test: subject, .. } if subject == test);
            if !own && entry.details.is_some() && (entry.remember(occurrence(), side) || side == Side::Fail) {
                notable.push(test);
            }
        }
        notable
    }

    /// Makes the framework's breakdowns during `test` its failures, past and future.
    pub(super) fn count_crashes(&mut self, test: TestIx) {
        let entry = &mut self.tests[test.index()];
        entry.crash_is_own = true;
        entry.disputed_crashes = 0;
        for (occurrence, failure) in std::mem::take(&mut entry.details.get_or_insert_default().disputes) {
            entry.count(&occurrence.run, Some(Side::Fail));
            entry.log(&occurrence.run, occurrence.position, &failure);
            entry.remember(occurrence, Side::Fail);
        }
    }

    /// Sets aside every outcome of `test` from a run that had others beside it.
    pub(super) fn count_only_solo(&mut self, test: TestIx) {
        let entry = &mut self.tests[test.index()];
        entry.solo_only = true;
        if entry.solo.turns[Mode::Isolated] == 0 {
            entry.alone = None;
        }
        if let Some(details) = entry.details.as_deref_mut().filter(|_| entry.solo.everywhere().failed == 0) {
            details.scored_failures = FailureLog::default();
            details.probe_failures = FailureLog::default();
        }
    }

    /// Sets aside every outcome of `test`, past and future.
    pub(super) fn set_aside(&mut self, test: TestIx) {
        let TestLedger { alone, alone_serial, .. } = self[test];
        self.tests[test.index()] = TestLedger { is_set_aside: true, alone, alone_serial, ..TestLedger::default() };
    }

    /// Turns in which `test` ended on `side`, shortest context first.
    pub fn occurrences(&self, test: TestIx, side: Side) -> Vec<Occurrence> {
        let entry = &self[test];
        let Some(details) = entry.details.as_deref().filter(|_| entry.counts().everywhere().count(side) > 0) else {
            return Vec::new();
        };
        let kept = if side == Side::Fail { &details.failing } else { &details.passing };
        let mut found: Vec<Occurrence> = kept
            .iter()
            .filter(|kept| entry.stands(kept.run.number, kept.run.had_other_runs(), kept.run.status_at(kept.position)))
            .cloned()
            .collect();
        found.extend(self.in_rounds(test).filter(|(_, seen)| *seen == side).map(|(occurrence, _)| occurrence));
        found.sort_by_key(|occurrence| (occurrence.position, occurrence.run.number));
        found.dedup_by_key(|occurrence| occurrence.run.number);
        found
    }

    /// A write that was stopped before each failure of `test`, and before none of the passes that are kept.
    pub fn stopped_write(&self, test: TestIx) -> Option<&StoppedWrite> {
        let entry = &self[test];
        let suspects = entry.details.as_deref().map(|details| &details.stopped_writes);
        let suspects = suspects.filter(|suspects| !suspects.is_empty() && entry.has_failed())?;
        let passes = self.occurrences(test, Side::Pass);
        let explains = |suspect: &&Suspect| !passes.iter().any(|pass| suspect.is_in(&pass.run, pass.position));
        suspects.iter().rfind(explains).map(|suspect| &suspect.write)
    }

    /// The passes and failures of `test` in the rounds that are kept.
    pub fn in_rounds(&self, test: TestIx) -> impl Iterator<Item = (Occurrence, Side)> {
        let entry = &self[test];
        self.rounds.iter().filter_map(move |run| {
            let position = run.position_of(test)?;
            let status = run.status_at(position);
            let side = status.side().filter(|_| entry.stands(run.number, run.had_other_runs(), status))?;
            Some((Occurrence { run: run.clone(), position }, side))
        })
    }
}
