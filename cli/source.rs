//! Where jobs and their reports are read from: a store, or a coordinator.

use anyhow::{Context, Result};
use flakesift_client::Client;
use flakesift_coordinator::{
    overview_of, report_of,
    store::{JobId, Store, StoreError},
};
use flakesift_core::report::{Overview, Report};
use flakesift_proto::v1::Job;
use tokio::runtime::Runtime;

use crate::{
    arguments::StoreLocation,
    commands::{follow::fetch_replays, runtime},
    embedded::program_name,
    venue::{IfMissing, Venue},
};

/// Of a coordinator, which may have years of them.
const MOST_REMOTE_JOBS: usize = 1000;

pub enum Source {
    Store(Store),
    Coordinator(Runtime, Box<Client>),
}

impl Source {
    pub fn find(location: &StoreLocation) -> Result<Self> {
        Ok(match Venue::near(location, IfMissing::Refuse)? {
            Venue::Store(store) => Self::Store(store),
            Venue::Coordinator(remote) => {
                let runtime = runtime()?;
                let client = runtime.block_on(remote.client())?;
                Self::Coordinator(runtime, client.into())
            }
        })
    }

    /// Nothing if there is no store yet.
    pub fn if_any(location: &StoreLocation) -> Result<Option<Self>> {
        match Self::find(location) {
            Err(error) if location.store.is_none() && matches!(error.downcast_ref(), Some(StoreError::Missing(_))) => {
                Ok(None)
            }
            found => found.map(Some),
        }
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

    /// Never empty.
    pub fn newest_first(&self, only: Option<JobId>) -> Result<Vec<JobId>> {
        let jobs: Vec<JobId> = match only {
            Some(job) => vec![job],
            None => self.jobs()?.iter().filter_map(|job| job.id.parse().ok()).collect(),
        };
        Some(jobs)
            .filter(|jobs| !jobs.is_empty())
            .context("there are no jobs yet. Run `flakesift run` or `flakesift submit` first")
    }

    pub fn report(&self, job: JobId) -> Result<Report> {
        Ok(match self {
            Self::Store(store) => report_of(store, job, &program_name())?,
            Self::Coordinator(runtime, client) => runtime.block_on(client.report(&job.to_string()))?,
        })
    }

    pub fn overview(&self, job: JobId) -> Result<Overview> {
        Ok(match self {
            Self::Store(store) => overview_of(store, job, &program_name())?,
            Self::Coordinator(runtime, client) => runtime.block_on(client.overview(&job.to_string()))?,
        })
    }

    pub fn fetch_replays(&self, report: &Report) {
        if let Self::Coordinator(runtime, client) = self {
            runtime.block_on(fetch_replays(client, report, ".".as_ref()));
        }
    }
}
