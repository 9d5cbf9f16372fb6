//! The scheduler: shares a pool of workers among jobs, so that each run happens at least once and counts exactly once.
//!
//! It takes events and the time, and returns what to do. A coordinator and the fault simulation drive the same code.

mod assignment;
mod registry;
mod scheduled;
mod work;

use std::{collections::BTreeMap, time::Duration};

use flakesift_core::{
    run::{RunRecord, RunResult, RunSpec},
    suite::Suite,
    worker::{Labels, Profile, RunProgress},
};

use self::{
    registry::WorkerRegistry,
    scheduled::ScheduledJob,
    work::{Lease, Work},
};
use crate::{planner::Planner, verdicts::JobEnd};

pub use self::{
    registry::{WorkerId, WorkerStatus},
    scheduled::JobId,
    work::Task,
};

/// How long a free slot waits for a task before it is told to ask again.
const LONG_POLL: Duration = Duration::from_secs(20);

/// A worker's request for one task.
#[derive(Clone, Copy, Debug)]
pub struct FreeSlot {
    pub worker: WorkerId,
    /// Among the worker's own.
    pub slot: u32,
    /// The last attempt that the slot received. The next task is chosen with that result.
    pub after_attempt: u64,
}

struct Waiting<T> {
    slot: FreeSlot,
    since: Duration,
    reply: T,
}

/// How an attempt ended.
#[derive(Clone, Debug)]
#[expect(clippy::large_enum_variant, reason = "nearly every ending has a result")]
pub enum AttemptEnd {
    /// The caller has the listing.
    Listed,
    Ran {
        result: RunResult,
        fingerprint: String,
    },
    /// It says nothing of any test, and may work another time.
    Fault(String),
    /// This worker cannot run the job.
    Refusal(String),
}

/// What an ending came to.
#[derive(Debug)]
pub enum Counted {
    /// The job now waits for [`Scheduler::plan`].
    Listing(JobId),
    /// The record must be durable before the worker is answered.
    Run(JobId, Box<RunRecord>),
    Fault(JobId, String),
    /// It was late or repeated.
    Dropped,
}

/// The answer to a heartbeat.
#[derive(Debug)]
pub struct HeartbeatReply {
    pub unwanted: Vec<u64>,
    pub drained: bool,
}

/// The worker has not joined, or was given up for lost.
#[derive(Debug, thiserror::Error)]
#[error("the coordinator does not know this worker")]
pub struct UnknownWorker;

/// A job that is over, and no longer scheduled.
pub struct Ended {
    pub job: JobId,
    pub reason: JobEnd,
    pub planner: Option<Planner>,
    pub notes: Vec<String>,
}

/// What a job has of the pool.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SlotShare {
    /// Its fair share of the slots that can run it.
    pub slots: u32,
    pub running: u32,
    /// Tasks that wait to be tried again, or for a certain worker.
    pub queued: u32,
}

/// Totals since the scheduler was made.
#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    pub runs: u64,
    pub outcomes: u64,
    pub faults: u64,
    pub expired_leases: u64,
    pub dropped_results: u64,
    pub moved_runs: u64,
}

/// A reply `T` is how the caller answers a free slot.
pub struct Scheduler<T> {
    lease_time: Duration,
    jobs: BTreeMap<JobId, ScheduledJob>,
    registry: WorkerRegistry,
    leases: BTreeMap<u64, Lease>,
    /// Oldest first, and at most one for each slot of each worker.
    waiting: Vec<Waiting<T>>,
    last_attempt: u64,
    last_tick: Duration,
    shares_are_stale: bool,
    totals: Totals,
}

impl<T> Scheduler<T> {
    /// Attempts are numbered from after `last_attempt`, which must be beyond any that a worker may still hold.
    pub fn new(lease_time: Duration, last_attempt: u64) -> Self {
        Self {
            lease_time,
            jobs: BTreeMap::new(),
            registry: WorkerRegistry::default(),
            leases: BTreeMap::new(),
            waiting: Vec::new(),
            last_attempt,
            last_tick: Duration::ZERO,
            shares_are_stale: false,
            totals: Totals::default(),
        }
    }

    /// Without a planner, the job's first task lists its suite. `elapsed` is its wall time so far.
    pub fn admit(&mut self, job: JobId, requirements: Labels, planner: Option<Planner>, elapsed: Duration) {
        self.jobs.insert(job, ScheduledJob::new(requirements, planner, elapsed));
        self.shares_are_stale = true;
    }

    pub fn plan(&mut self, job: JobId, planner: Planner) {
        self.jobs
            .get_mut(&job)
            .into_iter()
            .zip([planner])
            .for_each(|(scheduled, planner)| scheduled.planner = Some(planner));
    }

    pub fn planner(&mut self, job: JobId) -> Option<&mut Planner> {
        self.jobs.get_mut(&job)?.planner.as_mut()
    }

    pub fn slot_share(&self, job: JobId) -> SlotShare {
        self.jobs.get(&job).map(ScheduledJob::slot_share).unwrap_or_default()
    }

    /// Ends a job at the next [`Self::take_ended`].
    pub fn end_job(&mut self, job: JobId, reason: JobEnd) {
        if let Some(scheduled) = self.jobs.get_mut(&job) {
            scheduled.reason.get_or_insert(reason);
        }
    }

    pub fn take_ended(&mut self, now: Duration) -> Vec<Ended> {
        let cuts: Vec<(JobId, JobEnd)> =
            self.jobs.iter_mut().filter_map(|(&job, scheduled)| Some((job, scheduled.ending(now)?))).collect();
        let end = |(job, reason)| {
            let ScheduledJob { planner, notes, .. } = self.jobs.remove(&job)?;
            self.leases.retain(|_, lease| lease.job != job);
            self.shares_are_stale = true;
            Some(Ended { job, reason, planner, notes })
        };
        cuts.into_iter().filter_map(end).collect()
    }

    /// Says whether there was room. Joining twice changes nothing.
    pub fn join(&mut self, worker: WorkerId, profile: Profile, now: Duration) -> bool {
        self.shares_are_stale = true;
        self.registry.join(worker, profile, now)
    }

    /// Renews the leases of the attempts that a worker `holds`. One that is `stopping` gets no more tasks.
    pub fn heartbeat(
        &mut self,
        worker: WorkerId,
        holds: &[(u64, RunProgress)],
        stopping: bool,
        now: Duration,
    ) -> Result<HeartbeatReply, UnknownWorker> {
        let member = self.registry.get_mut(worker).ok_or(UnknownWorker)?;
        member.last_heard = now;
        self.shares_are_stale |= std::mem::replace(&mut member.stopping, stopping) != stopping;
        let mut unwanted = Vec::new();
        for (attempt, progress) in holds {
            match self.leases.get_mut(attempt).filter(|lease| lease.worker == worker) {
                Some(lease) => lease.renew(*progress, now),
                None => unwanted.push(*attempt),
            }
        }
        Ok(HeartbeatReply { unwanted, drained: member.profile.drained })
    }

    /// A worker goes on purpose, which is not held against what it was running.
    pub fn leave(&mut self, worker: WorkerId) {
        self.part_with(worker, |scheduled, work, _| scheduled.queue.push_back(work));
    }

    /// Stops or resumes giving tasks to the workers of this name, and says how many there are.
    pub fn drain(&mut self, name: &str, drained: bool) -> usize {
        self.shares_are_stale = true;
        self.registry.drain(name, drained)
    }

    pub fn workers(&self, now: Duration) -> Vec<WorkerStatus> {
        let mut running = BTreeMap::new();
        self.leases.values().for_each(|lease| *running.entry(lease.worker).or_insert(0) += 1);
        self.registry.iter().map(|(id, member)| member.status(running.get(&id).copied().unwrap_or(0), now)).collect()
    }

    pub fn totals(&self) -> Totals {
        self.totals
    }

    /// The slot waits until [`Self::assign`] or [`Self::tick`] gives its reply back.
    pub fn offer(&mut self, slot: FreeSlot, reply: T, now: Duration) -> Result<(), UnknownWorker> {
        let member = self.registry.get_mut(slot.worker).ok_or(UnknownWorker)?;
        let granted = *member.last_granted.get(slot.slot as usize).ok_or(UnknownWorker)?;
        if granted > slot.after_attempt {
            self.take_back(granted);
        }
        self.waiting.retain(|other| (other.slot.worker, other.slot.slot) != (slot.worker, slot.slot));
        self.waiting.push(Waiting { slot, since: now, reply });
        Ok(())
    }

    /// For a task that never reached its worker.
    pub fn take_back(&mut self, attempt: u64) {
        if let Some((scheduled, lease)) = end_lease(&mut self.leases, &mut self.jobs, attempt) {
            scheduled.queue.push_back(lease.work);
        }
    }

    /// The run that an attempt is for, if the worker still holds it.
    pub fn leased(&self, worker: WorkerId, attempt: u64) -> Option<(JobId, &Suite, &RunSpec)> {
        let lease = self.leases.get(&attempt).filter(|lease| lease.worker == worker)?;
        let suite = self.jobs.get(&lease.job)?.planner.as_ref()?.suite();
        Some((lease.job, suite, &lease.work.run.as_ref()?.spec))
    }

    pub fn complete(&mut self, worker: WorkerId, attempt: u64, ending: AttemptEnd, now: Duration) -> Counted {
        let is_held = self.leases.get(&attempt).is_some_and(|lease| lease.worker == worker);
        let held = is_held.then(|| end_lease(&mut self.leases, &mut self.jobs, attempt)).flatten();
        let (Some((scheduled, lease)), Some(member)) = (held, self.registry.get_mut(worker)) else {
            self.totals.dropped_results += 1;
            return Counted::Dropped;
        };
        let (fault, is_refusal) = match (ending, &lease.work.run) {
            (AttemptEnd::Listed, None) => return Counted::Listing(lease.job),
            (AttemptEnd::Ran { mut result, fingerprint }, Some(run)) => {
                // Runs on different machines can still collide, on a database for one.
                result.beside = result.beside.max((lease.had_other_runs || scheduled.running > 0).into());
                let (spec, name, finished_at) = (run.spec.clone(), member.profile.name.clone(), scheduled.elapsed(now));
                let record = RunRecord { spec, result, worker: name, fingerprint, finished_at };
                match scheduled.record(worker, &record) {
                    Ok(()) => {
                        member.runs += 1;
                        self.totals.runs += 1;
                        self.totals.outcomes += u64::from(record.result.reached);
                        return Counted::Run(lease.job, record.into());
                    }
                    Err(error) => (error, false),
                }
            }
            (AttemptEnd::Fault(fault), _) => (fault, false),
            (AttemptEnd::Refusal(reason), _) => (reason, true),
            (AttemptEnd::Listed | AttemptEnd::Ran { .. }, _) => {
                ("the worker answered another task than it was given".into(), false)
            }
        };
        self.totals.faults += 1;
        self.shares_are_stale = true;
        scheduled.fault(lease.work, worker, &fault, is_refusal, &self.registry);
        Counted::Fault(lease.job, fault)
    }

    /// Gives up silent workers and leases. Returns the replies of slots that have waited long enough.
    pub fn tick(&mut self, now: Duration) -> Vec<T> {
        // Workers are not to blame for a time in which nobody was listening.
        let pause = now - std::mem::replace(&mut self.last_tick, now);
        if pause > self.lease_time / 2 {
            self.registry.iter_mut().for_each(|member| member.last_heard = now);
            self.leases.values_mut().for_each(|lease| lease.renewed = now);
        }
        let held = self.leases.len();
        let lease_time = self.lease_time;
        let is_overdue = |heard: Duration| now.saturating_sub(heard) > lease_time;
        let silent: Vec<WorkerId> =
            self.registry.iter().filter(|(_, member)| is_overdue(member.last_heard)).map(|(id, _)| id).collect();
        silent.into_iter().for_each(|worker| self.part_with(worker, ScheduledJob::lose));
        // A worker that is still heard from never got these. One that has just gone silent takes its leases with it.
        let was_left_out = |lease: &Lease| {
            let heard = self.registry.get(lease.worker).map_or(now, |member| member.last_heard);
            heard.saturating_sub(lease.renewed) > lease_time
        };
        let unclaimed: Vec<u64> =
            self.leases.iter().filter(|(_, lease)| was_left_out(lease)).map(|(id, _)| *id).collect();
        unclaimed.into_iter().for_each(|attempt| self.take_back(attempt));
        self.totals.expired_leases += (held - self.leases.len()) as u64;
        self.waiting.extract_if(.., |waiting| waiting.since + LONG_POLL <= now).map(|waiting| waiting.reply).collect()
    }

    fn part_with(&mut self, worker: WorkerId, requeue: impl Fn(&mut ScheduledJob, Work, &str)) {
        let Some(member) = self.registry.remove(worker) else { return };
        self.shares_are_stale = true;
        self.waiting.retain(|waiting| waiting.slot.worker != worker);
        self.jobs.values_mut().for_each(|scheduled| scheduled.forget(worker));
        let held: Vec<u64> =
            self.leases.iter().filter(|(_, lease)| lease.worker == worker).map(|(id, _)| *id).collect();
        for attempt in held {
            if let Some((scheduled, lease)) = end_lease(&mut self.leases, &mut self.jobs, attempt) {
                requeue(scheduled, lease.work, &member.profile.name);
            }
        }
    }
}

/// Nothing for an attempt that has ended already, which is what makes a run count exactly once.
fn end_lease<'a>(
    leases: &mut BTreeMap<u64, Lease>,
    jobs: &'a mut BTreeMap<JobId, ScheduledJob>,
    attempt: u64,
) -> Option<(&'a mut ScheduledJob, Lease)> {
    let lease = leases.remove(&attempt)?;
    let scheduled = jobs.get_mut(&lease.job)?;
    scheduled.running -= 1;
    Some((scheduled, lease))
}
