//! Tests whose findings do not count for now, and when they may be let out.

use std::collections::HashMap;

use jiff::civil::Date;

use crate::{
    history::standing::{confidence_of_recovery, shows_recovery},
    report::{Excuse, ExcuseCode, Report, TestReport, Verdict, counted},
};

const MOST_NAMED: usize = 5;

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub id: String,
    pub reason: String,
    pub added: Date,
    /// The last day on which it holds.
    pub expires: Date,
    /// What a job had found, with the low end of the interval of its failure rate.
    pub verdict: Option<Verdict>,
    pub min_rate: Option<f64>,
}

/// Whether a job shows a quarantined test to be healthy again.
#[derive(Debug, PartialEq)]
pub enum Health {
    Shown,
    StillFails,
    /// The job is from before the quarantine.
    Outdated,
    /// Passes in the original order say nothing of an OD test.
    NeedsShuffles,
    NeedsMorePasses,
}

impl Entry {
    pub fn new(id: &str, reason: String, added: Date, expires: Date, found: Option<&TestReport>) -> Self {
        let found = found.filter(|test| test.has_failed());
        let min_rate = found.map(|test| (test.score.lower * 1000.0).floor() / 1000.0);
        Self { id: id.to_owned(), reason, added, expires, verdict: found.map(|test| test.verdict), min_rate }
    }

    pub fn holds(&self, today: Date) -> bool {
        today <= self.expires
    }

    /// The `--confidence` of a job that can show it to be healthy.
    pub fn confidence_needed(&self) -> f64 {
        confidence_of_recovery(self.min_rate.unwrap_or(1.0))
    }

    /// `test` is from a job that began on `day`.
    pub fn health(&self, test: &TestReport, day: Date) -> Health {
        let passed = test.outcomes.total().passed;
        match () {
            () if test.is_finding() => Health::StillFails,
            () if day < self.added => Health::Outdated,
            () if test.verdict != Verdict::NonFlaky || !shows_recovery(self.min_rate.unwrap_or(1.0), passed) => {
                Health::NeedsMorePasses
            }
            () if self.verdict == Some(Verdict::Od) && test.outcomes.shuffled.passed < passed / 2 => {
                Health::NeedsShuffles
            }
            () => Health::Shown,
        }
    }
}

/// Excuses the findings of quarantined tests, and notes the entries that call for attention.
pub fn apply(entries: &[Entry], today: Date, report: &mut Report) {
    let by_id: HashMap<&str, &Entry> = entries.iter().map(|entry| (&*entry.id, entry)).collect();
    let mut healthy = 0;
    for test in report.tests.iter_mut().chain(&mut report.suite_failures) {
        let Some(entry) = by_id.get(&*test.id) else { continue };
        if entry.health(test, today) == Health::Shown {
            healthy += 1;
        } else if entry.holds(today) && (test.is_finding() || test.verdict == Verdict::Undecided) {
            let message = format!("Quarantined until {}: {}", entry.expires, entry.reason);
            test.excuse = Some(Excuse { code: ExcuseCode::Quarantined, message });
        }
    }
    report.notes.extend(expiry_note(entries, today));
    report.notes.extend((healthy > 0).then(|| {
        format!(
            "This job finds {} healthy. `flakesift quarantine release` acts on that, if the job is newer than the entry.",
            counted(healthy, "quarantined test")
        )
    }));
}

pub fn expiry_note(entries: &[Entry], today: Date) -> Option<String> {
    let expired: Vec<&str> = entries.iter().filter(|entry| !entry.holds(today)).map(|entry| &*entry.id).collect();
    let others = if expired.len() > MOST_NAMED { ", and others" } else { "" };
    let named = expired[..expired.len().min(MOST_NAMED)].join(", ");
    (!expired.is_empty()).then(|| {
        format!(
            "The quarantine of {} has expired, and no longer applies: {named}{others}",
            counted(expired.len(), "test")
        )
    })
}
