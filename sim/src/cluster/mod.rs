//! Jobs on a model cluster: the scheduler that ships, a store, and workers on a network that fails.

mod faults;
mod machine;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use flakesift_core::{policy::Policy, report::Report, run::RunRecord, select::Selection, worker::Labels};
use flakesift_planner::{
    Planner,
    scheduler::{AttemptEnd, Counted, JobId, Scheduler, Totals, WorkerId},
};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use self::machine::Worker;
use crate::model::Model;

pub use self::{faults::Fault, machine::Machine};

const STEP: Duration = Duration::from_millis(100);
const LEASE: Duration = Duration::from_secs(6);
const LONGEST_SIMULATION: Duration = Duration::from_secs(20_000);

#[derive(Clone, Debug, Default)]
pub struct Cluster {
    pub seed: u64,
    pub policy: Policy,
    /// They are submitted together.
    pub jobs: Vec<(Model, Labels)>,
    pub machines: Vec<Machine>,
    /// By rising time.
    pub faults: Vec<(Duration, Fault)>,
    /// The chance that a request or an answer is lost, and that a result is sent again.
    pub loss: f64,
}

/// What the store holds of a job.
#[derive(Default)]
pub struct Stored {
    is_listed: bool,
    pub matrix: Vec<RunRecord>,
    pub report: Option<Report>,
}

pub struct Ended {
    pub jobs: Vec<Stored>,
    /// The results that a worker was told are durable, and that were not dropped as late.
    pub acknowledged: Vec<(usize, RunRecord)>,
    /// Of each coordinator.
    pub totals: Vec<Totals>,
}

/// What a crash loses.
struct Coordinator {
    /// A reply goes to a worker's index in the cluster, its id and a slot.
    scheduler: Scheduler<(usize, WorkerId, usize)>,
    unsaved: Vec<(usize, RunRecord)>,
    unanswered: Vec<(usize, u64)>,
}

struct World<'a> {
    cluster: &'a Cluster,
    chance: ChaCha8Rng,
    now: Duration,
    coordinator: Option<Coordinator>,
    restart_at: Duration,
    workers: Vec<Worker>,
    ended: Ended,
}

impl Cluster {
    pub fn run(&self) -> Result<Ended> {
        let mut chance = ChaCha8Rng::seed_from_u64(self.seed);
        let workers = self.machines.iter().map(|machine| Worker::start(machine, &mut chance)).collect();
        let ended = Ended {
            jobs: self.jobs.iter().map(|_| Stored::default()).collect(),
            acknowledged: Vec::new(),
            totals: Vec::new(),
        };
        let mut world = World {
            cluster: self,
            chance,
            now: Duration::ZERO,
            coordinator: None,
            restart_at: Duration::ZERO,
            workers,
            ended,
        };
        let mut faults = self.faults.iter().peekable();
        while world.ended.jobs.iter().any(|job| job.report.is_none()) {
            ensure!(world.now < LONGEST_SIMULATION, "the cluster is stuck");
            world.now += STEP;
            while let Some((_, fault)) = faults.next_if(|(at, _)| *at <= world.now) {
                world.suffer(*fault);
            }
            if world.coordinator.is_none() && world.now >= world.restart_at {
                world.restart()?;
            }
            (0..world.workers.len()).try_for_each(|worker| world.step_worker(worker))?;
            world.step_coordinator()?;
        }
        world.crash();
        Ok(world.ended)
    }

    fn planner(&self, job: usize) -> Result<Planner> {
        Ok(Planner::new(Selection::default().apply(self.jobs[job].0.suite()?)?, self.policy.clone(), self.seed))
    }
}

impl World<'_> {
    fn is_lost(&mut self) -> bool {
        self.chance.random_bool(self.cluster.loss)
    }

    fn crash(&mut self) {
        self.ended.totals.extend(self.coordinator.take().map(|coordinator| coordinator.scheduler.totals()));
        self.workers.iter_mut().for_each(Worker::lose_calls);
    }

    fn restart(&mut self) -> Result<()> {
        let mut scheduler = Scheduler::new(LEASE, self.now.as_micros() as u64);
        for (job, stored) in self.ended.jobs.iter().enumerate().filter(|(_, stored)| stored.report.is_none()) {
            let mut planner = stored.is_listed.then(|| self.cluster.planner(job)).transpose()?;
            planner
                .iter_mut()
                .try_for_each(|planner| stored.matrix.iter().try_for_each(|record| planner.record(record)))?;
            let elapsed = stored.matrix.last().map_or(Duration::ZERO, |last| last.finished_at);
            scheduler.admit(JobId(job as u64), self.cluster.jobs[job].1.clone(), planner, elapsed);
        }
        self.coordinator = Some(Coordinator { scheduler, unsaved: Vec::new(), unanswered: Vec::new() });
        Ok(())
    }

    fn complete(&mut self, worker: usize, attempt: u64, ending: AttemptEnd) -> Result<()> {
        let coordinator = self.coordinator.as_mut().context("there is no coordinator")?;
        match coordinator.scheduler.complete(self.workers[worker].id, attempt, ending, self.now) {
            Counted::Listing(job) => {
                self.ended.jobs[job.0 as usize].is_listed = true;
                coordinator.scheduler.plan(job, self.cluster.planner(job.0 as usize)?);
            }
            Counted::Run(job, record) => coordinator.unsaved.push((job.0 as usize, *record)),
            Counted::Fault(..) | Counted::Dropped => {}
        }
        coordinator.unanswered.push((worker, attempt));
        Ok(())
    }

    fn step_coordinator(&mut self) -> Result<()> {
        let Some(mut coordinator) = self.coordinator.take() else { return Ok(()) };
        for (worker, _, slot) in coordinator.scheduler.tick(self.now) {
            self.workers[worker].ask_again(slot);
        }
        let ended = coordinator.scheduler.take_ended(self.now);
        if !ended.is_empty() || self.chance.random_bool(0.5) {
            for (job, record) in coordinator.unsaved.drain(..) {
                self.ended.jobs[job].matrix.push(record.clone());
                self.ended.acknowledged.push((job, record));
            }
            for (worker, attempt) in coordinator.unanswered.drain(..) {
                let is_heard = !self.is_lost();
                self.workers[worker].answered(attempt, is_heard);
            }
        }
        for ended in ended {
            let (id, policy) = (ended.job.to_string(), &self.cluster.policy);
            let mut report = match ended.planner {
                Some(planner) => planner.verdicts().report(&id, &ended.reason, &[], &mut |_, _| Default::default()),
                None => Report {
                    errors: vec![format!("{:?}", ended.reason)],
                    ..Report::empty(id, ended.reason.job_state(), None, policy)
                },
            };
            report.notes.extend(ended.notes);
            self.ended.jobs[ended.job.0 as usize].report = Some(report);
        }
        for ((worker, id, slot), task) in coordinator.scheduler.assign(self.now) {
            if self.workers[worker].id == id {
                self.deliver(worker, slot, &task)?;
            }
        }
        self.coordinator = Some(coordinator);
        Ok(())
    }
}
