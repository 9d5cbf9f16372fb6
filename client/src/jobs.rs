//! Starting jobs, following them and reading their reports.

use tonic::Status;

use crate::{Authorized, Backoff, Client, Error, is_transient, stub, v1, v1::job_service_client::JobServiceClient};

/// The same as the JSON report.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Report {
    /// Unset for [`Client::classify`].
    pub job: Option<v1::Job>,
    pub summary: v1::Summary,
    pub tests: Vec<v1::TestResult>,
}

/// What [`Client::watch`] hears.
#[non_exhaustive]
pub enum Update<'a> {
    /// The job as it is now, and its findings since the last update.
    News(&'a v1::Job, Vec<v1::Finding>),
    /// The coordinator cannot be reached. The client is trying again.
    Disconnected(Error),
}

impl Client {
    fn job_service(&self) -> JobServiceClient<Authorized> {
        stub!(self, job_service_client::JobServiceClient)
    }

    /// Without an idempotency key it makes one up, so that its own retries start one job.
    pub async fn submit(&self, spec: v1::JobSpec, idempotency_key: Option<String>) -> Result<v1::Job, Error> {
        let idempotency_key = idempotency_key.unwrap_or_else(|| format!("{:032x}", rand::random::<u128>()));
        let request = v1::SubmitJobRequest { spec: Some(spec), idempotency_key };
        Ok(self.call(|| async { self.job_service().submit_job(request.clone()).await }).await?.job.unwrap_or_default())
    }

    pub async fn resume(&self, request: v1::ResumeJobRequest) -> Result<v1::Job, Error> {
        Ok(self.call(|| async { self.job_service().resume_job(request.clone()).await }).await?.job.unwrap_or_default())
    }

    pub async fn cancel(&self, job: &str) -> Result<v1::Job, Error> {
        let request = v1::CancelJobRequest { job: job.into() };
        Ok(self.call(|| async { self.job_service().cancel_job(request.clone()).await }).await?.job.unwrap_or_default())
    }

    /// The newest jobs first, and at most this many.
    pub async fn jobs(&self, most: usize) -> Result<Vec<v1::Job>, Error> {
        let (mut jobs, mut request) = (Vec::new(), v1::ListJobsRequest::default());
        loop {
            request.page_size = (most - jobs.len()).try_into().unwrap_or(0);
            let page = self.call(|| async { self.job_service().list_jobs(request.clone()).await }).await?;
            jobs.extend(page.jobs);
            request.page_token = page.next_page_token;
            if request.page_token.is_empty() || jobs.len() >= most {
                return Ok(jobs);
            }
        }
    }

    /// Follows a job to its end, across lost connections and restarts of the coordinator.
    pub async fn watch(&self, job: &str, mut hear: impl FnMut(Update)) -> Result<v1::Job, Error> {
        let (mut cursor, mut backoff) = (0, Backoff::within(self.patience));
        loop {
            let listen = async {
                let request = v1::WatchJobRequest { job: job.into(), cursor };
                let mut updates = self.job_service().watch_job(request).await?.into_inner();
                while let Some(update) = updates.message().await? {
                    (cursor, backoff) = (update.cursor, Backoff::within(self.patience));
                    let job = update.job.unwrap_or_default();
                    hear(Update::News(&job, update.findings));
                    if job.state() != v1::JobState::Running {
                        return Ok(job);
                    }
                }
                Err(Status::unavailable("it closed the stream"))
            };
            let status = match listen.await {
                Ok(ended) => return Ok(ended),
                Err(status) => status,
            };
            if !is_transient(&status) || !backoff.wait().await {
                return Err(self.connection.explain(&status));
            }
            hear(Update::Disconnected(self.connection.explain(&status)));
        }
    }

    pub async fn job(&self, job: &str) -> Result<v1::Job, Error> {
        Ok(self.get_job(job).await?.job.unwrap_or_default())
    }

    /// Its report without the tests.
    pub async fn summary(&self, job: &str) -> Result<v1::Summary, Error> {
        Ok(self.get_job(job).await?.summary.unwrap_or_default())
    }

    async fn get_job(&self, job: &str) -> Result<v1::GetJobResponse, Error> {
        self.call(|| async { self.job_service().get_job(v1::GetJobRequest { job: job.into() }).await }).await
    }

    /// The whole report, or what is known so far of a job that is running.
    pub async fn report(&self, job: &str) -> Result<Report, Error> {
        let found = self.get_job(job).await?;
        let mut report = Report { job: found.job, summary: found.summary.unwrap_or_default(), tests: Vec::new() };
        let mut request = v1::ListResultsRequest { job: job.into(), ..Default::default() };
        loop {
            let page = self.call(|| async { self.job_service().list_results(request.clone()).await }).await?;
            report.tests.extend(page.results);
            request.page_token = page.next_page_token;
            if request.page_token.is_empty() {
                return Ok(report);
            }
        }
    }

    /// The counts of its verdicts, and a part of its outcome matrix.
    pub async fn overview(&self, job: &str) -> Result<v1::Overview, Error> {
        let request = v1::GetOverviewRequest { job: job.into() };
        let answer = self.call(|| async { self.job_service().get_overview(request.clone()).await }).await?;
        Ok(answer.overview.unwrap_or_default())
    }

    /// What a job that only measures has measured.
    pub async fn features(&self, job: &str) -> Result<Vec<v1::TestFeatures>, Error> {
        let (mut tests, mut request) = (Vec::new(), v1::ListFeaturesRequest { job: job.into(), ..Default::default() });
        loop {
            let page = self.call(|| async { self.job_service().list_features(request.clone()).await }).await?;
            tests.extend(page.tests);
            request.page_token = page.next_page_token;
            if request.page_token.is_empty() {
                return Ok(tests);
            }
        }
    }

    /// The content of a test's `trace`.
    pub async fn trace(&self, job: &str, trace: &str) -> Result<Vec<u8>, Error> {
        let request = v1::GetTraceRequest { job: job.into(), trace: trace.into() };
        Ok(self.call(|| async { self.job_service().get_trace(request.clone()).await }).await?.zip.into())
    }

    /// The content of a test's `replay_file`.
    pub async fn replay(&self, job: &str, replay_file: &str) -> Result<String, Error> {
        let request = v1::GetReplayRequest { job: job.into(), replay_file: replay_file.into() };
        Ok(self.call(|| async { self.job_service().get_replay(request.clone()).await }).await?.json)
    }
}
