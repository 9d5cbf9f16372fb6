//! One job: its planner, what of it is stored, and what its watchers see.

use std::{sync::Arc, time::Duration};

use flakesift_core::{
    plan::{Cut, Finding, Planner, Progress},
    policy::{Limits, Policy},
    report::{JobState, Report, TestReport},
    run::{Incident, RunRecord, RunSpec},
    select::Selection,
    suite::{Suite, TestIx},
};
use flakesift_proto::{
    v1::JobSpec,
    worker::{self, GetJobResponse, Listing},
};
use tokio::sync::watch;

use crate::{
    Error, Started,
    leases::Work,
    replay::Replay,
    store::{Claim, JobId, Store},
};

/// What a watcher sees of a job.
#[derive(Clone, Debug, Default)]
pub struct JobView {
    /// The framework and toolchain, once the suite is listed.
    pub description: Option<String>,
    pub progress: Progress,
    /// Only ever appended to.
    pub news: Vec<News>,
    /// Set when the job has ended.
    pub report: Option<Arc<Report>>,
}

#[derive(Clone, Debug)]
pub enum News {
    Concluded(Box<TestReport>),
    /// A search's result, which is yet to be confirmed.
    Suspected {
        test: String,
        context: String,
    },
    Note(String),
}

/// A job whose suite is known.
struct Listed {
    listing: Listing,
    uncollected: Vec<Incident>,
    planner: Planner,
}

/// Everything that a report is made from.
struct Evidence {
    id: JobId,
    spec: JobSpec,
    policy: Policy,
    listed: Option<Listed>,
    /// The job's wall time at its latest record.
    elapsed: Duration,
}

pub struct Job {
    evidence: Evidence,
    /// Keeps other processes from resuming it.
    claim: Option<Claim>,
    listing_asked: bool,
    /// The engine's time at this process's first run, and the job's wall time then.
    clock: Option<(Duration, Duration)>,
    unsaved: Vec<RunRecord>,
    cut: Option<Cut>,
    view: watch::Sender<JobView>,
}

fn invalid(cause: impl std::fmt::Display) -> Error {
    Error::Invalid(cause.to_string())
}

/// The report that a job ended with, or what its runs show so far.
pub fn report_of(store: &Store, id: JobId, program: &str) -> Result<Report, Error> {
    let stored = store.job(id)?;
    if let Some(report) = store.report(id)? {
        return Ok(report);
    }
    let cut = if stored.state == JobState::Running { Cut::StillRunning } else { Cut::Interrupted };
    Ok(Evidence::load(store, id, stored.spec)?.report(store, program, &cut))
}

impl Evidence {
    fn load(store: &Store, id: JobId, spec: JobSpec) -> Result<Self, Error> {
        let mut evidence =
            Self { id, policy: spec.stopping_policy().map_err(invalid)?, spec, listed: None, elapsed: Duration::ZERO };
        if let Some(listing) = store.listing(id)? {
            let mut listed = evidence.plan(listing)?;
            store.each_run(id, |record| {
                evidence.elapsed = record.finished_at;
                listed.planner.record(&record).map_err(invalid)
            })?;
            evidence.listed = Some(listed);
        }
        Ok(evidence)
    }

    fn plan(&self, listing: Listing) -> Result<Listed, Error> {
        let uncollected: Vec<Incident> =
            listing.uncollected.iter().cloned().map(TryInto::try_into).collect::<Result<_, _>>().map_err(invalid)?;
        let selection = Selection::from(self.spec.selection.clone().unwrap_or_default());
        let mut question = selection.apply(listing.suite().map_err(invalid)?).map_err(|error| {
            let unloaded = uncollected
                .iter()
                .map(|module| format!("\n{} could not be collected: {}", module.subject, module.message));
            invalid(format_args!("{error}{}", unloaded.collect::<String>()))
        })?;
        question.notes.extend(listing.notes.iter().cloned());
        // Workers draw the same orders only if they know of the user's pins.
        let listing = listing.with_suite(&question.suite);
        Ok(Listed { listing, uncollected, planner: Planner::new(question, self.policy.clone(), self.spec.seed) })
    }

    fn report(&self, store: &Store, program: &str, cut: &Cut) -> Report {
        let id = self.id.to_string();
        let Some(Listed { planner, uncollected, .. }) = &self.listed else {
            let mut report = Report::empty(id, cut.job_state(), Some(self.spec.seed), &self.policy);
            report.errors.extend(if let Cut::Error(error) = cut { Some(error.clone()) } else { None });
            return report;
        };
        planner.report(&id, cut, uncollected, &mut |test, run| {
            self.replay_command(store, program, planner.suite(), test, run)
        })
    }

    fn replay_command(&self, store: &Store, program: &str, suite: &Suite, test: TestIx, run: &RunSpec) -> String {
        let replay = Replay::of(&self.spec, suite, test, run);
        let path = store.replay_path(self.id, test);
        if let Err(error) = replay.write(&path) {
            tracing::warn!(path = %path.display(), %error, "cannot write a replay file");
        }
        let path = path.strip_prefix(&replay.project_dir).unwrap_or(&path).to_string_lossy();
        shlex::try_join([program, "replay", &path]).unwrap_or_default()
    }
}

impl Job {
    pub fn create(store: &Store, spec: JobSpec) -> Result<Self, Error> {
        spec.stopping_policy().map_err(invalid)?;
        let (id, claim) = store.create_job(&spec)?;
        Ok(Self::new(Evidence::load(store, id, spec)?, claim))
    }

    pub fn resume(store: &Store, id: JobId, limits: Limits) -> Result<Self, Error> {
        let mut spec = store.job(id)?.spec;
        let claim = store.claim(id)?;
        let mut policy = spec.stopping_policy().map_err(invalid)?;
        let kept = if store.job(id)?.state == JobState::Finished { Limits::default() } else { policy.limits };
        policy.limits = Limits { max_runs: limits.max_runs.or(kept.max_runs), budget: limits.budget.or(kept.budget) };
        spec.policy = Some((&policy).into());
        let evidence = Evidence::load(store, id, spec)?;
        store.reopen_job(id, &evidence.spec)?;
        Ok(Self::new(evidence, claim))
    }

    fn new(evidence: Evidence, claim: Claim) -> Self {
        let view = watch::Sender::new(JobView::default());
        Self { evidence, claim: Some(claim), listing_asked: false, clock: None, unsaved: Vec::new(), cut: None, view }
    }

    pub fn follow(&self) -> Started {
        Started { id: self.evidence.id, view: self.view.subscribe() }
    }

    pub fn describe(&self) -> GetJobResponse {
        let Evidence { spec, listed, .. } = &self.evidence;
        GetJobResponse {
            execution: spec.execution.clone(),
            seed: spec.seed,
            listing: listed.as_ref().map(|listed| listed.listing.clone()),
        }
    }

    pub fn next_work(&mut self, now: Duration, slots: u32) -> Option<Work> {
        let (id, elapsed) = (self.evidence.id, self.elapsed(now));
        let Some(listed) = &mut self.evidence.listed else {
            return (!std::mem::replace(&mut self.listing_asked, true)).then(|| Work::new(id, None));
        };
        listed.planner.set_slots(slots);
        let run = listed.planner.next(elapsed)?;
        self.clock.get_or_insert((now, elapsed));
        Some(Work::new(id, Some(run)))
    }

    pub fn take_listing(&mut self, store: &Store, listing: Listing) {
        let planned = self.evidence.plan(listing).and_then(|listed| {
            store.set_listing(self.evidence.id, &listed.listing)?;
            Ok(listed)
        });
        match planned {
            Ok(listed) => self.evidence.listed = Some(listed),
            Err(error) => self.cut_short(Cut::Error(error.to_string())),
        }
    }

    pub fn take_result(
        &mut self,
        spec: &RunSpec,
        result: worker::RunResult,
        worker: String,
        fingerprint: String,
        now: Duration,
    ) -> Result<(), Error> {
        let result = result.try_into().map_err(invalid)?;
        let record = RunRecord { spec: spec.clone(), result, worker, fingerprint, finished_at: self.elapsed(now) };
        let listed = self.evidence.listed.as_mut().ok_or_else(|| invalid("a result came before the listing"))?;
        listed.planner.record(&record).map_err(invalid)?;
        self.unsaved.push(record);
        Ok(())
    }

    pub fn save(&mut self, store: &Store) {
        if !self.unsaved.is_empty()
            && let Err(error) = store.append_runs(self.evidence.id, std::mem::take(&mut self.unsaved))
        {
            self.cut = Some(Cut::Error(error.to_string()));
        }
    }

    pub fn cut_short(&mut self, cut: Cut) {
        self.cut.get_or_insert(cut);
    }

    pub fn ending(&mut self, now: Duration) -> Option<Cut> {
        let elapsed = self.elapsed(now);
        self.cut.clone().or_else(|| self.evidence.listed.as_mut()?.planner.ending(elapsed))
    }

    pub fn publish_progress(&mut self, store: &Store, program: &str) {
        let Some(listed) = &mut self.evidence.listed else { return };
        let (progress, findings) = (listed.planner.progress(), listed.planner.take_findings());
        let Some(Listed { planner, listing, .. }) = &self.evidence.listed else { return };
        let mut replay = |test, run: &RunSpec| self.evidence.replay_command(store, program, planner.suite(), test, run);
        let news = findings.into_iter().map(|finding| match finding {
            Finding::Concluded(test) => {
                News::Concluded(planner.test_report(test, &Cut::StillRunning, &mut replay).into())
            }
            Finding::Suspected { test, context } => {
                News::Suspected { test: planner.suite().id(test).to_owned(), context }
            }
            Finding::Note(note) => News::Note(note),
        });
        self.view.send_modify(|view| {
            view.description.get_or_insert_with(|| listing.description.clone());
            view.progress = progress;
            view.news.extend(news);
        });
    }

    pub fn end(&mut self, store: &Store, program: &str, cut: &Cut) {
        self.save(store);
        let cut = &self.cut.clone().filter(|own| matches!(own, Cut::Error(_))).unwrap_or_else(|| cut.clone());
        self.publish_progress(store, program);
        let mut report = self.evidence.report(store, program, cut);
        if let Err(error) = store.end_job(self.evidence.id, &report) {
            report.errors.push(error.to_string());
        }
        self.claim = None;
        self.view.send_modify(|view| view.report = Some(Arc::new(report)));
    }

    fn elapsed(&self, now: Duration) -> Duration {
        self.clock.map_or(self.evidence.elapsed, |(since, before)| before + (now - since))
    }
}
