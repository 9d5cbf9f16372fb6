//! The commands that read a store, here or on a coordinator: `jobs`, `report`, `explain` and `backup`.

use anyhow::{Result, bail, ensure};
use flakesift_coordinator::store::Store;
use flakesift_core::select::{named, too_many};

use crate::{
    arguments::{self, Backup, Explain, StoreLocation},
    delivery::Delivery,
    exit::Exit,
    output,
    source::Source,
    venue::store_path,
};

/// Tests that one `explain` may cover.
const MOST_EXPLAINED: usize = 10;

pub fn jobs(location: &StoreLocation) -> Result<Exit> {
    output::print(&output::tables::jobs(&Source::find(location)?.jobs()?))?;
    Ok(Exit::Success)
}

pub fn report(arguments: &arguments::Report) -> Result<Exit> {
    let (delivery, source) = (Delivery::of(&arguments.output)?, Source::find(&arguments.location)?);
    let job = source.newest_first(arguments.job)?[0];
    let (report, overview) =
        (source.report(job)?, delivery.needs_overview().then(|| source.overview(job)).transpose()?);
    source.fetch_replays(&report);
    let name = if matches!(source, Source::Store(_)) { "run" } else { "submit" };
    delivery.deliver(report, overview, Some(&arguments.location.resume_command(name, ".".as_ref(), &job.to_string())))
}

pub fn back_up(Backup { destination, store }: &Backup) -> Result<Exit> {
    Store::open(&store_path(store)?)?.back_up(destination)?;
    output::say(&format!("To use the copy, give it as the --store: {}", destination.display()));
    Ok(Exit::Success)
}

pub fn explain(Explain { test: pattern, job, location }: &Explain) -> Result<Exit> {
    let source = Source::find(location)?;
    for job in source.newest_first(*job)? {
        let report = source.report(job)?;
        let found = named(report.tests.iter().map(|test| test.id.as_str()), pattern);
        if found.is_empty() {
            continue;
        }
        ensure!(found.len() <= MOST_EXPLAINED, too_many(pattern, found.len(), &report.tests[found[0]].id));
        let explanations: Vec<String> =
            found.into_iter().map(|test| output::explanation::of(&report, &report.tests[test])).collect();
        source.fetch_replays(&report);
        output::print(&explanations.join("\n"))?;
        return Ok(Exit::Success);
    }
    bail!("no test that was judged matches {pattern:?}. `flakesift report --json -` lists the ids")
}
