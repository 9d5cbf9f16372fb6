//! Gives a job the orders in which its tests are known to fail, so that it can show a fix.

use std::collections::HashMap;

use flakesift_core::{
    history::{
        recovery::replays_needed,
        standing::{Condition, Standing},
    },
    outcome::Mode,
    report::Kind,
};
use flakesift_proto::{
    v1::JobSpec,
    worker::{KnownOrder, Listing},
};

use super::provenance_of;
use crate::{
    error::{Error, invalid},
    store::{JobId, Store},
};

/// Each job that finds a test again renews its finding, so older ones have little to add.
const SEARCHED_JOBS: usize = 50;

pub fn of(store: &Store, spec: &JobSpec, listing: &Listing) -> Result<Vec<KnownOrder>, Error> {
    let policy = spec.stopping_policy().map_err(invalid)?;
    if policy.only_measures || policy.repeats.is_some() || !policy.allows(Mode::Shuffled) {
        return Ok(Vec::new());
    }
    let (mut reader, mut dependent) = (store.history(&provenance_of(spec)?.project)?, Vec::new());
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
            return Some(KnownOrder { test, before, replays });
        }
        // A polluter that the same arguments no longer list is gone, and then the shuffles can show a recovery.
        let earlier = store.spec(JobId(standing.found_by?.0)).map(arguments).unwrap_or_default();
        (earlier != own_arguments || !listing.uncollected.is_empty())
            .then_some(KnownOrder { test, ..KnownOrder::default() })
    };
    Ok(dependent.iter().filter_map(known_order).collect())
}
