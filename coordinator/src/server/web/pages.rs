//! Gathers what each page shows.

use std::{sync::Arc, time::Duration};

use axum::{
    Extension,
    extract::{Path, RawQuery, State},
};
use flakesift_core::{
    history::ranking::rank,
    report::{Report, TestReport},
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
    history::{provenance_of, standings},
    service::job_id,
    store::{JobId, Store, StoreError},
    stored_job::JobStatus,
};

/// After this, a page shows the answer that it had, and fetches the new one later.
const PATIENCE: Duration = Duration::from_millis(150);
/// Looking at a job may take this share of the time that running it does.
const STATUS_SHARE: u32 = 10;
const MOST_OTHERS: usize = 20;
const COMMITS: u32 = 60;
const JOBS: u32 = 50;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Options {
    project: String,
    before: String,
    saved: bool,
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
    let (project, branch) = (filter.project.clone(), filter.branch.clone());
    let scope = v1::Scope { project: project.clone(), branch: branch.clone(), jobs: Vec::new() };
    let (coordinator, name) = (dashboard.coordinator.clone(), project.clone());
    let edition = dashboard.read(move |store| Ok(store.edition(&name)?)).await?;
    let make = async move { coordinator.with_history_turn(move |store| standings::of_project(store, &scope)).await };
    let made = dashboard
        .standings
        .get((project, branch), edition, caller.patience(), |made| made.edition >= edition, make)
        .await?;
    let page = dashboard.coordinator.with_history_turn(move |store| {
        let (listed, is_stale) = (&made.value.tests, made.edition < edition);
        let ranking = rank(listed, filter.query());
        let is_search = !filter.q.trim().is_empty() && filter.state.is_none() && ranking.page == ranking.pages;
        let others = if is_search {
            standings::others(store, &filter.project, &filter.q, listed, MOST_OTHERS)?
        } else {
            Vec::new()
        };
        let (branches, all_tests) = (made.value.branches.clone(), made.value.all_tests);
        Ok(TestsPage { filter, projects, branches, all_tests, ranking, others, is_stale })
    });
    Ok(caller.show(&page.await?))
}

pub async fn test(State(dashboard): Served, Extension(caller): CallerResult, RawQuery(query): RawQuery) -> Answer {
    let mut address: TestAddress = fields(query.as_deref())?;
    // A project has no history until its first job has ended.
    dashboard.projects(&mut address.project).await.or_else(|error| address.job.map(|_| Vec::new()).ok_or(error))?;
    let asked = dashboard.row_of(address.job.map(JobId), &address.id, caller).await?;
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
        Ok((TestPage { address, standing: standing.map(Into::into), history, finding }, last_job))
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
    let v1::ListJobsResponse { jobs, next_page_token } = dashboard.coordinator.list_jobs(request).await?.into_inner();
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
    let Options { mut project, saved, .. } = fields(query.as_deref())?;
    // The navigation may come from the job of a project that has no history yet.
    let projects = dashboard.projects(&mut String::new()).await?;
    if choose(&projects, &mut project).is_err() {
        project = projects[0].name.clone();
    }
    Ok(caller.show(&SettingsPage { projects, project, was_saved: saved }))
}
