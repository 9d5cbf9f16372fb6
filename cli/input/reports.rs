//! Finds the report files that a user's words name, and streams them.

use std::{
    collections::HashSet,
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
};

use anyhow::{Context, Result, ensure};
use flakesift_proto::v1::{ImportedFile, ReportChunk};
use flakesift_reports::junit::MOST_BYTES;
use tempfile::TempPath;
use tokio::sync::mpsc;
use tokio_stream::{Stream, wrappers::ReceiverStream};
use walkdir::{DirEntry, WalkDir};

const MESSAGE_BYTES: usize = 512 << 10;

#[derive(Default)]
pub struct Reports {
    /// Each with its name for the user.
    files: Arc<Vec<(String, PathBuf)>>,
    /// Those that a folder or a glob gave, which need not be reports.
    found: HashSet<String>,
    /// Copies of what can be read only once.
    copies: Vec<TempPath>,
    unreadable: Arc<Mutex<Vec<ImportedFile>>>,
    /// Playwright's, which were named or found beside the reports.
    pub traces: Vec<PathBuf>,
}

impl Reports {
    pub fn named(words: &[PathBuf]) -> Result<Self> {
        let (mut reports, mut files, mut seen) = (Self::default(), Vec::new(), HashSet::new());
        for word in words {
            let name = word.display().to_string();
            if word.is_file() {
                files.push((name, word.clone()));
            } else if !word.is_dir() && (word.exists() || name == "-") {
                let copy = copy_of(word).with_context(|| format!("cannot read {name}"))?;
                files.push((name, copy.to_path_buf()));
                reports.copies.push(copy);
            } else {
                for path in expand(word)? {
                    reports.found.insert(path.display().to_string());
                    files.push((path.display().to_string(), path));
                }
            }
        }
        files.retain(|(_, path)| seen.insert(path.clone()));
        let is_zip = |(_, path): &mut (String, PathBuf)| {
            path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("zip"))
        };
        let traces = files.extract_if(.., is_zip).map(|(_, path)| path).collect();
        Ok(Self { files: files.into(), traces, ..reports })
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.files.iter().map(|(_, path)| &**path)
    }

    /// Adds a report that stands for `file`.
    pub fn add_text(&mut self, file: &Path, report: &str) -> Result<()> {
        let copy = tempfile::NamedTempFile::new()?.into_temp_path();
        std::fs::write(&copy, report)?;
        Arc::make_mut(&mut self.files).push((file.display().to_string(), copy.to_path_buf()));
        self.copies.push(copy);
        Ok(())
    }

    pub fn refuse(&self, file: &Path, error: &anyhow::Error) {
        let file =
            ImportedFile { name: file.display().to_string(), error: error.to_string(), ..ImportedFile::default() };
        self.unreadable.lock().unwrap_or_else(PoisonError::into_inner).push(file);
    }

    /// The chunks of one message at a time. It needs a runtime.
    pub fn chunks(&self) -> impl Stream<Item = Vec<ReportChunk>> + use<> {
        let ((sender, receiver), files, unreadable) = (mpsc::channel(4), self.files.clone(), self.unreadable.clone());
        tokio::task::spawn_blocking(move || {
            let mut message = Message { chunks: Vec::new(), bytes: 0, sender };
            for (name, path) in files.iter() {
                if let Err(error) = message.add_file(name, path) {
                    let file = ImportedFile { name: name.clone(), error: error.to_string(), ..ImportedFile::default() };
                    unreadable.lock().unwrap_or_else(PoisonError::into_inner).push(file);
                }
            }
            message.send().ok();
        });
        ReceiverStream::new(receiver)
    }

    /// What the coordinator says of the files, with those that could not be sent, and without XML of other kinds.
    pub fn account(&self, mut files: Vec<ImportedFile>) -> Result<Vec<ImportedFile>> {
        let unreadable = std::mem::take(&mut *self.unreadable.lock().unwrap_or_else(PoisonError::into_inner));
        let unsent: HashSet<&str> = unreadable.iter().map(|file| &*file.name).collect();
        files.retain(|file| !(unsent.contains(&*file.name) || (file.not_junit && self.found.contains(&file.name))));
        files.extend(unreadable);
        ensure!(
            !files.is_empty(),
            "none of the files is a JUnit XML report. Have the test framework write that format"
        );
        Ok(files)
    }
}

fn copy_of(stream: &Path) -> io::Result<TempPath> {
    let mut copy = tempfile::NamedTempFile::new()?;
    io::copy(&mut super::open_bytes(stream)?.take(MOST_BYTES + 1), &mut copy)?;
    Ok(copy.into_temp_path())
}

/// The XML files and the traces in a folder, or what a glob matches.
fn expand(word: &Path) -> Result<Vec<PathBuf>> {
    let name = word.to_string_lossy();
    let matched: Vec<PathBuf> = match word.is_dir() {
        true => vec![word.to_owned()],
        false => glob::glob(&name).into_iter().flatten().collect::<Result<_, _>>()?,
    };
    ensure!(!matched.is_empty(), "there is no file {name}. Check where the tests write their reports");
    let is_searched =
        |entry: &DirEntry| entry.depth() == 0 || [".git", "node_modules"].iter().all(|name| entry.file_name() != *name);
    let mut files = Vec::new();
    for entry in
        matched.iter().flat_map(|path| WalkDir::new(path).sort_by_file_name().into_iter().filter_entry(is_searched))
    {
        let entry = entry.with_context(|| format!("cannot search {name}"))?;
        let is_xml = entry.path().extension().is_some_and(|ending| ending.eq_ignore_ascii_case("xml"));
        let is_trace = entry.file_name().to_str().is_some_and(flakesift_reports::trace::is_file_name);
        files.extend((entry.path().is_file() && (is_xml || is_trace || entry.depth() == 0)).then(|| entry.into_path()));
    }
    ensure!(!files.is_empty(), "there is no XML file in {name}. Check where the tests write their reports");
    Ok(files)
}

struct Message {
    chunks: Vec<ReportChunk>,
    bytes: usize,
    sender: mpsc::Sender<Vec<ReportChunk>>,
}

impl Message {
    fn add_file(&mut self, name: &str, path: &Path) -> io::Result<()> {
        let (mut file, mut name) = (File::open(path)?, name.to_owned());
        let length = file.metadata()?.len();
        if length > MOST_BYTES {
            return Err(io::Error::other(format!(
                "it is larger than the limit of {} MiB. Split the report",
                MOST_BYTES >> 20
            )));
        }
        loop {
            let mut data = Vec::with_capacity(MESSAGE_BYTES.min(length as usize + 1));
            let is_last = file.by_ref().take(MESSAGE_BYTES as u64).read_to_end(&mut data)? < MESSAGE_BYTES;
            self.bytes += name.len() + data.len();
            self.chunks.push(ReportChunk { name: std::mem::take(&mut name), data: data.into(), run: None });
            if self.bytes >= MESSAGE_BYTES {
                self.send()?;
            }
            if is_last {
                return Ok(());
            }
        }
    }

    fn send(&mut self) -> io::Result<()> {
        self.bytes = 0;
        self.sender.blocking_send(std::mem::take(&mut self.chunks)).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }
}
