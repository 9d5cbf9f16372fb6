//! A suite whose tests are one function, so that an experiment can be tested without the rest of the planner.

use std::{cell::RefCell, rc::Rc, time::Duration};

use flakesift_core::{
    order::Order,
    outcome::{Failure, Mode, Status},
    policy::Policy,
    random::Seeds,
    run::{Isolation, NonPass, Purpose, RunRecord, RunResult, RunSpec},
    select::Selection,
    suite::{Abilities, ModuleIx, Suite, Test, TestIx},
};
use futures::{executor::LocalPool, task::LocalSpawnExt};

use super::{handle::Handle, subject::Subject, view::StoppingRule};
use crate::{
    evidence::{
        Amendment, Evidence, Setup,
        job::JobDefinition,
        run::{Occurrence, Run},
    },
    runtime::Runtime,
};

/// One test's turn in a run.
pub(crate) struct Turn<'a> {
    pub test: u32,
    pub before: &'a [u32],
    pub spec: &'a RunSpec,
    pub worker: &'a str,
}

/// Its tests are named for their numbers, and its workers "a" and "b". Its rounds are always over.
pub(crate) struct FakeSuite {
    pub handle: Handle,
    /// It is given each result, for what a pass or a failure does not say.
    pub adjust: fn(&RunSpec, &mut RunResult),
    fails: fn(&Turn) -> bool,
    evidence: Rc<RefCell<Evidence>>,
    runtime: Runtime,
    pool: LocalPool,
}

impl FakeSuite {
    pub fn new(tests: u32, fails: fn(&Turn) -> bool) -> Self {
        Self::with(tests, Abilities::default(), Policy::default(), fails)
    }

    pub fn with(tests: u32, abilities: Abilities, policy: Policy, fails: fn(&Turn) -> bool) -> Self {
        let tests = (0..tests).map(|number| Test { id: number.to_string(), module: ModuleIx(0), groups: Vec::new() });
        let suite = Suite::new(tests.collect(), vec!["module".into()], Vec::new(), abilities).unwrap();
        let (job, pool) =
            (JobDefinition::new(Selection::default().apply(suite).unwrap(), policy, 1).0, LocalPool::new());
        let (evidence, runtime) = (Rc::new(RefCell::new(Evidence::new(&job))), Runtime::new(pool.spawner()));
        let rule = StoppingRule { needs_outcomes: |_, _| false, needs_rounds: |_, _| false };
        let handle = Handle::new(job, runtime.clone(), evidence.clone(), Rc::default(), rule);
        handle.amend(Amendment::SetUp(Setup { isolation: Isolation::default(), isolates_all: true }));
        Self { handle, adjust: |_, _| {}, fails, evidence, runtime, pool }
    }

    /// Records a round in this order, and gives the turn of its last test.
    pub fn round(&mut self, worker: &str, order: &[u32]) -> Occurrence {
        let number = self.handle.view().spending.records() as u32;
        let spec = Subject::new(&self.handle, TestIx(0)).spec(&[], Seeds { hash: number, generator: number });
        let (purpose, order) =
            (Purpose::Round { number, is_shard: false }, Order::Listed(order.iter().copied().map(TestIx).collect()));
        let run = self.execute(RunSpec { mode: Mode::Shuffled, purpose, order, ..spec }, worker);
        Occurrence { position: run.order.len() - 1, run }
    }

    /// Runs the test alone, and then gives what `experiment` returns for it.
    pub fn run<T: 'static>(&mut self, test: u32, experiment: impl AsyncFnOnce(Subject) -> T + 'static) -> T {
        let alone = self.handle.view().alone_spec(TestIx(test), 0);
        self.execute(alone, "a");
        let (handle, (sender, mut receiver)) = (self.handle.clone(), futures::channel::oneshot::channel());
        let whole = async move { drop(sender.send(experiment(Subject::prepare(&handle, TestIx(test)).await).await)) };
        self.pool.spawner().spawn_local(whole).unwrap();
        loop {
            self.evidence.borrow_mut().take_leads();
            self.runtime.advance(&mut self.pool, || {});
            let Some(spec) = self.runtime.next_requests(|_| false).into_iter().flatten().next() else {
                return receiver.try_recv().unwrap().expect("the experiment waits for what never comes");
            };
            let worker = if self.runtime.placement(&spec).allows("a") { "a" } else { "b" };
            self.execute(spec, worker);
        }
    }

    fn execute(&self, spec: RunSpec, worker: &str) -> Rc<Run> {
        let order: Vec<u32> = self.handle.job.tests(&spec.order).iter().map(|test| test.0).collect();
        let fails = |&at: &usize| (self.fails)(&Turn { test: order[at], before: &order[..at], spec: &spec, worker });
        let failure = |at| NonPass {
            position: at as u32,
            status: Status::Failed,
            failure: Failure::default(),
            in_framework: false,
        };
        let non_passes = (0..order.len()).filter(fails).map(failure).collect();
        let mut result = RunResult { reached: order.len() as u32, non_passes, ..RunResult::default() };
        (self.adjust)(&spec, &mut result);
        let record =
            RunRecord { spec, result, worker: worker.into(), fingerprint: String::new(), finished_at: Duration::ZERO };
        let run = self.evidence.borrow_mut().record(&self.handle.job, &record);
        self.runtime.wake();
        self.runtime.answer(&run);
        run
    }
}
