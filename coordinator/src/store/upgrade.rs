//! Makes a new store's tables, and brings a store of an earlier format up to the present one.
//!
//! Format 1 had the values of secrets in its jobs' specs, and in the messages of their failures. Formats 1 and 2
//! lack the table of inputs, and all up to 3 those of failed runs, owners and what webhooks were told.

use std::{
    collections::{BTreeMap, HashMap},
    fs,
    io::Read,
};

use flakesift_core::secrets::Secrets;
use flakesift_proto::v1::JobSpec;
use flate2::read::{GzDecoder, GzEncoder};
use prost::Message;
use redb::{ReadTransaction, ReadableTable, WriteTransaction};

use super::{
    BY_JOB, BY_PART, Fallible, JobId, NUMBERS, SPECS, Store, StoreError, database::Database, history, update_job,
    upkeep::copy_tables,
};
use crate::secrets::{self, SecretValues};

/// A job's spec without its secrets, and those.
type Separated = HashMap<u64, (JobSpec, SecretValues)>;

impl Store {
    pub(super) fn bring_up_to_date(&self) -> Result<(), StoreError> {
        if self.folder.is_up_to_date()? {
            return self.database.read(|_| Ok(()));
        }
        let _turn = self.folder.wait_for_turn()?;
        if self.folder.is_up_to_date()? {
            return self.database.read(|_| Ok(()));
        }
        if !Self::is_at(self.folder.path()) {
            self.database.create()?;
        }
        self.database.write(|write| {
            BY_JOB.into_iter().try_for_each(|table| write.open_table(table).map(drop))?;
            BY_PART.into_iter().chain(history::TABLES).try_for_each(|table| write.open_table(table).map(drop))?;
            Ok(write.open_table(NUMBERS).map(drop)?)
        })?;
        match self.clear_secrets() {
            // An earlier release is using the store. It reads as it is, and a later command upgrades it.
            Err(StoreError::Busy(..)) => Ok(()),
            cleared => cleared.and_then(|()| self.folder.write_format()),
        }
    }

    /// Writes the database anew, since its free pages would keep the old values.
    pub(super) fn clear_secrets(&self) -> Result<(), StoreError> {
        if self.database.read(jobs_with_secrets)?.is_empty() {
            return Ok(());
        }
        self.database.read_alone(|read| {
            let jobs = jobs_with_secrets(read)?;
            let unfinished = self.folder.database().with_extension("new");
            fs::remove_file(&unfinished).ok();
            Database::write_new(&unfinished, |write| self.copy_without_secrets(read, write, &jobs))?;
            Ok(fs::rename(unfinished, self.folder.database())?)
        })
    }

    fn copy_without_secrets(&self, read: &ReadTransaction, write: &WriteTransaction, jobs: &Separated) -> Fallible<()> {
        let distinct: BTreeMap<_, _> = jobs.values().map(|(_, values)| (values, Secrets::new(values, []))).collect();
        let overwrite = |bytes: &mut [u8]| distinct.values().for_each(|secrets| secrets.overwrite(bytes));
        copy_tables(read, write, |value| {
            let mut plain = Vec::new();
            if GzDecoder::new(&**value).read_to_end(&mut plain).is_err() || plain.is_empty() {
                overwrite(value);
                return Ok(());
            }
            overwrite(&mut plain);
            value.clear();
            Ok(GzEncoder::new(&*plain, flate2::Compression::default()).read_to_end(value).map(drop)?)
        })?;
        for (&id, (spec, values)) in jobs {
            write.open_table(SPECS)?.insert(id, &*spec.encode_to_vec())?;
            let mut has_ended = true;
            update_job(write, JobId(id), |record| {
                record.job.get_or_insert_default().secret_env = secrets::names_in(spec);
                has_ended = record.ended_unix_millis.is_some();
            })?;
            if !has_ended {
                self.keep_secrets(JobId(id), values)?;
            }
        }
        Ok(())
    }
}

fn jobs_with_secrets(read: &ReadTransaction) -> Fallible<Separated> {
    let mut jobs = Separated::new();
    for entry in read.open_table(SPECS)?.iter()? {
        let (id, bytes) = entry?;
        let mut spec = JobSpec::decode(bytes.value())?;
        let values = secrets::take_from(&mut spec);
        if !values.is_empty() {
            jobs.insert(id.value(), (spec, values));
        }
    }
    Ok(jobs)
}
