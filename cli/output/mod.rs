//! What the commands print. Reports go to standard output, and everything else to standard error.

pub mod explanation;
pub mod files;
pub mod history;
pub mod prediction;
pub mod progress;
pub mod summary;
pub mod tables;
pub mod text;

use std::{
    fs::File,
    io::{self, BufWriter, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use console::style;
use serde::Serialize;

/// Where JSON goes, besides the summary.
pub struct Destination(Option<PathBuf>);

impl Destination {
    /// Fails now, rather than after an hour of runs.
    pub fn check(json: Option<PathBuf>) -> Result<Self> {
        if let Some(path) = json.as_deref().filter(|path| *path != Path::new("-")) {
            let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
            ensure!(folder.is_dir(), "cannot write {}: its folder does not exist. Create that first", path.display());
            ensure!(!path.is_dir(), "cannot write {}: it is a folder. Give the name of a file", path.display());
        }
        Ok(Self(json))
    }

    pub fn deliver(&self, summary: &str, errors: &[String], report: &impl Serialize) -> Result<()> {
        let to_standard_output = self.0.as_deref() == Some(Path::new("-"));
        summarise(summary, errors, to_standard_output)?;
        match &self.0 {
            Some(_) if to_standard_output => unless_closed(write_json(io::stdout().lock(), report)),
            Some(path) => File::create(path)
                .and_then(|file| write_json(file, report))
                .with_context(|| format!("cannot write {}", path.display())),
            None => Ok(()),
        }
    }
}

/// On standard error, if a report is to have standard output.
pub fn summarise(summary: &str, errors: &[String], is_output_taken: bool) -> Result<()> {
    if is_output_taken {
        summary.lines().for_each(say);
    } else {
        print(summary)?;
    }
    errors.iter().for_each(|error| complain(error));
    Ok(())
}

/// The fields of `head`, and then the tests.
#[derive(Serialize)]
pub struct WithTests<T> {
    #[serde(flatten)]
    pub head: serde_json::Value,
    pub tests: Vec<T>,
}

pub fn write_json(out: impl Write, report: &impl Serialize) -> io::Result<()> {
    let mut out = BufWriter::new(out);
    serde_json::to_writer_pretty(&mut out, report)?;
    writeln!(out)?;
    out.flush()
}

pub fn print(text: &str) -> Result<()> {
    unless_closed(io::stdout().write_all(text.as_bytes()))
}

fn unless_closed(written: io::Result<()>) -> Result<()> {
    unless_reader_left(written.context("cannot write to standard output"))
}

/// A reader such as `head` may leave early.
pub fn unless_reader_left(written: Result<()>) -> Result<()> {
    let has_left = |error: &anyhow::Error| {
        error.downcast_ref().is_some_and(|error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe)
    };
    written.or_else(|error| if has_left(&error) { Ok(()) } else { Err(error) })
}

pub fn say(line: &str) {
    let line = if console::colors_enabled_stderr() { line.into() } else { console::strip_ansi_codes(line) };
    // With standard error gone, there is nowhere to say so.
    writeln!(io::stderr(), "{line}").ok();
}

pub fn remark(note: &str) {
    say(&text::note(note));
}

pub fn complain(error: &str) {
    say(&format!("{} {}", style("error:").red().bold().for_stderr(), text::indented(error, 2)));
}
