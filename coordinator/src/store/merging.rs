//! Adds another store's jobs and history to this one. What both have is kept once.

use std::{
    collections::{BTreeMap, HashMap},
    path::Path,
};

use flakesift_core::report::{Overview, Report, TestReport};
use prost::Message;
use redb::{ReadTransaction, ReadableTable, WriteTransaction};

use super::{
    BY_JOB, BY_PART, Fallible, JOBS, JobId, Store, StoreError, history, number_job, part, parts,
    records::JobRecord,
    upkeep::{copy_if_there, remove_jobs},
    write_report,
};

/// What one store has added to another.
#[derive(Debug, Default)]
pub struct Merged {
    /// Their numbers there, and here.
    pub jobs: BTreeMap<JobId, JobId>,
    /// Imported ones.
    pub reports: usize,
    /// Jobs that are running or were killed, by their numbers there.
    pub unended: Vec<JobId>,
}

/// What tells a job from all others, in any store: when it began, and its seed.
type Identity = (u64, u64);

impl Store {
    /// All of it, or nothing. A job that both have is replaced if it has been resumed there since.
    pub fn merge(&self, source: &Self) -> Result<Merged, StoreError> {
        let own: HashMap<_, _> =
            self.identified_jobs()?.into_iter().map(|(identity, id, job)| (identity, (id, job))).collect();
        let (mut merged, mut added, mut claims) = (Merged::default(), Vec::new(), Vec::new());
        for (identity, id, job) in source.identified_jobs()? {
            match own.get(&identity) {
                Some((_, known)) if known.ended_unix_millis >= job.ended_unix_millis => {}
                _ if job.ended_unix_millis.is_none() => merged.unended.push(id),
                known => {
                    let replaced = known.map(|(id, _)| *id);
                    claims.push(replaced.map(|id| self.claim(id)).transpose()?);
                    added.push((id, job, replaced));
                }
            }
        }
        source.database.read(|read| {
            Ok(self.database.write(|write| {
                for (there, job, replaced) in added {
                    let here = replaced.map_or_else(|| number_job(write, ""), Ok)?;
                    copy_job(read, write, job, (there, here))?;
                    self.copy_files_of(source, write, (there, here))?;
                    merged.jobs.insert(there, here);
                }
                merged.reports = history::merge(read, write, &mut merged.jobs)?;
                Ok(merged)
            }))
        })?
    }

    fn identified_jobs(&self) -> Result<Vec<(Identity, JobId, JobRecord)>, StoreError> {
        let began = |record: &JobRecord| record.job.as_ref().map_or(0, |job| job.create_unix_millis);
        let identify = |(id, record)| Ok(((began(&record), self.spec(id)?.seed), id, record));
        self.records(|_| true)?.into_iter().map(identify).collect()
    }

    /// The names of a job's replay files and traces start with its number, so its report changes with them.
    fn copy_files_of(&self, source: &Self, write: &WriteTransaction, (there, here): (JobId, JobId)) -> Fallible<()> {
        let Some(mut report): Option<Report> = source.report(there)? else { return Ok(()) };
        let mut overview = source.overview(there)?.unwrap_or_else(|| Overview::of(&report));
        let (folder, project) = (std::path::absolute(self.replay_folder())?, source.job(there)?.project_dir);
        let name_of = |file: &str| Path::new(file).file_name().unwrap_or_default().to_string_lossy().into_owned();
        let path_here = |file: &str| folder.join(name_of(file).replacen(&format!("{there}-"), &format!("{here}-"), 1));
        let for_user = |file: &str| {
            let path = path_here(file);
            path.strip_prefix(&project).unwrap_or(&path).to_string_lossy().into_owned()
        };
        let command = |file: &str| shlex::try_join(["flakesift", "replay", file]).unwrap_or_default();
        let rename = |test: &mut TestReport| test.rename_files(for_user, command);
        let files: Vec<String> = report.tests.iter_mut().flat_map(rename).collect();
        for file in &files {
            copy_if_there(&source.replay_folder().join(name_of(file)), &path_here(file))?;
        }
        overview.rows.iter_mut().for_each(|row| drop(rename(&mut row.test)));
        if files.is_empty() { Ok(()) } else { write_report(write, here, &report, overview) }
    }
}

fn copy_job(
    read: &ReadTransaction,
    write: &WriteTransaction,
    mut record: JobRecord,
    (there, here): (JobId, JobId),
) -> Fallible<()> {
    remove_jobs(write, &[here])?;
    for table in BY_JOB {
        if let Some(bytes) = read.open_table(table)?.get(there.0)? {
            write.open_table(table)?.insert(here.0, bytes.value())?;
        }
    }
    for table in BY_PART {
        let mut copy = write.open_table(table)?;
        for (serial, entry) in read.open_table(table)?.range(parts(there))?.enumerate() {
            copy.insert(part(here, serial), entry?.1.value())?;
        }
    }
    record.job.get_or_insert_default().id = here.to_string();
    record.idempotency_key.clear();
    write.open_table(JOBS)?.insert(here.0, &*record.encode_to_vec())?;
    Ok(())
}
