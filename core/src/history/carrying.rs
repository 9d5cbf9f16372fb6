//! Which of a test's earlier passes still count towards its verdict.

use std::collections::HashSet;

use super::{Entry, History, Source};
use crate::{
    carried::CarriedTest,
    outcome::{Mode, Status, Tally},
    report::{Cause, Verdict},
};

/// Clocks and services change too, so a pass counts for only 30 days.
pub const LIFETIME_MILLIS: u64 = 30 * 24 * 3_600_000;
/// A flake that has failed so often will do so again, whatever runs beside it.
pub const TELLING_FAILURES: u32 = 5;

/// What one earlier job is to a test.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EarlierJob {
    /// The test's inputs have changed since, or are not known.
    Outdated,
    /// It had the same seed as a later job, so its passes are no further evidence.
    Repeated,
    Unchanged,
}

/// `has_met_all` names the job in which the suite's pairs have met. `since` is the time of the oldest pass that counts.
pub fn of_test(
    history: &History,
    kind: impl Fn(u64) -> EarlierJob,
    has_met_all: Option<u64>,
    since: u64,
) -> CarriedTest {
    let kind_of = |entry: &Entry| match entry.run_info.source {
        Source::Job(job) => kind(job),
        Source::Import { .. } => EarlierJob::Outdated,
    };
    let failures = || history.entries.iter().filter(|entry| entry.status.is_failure());
    let last_failure = failures().map(|entry| entry.run_info.unix_millis + 1).max();
    let is_recent = |entry: &&Entry| entry.run_info.unix_millis >= since.max(last_failure.unwrap_or(0));
    // No number of passes makes a test non-flaky that has failed with these very inputs.
    let failed_here: u32 = failures().filter(|own| kind_of(own) != EarlierJob::Outdated).map(|own| own.count).sum();

    let (mut carried, mut was_skipped) = (CarriedTest::default(), false);
    for entry in history.entries.iter().filter(is_recent).filter(|entry| entry.run_info.mode != Mode::Probe) {
        let (counts, passes) = (failed_here == 0 && kind_of(entry) == EarlierJob::Unchanged, entry.tally().passed);
        carried.recent_passes += if kind_of(entry) == EarlierJob::Repeated { 0 } else { passes };
        carried.passes[entry.run_info.mode] += if counts { passes } else { 0 };
        was_skipped |= counts && entry.status == Status::Skipped;
    }
    carried.is_skipped = was_skipped && !carried.has_passes();

    let is_of_meeting = |entry: &Entry| has_met_all.is_some_and(|job| entry.run_info.source == Source::Job(job));
    let meeting = history.entries.iter().find(|entry| is_of_meeting(entry) && kind_of(entry) != EarlierJob::Outdated);
    // A failure that is not understood may need any of the other tests.
    let finding = history
        .findings
        .iter()
        .filter(|(at, _)| matches!(at.source, Source::Job(job) if kind(job) != EarlierJob::Outdated));
    let finding = finding.map(|(_, judged)| judged).next_back();
    if finding.is_none_or(|judged| judged.verdict != Verdict::Od && judged.culprit.is_empty()) {
        carried.failures = failed_here;
    }
    let is_understood = finding.is_some_and(|judged| {
        judged.verdict != Verdict::Nod || judged.cause.is_some() || failed_here >= TELLING_FAILURES
    });
    let is_own = |cause| !matches!(cause, Some(Cause::Infrastructure | Cause::Concurrency | Cause::Locator));
    let was_nod = finding.is_some_and(|judged| judged.verdict == Verdict::Nod && is_own(judged.cause));
    carried.is_nod = is_understood && was_nod;
    let failed_in: HashSet<Source> = failures().map(|entry| entry.run_info.source).collect();
    let is_among_failures = |entry: &&Entry| {
        let is_scored = entry.run_info.mode != Mode::Probe;
        was_nod && is_scored && failed_in.contains(&entry.run_info.source) && kind_of(entry) != EarlierJob::Outdated
    };
    let earlier: Tally = history.entries.iter().filter(is_among_failures).map(Entry::tally).sum();
    if was_nod {
        (carried.failures, carried.passes_among_failures) = (earlier.failed.max(1), earlier.passed);
    }
    let has_failed_since = meeting.is_some_and(|own| last_failure > Some(own.run_info.unix_millis));
    carried.is_new = meeting.is_none() || ((failed_here > 0 || has_failed_since) && !is_understood);
    carried
}
