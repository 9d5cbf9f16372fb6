//! Which project and commit results belong to.

use std::path::Path;

use anyhow::{Result, ensure};
use clap::Args;
use flakesift_proto::v1::{CodeOwners, Project, Provenance, Revision};

use crate::{ci, git::Repository, output, owners};

pub const HEADING: &str = "History";
pub const PROJECT_VARIABLE: &str = "FLAKESIFT_PROJECT";
const LONGEST_NAME: usize = 253;

#[derive(Args, Clone, Default)]
pub struct ProjectFlag {
    /// Whose history this is [default: the local store's project, or else the path of git's origin, or the folder's name]
    #[arg(long, value_name = "NAME", env = PROJECT_VARIABLE, help_heading = HEADING)]
    pub project: Option<String>,
}

#[derive(Args, Clone, Default)]
pub struct ProvenanceFlags {
    #[command(flatten)]
    pub project: ProjectFlag,

    /// The commit that the tests run on [default: git's, with any uncommitted changes]
    #[arg(long, value_name = "SHA", help_heading = HEADING)]
    pub commit: Option<String>,

    /// The branch that they run on [default: git's, or that of the CI run]
    #[arg(long, value_name = "NAME", help_heading = HEADING)]
    pub branch: Option<String>,
}

impl ProjectFlag {
    /// Without a revision. `local` has the projects of a local store, and is empty for a coordinator.
    pub fn resolve(
        &self,
        setting: Option<&str>,
        folder: &Path,
        repository: Option<&Repository>,
        local: &[Project],
    ) -> Provenance {
        let origin = repository.and_then(|repository| Some((repository.origin()?, &repository.prefix)));
        let project_url = origin.as_ref().map(|((url, _), _)| url.clone()).unwrap_or_default();
        let detected = origin.map(|((_, path), prefix)| format!("{path}/{prefix}").trim_end_matches('/').to_owned());
        let mut project = match (self.project.as_deref().or(setting), local) {
            (Some(given), _) => return Provenance { project: given.to_owned(), project_url, ..Provenance::default() },
            // A folder may be renamed, and a store used from anywhere.
            (None, [only]) if only.url.is_empty() || project_url.is_empty() => only.name.clone(),
            _ => detected.unwrap_or_else(|| folder.file_name().unwrap_or_default().to_string_lossy().into_owned()),
        };
        project = project.replace(char::is_control, " ");
        project.truncate(project.floor_char_boundary(LONGEST_NAME));
        Provenance { project, project_url, ..Provenance::default() }
    }
}

impl ProvenanceFlags {
    /// A commit that git does not know is taken as it is written.
    pub fn revision(&self, repository: Option<&Repository>) -> Result<Revision> {
        let mut revision = match self.commit.as_deref().map(str::trim) {
            Some(commit) => {
                ensure!(!commit.is_empty(), "--commit is empty. Check the variable that it comes from");
                let known = repository.and_then(|repository| Some((repository, repository.revision(commit).ok()?)));
                let is_head = |(repository, revision): &&(&Repository, Revision)| {
                    repository.resolve("HEAD").is_ok_and(|head| head == revision.commit)
                };
                let branch = known.as_ref().filter(is_head).map(|(repository, _)| repository.branch("HEAD"));
                let revision = known
                    .map_or(Revision { commit: commit.to_owned(), ..Revision::default() }, |(_, revision)| revision);
                Revision { branch: branch.unwrap_or_default(), ..revision }
            }
            None => repository
                .and_then(|repository| repository.present().ok())
                .unwrap_or_else(|| Revision { commit: ci::commit().unwrap_or_default(), ..Revision::default() }),
        };
        let in_ci = || ci::branch().filter(|_| revision.branch.is_empty() && revision.commit_unix_millis.is_none());
        revision.branch = self.branch.clone().or_else(in_ci).unwrap_or(revision.branch);
        Ok(revision)
    }

    /// For a job on the files of `folder`.
    pub fn of_job(&self, setting: Option<&str>, folder: &Path, local: &[Project]) -> Result<Provenance> {
        let repository = Repository::of(folder).ok().filter(Repository::tracks_project);
        self.complete(self.project.resolve(setting, folder, repository.as_ref(), local), folder, repository.as_ref())
    }

    /// Adds the revision and the owners. Results are worth having without those, so a fault in CODEOWNERS stops nothing.
    pub fn complete(&self, named: Provenance, folder: &Path, repository: Option<&Repository>) -> Result<Provenance> {
        let code_owners = owners::of(folder, repository).unwrap_or_else(|error| {
            output::remark(&format!("The findings lack their owners: {error:#}."));
            None
        });
        let revision = self.revision(repository)?;
        let is_of_side_branch = owners::is_off_the_main_branch(&revision, repository);
        let commit_unix_millis = revision.commit_unix_millis;
        let code_owners = code_owners.map(|own| CodeOwners { is_of_side_branch, commit_unix_millis, ..own });
        Ok(Provenance { revision: Some(revision), code_owners, ..named })
    }
}
