//! Runs the user's test command, and reads its report.

use std::{fs::File, path::Path, process::Command};

use anyhow::{Context, Result, ensure};
use flakesift_core::suite::MAX_TESTS;
use flakesift_reports::{Case, Outcome, junit, tap::Tap, text::Text};
use walkdir::WalkDir;

use crate::{
    driver::{DriverFiles, Ended},
    event::{Ending, Reported},
};

const MOST_BYTES: u64 = 256 << 20;

pub struct Report {
    /// As far as it goes.
    pub cases: Vec<Case>,
    /// Failures that are no test's, such as that of a build.
    pub outside_tests: Vec<String>,
    /// Why it is not whole, if it is not.
    pub problem: Option<String>,
    pub ended: Ended,
}

impl Report {
    /// The command may write a file, or a folder of files. If it does neither, what it prints is taken for TAP.
    pub fn of(mut command: Command, driver_files: &DriverFiles) -> Result<Self> {
        let (path, mut printed) = (driver_files.path("report.xml")?, Tap::default());
        command.env("FLAKESIFT_REPORT", &path);
        let ended = driver_files.watch(command, |line| {
            if printed.cases().len() <= MAX_TESTS {
                printed.read_line(line);
            }
        })?;
        let is_report = |entry: &walkdir::DirEntry| {
            entry.file_type().is_file()
                && entry.path().extension().is_some_and(|ending| ending == "xml" || ending == "tap")
        };
        let (mut cases, mut outside_tests) = (Vec::new(), Vec::new());
        let files: Vec<_> = WalkDir::new(&path).sort_by_file_name().into_iter().flatten().filter(is_report).collect();
        let read = match files.is_empty() {
            true => take_tap(&printed, &mut cases),
            false => files.iter().try_for_each(|file| take_file(file.path(), &mut cases, &mut outside_tests)),
        };
        Ok(Self { cases, outside_tests, problem: read.err().map(|error| format!("{error:#}")), ended })
    }
}

fn take_file(path: &Path, cases: &mut Vec<Case>, outside_tests: &mut Vec<String>) -> Result<()> {
    let mut text = Text::new(File::open(path)?);
    if text.is_xml()? {
        let (own, problems) = junit::parse(text).context("its XML cannot be read")?;
        cases.extend(own);
        outside_tests.extend(problems);
        return Ok(());
    }
    let mut tap = Tap::default();
    text.whole(MOST_BYTES)?.lines().for_each(|line| tap.read_line(line));
    tap.cases().iter().try_for_each(|case| text.check_name(&case.name))?;
    take_tap(&tap, cases)
}

fn take_tap(tap: &Tap, cases: &mut Vec<Case>) -> Result<()> {
    cases.extend_from_slice(tap.cases());
    ensure!(tap.is_complete(), if tap.cases().is_empty() { "there was none" } else { "its TAP ends early" });
    Ok(())
}

pub fn read_names(path: &Path) -> Result<String> {
    Ok(Text::new(File::open(path)?).whole_and_exact(MOST_BYTES)?)
}

pub fn one_line(text: &str) -> String {
    text.trim().replace(char::is_control, " ")
}

pub fn ending(case: &Case) -> Ending {
    let ending = match &case.outcome {
        Outcome::Passed => Reported::Passed.into(),
        Outcome::Skipped => Reported::Skipped.into(),
        Outcome::Failed { error_type, message } => Ending::new(Reported::Failed, error_type, message.clone()),
    };
    Ending { seconds: case.seconds, ..ending }
}
