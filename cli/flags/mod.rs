//! The flags and settings that several commands share, and what they mean. A command's own are in its file.
//!
//! Nothing here opens a store or starts a job.

pub mod provenance;
pub mod remote;
pub mod secrets;
pub mod settings;
pub mod values;
pub mod webhooks;

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::{Args, ValueEnum};
use flakesift_coordinator::store::JobId;
use flakesift_core::history::quarantine::Entry;

use self::{
    provenance::ProvenanceFlags,
    remote::Remote,
    settings::{OUT, Settings, WHAT},
};
use crate::{exit::FailOn, quarantine::QuarantineFile};

#[derive(Args, Clone, Copy)]
pub struct Logs {
    /// How to write the log. FLAKESIFT_LOG sets its level
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    pub log_format: LogFormat,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Args)]
pub struct RunFlags {
    /// The project's folder
    #[arg(default_value = ".")]
    pub dir: PathBuf,

    /// Go on with a job that was interrupted, or cut by a limit
    #[arg(long, value_name = "JOB")]
    pub resume: Option<JobId>,

    /// Judge only the tests that the changes since this branch or commit can affect, and fail only on new findings
    #[arg(long, value_name = "REF", conflicts_with = "resume", help_heading = WHAT)]
    pub changed_since: Option<String>,

    #[command(flatten)]
    pub model_flags: ModelFlags,

    #[command(flatten)]
    pub settings: Settings,

    #[command(flatten, next_help_heading = OUT)]
    pub files: ReportFlags,

    #[command(flatten)]
    pub quarantine_flag: QuarantineFlag,

    #[command(flatten, next_help_heading = None)]
    pub provenance_flags: ProvenanceFlags,
}

#[derive(Args)]
pub struct StoreLocation {
    /// Where jobs are kept [default: .flakesift, here or in a folder above]
    #[arg(long, value_name = "DIR")]
    pub store: Option<PathBuf>,

    #[command(flatten)]
    pub remote: Remote,
}

#[derive(Args)]
pub struct Output {
    /// Write the report as JSON; - for standard output
    #[arg(long, value_name = "FILE|-")]
    pub json: Option<PathBuf>,

    #[command(flatten)]
    pub files: ReportFlags,

    /// The findings that give exit status 1 [default: flaky,broken]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    pub fail_on: Vec<FailOn>,

    #[command(flatten)]
    pub quarantine_flag: QuarantineFlag,
}

#[derive(Args, Clone, Default)]
pub struct ReportFlags {
    /// Write the report as one HTML file
    #[arg(long, value_name = "FILE|-")]
    pub html: Option<PathBuf>,

    /// Write it as Markdown, for a pull request or a step summary
    #[arg(long, value_name = "FILE|-")]
    pub markdown: Option<PathBuf>,

    /// Write it as JUnit XML, with a flakyFailure for each flaky test
    #[arg(long, value_name = "FILE|-")]
    pub junit: Option<PathBuf>,

    /// Write it as CSV
    #[arg(long, value_name = "FILE|-")]
    pub csv: Option<PathBuf>,

    /// Mark each finding's line: as commands for GitHub Actions, or in a .json file as GitLab's report of code quality
    #[arg(long, value_name = "FILE|-")]
    pub annotations: Option<PathBuf>,

    /// Show and count only the findings that CODEOWNERS gives to this user or team
    #[arg(long, value_name = "NAME")]
    pub owner: Option<String>,

    /// Say what is new, fixed and back again since this date or so long ago, such as 7d [default: since the last job]
    #[arg(long, value_name = "WHEN", value_parser = values::moment)]
    pub since: Option<u64>,
}

impl ReportFlags {
    pub fn or(self, fallback: Self) -> Self {
        Self {
            html: self.html.or(fallback.html),
            markdown: self.markdown.or(fallback.markdown),
            junit: self.junit.or(fallback.junit),
            csv: self.csv.or(fallback.csv),
            ..self
        }
    }
}

#[derive(Args)]
pub struct ModelFlags {
    /// Settle first the tests that this model finds the riskiest, which matters under a --budget
    #[arg(long, value_name = "FILE", conflicts_with = "resume", help_heading = WHAT)]
    pub model: Option<PathBuf>,

    /// For --model: take the features from this file, and save the run that measures them
    #[arg(long, value_name = "FILE", conflicts_with = "resume", help_heading = WHAT)]
    pub features: Option<PathBuf>,
}

/// For flags of `run` that a command has no use for. It refuses them.
pub fn hiding(ids: &'static [&str]) -> impl Fn(clap::Arg) -> clap::Arg {
    |flag| if ids.contains(&flag.get_id().as_str()) { flag.hide(true) } else { flag }
}

#[derive(Args, Clone, Copy)]
pub struct QuarantineFlag {
    /// Count the failures of quarantined tests too
    #[arg(long)]
    no_quarantine: bool,
}

impl QuarantineFlag {
    pub fn entries(self, project: &Path) -> Result<Vec<Entry>> {
        Ok(if self.no_quarantine { Vec::new() } else { QuarantineFile::of(project)?.entries })
    }
}

#[derive(Args, Clone, Copy)]
pub struct CriteriaFlags {
    /// A test's stability is about its last N ordinary runs, at most 20 [default: the project's, or 5]
    #[arg(long, value_name = "N")]
    pub stability_window: Option<u32>,

    /// A test is unstable below this stability [default: the project's, or 0.75]
    #[arg(long, value_name = "X")]
    pub stability_threshold: Option<f64>,
}

impl From<Remote> for StoreLocation {
    fn from(remote: Remote) -> Self {
        Self { store: None, remote }
    }
}

impl StoreLocation {
    /// For the user to type. Without these flags, a job's number would mean another job.
    pub fn command<'a>(&self, name: &str, last: impl IntoIterator<Item = &'a str>) -> String {
        let mut words = vec!["flakesift".to_owned(), name.to_owned()];
        match &self.store {
            Some(store) => words.extend(["--store".to_owned(), store.display().to_string()]),
            None => words.extend(self.remote.flags()),
        }
        words.extend(last.into_iter().map(str::to_owned));
        shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default()
    }

    pub fn resume_command(&self, name: &str, dir: &Path, job: &str) -> String {
        self.command(name, dir.to_str().filter(|dir| *dir != ".").into_iter().chain(["--resume", job]))
    }
}
