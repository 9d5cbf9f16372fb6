//! Gathers what each page shows.

use std::{sync::Arc, time::Duration};

use axum::{
    Extension,
    extract::{Path, RawQuery, State},
};
use flakesift_core::{
    history::{ranking::rank, standing::Standing},
    report::{Kind, Report, TestReport, Verdict},
};
use flakesift_pages::dashboard::{
    Filter, Finding, JobPage, JobsPage, SettingsPage, TestAddress, TestPage, TestsPage, WorkersPage,
};
use flakesift_proto::{
    decode_state,
    v1::{self, cluster_service_server::ClusterService, job_service_server::JobService},
};
use serde::Deserialize;
use tonic::Request;

use super::{Answer, Caller, CallerResult, Dashboard, Served, fields, memo::Cached};
use crate::{
    error::{Error, invalid},
    history::{
        provenance_of,
        standings::{self, Standings},
    },
    service::job_id,
    store::{JobId, Store, StoreError},
    stored_job::JobStatus,
};

/// After this, a page shows the answer that it had, and fetches the new one later.
const PATIENCE: Duration = Duration::from_millis(150);
/// Looking at a job may take this share of the time that running it does.
const STATUS_SHARE: u32 = 10;
const MOST_OTHERS: usize = 20;
const MOST_VICTIMS: usize = 200;
/// Of the jobs that are running, so many get their figures worked out.
const MOST_WATCHED: usize = 8;
const COMMITS: u32 = 60;
const JOBS: u32 = 50;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Options {
    project: String,
    before: String,
    saved: bool,
    /// These three are the edits of a form that could not be saved.
    stability_window: Option<u32>,
    stability_threshold: Option<f64>,
    auto_heal: Option<bool>,
}

/// If `asked` is empty, it becomes the first project.
fn choose(projects: &[v1::Project], asked: &mut String) -> Result<(), Error> {
    if asked.is_empty() {
        *asked = projects.first().map(|project| project.name.clone()).unwrap_or_default();
    }
    let is_known = projects.is_empty() || projects.iter().any(|project| project.name == *asked);
    is_known.then_some(()).ok_or_else(|| Error::NotFound(format!("the project {asked:.253?} has no history")))
}

impl Caller {
    /// A program would not notice that it got an old answer.
    fn patience(self) -> Duration {
        if self.wants_json { Duration::MAX } else { PATIENCE }
    }
}

impl Dashboard {
    async fn read<T: Send + 'static>(
        &self,
        look: impl FnOnce(&Store) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        self.coordinator.in_background(|this| look(&this.store)).await
    }

    pub(super) async fn projects(&self, asked: &mut String) -> Result<Vec<v1::Project>, Error> {
        let projects = self.read(|store| Ok(store.projects()?)).await?;
        choose(&projects, asked).map(|()| projects)
    }

    /// Also says whether newer results are still being worked in.
    async fn standings(
        &self,
        project: &str,
        branch: &str,
        caller: Caller,
    ) -> Result<(Arc<Cached<Standings>>, bool), Error> {
        let scope = v1::Scope { project: project.into(), branch: branch.into(), jobs: Vec::new() };
        let (coordinator, name, key) =
            (self.coordinator.clone(), scope.project.clone(), (project.into(), branch.into()));
        let edition = self.read(move |store| Ok(store.edition(&name)?)).await?;
        let make =
            async move { coordinator.with_history_turn(move |store| standings::of_project(store, &scope)).await };
        let made = self.standings.get(key, edition, caller.patience(), |made| made.edition >= edition, make).await?;
        let is_stale = made.edition < edition;
        Ok((made, is_stale))
    }

    async fn status(&self, id: JobId, caller: Caller) -> Result<(v1::Job, Report, Arc<Cached<JobStatus>>), Error> {
        let (mut job, coordinator) = (self.coordinator.describe(id).await?, self.coordinator.clone());
        // What was true in another state, or before a resumption, is not worth waiting less for.
        let edition = job.counts.map_or(0, |counts| counts.runs) << 8 | job.state as u64;
        let is_running = job.state() == v1::JobState::Running;
        let is_fresh =
            |made: &Cached<JobStatus>| made.edition == edition && made.finished.elapsed() < made.cost * STATUS_SHARE;
        let patience = if is_running { caller.patience() } else { Duration::MAX };
        let made =
            self.statuses.get(id, edition, patience, is_fresh, async move { coordinator.status(id).await }).await?;
        job.progress = job.progress.or(made.value.progress.clone().filter(|_| is_running));
        let summary = made.value.summary.clone().into_report(job.id.clone(), decode_state(job.state).map_err(invalid)?);
        Ok((job, summary.map_err(invalid)?, made))
    }

    pub(super) async fn job_page(&self, id: JobId, caller: Caller) -> Result<JobPage, Error> {
        let (job, summary, made) = self.status(id, caller).await?;
        let project = self.read(move |store| Ok(provenance_of(&store.spec(id)?)?.project)).await?;
        Ok(JobPage { job, project, summary, overview: made.value.overview.clone() })
    }

    /// Nothing if the job has been removed, or has no row for the test.
    async fn row_of(&self, job: Option<JobId>, id: &str, caller: Caller) -> Result<Option<Finding>, Error> {
        let Some(job) = job else { return Ok(None) };
        let (_, summary, made) = match self.status(job, caller).await {
            Err(Error::Store(StoreError::NoSuchJob(_))) => return Ok(None),
            status => status?,
        };
        let row = made.value.overview.rows.iter().find(|row| row.test.id == id);
        Ok(row.map(|row| Finding { job: summary.job, prior: summary.policy.prior, test: row.test.clone() }))
    }
}

/// Nothing if the job has been removed, or resumed.
fn stored_finding(store: &Store, job: u64, position: usize, id: &str) -> Result<Option<Finding>, Error> {
    let Some(summary) = store.summary(JobId(job))? else { return Ok(None) };
    let summary = summary.into_report(String::new(), flakesift_core::report::JobState::Finished).map_err(invalid)?;
    let test = store.results(JobId(job), position..position + 1)?.pop().map(TestReport::try_from).transpose();
    let test = test.map_err(invalid)?.or_else(|| summary.suite_failures.iter().find(|own| own.id == id).cloned());
    Ok(test.map(|test| Finding { job: job.to_string(), prior: summary.policy.prior, test }))
}

pub async fn tests(State(dashboard): Served, Extension(caller): CallerResult, RawQuery(query): RawQuery) -> Answer {
    let mut filter: Filter = fields(query.as_deref())?;
    let projects = dashboard.projects(&mut filter.project).await?.into_iter().map(|project| project.name).collect();
    let (mut made, mut is_stale) = dashboard.standings(&filter.project, &filter.branch, caller).await?;
    // The form keeps its branch when another project is chosen.
    let lacks_branch = !filter.branch.is_empty() && !made.value.branches.contains(&filter.branch) && !caller.wants_json;
    let dropped_branch = lacks_branch.then(|| std::mem::take(&mut filter.branch));
    if lacks_branch {
        (made, is_stale) = dashboard.standings(&filter.project, "", caller).await?;
    }
    let page = dashboard.coordinator.with_history_turn(move |store| {
        let listed = &made.value.tests;
        let ranking = rank(listed, filter.query());
        let is_search = !filter.q.trim().is_empty() && filter.state.is_none() && ranking.page == ranking.pages;
        let (others, total_others) = if is_search {
            standings::others(store, &filter.project, &filter.q, listed, MOST_OTHERS)?
        } else {
            Default::default()
        };
        let (branches, all_tests) = (made.value.branches.clone(), made.value.all_tests);
        Ok(TestsPage { filter, projects, branches, all_tests, ranking, others, total_others, dropped_branch, is_stale })
    });
    Ok(caller.show(&page.await?))
}

pub async fn test(State(dashboard): Served, Extension(caller): CallerResult, RawQuery(query): RawQuery) -> Answer {
    let mut address: TestAddress = fields(query.as_deref())?;
    // A project has no history until its first job has ended.
    dashboard.projects(&mut address.project).await.or_else(|error| address.job.map(|_| Vec::new()).ok_or(error))?;
    let asked = dashboard.row_of(address.job.map(JobId), &address.id, caller).await?;
    let (all, _) = dashboard.standings(&address.project, &address.branch, caller).await?;
    let is_victim = |test: &&Standing| test.kind == Some(Kind::Victim) && test.culprit.contains(&address.id);
    let mut victims: Vec<String> = all.value.tests.iter().filter(is_victim).map(|test| test.id.clone()).collect();
    let total_victims = victims.len();
    victims.truncate(MOST_VICTIMS);
    let page = dashboard.coordinator.with_history_turn(move |store| {
        let scope = v1::Scope { project: address.project.clone(), branch: address.branch.clone(), jobs: Vec::new() };
        let details = standings::of_test(store, &scope, &address.id, COMMITS)?;
        let last_job = details.as_ref().and_then(|details| details.last_job);
        let (standing, history) = details.map(|details| (details.standing, details.record)).unzip();
        let finding = match (asked, standing.as_ref().map(|standing| (&standing.id, standing.found_by))) {
            (None, None) => return Err(Error::NotFound(format!("the history has no test {:.200?}", address.id))),
            (None, Some((id, Some((job, position))))) => {
                stored_finding(store, job, position as usize, id)?.filter(|found| found.test.id == *id)
            }
            (asked, _) => asked,
        };
        Ok((
            TestPage { address, standing: standing.map(Into::into), history, finding, victims, total_victims },
            last_job,
        ))
    });
    let (mut page, last_job) = page.await?;
    if page.finding.is_none() {
        // Provoked failures are not in the history.
        page.finding =
            dashboard.row_of(last_job, &page.address.id, caller).await?.filter(|row| row.test.is_only_provoked());
    }
    Ok(caller.show(&page))
}

pub async fn jobs(State(dashboard): Served, Extension(caller): CallerResult, RawQuery(query): RawQuery) -> Answer {
    let Options { project, before, .. } = fields(query.as_deref())?;
    let request = Request::new(v1::ListJobsRequest { page_size: JOBS, page_token: before });
    let v1::ListJobsResponse { mut jobs, next_page_token } =
        dashboard.coordinator.list_jobs(request).await?.into_inner();
    for job in
        jobs.iter_mut().filter(|job| job.state() == v1::JobState::Running && !caller.wants_json).take(MOST_WATCHED)
    {
        let (_, summary, made) = dashboard.status(job_id(&job.id)?, caller).await?;
        let overview = &made.value.overview;
        let count = |verdict| overview.verdicts.get(&verdict).copied().unwrap_or(0);
        job.counts = Some(v1::Counts {
            tests: overview.tests(),
            flaky: count(Verdict::Od) + count(Verdict::Nod),
            broken: count(Verdict::Broken),
            undecided: count(Verdict::Undecided),
            runs: summary.cost.runs,
            wall_seconds: summary.cost.wall_seconds,
        });
    }
    Ok(caller.show(&JobsPage { jobs, next: Some(next_page_token).filter(|token| !token.is_empty()), project }))
}

pub async fn job(State(dashboard): Served, Extension(caller): CallerResult, Path(job): Path<String>) -> Answer {
    Ok(caller.show(&dashboard.job_page(job_id(&job)?, caller).await?))
}

pub async fn workers(State(dashboard): Served, Extension(caller): CallerResult, RawQuery(query): RawQuery) -> Answer {
    let Options { project, .. } = fields(query.as_deref())?;
    let workers =
        dashboard.coordinator.list_workers(Request::new(v1::ListWorkersRequest {})).await?.into_inner().workers;
    Ok(caller.show(&WorkersPage { workers, project, is_live: !caller.viewer.is_local }))
}

pub async fn settings(State(dashboard): Served, Extension(caller): CallerResult, RawQuery(query): RawQuery) -> Answer {
    let Options { mut project, saved, stability_window, stability_threshold, auto_heal, .. } =
        fields(query.as_deref())?;
    // The navigation may come from the job of a project that has no history yet.
    let mut projects = dashboard.projects(&mut String::new()).await?;
    if choose(&projects, &mut project).is_err() {
        project = projects[0].name.clone();
    }
    let mut is_unsaved = false;
    for shown in projects.iter_mut().filter(|own| own.name == project && !caller.wants_json) {
        let stored = shown.clone();
        shown.stability_window = stability_window.unwrap_or(stored.stability_window);
        shown.stability_threshold = stability_threshold.unwrap_or(stored.stability_threshold);
        shown.auto_heal = auto_heal.unwrap_or(stored.auto_heal);
        is_unsaved = *shown != stored;
    }
    Ok(caller.show(&SettingsPage { projects, project, was_saved: saved, is_unsaved }))
}
