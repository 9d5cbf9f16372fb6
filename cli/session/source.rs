//! Where jobs and their reports are read from: a store, or a coordinator.

use anyhow::{Result, bail, ensure};
use flakesift_client::Client;
use flakesift_coordinator::{
    overview_of, report_of,
    store::{JobId, Store},
};
use flakesift_core::{
    report::{Overview, Report},
    select::named,
};
use flakesift_proto::v1::Job;
use tokio::runtime::Runtime;

use super::{
    answers,
    backend::{Backend, IfMissing, project_folder},
    embedded::{program_name, with_coordinator},
    follow::fetch_replays,
    runtime,
};
use crate::{
    flags::{
        StoreLocation,
        provenance::{PROJECT_VARIABLE, ProjectFlag},
        settings::Settings,
    },
    git::Repository,
};

/// Of a coordinator, which may have years of them.
const MOST_REMOTE_JOBS: usize = 1000;

pub enum Source {
    Store(Store),
    Coordinator(Runtime, Box<Client>),
}

impl Source {
    pub fn find(location: &StoreLocation) -> Result<Self> {
        Ok(match Backend::near(location, IfMissing::Refuse)? {
            Backend::Store(store) => Self::Store(store),
            Backend::Coordinator(remote) => {
                let runtime = runtime()?;
                let client = runtime.block_on(remote.client())?;
                Self::Coordinator(runtime, client.into())
            }
        })
    }

    pub fn job(&self, job: JobId) -> Result<Job> {
        Ok(match self {
            Self::Store(store) => store.job(job)?,
            Self::Coordinator(runtime, client) => runtime.block_on(client.job(&job.to_string()))?,
        })
    }

    /// Newest first.
    pub fn jobs(&self) -> Result<Vec<Job>> {
        Ok(match self {
            Self::Store(store) => store.jobs(JobId(u64::MAX), usize::MAX)?,
            Self::Coordinator(runtime, client) => runtime.block_on(client.jobs(MOST_REMOTE_JOBS))?,
        })
    }

    /// Those of the project that this folder is in, since a coordinator has other projects' too.
    pub fn own_jobs(&self) -> Result<Vec<JobId>> {
        let mut jobs = self.jobs()?;
        if matches!(self, Self::Coordinator(..)) {
            let (folder, settings) = (project_folder()?, Settings::nearest()?);
            let named = std::env::var(PROJECT_VARIABLE).ok().or(settings.project);
            let own =
                ProjectFlag::default().resolve(named.as_deref(), &folder, Repository::of(&folder).ok().as_ref(), &[]);
            jobs.retain(|job| {
                job.project == own.project || folder.starts_with(&job.project_dir) && !job.project_dir.is_empty()
            });
        }
        Ok(by_interest(jobs))
    }

    /// For a command that changes the project by what they found. Never empty.
    pub fn own_newest_first(&self, only: Option<JobId>) -> Result<Vec<JobId>> {
        let jobs = only.map_or_else(|| self.own_jobs(), |job| Ok(vec![job]))?;
        ensure!(
            !jobs.is_empty(),
            "this project has no jobs yet. Run `flakesift run` or `flakesift submit`, or give a job's number"
        );
        Ok(jobs)
    }

    /// The project's own, or if it has none, all. Never empty.
    pub fn newest_first(&self, only: Option<JobId>) -> Result<Vec<JobId>> {
        let jobs = self.own_newest_first(only).or_else(|_| self.jobs().map(by_interest))?;
        ensure!(!jobs.is_empty(), "there are no jobs yet. Run `flakesift run` or `flakesift submit` first");
        Ok(jobs)
    }

    pub fn report(&self, job: JobId) -> Result<Report> {
        Ok(match self {
            Self::Store(store) => report_of(store, job, &program_name())?,
            Self::Coordinator(runtime, client) => runtime.block_on(answers::report(client, &job.to_string()))?,
        })
    }

    pub fn overview(&self, job: JobId) -> Result<Overview> {
        Ok(match self {
            Self::Store(store) => overview_of(store, job, &program_name())?,
            Self::Coordinator(runtime, client) => runtime.block_on(answers::overview(client, &job.to_string()))?,
        })
    }

    pub fn with_client<T>(self, work: impl AsyncFnOnce(&Client) -> Result<T>) -> Result<T> {
        match self {
            Self::Store(store) => runtime()?.block_on(with_coordinator(store, work)),
            Self::Coordinator(runtime, client) => runtime.block_on(work(&client)),
        }
    }

    pub fn add_standing_changes(self, report: &mut Report, since_unix_millis: Option<u64>) -> Result<()> {
        self.with_client(async |client| {
            answers::add_standing_changes(client, report, since_unix_millis).await;
            Ok(())
        })
    }

    /// The latest report that has tests which `pattern` names, and their positions among its entries.
    pub fn latest_with(&self, pattern: &str, only: Option<JobId>) -> Result<(Report, Vec<usize>)> {
        for job in self.newest_first(only)? {
            let report = self.report(job)?;
            let found = named(report.entries().map(|test| test.id.as_str()), pattern);
            if !found.is_empty() {
                self.fetch_replays(&report);
                return Ok((report, found));
            }
        }
        bail!("no test that was judged matches {pattern:?}. `flakesift report --json -` lists the ids")
    }

    pub fn fetch_replays(&self, report: &Report) {
        if let (Self::Coordinator(runtime, client), Ok(project)) = (self, project_folder()) {
            runtime.block_on(fetch_replays(client, report, &project));
        }
    }
}

/// The last step of a bisect is not what anyone means by the latest job.
fn by_interest(mut jobs: Vec<Job>) -> Vec<JobId> {
    jobs.sort_by_key(|job| job.auxiliary);
    jobs.iter().filter_map(|job| job.id.parse().ok()).collect()
}
