//! What a project's history says of a change: which tests are new, and which findings were known before it.

use std::collections::{HashMap, HashSet};

use flakesift_core::{
    history::{
        gate,
        inputs::{SETTING, VARIABLE, is_prose},
        standing::Standing,
    },
    report::TestReport,
};
use flakesift_proto::{
    v1::JobSpec,
    worker::{Listing, PresentInputs},
};

use super::{carrying, numbered, provenance_of};
use crate::{
    error::Error,
    store::{Reader, Store},
};

/// Tests that the base has are sought at this many of its latest tested commits.
const SEARCHED_COMMITS: usize = 20;

/// The history up to the change's base. Nothing else counts, or a second try at the change would know the first's findings.
pub(super) fn at_base<'a>(store: &'a Store, spec: &JobSpec) -> Result<Option<Reader<'a>>, Error> {
    let Some(change) = &spec.change else { return Ok(None) };
    let mut reader = store.history(&provenance_of(spec)?.project)?;
    reader.along(&change.base_commits.iter().rev().cloned().collect::<Vec<_>>());
    Ok(Some(reader).filter(|reader| !reader.recordings.is_empty()))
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

/// The tests whose inputs are not those of any job at the base. Without such a job, that is all of them, unless only
/// their own files have changed.
pub fn affected(
    store: &Store,
    spec: &JobSpec,
    listing: &Listing,
    sent: Option<&PresentInputs>,
) -> Result<Vec<u32>, Error> {
    let Some(change) = &spec.change else { return Ok(Vec::new()) };
    let earlier =
        at_base(store, spec)?.map(|reader| carrying::earlier_jobs(store, &reader)).transpose()?.unwrap_or_default();
    let reads_prose = earlier.iter().any(|(_, job)| job.inputs.reads_prose());
    let mut files = change.files.iter().filter(|file| reads_prose || !is_prose(file)).peekable();
    let all = 0..listing.tests.len() as u32;
    // Files outside the project's folder are not among the change's.
    let is_idle = files.peek().is_none() && !change.files.is_empty();
    let Some(sent) = sent.filter(|_| !earlier.is_empty() && !is_idle) else {
        let modules: HashSet<&String> = listing.modules.iter().collect();
        return Ok(if files.any(|file| !modules.contains(file)) { all.collect() } else { Vec::new() });
    };
    let present = carrying::present_of(spec, listing, sent);
    // The night's job and the gate have settings of their own, which are no part of the change.
    let is_setting = |name: &str| name.starts_with(SETTING) || name.starts_with(VARIABLE);
    let differences =
        earlier.iter().map(|(_, job)| job.inputs.difference(&present, &sent.compiled_endings, is_setting));
    let unchanged: HashSet<&str> = differences.flat_map(|difference| difference.unchanged_modules).collect();
    let module_of = |test: u32| listing.modules.get(listing.tests[test as usize].module as usize);
    Ok(all.filter(|&test| module_of(test).is_none_or(|module| !unchanged.contains(&**module))).collect())
}

/// The tests that are flaky at the base, and that the change has not edited.
pub fn known_flakes(store: &Store, spec: &JobSpec, listing: &Listing) -> Result<Vec<u32>, Error> {
    let Some(mut reader) = at_base(store, spec)? else { return Ok(Vec::new()) };
    let ((numbers, positions), mut flaky) =
        (numbered(&mut reader, listing.tests.iter().map(|test| &*test.id)), Vec::new());
    reader.each_that_failed(&numbers, |number, history| {
        flaky.extend(
            Standing::of(&history, reader.criteria()).condition.is_flaky().then_some(positions[&number] as u32),
        );
        Ok::<_, Error>(())
    })?;
    flaky.retain(|test| listing.changed.binary_search(test).is_err());
    flaky.sort_unstable();
    Ok(flaky)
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
