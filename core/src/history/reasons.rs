//! The sentences that say why a test stands where it does.

use super::{
    Entry, RunInfo, Source,
    episodes::Episodes,
    recording::Judged,
    recovery::{CountedRuns, Period, Recovery},
};
use crate::{
    outcome::Tally,
    report::{Cause, Kind, Verdict, counted, percent},
};

fn job(found_at: &RunInfo) -> String {
    if let Source::Job(job) = found_at.source { format!("Job {job}") } else { "A job".into() }
}

pub(super) fn found(found_at: &RunInfo, judged: &Judged) -> String {
    let what = match (judged.verdict, judged.kind, judged.cause) {
        (Verdict::Od, Some(Kind::Brittle), _) if !judged.culprit.is_empty() => {
            format!("fails without {}", judged.culprit.join(" and "))
        }
        (Verdict::Od, ..) if !judged.culprit.is_empty() => format!("fails after {}", judged.culprit.join(", then ")),
        (Verdict::Od, ..) => "depends on its order".into(),
        (.., Some(Cause::Concurrency)) if !judged.culprit.is_empty() => format!("fails beside {}", judged.culprit[0]),
        (.., Some(cause)) => format!("fails at times, because of {}", cause.phrase()),
        (.., None) => "fails at times".into(),
    };
    format!("{} found that it {what}.", job(found_at))
}

impl CountedRuns {
    fn phrase(self, count: u32) -> String {
        let noun = match self {
            Self::Ordinary => "ordinary run",
            Self::Native => "native or imported run",
            Self::Reordered => "shuffled or isolated run",
            Self::All => "run",
        };
        counted(count, noun)
    }
}

pub(super) fn flaky(period: &Period) -> String {
    let (Tally { failed, .. }, runs) = (period.failing.scored(), period.failing.scored().total());
    let place = match (period.first_failure.revision.name(), period.last_failure.revision.name()) {
        (first, _) if period.first_failure.rank == period.last_failure.rank => format!("at {first}"),
        (first, last) => format!("from {first} to {last}"),
    };
    let seen = match period.finding {
        Some((at, judged)) => found(at, judged),
        None => format!("It failed {failed} of {} {place}.", counted(runs, "run")),
    };
    let again = if period.is_relapse { "It had recovered, and is flaky again. " } else { "" };
    format!("{again}{seen}")
}

/// What would be enough for a recovery.
pub(super) fn needs(recovery: &Recovery, has_known_order: bool) -> String {
    if has_known_order {
        return "It recovers when a job on later code sees its failing order pass.".into();
    }
    let needed = recovery.counted_runs.phrase(recovery.passes_needed);
    format!("To recover, it must pass {needed} on later code, and has passed {}.", recovery.passes)
}

pub(super) fn recovered(period: &Period, recovery: &Recovery) -> String {
    let until = period.last_failure.revision.name();
    match recovery.replayed {
        true if period.is_verified() => format!("It was flaky until {until}, and a later fix was verified."),
        true => format!("It was flaky until {until}, and the order in which it failed now passes."),
        false => format!("It was flaky until {until}, and has since passed {}.", ruling_out(recovery)),
    }
}

fn ruling_out(recovery: &Recovery) -> String {
    let passes = recovery.counted_runs.phrase(recovery.passes);
    format!("{passes}, which rules out a failure rate of {}", percent(recovery.old_rate))
}

pub(super) fn claimed(recovery: &Recovery) -> String {
    if recovery.replayed {
        return "Since it was quarantined, a fix was verified.".into();
    }
    if recovery.is_complete() {
        return format!("Since it was quarantined, it has passed {}.", ruling_out(recovery));
    }
    let rate = percent(recovery.old_rate);
    format!("It has passed too few runs since it was quarantined to rule out a failure rate of {rate}.")
}

pub(super) fn broken(first: &RunInfo, failures: usize) -> String {
    format!("It has failed {} in a row, since {}.", counted(failures, "run"), first.revision.name())
}

pub(super) fn found_broken(found_at: &RunInfo) -> String {
    format!("{} found that it always fails, and it has not passed since.", job(found_at))
}

/// `failures` are never none.
pub(super) fn mended(failures: &[&Entry]) -> String {
    let (runs, until) = (counted(failures.len(), "run"), failures[failures.len() - 1].run_info.revision.name());
    format!("It was broken for {runs}, until {until}, and has passed since.")
}

pub(super) fn unexplained(episodes: &Episodes) -> String {
    let failures = episodes.short().flat_map(|episode| episodes.failures(episode));
    let last = episodes.short().next_back().map(|last| episodes.runs[last.runs.end - 1].run_info.revision.name());
    format!(
        "It failed {} of {}, last at {}, which does not show it to be flaky or broken.",
        failures.count(),
        counted(episodes.runs.len(), "run"),
        last.unwrap_or_default()
    )
}

pub(super) fn never_failed(runs: Tally) -> String {
    match runs.passed {
        0 => "It has no pass or failure on record.".into(),
        passes => format!("It has passed {}, and has had no failure of its own.", counted(passes, "run")),
    }
}

pub(super) fn gone(last: &RunInfo, before: &str) -> String {
    format!("The runs after {} lack it. {before}", last.revision.name()).trim_end().to_owned()
}
