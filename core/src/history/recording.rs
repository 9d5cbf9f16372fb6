//! What one job or one import adds to a project's history. Tests are numbers here, and a pass is only that number.

use std::collections::HashMap;

use crate::{
    outcome::{Failure, Mode, Status},
    report::{Cause, Kind, Verdict},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Judged {
    pub verdict: Verdict,
    pub kind: Option<Kind>,
    pub is_deterministic: bool,
    pub cause: Option<Cause>,
    pub culprit: Vec<String>,
    /// Among the tests of the job's report.
    pub position: u32,
}

impl Judged {
    pub const HEALTHY: Self = Self {
        verdict: Verdict::NonFlaky,
        kind: None,
        is_deterministic: false,
        cause: None,
        culprit: Vec::new(),
        position: 0,
    };
}

/// Outcomes that share their circumstances.
#[derive(Debug)]
pub struct Layer {
    pub unix_millis: u64,
    pub worker: String,
    pub mode: Mode,
    /// Which report of an import it is from.
    pub report: u32,
    /// How often each of its outcomes occurred.
    pub count: u32,
    pub passed: Vec<u32>,
    /// With a failure's position in [`Recording::failures`].
    pub others: Vec<(u32, Status, Option<u32>)>,
}

impl Layer {
    pub fn new(unix_millis: u64, worker: &str, mode: Mode) -> Self {
        Self {
            unix_millis,
            worker: worker.to_owned(),
            mode,
            report: 0,
            count: 1,
            passed: Vec::new(),
            others: Vec::new(),
        }
    }
}

/// The outcomes and findings of one job or import. It is stored whole or not at all.
#[derive(Debug, Default)]
pub struct Recording {
    /// For one test, earlier outcomes come first.
    pub layers: Vec<Layer>,
    pub findings: Vec<(u32, Judged)>,
    /// For tests that were known to be OD: how often their failing order passed.
    pub rechecks: Vec<(u32, u32)>,
    /// When each of a job's native runs of the whole suite ended, if it had no suite failure.
    pub runs_without_suite_failures: Vec<u64>,
    pub failures: Failures,
    /// For a job: the ids of what its listing lacks. Their numbers follow those of the suite.
    pub further_ids: Vec<String>,
}

/// Each distinct failure once.
#[derive(Debug, Default)]
pub struct Failures {
    positions: HashMap<Failure, u32>,
    bytes: usize,
}

impl Failures {
    pub fn position_of(&mut self, failure: Failure) -> u32 {
        let next = self.positions.len() as u32;
        *self.positions.entry(failure).or_insert_with_key(|new| {
            self.bytes += new.error_type.len() + new.message.len();
            next
        })
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// By position.
    pub fn in_order(&self) -> Vec<&Failure> {
        let mut all: Vec<_> = self.positions.iter().collect();
        all.sort_unstable_by_key(|(_, position)| **position);
        all.into_iter().map(|(failure, _)| failure).collect()
    }
}
