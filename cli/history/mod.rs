//! The commands about a project's history.

pub mod bisect;
pub mod export;
pub mod import;
pub mod lab;
pub mod show;
pub mod sweep;
pub mod triage;

use anyhow::Result;
use clap::Args;
use flakesift_proto::v1::{Provenance, Scope};

use crate::{
    arguments::StoreLocation,
    git::Repository,
    provenance::{HEADING, ProjectFlag},
    settings::Settings,
    venue::{IfMissing, Venue, project_folder},
};

/// The project that this folder is in.
struct Home {
    venue: Venue,
    settings: Settings,
    repository: Option<Repository>,
    /// Without a revision.
    provenance: Provenance,
}

impl Home {
    fn find(location: &StoreLocation, project: &ProjectFlag, if_missing: IfMissing) -> Result<Self> {
        let (venue, folder) = (Venue::near(location, if_missing)?, project_folder()?);
        let (settings, repository) = (Settings::nearest()?, Repository::of(&folder).ok());
        let provenance =
            project.resolve(settings.project.as_deref(), &folder, repository.as_ref(), &venue.local_projects()?);
        Ok(Self { venue, settings, repository, provenance })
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
    fn open(&self) -> Result<(Home, Option<Scope>)> {
        let home = Home::find(&self.location, &self.project, IfMissing::Refuse)?;
        let (project, branch) = (home.provenance.project.clone(), self.branch.clone().unwrap_or_default());
        Ok((home, Some(Scope { project, branch, jobs: Vec::new() })))
    }
}
