//! Reads users' files: orders, reports, traces and plain text.
//!
//! A path goes in, and parsed values or an error that names the file come out. Nothing here writes.

pub mod order;
pub mod reports;
pub mod traces;

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use anyhow::{Context, Result, ensure};
use flakesift_reports::text::Text;

/// For files that are read whole.
const MOST_BYTES: u64 = 256 << 20;

/// A file, or standard input for `-`.
pub fn open_bytes(path: &Path) -> io::Result<Box<dyn Read + Send>> {
    Ok(if path == Path::new("-") { Box::new(io::stdin()) } else { Box::new(File::open(path)?) })
}

pub fn open(path: &Path) -> Result<Box<dyn Read + Send>> {
    open_bytes(path).with_context(|| format!("cannot read {}", path.display()))
}

fn open_text(path: &Path) -> Result<Text<Box<dyn Read + Send>>> {
    let is_small = path.metadata().map_or(0, |found| found.len()) <= MOST_BYTES;
    ensure!(is_small, "{} is larger than the limit of {} MiB", path.display(), MOST_BYTES >> 20);
    open(path).map(Text::new)
}

/// For a file of settings or names, in which a stray byte is an error.
pub fn read_text(path: &Path) -> Result<String> {
    open_text(path)?.whole_and_exact(MOST_BYTES).with_context(|| format!("cannot read {}", path.display()))
}
