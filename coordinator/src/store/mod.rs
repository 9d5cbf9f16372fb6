//! The store: a folder with a redb database that several processes can use at once.
//!
//! Jobs, runs, reports and history go in as protobuf records, and come out as the model's types. Whatever a release has
//! stored opens in every later one, and a newer or damaged store is refused untouched.

mod database;
mod folder;
mod history;
mod inputs;
mod merging;
mod records;
mod secrets;
mod upgrade;
mod upkeep;

use std::{
    ops::{Range, RangeInclusive},
    path::{Path, PathBuf},
};

use flakesift_core::{
    history::recording::Recording,
    report::{Overview, Report},
    run::RunRecord,
    suite::Suite,
};
use flakesift_proto::{
    v1::{self, JobSpec},
    worker::Listing,
};
use prost::Message;
use redb::{ReadableTable, TableDefinition, WriteTransaction};

use self::{database::Database, folder::Folder, records::JobRecord};

pub use flakesift_planner::scheduler::JobId;

pub use self::{folder::Claim, merging::Merged};
pub(crate) use self::{
    history::{FailedRun, Import, Name, Owners, Reader, Recorded, ReportKey},
    inputs::JobInputs,
    records::now_unix_millis,
};

// Keys are integers and values are our own bytes, so no change in how redb encodes types can affect a store.
type ByJob = TableDefinition<'static, u64, &'static [u8]>;
/// The job in the high half of the key, and a serial number in the low half.
type ByPart = TableDefinition<'static, u128, &'static [u8]>;
const JOBS: ByJob = TableDefinition::new("jobs");
const SPECS: ByJob = TableDefinition::new("specs");
const LISTINGS: ByJob = TableDefinition::new("listings");
const SUMMARIES: ByJob = TableDefinition::new("summaries");
const OVERVIEWS: ByJob = TableDefinition::new("overviews");
const INPUTS: ByJob = TableDefinition::new("inputs");
const BY_JOB: [ByJob; 6] = [JOBS, SPECS, LISTINGS, SUMMARIES, OVERVIEWS, INPUTS];
/// Batches of a job's runs, in the order that they were recorded.
const RUNS: ByPart = TableDefinition::new("runs");
/// Pages of [`RESULTS_PER_PAGE`] tests.
const RESULTS: ByPart = TableDefinition::new("results");
const BY_PART: [ByPart; 2] = [RUNS, RESULTS];
/// Jobs by the hash of their idempotency key, and under [`LATEST_JOB`] the last number that was given out.
const NUMBERS: TableDefinition<u128, u64> = TableDefinition::new("numbers");
const LATEST_JOB: u128 = 0;

const RESULTS_PER_PAGE: usize = 1000;

fn part(job: JobId, serial: usize) -> u128 {
    u128::from(job.0) << 64 | serial as u128
}

fn parts(job: JobId) -> RangeInclusive<u128> {
    part(job, 0)..=part(job, usize::MAX)
}

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error(
        "there is no store at {0}. Run `flakesift run` first, with `--target TEST` for one test, or name the store with --store"
    )]
    Missing(PathBuf),
    #[error(
        "the store at {0} has format {1}, which is newer than this flakesift reads. Upgrade flakesift, or use another --store"
    )]
    Newer(PathBuf, u32),
    #[error("the store at {0} is held by {1}. Wait for that to end, or use another --store")]
    Busy(PathBuf, String),
    #[error("job {0} is being run by {1}. Wait for that to end, or stop it")]
    JobBusy(JobId, String),
    #[error("there is no job {0} in the store. `flakesift jobs` lists them")]
    NoSuchJob(JobId),
    #[error("cannot use the store at {0}: {1}. Check its disk and permissions, or use another --store")]
    Unusable(PathBuf, String),
    #[error(
        "the store at {0} is damaged ({1}), and has been left as it is. Put a copy from `flakesift backup` or from your \
         CI's cache in its place, or move the folder away to start an empty store"
    )]
    Damaged(PathBuf, String),
    #[error("cannot back up to {0}: {1}")]
    NoBackup(PathBuf, String),
    #[error(
        "the project {0:?} would have more than {1} tests. Give its tests names that do not change, or use another --project"
    )]
    TooManyTests(String, usize),
}

type Fallible<T> = Result<T, Box<dyn std::error::Error>>;

/// What a job adds to its project's history.
pub(crate) struct JobRecording<'a> {
    pub provenance: v1::Provenance,
    pub suite: &'a Suite,
    pub recording: Recording,
}

/// Jobs, their runs and reports, and each project's history. A write that has returned is durable, and a store of a
/// newer format is never opened.
pub struct Store {
    folder: Folder,
    database: Database,
}

impl Store {
    pub fn is_at(path: &Path) -> bool {
        path.join(folder::FORMAT_FILE).exists()
    }

    pub fn open_or_create(path: &Path) -> Result<Self, StoreError> {
        Self::in_folder(Folder::open(path, true)?)
    }

    pub fn open(path: &Path) -> Result<Self, StoreError> {
        Self::in_folder(Folder::open(path, false)?)
    }

    fn in_folder(folder: Folder) -> Result<Self, StoreError> {
        let store = Self { database: Database::new(folder.clone()), folder };
        store.bring_up_to_date()?;
        Ok(store)
    }

    /// The right to be its one coordinator.
    pub(crate) fn own(&self) -> Result<Claim, StoreError> {
        self.folder.own()
    }

    /// Newest first.
    pub fn jobs(&self, before: JobId, most: usize) -> Result<Vec<v1::Job>, StoreError> {
        self.database.read(|read| {
            let table = read.open_table(JOBS)?;
            let jobs = table.range(..before.0)?.rev().take(most);
            jobs.map(|entry| {
                entry.map_err(Into::into).and_then(|(id, bytes)| self.decode_job(JobId(id.value()), bytes.value()))
            })
            .collect()
        })
    }

    pub fn job(&self, id: JobId) -> Result<v1::Job, StoreError> {
        self.get(JOBS, id, |bytes| self.decode_job(id, bytes))?.ok_or(StoreError::NoSuchJob(id))
    }

    fn decode_job(&self, id: JobId, bytes: &[u8]) -> Fallible<v1::Job> {
        let mut job = JobRecord::decode(bytes)?.job.unwrap_or_default();
        // Nothing holds a job whose process was killed.
        if job.state() == v1::JobState::Running && !self.folder.is_claimed(id) {
            job.set_state(v1::JobState::Interrupted);
        }
        Ok(job)
    }

    pub fn spec(&self, id: JobId) -> Result<JobSpec, StoreError> {
        self.get(SPECS, id, |bytes| Ok(JobSpec::decode(bytes)?))?.ok_or(StoreError::NoSuchJob(id))
    }

    fn records(&self, is_wanted: impl Fn(&JobRecord) -> bool) -> Result<Vec<(JobId, JobRecord)>, StoreError> {
        self.database.read(|read| {
            let mut wanted = Vec::new();
            for entry in read.open_table(JOBS)?.iter()? {
                let (id, bytes) = entry?;
                wanted.extend(
                    Some((JobId(id.value()), JobRecord::decode(bytes.value())?))
                        .filter(|(_, record)| is_wanted(record)),
                );
            }
            Ok(wanted)
        })
    }

    /// The jobs that a coordinator is running, or was when it stopped.
    pub(crate) fn unended_snapshot_jobs(&self) -> Result<Vec<(JobId, JobSpec)>, StoreError> {
        let unended = self.records(|record| record.has_snapshot && record.ended_unix_millis.is_none())?;
        unended.into_iter().map(|(id, _)| Ok((id, self.spec(id)?))).collect()
    }

    pub(crate) fn job_with_key(&self, idempotency_key: &str) -> Result<Option<JobId>, StoreError> {
        let Some(key) = records::hashed(idempotency_key) else { return Ok(None) };
        self.database.read(|read| Ok(read.open_table(NUMBERS)?.get(key)?.map(|id| JobId(id.value()))))
    }

    pub(crate) fn create_job(
        &self,
        spec: &JobSpec,
        project: &str,
        idempotency_key: &str,
    ) -> Result<(JobId, Claim), StoreError> {
        self.database.write(|write| {
            let id = number_job(write, idempotency_key)?;
            write
                .open_table(JOBS)?
                .insert(id.0, &*JobRecord::new(id, spec, project, idempotency_key).encode_to_vec())?;
            write.open_table(SPECS)?.insert(id.0, &*spec.encode_to_vec())?;
            Ok((id, self.folder.claim(id)?))
        })
    }

    pub(crate) fn claim(&self, id: JobId) -> Result<Claim, StoreError> {
        self.folder.claim(id)
    }

    /// For a job that another process on this machine is running.
    pub(crate) fn ask_to_cancel(&self, id: JobId) -> Result<(), StoreError> {
        self.folder.ask_to_cancel(id)
    }

    pub(crate) fn is_asked_to_cancel(&self, id: JobId) -> bool {
        self.folder.cancellation_of(id).exists()
    }

    /// The job's report stays until it has a new one, and is not shown meanwhile.
    pub(crate) fn reopen_job(&self, id: JobId, spec: &JobSpec) -> Result<(), StoreError> {
        self.database.write(|write| {
            write.open_table(SPECS)?.insert(id.0, &*spec.encode_to_vec())?;
            update_job(write, id, JobRecord::reopen)
        })
    }

    /// Gives a resumed job the end that it had before, and says whether it had one.
    pub(crate) fn restore_end(&self, id: JobId) -> Result<bool, StoreError> {
        let Some(earlier) = self.get(JOBS, id, |bytes| Ok(JobRecord::decode(bytes)?.earlier))?.flatten() else {
            return Ok(false);
        };
        self.database.write(|write| update_job(write, id, |job| *job = *earlier))?;
        self.forget_secrets(id).map(|()| true)
    }

    /// The report is kept as it was, so that a later release, which may plan otherwise, still shows the same verdicts.
    pub(crate) fn end_job(
        &self,
        id: JobId,
        report: &Report,
        overview: Overview,
        job_recording: Option<JobRecording>,
    ) -> Result<(), StoreError> {
        self.database.write(|write| {
            write_report(write, id, report, overview)?;
            job_recording
                .into_iter()
                .try_for_each(|job_recording| history::record_job(write, id, job_recording, report))?;
            update_job(write, id, |job| job.end(report))
        })?;
        self.forget_secrets(id)
    }

    /// Nothing for a job that has not ended.
    pub(crate) fn summary(&self, id: JobId) -> Result<Option<v1::Summary>, StoreError> {
        self.get_if_ended(SUMMARIES, id, |bytes| Ok(v1::Summary::decode(bytes)?))
    }

    /// Nothing for a job that has not ended.
    pub(crate) fn report(&self, id: JobId) -> Result<Option<Report>, StoreError> {
        let (state, Some(summary)) = (self.job(id)?.state, self.summary(id)?) else { return Ok(None) };
        let results = self.results(id, 0..usize::MAX)?;
        let decode = || -> Fallible<Report> {
            let tests = results.into_iter().map(TryInto::try_into).collect::<Result<_, _>>()?;
            Ok(Report { tests, ..summary.into_report(id.to_string(), flakesift_proto::decode_state(state)?)? })
        };
        decode().map(Some).map_err(|error| self.folder.unusable(&error))
    }

    /// Nothing for a job that has not ended.
    pub(crate) fn overview(&self, id: JobId) -> Result<Option<Overview>, StoreError> {
        self.get_if_ended(OVERVIEWS, id, |bytes| Ok(flakesift_proto::decompress::<v1::Overview>(bytes)?.try_into()?))
    }

    pub(crate) fn results(&self, id: JobId, wanted: Range<usize>) -> Result<Vec<v1::TestResult>, StoreError> {
        self.database.read(|read| {
            let mut results = Vec::new();
            let pages = part(id, wanted.start / RESULTS_PER_PAGE)..part(id, wanted.end.div_ceil(RESULTS_PER_PAGE));
            for page in read.open_table(RESULTS)?.range(pages)? {
                results.extend(records::decode_results(page?.1.value())?);
            }
            Ok(results.into_iter().skip(wanted.start % RESULTS_PER_PAGE).take(wanted.len()).collect())
        })
    }

    pub(crate) fn listing(&self, id: JobId) -> Result<Option<Listing>, StoreError> {
        self.get(LISTINGS, id, |bytes| Ok(flakesift_proto::decompress(bytes)?))
    }

    /// Whether a worker can tell if the code is still that of the job.
    pub fn has_source_digests(&self, id: JobId) -> Result<bool, StoreError> {
        Ok(self.listing(id)?.is_some_and(|listing| !listing.source_digests.is_empty()))
    }

    pub(crate) fn set_listing(&self, id: JobId, compressed: &[u8]) -> Result<(), StoreError> {
        self.database.write(|write| Ok(write.open_table(LISTINGS)?.insert(id.0, compressed).map(drop)?))
    }

    /// All of them, or none.
    pub(crate) fn append_runs(&self, runs: Vec<(JobId, Vec<RunRecord>)>) -> Result<(), StoreError> {
        self.database.write(|write| {
            let mut table = write.open_table(RUNS)?;
            for (id, runs) in runs {
                let next =
                    table.range(parts(id))?.next_back().transpose()?.map_or(part(id, 0), |(last, _)| last.value() + 1);
                table.insert(next, &*records::encode_runs(runs)?)?;
            }
            Ok(())
        })
    }

    /// The job's matrix, in the order that it was recorded.
    pub fn each_run<E: From<StoreError>>(
        &self,
        id: JobId,
        mut take: impl FnMut(RunRecord) -> Result<(), E>,
    ) -> Result<(), E> {
        self.database.read(|read| {
            for batch in read.open_table(RUNS)?.range(parts(id))? {
                if let Err(stop) = records::decode_runs(batch?.1.value())?.into_iter().try_for_each(&mut take) {
                    return Ok(Err(stop));
                }
            }
            Ok(Ok(()))
        })?
    }

    /// For the code at which a job was run, in files whose names start with its number and a dash.
    pub fn source_folder(&self) -> PathBuf {
        self.folder.path().join("job-sources")
    }

    pub(crate) fn replay_folder(&self) -> PathBuf {
        self.folder.path().join("replays")
    }

    pub(crate) fn blob_folder(&self) -> PathBuf {
        self.folder.path().join("blobs")
    }

    pub(crate) fn database_bytes(&self) -> u64 {
        self.folder.database().metadata().map_or(0, |found| found.len())
    }

    fn get_if_ended<T>(
        &self,
        table: ByJob,
        id: JobId,
        decode: impl FnOnce(&[u8]) -> Fallible<T>,
    ) -> Result<Option<T>, StoreError> {
        let ended = self.get(JOBS, id, |bytes| Ok(JobRecord::decode(bytes)?.ended_unix_millis))?.flatten();
        ended.map_or(Ok(None), |_| self.get(table, id, decode))
    }

    fn get<T>(
        &self,
        table: ByJob,
        id: JobId,
        decode: impl FnOnce(&[u8]) -> Fallible<T>,
    ) -> Result<Option<T>, StoreError> {
        self.database.read(|read| read.open_table(table)?.get(id.0)?.map(|bytes| decode(bytes.value())).transpose())
    }
}

fn number_job(write: &WriteTransaction, idempotency_key: &str) -> Fallible<JobId> {
    let mut numbers = write.open_table(NUMBERS)?;
    let id = JobId(numbers.get(LATEST_JOB)?.map_or(0, |latest| latest.value()) + 1);
    for key in records::hashed(idempotency_key).into_iter().chain([LATEST_JOB]) {
        numbers.insert(key, id.0)?;
    }
    Ok(id)
}

fn write_report(write: &WriteTransaction, id: JobId, report: &Report, overview: Overview) -> Fallible<()> {
    write.open_table(OVERVIEWS)?.insert(id.0, &*flakesift_proto::compress(&v1::Overview::from(overview))?)?;
    write.open_table(SUMMARIES)?.insert(id.0, &*v1::Summary::from(report).encode_to_vec())?;
    let mut pages = write.open_table(RESULTS)?;
    pages.retain_in(parts(id), |_, _| false)?;
    for (page, tests) in report.tests.chunks(RESULTS_PER_PAGE).enumerate() {
        pages.insert(part(id, page), &*records::encode_results(tests)?)?;
    }
    Ok(())
}

fn update_job(write: &WriteTransaction, id: JobId, change: impl FnOnce(&mut JobRecord)) -> Fallible<()> {
    let mut jobs = write.open_table(JOBS)?;
    let mut job = JobRecord::decode(jobs.get(id.0)?.ok_or("a job has vanished")?.value())?;
    change(&mut job);
    jobs.insert(id.0, &*job.encode_to_vec())?;
    Ok(())
}
