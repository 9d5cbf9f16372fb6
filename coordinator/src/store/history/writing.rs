//! Adds jobs and imported reports to a project's history.

use std::{collections::BTreeMap, ops::RangeInclusive};

use flakesift_core::{
    history::{
        recording::{Layer, Recording},
        recovery::VERIFIED,
    },
    outcome::{Failure, Mode, Status},
    report::SUITE_FAILURE,
    suite::Suite,
};
use flakesift_proto::{encode_cause, encode_kind, encode_mode, encode_status, encode_verdict, v1};
use flakesift_reports::{Outcome, junit::Report};
use prost::{Message, bytes::Bytes};
use redb::{ReadableTable, WriteTransaction};

use super::{
    BLOCK, FAILURES, FailedRun, NAMES, Name, Names, OUTCOMES, RECORDINGS, SOURCES, key, keys_of, owners,
    records::{
        BlockRecord, FailureRecord, FindingRecord, LayerRecord, OtherRecord, RecheckRecord, RecordingRecord,
        SourceRecord, hash,
    },
    snapshot_histories::set_locators,
    update_project,
};
use crate::store::{Fallible, JobId, JobRecording, Store, StoreError, now_unix_millis};

const MOST_TESTS: usize = 2_000_000;

/// What makes two reports the same one.
pub(crate) struct ReportKey {
    at_commit: u128,
    /// For a report with a time, which no other run can have written.
    anywhere: Option<u128>,
}

impl ReportKey {
    pub fn of(report: &Report, provenance: &v1::Provenance) -> Self {
        let (project, commit) = (&provenance.project, provenance.revision.clone().unwrap_or_default().commit);
        // The keys of one import start alike, so that it changes few pages.
        let key = |among: RangeInclusive<u128>, commit: &[u8]| {
            among.start() | hash(&[b"report", project.as_bytes(), &report.digest, commit]) >> 48
        };
        Self {
            at_commit: key(Self::at_commit(project, &commit), commit.as_bytes()),
            anywhere: report.unix_millis.map(|millis| key(Self::starting_with(millis.into()), b"\0")),
        }
    }

    /// All keys of a project's reports at one commit.
    pub(super) fn at_commit(project: &str, commit: &str) -> RangeInclusive<u128> {
        Self::starting_with(hash(&[project.as_bytes(), commit.as_bytes()]))
    }

    /// With a time, these are all keys of the reports that have that time.
    pub(super) fn starting_with(start: u128) -> RangeInclusive<u128> {
        start << 80..=start << 80 | u128::MAX >> 48
    }

    pub(super) fn find(
        &self,
        sources: &impl ReadableTable<u128, &'static [u8]>,
        anywhere: bool,
        is_kept: impl Fn(u64) -> Fallible<bool>,
    ) -> Fallible<Option<SourceRecord>> {
        for key in [self.at_commit].into_iter().chain(self.anywhere.filter(|_| anywhere)) {
            if let Some(source) = sources.get(key)?.map(|bytes| SourceRecord::decode(bytes.value())).transpose()?
                && is_kept(source.recording)?
            {
                return Ok(Some(source));
            }
        }
        Ok(None)
    }
}

/// One call's reports, which may be stored in several recordings.
#[derive(Default)]
pub(crate) struct Import {
    pub provenance: v1::Provenance,
    pub unix_millis: Option<u64>,
    pub worker: String,
    pub commit_is_guessed: bool,
    /// It goes with the next recording.
    pub failed_run: Option<FailedRun>,
    /// The first of its own.
    pub batch: Option<u64>,
    /// Where its reports are, be they duplicates or not.
    pub recordings: std::collections::HashSet<u64>,
    /// By number: whether its reports have the test.
    pub tests: Vec<bool>,
}

pub(super) struct Writer<'a> {
    write: &'a WriteTransaction,
    pub project: u32,
    pub names: Names,
    latest_removed: u64,
}

impl<'a> Writer<'a> {
    pub fn open(write: &'a WriteTransaction, provenance: &v1::Provenance) -> Fallible<Self> {
        let (project, record) = update_project(write, &provenance.project, |project| {
            if !provenance.project_url.is_empty() {
                project.url.clone_from(&provenance.project_url);
            }
        })?;
        provenance.code_owners.iter().try_for_each(|given| owners::offer(write, project, given))?;
        Ok(Self {
            write,
            project,
            names: Names::read(&write.open_table(NAMES)?, project, "")?,
            latest_removed: record.latest_removed,
        })
    }

    /// The project's number for each of its tests, and then for each of `further_ids`.
    pub fn number_suite(&mut self, suite: &Suite, further_ids: &[String]) -> Fallible<Vec<u32>> {
        let ids = suite.tests().iter().map(|test| &test.id).chain(further_ids);
        let names = ids.map(|id| Name { id, ..Name::default() });
        let numbers = self.names.number(&names.collect::<Vec<_>>());
        self.names.write(self.write, self.project).map(|()| numbers)
    }

    /// A job that has ended before keeps its recording, without the outcomes.
    pub fn empty_recording_for(&self, job: JobId) -> Fallible<u64> {
        let (mut sources, source) = (self.write.open_table(SOURCES)?, hash(&[b"job", &job.0.to_le_bytes()]));
        let earlier = sources.get(source)?.map(|bytes| SourceRecord::decode(bytes.value())).transpose()?;
        let id = earlier.map_or_else(|| self.next_recording(), |earlier| Ok(earlier.recording))?;
        sources.insert(source, &*SourceRecord { recording: id, report: 0 }.encode_to_vec())?;
        for block in (0..=self.names.count() / BLOCK).filter(|_| earlier.is_some()) {
            self.write.open_table(OUTCOMES)?.remove(key(self.project, block, id))?;
        }
        Ok(id)
    }

    pub fn next_recording(&self) -> Fallible<u64> {
        let table = self.write.open_table(RECORDINGS)?;
        let last =
            table.range(keys_of(self.project))?.next_back().transpose()?.map_or(0, |(last, _)| last.value() as u64);
        Ok(last.max(self.latest_removed) + 1)
    }

    /// A job has no entry for a suite failure that it has not seen, so the passes of one that is known are added here.
    fn add_passes_of_the_suite(&self, recording: &mut Recording, numbers: &mut Vec<u32>) {
        let is_unseen =
            |id: &str| id.starts_with(SUITE_FAILURE) && !recording.further_ids.iter().any(|seen| seen == id);
        let first = numbers.len() as u32;
        numbers.extend((0..self.names.count()).filter(|&number| is_unseen(self.names.get(number).id)));
        let layer = |&unix_millis: &u64| Layer {
            passed: (first..numbers.len() as u32).collect(),
            ..Layer::new(unix_millis, "", Mode::Native)
        };
        recording.layers.extend(recording.runs_without_suite_failures.iter().map(layer));
    }

    /// `numbers` has the project's number for each of the recording's own.
    fn add(&self, id: u64, record: &RecordingRecord, recording: &Recording, numbers: &[u32]) -> Fallible<()> {
        let (mut table, mut failures) = (self.write.open_table(FAILURES)?, Vec::new());
        for Failure { error_type, message } in recording.failures.in_order() {
            let bytes = FailureRecord { error_type: error_type.clone(), message: message.clone() }.encode_to_vec();
            let key = hash(&[&bytes]);
            if table.get(key)?.is_none() {
                table.insert(key, &*bytes)?;
            }
            failures.push(Bytes::copy_from_slice(&key.to_le_bytes()));
        }
        self.insert(id, record, &blocks(recording, numbers, &failures))
    }

    pub fn insert(&self, id: u64, record: &RecordingRecord, blocks: &BTreeMap<u32, BlockRecord>) -> Fallible<()> {
        self.write.open_table(RECORDINGS)?.insert(key(self.project, 0, id), &*record.encode_to_vec())?;
        let mut table = self.write.open_table(OUTCOMES)?;
        for (&block, outcomes) in blocks {
            table.insert(key(self.project, block, id), &*outcomes.encode_to_vec())?;
        }
        Ok(())
    }
}

fn blocks(recording: &Recording, numbers: &[u32], failures: &[Bytes]) -> BTreeMap<u32, BlockRecord> {
    let place = |test: u32| (numbers[test as usize] / BLOCK, numbers[test as usize] % BLOCK);
    let mut blocks: BTreeMap<u32, BlockRecord> = BTreeMap::new();
    for Layer { unix_millis, worker, mode, report, count, passed, others } in &recording.layers {
        let new = || LayerRecord {
            unix_millis: *unix_millis,
            worker: worker.clone(),
            mode: encode_mode(*mode),
            report: *report,
            count: *count,
            ..LayerRecord::default()
        };
        let mut parts = BTreeMap::new();
        for (block, test) in passed.iter().copied().map(place) {
            parts.entry(block).or_insert_with(new).add_pass(test);
        }
        for &(test, status, failure) in others {
            let ((block, test), failure) = (place(test), failure.map(|at| failures[at as usize].clone()));
            let other = OtherRecord { test, status: encode_status(status), failure: failure.unwrap_or_default() };
            parts.entry(block).or_insert_with(new).others.push(other);
        }
        parts.into_iter().for_each(|(block, part)| blocks.entry(block).or_default().layers.push(part));
    }
    for (test, judged) in &recording.findings {
        let ((block, test), verdict) = (place(*test), encode_verdict(judged.verdict));
        let finding = FindingRecord {
            test,
            verdict,
            kind: judged.kind.map_or(0, encode_kind),
            is_deterministic: judged.is_deterministic,
            cause: encode_cause(judged.cause),
            culprit: judged.culprit.clone(),
            position: judged.position,
        };
        blocks.entry(block).or_default().findings.push(finding);
    }
    for &(test, passes) in &recording.rechecks {
        let (block, test) = place(test);
        blocks.entry(block).or_default().rechecks.push(RecheckRecord { test, passes });
    }
    blocks
}

/// Replaces what the job recorded when it last ended.
pub(in crate::store) fn record_job(
    write: &WriteTransaction,
    job: JobId,
    JobRecording { provenance, suite, mut recording }: JobRecording,
    report: &flakesift_core::report::Report,
) -> Fallible<()> {
    let Some(unix_millis) = recording.layers.iter().map(|layer| layer.unix_millis).min() else { return Ok(()) };
    let mut writer = Writer::open(write, &provenance)?;
    let mut numbers = writer.number_suite(suite, &recording.further_ids)?;
    writer.add_passes_of_the_suite(&mut recording, &mut numbers);
    for (id, found) in report.tests.iter().filter_map(|test| Some((&test.id, test.locators.clone()?))) {
        for number in writer.names.exactly(id) {
            set_locators(write, key(writer.project, 0, number.into()), Some(*found.clone()))?;
        }
    }
    let id = writer.empty_recording_for(job)?;
    let record = RecordingRecord {
        revision: provenance.revision.clone(),
        unix_millis,
        job: Some(job.0),
        batch: id,
        is_partial: report.tests.len() < suite.len(),
    };
    writer.add(id, &record, &recording, &numbers)
}

impl Store {
    /// Each test comes with how often it passed the run in which it used to fail.
    pub(crate) fn record_fixes(
        &self,
        provenance: &v1::Provenance,
        tests: &BTreeMap<String, u32>,
    ) -> Result<(), StoreError> {
        self.database.write(|write| {
            let (mut writer, mut recording) = (Writer::open(write, provenance)?, Recording::default());
            let numbers = writer.names.number(&Vec::from_iter(tests.keys().map(|id| Name { id, ..Name::default() })));
            writer.names.write(write, writer.project)?;
            let (id, unix_millis) = (writer.next_recording()?, now_unix_millis());
            for (test, &count) in (0..).zip(tests.values()) {
                recording.layers.push(Layer { count, passed: vec![test], ..Layer::new(unix_millis, "", Mode::Probe) });
                recording.rechecks.push((test, VERIFIED));
            }
            let revision = provenance.revision.clone();
            let record = RecordingRecord { revision, unix_millis, job: None, batch: id, is_partial: true };
            writer.add(id, &record, &recording, &numbers)
        })
    }

    /// All of them, or none. Says of each whether it was stored already.
    pub(crate) fn import(&self, import: &mut Import, reports: Vec<Report>) -> Result<Vec<bool>, StoreError> {
        let duplicates = self.database.write(|write| {
            let mut writer = Writer::open(write, &import.provenance)?;
            // A command may run any part of the suite, so a test that it lacks is not gone.
            let is_partial = reports.iter().any(|report| report.is_heard);
            let (names, tests) = distinct_tests(&reports);
            let numbers = writer.names.number(&names);
            if (writer.names.count() as usize) > MOST_TESTS {
                return Ok(None);
            }
            import.tests.resize(writer.names.count() as usize, false);
            numbers.iter().for_each(|&number| import.tests[number as usize] = true);

            let (id, mut sources) = (writer.next_recording()?, write.open_table(SOURCES)?);
            let (mut recording, mut duplicates, now) = (Recording::default(), Vec::new(), now_unix_millis());
            let stored = write.open_table(RECORDINGS)?;
            let is_kept = |recording| Ok(recording == id || stored.get(key(writer.project, 0, recording))?.is_some());
            for ((number, report), tests) in (0..).zip(reports).zip(tests) {
                let (key, own) =
                    (ReportKey::of(&report, &import.provenance), SourceRecord { recording: id, report: number });
                let earlier = key.find(&sources, import.commit_is_guessed, is_kept)?;
                duplicates.push(earlier.is_some());
                import.recordings.insert(earlier.unwrap_or(own).recording);
                if earlier.is_none() {
                    for key in [key.at_commit].into_iter().chain(key.anywhere) {
                        sources.insert(key, &*own.encode_to_vec())?;
                    }
                    let unix_millis = import.unix_millis.or(report.unix_millis).unwrap_or(now);
                    let model = Layer { report: number, ..Layer::new(unix_millis, &import.worker, Mode::Original) };
                    add_report(&mut recording, &model, report, tests);
                }
            }
            drop(stored);
            if duplicates.contains(&false) {
                let unix_millis = recording.layers.iter().map(|layer| layer.unix_millis).min().unwrap_or(now);
                let (revision, batch) = (import.provenance.revision.clone(), *import.batch.get_or_insert(id));
                writer.names.write(write, writer.project)?;
                import.failed_run.take().iter().try_for_each(|run| run.write(write, writer.project, id))?;
                writer.add(
                    id,
                    &RecordingRecord { revision, unix_millis, job: None, batch, is_partial },
                    &recording,
                    &numbers,
                )?;
            }
            Ok(Some(duplicates))
        })?;
        duplicates.ok_or_else(|| StoreError::TooManyTests(import.provenance.project.clone(), MOST_TESTS))
    }
}

/// Their names, and for each report the positions of its tests among those.
fn distinct_tests(reports: &[Report]) -> (Vec<Name<'_>>, Vec<Vec<u32>>) {
    let (mut names, mut positions) = (Vec::new(), foldhash::HashMap::default());
    positions.reserve(reports.iter().map(|report| report.tests.len()).max().unwrap_or(0));
    let mut tests = Vec::new();
    for report in reports {
        let positions = report.tests.iter().map(|test| {
            *positions.entry(&*test.id).or_insert_with(|| {
                names.push(Name::of_result(&test.id, &test.file, report.is_heard));
                names.len() as u32 - 1
            })
        });
        tests.push(positions.collect());
    }
    (names, tests)
}

/// Each attempt on each host is a layer like `model`.
fn add_report(recording: &mut Recording, model: &Layer, Report { tests, hosts, .. }: Report, numbers: Vec<u32>) {
    let mut layers = BTreeMap::new();
    for (test, number) in tests.into_iter().zip(numbers) {
        for (serial, attempt) in test.attempts.into_iter().enumerate() {
            let layer = layers.entry((serial, attempt.host)).or_insert_with(|| {
                let worker = if model.worker.is_empty() { &hosts[attempt.host] } else { &model.worker };
                Layer { report: model.report, ..Layer::new(model.unix_millis, worker, model.mode) }
            });
            match attempt.outcome {
                Outcome::Passed => layer.passed.push(number),
                Outcome::Skipped => layer.others.push((number, Status::Skipped, None)),
                Outcome::Failed { error_type, message } => {
                    let failure = recording.failures.position_of(Failure { error_type, message });
                    layer.others.push((number, Status::Failed, Some(failure)));
                }
            }
        }
    }
    recording.layers.extend(layers.into_values());
}
