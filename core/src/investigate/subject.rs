//! The test under investigation, and how to run it in a chosen context.

use std::cell::Cell;

use futures::future::join_all;

use super::{
    context::{self, Step},
    together::on_the_way,
};
use crate::{
    order::Order,
    outcome::{Mode, Side, Status, Tally},
    plan::{
        finished::{Run, Sighting},
        lab::{Lab, State},
        needs::need,
    },
    random::{Generator, Seeds, Stream},
    run::{Company, Isolation, Launch, Load, Purpose, RunSpec, Twist},
    suite::{Suite, TestIx},
};

pub(crate) struct Subject {
    pub lab: Lab,
    pub test: TestIx,
    pub isolation: Isolation,
    pub twist: Option<Twist>,
    /// What the test cannot run without. Every context follows it.
    pub base: Vec<Step>,
    /// What contexts are compared with: nothing, unless the test is skipped when alone.
    pub control: Vec<Step>,
    control_outcomes: Cell<Tally>,
    /// Off once a search has led nowhere, in case forks were why.
    trusts_forks: Cell<bool>,
}

impl Subject {
    pub fn new(lab: &Lab, test: TestIx) -> Self {
        let isolation = lab.state().isolation();
        Self {
            lab: lab.clone(),
            test,
            isolation,
            twist: None,
            base: Vec::new(),
            control: Vec::new(),
            control_outcomes: Cell::default(),
            trusts_forks: Cell::new(true),
        }
    }

    /// Finds out what the test does alone.
    pub async fn prepare(lab: &Lab, test: TestIx) -> Self {
        let mut subject = Self::new(lab, test);
        let (alone, needs_declared) = loop {
            let spec = {
                let state = lab.state();
                let history = &state.ledger[test];
                match history.alone {
                    Some(alone) => break (alone, history.needs_declared),
                    None => lab.alone_spec(&state, test, 0),
                }
            };
            on_the_way(lab, lab.run(spec)).await;
        };
        if needs_declared && alone == Status::Passed {
            subject.base = lab.suite().declared_before(test).into_iter().map(Step::Test).collect();
        }
        if alone == Status::NotRun && lab.suite().loads_modules() {
            subject.base = context::load_everything(lab.suite());
            subject.sample_control(1).await;
        }
        subject.note_control(alone.side());
        if subject.control_outcomes().total() == 0 {
            let shortest_pass = lab.until(|state| {
                let pass = state.ledger.sightings(test, Side::Pass).into_iter().next();
                (pass.is_some() || subject.rounds_are_over(state)).then_some(pass)
            });
            if let Some(pass) = shortest_pass.await {
                subject.control = context::before(&pass, lab.suite());
                subject.note_control(Some(Side::Pass));
            }
        }
        subject
    }

    pub fn suite(&self) -> &Suite {
        self.lab.suite()
    }

    /// Its outcomes so far, probes included.
    pub fn seen(&self) -> Tally {
        self.seen_in(&self.lab.state())
    }

    pub fn seen_in(&self, state: &State) -> Tally {
        state.ledger[self.test].counts().everywhere()
    }

    pub fn rounds_are_over(&self, state: &State) -> bool {
        let enough = state.ledger[self.test].counts().scored().total() >= self.lab.job.passes_needed;
        enough || need(&self.lab.job, state, self.test).is_none()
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
    pub fn leads(&self, state: &State, side: Side) -> Vec<Sighting> {
        let mut leads = state.ledger.sightings(self.test, side);
        leads.retain(|lead| !self.was_alone(lead));
        leads
    }

    pub fn was_alone(&self, sighting: &Sighting) -> bool {
        matches!(sighting.run.spec.purpose, Purpose::Alone { .. })
            || (sighting.position < self.suite().unit_of(&self.test).len()
                && context::before(sighting, self.suite()).is_empty())
    }

    pub fn fresh_seeds(&self) -> Seeds {
        Generator::new(self.lab.job.seed, Stream::ProbeSeeds, self.test.0.into(), self.next_serial().into()).seeds()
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
            company: match self.twist {
                Some(Twist::Provoked(provocation)) if provocation.needs_idle_cores() => Company::Solo,
                _ => self.lab.state().company(self.test),
            },
            isolation: self.isolation,
            twist: self.twist.clone(),
        }
    }

    /// Runs the test after `steps`, with new seeds.
    pub async fn trial(&self, steps: &[Step]) -> Option<Side> {
        self.side_of(self.spec(steps, self.fresh_seeds())).await
    }

    /// Whether [`Self::quick_trial`] asks for a fork.
    pub fn forks(&self) -> bool {
        let state = self.lab.state();
        self.trusts_forks.get() && self.lab.can_fork(&state) && state.company(self.test) == Company::Any
    }

    pub fn distrust_forks(&self) {
        self.trusts_forks.set(false);
    }

    /// A trial that only guides a search, and so may be forked.
    pub async fn quick_trial(&self, steps: &[Step]) -> Option<Side> {
        if !self.forks() {
            return self.trial(steps).await;
        }
        let spec = RunSpec { launch: Launch::Forked, ..self.spec(steps, self.lab.fork_seeds(self.fresh_seeds())) };
        let run = self.lab.run(spec).await;
        if !run.forked && run.spec.load == Load::Suite {
            self.distrust_forks();
        }
        self.last_side_in(&run)
    }

    pub async fn side_of(&self, spec: RunSpec) -> Option<Side> {
        self.last_side_in(&*self.lab.run(spec).await)
    }

    /// A runner that chose the order itself must still have put the test last.
    fn last_side_in(&self, run: &Run) -> Option<Side> {
        self.side_in(run).filter(|_| run.order.last() == Some(&self.test))
    }

    pub fn side_in(&self, run: &Run) -> Option<Side> {
        self.lab.state().ledger[self.test].side_at(run, run.position_of(self.test)?)
    }

    pub fn note(&self, note: String) {
        self.lab.state_mut().case(self.test).notes.push(note);
    }

    fn next_serial(&self) -> u32 {
        let mut state = self.lab.state_mut();
        let case = state.case(self.test);
        case.serial += 1;
        case.serial
    }
}
