//! A model of a worker, which speaks to the scheduler as the real one does.

use std::time::Duration;

use anyhow::Result;
use flakesift_core::{
    suite::TestIx,
    worker::{Labels, Profile, RunProgress},
};
use flakesift_planner::scheduler::{AttemptEnd, FreeSlot, Task, WorkerId};
use rand::RngExt;
use rand_chacha::ChaCha8Rng;

use super::{Fault, World};
use crate::model::Rule;

const HEARTBEAT: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub struct Machine {
    pub name: String,
    pub environment: String,
    pub slots: usize,
    pub labels: Labels,
    /// Its runs take this many times as long.
    pub slowness: f64,
    /// They apply only here.
    pub rules: Vec<(u32, Rule)>,
    /// It dies in any run of this test alone.
    pub killed_by: Option<TestIx>,
    /// It cannot run any job.
    pub is_broken: bool,
}

impl Machine {
    pub fn called(name: &str, slots: usize) -> Self {
        let (labels, rules, killed_by, is_broken) = Default::default();
        Self {
            name: name.into(),
            environment: "usual".into(),
            slots,
            labels,
            slowness: 1.0,
            rules,
            killed_by,
            is_broken,
        }
    }
}

struct Running {
    attempt: u64,
    began: Duration,
    takes: Duration,
    ending: AttemptEnd,
    is_fatal: bool,
}

impl Running {
    fn progress(&self, now: Duration) -> RunProgress {
        let AttemptEnd::Ran { result, .. } = &self.ending else { return RunProgress::default() };
        let tests_ended = (f64::from(result.reached) * (now - self.began).div_duration_f64(self.takes)) as u32;
        let has_failure = result.non_passes.iter().any(|non_pass| non_pass.position < tests_ended);
        RunProgress { tests_ended, has_failure, in_test: Duration::ZERO }
    }
}

#[derive(Default)]
struct Slot {
    after_attempt: u64,
    is_waiting: bool,
    running: Option<Running>,
}

struct Undelivered {
    attempt: u64,
    ending: AttemptEnd,
    is_sent: bool,
}

pub(super) struct Worker {
    pub id: WorkerId,
    pub frozen_until: Duration,
    pub cut_until: Duration,
    pub has_hiccup: bool,
    has_joined: bool,
    next_heartbeat: Duration,
    slots: Vec<Slot>,
    results: Vec<Undelivered>,
}

impl Worker {
    pub fn start(machine: &Machine, chance: &mut ChaCha8Rng) -> Self {
        let (frozen_until, cut_until, has_hiccup, has_joined, next_heartbeat, results) = Default::default();
        let slots = (0..machine.slots).map(|_| Slot::default()).collect();
        Self {
            id: WorkerId(chance.random()),
            frozen_until,
            cut_until,
            has_hiccup,
            has_joined,
            next_heartbeat,
            slots,
            results,
        }
    }

    pub fn lose_calls(&mut self) {
        self.slots.iter_mut().for_each(|slot| slot.is_waiting = false);
        self.results.iter_mut().for_each(|result| result.is_sent = false);
    }

    pub fn ask_again(&mut self, slot: usize) {
        self.slots[slot].is_waiting = false;
    }

    pub fn answered(&mut self, attempt: u64, is_heard: bool) {
        self.results.retain_mut(|result| {
            result.is_sent &= result.attempt != attempt;
            !(is_heard && result.attempt == attempt)
        });
    }

    fn abandon(&mut self, is_unwanted: impl Fn(u64) -> bool) {
        self.slots.iter_mut().for_each(|slot| drop(slot.running.take_if(|running| is_unwanted(running.attempt))));
    }
}

impl World<'_> {
    pub(super) fn step_worker(&mut self, at: usize) -> Result<()> {
        let (now, worker) = (self.now, &mut self.workers[at]);
        if now < worker.frozen_until {
            return Ok(());
        }
        let ended = worker
            .slots
            .iter_mut()
            .filter_map(|slot| slot.running.take_if(|running| running.began + running.takes <= now));
        for Running { attempt, ending, is_fatal, .. } in ended.collect::<Vec<_>>() {
            if is_fatal {
                self.suffer(Fault::KillWorker(at));
                return Ok(());
            }
            self.workers[at].results.push(Undelivered { attempt, ending, is_sent: false });
        }
        if now < self.workers[at].cut_until || self.coordinator.is_none() || self.is_lost() {
            self.workers[at].lose_calls();
            return Ok(());
        }
        self.keep_in_touch(at);
        let unsent = self.workers[at].results.iter_mut().filter_map(|result| {
            (!std::mem::replace(&mut result.is_sent, true)).then(|| (result.attempt, result.ending.clone()))
        });
        unsent.collect::<Vec<_>>().into_iter().try_for_each(|(attempt, ending)| self.complete(at, attempt, ending))?;

        let (Some(coordinator), worker) = (&mut self.coordinator, &mut self.workers[at]) else { return Ok(()) };
        for (number, slot) in
            worker.slots.iter_mut().enumerate().filter(|(_, slot)| slot.running.is_none() && !slot.is_waiting)
        {
            let free = FreeSlot { worker: worker.id, slot: number as u32, after_attempt: slot.after_attempt };
            slot.is_waiting = coordinator.scheduler.offer(free, (at, worker.id, number), now).is_ok();
        }
        Ok(())
    }

    fn keep_in_touch(&mut self, at: usize) {
        let (now, machine, worker) = (self.now, &self.cluster.machines[at], &mut self.workers[at]);
        let Some(coordinator) = self.coordinator.as_mut().filter(|_| now >= worker.next_heartbeat) else { return };
        if !worker.has_joined {
            let profile = Profile {
                name: machine.name.clone(),
                slots: machine.slots as u32,
                labels: machine.labels.clone(),
                ..Profile::default()
            };
            worker.has_joined = coordinator.scheduler.join(worker.id, profile, now);
        }
        let running =
            worker.slots.iter().flat_map(|slot| &slot.running).map(|running| (running.attempt, running.progress(now)));
        let holds: Vec<_> =
            running.chain(worker.results.iter().map(|result| (result.attempt, RunProgress::default()))).collect();
        if let Ok(orders) = coordinator.scheduler.heartbeat(worker.id, &holds, false, now) {
            worker.abandon(|attempt| orders.unwanted.contains(&attempt));
            worker.next_heartbeat = now + HEARTBEAT;
        } else {
            worker.abandon(|_| true);
            worker.lose_calls();
            worker.has_joined = false;
        }
    }

    pub(super) fn deliver(&mut self, at: usize, slot: usize, task: &Task) -> Result<()> {
        let is_lost = self.is_lost() || self.now < self.workers[at].cut_until;
        let (machine, worker) = (&self.cluster.machines[at], &mut self.workers[at]);
        if !std::mem::take(&mut worker.slots[slot].is_waiting) || is_lost {
            return Ok(());
        }
        let (mut takes, mut is_fatal) = (super::STEP, false);
        let ending = match &task.run {
            _ if machine.is_broken => AttemptEnd::Refusal("it has no toolchain".into()),
            _ if std::mem::take(&mut worker.has_hiccup) => AttemptEnd::Fault("a hiccup".into()),
            None => AttemptEnd::Listed,
            Some(run) => {
                let shared = self.cluster.jobs[task.job.0 as usize].0.clone();
                let model = machine.rules.iter().fold(shared, |model, (test, rule)| model.with(*test, rule.clone()));
                let suite = model.suite()?;
                let asked = run.spec.order.tests(&suite, self.cluster.seed);
                let mut result = model.execute(&suite, &run.spec, &asked, false, &mut self.chance);
                result.wall = result.wall.mul_f64(machine.slowness);
                (takes, is_fatal) = (result.wall, machine.killed_by.is_some_and(|killer| asked == [killer]));
                AttemptEnd::Ran { result, fingerprint: machine.environment.clone() }
            }
        };
        let running = Some(Running { attempt: task.attempt, began: self.now, takes, ending, is_fatal });
        worker.slots[slot] = Slot { after_attempt: task.attempt, is_waiting: false, running };
        Ok(())
    }
}
