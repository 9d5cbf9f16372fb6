//! A job at a glance, whatever the size of its suite.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{Report, TestReport, Verdict};
use crate::outcome::Mode;

const MOST_ROWS: usize = 100;
/// Tests of which there is nothing to say fill it up to this many.
const FEWEST_ROWS: usize = 16;

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Overview {
    /// The job's project, commit and date, for a page that is passed on by itself. It is not stored.
    #[serde(skip)]
    pub origin: String,
    pub verdicts: BTreeMap<Verdict, u64>,
    /// Tests that have failed, whether or not they have a row.
    pub failing: u64,
    /// The first runs of rounds and of the project's own command, and any later one that has a test's first failure.
    pub columns: Vec<Column>,
    /// Tests that have failed come first.
    pub rows: Vec<Row>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Column {
    /// Among all the job's runs, from 1.
    pub run: u64,
    pub mode: Mode,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Row {
    #[serde(flatten)]
    pub test: TestReport,
    /// For each column: P for a pass, F for a failure, S for a skip, and a dash for no outcome that counts.
    pub marks: String,
}

impl Overview {
    /// So many of the first runs of rounds have a column.
    pub const FIRST_RUNS: usize = 160;

    /// Without columns, as a report does not have its runs.
    pub fn of(report: &Report) -> Self {
        let tests = report.tests.iter().map(|test| (test, test.verdict, test.is_finding()));
        let (overview, chosen) = Self::choose(tests);
        let row = |test: &TestReport| Row { test: test.clone(), marks: String::new() };
        Self { rows: report.suite_failures.iter().chain(chosen).map(row).collect(), ..overview }
    }

    #[must_use]
    pub fn with_excuses_of(mut self, report: &Report) -> Self {
        let excuses: BTreeMap<_, _> =
            report.entries().filter_map(|test| Some((&test.id, test.excuse.as_ref()?))).collect();
        self.rows.iter_mut().for_each(|row| row.test.excuse = excuses.get(&row.test.id).map(|&excuse| excuse.clone()));
        self
    }

    pub fn tests(&self) -> u64 {
        self.verdicts.values().sum()
    }

    /// Takes each test with its verdict and whether it has failed. Counts them, and picks those that get a row.
    pub fn choose<T>(tests: impl Iterator<Item = (T, Verdict, bool)>) -> (Self, Vec<T>) {
        let (mut overview, mut chosen, mut quiet) = (Self::default(), Vec::new(), Vec::new());
        for (test, verdict, has_failed) in tests {
            *overview.verdicts.entry(verdict).or_default() += 1;
            if has_failed {
                chosen.push((verdict, test));
            } else if quiet.len() < FEWEST_ROWS {
                quiet.push(test);
            }
        }
        overview.failing = chosen.len() as u64;
        chosen.sort_by_key(|(verdict, _)| *verdict);
        let rows = chosen.len().clamp(FEWEST_ROWS, MOST_ROWS);
        (overview, chosen.into_iter().map(|(_, test)| test).chain(quiet).take(rows).collect())
    }
}
