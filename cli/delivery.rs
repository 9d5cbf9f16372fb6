//! What becomes of a job's report: the quarantine is applied, it is shown and written, and it gives the exit status.

use std::{
    fs::File,
    io::{self, BufWriter, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use clap::Args;
use flakesift_core::{
    quarantine::{self, Entry},
    report::{Overview, Report},
};
use flakesift_pages::reports::Format;

use crate::{
    arguments::Output,
    exit::{Exit, FailOn},
    output::{self, Destination},
    quarantine::{Honouring, today},
    venue::project_folder,
};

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
}

impl ReportFlags {
    pub fn or(self, fallback: Self) -> Self {
        Self {
            html: self.html.or(fallback.html),
            markdown: self.markdown.or(fallback.markdown),
            junit: self.junit.or(fallback.junit),
            csv: self.csv.or(fallback.csv),
        }
    }
}

pub struct Delivery {
    files: Vec<(Format, PathBuf)>,
    fail_on: Vec<FailOn>,
    quarantine: Vec<Entry>,
}

fn is_standard_output(path: &Path) -> bool {
    path == Path::new("-")
}

impl Delivery {
    /// Fails now, rather than after an hour of runs.
    pub fn new(
        project: &Path,
        json: Option<PathBuf>,
        flags: ReportFlags,
        fail_on: Vec<FailOn>,
        honouring: Honouring,
    ) -> Result<Self> {
        let paths = [flags.html, flags.markdown, flags.junit, flags.csv, json];
        let files: Vec<_> =
            Format::ALL.into_iter().zip(paths).filter_map(|(format, path)| Some((format, path?))).collect();
        for (at, (format, path)) in files.iter().enumerate() {
            Destination::check(Some(path.clone()))?;
            let is_same = |other: &Path| std::path::absolute(other).ok() == std::path::absolute(path).ok();
            if let Some((other, _)) = files[..at].iter().find(|(_, other)| is_same(other)) {
                let [first, second] = [other, format].map(|format| format.names()[0]);
                ensure!(
                    path == Path::new("/dev/null"),
                    "{first} and {second} would both go to {}. Give each a file of its own",
                    path.display()
                );
            }
        }
        Ok(Self { files, fail_on, quarantine: honouring.entries(project)? })
    }

    /// For a command that is not given the project's folder.
    pub fn of(Output { json, files, fail_on, honouring }: &Output) -> Result<Self> {
        Self::new(&project_folder()?, json.clone(), files.clone(), fail_on.clone(), *honouring)
    }

    pub fn needs_overview(&self) -> bool {
        self.files.iter().any(|(format, _)| *format == Format::Html)
    }

    /// `resume` is the command that would go on with the job.
    pub fn deliver(&self, mut report: Report, overview: Option<Overview>, resume: Option<&str>) -> Result<Exit> {
        quarantine::apply(&self.quarantine, today(), &mut report);
        let overview = overview.map_or_else(|| Overview::of(&report), |overview| overview.with_excuses_of(&report));
        let has_output = self.files.iter().any(|(_, path)| is_standard_output(path));
        let mut outcome = output::summarise(&output::summary::of(&report, resume), &report.errors, has_output);
        // One file that cannot be written is no reason to lose the others.
        for (format, path) in &self.files {
            let written = open(path)
                .map(BufWriter::new)
                .and_then(|mut out| format.write(&report, &overview, &mut out).and_then(|()| out.flush()));
            outcome = outcome
                .and(output::unless_reader_left(written.with_context(|| format!("cannot write {}", path.display()))));
        }
        outcome.map(|()| Exit::of(&report, &self.fail_on))
    }
}

fn open(path: &Path) -> io::Result<Box<dyn Write>> {
    // Other commands of the step may have written to it.
    let is_shared = std::env::var_os("GITHUB_STEP_SUMMARY").is_some_and(|summary| summary == path);
    Ok(match is_standard_output(path) {
        true => Box::new(io::stdout().lock()),
        false => Box::new(File::options().create(true).write(true).append(is_shared).truncate(!is_shared).open(path)?),
    })
}
