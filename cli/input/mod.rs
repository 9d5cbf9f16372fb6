//! Reads users' files, in the encodings that editors, shells and spreadsheets save them in.

pub mod matrix;
pub mod order;

use std::{
    borrow::Cow,
    fs::File,
    io::{self, BufRead, BufReader, Read},
    path::Path,
};

use anyhow::{Context, Result, ensure};
use encoding_rs::{UTF_16BE, UTF_16LE, WINDOWS_1252};
use encoding_rs_io::DecodeReaderBytesBuilder;

/// For files that are read whole.
const MOST_BYTES: u64 = 256 << 20;

/// Without a byte-order mark, and with UTF-16 turned into UTF-8. Other bytes are left for [`decode`].
pub fn open(path: &Path) -> Result<Box<dyn Read>> {
    let open = || -> io::Result<Box<dyn Read>> {
        let source: Box<dyn Read> =
            if path == Path::new("-") { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
        let mut source = BufReader::new(source);
        let unmarked = match source.fill_buf()? {
            [1..=127, 0, 1..=127, 0, ..] => Some(UTF_16LE),
            [0, 1..=127, 0, 1..=127, ..] => Some(UTF_16BE),
            _ => None,
        };
        Ok(Box::new(
            DecodeReaderBytesBuilder::new().encoding(unmarked).utf8_passthru(true).strip_bom(true).build(source),
        ))
    };
    open().with_context(|| format!("cannot read {}", path.display()))
}

/// UTF-8, or else what Windows saves.
pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    std::str::from_utf8(bytes).map_or_else(|_| WINDOWS_1252.decode_without_bom_handling(bytes).0, Cow::Borrowed)
}

pub fn read_text(path: &Path) -> Result<String> {
    let too_large = || format!("{} is larger than the limit of {} MiB", path.display(), MOST_BYTES >> 20);
    ensure!(path.metadata().map_or(0, |found| found.len()) <= MOST_BYTES, too_large());
    let mut bytes = Vec::new();
    open(path)?
        .take(MOST_BYTES + 1)
        .read_to_end(&mut bytes)
        .with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(bytes.len() as u64 <= MOST_BYTES, too_large());
    Ok(decode(&bytes).replace("\r\n", "\n").replace('\r', "\n"))
}
