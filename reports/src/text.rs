//! Reads text in the encodings that editors, shells and tools save it in.

use std::io::{self, BufRead, Cursor, Read};

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};
use encoding_rs_io::DecodeReaderBytesBuilder;

const CHUNK_BYTES: u64 = 64 << 10;
/// Enough for the declaration of an XML file.
const SNIFFED_BYTES: u64 = 200;

/// Without a byte-order mark, and with UTF-16 or a declared encoding turned into UTF-8. Other bytes stay as they are.
pub fn unicode(mut source: impl Read) -> io::Result<impl Read> {
    let mut start = Vec::new();
    source.by_ref().take(SNIFFED_BYTES).read_to_end(&mut start)?;
    let unmarked = match start[..] {
        [1..=127, 0, 1..=127, 0, ..] => Some(UTF_16LE),
        [0, 1..=127, 0, 1..=127, ..] => Some(UTF_16BE),
        _ => declared_encoding(&start),
    };
    let source = Cursor::new(start).chain(source);
    Ok(DecodeReaderBytesBuilder::new().encoding(unmarked).utf8_passthru(true).strip_bom(true).build(source))
}

/// Nothing for the encodings that the bytes show anyway, since a file keeps its declaration when it is converted.
fn declared_encoding(start: &[u8]) -> Option<&'static Encoding> {
    let start = String::from_utf8_lossy(start);
    let label = start.strip_prefix("<?xml")?.split("?>").next()?.split_once("encoding")?.1.split(['"', '\'']).nth(1)?;
    Encoding::for_label_no_replacement(label.as_bytes())
        .filter(|&found| ![UTF_8, UTF_16LE, UTF_16BE, WINDOWS_1252].contains(&found))
}

/// As UTF-8 whose lines end in `\n`.
pub fn read_whole(source: impl Read, most_bytes: u64) -> io::Result<String> {
    let (mut text, mut whole) = (Text::new(unicode(source)?), String::new());
    text.allow(most_bytes);
    text.read_to_string(&mut whole)?;
    Ok(whole)
}

/// UTF-8 whose lines end in `\n`. A byte that is not UTF-8 is taken for what Windows saves.
pub(crate) struct Text<R> {
    source: R,
    /// The start of a character whose rest is yet to be read.
    undecoded: Vec<u8>,
    decoded: Vec<u8>,
    consumed: usize,
    follows_return: bool,
    /// Of the text before `decoded`.
    earlier: Place,
    allowed: u64,
    allowance: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Place {
    lines: usize,
    columns: usize,
}

impl Place {
    fn after(self, text: &[u8]) -> Self {
        let lines = memchr::memchr_iter(b'\n', text).count();
        let columns = memchr::memrchr(b'\n', text).map_or(self.columns + text.len(), |last| text.len() - last - 1);
        Self { lines: self.lines + lines, columns }
    }
}

impl std::fmt::Display for Place {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "line {}, column {}", self.lines + 1, self.columns + 1)
    }
}

impl<R: Read> Text<R> {
    pub fn new(source: R) -> Self {
        let (undecoded, decoded, consumed, follows_return, earlier) = Default::default();
        Self { source, undecoded, decoded, consumed, follows_return, earlier, allowed: u64::MAX, allowance: u64::MAX }
    }

    /// Reading more than this many further bytes is an error.
    pub fn allow(&mut self, bytes: u64) {
        (self.allowed, self.allowance) = (bytes, bytes);
    }

    pub fn place(&self) -> Place {
        self.earlier.after(&self.decoded[..self.consumed])
    }

    /// Says whether the source may have more.
    fn decode_more(&mut self) -> io::Result<bool> {
        let mut bytes = std::mem::take(&mut self.undecoded);
        let has_more = self.source.by_ref().take(CHUNK_BYTES).read_to_end(&mut bytes)? > 0;
        let mut rest = &bytes[..];
        while let Err(error) = std::str::from_utf8(rest) {
            let (valid, invalid) = rest.split_at(error.valid_up_to());
            self.add(valid);
            if error.error_len().is_none() && has_more {
                self.undecoded = invalid.to_vec();
                return Ok(true);
            }
            self.add(WINDOWS_1252.decode_without_bom_handling(&invalid[..1]).0.as_bytes());
            rest = &invalid[1..];
        }
        self.add(rest);
        Ok(has_more)
    }

    fn add(&mut self, mut text: &[u8]) {
        while !text.is_empty() {
            if std::mem::take(&mut self.follows_return) {
                text = text.strip_prefix(b"\n").unwrap_or(text);
            }
            let Some(at) = memchr::memchr(b'\r', text) else { return self.decoded.extend(text) };
            self.decoded.extend(text[..at].iter().chain(b"\n"));
            (text, self.follows_return) = (&text[at + 1..], true);
        }
    }
}

impl<R: Read> BufRead for Text<R> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.consumed == self.decoded.len() {
            (self.earlier, self.consumed) = (self.place(), 0);
            self.decoded.clear();
            while self.decode_more()? && self.decoded.is_empty() {}
        }
        if self.allowance == 0 && self.consumed < self.decoded.len() {
            let message = format!("it is larger than the limit of {} MiB", self.allowed >> 20);
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, message));
        }
        Ok(&self.decoded[self.consumed..])
    }

    fn consume(&mut self, bytes: usize) {
        self.consumed += bytes;
        self.allowance = self.allowance.saturating_sub(bytes as u64);
    }
}

impl<R: Read> Read for Text<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.fill_buf()?.read(buffer)?;
        self.consume(length);
        Ok(length)
    }
}

/// UTF-8, or else what Windows saves.
pub(crate) fn decode(bytes: &[u8]) -> std::borrow::Cow<'_, str> {
    std::str::from_utf8(bytes).map_or_else(|_| WINDOWS_1252.decode_without_bom_handling(bytes).0, Into::into)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_character_or_a_line_end_may_straddle_two_chunks() {
        for padding in CHUNK_BYTES as usize - 8..CHUNK_BYTES as usize {
            let start = "x".repeat(padding);
            let bytes = [start.as_bytes(), "𒍺\r\né".as_bytes(), b"\r\xe9"].concat();
            assert_eq!(read_whole(&bytes[..], u64::MAX).unwrap(), format!("{start}𒍺\né\né"));
        }
    }
}
