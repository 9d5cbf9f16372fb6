//! The report of a job, in the shape of its JSON.
//!
//! The planner's verdicts fill it, and every page, file and answer about a job is made from it. Its fields are public
//! interface, so they are only ever added to.

mod causes;
mod failures;
mod locators;
mod overview;
mod races;
mod standing_changes;
mod test;
mod words;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use self::{
    causes::{Change, Leak, Sensitivity, Shape, StateChangeKind, StateKind},
    failures::{FailureCount, FailureLog},
    locators::{Edit, ElementChange, ElementState, Heal, HealState, LocatorFinding, Locators},
    overview::{Column, Overview, Row},
    races::{Bar, Race, Resource, ResourceKind},
    standing_changes::{StandingChange, StandingChangeKind, StandingChanges, is_owned_by, owned_by},
    test::{
        Arm, Basis, Cause, Excuse, ExcuseCode, Experiment, Kind, Landmark, Measured, OrderEffect, Orders, Outcomes,
        Reproduce, Score, Sketch, StopCode, Stopped, TestReport, UpperByMode, Verdict,
    },
    words::{clean, counted, duration, percent, with_commas},
};
use crate::{outcome::Mode, policy::Policy, score::Prior};

/// The version of the JSON. Fields, and values of `cause` and `code`, may be added within a version.
pub const SCHEMA: u32 = 1;

/// A job's verdicts and cost. This is the JSON that users' programs read, so fields are only ever added.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub schema: u32,
    pub job: String,
    pub state: JobState,
    /// Text, because JSON readers round large integers.
    pub seed: Option<String>,
    pub policy: PolicySummary,
    /// What kept the job, or a part of the suite, from running.
    pub errors: Vec<String>,
    pub notes: Vec<String>,
    /// The command that shows the report adds them from the history.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub standing_changes: Option<StandingChanges>,
    pub cost: Cost,
    /// Unset if the project's own command was not run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub native: Option<NativeRuns>,
    /// What made the project's own command fail outside any test. Each has the shape of a test's report.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub suite_failures: Vec<TestReport>,
    pub tests: Vec<TestReport>,
}

/// The id of every suite failure starts with this.
pub const SUITE_FAILURE: &str = "(suite)";

/// A job's runs of the project's own command.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NativeRuns {
    pub command: String,
    pub runs: u32,
    /// It runs tests at once, or does something else that the rounds do not.
    pub differs: bool,
    /// The runs in which tests overlapped. Those that were shuffled or made wider count here, and not in `runs`.
    #[serde(default)]
    pub concurrent_runs: u32,
    /// The share of the pairs of tests that can overlap which did.
    #[serde(default)]
    pub overlap_coverage: Option<f64>,
}

impl Report {
    /// A report of a job that has judged nothing.
    pub fn empty(job: String, state: JobState, seed: Option<u64>, policy: &Policy) -> Self {
        Self {
            schema: SCHEMA,
            job,
            state,
            seed: seed.map(|seed| seed.to_string()),
            policy: PolicySummary {
                confidence: policy.confidence,
                passes_needed: policy.passes_needed(),
                prior: policy.prior,
                rate_width: policy.rate_width,
                max_runs: policy.limits.max_runs,
                budget_seconds: policy.limits.budget.map(|budget| budget.as_secs_f64()),
            },
            errors: Vec::new(),
            notes: Vec::new(),
            standing_changes: None,
            cost: Cost::default(),
            native: None,
            suite_failures: Vec::new(),
            tests: Vec::new(),
        }
    }

    /// Its tests, and then its suite failures.
    pub fn entries(&self) -> impl Iterator<Item = &TestReport> + Clone {
        self.tests.iter().chain(&self.suite_failures)
    }

    pub fn into_entries(self) -> Vec<TestReport> {
        self.tests.into_iter().chain(self.suite_failures).collect()
    }

    /// Leaves out the findings of all other owners.
    pub fn keep_findings_of(&mut self, owner: &str) {
        let before = self.entries().count();
        for entries in [&mut self.tests, &mut self.suite_failures] {
            entries.retain(|test| !test.is_finding() || is_owned_by(owner, &test.owners, &test.culprit_owners));
        }
        let left_out = before - self.entries().count();
        let note = format!("Left out, as {owner} does not own them: {}.", counted(left_out, "finding"));
        self.notes.extend((left_out > 0).then_some(note));
        self.standing_changes.iter_mut().for_each(|changes| changes.keep_those_of(owner));
    }

    pub fn with_verdict(&self, verdict: Verdict) -> impl Iterator<Item = &TestReport> + Clone {
        self.tests.iter().filter(move |test| test.verdict == verdict)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum JobState {
    Running,
    Finished,
    Interrupted,
    Failed,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PolicySummary {
    pub confidence: f64,
    pub passes_needed: u32,
    pub prior: Prior,
    pub rate_width: Option<f64>,
    pub max_runs: Option<u64>,
    pub budget_seconds: Option<f64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cost {
    pub runs: u64,
    pub test_executions: u64,
    pub wall_seconds: f64,
    pub rounds: u32,
    pub runs_by_mode: BTreeMap<Mode, u64>,
    /// Of `runs`: those that were forks of a process that had already started.
    pub forked_runs: u64,
    /// Of the probes: those under a condition.
    #[serde(default)]
    pub provoked_runs: u64,
    /// The share of ordered pairs of tests that met in a process.
    pub pair_coverage: Option<f64>,
    pub deeper: Option<DeeperJob>,
}

/// What it would take to rule out a lower rate.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DeeperJob {
    pub confidence: f64,
    pub passes_needed: u32,
    pub wall_seconds: f64,
}
