//! `flakesift quarantine`.
//!
//! Its subcommands read the quarantine file, and change it or print how to skip its tests. The file's format is in
//! [`crate::quarantine`].

mod changes;
mod skipping;

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};
use flakesift_coordinator::store::JobId;
use flakesift_core::{
    history::quarantine::Entry,
    report::{SCHEMA, clean},
};
use jiff::{Timestamp, civil::Date};
use serde_json::json;

use crate::quarantine::day_of;
use crate::quarantine::today;
use crate::{
    exit::Exit,
    flags::{StoreLocation, provenance::ProjectFlag, values::Span},
    output::{self, Destination, WithTests, tables::table},
    quarantine::QuarantineFile,
    session::backend::project_folder,
};

#[derive(Subcommand)]
pub enum Command {
    /// Quarantine a test, or renew its quarantine
    Add {
        /// Its id or, once the history has it, a part of that, a file, a class or a glob
        test: String,

        /// Why, for whoever reviews the file [default: what the history says of it]
        #[arg(long, value_name = "TEXT")]
        reason: Option<String>,

        #[command(flatten)]
        term: ExpiryFlag,

        #[command(flatten)]
        asking: Asking,
    },
    /// List the quarantined tests
    List {
        /// Write them as JSON; - for standard output
        #[arg(long, value_name = "FILE|-")]
        json: Option<PathBuf>,
    },
    /// Take a test out, healthy or not
    Remove {
        /// Its id, a part of that, a file, a class or a glob
        test: String,
    },
    /// Show an entry for each flaky test that has none
    Propose {
        /// Go by this job alone [default: the whole history]
        job: Option<JobId>,

        /// Add the entries
        #[arg(long)]
        apply: bool,

        #[command(flatten)]
        term: ExpiryFlag,

        #[command(flatten)]
        asking: Asking,
    },
    /// Take out the tests that have since been shown to be healthy
    Release {
        /// Go by this job alone [default: the whole history]
        job: Option<JobId>,

        /// Only say what would be released
        #[arg(long)]
        dry_run: bool,

        #[command(flatten)]
        asking: Asking,
    },
    /// Print the arguments that make the test framework skip them
    #[command(after_help = "They are quoted for a shell: eval \"pytest $(flakesift quarantine skip-args)\"")]
    SkipArgs {
        /// The test framework [default: detected]
        #[arg(long, value_name = "NAME", value_parser = clap::builder::PossibleValuesParser::new(flakesift_worker::runner_names()))]
        runner: Option<String>,
    },
}

/// Whose history is asked.
#[derive(Args)]
pub struct Asking {
    #[command(flatten)]
    location: StoreLocation,

    #[command(flatten)]
    project: ProjectFlag,
}

#[derive(Args)]
pub struct ExpiryFlag {
    /// Its last day, such as 2030-01-31, or how long it lasts
    #[arg(long, value_name = "DATE|DURATION", default_value = "30d", value_parser = last_day)]
    expires: Date,
}

fn last_day(text: &str) -> Result<Date> {
    // A bare number would be seconds.
    let span = text.parse::<Span>().ok().filter(|_| text.contains(char::is_alphabetic));
    let after_span = span.and_then(|Span(span)| Timestamp::now().checked_add(span).ok()).map(day_of);
    let day = text.parse().ok().or(after_span);
    let day =
        day.ok_or_else(|| anyhow::anyhow!("give a date, such as 2030-01-31, or a length of time, such as 14d"))?;
    ensure!(day >= today(), "that day is over. Give a later one");
    Ok(day)
}

pub fn quarantine(command: Command) -> Result<Exit> {
    let project = project_folder()?;
    match command {
        Command::Add { test, reason, term, asking } => changes::add(&project, &test, reason, term.expires, &asking),
        Command::List { json } => list(&project, json),
        Command::Remove { test } => changes::remove(&project, &test),
        Command::Propose { job, apply, term, asking } => changes::propose(&project, job, apply, term.expires, &asking),
        Command::Release { job, dry_run, asking } => changes::release(&project, job, dry_run, &asking),
        Command::SkipArgs { runner } => skipping::print_arguments(&project, runner),
    }?;
    Ok(Exit::Success)
}

fn list(project: &Path, json: Option<PathBuf>) -> Result<()> {
    let (destination, entries, today) = (Destination::check(json)?, QuarantineFile::of(project)?.entries, today());
    let cells = |entry: &Entry| {
        let expires = format!("{}{}", entry.expires, if entry.holds(today) { "" } else { " (expired)" });
        [clean(&entry.id), entry.added.to_string(), expires, clean(&entry.reason)]
    };
    let text = if entries.is_empty() {
        String::new()
    } else {
        table(["TEST", "ADDED", "EXPIRES", "REASON"], entries.iter().map(cells))
    };
    if entries.is_empty() {
        output::say("No test is quarantined.");
    }
    let as_json = |entry: &Entry| {
        json!({
            "id": entry.id, "reason": entry.reason, "added": entry.added.to_string(), "expires": entry.expires.to_string(),
            "expired": !entry.holds(today), "verdict": entry.verdict, "min_rate": entry.min_rate,
        })
    };
    destination.deliver(
        &text,
        &[],
        &WithTests { head: json!({"schema": SCHEMA}), tests: entries.iter().map(as_json).collect() },
    )
}
