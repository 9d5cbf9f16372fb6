//! The bytes that the store keeps. A field's tag and meaning never change.

use std::time::{Duration, UNIX_EPOCH};

use flakesift_core::{
    report::{Report, TestReport},
    run::RunRecord,
};
use flakesift_proto::{
    compress, decompress, encode_state, millis,
    v1::{self, JobSpec},
    worker::{RunResult, RunSpec},
};
use prost::Message;
use sha2::{Digest, Sha256};

use super::{Fallible, JobId};
use crate::secrets;

pub(crate) fn now_unix_millis() -> u64 {
    millis(UNIX_EPOCH.elapsed().unwrap_or_default())
}

/// Nothing for the empty key. Never 0.
pub(super) fn hashed(idempotency_key: &str) -> Option<u128> {
    let hash = Sha256::digest(idempotency_key);
    hash.first_chunk().filter(|_| !idempotency_key.is_empty()).map(|half| u128::from_le_bytes(*half) | 1)
}

#[derive(Clone, Message)]
pub(super) struct JobRecord {
    #[prost(message, optional, tag = "1")]
    pub job: Option<v1::Job>,
    #[prost(uint64, optional, tag = "2")]
    pub ended_unix_millis: Option<u64>,
    #[prost(string, tag = "3")]
    pub idempotency_key: String,
    #[prost(bool, tag = "4")]
    pub has_snapshot: bool,
    /// While a job is resumed: how it had ended, which is the end that the stored report is of.
    #[prost(message, optional, boxed, tag = "5")]
    pub earlier: Option<Box<JobRecord>>,
}

impl JobRecord {
    pub fn new(id: JobId, spec: &JobSpec, project: &str, idempotency_key: &str) -> Self {
        let execution = spec.execution.clone().unwrap_or_default();
        let is_step = spec.selection.as_ref().is_some_and(|selection| selection.may_be_absent);
        let job = v1::Job {
            project: project.to_owned(),
            auxiliary: is_step || execution.measuring.is_some(),
            id: id.to_string(),
            state: v1::JobState::Running.into(),
            project_dir: if execution.work_tree.is_empty() { execution.project_dir } else { execution.work_tree },
            revision: spec.provenance.clone().and_then(|provenance| provenance.revision),
            create_unix_millis: now_unix_millis(),
            require: spec.require.clone(),
            secret_env: secrets::names_in(spec),
            ..v1::Job::default()
        };
        Self {
            job: Some(job),
            ended_unix_millis: None,
            idempotency_key: idempotency_key.to_owned(),
            has_snapshot: execution.snapshot.is_some(),
            earlier: None,
        }
    }

    pub fn reopen(&mut self) {
        self.earlier = self.ended_unix_millis.map(|_| self.clone().into());
        let job = self.job.get_or_insert_default();
        (job.state, job.counts, self.ended_unix_millis) = (v1::JobState::Running.into(), None, None);
    }

    pub fn end(&mut self, report: &Report) {
        let job = self.job.get_or_insert_default();
        (job.state, job.counts) = (encode_state(report.state), Some(report.into()));
        (self.ended_unix_millis, self.earlier) = (Some(now_unix_millis()), None);
    }
}

#[derive(Message)]
struct StoredResults {
    #[prost(message, repeated, tag = "1")]
    results: Vec<v1::TestResult>,
}

#[derive(Message)]
struct StoredRuns {
    #[prost(message, repeated, tag = "1")]
    runs: Vec<StoredRun>,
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

pub(super) fn encode_runs(runs: Vec<RunRecord>) -> Fallible<Vec<u8>> {
    let stored = |RunRecord { spec, result, worker, fingerprint, finished_at }| StoredRun {
        spec: Some((&spec).into()),
        result: Some(result.into()),
        worker,
        fingerprint,
        finished_at_millis: millis(finished_at),
    };
    Ok(compress(&StoredRuns { runs: runs.into_iter().map(stored).collect() })?)
}

pub(super) fn decode_runs(bytes: &[u8]) -> Fallible<Vec<RunRecord>> {
    let record = |StoredRun { spec, result, worker, fingerprint, finished_at_millis }| {
        Ok(RunRecord {
            spec: spec.unwrap_or_default().try_into()?,
            result: result.unwrap_or_default().try_into()?,
            worker,
            fingerprint,
            finished_at: Duration::from_millis(finished_at_millis),
        })
    };
    decompress::<StoredRuns>(bytes)?.runs.into_iter().map(record).collect()
}

pub(super) fn encode_results(tests: &[TestReport]) -> Fallible<Vec<u8>> {
    Ok(compress(&StoredResults { results: tests.iter().cloned().map(Into::into).collect() })?)
}

pub(super) fn decode_results(bytes: &[u8]) -> Fallible<Vec<v1::TestResult>> {
    Ok(decompress::<StoredResults>(bytes)?.results)
}

#[cfg(test)]
mod tests {
    use flakesift_core::{
        order::{Draw, Order, Pattern},
        outcome::Mode,
        random::Seeds,
        run::{self, Isolation, Launch, Load, Parallelism, Purpose},
        suite::MAX_TESTS,
    };

    use super::*;

    #[test]
    fn a_round_without_a_failure_is_small_whatever_the_suite() {
        let draw = Draw { pattern: Pattern::GroupedPairs, number: 300, reversed: true };
        let spec = run::RunSpec {
            mode: Mode::Shuffled,
            purpose: Purpose::Round { number: 999, is_shard: false },
            variation: None,
            order: Order::Drawn { draw, from: 0, to: MAX_TESTS as u32 },
            load: Load::Suite,
            seeds: Seeds { hash: u32::MAX, generator: u32::MAX },
            launch: Launch::Fresh,
            parallelism: Parallelism::Any,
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
        let bytes = encode_runs(vec![record.clone()]).unwrap();
        assert!(bytes.len() < 120, "{}", bytes.len());
        assert_eq!(decode_runs(&bytes).unwrap(), [record]);
    }
}
