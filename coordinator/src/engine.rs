//! The coordinator's one thread, which orders all events.

use std::{
    collections::{BTreeMap, VecDeque},
    time::{Duration, Instant},
};

use flakesift_core::{plan::Cut, policy::Limits};
use flakesift_proto::{
    millis,
    v1::JobSpec,
    worker::{GetJobResponse, LeaseRequest, Task, complete_request::Ending},
};
use tokio::sync::{mpsc, oneshot::Sender as Reply};

use crate::{
    Error, Started,
    job::Job,
    leases::{GivenUp, Leases, Work},
    store::{JobId, Store},
};

/// How often budgets and leases are checked, and progress is published.
const TICK: Duration = Duration::from_millis(100);
const LONG_POLL: Duration = Duration::from_secs(20);
/// Results that arrive within this time share one write to the disk.
const COMMIT_DELAY: Duration = Duration::from_millis(50);
const BATCH: usize = 256;

pub enum Message {
    Submit(Box<JobSpec>, Reply<Result<Started, Error>>),
    Resume(JobId, Limits, Reply<Result<Started, Error>>),
    Interrupt(JobId, Reply<()>),
    Lease(LeaseRequest, Reply<Option<Task>>),
    Describe(JobId, Reply<Option<GetJobResponse>>),
    Renew(Vec<u64>, Reply<Vec<u64>>),
    Complete { attempt: u64, fingerprint: String, ending: Box<Ending>, reply: Reply<()> },
}

struct IdleSlot {
    request: LeaseRequest,
    since: Duration,
    reply: Reply<Option<Task>>,
}

pub struct Engine {
    store: Store,
    program: String,
    began: Instant,
    jobs: BTreeMap<JobId, Job>,
    leases: Leases,
    idle: VecDeque<IdleSlot>,
    /// Sent once the results that they answer are on the disk.
    acknowledgements: Vec<Reply<()>>,
}

/// A caller that has gone needs no answer.
fn answer<T>(reply: Reply<T>, value: T) {
    reply.send(value).ok();
}

impl Engine {
    pub fn new(store: Store, program: String) -> Self {
        let (jobs, leases, idle, acknowledgements) = Default::default();
        Self { store, program, began: Instant::now(), jobs, leases, idle, acknowledgements }
    }

    pub async fn run(mut self, mut inbox: mpsc::Receiver<Message>) {
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let mut batch = Vec::new();
        let mut commit_at = None;
        loop {
            let commit = async {
                tokio::time::sleep_until(commit_at?).await;
                Some(())
            };
            tokio::select! {
                received = inbox.recv_many(&mut batch, BATCH) => if received == 0 { return self.commit() },
                _ = ticks.tick() => self.tick(),
                Some(()) = commit => {
                    self.commit();
                    commit_at = None;
                }
            }
            batch.drain(..).for_each(|message| self.handle(message));
            self.end_jobs();
            self.dispatch();
            if !self.acknowledgements.is_empty() {
                commit_at.get_or_insert_with(|| tokio::time::Instant::now() + COMMIT_DELAY);
            }
        }
    }

    fn commit(&mut self) {
        self.jobs.values_mut().for_each(|job| job.save(&self.store));
        self.acknowledgements.drain(..).for_each(|reply| answer(reply, ()));
    }

    fn now(&self) -> Duration {
        self.began.elapsed()
    }

    fn handle(&mut self, message: Message) {
        let now = self.now();
        match message {
            Message::Submit(spec, reply) => answer(reply, Job::create(&self.store, *spec).map(|job| self.admit(job))),
            Message::Resume(id, limits, reply) => {
                answer(reply, Job::resume(&self.store, id, limits).map(|job| self.admit(job)))
            }
            Message::Interrupt(id, reply) => {
                self.cut(id, Cut::Interrupted);
                answer(reply, ());
            }
            Message::Lease(request, reply) => self.idle.push_back(IdleSlot { request, since: now, reply }),
            Message::Describe(id, reply) => answer(reply, self.jobs.get(&id).map(Job::describe)),
            Message::Renew(mut attempts, reply) => {
                attempts.retain(|&attempt| !self.leases.renew(attempt, now));
                answer(reply, attempts);
            }
            Message::Complete { attempt, fingerprint, ending, reply } => {
                self.complete(attempt, fingerprint, *ending);
                self.acknowledgements.push(reply);
            }
        }
    }

    fn admit(&mut self, job: Job) -> Started {
        let started = job.follow();
        self.jobs.insert(started.id, job);
        started
    }

    fn cut(&mut self, id: JobId, cut: Cut) {
        if let Some(job) = self.jobs.get_mut(&id) {
            job.cut_short(cut);
        }
    }

    fn complete(&mut self, attempt: u64, fingerprint: String, ending: Ending) {
        let now = self.now();
        let Some(lease) = self.leases.end(attempt) else { return };
        let Some(job) = self.jobs.get_mut(&lease.work.job) else { return };
        let fault = match (ending, &lease.work.run) {
            (Ending::Listing(listing), None) => return job.take_listing(&self.store, listing),
            (Ending::Refusal(reason), _) => return job.cut_short(Cut::Error(reason)),
            (Ending::Result(result), Some(run)) => {
                match job.take_result(&run.spec, result, lease.worker, fingerprint, now) {
                    Ok(()) => return,
                    Err(error) => error.to_string(),
                }
            }
            (Ending::Fault(fault), _) => fault,
            (Ending::Listing(_) | Ending::Result(_), _) => {
                "the worker answered another task than it was given".to_owned()
            }
        };
        tracing::warn!(job = %lease.work.job, attempt, fault, "a run did not take place");
        if let Err(GivenUp { job, reason }) = self.leases.retry(lease.work, &fault) {
            self.cut(job, Cut::Error(reason));
        }
    }

    fn tick(&mut self) {
        let now = self.now();
        for GivenUp { job, reason } in self.leases.expire(now) {
            self.cut(job, Cut::Error(reason));
        }
        while self.idle.front().is_some_and(|slot| slot.since + LONG_POLL <= now) {
            self.idle.pop_front().into_iter().for_each(|slot| answer(slot.reply, None));
        }
        self.jobs.values_mut().for_each(|job| job.publish_progress(&self.store, &self.program));
    }

    fn end_jobs(&mut self) {
        let now = self.now();
        self.jobs.retain(|&id, job| {
            let Some(cut) = job.ending(now) else { return true };
            job.end(&self.store, &self.program, &cut);
            self.leases.forget(id);
            false
        });
    }

    fn dispatch(&mut self) {
        let now = self.now();
        let slots = (self.idle.len() + self.leases.count()) as u32;
        // The newest first: a slot that has just ended a probe has the best chance of a fork for the next.
        while let Some(free) = self.idle.iter().rposition(|slot| !self.leases.is_held(slot.request.after_attempt)) {
            let from_jobs = || self.jobs.values_mut().find_map(|job| job.next_work(now, slots));
            let Some(work) = self.leases.next_retry().or_else(from_jobs) else { return };
            let Some(slot) = self.idle.remove(free) else { return };
            let Work { job, run, .. } = work.clone();
            let attempt = self.leases.grant(work, slot.request.worker, now);
            let task = Task {
                attempt,
                job: job.to_string(),
                timeout_millis: run.as_ref().map_or(0, |run| millis(run.timeout)),
                run: run.map(|run| (&run.spec).into()),
            };
            if slot.reply.send(Some(task)).is_err() {
                self.leases.take_back(attempt);
            }
        }
    }
}
