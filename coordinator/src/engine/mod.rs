//! The coordinator's one thread, which orders all events and joins the scheduler to the store.
//!
//! The services send it operations, and get their answers by channels. Only this thread changes a running job, so the
//! order of its stored runs is the order in which its planner saw them.

mod jobs;

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::{Duration, Instant, UNIX_EPOCH},
};

use flakesift_core::{report::Report, run::RunResult};
use flakesift_planner::{
    JobEnd,
    scheduler::{AttemptEnd, Counted, FreeSlot, Scheduler, Task, UnknownWorker, WorkerId},
};
use flakesift_proto::{
    v1,
    worker::{Listing, complete_request},
};
use tokio::sync::{mpsc, oneshot::Sender as Reply};

use crate::{
    config::{Config, Workers},
    error::Error,
    job::Job,
    store::{JobId, Store},
};

/// How often budgets and leases are checked, and progress is published.
const TICK: Duration = Duration::from_millis(100);
/// Results that arrive within this time share one write to the disk.
const COMMIT_DELAY: Duration = Duration::from_millis(50);
const BATCH: usize = 256;
const LONGEST_SWEEP_INTERVAL: Duration = Duration::from_secs(3600);

pub type Operation = Box<dyn FnOnce(&mut Engine) + Send>;
type LeaseWaiter = Reply<Option<Task>>;

/// The running jobs and their scheduler. Operations from the services go in one at a time, and leases and stored
/// results come out. A worker's result is acknowledged only once it is on the disk.
pub struct Engine {
    pub scheduler: Scheduler<LeaseWaiter>,
    pub jobs: BTreeMap<JobId, Job>,
    pub store_failures: u64,
    pub store: Arc<Store>,
    config: Arc<Config>,
    began: Instant,
    next_sweep: Duration,
    /// The latest jobs whose end is not the one in the store.
    unstored: VecDeque<(v1::Job, Report)>,
    /// Sent once the results that they answer are on the disk, or with the reason why they are not.
    acknowledgements: Vec<Reply<Result<(), String>>>,
    /// Answered once no run is going. Until then nothing is leased.
    draining: Option<Vec<Reply<()>>>,
    is_stopped: bool,
}

/// A caller that has gone needs no answer.
pub fn answer<T>(reply: Reply<T>, value: T) {
    reply.send(value).ok();
}

impl Engine {
    pub fn new(store: Arc<Store>, config: Arc<Config>) -> Self {
        // Remote workers may hold attempts of an earlier process, even one with another store. None made one a microsecond.
        let last_attempt = match config.workers {
            Workers::Remote => UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64,
            Workers::InThisProcess { .. } => 0,
        };
        Self {
            scheduler: Scheduler::new(config.lease, last_attempt),
            jobs: BTreeMap::new(),
            store_failures: 0,
            store,
            config,
            began: Instant::now(),
            next_sweep: Duration::ZERO,
            unstored: VecDeque::new(),
            acknowledgements: Vec::new(),
            draining: None,
            is_stopped: false,
        }
    }

    pub async fn run(mut self, mut inbox: mpsc::Receiver<Operation>) {
        if matches!(self.config.workers, Workers::Remote) {
            self.recover();
        }
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let (mut batch, mut commit_at) = (Vec::new(), None);
        while !self.is_stopped {
            let commit = async {
                tokio::time::sleep_until(commit_at?).await;
                Some(())
            };
            tokio::select! {
                received = inbox.recv_many(&mut batch, BATCH) => self.is_stopped = received == 0,
                _ = ticks.tick() => self.tick(),
                Some(()) = commit => self.commit(),
            }
            batch.drain(..).for_each(|operation| operation(&mut self));
            self.end_jobs();
            self.dispatch();
            let soon = || tokio::time::Instant::now() + COMMIT_DELAY;
            commit_at = (!self.acknowledgements.is_empty()).then(|| commit_at.unwrap_or_else(soon));
        }
        self.commit();
    }

    pub fn now(&self) -> Duration {
        self.began.elapsed()
    }

    pub fn drain(&mut self, reply: Reply<()>) {
        self.draining.get_or_insert_default().push(reply);
    }

    pub fn stop(&mut self) {
        self.is_stopped = true;
    }

    pub fn offer(&mut self, slot: FreeSlot, waiter: LeaseWaiter) -> Result<(), UnknownWorker> {
        self.scheduler.offer(slot, waiter, self.now())
    }

    pub fn complete(
        &mut self,
        (worker, attempt): (WorkerId, u64),
        fingerprint: String,
        ending: complete_request::Ending,
        acknowledgement: Reply<Result<(), String>>,
    ) {
        let mut listing = Listing::default();
        let ending = match ending {
            complete_request::Ending::Listing(sent) => {
                listing = sent;
                AttemptEnd::Listed
            }
            complete_request::Ending::Result(result) => match result.try_into() {
                Ok(result) => AttemptEnd::Ran { result: self.with_snapshots(worker, attempt, result), fingerprint },
                Err(error) => AttemptEnd::Fault(format!("its result cannot be read: {error}")),
            },
            complete_request::Ending::Fault(fault) => AttemptEnd::Fault(fault),
            complete_request::Ending::Refusal(reason) => AttemptEnd::Refusal(reason),
        };
        match self.scheduler.complete(worker, attempt, ending, self.now()) {
            Counted::Listing(job) => self.take_listing(job, listing),
            Counted::Run(job, record) => {
                if let Some(job) = self.jobs.get_mut(&job) {
                    job.unsaved.push(*record);
                    job.has_run = true;
                }
            }
            Counted::Fault(job, fault) => tracing::warn!(%job, attempt, fault, "a run did not take place"),
            Counted::Dropped => tracing::debug!(attempt, "dropped a late or repeated result"),
        }
        self.acknowledgements.push(acknowledgement);
    }

    /// The outcomes count even if the history cannot be used.
    fn with_snapshots(&mut self, worker: WorkerId, attempt: u64, mut result: RunResult) -> RunResult {
        if let Some((id, suite, spec)) = self.scheduler.leased(worker, attempt)
            && let Some(job) = self.jobs.get_mut(&id)
            && let Err(error) = (job.traces.take(&self.store, id, suite, spec, &mut result).map_err(Error::from))
                .and_then(|()| job.recorder.take(&self.store, &job.stored, suite, spec, &mut result))
        {
            tracing::warn!(job = %id, %error, "cannot keep a run's snapshots or reads");
        }
        result
    }

    fn commit(&mut self) {
        let unsaved = self.jobs.iter_mut().map(|(&id, job)| (id, std::mem::take(&mut job.unsaved)));
        let unsaved: Vec<_> = unsaved.filter(|(_, runs)| !runs.is_empty()).collect();
        let ids: Vec<JobId> = unsaved.iter().map(|(id, _)| *id).collect();
        let stored =
            if ids.is_empty() { Ok(()) } else { self.store.append_runs(unsaved).map_err(|error| error.to_string()) };
        if let Err(error) = &stored {
            self.store_failures += 1;
            tracing::error!(error, "cannot store results");
            for id in ids {
                self.scheduler.end_job(id, JobEnd::Error(error.clone()));
                self.jobs.get_mut(&id).into_iter().for_each(|job| job.store_failure = Some(error.clone()));
            }
        }
        self.acknowledgements.drain(..).for_each(|reply| answer(reply, stored.clone()));
    }

    fn tick(&mut self) {
        let (now, expired) = (self.now(), self.scheduler.totals().expired_leases);
        self.scheduler.tick(now).into_iter().for_each(|waiter| answer(waiter, None));
        if let leases @ 1.. = self.scheduler.totals().expired_leases - expired {
            tracing::warn!(leases, "a worker went silent, and its runs go to others");
        }
        self.commit();
        for (&id, job) in &mut self.jobs {
            if matches!(self.config.workers, Workers::InThisProcess { .. }) && self.store.is_asked_to_cancel(id) {
                self.scheduler.end_job(id, JobEnd::Interrupted);
            }
            let slot_share = self.scheduler.slot_share(id);
            job.publish(&self.store, self.scheduler.planner(id), slot_share);
        }
        if let Some(kept) = self.config.keep_jobs.filter(|_| now >= self.next_sweep) {
            self.next_sweep = now + (kept / 4).min(LONGEST_SWEEP_INTERVAL);
            match self.store.remove_jobs_older_than(kept) {
                Ok(0) => {}
                Ok(jobs) => tracing::info!(jobs, "removed old jobs"),
                Err(error) => tracing::error!(%error, "cannot remove old jobs"),
            }
        }
    }

    fn dispatch(&mut self) {
        if let Some(waiting) = &mut self.draining {
            if self.jobs.keys().all(|&id| self.scheduler.slot_share(id).running == 0) {
                waiting.drain(..).for_each(|reply| answer(reply, ()));
            }
            return;
        }
        loop {
            let undelivered = self
                .scheduler
                .assign(self.now())
                .into_iter()
                .filter_map(|(waiter, task)| waiter.send(Some(task)).err()?);
            let undelivered: Vec<Task> = undelivered.collect();
            if undelivered.is_empty() {
                return;
            }
            undelivered.iter().for_each(|task| self.scheduler.take_back(task.attempt));
        }
    }
}
