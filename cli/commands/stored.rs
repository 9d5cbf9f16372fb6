//! The commands that read a store, here or on a coordinator: `jobs`, `report`, `explain` and `backup`.

use anyhow::{Context, Result, bail};
use flakesift_client::Client;
use flakesift_coordinator::{
    report_of,
    store::{JobId, Store},
};
use flakesift_core::{report::Report, select::matching};
use flakesift_proto::v1::Job;
use tokio::runtime::Runtime;

use super::{follow::fetch_replays, run::resume_command, runtime};
use crate::{
    arguments::{self, Backup, Explain, StoreLocation},
    embedded::program_name,
    exit::Exit,
    output::{self, Destination},
    venue::{IfMissing, Venue, store_path},
};

/// Tests that one `explain` may cover.
const MOST_EXPLAINED: usize = 10;
/// Of a coordinator, which may have years of them.
const MOST_REMOTE_JOBS: usize = 1000;

enum Source {
    Store(Store),
    Coordinator(Runtime, Box<Client>),
}

impl Source {
    fn find(location: &StoreLocation) -> Result<Self> {
        Ok(match Venue::near(location, IfMissing::Refuse)? {
            Venue::Store(store) => Self::Store(store),
            Venue::Coordinator(remote) => {
                let runtime = runtime()?;
                let client = runtime.block_on(remote.client())?;
                Self::Coordinator(runtime, client.into())
            }
        })
    }

    /// Newest first.
    fn jobs(&self) -> Result<Vec<Job>> {
        Ok(match self {
            Self::Store(store) => store.jobs(JobId(u64::MAX), usize::MAX)?,
            Self::Coordinator(runtime, client) => runtime.block_on(client.jobs(MOST_REMOTE_JOBS))?,
        })
    }

    /// Never empty.
    fn newest_first(&self, only: Option<JobId>) -> Result<Vec<JobId>> {
        let jobs: Vec<JobId> = match only {
            Some(job) => vec![job],
            None => self.jobs()?.iter().filter_map(|job| job.id.parse().ok()).collect(),
        };
        Some(jobs)
            .filter(|jobs| !jobs.is_empty())
            .context("there are no jobs yet. Run `flakesift run` or `flakesift submit` first")
    }

    fn report(&self, job: JobId) -> Result<Report> {
        Ok(match self {
            Self::Store(store) => report_of(store, job, &program_name())?,
            Self::Coordinator(runtime, client) => runtime.block_on(client.report(&job.to_string()))?,
        })
    }

    fn fetch_replays(&self, report: &Report) {
        if let Self::Coordinator(runtime, client) = self {
            runtime.block_on(fetch_replays(client, report, ".".as_ref()));
        }
    }
}

pub fn jobs(location: &StoreLocation) -> Result<Exit> {
    output::print(&output::tables::jobs(&Source::find(location)?.jobs()?))?;
    Ok(Exit::Success)
}

pub fn report(arguments: &arguments::Report) -> Result<Exit> {
    let destination = Destination::check(arguments.output.json.clone())?;
    let source = Source::find(&arguments.location)?;
    let report = source.report(source.newest_first(arguments.job)?[0])?;
    source.fetch_replays(&report);
    let command = match source {
        Source::Store(_) => vec!["flakesift".into(), "run".into()],
        Source::Coordinator(..) => arguments.location.remote.command("submit"),
    };
    destination.deliver(&report, Some(&resume_command(command, ".".as_ref(), &report.job)))?;
    Ok(Exit::of(&report, &arguments.output.fail_on))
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
        let ids = report.tests.iter().map(|test| test.id.as_str());
        let by_part = [pattern.clone(), format!("*::{pattern}"), format!("*{pattern}*")];
        let Some(found) = by_part.iter().map(|pattern| matching(ids.clone(), pattern)).find(|found| !found.is_empty())
        else {
            continue;
        };
        if found.len() > MOST_EXPLAINED {
            bail!(
                "{pattern:?} matches {} tests of job {job}, such as {:?}. Give more of the id",
                found.len(),
                report.tests[found[0]].id
            );
        }
        let explanations: Vec<String> =
            found.into_iter().map(|test| output::explanation::of(&report, &report.tests[test])).collect();
        source.fetch_replays(&report);
        output::print(&explanations.join("\n"))?;
        return Ok(Exit::Success);
    }
    bail!("no test that was judged matches {pattern:?}. `flakesift report --json -` lists the ids")
}
