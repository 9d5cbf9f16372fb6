//! Browser tests' snapshots, and the findings on their locators. A page is kept once, for as long as a history has it.

use std::collections::BTreeMap;

use flakesift_core::{browser::Snapshot, locators::snapshot_history::SnapshotHistory, report::Locators, suite::Suite};
use flakesift_proto::{compress, decompress, v1};
use prost::Message;
use redb::{ReadableTable, WriteTransaction};

use super::{
    LOCATORS, NAMES, Names, PAGE_USES, PAGES, PROJECTS, SNAPSHOT_HISTORIES, key, projects,
    records::{SnapshotHistoryRecord, hash},
    writing::Writer,
};
use crate::store::{Fallible, Store, StoreError};

fn page_key(bytes: &[u8]) -> Fallible<u128> {
    Ok(u128::from_le_bytes(bytes.try_into()?))
}

fn record_at(
    snapshot_histories: &impl ReadableTable<u128, &'static [u8]>,
    key: u128,
) -> Fallible<SnapshotHistoryRecord> {
    Ok(snapshot_histories
        .get(key)?
        .map(|bytes| SnapshotHistoryRecord::decode(bytes.value()))
        .transpose()?
        .unwrap_or_default())
}

fn snapshot_history_of(
    record: SnapshotHistoryRecord,
    table: &impl ReadableTable<u128, &'static [u8]>,
) -> Fallible<SnapshotHistory> {
    let page = |key: &Vec<u8>| -> Fallible<v1::Page> {
        Ok(decompress(table.get(page_key(key)?)?.ok_or("a page has vanished")?.value())?)
    };
    let pages = record.pages.iter().map(page).collect::<Fallible<_>>()?;
    let snapshots: Vec<Snapshot> = v1::PageSnapshots { pages, snapshots: record.snapshots }.into();
    Ok(SnapshotHistory(record.unix_millis.into_iter().zip(snapshots).collect()))
}

pub(super) fn locators_at(table: &impl ReadableTable<u128, &'static [u8]>, key: u128) -> Fallible<Option<Locators>> {
    Ok(table.get(key)?.map(|bytes| v1::Locators::decode(bytes.value())).transpose()?.map(Into::into))
}

pub(super) fn set_locators(write: &WriteTransaction, key: u128, found: Option<Locators>) -> Fallible<()> {
    let mut table = write.open_table(LOCATORS)?;
    match found {
        Some(found) => table.insert(key, &*v1::Locators::from(found).encode_to_vec())?,
        None => table.remove(key)?,
    };
    Ok(())
}

/// Adds a use of each page that is given, and takes one from each key that has none.
fn count_uses<'a>(
    write: &WriteTransaction,
    changes: impl Iterator<Item = (u128, Option<&'a v1::Page>)>,
) -> Fallible<()> {
    let (mut table, mut uses) = (write.open_table(PAGES)?, write.open_table(PAGE_USES)?);
    for (page_key, page) in changes {
        let count = uses.get(page_key)?.map(|bytes| u64::decode(bytes.value())).transpose()?.unwrap_or(0);
        match (page, count) {
            (Some(page), 0) => drop(table.insert(page_key, &*compress(page)?)?),
            (None, ..=1) => drop(table.remove(page_key)?),
            _ => {}
        }
        match if page.is_some() { count + 1 } else { count.saturating_sub(1) } {
            0 => uses.remove(page_key)?,
            count => uses.insert(page_key, &*count.encode_to_vec())?,
        };
    }
    Ok(())
}

pub(super) fn remove_snapshots(write: &WriteTransaction, key: u128) -> Fallible<()> {
    let mut snapshot_histories = write.open_table(SNAPSHOT_HISTORIES)?;
    let pages = record_at(&snapshot_histories, key)?.pages;
    let released = pages.iter().map(|page| Ok((page_key(page)?, None))).collect::<Fallible<Vec<_>>>()?;
    snapshot_histories.remove(key)?;
    count_uses(write, released.into_iter())?;
    set_locators(write, key, None)
}

/// Gives the history with the run in it.
fn add_run(write: &WriteTransaction, key: u128, unix_millis: u64, run: Vec<Snapshot>) -> Fallible<SnapshotHistory> {
    let mut snapshot_histories = write.open_table(SNAPSHOT_HISTORIES)?;
    let old = record_at(&snapshot_histories, key)?;
    let released = old.pages.iter().map(|page| page_key(page)).collect::<Fallible<Vec<_>>>()?;
    let mut snapshot_history = snapshot_history_of(old, &write.open_table(PAGES)?)?;
    snapshot_history.add(unix_millis, run);

    let (unix_millis, all): (Vec<u64>, Vec<Snapshot>) = snapshot_history.0.iter().cloned().unzip();
    let v1::PageSnapshots { pages, snapshots } = all.into();
    let keys: Vec<u128> = pages.iter().map(|page| hash(&[&page.encode_to_vec()])).collect();
    let taken = keys.iter().copied().zip(pages.iter().map(Some));
    count_uses(write, taken.chain(released.into_iter().map(|key| (key, None))))?;
    let pages = keys.iter().map(|key| key.to_le_bytes().into()).collect();
    snapshot_histories.insert(key, &*SnapshotHistoryRecord { snapshots, pages, unix_millis }.encode_to_vec())?;
    Ok(snapshot_history)
}

/// A finding lapses once the test has passed without its locators.
fn is_lapsed(found: &Locators, snapshot_history: &SnapshotHistory) -> bool {
    let stable = snapshot_history.stable();
    !stable.is_empty() && found.findings.iter().all(|finding| stable.iter().all(|own| own.locator != finding.locator))
}

impl Store {
    /// Takes a job's passing runs, by the tests' positions in `suite`.
    pub(crate) fn keep_stable(
        &self,
        provenance: &v1::Provenance,
        suite: &Suite,
        runs: Vec<(usize, Vec<Snapshot>)>,
    ) -> Result<(), StoreError> {
        self.database.write(|write| {
            let mut writer = Writer::open(write, provenance)?;
            let numbers = writer.number_suite(suite, &[])?;
            for (test, run) in runs {
                let key = key(writer.project, 0, (*numbers.get(test).ok_or("a run has an unknown test")?).into());
                let snapshot_history = add_run(write, key, crate::store::now_unix_millis(), run)?;
                let found = locators_at(&write.open_table(LOCATORS)?, key)?;
                set_locators(write, key, found.filter(|found| !is_lapsed(found, &snapshot_history)))?;
            }
            Ok(())
        })
    }

    /// Gives what the snapshots then show of each of those tests.
    pub(crate) fn import_page_snapshots(
        &self,
        project: &str,
        runs: Vec<v1::TracedRun>,
    ) -> Result<BTreeMap<String, Locators>, StoreError> {
        self.database.write(|write| {
            let writer = Writer::open(write, &v1::Provenance { project: project.into(), ..v1::Provenance::default() })?;
            let (mut snapshot_histories, mut shown) = (BTreeMap::new(), BTreeMap::new());
            for v1::TracedRun { test, unix_millis, snapshots } in runs {
                if let [number] = writer.names.exactly(&test)[..] {
                    let key = key(writer.project, 0, number.into());
                    snapshot_histories
                        .insert(number, (key, add_run(write, key, unix_millis, snapshots.unwrap_or_default().into())?));
                }
            }
            for (number, (key, snapshot_history)) in snapshot_histories {
                let earlier = locators_at(&write.open_table(LOCATORS)?, key)?
                    .filter(|found| !is_lapsed(found, &snapshot_history));
                let found = Locators::best_of(earlier, snapshot_history.diagnose());
                shown.extend(found.clone().map(|found| (writer.names.get(number).shown().to_owned(), found)));
                set_locators(write, key, found)?;
            }
            Ok(shown)
        })
    }

    /// Empty if the history has none.
    pub(crate) fn snapshot_history(&self, project: &str, id: &str) -> Result<SnapshotHistory, StoreError> {
        self.database.read(|read| {
            let known = projects(&read.open_table(PROJECTS)?)?.into_iter().find(|(_, known)| known.name == project);
            let Some((project, _)) = known else { return Ok(SnapshotHistory::default()) };
            let [test] = Names::read(&read.open_table(NAMES)?, project, "")?.exactly(id)[..] else {
                return Ok(SnapshotHistory::default());
            };
            snapshot_history_of(
                record_at(&read.open_table(SNAPSHOT_HISTORIES)?, key(project, 0, test.into()))?,
                &read.open_table(PAGES)?,
            )
        })
    }
}
