//! Tests whose findings do not count for now. Their standing says when they may be let out.

use jiff::civil::Date;

use crate::{
    report::{Excuse, ExcuseCode, Report, Verdict, counted},
    select::positions,
};

const MOST_NAMED: usize = 5;

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub id: String,
    pub reason: String,
    pub added: Date,
    /// The last day on which it holds.
    pub expires: Date,
    /// What a job had found, and the failure rate that a recovery must rule out.
    pub verdict: Option<Verdict>,
    pub min_rate: Option<f64>,
}

impl Entry {
    pub fn holds(&self, today: Date) -> bool {
        today <= self.expires
    }
}

/// The entry of each id. It may have the name that reports give the test.
pub fn covering<'a>(entries: &'a [Entry], ids: &[&str]) -> Vec<Option<&'a Entry>> {
    let (mut found, names) = (vec![None; ids.len()], Vec::from_iter(entries.iter().map(|entry| &*entry.id)));
    for (at, entry) in positions(ids, &names).into_iter().zip(entries) {
        at.into_iter().for_each(|at| found[at] = Some(entry));
    }
    found
}

/// Excuses the findings of quarantined tests, and notes the entries that call for attention.
pub fn apply(entries: &[Entry], today: Date, report: &mut Report) {
    let ids: Vec<&str> = report.entries().map(|test| &*test.id).collect();
    let covering = covering(entries, &ids);
    let mut passing = 0;
    for (test, entry) in report.tests.iter_mut().chain(&mut report.suite_failures).zip(covering) {
        let Some(entry) = entry else { continue };
        if !test.is_finding() && test.verdict != Verdict::Undecided {
            passing += usize::from(test.verdict == Verdict::NonFlaky);
        } else if entry.holds(today) {
            let message = format!("Quarantined until {}: {}", entry.expires, entry.reason);
            test.excuse = Some(Excuse { code: ExcuseCode::Quarantined, message });
        }
    }
    report.notes.extend(expiry_note(entries, today));
    report.notes.extend((passing > 0).then(|| {
        let tests = counted(passing, "quarantined test");
        format!("{tests} did not fail in this job. `flakesift quarantine release` says whether that is enough.")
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
