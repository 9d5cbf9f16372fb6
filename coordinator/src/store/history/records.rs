//! The bytes that history is kept in. A field's tag and meaning never change.

use flakesift_proto::v1;
use prost::{Message, bytes::Bytes};
use sha2::{Digest, Sha256};

pub(super) fn hash(parts: &[&[u8]]) -> u128 {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update((part.len() as u64).to_le_bytes());
        hash.update(part);
    }
    hash.finalize().first_chunk().map_or(0, |half| u128::from_le_bytes(*half))
}

#[derive(Message)]
pub(crate) struct ProjectRecord {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub url: String,
    #[prost(uint32, optional, tag = "3")]
    pub window: Option<u32>,
    #[prost(double, optional, tag = "4")]
    pub threshold: Option<f64>,
    /// Rises with every change to the project or its history.
    #[prost(uint64, tag = "5")]
    pub edition: u64,
    #[prost(bool, optional, tag = "6")]
    pub auto_heal: Option<bool>,
    /// The highest id of a recording that was removed, so that no id is given out twice.
    #[prost(uint64, tag = "7")]
    pub latest_removed: u64,
}

/// The parts of a [block of names](super::name_block), each as the length of the start that it shares with the same
/// part of the test before, and its rest.
#[derive(Message)]
pub(super) struct NamesRecord {
    #[prost(string, tag = "1")]
    pub rests: String,
    #[prost(uint32, repeated, tag = "2")]
    pub shared_lengths: Vec<u32>,
    #[prost(uint32, repeated, tag = "3")]
    pub rest_lengths: Vec<u32>,
}

#[derive(Message)]
pub(super) struct RecordingRecord {
    #[prost(message, optional, tag = "1")]
    pub revision: Option<v1::Revision>,
    /// Of its first run.
    #[prost(uint64, tag = "2")]
    pub unix_millis: u64,
    #[prost(uint64, optional, tag = "3")]
    pub job: Option<u64>,
    /// The first recording of the same import, or else itself.
    #[prost(uint64, tag = "4")]
    pub batch: u64,
    /// It may have only some of the suite.
    #[prost(bool, tag = "5")]
    pub is_partial: bool,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub(super) struct SourceRecord {
    #[prost(uint64, tag = "1")]
    pub recording: u64,
    #[prost(uint32, tag = "2")]
    pub report: u32,
}

#[derive(Message)]
pub(super) struct FailureRecord {
    #[prost(string, tag = "1")]
    pub error_type: String,
    #[prost(string, tag = "2")]
    pub message: String,
}

/// One recording's outcomes for one block. A test is its position in the block.
#[derive(Message)]
pub(super) struct BlockRecord {
    #[prost(message, repeated, tag = "1")]
    pub layers: Vec<LayerRecord>,
    #[prost(message, repeated, tag = "2")]
    pub findings: Vec<FindingRecord>,
    #[prost(message, repeated, tag = "3")]
    pub rechecks: Vec<RecheckRecord>,
}

/// How often a job saw an OD test's failing order pass. The highest number stands for a verified fix.
#[derive(Message)]
pub(super) struct RecheckRecord {
    #[prost(uint32, tag = "1")]
    pub test: u32,
    #[prost(uint32, tag = "2")]
    pub passes: u32,
}

#[derive(Clone, Message)]
pub(super) struct LayerRecord {
    #[prost(uint64, tag = "1")]
    pub unix_millis: u64,
    #[prost(string, tag = "2")]
    pub worker: String,
    #[prost(enumeration = "v1::Mode", tag = "3")]
    pub mode: i32,
    #[prost(uint32, tag = "4")]
    pub report: u32,
    #[prost(uint32, tag = "5")]
    pub count: u32,
    /// A bit for each test, from the lowest.
    #[prost(bytes = "vec", tag = "6")]
    pub passed: Vec<u8>,
    #[prost(message, repeated, tag = "7")]
    pub others: Vec<OtherRecord>,
}

impl LayerRecord {
    pub fn add_pass(&mut self, test: u32) {
        self.passed.resize(self.passed.len().max(test as usize / 8 + 1), 0);
        self.passed[test as usize / 8] |= 1 << (test % 8);
    }

    /// `others` must be sorted.
    pub fn others_of(&self, test: u32) -> &[OtherRecord] {
        let from = &self.others[self.others.partition_point(|other| other.test < test)..];
        &from[..from.partition_point(|other| other.test == test)]
    }

    pub fn has_passed(&self, test: u32) -> bool {
        self.passed.get(test as usize / 8).is_some_and(|bits| bits >> (test % 8) & 1 == 1)
    }
}

#[derive(Clone, Message)]
pub(super) struct OtherRecord {
    #[prost(uint32, tag = "1")]
    pub test: u32,
    #[prost(enumeration = "v1::Status", tag = "2")]
    pub status: i32,
    /// The key of its failure, if it has one.
    #[prost(bytes = "bytes", tag = "3")]
    pub failure: Bytes,
}

#[derive(Message)]
pub(super) struct FindingRecord {
    #[prost(uint32, tag = "1")]
    pub test: u32,
    #[prost(enumeration = "v1::Verdict", tag = "2")]
    pub verdict: i32,
    #[prost(enumeration = "v1::OdKind", tag = "3")]
    pub kind: i32,
    #[prost(bool, tag = "4")]
    pub is_deterministic: bool,
    #[prost(string, tag = "5")]
    pub cause: String,
    #[prost(string, repeated, tag = "6")]
    pub culprit: Vec<String>,
    #[prost(uint32, tag = "7")]
    pub position: u32,
}

/// A browser test's snapshots.
#[derive(Message)]
pub(super) struct SnapshotHistoryRecord {
    /// Of its last stable run, and then of its latest failing ones, oldest first.
    #[prost(message, repeated, tag = "1")]
    pub snapshots: Vec<v1::PageSnapshot>,
    /// The keys of the pages that those refer to.
    #[prost(bytes = "vec", repeated, tag = "2")]
    pub pages: Vec<Vec<u8>>,
    /// For each snapshot: when its run was.
    #[prost(uint64, repeated, tag = "3")]
    pub unix_millis: Vec<u64>,
}
