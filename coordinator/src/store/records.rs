//! The bytes that the store keeps. A field's tag and meaning never change.

use std::{
    io::{BufReader, BufWriter, Read, Write},
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use flakesift_core::{
    report::{JobState, Report, Verdict},
    run::RunRecord,
};
use flakesift_proto::{
    millis,
    v1::JobSpec,
    worker::{Listing, RunResult, RunSpec},
};
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use prost::Message;

use super::{Fallible, JobId};

/// A job as `flakesift jobs` lists it. The counts are from when it last ended.
#[derive(Clone, Debug)]
pub struct StoredJob {
    pub id: JobId,
    pub spec: JobSpec,
    pub created: SystemTime,
    pub state: JobState,
    pub counts: Option<Counts>,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct Counts {
    #[prost(uint64, tag = "1")]
    pub tests: u64,
    #[prost(uint64, tag = "2")]
    pub flaky: u64,
    #[prost(uint64, tag = "3")]
    pub broken: u64,
    #[prost(uint64, tag = "4")]
    pub undecided: u64,
    #[prost(uint64, tag = "5")]
    pub runs: u64,
    #[prost(double, tag = "6")]
    pub wall_seconds: f64,
}

/// A state is stored as its position here.
const STATES: [JobState; 4] = [JobState::Running, JobState::Finished, JobState::Interrupted, JobState::Failed];

#[derive(Message)]
pub(super) struct JobRecord {
    #[prost(message, optional, tag = "1")]
    spec: Option<JobSpec>,
    #[prost(uint64, tag = "2")]
    created_unix_millis: u64,
    #[prost(uint32, tag = "3")]
    state: u32,
    #[prost(message, optional, tag = "4")]
    counts: Option<Counts>,
}

impl JobRecord {
    pub fn new(spec: &JobSpec) -> Self {
        Self {
            spec: Some(spec.clone()),
            created_unix_millis: millis(UNIX_EPOCH.elapsed().unwrap_or_default()),
            ..Self::default()
        }
    }

    pub fn reopen(&mut self, spec: &JobSpec) {
        *self = Self { created_unix_millis: self.created_unix_millis, ..Self::new(spec) };
    }

    pub fn end(&mut self, report: &Report) {
        self.state = STATES.iter().position(|&state| state == report.state).unwrap_or_default() as u32;
        self.counts = Some(Counts {
            tests: report.tests.len() as u64,
            flaky: report.tests.iter().filter(|test| test.flaky).count() as u64,
            broken: report.with_verdict(Verdict::Broken).count() as u64,
            undecided: report.with_verdict(Verdict::Undecided).count() as u64,
            runs: report.cost.runs,
            wall_seconds: report.cost.wall_seconds,
        });
    }

    pub fn into_job(self, id: JobId) -> StoredJob {
        StoredJob {
            id,
            spec: self.spec.unwrap_or_default(),
            created: UNIX_EPOCH.checked_add(Duration::from_millis(self.created_unix_millis)).unwrap_or(UNIX_EPOCH),
            state: STATES.get(self.state as usize).copied().unwrap_or(JobState::Failed),
            counts: self.counts,
        }
    }
}

#[derive(Message)]
struct StoredRun {
    #[prost(message, optional, tag = "1")]
    spec: Option<RunSpec>,
    #[prost(message, optional, tag = "2")]
    result: Option<RunResult>,
    #[prost(string, tag = "3")]
    worker: String,
    #[prost(string, tag = "4")]
    fingerprint: String,
    #[prost(uint64, tag = "5")]
    finished_at_millis: u64,
}

pub(super) fn encode_run(RunRecord { spec, result, worker, fingerprint, finished_at }: RunRecord) -> Vec<u8> {
    StoredRun {
        spec: Some((&spec).into()),
        result: Some(result.into()),
        worker,
        fingerprint,
        finished_at_millis: millis(finished_at),
    }
    .encode_to_vec()
}

pub(super) fn decode_run(bytes: &[u8]) -> Fallible<RunRecord> {
    let StoredRun { spec, result, worker, fingerprint, finished_at_millis } = StoredRun::decode(bytes)?;
    Ok(RunRecord {
        spec: spec.unwrap_or_default().try_into()?,
        result: result.unwrap_or_default().try_into()?,
        worker,
        fingerprint,
        finished_at: Duration::from_millis(finished_at_millis),
    })
}

fn compressed(write: impl FnOnce(&mut dyn Write) -> Fallible<()>) -> Fallible<Vec<u8>> {
    let mut encoder = BufWriter::new(GzEncoder::new(Vec::new(), Compression::fast()));
    write(&mut encoder)?;
    Ok(encoder.into_inner()?.finish()?)
}

pub(super) fn encode_listing(listing: &Listing) -> Fallible<Vec<u8>> {
    compressed(|out| Ok(out.write_all(&listing.encode_to_vec())?))
}

pub(super) fn decode_listing(bytes: &[u8]) -> Fallible<Listing> {
    let mut plain = Vec::new();
    GzDecoder::new(bytes).read_to_end(&mut plain)?;
    Ok(Listing::decode(&*plain)?)
}

pub(super) fn encode_report(report: &Report) -> Fallible<Vec<u8>> {
    compressed(|out| Ok(serde_json::to_writer(out, report)?))
}

pub(super) fn decode_report(bytes: &[u8]) -> Fallible<Report> {
    Ok(serde_json::from_reader(BufReader::new(GzDecoder::new(bytes)))?)
}

#[cfg(test)]
mod tests {
    use flakesift_core::{
        order::{Draw, Order, Pattern},
        outcome::Mode,
        random::Seeds,
        run::{self, Company, Isolation, Launch, Load, Purpose},
        suite::MAX_TESTS,
    };

    use super::*;

    #[test]
    fn a_round_without_a_failure_is_small_whatever_the_suite() {
        let draw = Draw { pattern: Pattern::GroupedPairs, number: 300, reversed: true };
        let spec = run::RunSpec {
            mode: Mode::Shuffled,
            purpose: Purpose::Round { number: 999, is_shard: false },
            order: Order::Drawn { draw, from: 0, to: MAX_TESTS as u32 },
            load: Load::Suite,
            seeds: Seeds { hash: u32::MAX, generator: u32::MAX },
            launch: Launch::Fresh,
            company: Company::Any,
            isolation: Isolation { overlay: true, private_network: true },
        };
        let hour = Duration::from_secs(3600);
        let result = run::RunResult {
            reached: MAX_TESTS as u32,
            startup: hour,
            wall: hour,
            slowest: hour,
            ..Default::default()
        };
        let record = RunRecord { spec, result, worker: String::new(), fingerprint: String::new(), finished_at: hour };
        let bytes = encode_run(record.clone());
        assert!(bytes.len() < 100, "{}", bytes.len());
        assert_eq!(decode_run(&bytes).unwrap(), record);
    }
}
