//! The commands that read the store: `jobs`, `report` and `explain`.

use anyhow::{Context, Result, bail};
use flakesift_coordinator::{
    report_of,
    store::{JobId, Store},
};
use flakesift_core::select::matching;

use crate::{
    arguments::{Explain, Report, StoreLocation},
    embedded::program_name,
    exit::Exit,
    output::{self, Destination},
    settings::{DEFAULT_STORE, Settings},
};

/// Tests that one `explain` may cover.
const MOST_EXPLAINED: usize = 10;

pub fn jobs(location: &StoreLocation) -> Result<Exit> {
    output::print(&output::jobs::table(&open(location)?.jobs()?))?;
    Ok(Exit::Success)
}

pub fn report(arguments: &Report) -> Result<Exit> {
    let destination = Destination::check(arguments.output.json.clone())?;
    let store = open(&arguments.location)?;
    let job = newest_first(&store, arguments.job)?[0];
    let report = report_of(&store, job, &program_name())?;
    destination.deliver(&report, Some(&format!("flakesift run --resume {job}")))?;
    Ok(Exit::of(&report, &arguments.output.fail_on))
}

pub fn explain(Explain { test: pattern, job, location }: &Explain) -> Result<Exit> {
    let store = open(location)?;
    for job in newest_first(&store, *job)? {
        let report = report_of(&store, job, &program_name())?;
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
        output::print(&explanations.join("\n"))?;
        return Ok(Exit::Success);
    }
    bail!("no test that was judged matches {pattern:?}. `flakesift report --json -` lists the ids")
}

/// Never empty.
fn newest_first(store: &Store, only: Option<JobId>) -> Result<Vec<JobId>> {
    let jobs: Vec<JobId> = match only {
        Some(job) => vec![job],
        None => store.jobs()?.iter().rev().map(|job| job.id).collect(),
    };
    Some(jobs).filter(|jobs| !jobs.is_empty()).context("the store has no jobs yet. Run `flakesift run` first")
}

fn open(location: &StoreLocation) -> Result<Store> {
    if let Some(store) = &location.store {
        return Ok(Store::open(store)?);
    }
    let here = std::env::current_dir()?;
    for folder in here.ancestors() {
        let store = Settings::of_project(folder)?.store.unwrap_or_else(|| folder.join(DEFAULT_STORE));
        if store.exists() {
            return Ok(Store::open(&store)?);
        }
    }
    Ok(Store::open(&here.join(DEFAULT_STORE))?)
}
