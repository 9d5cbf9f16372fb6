//! What is told from a history that is written as a word for each commit, and a letter for each run.

mod stability;
mod standing;
mod sweep;
mod triage;

use std::rc::Rc;

use flakesift_core::{
    history::{Entry, Fault, History, RunInfo, Source, timeline::Revision},
    outcome::{Failure, Mode, Status},
};

const HOUR: u64 = 3_600_000;

fn run_info(rank: u32, unix_millis: u64) -> RunInfo {
    let revision = Rc::new(Revision { commit: format!("c{rank}"), ..Revision::default() });
    RunInfo {
        revision,
        rank,
        source: Source::Job(1),
        unix_millis,
        worker: String::new(),
        mode: Mode::Original,
        is_outage: false,
    }
}

/// A full stop passes, `_` fails without a word, a digit fails with that number, and a letter has its own signature.
fn entry(run_info: RunInfo, run: char) -> Entry {
    let failure = |error_type: &str, message| Some(Fault::new(Failure { error_type: error_type.into(), message }));
    let fault = match run {
        '.' => None,
        '_' => failure("", String::new()),
        '0'..='9' => failure("Mismatch", format!("got {run}")),
        _ => failure("Oops", format!("of kind {run}")),
    };
    let status = if fault.is_some() { Status::Failed } else { Status::Passed };
    Entry { run_info: run_info.into(), status, fault, count: 1 }
}

fn history(commits: &str) -> History {
    let runs = (0..).zip(commits.split_whitespace()).flat_map(|(rank, runs)| runs.chars().map(move |run| (rank, run)));
    let entries = (0..).zip(runs).map(|(serial, (rank, run))| entry(run_info(rank, serial), run)).collect();
    History { id: "test".into(), entries, ..History::default() }
}

/// Commits of 30 runs each, which repeat these patterns.
fn swept(patterns: &str) -> String {
    let runs = |pattern: &str| pattern.chars().cycle().take(30).chain([' ']).collect::<String>();
    patterns.split_whitespace().map(runs).collect()
}
