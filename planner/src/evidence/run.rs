//! A finished run, in the form that the planner keeps: one byte for each outcome, and as a rule no messages.

use std::{cell::OnceCell, rc::Rc, time::Duration};

use flakesift_core::{
    browser::{Snapshot, TestSnapshots},
    delay::Activity,
    order::Order,
    outcome::{Failure, Side, Status},
    overlap::Interval,
    report::{Change, Edit, Resource},
    run::{IncidentKind, NonPass, Parallelism, Purpose, RunRecord, RunSpec, StoppedWrite},
    suite::{Suite, TestIx},
};

use super::job::JobDefinition;

/// Above this length, an index is cheaper than searching the order each time.
const INDEXED_LENGTH: usize = 256;

/// Where a run was made.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Origin {
    pub worker: String,
    pub environment: String,
}

/// A recorded run. It never changes, so the ledger and the experiments share it.
pub(crate) struct Run {
    /// Its place in the matrix.
    pub number: u64,
    pub spec: RunSpec,
    /// The order that ran.
    pub order: Vec<TestIx>,
    pub as_asked: bool,
    /// For the positions that were reached.
    pub statuses: Vec<Status>,
    /// By position. It is empty unless tests overlapped.
    pub intervals: Vec<Option<Interval>>,
    /// Where the framework itself broke down, if earlier tests may be to blame.
    pub disputed_crash: Option<usize>,
    /// Something failed outside any test, and that was not the loading of a module.
    pub failed_outside_tests: bool,
    /// The project's own command failed, which it does not for a test that a retry has saved.
    pub is_red: bool,
    pub origin: Rc<Origin>,
    pub beside: u32,
    pub forked: bool,
    pub command: Option<String>,
    pub wall: Duration,
    pub changes: Vec<Change>,
    pub edits: Vec<Edit>,
    /// For a traced run: what its two tests both use, and how their framework keeps two tests apart.
    pub shared: Vec<Resource>,
    pub advice: String,
    stopped_writes: Vec<StoppedWrite>,
    activities: Vec<(u32, Activity)>,
    /// Only a run with a variation has these, as the evidence keeps those of the others.
    snapshots: Vec<TestSnapshots>,
    /// Only a run with a variation has these, since no ledger keeps its failures.
    non_passes: Vec<NonPass>,
    positions: OnceCell<Vec<u32>>,
}

impl Run {
    pub fn new(number: u64, record: &RunRecord, origin: Rc<Origin>, job: &JobDefinition) -> Self {
        let result = &record.result;
        let mut statuses = vec![Status::Passed; result.reached as usize];
        for non_pass in &result.non_passes {
            statuses[non_pass.position as usize] = non_pass.status;
        }
        let disputed_crash = result.non_passes.iter().find(|non_pass| non_pass.in_framework && non_pass.position > 0);
        let native = result.native.as_ref();
        Self {
            intervals: native.map(|native| native.intervals.clone()).unwrap_or_default(),
            shared: native.map(|native| native.shared.clone()).unwrap_or_default(),
            advice: native.map(|native| native.advice.clone()).unwrap_or_default(),
            is_red: native.is_some_and(|native| native.is_red),
            number,
            spec: record.spec.clone(),
            order: result.reordered.clone().unwrap_or_else(|| job.tests(&record.spec.order)),
            as_asked: result.reordered.is_none(),
            statuses,
            disputed_crash: disputed_crash.map(|non_pass| non_pass.position as usize),
            failed_outside_tests: result.incidents.iter().any(|incident| incident.kind != IncidentKind::Collection),
            origin,
            // A solo run may still have shared its machine with another job, which no more runs of ours can change.
            beside: if record.spec.parallelism == Parallelism::Solo { 0 } else { result.beside },
            forked: result.forked,
            command: result.command.clone(),
            wall: result.wall,
            changes: result.changes.clone(),
            non_passes: if record.spec.variation.is_some() { result.non_passes.clone() } else { Vec::new() },
            edits: result.edits.clone(),
            activities: result.activities.clone(),
            stopped_writes: result.stopped_writes.clone(),
            snapshots: if record.spec.variation.is_some() { result.snapshots.clone() } else { Vec::new() },
            positions: OnceCell::new(),
        }
    }

    pub fn had_other_runs(&self) -> bool {
        self.beside > 0
    }

    pub fn position_of(&self, test: TestIx) -> Option<usize> {
        if self.order.len() <= INDEXED_LENGTH {
            return self.order.iter().position(|&other| other == test);
        }
        let positions = self.positions.get_or_init(|| {
            let mut positions = vec![u32::MAX; self.order.iter().max().map_or(0, |last| last.index() + 1)];
            (0..).zip(&self.order).for_each(|(position, test)| positions[test.index()] = position);
            positions
        });
        positions.get(test.index()).filter(|&&position| position != u32::MAX).map(|&position| position as usize)
    }

    /// Nothing unless this is a run of `test` alone.
    pub fn alone_serial(&self, test: TestIx, suite: &Suite) -> Option<u32> {
        match self.spec.purpose {
            Purpose::Alone { test: subject, serial } if suite.unit_of(&subject).contains(&test) => Some(serial),
            _ => None,
        }
    }

    pub fn status_at(&self, position: usize) -> Status {
        self.statuses.get(position).copied().unwrap_or(Status::NotRun)
    }

    pub fn side_of(&self, test: TestIx) -> Option<Side> {
        self.status_at(self.position_of(test)?).side()
    }

    pub fn interval_of(&self, test: TestIx) -> Option<Interval> {
        *self.intervals.get(self.position_of(test)?)?
    }

    /// The tests that were timed.
    pub fn timed(&self) -> impl Iterator<Item = (TestIx, Interval)> {
        self.order.iter().zip(&self.intervals).filter_map(|(&test, &interval)| Some((test, interval?)))
    }

    pub fn failure_of(&self, test: TestIx) -> Option<&Failure> {
        let position = self.position_of(test)? as u32;
        let at = self.non_passes.binary_search_by_key(&position, |non_pass| non_pass.position).ok()?;
        Some(&self.non_passes[at]).filter(|non_pass| non_pass.status.is_failure()).map(|found| &found.failure)
    }

    pub fn activity_of(&self, test: TestIx) -> Option<&Activity> {
        let at = self.activities.binary_search_by_key(&(self.position_of(test)? as u32), |(position, _)| *position);
        Some(&self.activities[at.ok()?].1)
    }

    /// The writes that were stopped before the test at `position` had ended.
    pub fn stopped_by(&self, position: usize) -> impl Iterator<Item = &StoppedWrite> {
        self.stopped_writes.iter().filter(move |write| write.position as usize <= position)
    }

    pub fn snapshots_of(&self, test: TestIx) -> &[Snapshot] {
        self.snapshots.iter().find(|own| own.test == test).map_or(&[], |own| &own.snapshots)
    }

    pub fn outcomes(&self) -> impl DoubleEndedIterator<Item = (TestIx, Status)> + ExactSizeIterator {
        self.order.iter().copied().zip(self.statuses.iter().copied())
    }

    /// Whether the test at `position` followed the earlier tests of its pin. A runner's own shuffle may part them.
    #[inline]
    pub fn kept_pin_at(&self, position: usize, suite: &Suite) -> bool {
        let test = &self.order[position];
        let unit = suite.unit_of(test);
        // Our own orders keep a pin's order, but a part of the original one can lack its start.
        let has_start = || unit[0] == *test || self.position_of(unit[0]).is_some_and(|start| start < position);
        if self.as_asked {
            return has_start();
        }
        self.order[..position].ends_with(&unit[..unit.partition_point(|member| member < test)])
    }

    /// The positions `start..end` of the order that ran.
    pub fn slice(&self, start: usize, end: usize) -> Order {
        if self.as_asked { self.spec.order.slice(start, end) } else { Order::Listed(self.order[start..end].to_vec()) }
    }

    /// The run that gives the tests after a hang or a crash their turn.
    pub fn remainder(&self, suite: &Suite) -> Option<RunSpec> {
        let resume_at = self.disputed_crash.unwrap_or(self.statuses.len());
        // The rest of a pin cannot run without its start.
        let starts_unit = |&position: &usize| suite.unit_of(&self.order[position])[0] == self.order[position];
        let start = (resume_at..self.order.len()).find(starts_unit).filter(|_| resume_at > 0)?;
        Some(RunSpec { order: self.slice(start, self.order.len()), ..self.spec.clone() })
    }
}

/// One test's turn in a run.
#[derive(Clone)]
pub(crate) struct Occurrence {
    pub run: Rc<Run>,
    pub position: usize,
}

impl Occurrence {
    pub fn test(&self) -> TestIx {
        self.run.order[self.position]
    }

    pub fn follows(&self, other: TestIx) -> bool {
        self.run.position_of(other).is_some_and(|position| position < self.position)
    }
}
