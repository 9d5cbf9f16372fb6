//! The job that a command's flags and the project's settings ask for.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use flakesift_client::Client;
use flakesift_coordinator::store::JobId;
use flakesift_proto::v1::{Job, JobSpec, Project};

use super::job_output::JobOutput;
use crate::{
    flags::{RunFlags, settings::Settings},
    git::Repository,
    output,
};

/// A project, and its settings with the flags over them.
pub struct Request {
    pub project: PathBuf,
    pub settings: Settings,
}

impl Request {
    pub fn new(dir: &Path, flags: &Settings) -> Result<Self> {
        let project =
            dir.canonicalize().with_context(|| format!("cannot open the project folder {}", dir.display()))?;
        if !project.is_dir() {
            bail!(
                "{0} is not a folder. To run only that file, pass it to the test framework: flakesift run -- {0}",
                dir.display()
            );
        }
        let settings = flags.clone().relative_to(&std::env::current_dir()?).or(Settings::of_project(&project)?);
        Ok(Self { project, settings })
    }
}

impl RunFlags {
    pub fn job_output(&self, Request { project, settings }: &Request) -> Result<JobOutput> {
        let files = self.files.clone().or(settings.files());
        let mut output =
            JobOutput::new(project, settings.json.clone(), files, settings.fail_on.clone(), self.quarantine_flag)?;
        output.allows_unfinished = settings.allow_unfinished;
        Ok(output)
    }

    /// `local` has the projects of a local store.
    pub fn job_spec(&self, Request { project, settings }: &Request, local: &[Project]) -> Result<JobSpec> {
        let base = self.changed_since.as_ref().or(settings.changed_since.as_ref());
        let change = base.map(|base| Repository::of(project)?.change_since(base).context("cannot use --changed-since"));
        Ok(JobSpec {
            change: change.transpose()?,
            provenance: Some(self.provenance_flags.of_job(settings.project.as_deref(), project, local)?),
            ..settings.job_spec(project)?
        })
    }
}

impl Request {
    /// Goes on with a job. `flags` are the settings that the command line gave.
    pub async fn resume(&self, client: &Client, job: JobId, flags: &Settings) -> Result<Job> {
        let job = client.job(&job.to_string()).await?;
        if flags.defines_a_job(&job.secret_env) {
            output::remark(
                "A resumed job keeps its own settings. Only -j, --max-runs, --budget and the output's apply.",
            );
        }
        Ok(client.resume(flags.resumption(&job, &self.settings)).await?)
    }
}
