//! The planner: takes a job's run records, and says what to run next and what has been shown.
//!
//! Its conclusions depend only on the records and their order. What is running, and the time, affect only which run
//! is offered next.

mod baseline;
mod causes;
mod chronicle;
mod draws;
mod expenses;
pub(crate) mod finished;
mod focus;
mod isolation;
pub(crate) mod lab;
pub(crate) mod ledger;
mod measuring;
pub(crate) mod needs;
mod pictures;
mod schedule;
mod shards;
mod stopped_writes;
mod timing;
mod verdicts;

use std::{collections::HashSet, rc::Rc, time::Duration};

pub use chronicle::Chronicler;
use futures::executor::LocalPool;
pub use timing::FIRST_TIMEOUT;
pub use verdicts::{Cut, ReplayCommand};

use self::{
    expenses::Expenses,
    finished::{Origin, Run},
    lab::Lab,
    schedule::Schedule,
};
use crate::{
    investigate,
    outcome::{Mode, Status},
    policy::Policy,
    report::counted,
    run::{Company, InvalidRun, Launch, Purpose, RunRecord, RunSpec, Twist},
    select::Question,
    suite::{Suite, TestIx},
};

/// A run to start now.
#[derive(Clone, Debug)]
pub struct Dispatch {
    pub spec: RunSpec,
    /// For each test.
    pub timeout: Duration,
    /// How long it should take, once its tests have been measured.
    pub(crate) expected: Option<Duration>,
    pub(crate) placement: Placement,
}

/// The workers that a run should go to, by name. If there are none of those, it goes to any.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) enum Placement {
    #[default]
    Anywhere,
    On(Vec<String>),
    Off(Vec<String>),
}

impl Placement {
    pub fn allows(&self, worker: &str) -> bool {
        match self {
            Self::Anywhere => true,
            Self::On(workers) => workers.iter().any(|name| name == worker),
            Self::Off(workers) => workers.iter().all(|name| name != worker),
        }
    }
}

/// News for whoever watches a job.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Finding {
    /// The test has a verdict other than non-flaky.
    Concluded(TestIx),
    /// A search has ended with this context, which is yet to be confirmed.
    Suspected {
        test: TestIx,
        context: String,
    },
    Note(String),
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Progress {
    pub targets: u32,
    pub runs: u64,
    pub rounds: u32,
    pub rounds_left: u32,
    pub isolated_left: u32,
    /// Runs that are known to be needed and have not started.
    pub runs_waiting: u32,
    pub investigating: u32,
    pub concluded: u32,
    /// The work that is left, for one slot. Unknown until the baseline ends, or without one a first run.
    pub seconds_left: Option<f64>,
    /// Rounds are made one at a time, so more slots would not help.
    pub serial: bool,
}

pub struct Planner {
    lab: Lab,
    experiments: LocalPool,
    schedule: Schedule,
    slots: u32,
    running: HashSet<RunSpec>,
    expenses: Expenses,
    origins: HashSet<Rc<Origin>>,
}

impl Planner {
    /// The policy must have passed [`Policy::check`].
    pub fn new(question: Question, policy: Policy, seed: u64) -> Self {
        let experiments = LocalPool::new();
        let lab = Lab::new(question, policy, seed, experiments.spawner());
        match lab.job.policy.only_measures {
            _ if lab.job.targets.is_empty() => {}
            true => lab.spawn(measuring::measure(lab.clone())),
            false => {
                lab.spawn(baseline::establish(lab.clone()));
                investigate::look_for_causes(&lab);
            }
        }
        let schedule = Schedule::new(&lab.job);
        let mut planner = Self {
            lab,
            experiments,
            schedule,
            slots: 1,
            running: HashSet::new(),
            expenses: Expenses::default(),
            origins: HashSet::new(),
        };
        planner.advance();
        planner
    }

    pub fn suite(&self) -> &Suite {
        self.lab.suite()
    }

    /// How many runs can go on at once. With more than there are rounds left, rounds are split into shards.
    pub fn set_slots(&mut self, slots: u32) {
        self.slots = slots;
    }

    /// The next run to start, if there is one that can start now. It counts as running until it is recorded.
    pub fn next(&mut self, elapsed: Duration) -> Option<Dispatch> {
        if self.out_of_time(elapsed) || self.running.iter().any(|spec| spec.company != Company::Any) {
            return None;
        }
        let spec = self.propose().filter(|spec| spec.company == Company::Any || self.running.is_empty())?;
        if !self.affords(spec.company.processes()) {
            return None;
        }
        self.schedule.started(&spec);
        self.running.insert(spec.clone());
        let (job, state) = (&self.lab.job, self.lab.state());
        let tests = job.tests(&spec.order);
        let measured =
            || state.timing.timeout(&tests, spec.mode).max(timing::beyond(job.suite.abilities().own_timeout));
        let timeout = job.policy.test_timeout.unwrap_or_else(measured);
        Some(Dispatch {
            timeout: timeout.saturating_mul(spec.twist.as_ref().map_or(1, Twist::slowdown)),
            expected: state.timing.expected(&tests).filter(|_| spec.twist.is_none()),
            placement: state.placements.get(&spec).cloned().unwrap_or_default(),
            spec,
        })
    }

    /// "test_a", or "40 tests, from test_a to test_z".
    pub(crate) fn describe(&self, spec: &RunSpec) -> String {
        let id = |test: &TestIx| self.suite().id(*test);
        match &self.lab.job.tests(&spec.order)[..] {
            tests @ [first, .., last] => {
                format!("{}, from {} to {}", counted(tests.len(), "test"), id(first), id(last))
            }
            tests => tests.iter().map(id).collect(),
        }
    }

    /// The tests of the report, in their original order.
    pub fn judged(&self) -> Vec<TestIx> {
        let (job, state) = (&self.lab.job, self.lab.state());
        job.targets.iter().copied().filter(|&test| !(job.policy.only_measures || state.only_watches(test))).collect()
    }

    /// Takes the next row of the matrix. To resume a job, give a new planner its rows in their order.
    pub fn record(&mut self, record: &RunRecord) -> Result<(), InvalidRun> {
        let job = self.lab.job.clone();
        record.check(&job.suite, job.seed)?;
        let origin = Origin { worker: record.worker.clone(), environment: record.fingerprint.clone() };
        let origin = self.origins.get(&origin).cloned().unwrap_or_else(|| Rc::new(origin));
        self.origins.insert(origin.clone());
        let run = Rc::new(Run::new(self.expenses.records(), record, origin, &job));
        self.running.remove(&run.spec);
        let is_remainder = self.expenses.add(record);
        let mut state = self.lab.state_mut();
        if run.spec.twist.is_none() {
            state.timing.add(&run, &record.result, is_remainder);
        }
        let exceptions = &record.result.exceptions;
        state.stopped_write = state.stopped_write.take().or_else(|| record.result.stopped_writes.first().cloned());
        match run.spec.purpose {
            Purpose::Baseline { .. } => drop(state.held.insert(run.number, exceptions.clone())),
            // The project's own plugins order a plain run, and a crowd is there to provoke failures.
            _ if matches!(run.spec.launch, Launch::Plain { .. }) || matches!(run.spec.company, Company::Crowd(_)) => {}
            _ if run.spec.isolation != state.isolation() || run.spec.twist.is_some() => {}
            Purpose::Experiment { .. } if run.forked => {}
            _ => state.enter(&run, exceptions, &job.suite),
        }
        let mut is_part_of_round = false;
        if matches!(run.spec.mode, Mode::Original | Mode::Shuffled) {
            let is_scheduled = matches!(run.spec.purpose, Purpose::Round { .. } | Purpose::Focus { .. });
            let remainder = run.remainder(&job.suite).filter(|_| is_scheduled);
            is_part_of_round = !self.schedule.finished(&run, remainder.is_some());
            if let Some(remainder) = remainder {
                state.request(remainder);
            }
        }
        // The one isolated pass of a healthy test was counted on already, and there are many of those.
        let expected = matches!(run.spec.purpose, Purpose::Alone { serial: 0, .. }) && run.statuses == [Status::Passed];
        if !state.notable.is_empty() || (run.spec.mode != Mode::Probe && !(expected && job.has_rounds())) {
            // Working out the needs takes a pass over the suite, which is too much for every shard.
            state.needs_changed |= !is_part_of_round || self.running.is_empty();
            state.announce();
        }
        if run.spec.mode == Mode::Isolated {
            isolation::reconsider(&self.lab, &mut state);
        }
        investigate::collect_snapshots(&self.lab, &mut state, record);
        state.answer(&run);
        drop(state);
        self.advance();
        Ok(())
    }

    /// Why the job is over, if it is. Runs still going then can be abandoned.
    pub fn ending(&mut self, elapsed: Duration) -> Option<Cut> {
        if let Some(error) = self.expenses.stalled() {
            return Some(Cut::Error(error));
        }
        if self.running.is_empty() {
            match self.propose() {
                None => return Some(Cut::None),
                Some(spec) if !self.affords(spec.company.processes()) => return Some(Cut::MaxRuns),
                Some(_) => {}
            }
        }
        self.out_of_time(elapsed).then_some(Cut::Budget)
    }

    pub fn take_findings(&mut self) -> Vec<Finding> {
        std::mem::take(&mut self.lab.state_mut().findings)
    }

    pub fn progress(&mut self) -> Progress {
        let job = &self.lab.job;
        let mut state = self.lab.state_mut();
        self.schedule.refresh(job, &mut state);
        let isolated = |&test: &TestIx| match needs::need(job, &state, test) {
            Some(need) if need.mode == Mode::Isolated => need.outcomes,
            _ => u32::from(needs::awaits_isolation(&state, test)),
        };
        let isolated_left = job.targets.iter().map(isolated).fold(0, u32::saturating_add);
        let rounds_left = self.schedule.rounds_left();
        let seconds_left = state.setting.filter(|_| self.expenses.runs() > 0).map(|_| {
            self.schedule.seconds_left(job, &state.timing)
                + state.timing.alone_seconds(job, self.lab.can_fork(&state)) * f64::from(isolated_left)
                + state.timing.probe_seconds() * state.open_requests() as f64
        });
        Progress {
            targets: job.targets.iter().filter(|&&test| !state.only_watches(test)).count() as u32,
            runs: self.expenses.runs(),
            rounds: self.expenses.rounds(),
            rounds_left,
            isolated_left,
            runs_waiting: (self.schedule.runs_left().saturating_add(isolated_left))
                .saturating_add(state.open_requests() as u32)
                .saturating_sub(self.running.len() as u32),
            investigating: state.cases.values().filter(|case| case.is_open()).count() as u32,
            concluded: state.cases.values().filter(|case| case.conclusion.is_some()).count() as u32,
            seconds_left,
            serial: self.schedule.is_solo(),
        }
    }

    fn out_of_time(&self, elapsed: Duration) -> bool {
        self.lab.job.policy.limits.budget.is_some_and(|budget| elapsed >= budget)
    }

    fn affords(&self, processes: u32) -> bool {
        let started: u32 = self.running.iter().map(|spec| spec.company.processes()).sum();
        self.lab
            .job
            .policy
            .limits
            .max_runs
            .is_none_or(|most| self.expenses.runs() + u64::from(started + processes) <= most)
    }

    /// Experiments go first, so that findings come early.
    fn propose(&mut self) -> Option<RunSpec> {
        let mut state = self.lab.state_mut();
        let [request, hunt] = state.next_requests(|spec| self.running.contains(spec));
        if request.is_some() || (hunt.is_some() && self.expenses.has_room_to_provoke()) {
            return request.or(hunt);
        }
        state.setting?;
        self.schedule.refresh(&self.lab.job, &mut state);
        self.schedule.propose(&self.lab, &state, &self.running, self.slots).or(hunt)
    }

    /// Lets every experiment go as far as the records allow.
    fn advance(&mut self) {
        loop {
            self.experiments.run_until_stalled();
            if !investigate::open_cases(&self.lab) && !self.lab.state_mut().resume_yielded() {
                return;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        outcome::Failure,
        run::{Exception, RunResult},
        select::Selection,
        suite::{Abilities, ModuleIx, Test},
    };

    /// The first test fails after the last, and the second at every third run.
    fn result_of(order: &[TestIx], serial: usize) -> RunResult {
        let fails = |&(position, test): &(usize, &TestIx)| match test.0 {
            0 => order[..position].contains(&TestIx(5)),
            number => number == 1 && serial.is_multiple_of(3),
        };
        let exception = |(position, _): (usize, _)| Exception {
            position: position as u32,
            status: Status::Failed,
            failure: Failure::default(),
            in_framework: false,
        };
        let exceptions = order.iter().enumerate().filter(fails).map(exception).collect();
        RunResult { reached: order.len() as u32, exceptions, ..RunResult::default() }
    }

    #[test]
    fn a_job_is_freed_at_whatever_run_it_is_cancelled() -> Result<(), Box<dyn std::error::Error>> {
        for cancelled_at in 0..80 {
            let tests = (0..6).map(|number| Test { id: number.to_string(), module: ModuleIx(0), groups: Vec::new() });
            let suite = Suite::new(tests.collect(), vec!["module".into()], Vec::new(), Abilities::default())?;
            let mut planner = Planner::new(Selection::default().apply(suite)?, Policy::default(), 1);
            for serial in 0..cancelled_at {
                let Some(Dispatch { spec, .. }) = planner.next(Duration::ZERO) else { break };
                let (result, worker, fingerprint) =
                    (result_of(&planner.lab.job.tests(&spec.order), serial), String::new(), String::new());
                planner.record(&RunRecord { spec, result, worker, fingerprint, finished_at: Duration::ZERO })?;
            }
            let job = Rc::downgrade(&planner.lab.job);
            drop(planner);
            assert!(job.upgrade().is_none(), "after {cancelled_at} runs");
        }
        Ok(())
    }
}
