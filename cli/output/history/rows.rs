//! The files that `flakesift export` writes.

use std::{
    io::{BufWriter, Write},
    path::PathBuf,
};

use anyhow::{Context, Result};
use clap::ValueEnum;
use flakesift_core::report::SCHEMA;
use flakesift_pages::reports::inert;
use flakesift_proto::{v1, word};
use serde::Serialize;

use crate::output::{files, tables::date};

const COLUMNS: [&str; 15] = [
    "history",
    "flaky",
    "test",
    "commit",
    "uncommitted",
    "branch",
    "commit_time",
    "time",
    "job",
    "mode",
    "worker",
    "outcome",
    "type",
    "message",
    "signature",
];
/// The first of those are a sample's only.
const SAMPLE_COLUMNS: usize = 2;
const JAVA_TEST: [&str; 2] = ["Module Path", "Fully-Qualified Test Name (packageName.ClassName.methodName)"];
const PYTHON_TEST: [&str; 1] = ["Pytest Test Name (PathToFile::TestClass::TestMethod or PathToFile::TestMethod)"];

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    /// A row for each result
    Csv,
    /// A JSON object for each result
    Jsonl,
    /// The flaky tests, in the columns of the International Dataset of Flaky Tests
    Idoft,
}

#[derive(Serialize)]
struct Row<'a> {
    schema: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    history: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    flaky: Option<bool>,
    test: &'a str,
    commit: &'a str,
    uncommitted: &'a str,
    branch: &'a str,
    commit_time: String,
    time: String,
    job: &'a str,
    mode: String,
    worker: &'a str,
    outcome: String,
    r#type: &'a str,
    message: &'a str,
    signature: &'a str,
}

pub struct Rows {
    path: Option<PathBuf>,
    format: Format,
    is_sample: bool,
    /// Opened once there is an answer, so that an error leaves an earlier file as it was.
    out: Option<BufWriter<Box<dyn Write>>>,
}

fn csv_line(cells: &[&str]) -> Result<Vec<u8>> {
    let mut csv = csv::WriterBuilder::new().buffer_capacity(256).from_writer(Vec::new());
    csv.write_record(cells.iter().map(|cell| inert(cell)))?;
    Ok(csv.into_inner()?)
}

impl Rows {
    pub fn new(path: Option<PathBuf>, format: Format, is_sample: bool) -> Result<Self> {
        files::check(path.as_deref().map(|path| ("the export", path)))?;
        Ok(Self { path, format, is_sample, out: None })
    }

    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let open = || files::open(self.path.as_deref().unwrap_or("-".as_ref()));
        let out = match self.out.take() {
            Some(out) => out,
            None => BufWriter::new(open().with_context(|| self.complaint())?),
        };
        self.out.insert(out).write_all(bytes).with_context(|| self.complaint())
    }

    fn complaint(&self) -> String {
        self.path
            .as_ref()
            .map_or("cannot write to standard output".into(), |path| format!("cannot write {}", path.display()))
    }

    pub fn results(&mut self, results: &[v1::RecordedResult]) -> Result<()> {
        let (skipped, unknown) = (if self.is_sample { 0 } else { SAMPLE_COLUMNS }, v1::Revision::default());
        if self.out.is_none() {
            self.write(&if self.format == Format::Csv { csv_line(&COLUMNS[skipped..])? } else { Vec::new() })?;
        }
        for result in results {
            let revision = result.revision.as_ref().unwrap_or(&unknown);
            let row = Row {
                schema: SCHEMA,
                history: self.is_sample.then_some(result.history),
                flaky: self.is_sample.then_some(result.flaky),
                test: &result.test,
                commit: &revision.commit,
                uncommitted: &revision.uncommitted,
                branch: &revision.branch,
                commit_time: revision.commit_unix_millis.map(date).unwrap_or_default(),
                time: date(result.unix_millis),
                job: &result.job,
                mode: if result.job.is_empty() { "imported".into() } else { word(result.mode()) },
                worker: &result.worker,
                outcome: word(result.status()),
                r#type: &result.r#type,
                message: &result.message,
                signature: &result.signature,
            };
            let line = if self.format == Format::Jsonl {
                [serde_json::to_vec(&row)?, vec![b'\n']].concat()
            } else {
                let Row { test, commit, uncommitted, branch, job, worker, r#type, message, signature, .. } = row;
                let (history, flaky) = (result.history.to_string(), result.flaky.to_string());
                let (commit_time, time, mode, outcome) = (&*row.commit_time, &*row.time, &*row.mode, &*row.outcome);
                let cells = [
                    &*history,
                    &flaky,
                    test,
                    commit,
                    uncommitted,
                    branch,
                    commit_time,
                    time,
                    job,
                    mode,
                    worker,
                    outcome,
                    r#type,
                    message,
                    signature,
                ];
                csv_line(&cells[skipped..])?
            };
            (0..result.count).try_for_each(|_| self.write(&line))?;
        }
        Ok(())
    }

    /// In the columns for Python if the tests are pytest's, and otherwise in those for Java.
    pub fn idoft(&mut self, project: &v1::Project, tests: Vec<v1::FlakyTest>) -> Result<()> {
        let is_python = !tests.is_empty() && tests.iter().all(|test| test.id.contains(".py::"));
        let row = |test: v1::FlakyTest| {
            let commit = test.revision.filter(|revision| revision.uncommitted.is_empty()).unwrap_or_default().commit;
            let in_module = test
                .id
                .split_once("::")
                .filter(|(module, name)| !module.contains('#') && name.contains('#') && !name.contains(" #"));
            let (module, name) = in_module.unwrap_or((".", &test.id));
            let name = if name.contains(" #") { name.to_owned() } else { name.replacen('#', ".", 1) };
            let named = if is_python { vec![test.id.clone()] } else { vec![module.to_owned(), name] };
            [vec![project.url.clone(), commit], named, vec![test.category], vec![String::new(); 3]].concat()
        };
        let mut rows: Vec<Vec<String>> = tests.into_iter().map(row).collect();
        rows.sort_by_cached_key(|row| row[row.len() - 5].to_uppercase());
        let mut csv = csv::Writer::from_writer(Vec::new());
        let named = if is_python { &PYTHON_TEST[..] } else { &JAVA_TEST };
        csv.write_record(
            [&["Project URL", "SHA Detected"], named, &["Category", "Status", "PR Link", "Notes"]].concat(),
        )?;
        rows.iter().try_for_each(|row| csv.write_record(row.iter().map(|cell| inert(cell))))?;
        self.write(&csv.into_inner()?)
    }

    pub fn finish(&mut self) -> Result<()> {
        self.out.as_mut().map_or(Ok(()), Write::flush).with_context(|| self.complaint())
    }
}
