//! Marks reports against the truth of their models.

use std::{collections::HashMap, fmt, iter::Sum};

use flakesift_core::{
    report::{Cause, Kind, Report, TestReport, Verdict},
    suite::TestIx,
};

use crate::model::{Model, When};

/// The protocol that published OD labels come from: 2,500 rounds in order and 2,500 shuffled.
pub const REFERENCE_ROUNDS: u64 = 5000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Share {
    pub count: u64,
    pub of: u64,
}

impl Share {
    pub fn add(&mut self, counts: bool) {
        self.join(Self { count: counts.into(), of: 1 });
    }

    pub fn join(&mut self, other: Self) {
        self.count += other.count;
        self.of += other.of;
    }

    pub fn value(self) -> f64 {
        self.count as f64 / self.of.max(1) as f64
    }
}

impl fmt::Display for Share {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.2}% ({} of {})", 100.0 * self.value(), self.count, self.of)
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Marks {
    /// OD tests labelled `od`, of the right kind, with a culprit that is true and has no spare test.
    pub od_explained: Share,
    /// OD tests that got neither that nor `non-flaky`.
    pub od_mislabelled: Share,
    pub healthy_accused: Share,
    pub flakes_called_od: Share,
    pub flakes_called_non_flaky: Share,
    /// Tests with a race that have failed, or are found to be sensitive to it.
    pub races_seen: Share,
    pub races_explained: Share,
    /// Of the tests that can fail: those with a partner that is not theirs.
    pub wrong_partners: Share,
    /// Tests that fail under any load, and have the cause `timing`.
    pub load_explained: Share,
    /// Of the reference protocol's.
    pub executions: Share,
    pub runs: u64,
    pub wall_seconds: f64,
    pub jobs: u64,
}

impl Marks {
    pub fn of(model: &Model, report: &Report) -> Self {
        let indices: HashMap<&str, TestIx> = model.tests.iter().map(|test| &*test.id).zip((0..).map(TestIx)).collect();
        let mut marks = Self {
            executions: Share { count: report.cost.test_executions, of: REFERENCE_ROUNDS * model.tests.len() as u64 },
            runs: report.cost.runs,
            wall_seconds: report.cost.wall_seconds,
            jobs: 1,
            ..Self::default()
        };
        for test in &report.tests {
            let when = model.rules.get(&indices[&*test.id]).and_then(|rules| rules.first()).map(|rule| &rule.when);
            let is_partner =
                |id: &String| matches!(when, Some(When::Beside(window)) if window.partner == indices[&**id]);
            if when.is_some() {
                marks.wrong_partners.add(!test.partners.iter().all(is_partner));
            }
            match when {
                None => marks.healthy_accused.add(test.is_finding() || test.verdict != Verdict::NonFlaky),
                Some(When::Beside(_)) => {
                    marks.races_seen.add(test.is_finding());
                    marks.races_explained.add(test.partners.first().is_some_and(is_partner));
                }
                Some(When::Busy) => marks.load_explained.add(test.cause == Some(Cause::Timing)),
                Some(When::Always) => {
                    marks.flakes_called_od.add(test.verdict == Verdict::Od);
                    marks.flakes_called_non_flaky.add(test.verdict == Verdict::NonFlaky);
                }
                Some(when) => {
                    let explained = is_explained(test, when, &indices);
                    marks.od_explained.add(explained);
                    marks.od_mislabelled.add(!explained && test.verdict != Verdict::NonFlaky);
                }
            }
        }
        marks
    }

    pub fn times_fewer_executions(&self) -> f64 {
        1.0 / self.executions.value()
    }
}

fn is_explained(test: &TestReport, when: &When, indices: &HashMap<&str, TestIx>) -> bool {
    let is_true = |culprit: &Vec<String>| {
        let culprit: Vec<TestIx> = culprit.iter().map(|id| indices[&**id]).collect();
        match (when, test.kind) {
            (When::After(chains), Some(Kind::Victim)) => chains.iter().any(|chain| chain.polluters == culprit),
            (&When::DirectlyAfter(polluter), Some(Kind::Victim)) => culprit == [polluter],
            (When::Without(setters), Some(Kind::Brittle)) => setters.iter().any(|&setter| culprit == [setter]),
            _ => false,
        }
    };
    test.verdict == Verdict::Od && !test.culprits.is_empty() && test.culprits.iter().all(is_true)
}

impl Sum for Marks {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |mut total, marks| {
            total.od_explained.join(marks.od_explained);
            total.od_mislabelled.join(marks.od_mislabelled);
            total.healthy_accused.join(marks.healthy_accused);
            total.flakes_called_od.join(marks.flakes_called_od);
            total.flakes_called_non_flaky.join(marks.flakes_called_non_flaky);
            total.races_seen.join(marks.races_seen);
            total.races_explained.join(marks.races_explained);
            total.wrong_partners.join(marks.wrong_partners);
            total.load_explained.join(marks.load_explained);
            total.executions.join(marks.executions);
            total.runs += marks.runs;
            total.wall_seconds += marks.wall_seconds;
            total.jobs += marks.jobs;
            total
        })
    }
}
