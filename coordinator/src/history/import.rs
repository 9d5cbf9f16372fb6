//! Stores a call's reports in batches, and tells what is then known of their tests.

use flakesift_proto::v1;
use flakesift_reports::{Outcome, junit::Report};

use super::{Pager, Sink, files::Files, provenance};
use crate::{
    error::{Error, check_name},
    store::{Import, Store},
};

/// Reports wait in memory until they have about this much, since each write waits for the disk.
const BATCH_BYTES: usize = 64 << 20;
const BYTES_PER_ATTEMPT: usize = 200;

fn weight(report: &Report) -> usize {
    let of_outcome = |outcome: &Outcome| if let Outcome::Failed { message, .. } = outcome { message.len() } else { 0 };
    let attempts = report.tests.iter().flat_map(|test| &test.attempts);
    let names: usize = report.tests.iter().map(|test| test.id.len() + test.file.len()).sum();
    BYTES_PER_ATTEMPT + names + attempts.map(|attempt| BYTES_PER_ATTEMPT + of_outcome(&attempt.outcome)).sum::<usize>()
}

pub fn import(
    store: &Store,
    request: v1::ImportRequest,
    chunks: impl Iterator<Item = Result<v1::ReportChunk, Error>>,
    send: Sink<v1::ImportResponse>,
) -> Result<(), Error> {
    let v1::ImportRequest { unix_millis, worker, commit_is_guessed, all_tests, .. } = request;
    check_name("a worker", &worker)?;
    let provenance = provenance(request.provenance, "")?;
    let mut import = Import { provenance, unix_millis, worker, commit_is_guessed, ..Import::default() };
    let mut files = Files::new(chunks);
    loop {
        let (mut reports, mut positions, mut bytes) = (Vec::new(), Vec::new(), 0);
        while bytes < BATCH_BYTES
            && let Some(report) = files.next_report()?
        {
            bytes += weight(&report);
            reports.push(report);
            positions.push(files.described.len() - 1);
        }
        if reports.is_empty() {
            break;
        }
        import.failed_run = files.failed_run.take();
        let duplicates = store.import(&mut import, reports)?;
        positions.into_iter().zip(duplicates).for_each(|(at, duplicate)| files.described[at].duplicate = duplicate);
    }
    let number = import.batch.unwrap_or(0);
    Pager::new(&mut |files| v1::ImportResponse { files, tests: Vec::new(), import: number }, send)
        .send_all(files.described)?;

    let (mut reader, own) =
        (store.history(&import.provenance.project)?, import.provenance.revision.unwrap_or_default());
    reader.recordings.retain(|recorded| {
        let is_same_code =
            (&recorded.revision.commit, &recorded.revision.uncommitted) == (&own.commit, &own.uncommitted);
        import.recordings.contains(&recorded.id) || (recorded.job.is_none() && is_same_code && !own.commit.is_empty())
    });
    let tests: Vec<u32> = (0..).zip(import.tests).filter(|(_, is_in)| *is_in).map(|(test, _)| test).collect();
    let page = &mut |tests| v1::ImportResponse { tests, ..v1::ImportResponse::default() };
    let mut pages = Pager::new(page, send);
    reader.each(&tests, (!all_tests).then_some(u32::MAX), |_, history| {
        v1::ImportedTest::of(&history).map_or(Ok(()), |test| pages.add(test))
    })?;
    pages.flush()
}
