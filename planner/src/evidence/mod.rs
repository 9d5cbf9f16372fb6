//! All that a job's runs have shown, whoever asked for them.
//!
//! Run records go in by [`Evidence::record`], in the order of the matrix. Out come counts for each test, and the
//! [`Lead`]s that are worth an experiment. Whether an outcome counts is decided in [`admission`] alone, and an
//! experiment changes that only by an [`Amendment`].

mod admission;
mod draws;
pub(crate) mod job;
pub(crate) mod ledger;
pub(crate) mod native;
pub(crate) mod overlaps;
pub(crate) mod pages;
pub(crate) mod run;
pub(crate) mod spending;
mod stopped_writes;
pub(crate) mod timing;

use std::{
    collections::{HashMap, HashSet},
    rc::Rc,
};

use flakesift_core::{
    outcome::Failure,
    run::{Isolation, Launch, NonPass, Parallelism, RunRecord, StoppedWrite},
    suite::{Suite, TestIx},
};

use self::{
    admission::{RunAdmission, admit_run},
    job::JobDefinition,
    ledger::Ledger,
    native::NativeEvidence,
    overlaps::OverlapEvidence,
    pages::PageSamples,
    run::{Occurrence, Origin, Run},
    spending::Spending,
    timing::Timing,
};

/// How runs are made, once the baseline has decided.
#[derive(Clone, Copy)]
pub(crate) struct Setup {
    pub isolation: Isolation,
    /// Each target gets a run alone, not only those that have failed.
    pub isolates_all: bool,
}

/// Something new that an experiment may want to follow.
pub(crate) enum Lead {
    /// The test framework itself crashed during a test.
    Crash(Occurrence, Failure),
    /// A test that has failed has a new outcome.
    Outcome(TestIx),
    /// A browser test has its first snapshot of a failure.
    LocatorFailure(TestIx),
}

/// A decision about which outcomes count.
pub(crate) enum Amendment {
    /// A run of the baseline counts.
    Admit(Rc<Run>),
    /// No outcome so far counts, since the way that the runs were made is not to be trusted.
    StartOver { runs_solo: bool },
    /// The baseline is over.
    SetUp(Setup),
    /// Tests that have not failed get no run alone after all.
    IsolateOnlyFailures,
    /// Our own parallel runs make the test fail, so only its solo runs count.
    CountOnlySolo(TestIx),
    /// The test fails only in our imitation of the project's command, so only native runs count.
    CountOnlyNative(TestIx),
    /// The framework's crashes during the test have been looked into.
    SettleCrashes { test: TestIx, is_to_blame: bool },
}

/// What a job's records add up to. It depends only on those records, their order and the amendments.
pub(crate) struct Evidence {
    pub ledger: Ledger,
    pub native: NativeEvidence,
    pub overlaps: OverlapEvidence,
    pub timing: Timing,
    pub spending: Spending,
    pub pages: HashMap<TestIx, PageSamples>,
    pub setup: Option<Setup>,
    /// The first write of the job that the sandbox stopped.
    pub stopped_write: Option<StoppedWrite>,
    /// The failures of the baseline's runs by their number, until the baseline has decided which of them count.
    pub held: HashMap<u64, Vec<NonPass>>,
    leads: Vec<Lead>,
    origins: HashSet<Rc<Origin>>,
}

impl Evidence {
    pub fn new(job: &JobDefinition) -> Self {
        let (tests, native) = (job.suite.len(), NativeEvidence::new(job));
        let (overlaps, spending, pages, setup, stopped_write, held, leads, origins) = Default::default();
        let (ledger, timing) = (Ledger::new(tests), Timing::new(tests));
        Self { ledger, native, overlaps, timing, spending, pages, setup, stopped_write, held, leads, origins }
    }

    /// The record must have passed [`RunRecord::check`].
    pub fn record(&mut self, job: &JobDefinition, record: &RunRecord) -> Rc<Run> {
        let (RunRecord { spec, result, .. }, number) = (record, self.spending.records());
        let origin = Origin { worker: record.worker.clone(), environment: record.fingerprint.clone() };
        let origin = self.origins.get(&origin).cloned().unwrap_or_else(|| Rc::new(origin));
        self.origins.insert(origin.clone());
        let (run, is_remainder) = (Rc::new(Run::new(number, record, origin, job)), self.spending.add(record));
        if spec.variation.is_none() {
            self.timing.add(&run, result, is_remainder);
        }
        let admission = admit_run(&run, self.isolation());
        if matches!(admission, RunAdmission::Entered | RunAdmission::Held) {
            self.native.compare_with(&run, result);
        }
        // A build tool's writes to its own folders are of no concern unless a test fails.
        if spec.launch != Launch::Native {
            self.stopped_write = self.stopped_write.take().or_else(|| result.stopped_writes.first().cloned());
        }
        match admission {
            RunAdmission::Native => {
                self.native.add(&run, result, job, &self.ledger);
                self.overlaps.add(&run, result, job);
            }
            RunAdmission::Rearranged => self.overlaps.add(&run, result, job),
            RunAdmission::Entered => self.enter(&run, &result.non_passes, &job.suite),
            RunAdmission::Held => drop(self.held.insert(number, result.non_passes.clone())),
            RunAdmission::LeftOut => {}
        }
        let shows_usual_pages =
            spec.variation.is_none() && spec.parallelism.processes() == 1 && job.policy.repeats.is_none();
        for new in result.snapshots.iter().filter(|new| shows_usual_pages && job.is_target(new.test)) {
            let is_first_failure = self.pages.entry(new.test).or_default().add(new);
            self.leads.extend(is_first_failure.then_some(Lead::LocatorFailure(new.test)));
        }
        run
    }

    fn enter(&mut self, run: &Rc<Run>, non_passes: &[NonPass], suite: &Suite) {
        self.leads.extend(self.ledger.add(run, non_passes, suite).into_iter().map(Lead::Outcome));
        if let Some(crash) = non_passes.iter().find(|non_pass| run.disputed_crash == Some(non_pass.position as usize)) {
            let occurrence = Occurrence { run: run.clone(), position: crash.position as usize };
            self.leads.push(Lead::Crash(occurrence, crash.failure.clone()));
        }
    }

    pub fn amend(&mut self, suite: &Suite, amendment: Amendment) {
        match amendment {
            Amendment::Admit(run) => {
                let non_passes = self.held.remove(&run.number).unwrap_or_default();
                self.enter(&run, &non_passes, suite);
            }
            Amendment::StartOver { runs_solo } => {
                self.ledger = Ledger::new(suite.len());
                self.leads.retain(|lead| matches!(lead, Lead::LocatorFailure(_)));
                suite.indices().filter(|_| runs_solo).for_each(|test| self.ledger.count_only_solo(test));
            }
            Amendment::SetUp(setup) => (self.setup, self.held) = (Some(setup), HashMap::new()),
            Amendment::IsolateOnlyFailures => self.setup.iter_mut().for_each(|setup| setup.isolates_all = false),
            Amendment::CountOnlySolo(test) => self.ledger.count_only_solo(test),
            Amendment::CountOnlyNative(test) => {
                self.ledger.set_aside(test);
                self.native.is_sole_evidence = true;
            }
            Amendment::SettleCrashes { test, is_to_blame } => {
                // The crashes of the experiment's own runs need no second one.
                self.leads.retain(|lead| !matches!(lead, Lead::Crash(crash, _) if crash.test() == test));
                if is_to_blame {
                    self.ledger.count_crashes(test);
                    self.leads.push(Lead::Outcome(test));
                }
            }
        }
    }

    /// Crashes come first. Leads wait until the baseline has vouched for the way that runs are made.
    pub fn take_leads(&mut self) -> Vec<Lead> {
        let mut leads = if self.setup.is_some() { std::mem::take(&mut self.leads) } else { Vec::new() };
        leads.sort_by_key(|lead| !matches!(lead, Lead::Crash(..)));
        leads
    }

    /// The tests with outcomes that no experiment has heard of yet.
    pub fn with_new_outcomes(&self) -> impl Iterator<Item = TestIx> {
        self.leads.iter().filter_map(|lead| if let Lead::Outcome(test) = lead { Some(*test) } else { None })
    }

    pub fn isolation(&self) -> Isolation {
        self.setup.map(|setup| setup.isolation).unwrap_or_default()
    }

    /// What may run beside a run of `test`.
    pub fn parallelism(&self, test: TestIx) -> Parallelism {
        if self.ledger[test].solo_only { Parallelism::Solo } else { Parallelism::Any }
    }
}
