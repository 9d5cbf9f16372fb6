//! Removing jobs and results, and backing a store up.

use std::{collections::HashSet, fs, io, path::Path, time::Duration};

use flakesift_proto::millis;
use prost::Message;
use redb::{Key, ReadTransaction, ReadableTable, TableDefinition, WriteTransaction};

use super::{
    BY_JOB, BY_PART, Fallible, JOBS, JobId, NUMBERS, Store, StoreError, parts,
    records::{self, JobRecord},
};

const JOBS_AT_ONCE: usize = 100;

impl Store {
    /// By when they ended. Says how many there were.
    pub fn remove_jobs_older_than(&self, age: Duration) -> Result<usize, StoreError> {
        let old = self.jobs_ended_before(records::now_unix_millis().saturating_sub(millis(age)), None)?;
        if !old.is_empty() {
            self.database.write(|write| remove_jobs(write, &old))?;
            self.remove_files_of(&old);
        }
        Ok(old.len())
    }

    /// They rise.
    pub(crate) fn jobs_ended_before(&self, unix_millis: u64, project: Option<&str>) -> Result<Vec<JobId>, StoreError> {
        let is_own =
            |record: &JobRecord| project.is_none_or(|name| record.job.as_ref().is_some_and(|job| job.project == name));
        let old =
            self.records(|record| record.ended_unix_millis.is_some_and(|ended| ended < unix_millis) && is_own(record))?;
        Ok(old.into_iter().map(|(id, _)| id).collect())
    }

    /// Removes recordings of a project and whole jobs, which rise. Says whether the file could be compacted after that.
    pub(crate) fn forget(&self, project: &str, recordings: &HashSet<u64>, jobs: &[JobId]) -> Result<bool, StoreError> {
        // A job may be resumed at any time, so each is held while it goes. There may be too many to hold at once.
        for some in jobs.chunks(JOBS_AT_ONCE) {
            let _claims = some.iter().map(|&job| self.claim(job)).collect::<Result<Vec<_>, _>>()?;
            self.database.write(|write| remove_jobs(write, some))?;
            some.iter().try_for_each(|&job| self.forget_secrets(job))?;
        }
        self.remove_files_of(jobs);
        if !recordings.is_empty() {
            self.database.write(|write| super::history::remove_recordings(write, project, recordings))?;
        }
        self.database.compact()
    }

    fn remove_files_of(&self, jobs: &[JobId]) {
        let is_theirs = |file: &fs::DirEntry| {
            let job = file.file_name().to_string_lossy().split('-').next().and_then(|job| job.parse::<JobId>().ok());
            job.is_some_and(|job| jobs.binary_search(&job).is_ok())
        };
        let files = [self.replay_folder(), self.source_folder(), self.folder.locks()]
            .into_iter()
            .flat_map(fs::read_dir)
            .flatten()
            .flatten();
        // What is left over takes little room, and nothing refers to it.
        files.filter(is_theirs).for_each(|file| drop(fs::remove_file(file.path())));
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
        copy_files(&self.source_folder(), &copy.source_folder())?;
        Ok(copy_files(&self.blob_folder(), &copy.blob_folder())?)
    }
}

pub(super) fn remove_jobs(write: &WriteTransaction, jobs: &[JobId]) -> Fallible<()> {
    for &id in jobs {
        let record = write.open_table(JOBS)?.get(id.0)?.map(|bytes| JobRecord::decode(bytes.value())).transpose()?;
        if let Some(key) = record.and_then(|record| records::hashed(&record.idempotency_key)) {
            write.open_table(NUMBERS)?.remove(key)?;
        }
        for table in BY_JOB {
            write.open_table(table)?.remove(id.0)?;
        }
        for table in BY_PART {
            write.open_table(table)?.retain_in(parts(id), |_, _| false)?;
        }
    }
    Ok(())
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
        copy_if_there(&file.path(), &to.join(file.file_name()))?;
    }
    Ok(())
}

/// A file beside the database may be evicted at any time, and a cache of CI may not have kept it.
pub(super) fn copy_if_there(from: &Path, to: &Path) -> io::Result<()> {
    to.parent().map_or(Ok(()), fs::create_dir_all)?;
    match fs::copy(from, to) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        copied => copied.map(drop),
    }
}
