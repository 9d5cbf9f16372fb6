//! Gives a job the failures that its tests have really had, so that it can aim its provoked runs at those.

use flakesift_core::{history::carrying::LIFETIME_MILLIS, report::FailureCount};
use flakesift_proto::{
    v1::JobSpec,
    worker::{KnownFailures, Listing},
};

use super::{numbered, provenance_of};
use crate::{
    error::{Error, invalid},
    store::{Store, now_unix_millis},
};

const MOST_TESTS: usize = 1000;
/// For each test.
const MOST_SIGNATURES: usize = 3;

pub fn of(store: &Store, spec: &JobSpec, listing: &Listing) -> Result<Vec<KnownFailures>, Error> {
    let policy = spec.stopping_policy().map_err(invalid)?;
    if policy.only_measures || policy.repeats.is_some() {
        return Ok(Vec::new());
    }
    let (mut reader, mut known) = (store.history(&provenance_of(spec)?.project)?, Vec::new());
    // Whoever names a test wants its failure, however old that is.
    if spec.selection.as_ref().is_none_or(|selection| selection.targets.is_empty()) {
        let since = now_unix_millis().saturating_sub(LIFETIME_MILLIS);
        reader.recordings.retain(|recorded| recorded.unix_millis >= since);
    }
    if reader.recordings.is_empty() {
        return Ok(known);
    }
    let (numbers, positions) = numbered(&mut reader, listing.tests.iter().map(|test| &*test.id));
    reader.each(&numbers, Some(u32::MAX), |number, history| {
        let groups = history.signatures().into_iter().take(MOST_SIGNATURES);
        let failures =
            groups.map(|own| FailureCount::new(own.latest.raw.clone(), own.ordinary.saturating_add(own.apart)));
        let own = KnownFailures { test: positions[&number] as u32, failures: failures.map(Into::into).collect() };
        known.extend((known.len() < MOST_TESTS).then_some(own));
        Ok::<_, Error>(())
    })?;
    Ok(known)
}
