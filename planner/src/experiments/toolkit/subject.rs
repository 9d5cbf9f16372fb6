//! The test under investigation, and how to run it in a chosen context.

use std::{cell::Cell, collections::HashMap};

use flakesift_core::{
    order::Order,
    outcome::{Mode, Side, Status, Tally},
    random::{Generator, Seeds, Stream},
    run::{Isolation, Launch, Load, Parallelism, Purpose, RunSpec, Variation},
    suite::{Suite, TestIx},
};
use futures::future::join_all;

use super::{
    context::{self, Step},
    findings::Observation,
    handle::Handle,
    view::View,
};
use crate::evidence::run::{Occurrence, Run};

/// It makes probes that end with the test, and remembers what the test does in its control.
pub(crate) struct Subject {
    pub handle: Handle,
    pub test: TestIx,
    pub isolation: Isolation,
    pub variation: Option<Variation>,
    /// What the test cannot run without. Every context follows it.
    pub base: Vec<Step>,
    /// What contexts are compared with: nothing, unless the test is skipped when alone.
    pub control: Vec<Step>,
    control_outcomes: Cell<Tally>,
    /// Off once a search has led nowhere, in case forks were why.
    trusts_forks: Cell<bool>,
}

impl Subject {
    pub fn new(handle: &Handle, test: TestIx) -> Self {
        let isolation = handle.view().isolation();
        Self {
            handle: handle.clone(),
            test,
            isolation,
            variation: None,
            base: Vec::new(),
            control: Vec::new(),
            control_outcomes: Cell::default(),
            trusts_forks: Cell::new(true),
        }
    }

    /// Finds the control for a test that has had its run alone.
    pub async fn prepare(handle: &Handle, test: TestIx) -> Self {
        let mut subject = Self::new(handle, test);
        let (alone, needs_declared) = {
            let entry = &handle.view().ledger[test];
            (entry.alone.unwrap_or(Status::NotRun), entry.needs_declared)
        };
        if needs_declared && alone == Status::Passed {
            subject.base = handle.suite().declared_before(test).into_iter().map(Step::Test).collect();
        }
        if alone == Status::NotRun && handle.suite().loads_modules() {
            subject.base = context::load_everything(handle.suite());
            subject.sample_control(1).await;
        }
        subject.note_control(alone.side());
        if subject.control_outcomes().total() == 0 {
            let shortest_pass = handle.until(|view| {
                let pass = view.ledger.occurrences(test, Side::Pass).into_iter().next();
                (pass.is_some() || subject.rounds_are_over(view)).then_some(pass)
            });
            if let Some(pass) = shortest_pass.await {
                subject.control = context::before(&pass, handle.suite());
                subject.note_control(Some(Side::Pass));
            }
        }
        subject
    }

    pub fn suite(&self) -> &Suite {
        self.handle.suite()
    }

    /// Its outcomes so far, probes included.
    pub fn seen(&self) -> Tally {
        self.seen_in(&self.handle.view())
    }

    pub fn seen_in(&self, view: &View) -> Tally {
        view.ledger[self.test].counts().everywhere()
    }

    pub fn rounds_are_over(&self, view: &View) -> bool {
        let enough = view.ledger[self.test].counts().scored().total() >= self.handle.job.passes_needed;
        enough || !view.needs_outcomes(self.test)
    }

    pub fn control_outcomes(&self) -> Tally {
        self.control_outcomes.get()
    }

    pub fn note_control(&self, side: Option<Side>) {
        self.control_outcomes.set(self.control_outcomes() + side.into_iter().collect());
    }

    pub fn forget_control(&self) {
        self.control_outcomes.take();
    }

    pub async fn sample_control(&self, times: u32) {
        for side in join_all((0..times).map(|_| self.trial(&self.control))).await {
            self.note_control(side);
        }
    }

    /// The outcome that an order effect would have to bring about: the opposite of the control's.
    pub fn wanted(&self) -> Side {
        let control = self.control_outcomes();
        if control.passed > 0 && control.passed >= control.failed { Side::Fail } else { Side::Pass }
    }

    /// Turns that ended on `side` with something before the test, shortest first.
    pub fn leads(&self, view: &View, side: Side) -> Vec<Occurrence> {
        let mut leads = view.ledger.occurrences(self.test, side);
        leads.retain(|lead| !self.was_alone(lead));
        leads
    }

    pub fn was_alone(&self, occurrence: &Occurrence) -> bool {
        matches!(occurrence.run.spec.purpose, Purpose::Alone { .. })
            || (occurrence.position < self.suite().unit_of(&self.test).len()
                && context::before(occurrence, self.suite()).is_empty())
    }

    pub fn fresh_seeds(&self) -> Seeds {
        Generator::new(self.handle.job.seed, Stream::ProbeSeeds, self.test.0.into(), self.next_serial().into()).seeds()
    }

    /// A new probe that ends with the test.
    pub fn spec(&self, steps: &[Step], seeds: Seeds) -> RunSpec {
        let (load, tests) = context::arrange(self.suite(), &self.base, steps, self.test);
        let purpose = Purpose::Experiment { test: self.test, serial: self.next_serial() };
        RunSpec {
            mode: Mode::Probe,
            purpose,
            order: Order::Listed(tests),
            load,
            seeds,
            launch: Launch::Fresh,
            parallelism: match self.variation {
                Some(Variation::Provoked(provocation)) if provocation.needs_idle_cores() => Parallelism::Solo,
                _ => self.handle.view().parallelism(self.test),
            },
            isolation: self.isolation,
            variation: self.variation.clone(),
        }
    }

    /// Runs the test after `steps`, with new seeds.
    pub async fn trial(&self, steps: &[Step]) -> Option<Side> {
        self.side_of(self.spec(steps, self.fresh_seeds())).await
    }

    /// Whether [`Self::quick_trial`] asks for a fork.
    pub fn forks(&self) -> bool {
        let view = self.handle.view();
        self.trusts_forks.get() && view.can_fork() && view.parallelism(self.test) == Parallelism::Any
    }

    pub fn distrust_forks(&self) {
        self.trusts_forks.set(false);
    }

    /// A trial that only guides a search, and so may be forked.
    pub async fn quick_trial(&self, steps: &[Step]) -> Option<Side> {
        if !self.forks() {
            return self.trial(steps).await;
        }
        let spec =
            RunSpec { launch: Launch::Forked, ..self.spec(steps, self.handle.job.fork_seeds(self.fresh_seeds())) };
        let run = self.handle.run(spec).await;
        if !run.forked && run.spec.load == Load::Suite {
            self.distrust_forks();
        }
        self.last_side_in(&run)
    }

    pub async fn side_of(&self, spec: RunSpec) -> Option<Side> {
        self.last_side_in(&*self.handle.run(spec).await)
    }

    /// A runner that chose the order itself must still have put the test last.
    fn last_side_in(&self, run: &Run) -> Option<Side> {
        self.side_in(run).filter(|_| run.order.last() == Some(&self.test))
    }

    pub fn side_in(&self, run: &Run) -> Option<Side> {
        self.handle.view().ledger[self.test].side_at(run, run.position_of(self.test)?)
    }

    pub fn report(&self, observation: Observation) {
        self.handle.report(self.test, observation);
    }

    pub fn note(&self, note: String) {
        self.report(Observation::Note(note));
    }

    fn next_serial(&self) -> u32 {
        self.handle.with_state(|Serials(serials)| *serials.entry(self.test).and_modify(|last| *last += 1).or_insert(1))
    }
}

/// For each test, the last number that was given to a probe or its seeds, so that no two specs are equal.
#[derive(Default)]
struct Serials(HashMap<TestIx, u32>);
