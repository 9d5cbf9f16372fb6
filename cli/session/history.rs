//! Finds the project whose history a command reads or adds to.

use anyhow::{Result, ensure};
use clap::Args;
use flakesift_client::Client;
use flakesift_core::select::too_many;
use flakesift_proto::v1::{self, Provenance, Scope};
use futures::TryStreamExt;

use super::backend::{Backend, IfMissing, project_folder};
use crate::{
    flags::{
        StoreLocation,
        provenance::{HEADING, ProjectFlag},
        settings::Settings,
    },
    git::Repository,
};

/// The project that this folder is in.
pub struct CurrentProject {
    pub backend: Backend,
    pub settings: Settings,
    pub repository: Option<Repository>,
    /// Without a revision.
    pub provenance: Provenance,
}

impl CurrentProject {
    pub fn find(location: &StoreLocation, project: &ProjectFlag, if_missing: IfMissing) -> Result<Self> {
        let (backend, folder) = (Backend::near(location, if_missing)?, project_folder()?);
        let (settings, repository) = (Settings::nearest()?, Repository::of(&folder).ok());
        let provenance =
            project.resolve(settings.project.as_deref(), &folder, repository.as_ref(), &backend.local_projects()?);
        Ok(Self { backend, settings, repository, provenance })
    }
}

/// Which results a command reads.
#[derive(Args)]
pub struct Reading {
    #[command(flatten)]
    project: ProjectFlag,

    /// Only the results of this branch
    #[arg(long, value_name = "NAME", help_heading = HEADING)]
    branch: Option<String>,

    #[command(flatten)]
    location: StoreLocation,
}

impl Reading {
    pub fn open(&self) -> Result<(CurrentProject, Option<Scope>)> {
        let home = CurrentProject::find(&self.location, &self.project, IfMissing::Refuse)?;
        let (project, branch) = (home.provenance.project.clone(), self.branch.clone().unwrap_or_default());
        Ok((home, Some(Scope { project, branch, jobs: Vec::new() })))
    }
}

/// The test's history, if it has one.
pub async fn recorded(client: &Client, project: &str, test: &str) -> Result<Option<v1::TestRecord>> {
    let scope = Some(v1::Scope { project: project.to_owned(), ..v1::Scope::default() });
    let request = v1::GetHistoryRequest { scope, test: test.to_owned(), criteria: None, latest_commits: 1 };
    let pages: Result<Vec<_>, _> = async { client.get_history(request).await?.try_collect().await }.await;
    let mut records: Vec<_> = match pages {
        Err(flakesift_client::Error::Refused { code: tonic::Code::NotFound, .. }) => Vec::new(),
        pages => pages?.into_iter().filter_map(|page| page.test).collect(),
    };
    ensure!(records.len() <= 1, too_many(test, records.len(), &records[0].id));
    Ok(records.pop())
}

pub fn errors_of(files: &[v1::ImportedFile], verb: &str) -> Vec<String> {
    files
        .iter()
        .filter(|file| !file.error.is_empty())
        .map(|file| format!("cannot {verb} {}: {}", file.name, file.error))
        .collect()
}
