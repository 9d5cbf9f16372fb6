//! Finds the project whose history a command reads or adds to.

use anyhow::Result;
use clap::Args;
use flakesift_proto::v1::{self, Provenance, Scope};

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

pub fn errors_of(files: &[v1::ImportedFile], verb: &str) -> Vec<String> {
    files
        .iter()
        .filter(|file| !file.error.is_empty())
        .map(|file| format!("cannot {verb} {}: {}", file.name, file.error))
        .collect()
}
