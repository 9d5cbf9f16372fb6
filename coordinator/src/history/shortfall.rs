//! Finds the usual tests that a CI run lacks, as when it stops at its first failure.

use std::collections::{BTreeMap, BTreeSet};

use flakesift_core::{history::presence::Shortfall, outcome::Side, report::SUITE_FAILURE};
use foldhash::HashSet;

use crate::{error::Error, store::Reader};

/// The latest commits up to the run's own, among which one with a whole run is sought.
const SEARCHED_COMMITS: usize = 10;

/// The tests that the run passed or failed, by their numbers.
pub struct Ran {
    pub tests: HashSet<u32>,
    pub rank: u32,
    pub is_one_report: bool,
    pub ends_with_failure: bool,
    /// The imports that have its own reports.
    pub own_imports: HashSet<u64>,
}

/// Of one earlier commit: the tests of its shards that share any with the run, and whether none of those failed.
fn usual_at(reader: &Reader, ran: &Ran, rank: u32, of_jobs: bool) -> Result<(HashSet<u32>, bool), Error> {
    let mut shards = BTreeMap::<_, Vec<_>>::new();
    let recordings = reader.recordings.iter().filter(|own| own.rank == rank && own.job.is_some() == of_jobs);
    for recorded in recordings.filter(|own| !own.is_partial && !ran.own_imports.contains(&own.batch)) {
        for result in reader.results_of(recorded.id)?.into_iter().filter(|result| result.side.is_some()) {
            let shard = if ran.is_one_report { (recorded.id, result.report) } else { (recorded.batch, 0) };
            shards.entry(shard).or_default().push(result);
        }
    }
    let shared = shards.into_values().filter(|shard| shard.iter().any(|result| ran.tests.contains(&result.test)));
    let results: Vec<_> =
        shared.flatten().filter(|own| !reader.names.get(own.test).id.starts_with(SUITE_FAILURE)).collect();
    let is_green = of_jobs || results.iter().all(|result| result.side == Some(Side::Pass));
    Ok((results.iter().map(|result| result.test).collect(), is_green))
}

/// Against the latest run that cannot itself have stopped early, or else the largest. Jobs stand in where there is no import.
pub fn of(reader: &Reader, ran: &Ran) -> Result<Shortfall, Error> {
    let mut usual = HashSet::default();
    for of_jobs in [false, true] {
        let recordings = reader.recordings.iter().filter(|own| own.rank <= ran.rank && own.job.is_some() == of_jobs);
        let others = recordings.filter(|own| !ran.own_imports.contains(&own.batch));
        let ranks: BTreeSet<u32> = others.map(|own| own.rank).collect();
        for rank in ranks.into_iter().rev().take(SEARCHED_COMMITS) {
            let (tests, is_green) = usual_at(reader, ran, rank, of_jobs)?;
            let is_whole = is_green && !tests.is_empty();
            if is_whole || tests.len() > usual.len() {
                usual = tests;
            }
            if is_whole {
                break;
            }
        }
        if !usual.is_empty() {
            break;
        }
    }
    Ok(Shortfall {
        usual: usual.len() as u32,
        missing: usual.difference(&ran.tests).count() as u32,
        new: ran.tests.difference(&usual).count() as u32,
        ends_with_failure: ran.ends_with_failure,
    })
}
