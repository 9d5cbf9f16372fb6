//! A job's report as a file for people, or for other tools.

pub mod annotations;
mod html;
mod junit;
mod markdown;
mod table;
pub mod test_run;

use std::io::{self, Write};

use flakesift_core::report::{JobState, Overview, Report, TestReport, Verdict, counted};

pub use self::{html::of as page, table::inert};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Json,
    Html,
    Markdown,
    Junit,
    Csv,
}

impl Format {
    pub const ALL: [Self; 5] = [Self::Html, Self::Markdown, Self::Junit, Self::Csv, Self::Json];

    /// Its name, the usual ending of its files, and its media type.
    pub fn names(self) -> [&'static str; 3] {
        match self {
            Self::Json => ["JSON", "json", "application/json"],
            Self::Html => ["HTML", "html", "text/html; charset=utf-8"],
            Self::Markdown => ["Markdown", "md", "text/markdown; charset=utf-8"],
            Self::Junit => ["JUnit XML", "xml", "application/xml"],
            Self::Csv => ["CSV", "csv", "text/csv; charset=utf-8"],
        }
    }

    /// Only HTML uses the overview.
    pub fn write(self, report: &Report, overview: &Overview, out: &mut dyn Write) -> io::Result<()> {
        match self {
            Self::Json => {
                serde_json::to_writer_pretty(&mut *out, report).map_err(Into::into).and_then(|()| writeln!(out))
            }
            Self::Html => out.write_all(page(report, overview, None).as_bytes()),
            Self::Markdown => out.write_all(markdown::of(report).as_bytes()),
            Self::Junit => junit::write(report, out),
            Self::Csv => table::write(report, out),
        }
    }
}

/// The tests that have failed: those that count first, and victims of one polluter together.
pub(crate) fn findings(report: &Report) -> Vec<&TestReport> {
    let mut found: Vec<&TestReport> = report.entries().filter(|test| test.is_finding()).collect();
    found.sort_by_key(|test| (test.excuse.is_some(), test.is_only_provoked(), test.verdict, &test.culprits));
    found
}

/// "2 flaky tests and 1 broken test". It claims a clean suite only for a job that shows one.
fn headline(report: &Report) -> String {
    let counting = report.tests.iter().filter(|test| test.excuse.is_none());
    let flaky = counting.clone().filter(|test| test.flaky).count();
    let [broken, undecided] = [Verdict::Broken, Verdict::Undecided]
        .map(|verdict| counting.clone().filter(|test| test.verdict == verdict).count());
    let provoked = counting.clone().filter(|test| test.is_only_provoked()).count();
    let outside = report.suite_failures.iter().filter(|failure| failure.excuse.is_none()).count();
    let found =
        [(flaky, "flaky test"), (broken, "broken test"), (provoked, "provoked failure"), (outside, "suite failure")]
            .into_iter()
            .filter(|(count, _)| *count > 0);
    let found = found.map(|(count, noun)| counted(count, noun)).collect::<Vec<_>>().join(" and ");
    match report.state {
        _ if !found.is_empty() => found,
        JobState::Running => "no flaky test so far".into(),
        JobState::Interrupted => "the job was interrupted".into(),
        _ if !report.errors.is_empty() => "the job had an error".into(),
        _ if undecided > 0 => format!("{} undecided", counted(undecided, "test")),
        _ if report.tests.is_empty() => "no test to judge".into(),
        _ if counting.count() < report.tests.len() => "no new flaky test".into(),
        _ => "no flaky test".into(),
    }
}
