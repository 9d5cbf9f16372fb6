//! `flakesift explain`.

use anyhow::{Result, bail, ensure};
use clap::Args;
use flakesift_coordinator::store::JobId;
use flakesift_core::select::{named, too_many};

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
    let source = Source::find(location)?;
    for job in source.newest_first(*job)? {
        let report = source.report(job)?;
        let entries: Vec<_> = report.entries().collect();
        let found = named(entries.iter().map(|test| test.id.as_str()), pattern);
        if found.is_empty() {
            continue;
        }
        ensure!(found.len() <= MOST_EXPLAINED, too_many(pattern, found.len(), &entries[found[0]].id));
        let explanations: Vec<_> =
            found.into_iter().map(|test| output::explanation::of(&report, entries[test])).collect();
        source.fetch_replays(&report);
        output::print(&explanations.join("\n"))?;
        return Ok(Exit::Success);
    }
    bail!("no test that was judged matches {pattern:?}. `flakesift report --json -` lists the ids")
}
