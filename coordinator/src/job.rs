//! A job that is running: what of it is yet to be stored, and what its watchers see.

use std::time::{Duration, Instant};

use flakesift_core::{report::Report, run::RunRecord};
use flakesift_planner::{JobEvent, Planner, scheduler::SlotShare};
use flakesift_proto::{
    encode_state,
    v1::{self, finding::Kind},
};
use tokio::sync::watch;

use crate::{
    browser::BrowserRecorder,
    secrets::SecretValues,
    store::{Claim, Store},
    stored_job::StoredJob,
    traces::Traces,
};

/// Working out a job's progress takes a pass over its tests, and may take this share of the time.
const PROGRESS_SHARE: u32 = 50;

/// What a watcher sees of a job.
pub struct JobUpdate {
    pub job: v1::Job,
    /// Only ever appended to, and a function of the stored runs. So a place in it outlasts a restart.
    pub findings: Vec<v1::Finding>,
}

/// A running job. It holds the store's claim on its id, so no other process runs it too.
pub struct Job {
    pub stored: StoredJob,
    /// Only workers get these.
    pub secrets: SecretValues,
    pub recorder: BrowserRecorder,
    pub traces: Traces,
    pub unsaved: Vec<RunRecord>,
    /// Whether a run has been counted since the job was started or resumed.
    pub has_run: bool,
    /// Why some of its runs could not be stored.
    pub store_failure: Option<String>,
    pub view: watch::Sender<JobUpdate>,
    progress_due: Instant,
    /// Keeps other processes from resuming it.
    _claim: Claim,
}

impl Job {
    pub fn new(stored: StoredJob, secrets: SecretValues, job: v1::Job, claim: Claim) -> Self {
        let view = watch::Sender::new(JobUpdate { job, findings: Vec::new() });
        Self {
            stored,
            secrets,
            recorder: BrowserRecorder::default(),
            traces: Traces::default(),
            unsaved: Vec::new(),
            has_run: false,
            store_failure: None,
            view,
            progress_due: Instant::now(),
            _claim: claim,
        }
    }

    pub fn describe(&self) -> v1::Job {
        self.view.borrow().job.clone()
    }

    /// Its runs must be stored first.
    pub fn publish(&mut self, store: &Store, mut planner: Option<&mut Planner>, slot_share: SlotShare) {
        let findings = planner.as_deref_mut().map(|planner| self.findings(store, planner)).unwrap_or_default();
        let began = Instant::now();
        if findings.is_empty() && began < self.progress_due {
            return;
        }
        let progress = Some(self.stored.progress(planner, slot_share));
        self.progress_due = began + (began.elapsed() * PROGRESS_SHARE).min(Duration::from_secs(10));
        self.view.send_if_modified(|view| {
            let has_events = !findings.is_empty() || view.job.progress != progress;
            view.job.progress = progress;
            view.findings.extend(findings);
            has_events
        });
    }

    fn findings(&self, store: &Store, planner: &mut Planner) -> Vec<v1::Finding> {
        let kinds = planner.take_events().into_iter().map(|finding| match finding {
            JobEvent::Concluded(test) => {
                Kind::Concluded(Box::new(self.stored.test_report(store, planner, test).write_replays().into()))
            }
            JobEvent::Suspected { test, context } => {
                Kind::Lead(v1::Lead { test: planner.suite().id(test).to_owned(), context })
            }
            JobEvent::Note(note) => Kind::Note(note),
        });
        kinds.map(|kind| v1::Finding { kind: Some(kind) }).collect()
    }

    /// Lets go of the job, and only then tells its watchers, who may want to resume it.
    pub fn end(self, report: &Report) -> v1::Job {
        let Self { view, _claim: claim, .. } = self;
        drop(claim);
        view.send_modify(|view| (view.job.state, view.job.counts) = (encode_state(report.state), Some(report.into())));
        v1::Job { progress: None, ..view.borrow().job.clone() }
    }
}
