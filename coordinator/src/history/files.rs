//! Reads reports from a stream of chunks, one file after another.

use std::io::{self, Read};

use flakesift_core::suite::MAX_TESTS;
use flakesift_proto::v1;
use flakesift_reports::junit::{self, Report};
use prost::{
    Message,
    bytes::{Buf, Bytes},
};

use super::heard;
use crate::{
    error::{Error, invalid},
    store::FailedRun,
};

const MOST_FILES: usize = 1_000_000;
const LONGEST_FILE_NAME: usize = 4096;
/// Of all files together. Later ones keep only their first problem.
const MOST_PROBLEMS: usize = 10_000;

pub struct Files<Chunks> {
    chunks: Chunks,
    data: Bytes,
    /// The start of the next file, or why the stream broke.
    upcoming: Option<Result<v1::ReportChunk, Error>>,
    /// One for each file so far.
    pub described: Vec<v1::ImportedFile>,
    problems: usize,
    /// Of the latest file, if that is a run which flakesift has listened to.
    pub failed_run: Option<FailedRun>,
}

impl<Chunks: Iterator<Item = Result<v1::ReportChunk, Error>>> Files<Chunks> {
    pub fn new(mut chunks: Chunks) -> Self {
        Self {
            upcoming: chunks.next(),
            chunks,
            data: Bytes::new(),
            described: Vec::new(),
            problems: 0,
            failed_run: None,
        }
    }

    /// The next that can be read. It is the last of [`Self::described`].
    pub fn next_report(&mut self) -> Result<Option<Report>, Error> {
        while let Some(v1::ReportChunk { mut name, data, run }) = self.upcoming.take().transpose()? {
            if self.described.len() == MOST_FILES {
                return Err(invalid(format!("there are more than {MOST_FILES} files. Give them in several commands")));
            }
            name.truncate(name.floor_char_boundary(LONGEST_FILE_NAME));
            if let Some(run) = run {
                return self.read_run(name, run).map(Some);
            }
            self.data = data;
            let report = junit::read(&mut *self);
            while self.refill() {
                self.data.clear();
            }
            // A file is whole only if the stream has gone on, or has ended well.
            if let Some(Err(error)) = self.upcoming.take_if(|upcoming| upcoming.is_err()) {
                return Err(error);
            }
            let mut file = v1::ImportedFile { name, ..v1::ImportedFile::default() };
            match report {
                Ok(mut report) => {
                    report.problems.truncate(MOST_PROBLEMS.saturating_sub(self.problems).max(1));
                    self.problems += report.problems.len();
                    (file.tests, file.problems) = (report.tests.len() as u32, std::mem::take(&mut report.problems));
                    self.described.push(file);
                    return Ok(Some(report));
                }
                Err(error) => {
                    (file.not_junit, file.error) = (matches!(error, junit::InvalidXml::Foreign), error.to_string());
                    self.described.push(file);
                }
            }
        }
        Ok(None)
    }

    /// It takes the rest of the stream, since the ids of a runner and the names of reports cannot be mixed.
    fn read_run(&mut self, name: String, mut run: v1::TestRun) -> Result<Report, Error> {
        let (mut bytes, alone) = (0, || invalid("a run must be the only report of its call"));
        self.described.is_empty().then_some(()).ok_or_else(alone)?;
        for chunk in &mut self.chunks {
            let more =
                Some(chunk?).filter(|chunk| chunk.name.is_empty()).and_then(|chunk| chunk.run).ok_or_else(alone)?;
            bytes += more.encoded_len() as u64;
            run.tests.extend(more.tests);
            if bytes > junit::MOST_BYTES || run.tests.len() > MAX_TESTS {
                return Err(invalid(format!("a run has at most {MAX_TESTS} tests and 1 GiB. Split it into shards")));
            }
        }
        self.described.push(v1::ImportedFile { name, tests: run.tests.len() as u32, ..Default::default() });
        let report = heard::report_of(&run)?;
        self.failed_run = FailedRun::of(&run);
        Ok(report)
    }

    /// Says whether the present file has more.
    fn refill(&mut self) -> bool {
        while self.data.is_empty() && self.upcoming.is_none() {
            match self.chunks.next() {
                Some(Ok(chunk)) if chunk.name.is_empty() => self.data = chunk.data,
                None => break,
                upcoming => self.upcoming = upcoming,
            }
        }
        !self.data.is_empty()
    }
}

impl<Chunks: Iterator<Item = Result<v1::ReportChunk, Error>>> Read for Files<Chunks> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.refill();
        (&mut self.data).reader().read(buffer)
    }
}
