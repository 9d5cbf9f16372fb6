//! Reads across all blocks, for what only a whole run can show: an outage, or that a test is missing from it.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet, HashMap},
    rc::Rc,
};

use flakesift_core::{
    history::{
        History,
        presence::{Absence, LATER_COMMITS, LIVE_COMMITS, Later, is_outage},
    },
    outcome::{Side, Tally},
};
use prost::Message;
use redb::ReadableTable;

use super::{BLOCK, Reader, key, records::BlockRecord};
use crate::store::{Fallible, StoreError};

/// A test's result in one report or job. It has passed if any attempt did, and has no side if it was skipped.
#[derive(Clone, Copy)]
pub(crate) struct ReportedResult {
    pub report: u32,
    pub test: u32,
    pub side: Option<Side>,
}

/// The tests that have a result at one revision.
#[derive(Default)]
struct Tested {
    tests: foldhash::HashSet<u32>,
    has_failure: bool,
    is_listed: bool,
}

/// What a reader has worked out already.
#[derive(Default)]
pub(super) struct Contents {
    /// By recording: its reports that are outages.
    outages: RefCell<HashMap<u64, Rc<BTreeSet<u32>>>>,
    /// By rank, for the latest revisions only.
    latest: RefCell<HashMap<u32, Rc<Tested>>>,
    /// By the rank of a test's last result.
    later: RefCell<HashMap<u32, Later>>,
}

fn results_in(block: u32, record: &BlockRecord) -> Vec<ReportedResult> {
    let mut reports = BTreeMap::<u32, [Option<Option<Side>>; BLOCK as usize]>::new();
    for layer in &record.layers {
        let seen = reports.entry(layer.report).or_insert([None; BLOCK as usize]);
        for other in &layer.others {
            let own = &mut seen[(other.test % BLOCK) as usize];
            *own = Some(own.flatten().or((!other.failure.is_empty()).then_some(Side::Fail)));
        }
        (0..BLOCK).filter(|&test| layer.has_passed(test)).for_each(|test| seen[test as usize] = Some(Some(Side::Pass)));
    }
    let of_report = |(report, seen): (u32, [_; BLOCK as usize])| {
        (block * BLOCK..).zip(seen).filter_map(move |(test, side)| Some(ReportedResult { report, test, side: side? }))
    };
    reports.into_iter().flat_map(of_report).collect()
}

impl Reader<'_> {
    /// They come by block.
    pub fn results_of(&self, recording: u64) -> Result<Vec<ReportedResult>, StoreError> {
        let read = || -> Fallible<_> {
            let mut results = Vec::new();
            for block in 0..self.names.blocks() {
                if let Some(bytes) = self.outcomes.get(key(self.number, block, recording))? {
                    results.extend(results_in(block, &BlockRecord::decode(bytes.value())?));
                }
            }
            Ok(results)
        };
        read().map_err(|error| self.store.folder.unusable(&error))
    }

    /// The reports of an import that are outages. The other blocks are read only if `block` looks like one.
    pub(super) fn outages(&self, recording: u64, block: &BlockRecord) -> Fallible<Option<Rc<BTreeSet<u32>>>> {
        if block.layers.iter().all(|layer| layer.others.is_empty()) {
            return Ok(None);
        }
        let passes = |bits: &[u8]| bits.iter().map(|byte| byte.count_ones() as usize).sum::<usize>();
        let mut lead_of_failures = BTreeMap::<u32, isize>::new();
        for layer in &block.layers {
            let failures = layer.others.iter().filter(|other| !other.failure.is_empty()).count();
            *lead_of_failures.entry(layer.report).or_default() += failures as isize - passes(&layer.passed) as isize;
        }
        if lead_of_failures.values().all(|&lead| lead < 0) {
            return Ok(None);
        }
        if let Some(known) = self.contents.outages.borrow().get(&recording) {
            return Ok(Some(known.clone()));
        }
        let (results, mut reports) = (self.results_of(recording)?, BTreeMap::<u32, Tally>::new());
        for result in &results {
            result.side.into_iter().for_each(|side| reports.entry(result.report).or_default().record(side));
        }
        // An import is one run in several files, or several runs in one file each.
        let tests = results.iter().map(|result| result.test).collect::<foldhash::HashSet<_>>().len();
        let is_one = is_outage(reports.values().copied().sum());
        reports.retain(|_, own| is_one || (is_outage(*own) && own.total() as usize * 2 >= tests));
        let found = Rc::new(reports.into_keys().collect());
        Ok(Some(Rc::clone(self.contents.outages.borrow_mut().entry(recording).or_insert(found))))
    }

    /// A job on some of the tests says nothing of the others.
    fn tested_at(&self, rank: u32, is_partial_too: bool) -> Result<Tested, StoreError> {
        let mut tested = Tested::default();
        for recorded in self.recordings.iter().filter(|own| own.rank == rank && (is_partial_too || !own.is_partial)) {
            let results = self.results_of(recorded.id)?;
            tested.tests.extend(results.iter().map(|result| result.test));
            tested.has_failure |= recorded.job.is_none() && results.iter().any(|own| own.side == Some(Side::Fail));
            tested.is_listed |= recorded.job.is_some();
        }
        Ok(tested)
    }

    /// Tells the history what came after its last result. The recordings must not change after the first call.
    pub fn add_later(&self, history: &mut History) -> Result<(), StoreError> {
        let Some(last) = history.entries.last().map(|last| last.run_info.rank) else { return Ok(()) };
        if !self.contents.later.borrow().contains_key(&last) {
            self.contents.later.borrow_mut().insert(last, self.later_than(last)?);
        }
        history.later = self.contents.later.borrow()[&last].clone();
        Ok(())
    }

    fn later_than(&self, last: u32) -> Result<Later, StoreError> {
        let whole = self.recordings.iter().filter(|own| own.rank > last && !own.is_partial);
        let ranks: BTreeSet<u32> = whole.map(|own| own.rank).collect();
        let mut later = Later { commits: ranks.len() as u32, absences: Vec::new() };
        if !(1..LIVE_COMMITS).contains(&later.commits) {
            return Ok(later);
        }
        // The last commit may have had a job on just this test, so its company is that of the last whole one too.
        let before = self.recordings.iter().filter(|own| own.rank <= last && !own.is_partial).map(|own| own.rank).max();
        let mut usual = self.tested_at(last, true)?.tests;
        if let Some(before) = before.filter(|&before| before < last) {
            usual.extend(self.tested_at(before, false)?.tests);
        }
        for rank in ranks.into_iter().rev().take(LATER_COMMITS) {
            let known = self.contents.latest.borrow().get(&rank).cloned();
            let tested = known.map_or_else(|| self.tested_at(rank, false).map(Rc::new), Ok)?;
            let (present, Tested { has_failure, is_listed, .. }) =
                (usual.intersection(&tested.tests).count() as u32, &*tested);
            later.absences.push(Absence {
                usual: usual.len() as u32,
                present,
                has_failure: *has_failure,
                is_listed: *is_listed,
            });
            self.contents.latest.borrow_mut().insert(rank, tested);
        }
        Ok(later)
    }
}
