//! An experiment's only way to the job: it asks for runs, reads what is known, and reports values.

use std::{
    any::{Any, TypeId},
    cell::{Cell, RefCell},
    collections::HashMap,
    rc::Rc,
};

use flakesift_core::{
    report::Experiment,
    run::RunSpec,
    suite::{Suite, TestIx},
};

use super::{
    findings::{Findings, JobEvent, Observation},
    view::{StoppingRule, View},
};
use crate::{
    evidence::{Amendment, Evidence, job::JobDefinition, run::Run},
    runtime::{Placement, Runtime},
};

/// Its clones are handles on the same job. It lends nothing out to be changed: the evidence changes only by an
/// [`Amendment`], and the findings only by an [`Observation`].
#[derive(Clone)]
pub(crate) struct Handle {
    pub job: Rc<JobDefinition>,
    runtime: Runtime,
    shared: Rc<Shared>,
}

struct Shared {
    evidence: Rc<RefCell<Evidence>>,
    findings: Rc<RefCell<Findings>>,
    rule: StoppingRule,
    states: RefCell<HashMap<TypeId, Box<dyn Any>>>,
    changes: Cell<u64>,
}

impl Handle {
    pub fn new(
        job: JobDefinition,
        runtime: Runtime,
        evidence: Rc<RefCell<Evidence>>,
        findings: Rc<RefCell<Findings>>,
        rule: StoppingRule,
    ) -> Self {
        let shared = Shared { evidence, findings, rule, states: RefCell::default(), changes: Cell::new(0) };
        Self { job: job.into(), runtime, shared: shared.into() }
    }

    pub fn suite(&self) -> &Suite {
        &self.job.suite
    }

    pub fn view(&self) -> View<'_> {
        let Shared { evidence, findings, rule, .. } = &*self.shared;
        View { job: &self.job, findings: findings.borrow(), evidence: evidence.borrow(), rule: *rule }
    }

    /// Asks for a run, and gives it once it has been made.
    pub fn run(&self, spec: RunSpec) -> impl Future<Output = Rc<Run>> + use<> {
        self.run_placed(spec, Placement::Anywhere)
    }

    pub fn run_placed(&self, spec: RunSpec, placement: Placement) -> impl Future<Output = Rc<Run>> + use<> {
        self.runtime.request(spec, placement)
    }

    /// Waits until `check` gives a value. It is tried again whenever more is known, and after each [`Self::wake`].
    pub async fn until<T>(&self, mut check: impl FnMut(&View) -> Option<T>) -> T {
        self.runtime.until(|| check(&self.view())).await
    }

    /// An experiment calls this when it has changed a part of its own state that it also waits on.
    pub fn wake(&self) {
        self.runtime.wake();
    }

    /// Waits until every other experiment has done all that it can without a new run.
    pub async fn after_the_others(&self) {
        self.runtime.after_the_others().await;
    }

    pub fn spawn(&self, experiment: impl Future<Output = ()> + 'static) {
        self.runtime.spawn(experiment);
    }

    /// Gives `work` what one kind of experiment remembers across its tests. The type is private to that kind, so no
    /// other can open it. Calls must not be nested.
    pub fn with_state<S: Default + 'static, T>(&self, work: impl FnOnce(&mut S) -> T) -> T {
        let mut states = self.shared.states.borrow_mut();
        let state = states.entry(TypeId::of::<S>()).or_insert_with(|| Box::new(S::default()));
        work(state.downcast_mut().expect("a state is kept under its own type"))
    }

    /// A report can be asked for at any time, so an experiment hands over each value as soon as it has it.
    pub fn report(&self, test: TestIx, observation: Observation) {
        let is_ending = matches!(observation, Observation::Closed);
        let changes_needs = is_ending || matches!(observation, Observation::Conclusion(_));
        self.shared.findings.borrow_mut().add(test, observation);
        self.shared.changes.update(|changes| changes + u64::from(changes_needs));
        if is_ending {
            self.wake();
        }
    }

    /// `comparison` is of the runs with `suspect` against those without it.
    pub fn report_suite_suspect(&self, subject: String, suspect: TestIx, comparison: Experiment) {
        self.shared.findings.borrow_mut().suite_suspects.insert(subject, (suspect, comparison));
    }

    /// Tells those who watch the job. A note also goes into its report.
    pub fn tell(&self, event: JobEvent) {
        self.shared.findings.borrow_mut().tell(event);
    }

    /// The report has `note` if the job ends before `experiment` does.
    pub async fn noting_if_unfinished<T>(&self, note: &'static str, experiment: impl Future<Output = T>) -> T {
        self.shared.findings.borrow_mut().unfinished.push(note);
        let result = experiment.await;
        self.shared.findings.borrow_mut().unfinished.retain(|&other| other != note);
        result
    }

    pub fn amend(&self, amendment: Amendment) {
        self.shared.evidence.borrow_mut().amend(self.suite(), amendment);
        self.shared.changes.update(|changes| changes + 1);
        self.wake();
    }

    /// How often an experiment has changed what the tests need from the rounds.
    pub fn changes(&self) -> u64 {
        self.shared.changes.get()
    }
}
