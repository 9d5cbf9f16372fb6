//! The order, seeds and overlaps of the failures that `flakesift test` has heard, for the next job to start from.

use flakesift_proto::{compress, decompress, v1};
use prost::Message;
use redb::{ReadableTable, WriteTransaction};

use super::{FAILED_RUNS, Reader, key, keys_of};
use crate::store::{Fallible, StoreError};

/// Of each project. Older ones make room.
const MOST_KEPT: usize = 100;
/// A run with more has had a breakage, which no order explains.
const MOST_FAILURES: usize = 20;
const MOST_BESIDE: usize = 500;

/// A field's tag and meaning never change.
#[derive(Clone, Message)]
pub(crate) struct FailedRun {
    /// The run's order.
    #[prost(string, repeated, tag = "1")]
    pub ids: Vec<String>,
    #[prost(message, repeated, tag = "2")]
    pub failures: Vec<FailedTest>,
    #[prost(message, optional, tag = "3")]
    pub seeds: Option<v1::RunSeeds>,
}

/// Tests are positions in the run's order.
#[derive(Clone, Message)]
pub(crate) struct FailedTest {
    #[prost(uint32, tag = "1")]
    pub test: u32,
    /// In its own process.
    #[prost(uint32, repeated, tag = "2")]
    pub before: Vec<u32>,
    #[prost(uint32, repeated, tag = "3")]
    pub beside: Vec<u32>,
}

impl FailedRun {
    /// Nothing unless a few tests have failed.
    pub fn of(run: &v1::TestRun) -> Option<Self> {
        let ran = || (0..).zip(&run.tests).filter(|(_, test)| test.passed || test.failure.is_some());
        let failed = Vec::from_iter(ran().filter(|(_, test)| test.failure.is_some()));
        (1..=MOST_FAILURES).contains(&failed.len()).then_some(())?;
        let describe = |(test, own): (u32, &v1::RanTest)| {
            let overlaps = |other: &v1::RanTest| other.start < own.end && own.start < other.end;
            let before = ran().filter(|(at, other)| *at < test && other.process == own.process && !overlaps(other));
            let beside = ran().filter(|(at, other)| *at != test && overlaps(other)).take(MOST_BESIDE);
            FailedTest { test, before: before.map(|(at, _)| at).collect(), beside: beside.map(|(at, _)| at).collect() }
        };
        let ids = run.tests.iter().map(|test| test.id.clone()).collect();
        Some(Self { ids, failures: failed.into_iter().map(describe).collect(), seeds: run.seeds })
    }

    pub(super) fn write(&self, write: &WriteTransaction, project: u32, recording: u64) -> Fallible<()> {
        let mut table = write.open_table(FAILED_RUNS)?;
        table.insert(key(project, 0, recording), &*compress(self)?)?;
        let oldest = table.range(keys_of(project))?.nth_back(MOST_KEPT).transpose()?.map(|(key, _)| key.value());
        Ok(oldest.map(|key| table.remove(key)).transpose().map(drop)?)
    }

    pub(super) fn read(table: &impl ReadableTable<u128, &'static [u8]>, key: u128) -> Fallible<Option<Self>> {
        Ok(table.get(key)?.map(|bytes| decompress(bytes.value())).transpose()?)
    }
}

impl Reader<'_> {
    pub fn failed_run(&self, recording: u64) -> Result<Option<FailedRun>, StoreError> {
        FailedRun::read(&self.failed_runs, key(self.number, 0, recording))
            .map_err(|error| self.store.folder.unusable(&error))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_follows_its_own_process_and_is_paired_with_the_others() {
        let turns = [("a", 0.0, 1.0), ("b", 0.0, 1.5), ("a", 1.0, 2.0), ("b", 1.5, 3.0), ("a", 2.0, 4.0)];
        let test = |(process, start, end): (&str, _, _)| v1::RanTest {
            process: process.into(),
            start,
            end,
            passed: true,
            ..Default::default()
        };
        let mut run = v1::TestRun { tests: turns.map(test).into(), ..Default::default() };
        assert!(FailedRun::of(&run).is_none());
        run.tests[3].failure = Some(Default::default());
        let FailedTest { test, before, beside } = FailedRun::of(&run).unwrap().failures.remove(0);
        assert_eq!((test, before, beside), (3, vec![1], vec![2, 4]));
    }
}
