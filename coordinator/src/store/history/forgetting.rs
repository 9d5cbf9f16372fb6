//! Takes recordings out of a project's history, with all that only they refer to.

use std::collections::HashSet;

use prost::Message;
use redb::{ReadableTable, WriteTransaction};

use super::{
    BLOCK, FAILED_RUNS, FAILURES, NAMES, Names, OUTCOMES, RECORDINGS, SOURCES, key, keys_of,
    records::{BlockRecord, SourceRecord},
    snapshot_histories::remove_snapshots,
    update_project,
};
use crate::store::Fallible;

pub(in crate::store) fn remove_recordings(write: &WriteTransaction, project: &str, ids: &HashSet<u64>) -> Fallible<()> {
    let latest = ids.iter().copied().max().unwrap_or(0);
    let (project, _) =
        update_project(write, project, |record| record.latest_removed = record.latest_removed.max(latest))?;
    let is_removed = |key: u128| keys_of(project).contains(&key) && ids.contains(&(key as u64));

    // Failures are shared by all projects, so every block is read.
    let (mut used_failures, mut with_results, mut orphans) = (HashSet::new(), HashSet::new(), HashSet::new());
    let mut outcomes = write.open_table(OUTCOMES)?;
    for entry in outcomes.iter()? {
        let (key, bytes) = entry?;
        let (key, first) = (key.value(), (key.value() >> 64) as u32 * BLOCK);
        let layers = BlockRecord::decode(bytes.value())?.layers;
        if !is_removed(key) {
            let failures = layers.iter().flat_map(|layer| &layer.others);
            used_failures
                .extend(failures.filter_map(|other| other.failure[..].try_into().ok().map(u128::from_le_bytes)));
        }
        if keys_of(project).contains(&key) {
            let mut has = [false; BLOCK as usize];
            for layer in &layers {
                layer.others.iter().for_each(|other| has[(other.test % BLOCK) as usize] = true);
                (0..BLOCK).for_each(|test| has[test as usize] |= layer.has_passed(test));
            }
            let tests = (first..).zip(has).filter(|(_, has)| *has).map(|(test, _)| test);
            if is_removed(key) { &mut orphans } else { &mut with_results }.extend(tests);
        }
    }
    outcomes.retain_in(keys_of(project), |key, _| !is_removed(key))?;
    write.open_table(FAILED_RUNS)?.retain_in(keys_of(project), |key, _| !is_removed(key))?;
    write.open_table(FAILURES)?.retain(|key, _| used_failures.contains(&key))?;

    let mut recordings = write.open_table(RECORDINGS)?;
    recordings.retain_in(keys_of(project), |key, _| !is_removed(key))?;
    // A source does not name its project. One that is left over does no harm, as its recording is looked up.
    let left = recordings.iter()?.map(|entry| Ok(entry?.0.value() as u64)).collect::<Fallible<HashSet<u64>>>()?;
    let is_needed = |bytes: &[u8]| SourceRecord::decode(bytes).is_ok_and(|source| left.contains(&source.recording));
    write.open_table(SOURCES)?.retain(|_, bytes| is_needed(bytes))?;

    let mut names = Names::read(&write.open_table(NAMES)?, project, "")?;
    for &test in orphans.difference(&with_results) {
        names.clear(test);
        remove_snapshots(write, key(project, 0, test.into()))?;
    }
    names.write(write, project)
}
