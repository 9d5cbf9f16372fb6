//! The store: a folder with a redb database that several processes can use at once.

mod folder;
mod records;

use std::{
    fmt, io,
    ops::RangeInclusive,
    path::{Path, PathBuf},
    str::FromStr,
};

use flakesift_core::{
    report::{JobState, Report},
    run::RunRecord,
    suite::TestIx,
};
use flakesift_proto::{v1::JobSpec, worker::Listing};
use prost::Message;
use redb::{ConcurrencyMode, Database, ReadableDatabase, ReadableTable, TableDefinition, WriteTransaction};

pub use self::{
    folder::Claim,
    records::{Counts, StoredJob},
};
use self::{folder::Folder, records::JobRecord};

// Keys are integers and values are our own bytes, so no change in how redb encodes types can affect a store.
type ByJob = TableDefinition<'static, u64, &'static [u8]>;
const JOBS: ByJob = TableDefinition::new("jobs");
const LISTINGS: ByJob = TableDefinition::new("listings");
const REPORTS: ByJob = TableDefinition::new("reports");
/// The job in the high half of the key, and the run's place in its matrix in the low half.
const RUNS: TableDefinition<u128, &[u8]> = TableDefinition::new("runs");

const CACHE_BYTES: usize = 16 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct JobId(pub u64);

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for JobId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.parse().map(Self).map_err(|_| "a job is named by its number, which `flakesift jobs` lists".into())
    }
}

impl JobId {
    fn runs(self) -> RangeInclusive<u128> {
        let first = u128::from(self.0) << 64;
        first..=first | u128::from(u64::MAX)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("there is no store at {0}. Run `flakesift run` first, or name the store with --store")]
    Missing(PathBuf),
    #[error(
        "the store at {0} has format {1}, which is newer than this flakesift reads. Upgrade flakesift, or use another --store"
    )]
    Newer(PathBuf, u32),
    #[error("the store at {0} is held by {1}. Wait for that to end, or use another --store")]
    Busy(PathBuf, String),
    #[error("job {0} is being run by {1}")]
    JobBusy(JobId, String),
    #[error("there is no job {0} in the store. `flakesift jobs` lists them")]
    NoSuchJob(JobId),
    #[error("cannot use the store at {0}: {1}. Check its disk and permissions, or use another --store")]
    Unusable(PathBuf, String),
}

type Fallible<T> = Result<T, Box<dyn std::error::Error>>;

pub struct Store {
    folder: Folder,
    database: Database,
}

impl Store {
    pub fn open_or_create(path: &Path) -> Result<Self, StoreError> {
        Self::in_folder(Folder::open(path, true)?)
    }

    pub fn open(path: &Path) -> Result<Self, StoreError> {
        Self::in_folder(Folder::open(path, false)?)
    }

    fn in_folder(folder: Folder) -> Result<Self, StoreError> {
        let open =
            |mode| Database::builder().set_cache_size(CACHE_BYTES).set_concurrency_mode(mode).create(folder.database());
        // Some file systems lack the locks that sharing needs.
        let database = match open(ConcurrencyMode::MultiWriter).or_else(|_| open(ConcurrencyMode::ExclusiveWriter)) {
            Ok(database) => database,
            Err(redb::DatabaseError::DatabaseAlreadyOpen) => return Err(folder.busy()),
            Err(error) => return Err(folder.unusable(&error)),
        };
        let store = Self { folder, database };
        if store.database.begin_read().is_ok_and(|read| read.open_table(JOBS).is_err()) {
            store.write(|write| {
                [JOBS, LISTINGS, REPORTS].into_iter().try_for_each(|table| write.open_table(table).map(drop))?;
                Ok(write.open_table(RUNS).map(drop)?)
            })?;
        }
        Ok(store)
    }

    /// Oldest first.
    pub fn jobs(&self) -> Result<Vec<StoredJob>, StoreError> {
        self.attempt(|| {
            let jobs = self.database.begin_read()?.open_table(JOBS)?;
            let stored = |(id, bytes): (redb::AccessGuard<u64>, redb::AccessGuard<&[u8]>)| {
                self.stored_job(JobId(id.value()), bytes.value())
            };
            jobs.iter()?.map(|entry| stored(entry?)).collect()
        })
    }

    pub fn job(&self, id: JobId) -> Result<StoredJob, StoreError> {
        self.read(JOBS, id, |bytes| self.stored_job(id, bytes))?.ok_or(StoreError::NoSuchJob(id))
    }

    fn stored_job(&self, id: JobId, bytes: &[u8]) -> Fallible<StoredJob> {
        let mut job = JobRecord::decode(bytes)?.into_job(id);
        // Nothing holds a job whose process was killed.
        if job.state == JobState::Running && !self.folder.is_claimed(id) {
            job.state = JobState::Interrupted;
        }
        Ok(job)
    }

    pub(crate) fn create_job(&self, spec: &JobSpec) -> Result<(JobId, Claim), StoreError> {
        self.write(|write| {
            let mut jobs = write.open_table(JOBS)?;
            let id = JobId(jobs.last()?.map_or(1, |(last, _)| last.value() + 1));
            jobs.insert(id.0, &*JobRecord::new(spec).encode_to_vec())?;
            Ok((id, self.folder.claim(id)?))
        })
    }

    pub(crate) fn claim(&self, id: JobId) -> Result<Claim, StoreError> {
        self.folder.claim(id)
    }

    pub(crate) fn reopen_job(&self, id: JobId, spec: &JobSpec) -> Result<(), StoreError> {
        self.write(|write| {
            write.open_table(REPORTS)?.remove(id.0)?;
            update_job(write, id, |job| job.reopen(spec))
        })
    }

    pub(crate) fn end_job(&self, id: JobId, report: &Report) -> Result<(), StoreError> {
        self.write(|write| {
            write.open_table(REPORTS)?.insert(id.0, &*records::encode_report(report)?)?;
            update_job(write, id, |job| job.end(report))
        })
    }

    /// Kept as it was, so that a later release, which may plan otherwise, still shows the same verdicts.
    pub(crate) fn report(&self, id: JobId) -> Result<Option<Report>, StoreError> {
        self.read(REPORTS, id, records::decode_report)
    }

    pub(crate) fn listing(&self, id: JobId) -> Result<Option<Listing>, StoreError> {
        self.read(LISTINGS, id, records::decode_listing)
    }

    pub(crate) fn set_listing(&self, id: JobId, listing: &Listing) -> Result<(), StoreError> {
        self.write(|write| {
            Ok(write.open_table(LISTINGS)?.insert(id.0, &*records::encode_listing(listing)?).map(drop)?)
        })
    }

    pub(crate) fn append_runs(&self, id: JobId, runs: Vec<RunRecord>) -> Result<(), StoreError> {
        self.write(|write| {
            let mut table = write.open_table(RUNS)?;
            let next = table
                .range(id.runs())?
                .next_back()
                .transpose()?
                .map_or(*id.runs().start(), |(last, _)| last.value() + 1);
            for (key, run) in (next..).zip(runs) {
                table.insert(key, &*records::encode_run(run))?;
            }
            Ok(())
        })
    }

    /// The job's matrix, in the order that it was recorded.
    pub fn each_run<E: From<StoreError>>(
        &self,
        id: JobId,
        mut visit: impl FnMut(RunRecord) -> Result<(), E>,
    ) -> Result<(), E> {
        let table = self.attempt(|| Ok(self.database.begin_read()?.open_table(RUNS)?))?;
        for entry in self.attempt(|| Ok(table.range(id.runs())?))? {
            visit(self.attempt(|| records::decode_run(entry?.1.value()))?)?;
        }
        Ok(())
    }

    pub(crate) fn replay_path(&self, id: JobId, test: TestIx) -> PathBuf {
        self.folder.path().join("replays").join(format!("{id}-{}.json", test.0))
    }

    fn read<T>(
        &self,
        table: ByJob,
        id: JobId,
        decode: impl FnOnce(&[u8]) -> Fallible<T>,
    ) -> Result<Option<T>, StoreError> {
        self.attempt(|| {
            self.database.begin_read()?.open_table(table)?.get(id.0)?.map(|bytes| decode(bytes.value())).transpose()
        })
    }

    fn write<T>(&self, change: impl FnOnce(&WriteTransaction) -> Fallible<T>) -> Result<T, StoreError> {
        self.attempt(|| {
            let write = self.database.begin_write()?;
            let changed = change(&write)?;
            write.commit()?;
            Ok(changed)
        })
    }

    fn attempt<T>(&self, action: impl FnOnce() -> Fallible<T>) -> Result<T, StoreError> {
        action().map_err(|error| self.folder.unusable(&error))
    }
}

fn update_job(write: &WriteTransaction, id: JobId, change: impl FnOnce(&mut JobRecord)) -> Fallible<()> {
    let mut jobs = write.open_table(JOBS)?;
    let mut job = JobRecord::decode(jobs.get(id.0)?.ok_or_else(|| io::Error::other("a job has vanished"))?.value())?;
    change(&mut job);
    jobs.insert(id.0, &*job.encode_to_vec())?;
    Ok(())
}
