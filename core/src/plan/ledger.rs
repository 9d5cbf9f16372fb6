//! What has been seen of each test.

use std::{collections::BTreeSet, rc::Rc};

use super::{
    finished::{Origin, Run, Sighting},
    stopped_writes::Suspect,
};
use crate::{
    outcome::{Failure, Mode, PerMode, Side, Status, Tally},
    report::FailureLog,
    run::{Exception, Purpose, StoppedWrite},
    suite::{Anchor, Suite, TestIx},
};

/// Enough rounds to single out one suspect among millions.
pub const KEPT_ROUNDS: usize = 160;
/// For each test and side. The shortest contexts are kept.
const KEPT_SIGHTINGS: usize = 12;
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
struct Trouble {
    scored_failures: FailureLog,
    probe_failures: FailureLog,
    failing: Vec<Sighting>,
    passing: Vec<Sighting>,
    disputes: Vec<(Sighting, Failure)>,
    failed_on: Vec<Rc<Origin>>,
    /// The numbers of the runs whose failure was counted.
    failed_in: BTreeSet<u64>,
    stopped_writes: Vec<Suspect>,
}

#[derive(Default)]
pub(crate) struct History {
    all: Counts,
    uncrowded: Counts,
    trouble: Option<Box<Trouble>>,
    /// Our own parallel runs were shown to make it fail, so only runs made apart count.
    pub apart: bool,
    /// Its latest isolated run.
    pub alone: Option<Status>,
    pub alone_serial: u32,
    /// Its isolated pass is from a fork, and whether that had other runs beside it.
    forked_pass: Option<bool>,
    /// It failed in a fork, which counts for nothing until a fresh process does the same.
    pub failed_in_fork: bool,
    /// It failed without the tests that the project declares to come before it.
    pub needs_declared: bool,
    /// A breakdown of the framework during it was shown to be its own doing.
    pub charged: bool,
    pub uncharged_crashes: u32,
    pub skips: u32,
    /// Rounds in which the runner could not find it.
    pub absences: u32,
}

impl History {
    pub fn counts(&self) -> &Counts {
        if self.apart { &self.uncrowded } else { &self.all }
    }

    pub fn crowded_failures(&self) -> u32 {
        self.all.everywhere().failed - self.uncrowded.everywhere().failed
    }

    pub fn failed_uncrowded(&self) -> bool {
        self.uncrowded.everywhere().failed > 0
    }

    pub fn has_failed(&self) -> bool {
        self.counts().everywhere().failed > 0
    }

    /// Everywhere that it has failed, unless that is too many places.
    pub fn failed_on(&self) -> Option<&[Rc<Origin>]> {
        self.trouble.as_deref().map(|trouble| &trouble.failed_on[..]).filter(|origins| origins.len() <= KEPT_ORIGINS)
    }

    pub fn failed_in(&self, run: u64) -> bool {
        self.trouble.as_deref().is_some_and(|trouble| trouble.failed_in.contains(&run))
    }

    pub fn failures(&self) -> FailureLog {
        match self.trouble.as_deref().filter(|_| self.has_failed()) {
            Some(trouble) if trouble.scored_failures.is_empty() => trouble.probe_failures.clone(),
            Some(trouble) => trouble.scored_failures.clone(),
            None => FailureLog::default(),
        }
    }

    /// The test's pass or failure at a position of a run, unless that is in dispute.
    pub fn side_at(&self, run: &Run, position: usize) -> Option<Side> {
        run.status_at(position).side().filter(|_| self.charged || run.disputed != Some(position))
    }

    pub fn admits(&self, run: &Run) -> bool {
        !(self.apart && run.crowded())
    }

    fn count(&mut self, run: &Run, side: Option<Side>) {
        self.all.record(run.spec.mode, side);
        if !run.crowded() {
            self.uncrowded.record(run.spec.mode, side);
        }
    }

    /// Says whether the sighting was kept.
    fn remember(&mut self, sighting: Sighting, side: Side) -> bool {
        let apart = self.apart;
        let Some(trouble) = self.trouble.as_deref_mut() else { return false };
        let kept = if side == Side::Fail { &mut trouble.failing } else { &mut trouble.passing };
        let rank = |sighting: &Sighting| (apart && sighting.run.crowded(), sighting.position);
        kept.sort_by_key(rank);
        let at = kept.partition_point(|other| rank(other) <= rank(&sighting));
        kept.insert(at, sighting);
        kept.truncate(KEPT_SIGHTINGS);
        at < KEPT_SIGHTINGS
    }

    fn log(&mut self, run: &Run, position: usize, failure: &Failure) {
        // A fork's pass is not good enough to make a test flaky, or to rest an investigation on.
        if let Some(crowded) = self.forked_pass.take() {
            self.alone = None;
            self.all.retract_isolated_pass();
            if !crowded {
                self.uncrowded.retract_isolated_pass();
            }
        }
        let trouble = self.trouble.get_or_insert_default();
        match trouble.failed_in.is_empty() {
            true => trouble.stopped_writes = Suspect::all_in(run, position),
            false => {
                trouble.stopped_writes.retain(|suspect| suspect.is_in(run, position) || suspect.is_named_in(failure))
            }
        }
        trouble.failed_in.insert(run.number);
        if trouble.failed_on.len() <= KEPT_ORIGINS && !trouble.failed_on.contains(&run.origin) {
            trouble.failed_on.push(run.origin.clone());
        }
        if run.spec.mode == Mode::Probe { &mut trouble.probe_failures } else { &mut trouble.scored_failures }
            .record(failure);
    }
}

pub(crate) struct Ledger {
    histories: Vec<History>,
    rounds: Vec<Rc<Run>>,
    /// By number: whether each run that was entered had others beside it.
    entered: Vec<Option<bool>>,
}

impl std::ops::Index<TestIx> for Ledger {
    type Output = History;

    fn index(&self, test: TestIx) -> &History {
        &self.histories[test.index()]
    }
}

impl Ledger {
    pub fn new(tests: usize) -> Self {
        let histories = std::iter::repeat_with(History::default).take(tests).collect();
        Self { histories, rounds: Vec::new(), entered: Vec::new() }
    }

    /// The first runs of rounds that were entered.
    pub fn rounds(&self) -> &[Rc<Run>] {
        &self.rounds
    }

    /// Whether a run was crowded. Nothing if it is no part of the evidence.
    pub fn entered(&self, run: u64) -> Option<bool> {
        *self.entered.get(run as usize)?
    }

    /// Enters a run, and returns the tests of which it says something that is worth a look.
    pub fn add(&mut self, run: &Rc<Run>, exceptions: &[Exception], suite: &Suite) -> Vec<TestIx> {
        self.entered.resize(self.entered.len().max(run.number as usize + 1), None);
        self.entered[run.number as usize] = Some(run.crowded());
        let mode = run.spec.mode;
        let in_round = matches!(mode, Mode::Original | Mode::Shuffled);
        if in_round && self.rounds.len() < KEPT_ROUNDS {
            self.rounds.push(run.clone());
        }
        // Tests that were not reached get their turn in the remainder, if there is one.
        let remainder = if in_round { run.remainder(suite).map_or(0, |rest| rest.order.len()) } else { 0 };
        let is_experiment = mode == Mode::Probe && !matches!(run.spec.purpose, Purpose::Alone { .. });
        let turns = if is_experiment { run.statuses.len() } else { run.order.len() - remainder };
        let declarations = Declarations::of(run, suite);
        let mut exceptions = exceptions.iter().peekable();
        let mut notable = Vec::new();
        for (position, &test) in run.order.iter().enumerate().take(turns.max(run.statuses.len())) {
            let exception = exceptions.next_if(|exception| exception.position as usize == position);
            let history = &mut self.histories[test.index()];
            let status = run.status_at(position);
            let undeclared = status.is_failure() && !declarations.are_met(suite.anchor_of(test), position);
            if let Purpose::Alone { test: subject, serial } = run.spec.purpose
                && suite.unit_of(&subject).contains(&test)
            {
                history.alone_serial = history.alone_serial.max(serial + 1);
                if run.forked {
                    history.failed_in_fork |= status.is_failure();
                    if status != Status::Passed || history.alone.is_some() || history.has_failed() {
                        continue;
                    }
                    history.forked_pass = Some(run.crowded());
                }
                if undeclared && !history.needs_declared {
                    history.needs_declared = true;
                    continue;
                }
                history.alone = Some(status);
            } else if mode == Mode::Isolated {
                continue;
            } else if (undeclared && (history.needs_declared || history.alone.is_none()))
                || !run.kept_pin_at(position, suite)
            {
                history.count(run, None);
                continue;
            }
            let sighting = || Sighting { run: run.clone(), position };
            if let Some(exception) = exception.filter(|_| run.disputed == Some(position) && !history.charged) {
                history.uncharged_crashes += 1;
                let disputes = &mut history.trouble.get_or_insert_default().disputes;
                if disputes.len() < KEPT_SIGHTINGS {
                    disputes.push((sighting(), exception.failure.clone()));
                }
                if position < turns {
                    history.count(run, None);
                }
                continue;
            }
            history.count(run, status.side());
            history.skips += u32::from(status == Status::Skipped && mode != Mode::Probe);
            history.absences += u32::from(in_round && exception.is_some() && status == Status::NotRun);
            let Some(side) = status.side() else { continue };
            if let Some(exception) = exception.filter(|_| side == Side::Fail) {
                history.log(run, position, &exception.failure);
            }
            // An experiment reads its own runs. Taking them as new leads would have it chase itself.
            let own = matches!(run.spec.purpose, Purpose::Experiment { test: subject, .. } if subject == test);
            if !own && history.trouble.is_some() && (history.remember(sighting(), side) || side == Side::Fail) {
                notable.push(test);
            }
        }
        notable
    }

    /// Makes the framework's breakdowns during `test` its failures, past and future.
    pub fn charge(&mut self, test: TestIx) {
        let history = &mut self.histories[test.index()];
        history.charged = true;
        history.uncharged_crashes = 0;
        for (sighting, failure) in std::mem::take(&mut history.trouble.get_or_insert_default().disputes) {
            history.count(&sighting.run, Some(Side::Fail));
            history.log(&sighting.run, sighting.position, &failure);
            history.remember(sighting, Side::Fail);
        }
    }

    /// Sets aside every outcome of `test` from a run that had others beside it.
    pub fn keep_apart(&mut self, test: TestIx) {
        let history = &mut self.histories[test.index()];
        history.apart = true;
        if history.uncrowded.turns[Mode::Isolated] == 0 {
            history.alone = None;
        }
        if let Some(trouble) = history.trouble.as_deref_mut().filter(|_| history.uncrowded.everywhere().failed == 0) {
            trouble.scored_failures = FailureLog::default();
            trouble.probe_failures = FailureLog::default();
        }
    }

    /// Turns in which `test` ended on `side`, shortest context first.
    pub fn sightings(&self, test: TestIx, side: Side) -> Vec<Sighting> {
        let history = &self[test];
        let Some(trouble) = history.trouble.as_deref().filter(|_| history.counts().everywhere().count(side) > 0) else {
            return Vec::new();
        };
        let kept = if side == Side::Fail { &trouble.failing } else { &trouble.passing };
        let mut found: Vec<Sighting> = kept.iter().filter(|sighting| history.admits(&sighting.run)).cloned().collect();
        found.extend(self.in_rounds(test).filter(|(_, seen)| *seen == side).map(|(sighting, _)| sighting));
        found.sort_by_key(|sighting| (sighting.position, sighting.run.number));
        found.dedup_by_key(|sighting| sighting.run.number);
        found
    }

    /// A write that was stopped before each failure of `test`, and before none of the passes that are kept.
    pub fn stopped_write(&self, test: TestIx) -> Option<&StoppedWrite> {
        let history = &self[test];
        let suspects = history.trouble.as_deref().map(|trouble| &trouble.stopped_writes);
        let suspects = suspects.filter(|suspects| !suspects.is_empty() && history.has_failed())?;
        let passes = self.sightings(test, Side::Pass);
        let explains = |suspect: &&Suspect| !passes.iter().any(|pass| suspect.is_in(&pass.run, pass.position));
        suspects.iter().rfind(explains).map(|suspect| &suspect.write)
    }

    /// The passes and failures of `test` in the rounds that are kept.
    pub fn in_rounds(&self, test: TestIx) -> impl Iterator<Item = (Sighting, Side)> {
        let history = &self[test];
        self.rounds.iter().filter(|run| history.admits(run)).filter_map(move |run| {
            let position = run.position_of(test)?;
            // A failure where a pin or a declared order was not kept did not count.
            let side =
                history.side_at(run, position).filter(|&side| side == Side::Pass || history.failed_in(run.number))?;
            Some((Sighting { run: run.clone(), position }, side))
        })
    }
}

/// Whether a run kept the order that anchored pins declare. A failure where it did not is expected.
struct Declarations {
    first_ran: bool,
    before_last: usize,
}

impl Declarations {
    fn of(run: &Run, suite: &Suite) -> Self {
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
