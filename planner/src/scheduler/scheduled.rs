//! One job in the scheduler: its planner, its queue, and the workers that cannot run it.

use std::{
    collections::{BTreeMap, VecDeque},
    fmt,
    str::FromStr,
    time::Duration,
};

use flakesift_core::{report::counted, run::RunRecord, worker::Labels};

use super::{
    SlotShare, WorkerId,
    registry::{Member, WorkerRegistry},
    work::Work,
};
use crate::{planner::Planner, verdicts::JobEnd};

/// Faults of one task end its job, and this many in a row on one worker leave that worker out.
const MOST_FAULTS: usize = 3;
/// Workers that one task may take down with it.
const MOST_LOSSES: usize = 4;
/// With this many workers unable even to list the suite, the job is at fault.
const MOST_REFUSALS: usize = 3;
const MOST_NOTES: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct JobId(pub u64);

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for JobId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.parse().map(Self).map_err(|_| "a job is named by its number, which `flakesift jobs` lists".into())
    }
}

/// How a worker has done on the job.
#[derive(Default)]
struct WorkerRecord {
    has_run: bool,
    faults_in_a_row: usize,
    is_left_out: bool,
}

/// A job as the scheduler sees it. It has no planner until its suite is listed.
pub(super) struct ScheduledJob {
    pub planner: Option<Planner>,
    /// Tasks that the planner takes to be running, and that no worker has.
    pub queue: VecDeque<Work>,
    pub running: u32,
    pub last_attempt: u64,
    pub slots: u32,
    pub reason: Option<JobEnd>,
    pub notes: Vec<String>,
    requirements: Labels,
    records: BTreeMap<WorkerId, WorkerRecord>,
    /// The job's wall time before it was admitted, and the scheduler's time at its first run since.
    clock: (Duration, Option<Duration>),
}

impl ScheduledJob {
    pub fn new(requirements: Labels, planner: Option<Planner>, elapsed: Duration) -> Self {
        Self {
            queue: planner.is_none().then(Work::default).into_iter().collect(),
            planner,
            running: 0,
            last_attempt: 0,
            slots: 0,
            reason: None,
            notes: Vec::new(),
            requirements,
            records: BTreeMap::new(),
            clock: (elapsed, None),
        }
    }

    pub fn slot_share(&self) -> SlotShare {
        SlotShare { slots: self.slots, running: self.running, queued: self.queue.len() as u32 }
    }

    pub fn accepts(&self, id: WorkerId, member: &Member) -> bool {
        member.takes_work() && self.could_run_on(id, member)
    }

    fn could_run_on(&self, id: WorkerId, member: &Member) -> bool {
        !self.is_left_out(id)
            && self.requirements.iter().all(|(name, value)| member.profile.labels.get(name) == Some(value))
    }

    fn is_left_out(&self, id: WorkerId) -> bool {
        self.records.get(&id).is_some_and(|record| record.is_left_out)
    }

    pub fn has_run_on(&self, id: WorkerId) -> bool {
        self.records.get(&id).is_some_and(|record| record.has_run)
    }

    pub fn forget(&mut self, id: WorkerId) {
        self.records.remove(&id);
    }

    pub fn elapsed(&self, now: Duration) -> Duration {
        self.clock.0 + self.clock.1.map_or(Duration::ZERO, |since| now - since)
    }

    pub fn next_work(&mut self, now: Duration) -> Option<Work> {
        let elapsed = self.elapsed(now);
        let planner = self.planner.as_mut()?;
        planner.set_slots(self.slots);
        let run = planner.next(elapsed)?;
        self.clock.1.get_or_insert(now);
        Some(Work { run: Some(run), ..Work::default() })
    }

    pub fn ending(&mut self, now: Duration) -> Option<JobEnd> {
        let elapsed = self.elapsed(now);
        self.reason.clone().or_else(|| self.planner.as_mut()?.ending(elapsed))
    }

    pub fn record(&mut self, worker: WorkerId, record: &RunRecord) -> Result<(), String> {
        let planner = self.planner.as_mut().ok_or("a result came before the listing")?;
        planner.record(record).map_err(|error| error.to_string())?;
        let record = self.records.entry(worker).or_default();
        (record.has_run, record.faults_in_a_row) = (true, 0);
        Ok(())
    }

    /// Tries the work again, unless the fault looks to be the job's and not the worker's.
    pub fn fault(
        &mut self,
        mut work: Work,
        worker: WorkerId,
        fault: &str,
        is_refusal: bool,
        registry: &WorkerRegistry,
    ) {
        let record = self.records.entry(worker).or_default();
        record.faults_in_a_row += 1;
        let was_left_out = record.is_left_out;
        record.is_left_out |= is_refusal || record.faults_in_a_row >= MOST_FAULTS;
        work.faulted_on.push(worker);
        work.faulted_on.retain(|&id| !self.is_left_out(id));

        let left_out = self.records.values().filter(|record| record.is_left_out).count();
        let is_hopeless = work.faulted_on.len() >= MOST_FAULTS
            || (self.planner.is_none() && left_out >= MOST_REFUSALS)
            || !registry.iter().any(|(id, member)| self.could_run_on(id, member));
        if is_hopeless {
            let repeated = || format!("runs failed {MOST_FAULTS} times for a reason outside the tests: {fault}");
            self.reason.get_or_insert(JobEnd::Error(if is_refusal { fault.to_owned() } else { repeated() }));
        } else if self.is_left_out(worker) && !was_left_out && self.notes.len() < MOST_NOTES {
            let name = registry.get(worker).map_or("", |member| &member.profile.name);
            self.notes.push(format!("The worker {name} was left out of this job: {fault}"));
        }
        self.queue.push_back(work);
    }

    /// Tries again what a worker held when it went silent, unless that keeps happening.
    pub fn lose(&mut self, mut work: Work, worker: &str) {
        work.lost_on.push(worker.to_owned());
        if work.lost_on.len() >= MOST_LOSSES {
            let task = match (&work.run, &self.planner) {
                (Some(run), Some(planner)) => format!("a run of {}", planner.describe(&run.spec)),
                _ => "the setup or the listing".to_owned(),
            };
            self.reason.get_or_insert(JobEnd::Error(format!(
                "{task} keeps killing its workers: {} were lost during it ({}). No test is blamed. \
                 Check their memory limits and logs, or leave those tests out",
                counted(work.lost_on.len(), "worker"),
                work.lost_on.join(", ")
            )));
        }
        self.queue.push_back(work);
    }
}
