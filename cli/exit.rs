//! Exit statuses.

use clap::ValueEnum;
use flakesift_core::report::{JobState, Report, StopCode, TestReport, Verdict};
use serde::Deserialize;

/// How a command ends. Scripts rely on its status, so the numbers never change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Success,
    /// A flaky or broken test.
    Found,
    /// Or a part of the suite could not be collected.
    CouldNotRun,
    Undecided,
    Interrupted,
    /// As the user's own command did.
    With(u8),
}

/// The findings that give exit status 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FailOn {
    Flaky,
    Od,
    Nod,
    Broken,
    Sensitive,
    Nio,
    None,
}

impl FailOn {
    pub fn or_usual(chosen: &[Self]) -> &[Self] {
        if chosen.is_empty() { &[Self::Flaky, Self::Broken] } else { chosen }
    }

    fn is_of_a_verdict(self) -> bool {
        matches!(self, Self::Flaky | Self::Od | Self::Nod | Self::Broken)
    }

    fn covers(self, test: &TestReport) -> bool {
        match self {
            Self::Flaky => test.flaky,
            Self::Od => test.verdict == Verdict::Od,
            Self::Nod => test.verdict == Verdict::Nod,
            Self::Broken => test.verdict == Verdict::Broken,
            Self::Sensitive => test.sensitive,
            Self::Nio => test.nio,
            Self::None => false,
        }
    }
}

impl Exit {
    pub fn status(self) -> u8 {
        match self {
            Self::Success => 0,
            Self::Found => 1,
            Self::CouldNotRun => 2,
            Self::Undecided => 3,
            Self::Interrupted => 130,
            Self::With(status) => status,
        }
    }

    pub fn of(report: &Report, fail_on: &[FailOn], allows_unfinished: bool) -> Self {
        let fail_on = FailOn::or_usual(fail_on);
        let mut counting = report.entries().filter(|test| test.excuse.is_none());
        let may_stay = |test: &TestReport| allows_unfinished || test.stopped.code == StopCode::Part;
        let heeds_verdicts = fail_on.iter().any(|finding| finding.is_of_a_verdict());
        // No verdict that a failing test could still get would then change the status.
        let is_harmless = |test: &TestReport| test.is_cut_short() && test.has_failed() && !heeds_verdicts;
        let is_open = |test: &TestReport| {
            test.verdict == Verdict::Undecided && !(may_stay(test) && (test.is_only_unfinished() || is_harmless(test)))
        };
        if report.state == JobState::Interrupted {
            Self::Interrupted
        } else if !report.errors.is_empty() {
            Self::CouldNotRun
        } else if counting.clone().any(|test| fail_on.iter().any(|finding| finding.covers(test))) {
            Self::Found
        } else if report.state == JobState::Running || counting.any(is_open) {
            Self::Undecided
        } else {
            Self::Success
        }
    }
}

/// Ends a command that was interrupted before it had anything to report.
#[derive(Debug)]
pub struct Interruption;

impl std::fmt::Display for Interruption {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str("interrupted")
    }
}

impl std::error::Error for Interruption {}
