//! `flakesift explain`.

use anyhow::{Result, ensure};
use clap::Args;
use flakesift_coordinator::store::JobId;
use flakesift_core::select::too_many;

use crate::flags::StoreLocation;
use crate::{exit::Exit, output, session::source::Source};

#[derive(Args)]
pub struct Arguments {
    /// The test's id, or a part of it
    pub test: String,

    /// The job's number [default: the latest that judged the test]
    #[arg(long)]
    pub job: Option<JobId>,

    #[command(flatten)]
    pub location: StoreLocation,
}

/// Tests that one `explain` may cover.
const MOST_EXPLAINED: usize = 10;

pub fn explain(Arguments { test: pattern, job, location }: &Arguments) -> Result<Exit> {
    let (report, found) = Source::find(location)?.latest_with(pattern, *job)?;
    let entries = Vec::from_iter(report.entries());
    ensure!(found.len() <= MOST_EXPLAINED, too_many(pattern, found.len(), &entries[found[0]].id));
    let explanations = Vec::from_iter(found.into_iter().map(|test| output::explanation::of(&report, entries[test])));
    output::print(&explanations.join("\n"))?;
    Ok(Exit::Success)
}
