//! Reads users' files, in the encodings that editors, shells and spreadsheets save them in.

pub mod order;
pub mod reports;
pub mod traces;

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use anyhow::{Context, Result, ensure};
use flakesift_reports::text;

/// For files that are read whole.
const MOST_BYTES: u64 = 256 << 20;

/// A file, or standard input for `-`.
pub fn open_bytes(path: &Path) -> io::Result<Box<dyn Read + Send>> {
    Ok(if path == Path::new("-") { Box::new(io::stdin()) } else { Box::new(File::open(path)?) })
}

/// Without a byte-order mark, and with UTF-16 turned into UTF-8. Other bytes are left for [`text::decode`].
pub fn open(path: &Path) -> Result<impl Read + use<>> {
    open_bytes(path).and_then(text::unicode).with_context(|| format!("cannot read {}", path.display()))
}

pub fn read_text(path: &Path) -> Result<String> {
    let is_small = path.metadata().map_or(0, |found| found.len()) <= MOST_BYTES;
    ensure!(is_small, "{} is larger than the limit of {} MiB", path.display(), MOST_BYTES >> 20);
    let text = open_bytes(path).and_then(|source| text::read_whole(source, MOST_BYTES));
    text.with_context(|| format!("cannot read {}", path.display()))
}
