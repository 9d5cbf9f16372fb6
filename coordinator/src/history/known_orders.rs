//! Gives a job the orders in which its tests are known to fail, so that it starts from those and can show a fix.

use std::{
    cell::LazyCell,
    collections::{HashMap, HashSet},
};

use flakesift_core::{
    history::{
        carrying::LIFETIME_MILLIS,
        recovery::replays_needed,
        standing::{Condition, Standing},
    },
    outcome::Mode,
    report::Kind,
    select::matching,
};
use flakesift_proto::{
    v1::JobSpec,
    worker::{KnownOrder, Listing},
};

use super::provenance_of;
use crate::{
    error::{Error, invalid},
    store::{FailedRun, JobId, Reader, Recorded, Store, now_unix_millis},
};

/// Each job that finds a test again renews its finding, so older ones have little to add.
const SEARCHED_JOBS: usize = 50;
/// Each may cost as much as a round.
const MOST_HEARD: usize = 20;

pub fn of(store: &Store, spec: &JobSpec, listing: &Listing) -> Result<Vec<KnownOrder>, Error> {
    let policy = spec.stopping_policy().map_err(invalid)?;
    if policy.only_measures || policy.repeats.is_some() || !policy.allows(Mode::Shuffled) {
        return Ok(Vec::new());
    }
    let (mut reader, mut dependent) = (store.history(&provenance_of(spec)?.project)?, Vec::new());
    let heard = heard_orders(&reader, spec, listing)?;
    reader.recordings.retain(|recorded| recorded.job.is_some());
    reader.recordings.drain(..reader.recordings.len().saturating_sub(SEARCHED_JOBS));
    reader.each_that_failed(&reader.all_tests(), |_, history| {
        dependent.extend(Some(Standing::of(&history, reader.criteria())).filter(|own| own.condition == Condition::Od));
        Ok::<_, Error>(())
    })?;
    let ids = listing.tests.iter().map(|test| &*test.id).filter(|_| !dependent.is_empty());
    let positions: HashMap<&str, u32> = ids.zip(0..).collect();
    let arguments = |spec: JobSpec| spec.execution.unwrap_or_default().runner_args;
    let own_arguments = arguments(spec.clone());
    let known_order = |standing: &Standing| {
        let (test, replays) = (*positions.get(&*standing.id)?, replays_needed(standing.is_deterministic));
        let polluters = if standing.kind? == Kind::Victim { &standing.culprit[..] } else { &[] };
        if let Some(before) = polluters.iter().map(|id| positions.get(&**id).copied()).collect() {
            return Some(KnownOrder { test, before, replays, ..KnownOrder::default() });
        }
        // A polluter that the same arguments no longer list is gone, and then the shuffles can show a recovery.
        let earlier = store.spec(JobId(standing.found_by?.0)).map(arguments).unwrap_or_default();
        (earlier != own_arguments || !listing.uncollected.is_empty())
            .then_some(KnownOrder { test, ..KnownOrder::default() })
    };
    let mut orders = Vec::from_iter(dependent.iter().filter_map(known_order));
    for order in heard {
        orders.extend(orders.iter().all(|known| known.test != order.test).then_some(order));
    }
    Ok(orders)
}

/// The latest failure of each test in the runs of `flakesift test` that no job on the whole suite has followed yet.
/// Whoever names a test wants its failure in any case.
fn heard_orders(reader: &Reader, spec: &JobSpec, listing: &Listing) -> Result<Vec<KnownOrder>, Error> {
    let targets = spec.selection.as_ref().map_or(&[][..], |selection| &selection.targets);
    let ids = || listing.tests.iter().map(|test| &*test.id);
    let named: HashSet<usize> = targets.iter().flat_map(|pattern| matching(ids(), pattern)).collect();
    let since = now_unix_millis().saturating_sub(LIFETIME_MILLIS);
    let is_open = |recorded: &&Recorded| !targets.is_empty() || recorded.job.is_none() || recorded.is_partial;
    let recent = reader.recordings.iter().rev().take_while(is_open).filter(|recorded| recorded.unix_millis >= since);
    let (positions, mut orders) = (LazyCell::new(|| HashMap::<_, u32>::from_iter(ids().zip(0..))), Vec::new());
    for recorded in recent {
        let Some(FailedRun { ids, failures, seeds }) = reader.failed_run(recorded.id)? else { continue };
        let listed = |at: &u32| positions.get(&**ids.get(*at as usize)?).copied();
        for failed in failures {
            let is_new = |test: &u32| orders.iter().all(|known: &KnownOrder| known.test != *test);
            let is_wanted = |test: &u32| targets.is_empty() || named.contains(&(*test as usize));
            let Some(test) = listed(&failed.test).filter(is_new).filter(is_wanted) else { continue };
            let [before, beside] = [failed.before, failed.beside].map(|all| all.iter().filter_map(listed).collect());
            let seeds = seeds.iter().flat_map(|own| [own.hash, own.generator]).collect();
            orders.push(KnownOrder { test, before, replays: 1, is_heard: true, seeds, beside });
            if orders.len() == MOST_HEARD {
                return Ok(orders);
            }
        }
    }
    Ok(orders)
}
