//! `flakesift.v1.JobService`.

use std::{path::Path, time::Duration};

use flakesift_core::policy::Limits;
use flakesift_proto::v1::{self, job_service_server::JobService};
use tokio::sync::watch;
use tonic::{Request, Response, Status};

use super::{Answer, Answers, check_labels, fitting, job_id};
use crate::{
    error::{Error, check_name, invalid},
    handle::Coordinator,
    job::JobUpdate,
    store::JobId,
    stored_job::{JobStatus, features_of, report_of, status_of},
};

const LARGEST_PAGE: usize = 1000;
const MOST_CHANGED_FILES: usize = 100_000;
const MOST_BASE_COMMITS: usize = 10_000;

fn page_size(asked: u32) -> usize {
    if asked == 0 { LARGEST_PAGE } else { LARGEST_PAGE.min(asked as usize) }
}

fn page_token<T: std::str::FromStr>(token: &str, first: T) -> Result<T, Error> {
    if token.is_empty() {
        Ok(first)
    } else {
        token.parse().map_err(|_| invalid("the page token is not one that the coordinator gave"))
    }
}

fn check(spec: &v1::JobSpec) -> Result<(), Error> {
    spec.stopping_policy().map_err(invalid)?;
    check_labels(&spec.require)?;
    let Some(execution) = &spec.execution else { return Err(invalid("the spec has no execution")) };
    crate::history::provenance(spec.provenance.clone(), "")?;
    if spec
        .change
        .as_ref()
        .is_some_and(|change| change.files.len() > MOST_CHANGED_FILES || change.base_commits.len() > MOST_BASE_COMMITS)
    {
        return Err(invalid(format!(
            "a change has at most {MOST_CHANGED_FILES} files and {MOST_BASE_COMMITS} commits. Judge the whole suite instead"
        )));
    }
    if execution.project_dir.len() > 4096 {
        return Err(invalid("the project's path is longer than 4,096 bytes"));
    }
    match execution
        .env
        .iter()
        .find(|(name, value)| name.is_empty() || name.contains(['=', '\0']) || value.contains('\0'))
    {
        Some((name, _)) => Err(invalid(format!("{name:?} cannot be an environment variable"))),
        None => Ok(()),
    }
}

impl Coordinator {
    pub(crate) async fn describe(&self, id: JobId) -> Result<v1::Job, Error> {
        match self.ask(move |engine| engine.describe(id)).await? {
            Some(job) => Ok(job),
            None => self.in_background(move |this| Ok(this.store.job(id)?)).await,
        }
    }

    pub(crate) async fn status(&self, id: JobId) -> Result<JobStatus, Error> {
        match self.ask(move |engine| engine.summary(id).zip(engine.overview(id))).await? {
            Some((summary, overview)) => Ok(JobStatus { summary, overview, progress: None }),
            None => self.in_background(move |this| status_of(&this.store, id, this.config.program())).await,
        }
    }
}

/// The findings from `cursor` on, as they come, and then the job's end. It stops short if the coordinator does.
fn follow(mut view: watch::Receiver<JobUpdate>, cursor: usize) -> Answers<v1::WatchJobResponse> {
    view.mark_changed();
    Box::pin(futures::stream::unfold(Some((view, cursor)), async |state| {
        let (mut view, cursor) = state?;
        let has_more = cursor < view.borrow().findings.len();
        if !has_more && view.changed().await.is_err() {
            return Some((Err(Error::Stopped.into()), None));
        }
        let (mut job, findings, is_behind) = {
            let seen = view.borrow_and_update();
            let unsent = seen.findings.get(cursor..).unwrap_or_default();
            let findings = unsent[..fitting(unsent)].to_vec();
            let is_behind = findings.len() < unsent.len();
            (seen.job.clone(), findings, is_behind)
        };
        if is_behind {
            job.set_state(v1::JobState::Running);
        }
        let cursor = cursor + findings.len();
        let next = (job.state() == v1::JobState::Running).then_some((view, cursor));
        Some((Ok(v1::WatchJobResponse { job: Some(job), findings, cursor: cursor as u64 }), next))
    }))
}

#[tonic::async_trait]
impl JobService for Coordinator {
    type WatchJobStream = Answers<v1::WatchJobResponse>;

    async fn submit_job(&self, request: Request<v1::SubmitJobRequest>) -> Answer<v1::SubmitJobResponse> {
        let v1::SubmitJobRequest { spec, idempotency_key } = request.into_inner();
        let mut spec = spec.unwrap_or_default();
        spec.execution.iter_mut().for_each(|execution| execution.secret_digests.clear());
        check(&spec)?;
        check_name("an idempotency key", &idempotency_key)?;
        let spec = self.in_background(move |this| this.check_files(&spec).map(|()| spec)).await?;
        let job = self.ask(move |engine| engine.submit(spec, &idempotency_key)).await??;
        Ok(Response::new(v1::SubmitJobResponse { job: Some(job) }))
    }

    async fn resume_job(&self, request: Request<v1::ResumeJobRequest>) -> Answer<v1::ResumeJobResponse> {
        let v1::ResumeJobRequest { job, max_runs, budget_millis, env } = request.into_inner();
        let (id, limits) = (job_id(&job)?, Limits { max_runs, budget: budget_millis.map(Duration::from_millis) });
        self.in_background(move |this| this.check_files(&this.store.spec(id)?)).await?;
        let job = self.ask(move |engine| engine.resume(id, limits, env)).await??;
        Ok(Response::new(v1::ResumeJobResponse { job: Some(job) }))
    }

    async fn cancel_job(&self, request: Request<v1::CancelJobRequest>) -> Answer<v1::CancelJobResponse> {
        let id = job_id(&request.get_ref().job)?;
        self.ask(move |engine| engine.cancel(id)).await?;
        Ok(Response::new(v1::CancelJobResponse { job: Some(self.describe(id).await?) }))
    }

    async fn get_job(&self, request: Request<v1::GetJobRequest>) -> Answer<v1::GetJobResponse> {
        let id = job_id(&request.get_ref().job)?;
        let from_store = move |this: &Self| {
            let rebuilt = || report_of(&this.store, id, this.config.program()).map(|report| (&report).into());
            Ok((this.store.job(id)?, this.store.summary(id)?.map_or_else(rebuilt, Ok)?))
        };
        let (job, summary) = match self.ask(move |engine| engine.describe(id).zip(engine.summary(id))).await? {
            Some(found) => found,
            None => self.in_background(from_store).await?,
        };
        Ok(Response::new(v1::GetJobResponse { job: Some(job), summary: Some(summary) }))
    }

    async fn list_jobs(&self, request: Request<v1::ListJobsRequest>) -> Answer<v1::ListJobsResponse> {
        let (before, size) =
            (page_token(&request.get_ref().page_token, JobId(u64::MAX))?, page_size(request.get_ref().page_size));
        let stored = self.in_background(move |this| Ok(this.store.jobs(before, size + 1)?)).await?;
        let latest = |engine: &mut crate::engine::Engine| -> Vec<v1::Job> {
            stored
                .into_iter()
                .map(|job| job.id.parse().ok().and_then(|id| engine.describe(id)).unwrap_or(job))
                .collect()
        };
        let mut jobs = self.ask(latest).await?;
        let rest = jobs.split_off(fitting(&jobs).min(size));
        let next_page_token = jobs.last().filter(|_| !rest.is_empty()).map(|last| last.id.clone()).unwrap_or_default();
        Ok(Response::new(v1::ListJobsResponse { jobs, next_page_token }))
    }

    async fn watch_job(&self, request: Request<v1::WatchJobRequest>) -> Answer<Self::WatchJobStream> {
        let (id, cursor) = (job_id(&request.get_ref().job)?, request.get_ref().cursor);
        if let Some(view) = self.ask(move |engine| engine.jobs.get(&id).map(|job| job.view.subscribe())).await? {
            return Ok(Response::new(follow(view, cursor as usize)));
        }
        let job = self.describe(id).await?;
        if job.state() == v1::JobState::Running {
            return Err(Status::not_found(format!(
                "job {id} is not this coordinator's: another process is running it in the same store"
            )));
        }
        Ok(Response::new(Box::pin(tokio_stream::once(Ok(v1::WatchJobResponse {
            job: Some(job),
            findings: Vec::new(),
            cursor,
        })))))
    }

    async fn list_results(&self, request: Request<v1::ListResultsRequest>) -> Answer<v1::ListResultsResponse> {
        let v1::ListResultsRequest { job, page_size: size, page_token: token, verdicts } = request.into_inner();
        let (id, start, size) = (job_id(&job)?, page_token(&token, 0_u32)? as usize, page_size(size));
        // One more than a page tells whether there is another.
        let wanted = move || start..start + size + 1;
        let from_store = move |this: &Self| match this.store.summary(id)? {
            Some(_) => Ok(this.store.results(id, wanted())?),
            None => {
                let tests = report_of(&this.store, id, this.config.program())?.tests.into_iter();
                Ok(tests.skip(start).take(size + 1).map(Into::into).collect())
            }
        };
        let mut results = match self.ask(move |engine| engine.results(id, wanted())).await? {
            Some(results) => results,
            None => self.in_background(from_store).await?,
        };
        let rest = results.split_off(fitting(&results).min(size));
        let next_page_token = if rest.is_empty() { String::new() } else { (start + results.len()).to_string() };
        results.retain(|result| verdicts.is_empty() || verdicts.contains(&result.verdict));
        Ok(Response::new(v1::ListResultsResponse { results, next_page_token }))
    }

    async fn get_overview(&self, request: Request<v1::GetOverviewRequest>) -> Answer<v1::GetOverviewResponse> {
        let overview = self.status(job_id(&request.get_ref().job)?).await?.overview;
        Ok(Response::new(v1::GetOverviewResponse { overview: Some(overview.into()) }))
    }

    async fn list_features(&self, request: Request<v1::ListFeaturesRequest>) -> Answer<v1::ListFeaturesResponse> {
        let (id, start) = (job_id(&request.get_ref().job)?, page_token(&request.get_ref().page_token, 0_u32)? as usize);
        let all = self.in_background(move |this| features_of(&this.store, id)).await?;
        let mut tests: Vec<v1::TestFeatures> = all.into_iter().skip(start).map(Into::into).collect();
        let rest = tests.split_off(fitting(&tests));
        let next_page_token = if rest.is_empty() { String::new() } else { (start + tests.len()).to_string() };
        Ok(Response::new(v1::ListFeaturesResponse { tests, next_page_token }))
    }

    async fn get_replay(&self, request: Request<v1::GetReplayRequest>) -> Answer<v1::GetReplayResponse> {
        let v1::GetReplayRequest { job, replay_file } = request.into_inner();
        let json = String::from_utf8_lossy(&self.file_of(&job, &replay_file, ".json").await?).into_owned();
        Ok(Response::new(v1::GetReplayResponse { json }))
    }

    async fn get_trace(&self, request: Request<v1::GetTraceRequest>) -> Answer<v1::GetTraceResponse> {
        let v1::GetTraceRequest { job, trace } = request.into_inner();
        Ok(Response::new(v1::GetTraceResponse { zip: self.file_of(&job, &trace, ".zip").await?.into() }))
    }
}

impl Coordinator {
    /// One that a job's report names. Only its last part counts.
    async fn file_of(&self, job: &str, file: &str, ending: &str) -> Result<Vec<u8>, Status> {
        let prefix = format!("{}-", job_id(job)?);
        let name = Path::new(file).file_name().and_then(|name| name.to_str());
        let path = name
            .filter(|name| name.starts_with(&prefix) && name.ends_with(ending))
            .map(|name| self.store.replay_folder().join(name));
        let bytes = self.in_background(|_| Ok(path.and_then(|path| std::fs::read(path).ok()))).await?;
        bytes.ok_or_else(|| {
            Status::not_found(format!("job {job} has no file {file:.200?}. Give one that its results name"))
        })
    }
}
