//! Reads a project's history as it is at one moment, a block of tests at a time.

use std::{
    collections::{BTreeSet, HashMap},
    rc::Rc,
};

use flakesift_core::{
    history::{
        Entry, Fault, History, RunInfo, Source,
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
    BLOCK, FAILURES, LOCATORS, NAMES, Names, OUTCOMES, PROJECTS, RECORDINGS, ReportKey, SOURCES, key, keys_of,
    projects,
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
    unix_millis: u64,
    batch: u64,
}

/// One project's history as it was when the reader was opened. Test numbers go in, and their histories come out.
pub(crate) struct Reader<'a> {
    /// Nothing if it has no history.
    pub project: Option<ProjectRecord>,
    pub names: Names,
    /// By id. Only these are read, so removing some narrows a question.
    pub recordings: Vec<Recorded>,
    store: &'a Store,
    number: u32,
    outcomes: Table,
    failures: Table,
    sources: Table,
    locators: Table,
}

/// One layer of a block.
struct BlockLayer {
    run_info: Rc<RunInfo>,
    layer: LayerRecord,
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
            failures,
            sources,
            locators: read.open_table(LOCATORS)?,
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
        let found = report.find(&self.sources, true).map_err(|error| self.store.folder.unusable(&error))?;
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
        self.each_chosen(
            tests,
            failed_within.map(|runs| move |block_layers: &[BlockLayer], test| has_failed(block_layers, test, runs)),
            take,
        )
    }

    /// Visits the tests that have any failure.
    pub fn each_that_failed<E: From<StoreError>>(
        &self,
        take: impl FnMut(u32, History) -> Result<(), E>,
    ) -> Result<(), E> {
        self.each_chosen(&self.all_tests(), Some(|_: &[BlockLayer], _| true), take)
    }

    /// With `of_those_that_failed`, only the tests that have a failure, and that it picks.
    fn each_chosen<E: From<StoreError>>(
        &self,
        tests: &[u32],
        of_those_that_failed: Option<impl Fn(&[BlockLayer], u32) -> bool>,
        mut take: impl FnMut(u32, History) -> Result<(), E>,
    ) -> Result<(), E> {
        let unusable = |error: Box<dyn std::error::Error>| self.store.folder.unusable(&error);
        for tests in tests.chunk_by(|a, b| a / BLOCK == b / BLOCK) {
            let (block_layers, findings) = self.block(tests[0] / BLOCK).map_err(unusable)?;
            let (mut faults, mut failed) = (HashMap::new(), [false; BLOCK as usize]);
            for other in
                block_layers.iter().flat_map(|layer| &layer.layer.others).filter(|other| !other.failure.is_empty())
            {
                failed[(other.test % BLOCK) as usize] = true;
            }
            let is_wanted = |test: u32| {
                of_those_that_failed.as_ref().is_none_or(|picks| failed[test as usize] && picks(&block_layers, test))
            };
            for &test in tests.iter().filter(|&test| is_wanted(test % BLOCK)) {
                let entries = self.entries(&block_layers, test % BLOCK, &mut faults).map_err(unusable)?;
                let findings =
                    findings.iter().filter(|(own, _)| *own == test % BLOCK).map(|(_, found)| found.clone()).collect();
                let name = self.names.get(test);
                let (id, reported_as) = (
                    name.shown().to_owned(),
                    if name.reported == name.shown() { "" } else { name.reported }.to_owned(),
                );
                take(test, History { id, reported_as, entries, findings })?;
            }
        }
        Ok(())
    }

    /// Both are in the order of history. A finding comes with its test.
    #[expect(clippy::type_complexity, reason = "it is taken apart at once")]
    fn block(&self, block: u32) -> Fallible<(Vec<BlockLayer>, Vec<(u32, (Rc<RunInfo>, Judged))>)> {
        let (mut block_layers, mut findings) = (Vec::new(), Vec::new());
        let Some((first, last)) = self.recordings.first().zip(self.recordings.last()) else {
            return Ok((block_layers, findings));
        };
        for entry in self.outcomes.range(key(self.number, block, first.id)..=key(self.number, block, last.id))? {
            let (key, bytes) = entry?;
            let Some(recorded) = self.recorded(key.value() as u64) else { continue };
            let run_info = |unix_millis, worker, mode, report| {
                let source = recorded.job.map_or(Source::Import { recording: recorded.id, report }, Source::Job);
                Rc::new(RunInfo {
                    revision: recorded.revision.clone(),
                    rank: recorded.rank,
                    source,
                    unix_millis,
                    worker,
                    mode,
                })
            };
            let record = BlockRecord::decode(bytes.value())?;
            for mut layer in record.layers {
                let run_info = run_info(
                    layer.unix_millis,
                    std::mem::take(&mut layer.worker),
                    decode_mode(layer.mode)?,
                    layer.report,
                );
                layer.others.sort_by_key(|other| other.test);
                block_layers.push(BlockLayer { run_info, layer });
            }
            for found in record.findings {
                let (verdict, kind) = (decode_verdict(found.verdict)?, decode_kind(found.kind).ok());
                let FindingRecord { test, is_deterministic, cause, culprit, position, .. } = found;
                let judged = Judged { verdict, kind, is_deterministic, cause: decode_cause(cause), culprit, position };
                findings.push((test, (run_info(recorded.unix_millis, String::new(), Mode::Original, 0), judged)));
            }
        }
        block_layers.sort_by_key(|layer| (layer.run_info.rank, layer.run_info.unix_millis));
        findings.sort_by_key(|(_, (run_info, _))| (run_info.rank, run_info.unix_millis));
        Ok((block_layers, findings))
    }

    fn entries(
        &self,
        block_layers: &[BlockLayer],
        test: u32,
        faults: &mut HashMap<u128, Rc<Fault>>,
    ) -> Fallible<Vec<Entry>> {
        let mut entries = Vec::new();
        for BlockLayer { run_info, layer } in block_layers {
            let entry = |status, fault| Entry { run_info: run_info.clone(), status, fault, count: layer.count };
            entries.extend(layer.has_passed(test).then(|| entry(Status::Passed, None)));
            for other in layer.others_of(test) {
                let fault = other.failure[..].try_into().ok().map(|key| self.fault(u128::from_le_bytes(key), faults));
                entries.push(entry(decode_status(other.status)?, fault.transpose()?));
            }
        }
        Ok(entries)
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

fn has_failed(block_layers: &[BlockLayer], test: u32, within_runs: u32) -> bool {
    let ordinary = block_layers.iter().rev().filter(|layer| layer.run_info.mode.is_ordinary());
    let is_failure = |BlockLayer { layer, .. }: &BlockLayer| match layer.others_of(test).first() {
        Some(other) => (!other.failure.is_empty()).then_some(true),
        None => layer.has_passed(test).then_some(false),
    };
    ordinary.filter_map(is_failure).take(within_runs as usize).any(|is_failure| is_failure)
}
