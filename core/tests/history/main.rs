//! What is told from a history that is written as a word for each commit, and a letter for each run.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod stability;
mod standing;
mod sweep;
mod triage;

use std::rc::Rc;

use flakesift_core::{
    history::{Entry, Fault, History, Occasion, Source, timeline::Revision},
    outcome::{Failure, Mode, Status},
};

const HOUR: u64 = 3_600_000;

fn occasion(place: u32, unix_millis: u64) -> Occasion {
    let revision = Rc::new(Revision { commit: format!("c{place}"), ..Revision::default() });
    Occasion { revision, place, source: Source::Job(1), unix_millis, worker: String::new(), mode: Mode::Original }
}

/// A full stop passes, `_` fails without a word, a digit fails with that number, and a letter has its own signature.
fn entry(occasion: Occasion, run: char) -> Entry {
    let failure = |error_type: &str, message| Some(Fault::new(Failure { error_type: error_type.into(), message }));
    let fault = match run {
        '.' => None,
        '_' => failure("", String::new()),
        '0'..='9' => failure("Mismatch", format!("got {run}")),
        _ => failure("Oops", format!("of kind {run}")),
    };
    let status = if fault.is_some() { Status::Failed } else { Status::Passed };
    Entry { occasion: occasion.into(), status, fault, count: 1 }
}

fn history(commits: &str) -> History {
    let runs =
        (0..).zip(commits.split_whitespace()).flat_map(|(place, runs)| runs.chars().map(move |run| (place, run)));
    let entries = (0..).zip(runs).map(|(serial, (place, run))| entry(occasion(place, serial), run)).collect();
    History { id: "test".into(), entries, ..History::default() }
}

/// Commits of 30 runs each, which repeat these patterns.
fn swept(patterns: &str) -> String {
    let runs = |pattern: &str| pattern.chars().cycle().take(30).chain([' ']).collect::<String>();
    patterns.split_whitespace().map(runs).collect()
}
