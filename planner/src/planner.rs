//! The planner of one job, which joins the layers below it.

use std::{cell::RefCell, collections::HashSet, rc::Rc, time::Duration};

use flakesift_core::{
    outcome::{Mode, Status},
    policy::{Limits, Policy},
    report::counted,
    run::{InvalidRun, Launch, Parallelism, Purpose, RunRecord, RunSpec, Variation},
    select::SelectedSuite,
    suite::{Suite, TestIx},
};
use futures::executor::LocalPool;

use crate::{
    evidence::{Amendment, Evidence, job::JobDefinition, timing},
    experiments::{
        self,
        toolkit::{
            findings::{Findings, JobEvent},
            handle::Handle,
            view::View,
        },
    },
    rounds::{
        isolation,
        needs::{self, STOPPING_RULE},
        schedule::Schedule,
        sharing::Allowance,
    },
    runtime::{Placement, Runtime},
    verdicts::{JobEnd, Verdicts},
};

/// A search, a comparison of seven pairs, and the trials of the printed command.
const PROBES_OF_A_FAILURE: usize = 20;
/// The comparisons that end without an effect, and the search for a cause.
const PROBES_OF_A_FLAKE: usize = 100;

/// The runs that the verdicts are yet to get, without any experiment.
struct ScoredWork {
    runs: u32,
    isolated: u32,
    native: u32,
    /// On one slot.
    seconds: f64,
}

/// A run to start now.
#[derive(Clone, Debug)]
pub struct Dispatch {
    pub spec: RunSpec,
    /// For each test.
    pub timeout: Duration,
    /// For a native run: how long it may go without a word of any test.
    pub silence: Option<Duration>,
    /// How long it should take, once its tests have been measured.
    pub(crate) expected: Option<Duration>,
    pub(crate) placement: Placement,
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

/// Says what a job should run next, and what its runs have shown.
///
/// Call [`Self::next`] for each free slot, [`Self::record`] with each result, and [`Self::ending`] after either.
/// [`Self::verdicts`] can be read at any time. They depend only on the records and their order: what is running, and the
/// time, affect only which run is offered next.
pub struct Planner {
    evidence: Rc<RefCell<Evidence>>,
    findings: Rc<RefCell<Findings>>,
    runtime: Runtime,
    handle: Handle,
    experiments: LocalPool,
    schedule: Schedule,
    /// The count of the experiments' changes that the schedule has seen. `None` if a run has changed more since.
    refreshed_at: Option<u64>,
    slots: u32,
    running: HashSet<RunSpec>,
}

impl Planner {
    /// The policy must have passed [`Policy::check`].
    pub fn new(selected: SelectedSuite, policy: Policy, seed: u64) -> Self {
        let ((job, notes), experiments) = (JobDefinition::new(selected, policy, seed), LocalPool::new());
        let (evidence, findings) = (Rc::new(RefCell::new(Evidence::new(&job))), Rc::default());
        let (schedule, runtime) = (Schedule::new(&job), Runtime::new(experiments.spawner()));
        let handle = Handle::new(job, runtime.clone(), evidence.clone(), Rc::clone(&findings), STOPPING_RULE);
        notes.into_iter().for_each(|note| handle.tell(JobEvent::Note(note)));
        experiments::start(&handle);
        let (refreshed_at, slots, running) = (None, 1, HashSet::new());
        let mut planner =
            Self { evidence, findings, runtime, handle, experiments, schedule, refreshed_at, slots, running };
        planner.advance();
        planner
    }

    pub fn verdicts(&self) -> Verdicts<'_> {
        Verdicts { view: self.handle.view(), schedule: &self.schedule }
    }

    pub fn suite(&self) -> &Suite {
        self.handle.suite()
    }

    /// How many runs can go on at once. With more than there are rounds left, rounds are split into shards.
    pub fn set_slots(&mut self, slots: u32) {
        self.slots = slots;
    }

    /// The next run to start, if there is one that can start now. It counts as running until it is recorded.
    pub fn next(&mut self, elapsed: Duration) -> Option<Dispatch> {
        if self.out_of_time(elapsed) || self.running.iter().any(|spec| spec.parallelism != Parallelism::Any) {
            return None;
        }
        let spec =
            self.propose(elapsed).filter(|spec| spec.parallelism == Parallelism::Any || self.running.is_empty())?;
        if !self.affords(spec.parallelism.processes()) {
            return None;
        }
        self.schedule.started(&spec);
        self.running.insert(spec.clone());
        let (job, view) = (&self.handle.job, self.handle.view());
        let tests = job.tests(&spec.order);
        let measured = || view.timing.timeout(&tests, spec.mode).max(timing::beyond(job.suite.abilities().own_timeout));
        let timeout = job.policy.test_timeout.unwrap_or_else(measured);
        let slowdown = spec.variation.as_ref().map_or(1, Variation::slowdown);
        let silence = || view.timing.native_silence().max(timeout.saturating_mul(2)).saturating_mul(slowdown);
        Some(Dispatch {
            timeout: timeout.saturating_mul(slowdown),
            silence: (spec.launch == Launch::Native).then(silence),
            expected: view.timing.expected(&tests).filter(|_| spec.variation.is_none() && spec.mode != Mode::Native),
            placement: self.runtime.placement(&spec),
            spec,
        })
    }

    /// "test_a", or "40 tests, from test_a to test_z".
    pub(crate) fn describe(&self, spec: &RunSpec) -> String {
        let id = |test: &TestIx| self.suite().id(*test);
        match &self.handle.job.tests(&spec.order)[..] {
            tests @ [first, .., last] => {
                format!("{}, from {} to {}", counted(tests.len(), "test"), id(first), id(last))
            }
            tests => tests.iter().map(id).collect(),
        }
    }

    /// Takes the next row of the matrix. To resume a job, give a new planner its rows in their order.
    pub fn record(&mut self, record: &RunRecord) -> Result<(), InvalidRun> {
        let job = self.handle.job.clone();
        record.check(&job.suite, job.seed)?;
        let run = self.evidence.borrow_mut().record(&job, record);
        self.running.remove(&run.spec);
        let mut is_part_of_round = false;
        if matches!(run.spec.mode, Mode::Original | Mode::Shuffled) {
            let is_scheduled = matches!(run.spec.purpose, Purpose::Round { .. } | Purpose::Focus { .. });
            let remainder = run.remainder(&job.suite).filter(|_| is_scheduled);
            is_part_of_round = !self.schedule.finished(&run, remainder.is_some());
            if let Some(remainder) = remainder {
                drop(self.runtime.request(remainder, Placement::Anywhere));
            }
        }
        // The one isolated pass of a healthy test was counted on already, and there are many of those.
        let expected = matches!(run.spec.purpose, Purpose::Alone { serial: 0, .. }) && run.statuses == [Status::Passed];
        let has_leads = self.handle.view().with_new_outcomes().next().is_some();
        if has_leads || (run.spec.mode != Mode::Probe && !(expected && job.has_rounds())) {
            // Working out the needs takes a pass over the suite, which is too much for every shard.
            self.refreshed_at.take_if(|_| !is_part_of_round || self.running.is_empty());
            self.runtime.wake();
        }
        if run.spec.mode == Mode::Isolated {
            reconsider_isolation(&self.handle);
        }
        self.runtime.answer(&run);
        self.advance();
        Ok(())
    }

    /// Why the job is over, if it is. Runs still going then can be abandoned.
    pub fn ending(&mut self, elapsed: Duration) -> Option<JobEnd> {
        let stalled = self.handle.view().spending.stalled();
        if let Some(error) = stalled {
            return Some(JobEnd::Error(error));
        }
        if self.running.is_empty() {
            match self.propose(elapsed) {
                None => return Some(JobEnd::Finished),
                Some(spec) if !self.affords(spec.parallelism.processes()) => return Some(JobEnd::MaxRuns),
                Some(_) => {}
            }
        }
        self.out_of_time(elapsed).then_some(JobEnd::Budget)
    }

    pub fn take_events(&mut self) -> Vec<JobEvent> {
        std::mem::take(&mut self.findings.borrow_mut().events)
    }

    pub fn progress(&mut self) -> Progress {
        self.refresh();
        let (job, view) = (&self.handle.job, self.handle.view());
        let ScoredWork { isolated: isolated_left, native, seconds, .. } = self.scored_work(&view);
        let rounds_left = self.schedule.rounds_left();
        let seconds_left = view.setup.filter(|_| view.spending.runs() > 0).map(|_| {
            let open = view.findings.by_test.iter().filter(|(_, found)| found.is_open());
            let probes = open.map(|(&test, _)| probes_left(&view, test)).sum();
            let probes = self.runtime.open_requests().saturating_sub(native as usize).max(probes);
            seconds + view.timing.probe_seconds() * probes as f64
        });
        Progress {
            targets: job.targets.iter().filter(|&&test| !view.only_watches(test)).count() as u32,
            runs: view.spending.runs(),
            rounds: view.spending.rounds(),
            rounds_left,
            isolated_left,
            runs_waiting: (self.schedule.runs_left().saturating_add(isolated_left))
                .saturating_add(self.runtime.open_requests() as u32)
                .saturating_sub(self.running.len() as u32),
            investigating: view.findings.by_test.values().filter(|found| found.is_open()).count() as u32,
            concluded: view.findings.by_test.values().filter(|found| found.conclusion.is_some()).count() as u32,
            seconds_left,
            serial: self.schedule.is_solo(),
        }
    }

    fn out_of_time(&self, elapsed: Duration) -> bool {
        self.handle.job.policy.limits.budget.is_some_and(|budget| elapsed >= budget)
    }

    fn affords(&self, processes: u32) -> bool {
        let started: u32 = self.running.iter().map(|spec| spec.parallelism.processes()).sum();
        self.handle
            .job
            .policy
            .limits
            .max_runs
            .is_none_or(|most| self.handle.view().spending.runs() + u64::from(started + processes) <= most)
    }

    /// Experiments go first, so that findings come early.
    fn propose(&mut self, elapsed: Duration) -> Option<RunSpec> {
        let [urgent, background, last] = self.runtime.next_requests(|spec| self.running.contains(spec));
        let first = urgent.clone().or(background.clone().filter(|_| self.handle.view().spending.has_room_to_provoke()));
        if first.as_ref().is_some_and(|spec| spec.mode != Mode::Probe || self.has_room_for_experiments(elapsed)) {
            return first;
        }
        self.handle.view().setup?;
        self.refresh();
        let (view, has_open_requests) = (self.handle.view(), self.runtime.open_requests() > 0);
        let scored = self.schedule.propose(&view, &self.running, self.slots, has_open_requests);
        let next = if first.is_some() { scored.or(last).or(first) } else { scored.or(background).or(last) };
        next.or_else(|| view.job.policy.deepen.then(|| self.schedule.deepen(&view)).flatten())
    }

    fn has_room_for_experiments(&mut self, elapsed: Duration) -> bool {
        let Limits { max_runs, budget } = self.handle.job.policy.limits;
        if (max_runs.is_none() && budget.is_none()) || self.handle.view().setup.is_none() {
            return true;
        }
        self.refresh();
        let (view, slots) = (self.handle.view(), f64::from(self.slots.max(1)));
        let (work, (probes, probe_seconds)) = (self.scored_work(&view), view.spending.probes());
        let of_runs = max_runs.map(|limit| Allowance {
            limit: limit as f64,
            spent: view.spending.runs() as f64 + self.running.len() as f64,
            on_experiments: probes as f64,
            needed: f64::from(work.runs),
        });
        let of_time = budget.map(|limit| Allowance {
            limit: limit.as_secs_f64(),
            spent: elapsed.as_secs_f64(),
            on_experiments: probe_seconds / slots,
            needed: work.seconds / slots,
        });
        of_runs.into_iter().chain(of_time).all(Allowance::has_room_for_experiments)
    }

    fn scored_work(&self, view: &View) -> ScoredWork {
        let job = view.job;
        let isolated = |&test: &TestIx| match needs::need(view, test) {
            Some(need) if need.mode == Mode::Isolated => need.outcomes,
            _ => u32::from(needs::awaits_isolation(view, test)),
        };
        let isolated = job.targets.iter().map(isolated).fold(0, u32::saturating_add);
        let native = view.native.wanted(job).saturating_sub(view.native.runs);
        let seconds = self.schedule.seconds_left(job, &view.timing)
            + view.timing.alone_seconds(job, view.can_fork()) * f64::from(isolated)
            + view.timing.native_seconds() * f64::from(native * self.slots.max(1));
        ScoredWork {
            runs: self.schedule.runs_left().saturating_add(isolated).saturating_add(native),
            isolated,
            native,
            seconds,
        }
    }

    fn refresh(&mut self) {
        if self.refreshed_at.replace(self.handle.changes()) != Some(self.handle.changes()) {
            self.schedule.refresh(&self.handle.view());
        }
    }

    /// Lets every experiment go as far as the records allow.
    fn advance(&mut self) {
        let mut is_set_up = self.handle.view().setup.is_some();
        self.runtime.advance(&mut self.experiments, || {
            if !is_set_up && self.handle.view().setup.is_some() {
                is_set_up = true;
                reconsider_isolation(&self.handle);
            }
            let leads = self.evidence.borrow_mut().take_leads();
            leads.iter().for_each(|lead| experiments::follow(&self.handle, lead));
        });
    }
}

/// A lead that is still open after many rounds is likely a flake, which costs more.
fn probes_left(view: &View, test: TestIx) -> usize {
    let counts = view.ledger[test].counts();
    let is_flake = counts.rounds() as usize > PROBES_OF_A_FAILURE && counts.in_rounds().is_mixed();
    let in_all = if is_flake { PROBES_OF_A_FLAKE } else { PROBES_OF_A_FAILURE };
    in_all.saturating_sub(counts.turns[Mode::Probe] as usize).max(PROBES_OF_A_FAILURE)
}

fn reconsider_isolation(handle: &Handle) {
    let reason = isolation::reason_to_stop(&handle.view());
    if let Some(note) = reason {
        handle.amend(Amendment::IsolateOnlyFailures);
        handle.tell(JobEvent::Note(note));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use flakesift_core::{
        outcome::Failure,
        run::{NonPass, RunResult},
        select::Selection,
        suite::{Abilities, ModuleIx, Test},
    };

    /// The first test fails after the last, and the second at every third run.
    fn result_of(order: &[TestIx], serial: usize) -> RunResult {
        let fails = |&(position, test): &(usize, &TestIx)| match test.0 {
            0 => order[..position].contains(&TestIx(5)),
            number => number == 1 && serial.is_multiple_of(3),
        };
        let non_pass = |(position, _): (usize, _)| NonPass {
            position: position as u32,
            status: Status::Failed,
            failure: Failure::default(),
            in_framework: false,
        };
        let non_passes = order.iter().enumerate().filter(fails).map(non_pass).collect();
        RunResult { reached: order.len() as u32, non_passes, ..RunResult::default() }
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
                    (result_of(&planner.handle.job.tests(&spec.order), serial), String::new(), String::new());
                planner.record(&RunRecord { spec, result, worker, fingerprint, finished_at: Duration::ZERO })?;
            }
            let job = Rc::downgrade(&planner.handle.job);
            drop(planner);
            assert!(job.upgrade().is_none(), "after {cancelled_at} runs");
        }
        Ok(())
    }
}
