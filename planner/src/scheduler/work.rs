//! A task, what has befallen it, and its lease.

use std::time::Duration;

use flakesift_core::{run::Parallelism, worker::RunProgress};

use super::{JobId, WorkerId, registry::Member};
use crate::{planner::Dispatch, runtime::Placement};

/// A run is left alone until it is this late, and would take this many times as long to end as to start over.
const PATIENCE: Duration = Duration::from_secs(5);
const LAG_FACTOR: f64 = 1.5;
/// After this many lost workers, the run may be what kills them.
const SUSPICIOUS_LOSSES: usize = 2;

/// What a free slot is to do.
#[derive(Clone, Debug)]
pub struct Task {
    pub attempt: u64,
    pub job: JobId,
    /// `None` for listing the suite.
    pub run: Option<Dispatch>,
    /// The number in the pool of the worker's first slot.
    pub first_slot: u32,
}

/// A task that is still to be done, with the workers on which it was lost or failed to start.
#[derive(Default)]
pub(super) struct Work {
    pub run: Option<Dispatch>,
    /// The names of the workers that went silent while they held it.
    pub lost_on: Vec<String>,
    pub faulted_on: Vec<WorkerId>,
    pub was_moved: bool,
}

impl Work {
    pub fn prefers(&self, id: WorkerId, member: &Member) -> bool {
        !self.faulted_on.contains(&id) && self.run.as_ref().is_none_or(|run| run.placement.allows(&member.profile.name))
    }

    pub fn is_suspect(&self) -> bool {
        self.lost_on.len() >= SUSPICIOUS_LOSSES
    }
}

/// One worker's attempt at a task. Its result counts only while the lease is held.
pub(super) struct Lease {
    pub job: JobId,
    pub worker: WorkerId,
    pub work: Work,
    /// Another run of the job was going when it began.
    pub had_other_runs: bool,
    pub renewed: Duration,
    pub is_lagging: bool,
    granted: Duration,
}

impl Lease {
    pub fn new(job: JobId, worker: WorkerId, work: Work, had_other_runs: bool, now: Duration) -> Self {
        Self { job, worker, work, had_other_runs, renewed: now, is_lagging: false, granted: now }
    }

    pub fn renew(&mut self, progress: RunProgress, now: Duration) {
        self.renewed = now;
        let run = self.work.run.as_ref().filter(|_| !self.work.was_moved && !self.work.is_suspect());
        self.is_lagging = run.is_some_and(|run| lags(run, progress, now.saturating_sub(self.granted)));
    }
}

/// Whether the machine is slow, and not a test. A run with a failure, or in a test that may be hanging, is evidence.
fn lags(run: &Dispatch, progress: RunProgress, age: Duration) -> bool {
    let is_movable = run.spec.parallelism == Parallelism::Any && run.placement == Placement::Anywhere;
    let Some(expected) = run.expected.filter(|_| is_movable && !progress.has_failure) else { return false };
    let (ended, tests) = (f64::from(progress.tests_ended), run.spec.order.len() as f64);
    let seconds_left = age.as_secs_f64() * (tests - ended) / ended;
    age > expected.mul_f64(LAG_FACTOR) + PATIENCE
        && progress.in_test < (age - expected) / 4
        && seconds_left > expected.as_secs_f64() * LAG_FACTOR
}
