//! Copies recordings from another store, which has other numbers for its projects, tests and jobs.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use flakesift_proto::v1;
use prost::Message;
use redb::{ReadTransaction, ReadableTable, WriteTransaction};

use super::{
    BLOCK, FAILED_RUNS, FAILURES, FailedRun, NAMES, Name, Names, OUTCOMES, OWNERS, PROJECTS, RECORDINGS, ReportKey,
    SOURCES, key, keys_of, owners, projects,
    records::{BlockRecord, FindingRecord, LayerRecord, OtherRecord, RecheckRecord, RecordingRecord, SourceRecord},
    writing::Writer,
};
use crate::store::{Fallible, JOBS, JobId, number_job};

/// Copies the recordings of `jobs`, and those that are new of imported reports and of expired jobs. Those jobs are
/// added to `jobs`. Says how many reports there were.
pub(in crate::store) fn merge(
    read: &ReadTransaction,
    write: &WriteTransaction,
    jobs: &mut BTreeMap<JobId, JobId>,
) -> Fallible<usize> {
    let mut reports = 0;
    for (number, project) in projects(&read.open_table(PROJECTS)?)? {
        let provenance = v1::Provenance { project: project.name, project_url: project.url, ..Default::default() };
        let names = Names::read(&read.open_table(NAMES)?, number, "")?;
        let mut writer = Writer::open(write, &provenance)?;
        let numbers = renumber(&names, &mut writer.names);
        if let Some(theirs) = owners::read(&read.open_table(OWNERS)?, number)? {
            owners::offer(write, writer.project, &theirs)?;
        }
        writer.names.write(write, writer.project)?;
        let (copier, mut batches) = (Copier { read, write, writer, project: number, numbers }, HashMap::new());
        let own_jobs = copier.own_jobs()?;
        for entry in read.open_table(RECORDINGS)?.range(keys_of(number))? {
            let (key, bytes) = entry?;
            let (there, record) = (key.value() as u64, RecordingRecord::decode(bytes.value())?);
            let (here, job, blocks) = match record.job.map(JobId) {
                Some(job) if !jobs.contains_key(&job) && read.open_table(JOBS)?.get(job.0)?.is_some() => continue,
                Some(job) => {
                    let blocks = copier.blocks(there, None)?;
                    let known = copier.same_job(own_jobs.get(&record.unix_millis).map_or(&[], |all| all), &blocks)?;
                    if known.is_some_and(|known| jobs.get(&job) != Some(&known)) {
                        continue;
                    }
                    let here = jobs.get(&job).map_or_else(|| number_job(write, ""), |here| Ok(*here))?;
                    jobs.insert(job, here);
                    (copier.writer.empty_recording_for(here)?, Some(here.0), blocks)
                }
                None => {
                    let (here, commit) =
                        (copier.writer.next_recording()?, record.revision.clone().unwrap_or_default().commit);
                    let new = copier.copy_keys(ReportKey::at_commit(&provenance.project, &commit), there, here)?;
                    if new.is_empty() {
                        continue;
                    }
                    reports += new.len();
                    if let Some(failed) = FailedRun::read(&read.open_table(FAILED_RUNS)?, key.value())? {
                        failed.write(write, copier.writer.project, here)?;
                    }
                    let blocks = copier.blocks(there, Some(&new))?;
                    for time in times(blocks.values()) {
                        copier.copy_keys(ReportKey::starting_with(time.into()), there, here)?;
                    }
                    (here, None, blocks)
                }
            };
            let batch = *batches.entry(record.batch).or_insert(here);
            copier.add(here, &RecordingRecord { job, batch, ..record }, &blocks)?;
        }
    }
    Ok(reports)
}

/// The number `here` of each test of `there`. If its two names give two numbers, that of the runner's name counts.
fn renumber(there: &Names, here: &mut Names) -> Vec<u32> {
    let mut numbers = vec![0; there.count() as usize];
    let kinds: [fn(Name) -> Name; 2] = [|name| Name { id: "", ..name }, |name| Name { id: name.id, ..Name::default() }];
    for kind in kinds {
        let named = (0..there.count()).map(|number| (number as usize, kind(there.get(number))));
        let (tests, names): (Vec<_>, Vec<_>) = named.filter(|(_, name)| !name.shown().is_empty()).unzip();
        tests.into_iter().zip(here.number(&names)).for_each(|(test, number)| numbers[test] = number);
    }
    numbers
}

fn times<'a>(blocks: impl Iterator<Item = &'a BlockRecord>) -> BTreeSet<u64> {
    blocks.flat_map(|block| &block.layers).map(|layer| layer.unix_millis).collect()
}

/// Copies one project.
struct Copier<'a> {
    read: &'a ReadTransaction,
    write: &'a WriteTransaction,
    writer: Writer<'a>,
    /// In the other store.
    project: u32,
    numbers: Vec<u32>,
}

impl Copier<'_> {
    /// The recordings of this store's jobs with those jobs, by when they began.
    fn own_jobs(&self) -> Fallible<HashMap<u64, Vec<(u64, JobId)>>> {
        let mut own = HashMap::<_, Vec<_>>::new();
        for entry in self.write.open_table(RECORDINGS)?.range(keys_of(self.writer.project))? {
            let (key, bytes) = entry?;
            let RecordingRecord { unix_millis, job, .. } = RecordingRecord::decode(bytes.value())?;
            own.entry(unix_millis).or_default().extend(job.map(|job| (key.value() as u64, JobId(job))));
        }
        Ok(own)
    }

    /// Which of the `candidates` the `blocks` are of. Once a job has expired, only the times of its runs tell.
    fn same_job(&self, candidates: &[(u64, JobId)], blocks: &BTreeMap<u32, BlockRecord>) -> Fallible<Option<JobId>> {
        let (table, theirs) = (self.write.open_table(OUTCOMES)?, times(blocks.values()));
        for &(recording, job) in candidates {
            let mut own = Vec::new();
            for &block in blocks.keys() {
                let bytes = table.get(key(self.writer.project, block, recording))?;
                own.extend(bytes.map(|bytes| BlockRecord::decode(bytes.value())).transpose()?);
            }
            let own = times(own.iter());
            if !own.is_empty() && (own.is_subset(&theirs) || own.is_superset(&theirs)) {
                return Ok(Some(job));
            }
        }
        Ok(None)
    }

    /// Of the keys in `range`, those that name a report of the recording `there`. It gives the reports that are new.
    fn copy_keys(&self, range: std::ops::RangeInclusive<u128>, there: u64, here: u64) -> Fallible<BTreeSet<u32>> {
        let (mut sources, recordings) = (self.write.open_table(SOURCES)?, self.write.open_table(RECORDINGS)?);
        let mut new = BTreeSet::new();
        for entry in self.read.open_table(SOURCES)?.range(range)? {
            let (source, bytes) = entry?;
            let SourceRecord { recording, report } = SourceRecord::decode(bytes.value())?;
            if recording != there {
                continue;
            }
            let known = sources.get(source.value())?.map(|bytes| SourceRecord::decode(bytes.value())).transpose()?;
            let kept = known.map(|known| recordings.get(key(self.writer.project, 0, known.recording))).transpose()?;
            if kept.flatten().is_none() {
                sources.insert(source.value(), &*SourceRecord { recording: here, report }.encode_to_vec())?;
                new.insert(report);
            }
        }
        Ok(new)
    }

    /// The outcomes of a recording, or of some of its `reports`, by the blocks of this store.
    fn blocks(&self, recording: u64, reports: Option<&BTreeSet<u32>>) -> Fallible<BTreeMap<u32, BlockRecord>> {
        let (table, mut blocks) = (self.read.open_table(OUTCOMES)?, BTreeMap::<u32, BlockRecord>::new());
        for (block, numbers) in (0..).zip(self.numbers.chunks(BLOCK as usize)) {
            let Some(bytes) = table.get(key(self.project, block, recording))? else { continue };
            let BlockRecord { layers, findings, rechecks } = BlockRecord::decode(bytes.value())?;
            let place = |test: u32| {
                numbers.get(test as usize).map(|own| (own / BLOCK, own % BLOCK)).ok_or("a test has no name")
            };
            for layer in layers.into_iter().filter(|layer| reports.is_none_or(|new| new.contains(&layer.report))) {
                let empty =
                    LayerRecord { passed: Vec::new(), others: Vec::new(), worker: layer.worker.clone(), ..layer };
                let mut parts = BTreeMap::new();
                for test in (0..BLOCK).filter(|&test| layer.has_passed(test)) {
                    let (block, test) = place(test)?;
                    parts.entry(block).or_insert_with(|| empty.clone()).add_pass(test);
                }
                for other in layer.others {
                    let (block, test) = place(other.test)?;
                    parts.entry(block).or_insert_with(|| empty.clone()).others.push(OtherRecord { test, ..other });
                }
                parts.into_iter().for_each(|(block, part)| blocks.entry(block).or_default().layers.push(part));
            }
            for finding in findings {
                let (block, test) = place(finding.test)?;
                blocks.entry(block).or_default().findings.push(FindingRecord { test, ..finding });
            }
            for recheck in rechecks {
                let (block, test) = place(recheck.test)?;
                blocks.entry(block).or_default().rechecks.push(RecheckRecord { test, ..recheck });
            }
        }
        Ok(blocks)
    }

    fn add(&self, id: u64, record: &RecordingRecord, blocks: &BTreeMap<u32, BlockRecord>) -> Fallible<()> {
        let (failures, mut copied) = (self.read.open_table(FAILURES)?, self.write.open_table(FAILURES)?);
        let others = blocks.values().flat_map(|block| &block.layers).flat_map(|layer| &layer.others);
        for failure in others.filter_map(|other| other.failure[..].try_into().ok().map(u128::from_le_bytes)) {
            if let Some(bytes) = failures.get(failure)? {
                copied.insert(failure, bytes.value())?;
            }
        }
        self.writer.insert(id, record, blocks)
    }
}
