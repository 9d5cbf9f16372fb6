//! Removing old jobs, and backing a store up.

use std::{fs, io, path::Path, time::Duration};

use flakesift_proto::millis;
use redb::{Key, ReadTransaction, ReadableTable, TableDefinition, WriteTransaction};

use super::{BY_JOB, BY_PART, Fallible, JobId, NUMBERS, Store, StoreError, parts, records};

impl Store {
    /// By when they ended. Says how many there were.
    pub(crate) fn remove_jobs_older_than(&self, age: Duration) -> Result<usize, StoreError> {
        let limit = records::now_unix_millis().saturating_sub(millis(age));
        let old = self.records(|record| record.ended_unix_millis.is_some_and(|ended| ended < limit))?;
        if old.is_empty() {
            return Ok(0);
        }
        self.database.write(|write| {
            for (id, record) in &old {
                BY_JOB
                    .into_iter()
                    .try_for_each(|table| -> Fallible<()> { Ok(write.open_table(table)?.remove(id.0).map(drop)?) })?;
                BY_PART.into_iter().try_for_each(|table| -> Fallible<()> {
                    Ok(write.open_table(table)?.retain_in(parts(*id), |_, _| false)?)
                })?;
                if let Some(key) = records::hashed(&record.idempotency_key) {
                    write.open_table(NUMBERS)?.remove(key)?;
                }
            }
            Ok(())
        })?;
        let is_old = |file: &fs::DirEntry| {
            let job = file.file_name().to_string_lossy().split('-').next().and_then(|job| job.parse::<JobId>().ok());
            job.is_some_and(|job| old.binary_search_by_key(&job, |(id, _)| *id).is_ok())
        };
        for folder in [self.replay_folder(), self.folder.locks()] {
            // What is left over takes little room, and nothing refers to it.
            fs::read_dir(folder)
                .into_iter()
                .flatten()
                .flatten()
                .filter(is_old)
                .for_each(|file| drop(fs::remove_file(file.path())));
        }
        Ok(old.len())
    }

    /// Copies the store as it is at one moment, while it is in use. The copy gets its name only once it is whole.
    pub fn back_up(&self, destination: &Path) -> Result<(), StoreError> {
        let refuse = |cause: &dyn std::fmt::Display| StoreError::NoBackup(destination.to_owned(), cause.to_string());
        if destination.symlink_metadata().is_ok() {
            return Err(refuse(&"it exists already. Name a new folder"));
        }
        let partial = destination.with_added_extension(format!("partial-{}", std::process::id()));
        let copied = self.copy_to(&partial).and_then(|()| Ok(fs::rename(&partial, destination)?));
        copied.map_err(|error| {
            fs::remove_dir_all(&partial).ok();
            refuse(&error)
        })
    }

    fn copy_to(&self, folder: &Path) -> Fallible<()> {
        let copy = Self::open_or_create(folder)?;
        self.database.read(|read| Ok(copy.database.write(|write| copy_tables(read, write, |_| Ok(())))?))?;
        copy.clear_secrets()?;
        copy_files(&self.secrets_folder(), &copy.secrets_folder())?;
        copy_files(&self.replay_folder(), &copy.replay_folder())?;
        Ok(copy_files(&self.blob_folder(), &copy.blob_folder())?)
    }
}

/// `change` may edit each value on its way.
pub(super) fn copy_tables(
    read: &ReadTransaction,
    write: &WriteTransaction,
    change: impl Fn(&mut Vec<u8>) -> Fallible<()>,
) -> Fallible<()> {
    BY_JOB.into_iter().try_for_each(|table| copy_table(read, write, table, &change))?;
    BY_PART.into_iter().chain(super::history::TABLES).try_for_each(|table| copy_table(read, write, table, &change))?;
    let mut numbers = write.open_table(NUMBERS)?;
    for entry in read.open_table(NUMBERS)?.iter()? {
        let (key, number) = entry?;
        numbers.insert(key.value(), number.value())?;
    }
    Ok(())
}

fn copy_table<K: Key + 'static>(
    read: &ReadTransaction,
    write: &WriteTransaction,
    table: TableDefinition<K, &[u8]>,
    change: impl Fn(&mut Vec<u8>) -> Fallible<()>,
) -> Fallible<()> {
    let mut copy = write.open_table(table)?;
    for entry in read.open_table(table)?.iter()? {
        let (key, value) = entry?;
        let mut value = value.value().to_vec();
        change(&mut value)?;
        copy.insert(key.value(), &*value)?;
    }
    Ok(())
}

fn copy_files(from: &Path, to: &Path) -> io::Result<()> {
    for file in fs::read_dir(from).into_iter().flatten().flatten().filter(|entry| entry.path().is_file()) {
        fs::create_dir_all(to)?;
        match fs::copy(file.path(), to.join(file.file_name())) {
            // It was evicted meanwhile.
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            copied => drop(copied?),
        }
    }
    Ok(())
}
