//! Reads a project's history as it is at one moment, a block of tests at a time.

use std::{
    cell::OnceCell,
    collections::{BTreeSet, HashMap},
    rc::Rc,
};

use flakesift_core::{
    history::{
        Entry, Fault, History, RunInfo, Source,
        evidence::needs_messages,
        recording::Judged,
        stability::Criteria,
        timeline::{self, Revision, RevisionTime},
    },
    outcome::{Failure, Mode, Status},
    report::Locators,
};
use flakesift_proto::{decode_cause, decode_kind, decode_mode, decode_status, decode_verdict};
use prost::Message;
use redb::{ReadOnlyTable, ReadTransaction, ReadableTable};

use super::{
    BLOCK, FAILED_RUNS, FAILURES, LOCATORS, NAMES, Names, OUTCOMES, OWNERS, Owners, PROJECTS, RECORDINGS, ReportKey,
    SOURCES,
    contents::Contents,
    key, keys_of, owners, projects,
    records::{BlockRecord, FailureRecord, FindingRecord, LayerRecord, ProjectRecord, RecordingRecord},
    snapshot_histories::locators_at,
};
use crate::store::{Fallible, Store, StoreError};

type Table = ReadOnlyTable<u128, &'static [u8]>;

pub(crate) struct Recorded {
    pub id: u64,
    pub revision: Rc<Revision>,
    pub job: Option<u64>,
    pub rank: u32,
    pub is_partial: bool,
    pub unix_millis: u64,
    /// It is the same for the recordings of one import.
    pub batch: u64,
}

/// One project's history as it was when the reader was opened. Test numbers go in, and their histories come out.
pub(crate) struct Reader<'a> {
    /// Nothing if it has no history.
    pub project: Option<ProjectRecord>,
    pub names: Names,
    /// By id. Only these are read, so removing some narrows a question.
    pub recordings: Vec<Recorded>,
    pub(super) store: &'a Store,
    pub(super) number: u32,
    pub(super) outcomes: Table,
    pub(super) contents: Contents,
    failures: Table,
    sources: Table,
    locators: Table,
    pub(super) failed_runs: Table,
    owners: (Table, OnceCell<Owners>),
}

/// One layer of a block.
struct BlockLayer {
    run_info: Rc<RunInfo>,
    layer: LayerRecord,
}

/// All that is recorded of a block's tests, in the order of history. A finding and a recheck come with their test.
#[derive(Default)]
struct Block {
    layers: Vec<BlockLayer>,
    findings: Vec<(u32, (Rc<RunInfo>, Judged))>,
    rechecks: Vec<(u32, (Rc<RunInfo>, u32))>,
}

/// Which tests are visited.
#[derive(Clone, Copy)]
enum Choice {
    All,
    /// Those with a failure among so many of their last ordinary runs.
    FailedWithin(u32),
    /// Those with any failure. They have their messages only if their standing depends on those.
    Failed,
}

impl Store {
    pub(crate) fn history(&self, project: &str) -> Result<Reader<'_>, StoreError> {
        self.history_around(project, "")
    }

    /// It is sure to know only the tests that have `part` in a name, which makes it quicker.
    pub(crate) fn history_around(&self, project: &str, part: &str) -> Result<Reader<'_>, StoreError> {
        let mut reader = self.database.read(|read| Reader::open(self, read, project, part))?;
        reader.rank(&[]);
        Ok(reader)
    }
}

impl<'a> Reader<'a> {
    fn open(store: &'a Store, read: &ReadTransaction, name: &str, part: &str) -> Fallible<Self> {
        let (number, project) =
            projects(&read.open_table(PROJECTS)?)?.into_iter().find(|(_, project)| project.name == name).unzip();
        let (number, mut recordings) = (number.unwrap_or(u32::MAX), Vec::new());
        for entry in read.open_table(RECORDINGS)?.range(keys_of(number))? {
            let (key, bytes) = entry?;
            let RecordingRecord { revision, unix_millis, job, batch, is_partial } =
                RecordingRecord::decode(bytes.value())?;
            let revision = Rc::new(revision.unwrap_or_default().into());
            recordings.push(Recorded {
                id: key.value() as u64,
                revision,
                job,
                rank: 0,
                unix_millis,
                batch,
                is_partial,
            });
        }
        let names = Names::read(&read.open_table(NAMES)?, number, part)?;
        let (outcomes, failures, sources) =
            (read.open_table(OUTCOMES)?, read.open_table(FAILURES)?, read.open_table(SOURCES)?);
        Ok(Self {
            project,
            names,
            recordings,
            store,
            number,
            outcomes,
            contents: Contents::default(),
            failures,
            sources,
            locators: read.open_table(LOCATORS)?,
            failed_runs: read.open_table(FAILED_RUNS)?,
            owners: (read.open_table(OWNERS)?, OnceCell::new()),
        })
    }

    /// Ranks the recordings' revisions together with `others`, and gives the places of those.
    pub fn rank(&mut self, others: &[RevisionTime]) -> Vec<u32> {
        let own = self.recordings.iter().map(|recorded| RevisionTime {
            revision: &recorded.revision,
            unix_millis: recorded.unix_millis,
            batch: recorded.batch,
        });
        let mut ranks =
            timeline::ranks(&own.chain(others.iter().map(|other| RevisionTime { ..*other })).collect::<Vec<_>>());
        let of_others = ranks.split_off(self.recordings.len());
        self.recordings.iter_mut().zip(ranks).for_each(|(recorded, rank)| recorded.rank = rank);
        of_others
    }

    /// Keeps the recordings of these commits without changes, and gives each its commit's position as its place.
    pub fn along(&mut self, commits: &[String]) {
        let ranks: HashMap<&str, u32> = commits.iter().map(String::as_str).zip(0..).collect();
        self.recordings.retain_mut(|recorded| {
            let rank = ranks.get(&*recorded.revision.commit).filter(|_| recorded.revision.uncommitted.is_empty());
            rank.inspect(|&&rank| recorded.rank = rank).is_some()
        });
    }

    pub fn criteria(&self) -> Criteria {
        self.project.as_ref().map(ProjectRecord::criteria).unwrap_or_default()
    }

    /// Gives the rank of the oldest of so many latest commits.
    pub fn start_of_latest(&self, commits: usize) -> u32 {
        let ranks: BTreeSet<u32> = self.recordings.iter().map(|recorded| recorded.rank).collect();
        ranks.into_iter().nth_back(commits.saturating_sub(1)).unwrap_or(0)
    }

    /// Where a report is stored, with the batch of that recording.
    pub fn source_of(&self, report: &ReportKey) -> Result<Option<(Source, u64)>, StoreError> {
        let found = report
            .find(&self.sources, true, |id| Ok(self.recorded(id).is_some()))
            .map_err(|error| self.store.folder.unusable(&error))?;
        Ok(found.and_then(|found| {
            Some((
                Source::Import { recording: found.recording, report: found.report },
                self.recorded(found.recording)?.batch,
            ))
        }))
    }

    fn recorded(&self, id: u64) -> Option<&Recorded> {
        self.recordings.binary_search_by_key(&id, |recorded| recorded.id).ok().map(|at| &self.recordings[at])
    }

    /// The latest finding on a test's locators.
    pub fn locators(&self, test: u32) -> Result<Option<Locators>, StoreError> {
        locators_at(&self.locators, key(self.number, 0, test.into()))
            .map_err(|error| self.store.folder.unusable(&error))
    }

    /// The tests that have such a finding, rising.
    pub fn with_locators(&self) -> Result<Vec<u32>, StoreError> {
        let all = || -> Fallible<_> {
            self.locators.range(keys_of(self.number))?.map(|entry| Ok(entry?.0.value() as u32)).collect()
        };
        all().map_err(|error| self.store.folder.unusable(&error))
    }

    pub fn owners(&self) -> Result<&Owners, StoreError> {
        let (table, known) = &self.owners;
        if let Some(owners) = known.get() {
            return Ok(owners);
        }
        let stored = owners::read(table, self.number).map_err(|error| self.store.folder.unusable(&error))?;
        Ok(known.get_or_init(|| stored.map(Owners::from).unwrap_or_default()))
    }

    pub fn all_tests(&self) -> Vec<u32> {
        (0..self.names.count()).collect()
    }

    /// Visits each of `tests`, which rise, with its history. With `failed_within`, that is only those with a failure
    /// among so many of their last ordinary runs.
    pub fn each<E: From<StoreError>>(
        &self,
        tests: &[u32],
        failed_within: Option<u32>,
        take: impl FnMut(u32, History) -> Result<(), E>,
    ) -> Result<(), E> {
        self.each_chosen(tests, failed_within.map_or(Choice::All, Choice::FailedWithin), take)
    }

    /// Visits those of `tests` that have any failure, with enough of their history for a standing.
    pub fn each_that_failed<E: From<StoreError>>(
        &self,
        tests: &[u32],
        take: impl FnMut(u32, History) -> Result<(), E>,
    ) -> Result<(), E> {
        self.each_chosen(tests, Choice::Failed, take)
    }

    fn each_chosen<E: From<StoreError>>(
        &self,
        tests: &[u32],
        choice: Choice,
        mut take: impl FnMut(u32, History) -> Result<(), E>,
    ) -> Result<(), E> {
        let unusable = |error: Box<dyn std::error::Error>| self.store.folder.unusable(&error);
        let unread = Fault::new(Failure::default());
        for tests in tests.chunk_by(|a, b| a / BLOCK == b / BLOCK) {
            let Block { layers, findings, rechecks } = self.block(tests[0] / BLOCK).map_err(unusable)?;
            let (mut faults, mut failed) = (HashMap::new(), [false; BLOCK as usize]);
            for other in layers.iter().flat_map(|layer| &layer.layer.others).filter(|other| !other.failure.is_empty()) {
                failed[(other.test % BLOCK) as usize] = true;
            }
            let is_wanted = |test: u32| match choice {
                Choice::All => true,
                Choice::FailedWithin(runs) => failed[test as usize] && has_failed(&layers, test, runs),
                Choice::Failed => failed[test as usize],
            };
            for &number in tests.iter().filter(|&test| is_wanted(test % BLOCK)) {
                let (name, test) = (self.names.get(number), number % BLOCK);
                let mut history = History {
                    id: name.shown().to_owned(),
                    reported_as: if name.reported == name.shown() { "" } else { name.reported }.to_owned(),
                    findings: of_test(&findings, test),
                    rechecks: of_test(&rechecks, test),
                    ..History::default()
                };
                if matches!(choice, Choice::Failed) {
                    history.entries = entries(&layers, test, |_| Ok(unread.clone())).map_err(unusable)?;
                }
                if history.entries.is_empty() || needs_messages(&history) {
                    history.entries = entries(&layers, test, |key| self.fault(key, &mut faults)).map_err(unusable)?;
                }
                take(number, history)?;
            }
        }
        Ok(())
    }

    fn block(&self, number: u32) -> Fallible<Block> {
        let mut block = Block::default();
        let Some((first, last)) = self.recordings.first().zip(self.recordings.last()) else { return Ok(block) };
        for entry in self.outcomes.range(key(self.number, number, first.id)..=key(self.number, number, last.id))? {
            let (key, bytes) = entry?;
            let Some(recorded) = self.recorded(key.value() as u64) else { continue };
            let record = BlockRecord::decode(bytes.value())?;
            let outages = recorded.job.is_none().then(|| self.outages(recorded.id, &record)).transpose()?.flatten();
            let run_info = |unix_millis, worker, mode, report| {
                let source = recorded.job.map_or(Source::Import { recording: recorded.id, report }, Source::Job);
                let (revision, rank) = (recorded.revision.clone(), recorded.rank);
                let is_outage = outages.as_ref().is_some_and(|reports| reports.contains(&report));
                Rc::new(RunInfo { revision, rank, source, unix_millis, worker, mode, is_outage })
            };
            for mut layer in record.layers {
                let worker = std::mem::take(&mut layer.worker);
                let run_info = run_info(layer.unix_millis, worker, decode_mode(layer.mode)?, layer.report);
                layer.others.sort_by_key(|other| other.test);
                block.layers.push(BlockLayer { run_info, layer });
            }
            let of_job = || run_info(recorded.unix_millis, String::new(), Mode::Original, 0);
            for found in record.findings {
                let (verdict, kind) = (decode_verdict(found.verdict)?, decode_kind(found.kind).ok());
                let FindingRecord { test, is_deterministic, cause, culprit, position, .. } = found;
                let judged = Judged { verdict, kind, is_deterministic, cause: decode_cause(cause), culprit, position };
                block.findings.push((test, (of_job(), judged)));
            }
            block.rechecks.extend(record.rechecks.iter().map(|own| (own.test, (of_job(), own.passes))));
        }
        block.layers.sort_by_key(|layer| (layer.run_info.rank, layer.run_info.unix_millis));
        block.findings.sort_by_key(|(_, (run_info, _))| (run_info.rank, run_info.unix_millis));
        Ok(block)
    }

    fn fault(&self, key: u128, known: &mut HashMap<u128, Rc<Fault>>) -> Fallible<Rc<Fault>> {
        if let Some(fault) = known.get(&key) {
            return Ok(fault.clone());
        }
        let FailureRecord { error_type, message } =
            FailureRecord::decode(self.failures.get(key)?.ok_or("a failure has vanished")?.value())?;
        Ok(known.entry(key).or_insert(Fault::new(Failure { error_type, message })).clone())
    }
}

fn of_test<T: Clone>(all: &[(u32, T)], test: u32) -> Vec<T> {
    all.iter().filter(|(own, _)| *own == test).map(|(_, found)| found.clone()).collect()
}

/// `fault` takes a failure's key.
fn entries(
    layers: &[BlockLayer],
    test: u32,
    mut fault: impl FnMut(u128) -> Fallible<Rc<Fault>>,
) -> Fallible<Vec<Entry>> {
    let mut entries = Vec::with_capacity(layers.len());
    for BlockLayer { run_info, layer } in layers {
        let entry = |status, fault| Entry { run_info: run_info.clone(), status, fault, count: layer.count };
        entries.extend(layer.has_passed(test).then(|| entry(Status::Passed, None)));
        for other in layer.others_of(test) {
            let fault = other.failure[..].try_into().ok().map(|key| fault(u128::from_le_bytes(key)));
            entries.push(entry(decode_status(other.status)?, fault.transpose()?));
        }
    }
    Ok(entries)
}

fn has_failed(block_layers: &[BlockLayer], test: u32, within_runs: u32) -> bool {
    let ordinary = block_layers.iter().rev().filter(|layer| layer.run_info.mode.is_ordinary());
    let is_failure = |BlockLayer { layer, .. }: &BlockLayer| match layer.others_of(test).first() {
        Some(other) => (!other.failure.is_empty()).then_some(true),
        None => layer.has_passed(test).then_some(false),
    };
    ordinary.filter_map(is_failure).take(within_runs as usize).any(|is_failure| is_failure)
}
