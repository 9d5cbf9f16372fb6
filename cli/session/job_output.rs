//! What becomes of a job's report: the quarantine is applied, it is shown and written, and it gives the exit status.

use std::path::{Path, PathBuf};

use anyhow::Result;
use flakesift_core::{
    history::quarantine::{self, Entry},
    report::{Overview, Report},
};
use flakesift_pages::reports::{Format, annotations, page};
use flakesift_predict::prediction::Prediction;

use super::backend::project_folder;
use crate::flags::ReportFlags;
use crate::{
    exit::{Exit, FailOn},
    flags::{Output, QuarantineFlag, settings::Settings},
    output::{
        self,
        files::{self, is_standard_output},
    },
    quarantine::today,
};

/// Takes a finished job's report, shows and writes it as the flags ask, and gives the exit status.
pub struct JobOutput {
    files: Vec<(Format, PathBuf)>,
    fail_on: Vec<FailOn>,
    /// Its file, and the project's folder.
    annotations: Option<(PathBuf, PathBuf)>,
    owner: Option<String>,
    pub since_unix_millis: Option<u64>,
    pub allows_unfinished: bool,
    quarantine: Vec<Entry>,
    /// What ordered the job's work.
    pub prediction: Option<Prediction>,
}

impl JobOutput {
    /// Fails now, rather than after an hour of runs.
    pub fn new(
        project: &Path,
        json: Option<PathBuf>,
        flags: ReportFlags,
        fail_on: Vec<FailOn>,
        quarantine_flag: QuarantineFlag,
    ) -> Result<Self> {
        let paths = [flags.html, flags.markdown, flags.junit, flags.csv, json];
        let files: Vec<_> =
            Format::ALL.into_iter().zip(paths).filter_map(|(format, path)| Some((format, path?))).collect();
        let annotations = flags.annotations.as_deref().map(|path| ("annotations", path));
        files::check(files.iter().map(|(format, path)| (format.names()[0], path.as_path())).chain(annotations))?;
        Ok(Self {
            files,
            annotations: flags.annotations.map(|path| (path, project.to_owned())),
            owner: flags.owner,
            since_unix_millis: flags.since,
            fail_on,
            allows_unfinished: false,
            quarantine: quarantine_flag.entries(project)?,
            prediction: None,
        })
    }

    /// For a command that is not given the project's folder.
    pub fn of(Output { json, files, fail_on, quarantine_flag }: &Output) -> Result<Self> {
        let settings = Settings::nearest()?;
        let fail_on = if fail_on.is_empty() { &settings.fail_on } else { fail_on }.clone();
        let output = Self::new(&project_folder()?, json.clone(), files.clone(), fail_on, *quarantine_flag)?;
        Ok(Self { allows_unfinished: settings.allow_unfinished, ..output })
    }

    pub fn apart_from(self, input: &Path) -> Result<Self> {
        files::spare(self.files.iter().map(|(format, path)| (format.names()[0], path.as_path())), [input])
            .map(|()| self)
    }

    pub fn has_files(&self) -> bool {
        !self.files.is_empty()
    }

    pub fn paths(&self) -> impl Iterator<Item = String> {
        let files = self
            .files
            .iter()
            .map(|(_, path)| path)
            .chain(self.annotations.iter().map(|(path, _)| path))
            .filter(|path| !is_standard_output(path));
        files.filter_map(|path| std::path::absolute(path).ok()?.into_os_string().into_string().ok())
    }

    pub fn needs_overview(&self) -> bool {
        self.files.iter().any(|(format, _)| *format == Format::Html)
    }

    /// `resume` is the command that would go on with the job.
    pub fn deliver(&self, mut report: Report, overview: Option<Overview>, resume: Option<&str>) -> Result<Exit> {
        quarantine::apply(&self.quarantine, today(), &mut report);
        self.owner.iter().for_each(|owner| report.keep_findings_of(owner));
        let overview = overview.filter(|_| self.owner.is_none());
        let overview = overview.map_or_else(|| Overview::of(&report), |overview| overview.with_excuses_of(&report));
        let has_output = self.files.iter().any(|(_, path)| is_standard_output(path));
        let mut outcome = output::summarise(&output::summary::of(&report, resume), &report.errors, has_output);
        // One file that cannot be written is no reason to lose the others.
        for (format, path) in &self.files {
            outcome = outcome.and(files::write(path, |out| match format {
                Format::Html => out.write_all(page(&report, &overview, self.prediction.as_ref()).as_bytes()),
                _ => format.write(&report, &overview, out),
            }));
        }
        if let Some((path, project)) = &self.annotations {
            outcome = outcome.and(output::annotations::write(path, project, annotations::of_report(&report)));
        }
        outcome.map(|()| Exit::of(&report, &self.fail_on, self.allows_unfinished))
    }
}
