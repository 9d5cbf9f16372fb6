//! The snapshots and traces of a run's browser tests, up to a size that a result can carry.

use std::{
    collections::HashSet,
    fs::{self, File},
    path::Path,
    sync::Arc,
};

use flakesift_core::{
    browser::{Snapshot, TestSnapshots, page::Page},
    run::RunResult,
    suite::TestIx,
};

pub const LARGEST_TRACE: u64 = 32 << 20;
const MOST_TRACE_BYTES: u64 = 2 * LARGEST_TRACE;
/// For the tests that pass, and as many for those that fail. An element takes about 100 bytes.
const MOST_ELEMENTS: usize = 400_000;

/// A test is its position in the order that was asked for.
#[derive(Default)]
pub struct Attachments {
    snapshots: Vec<(usize, Vec<Snapshot>)>,
    elements: [usize; 2],
    traces: Vec<(usize, Vec<u8>)>,
    trace_bytes: u64,
}

impl Attachments {
    pub fn add_snapshots(&mut self, test: usize, mut snapshots: Vec<Snapshot>) {
        let mut pages: HashSet<Arc<Page>> = HashSet::new();
        for Snapshot { page, .. } in &mut snapshots {
            *page = pages.get(page).unwrap_or(page).clone();
            pages.insert(page.clone());
        }
        let spent = &mut self.elements[usize::from(snapshots.iter().any(|snapshot| snapshot.error.is_some()))];
        *spent += pages.iter().map(|page| page.elements().len() + 1).sum::<usize>();
        self.snapshots.extend((*spent <= MOST_ELEMENTS).then_some((test, snapshots)));
    }

    /// The file stays, empty, to say that the test has had its trace.
    pub fn add_trace(&mut self, test: usize, file: &Path) {
        let size = file.metadata().map_or(u64::MAX, |found| found.len());
        if size <= LARGEST_TRACE.min(MOST_TRACE_BYTES - self.trace_bytes) {
            self.trace_bytes += size;
            self.traces.extend(fs::read(file).map(|zip| (test, zip)));
            File::create(file).ok();
        } else {
            fs::remove_file(file).ok();
        }
    }

    pub fn put_into(self, result: RunResult, asked: &[TestIx]) -> RunResult {
        let named = |(test, snapshots): (usize, _)| TestSnapshots { test: asked[test], is_recalled: false, snapshots };
        let traces = self.traces.into_iter().map(|(test, zip)| (asked[test], zip)).collect();
        RunResult { snapshots: self.snapshots.into_iter().map(named).collect(), traces, ..result }
    }
}
