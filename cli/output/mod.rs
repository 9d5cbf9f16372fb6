//! What the commands print. Reports go to standard output, and everything else to standard error.
//!
//! Reports and answers go in, and text comes out. Nothing here starts a job or decides an exit status.

pub mod annotations;
pub mod explanation;
pub mod files;
pub mod history;
pub mod prediction;
pub mod progress;
pub mod summary;
pub mod tables;
pub mod test_run;
pub mod text;
pub mod verification;

use std::io::{self, BufWriter, Write};

use anyhow::{Context, Result};
use console::style;
use serde::Serialize;

pub use self::files::Destination;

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
