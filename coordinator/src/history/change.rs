//! What a project's history says of a change: which tests are new, and which findings were known before it.

use std::collections::{HashMap, HashSet};

use flakesift_core::{
    history::{gate, standing::Standing},
    report::TestReport,
};
use flakesift_proto::{v1::JobSpec, worker::Listing};

use super::provenance_of;
use crate::{
    error::Error,
    store::{Name, Reader, Store},
};

/// Tests that the base has are sought at this many of its latest tested commits.
const SEARCHED_COMMITS: usize = 20;

/// The history up to the change's base. Nothing else counts, or a second try at the change would know the first's findings.
fn at_base<'a>(store: &'a Store, spec: &JobSpec) -> Result<Option<Reader<'a>>, Error> {
    let Some(change) = &spec.change else { return Ok(None) };
    let mut reader = store.history(&provenance_of(spec)?.project)?;
    reader.along(&change.base_commits.iter().rev().cloned().collect::<Vec<_>>());
    Ok(Some(reader).filter(|reader| !reader.recordings.is_empty()))
}

/// By number: their positions.
fn numbered<'a>(reader: &mut Reader, ids: impl Iterator<Item = &'a str>) -> (Vec<u32>, HashMap<u32, usize>) {
    let mut numbers = reader.names.number(&ids.map(|id| Name { id, ..Name::default() }).collect::<Vec<_>>());
    let positions = numbers.iter().copied().zip(0..).collect();
    numbers.sort_unstable();
    (numbers, positions)
}

/// A test can be new in a file that is not, as when it is inherited or made from data. That shows only where the base's
/// history has most of its module.
pub fn add_new_tests(store: &Store, spec: &JobSpec, listing: &mut Listing) -> Result<(), Error> {
    let has_files = spec.change.as_ref().is_some_and(|change| !change.files.is_empty());
    let Some(mut reader) = at_base(store, spec)?.filter(|_| has_files) else { return Ok(()) };
    let start = reader.start_of_latest(SEARCHED_COMMITS);
    reader.recordings.retain(|recorded| recorded.rank >= start);
    let (numbers, positions) = numbered(&mut reader, listing.tests.iter().map(|test| &*test.id));
    let (mut unseen, mut lead_of_seen) = (Vec::new(), HashMap::<u32, i64>::new());
    reader.each(&numbers, None, |number, history| {
        let (position, is_seen) = (positions[&number], !history.entries.is_empty());
        *lead_of_seen.entry(listing.tests[position].module).or_default() += if is_seen { 1 } else { -1 };
        unseen.extend((!is_seen).then_some(position as u32));
        Ok::<_, Error>(())
    })?;
    listing.changed.extend(unseen.into_iter().filter(|&test| lead_of_seen[&listing.tests[test as usize].module] >= 0));
    listing.changed.sort_unstable();
    listing.changed.dedup();
    Ok(())
}

/// `changed` has the ids of the change's tests.
pub fn excuse(store: &Store, spec: &JobSpec, changed: &HashSet<String>, tests: &mut [TestReport]) -> Result<(), Error> {
    let Some(change) = &spec.change else { return Ok(()) };
    let mut before = HashMap::new();
    if let Some(mut reader) = at_base(store, spec)? {
        let criteria = reader.criteria();
        let (mut numbers, positions) = numbered(&mut reader, tests.iter().map(|test| &*test.id));
        numbers.retain(|number| tests[positions[number]].has_failed());
        reader.each(&numbers, None, |number, history| {
            before.insert(positions[&number], Standing::of(&history, criteria));
            Ok::<_, Error>(())
        })?;
    }
    let is_changed = |name: &str| changed.contains(name) || change.files.iter().any(|file| file == name);
    for (position, test) in tests.iter_mut().enumerate() {
        test.excuse = gate::excuse(test, is_changed, before.get(&position));
    }
    Ok(())
}
