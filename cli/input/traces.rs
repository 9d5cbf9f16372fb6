//! Playwright's traces, among the files of an import. They are read here, so their form values and cookies stay here.

use std::{
    collections::HashMap,
    fs::File,
    io::{BufReader, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use flakesift_client::Client;
use flakesift_proto::v1;
use flakesift_reports::{junit, text::Text, trace};

use super::reports::Reports;

/// An element takes about 100 bytes.
const ELEMENTS_IN_A_MESSAGE: usize = 50_000;

/// Each file, with its test's name in the reports.
#[derive(Default)]
pub struct Traces(Vec<(PathBuf, String)>);

fn read(file: &Path) -> Result<trace::Trace> {
    trace::read(BufReader::new(File::open(file)?))
}

/// Its folder and its name, which stay the same wherever CI's files are unpacked.
fn tail(path: &Path) -> Vec<std::ffi::OsString> {
    path.iter().rev().take(2).map(Into::into).collect()
}

/// Nothing unless it is Playwright's, so that no other report is read twice.
fn attachments(report: &Path) -> Option<Vec<(PathBuf, String)>> {
    let mut start = Vec::new();
    Text::new(File::open(report).ok()?).take(1000).read_to_end(&mut start).ok()?;
    let tests = String::from_utf8_lossy(&start)
        .contains("<testsuites id=")
        .then(|| junit::read(File::open(report).ok()?).ok())??
        .tests;
    let beside = |path: &String| report.with_file_name("").join(path.replace('\\', "/"));
    Some(tests.iter().flat_map(|test| test.traces.iter().map(|path| (beside(path), test.id.clone()))).collect())
}

impl Traces {
    /// Those that the reports attach, and those that were given. One that no report has becomes a report of its own.
    pub fn of(reports: &mut Reports) -> Self {
        let mut given: HashMap<_, _> = HashMap::new();
        for file in std::mem::take(&mut reports.traces) {
            given.entry(tail(&file)).or_insert_with(Vec::new).push(file);
        }
        let mut traces = Self::default();
        for (path, test) in reports.paths().filter_map(attachments).flatten() {
            let same = given.get_mut(&tail(&path)).and_then(|files| {
                let at = files.iter().position(|file| file.canonicalize().ok() == path.canonicalize().ok());
                at.or((!path.is_file() && !files.is_empty()).then_some(0)).map(|at| files.remove(at))
            });
            traces.0.extend(same.or(Some(path).filter(|path| path.is_file())).map(|file| (file, test)));
        }
        let mut alone: Vec<PathBuf> = given.into_values().flatten().collect();
        alone.sort();
        for file in alone {
            let as_report = || {
                let report =
                    read(&file)?.as_report().context("it does not name its test. Give the report that attaches it")?;
                let test = junit::read(report.as_bytes())?.tests.pop().context("its test has no name")?.id;
                anyhow::Ok((report, test))
            };
            match as_report().and_then(|(report, test)| reports.add_text(&file, &report).map(|()| test)) {
                Ok(test) => traces.0.push((file, test)),
                Err(error) => reports.refuse(&file, &error),
            }
        }
        traces
    }

    /// Stores their snapshots, and gives each of `tests` what its own then show.
    pub async fn import(
        self,
        client: &Client,
        project: &str,
        reports: &Reports,
        tests: &mut [v1::ImportedTest],
    ) -> Result<()> {
        let (mut runs, mut elements, mut files) = (Vec::new(), 0, self.0.into_iter().peekable());
        while let Some((file, test)) = files.next() {
            match read(&file) {
                Ok(trace::Trace { unix_millis, snapshots, .. }) => {
                    let snapshots = v1::PageSnapshots::from(snapshots);
                    elements += snapshots.pages.iter().map(|page| page.elements.len()).sum::<usize>();
                    runs.push(v1::TracedRun { test, unix_millis, snapshots: Some(snapshots) });
                }
                Err(error) => reports.refuse(&file, &error),
            }
            if elements > ELEMENTS_IN_A_MESSAGE || files.peek().is_none() {
                let request =
                    v1::ImportPageSnapshotsRequest { project: project.to_owned(), runs: std::mem::take(&mut runs) };
                let mut found = client.import_page_snapshots(request).await?.tests;
                tests.iter_mut().for_each(|test| test.locators = found.remove(&test.id).or(test.locators.take()));
                elements = 0;
            }
        }
        Ok(())
    }
}
