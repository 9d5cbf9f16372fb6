//! Turns the bytes of any file that users give us into text.

use std::io::{self, BufRead, Read};

use encoding_rs::{Decoder, Encoding, UTF_8, UTF_16BE, UTF_16LE};

const CHUNK_BYTES: u64 = 64 << 10;
/// Enough for the declaration of an XML file.
const DECLARATION_BYTES: usize = 200;

/// Reads UTF-8, or what a byte-order mark or an XML declaration says, and gives UTF-8 whose lines end in `\n`.
///
/// A stray byte is replaced, which does a message no harm. For a name, ask [`Self::check_name`].
pub struct Text<R> {
    source: R,
    /// It is made once the start has been read.
    decoder: Option<Decoder>,
    has_ended: bool,
    has_stray_bytes: bool,
    decoded: String,
    consumed: usize,
    follows_return: bool,
    /// Where `decoded` starts.
    start: Position,
    allowed: u64,
    budget: u64,
}

#[derive(Debug, thiserror::Error)]
#[error("{0:.200?} has a byte that is not UTF-8. Save the file as UTF-8")]
pub struct StrayByte(String);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Position {
    lines: usize,
    columns: usize,
}

impl Position {
    fn after(self, text: &[u8]) -> Self {
        let lines = memchr::memchr_iter(b'\n', text).count();
        let columns = memchr::memrchr(b'\n', text).map_or(self.columns + text.len(), |last| text.len() - last - 1);
        Self { lines: self.lines + lines, columns }
    }
}

impl std::fmt::Display for Position {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "line {}, column {}", self.lines + 1, self.columns + 1)
    }
}

/// What an XML declaration at the `start` of a file says.
fn declared_encoding(start: &[u8]) -> Option<&'static Encoding> {
    match start {
        [b'<', 0, b'?', 0, ..] => Some(UTF_16LE),
        [0, b'<', 0, b'?', ..] => Some(UTF_16BE),
        _ => {
            let start = String::from_utf8_lossy(&start[..start.len().min(DECLARATION_BYTES)]);
            let declaration = start.strip_prefix("<?xml")?.split("?>").next()?;
            let label = declaration.split_once("encoding")?.1.split(['"', '\'']).nth(1)?;
            // A declaration that can be read as ASCII is not in UTF-16, whatever it says.
            Encoding::for_label_no_replacement(label.as_bytes()).map(Encoding::output_encoding)
        }
    }
}

impl<R: Read> Text<R> {
    pub fn new(source: R) -> Self {
        let (decoder, has_ended, has_stray_bytes, decoded, consumed, follows_return, start) = Default::default();
        let (allowed, budget) = (u64::MAX, u64::MAX);
        Self { source, decoder, has_ended, has_stray_bytes, decoded, consumed, follows_return, start, allowed, budget }
    }

    /// Reading more than this many further bytes is an error.
    pub fn allow(&mut self, bytes: u64) {
        (self.allowed, self.budget) = (bytes, bytes);
    }

    /// Whether it starts as XML does.
    pub fn is_xml(&mut self) -> io::Result<bool> {
        Ok(self.fill_buf()?.trim_ascii_start().starts_with(b"<"))
    }

    pub fn whole(&mut self, most_bytes: u64) -> io::Result<String> {
        self.allow(most_bytes);
        io::read_to_string(self)
    }

    /// For a file that has only names and settings.
    pub fn whole_and_exact(&mut self, most_bytes: u64) -> io::Result<String> {
        let whole = self.whole(most_bytes)?;
        let check =
            |(number, line)| self.check_name(line).map_err(|error| io::Error::other(format!("line {number}: {error}")));
        (1..).zip(whole.lines()).try_for_each(check)?;
        Ok(whole)
    }

    /// A name with a byte replaced would be another name.
    pub fn check_name(&self, name: &str) -> Result<(), StrayByte> {
        if self.has_stray_bytes && name.contains(char::REPLACEMENT_CHARACTER) {
            Err(StrayByte(name.into()))
        } else {
            Ok(())
        }
    }

    pub(crate) fn position(&self) -> Position {
        self.start.after(&self.decoded.as_bytes()[..self.consumed])
    }

    fn decode_more(&mut self) -> io::Result<()> {
        let mut bytes = Vec::new();
        self.has_ended = self.source.by_ref().take(CHUNK_BYTES).read_to_end(&mut bytes)? == 0;
        let decoder = self.decoder.get_or_insert_with(|| declared_encoding(&bytes).unwrap_or(UTF_8).new_decoder());
        let mut text = String::with_capacity(decoder.max_utf8_buffer_length(bytes.len()).unwrap_or_default());
        self.has_stray_bytes |= decoder.decode_to_string(&bytes, &mut text, self.has_ended).2;
        let rest = text.strip_prefix('\n').filter(|_| self.follows_return).unwrap_or(&text);
        self.decoded =
            if rest.contains('\r') { rest.replace("\r\n", "\n").replace('\r', "\n") } else { rest.to_owned() };
        self.follows_return = text.ends_with('\r');
        Ok(())
    }
}

impl<R: Read> BufRead for Text<R> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while self.consumed == self.decoded.len() && !self.has_ended {
            let end = self.position();
            self.decode_more()?;
            (self.start, self.consumed) = (end, 0);
        }
        if self.budget == 0 && self.consumed < self.decoded.len() {
            let message = format!("it is larger than the limit of {} MiB", self.allowed >> 20);
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, message));
        }
        Ok(&self.decoded.as_bytes()[self.consumed..])
    }

    fn consume(&mut self, bytes: usize) {
        self.consumed += bytes;
        self.budget = self.budget.saturating_sub(bytes as u64);
    }
}

impl<R: Read> Read for Text<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.fill_buf()?.read(buffer)?;
        self.consume(length);
        Ok(length)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_character_or_a_line_end_may_straddle_two_chunks() -> io::Result<()> {
        for padding in CHUNK_BYTES as usize - 8..CHUNK_BYTES as usize {
            let start = "x".repeat(padding);
            let bytes = [start.as_bytes(), "𒍺\r\né".as_bytes(), b"\r\xe9"].concat();
            assert_eq!(Text::new(&bytes[..]).whole(u64::MAX)?, format!("{start}𒍺\né\n\u{fffd}"));
        }
        Ok(())
    }

    #[test]
    fn a_stray_byte_in_a_setting_is_refused_and_a_real_replacement_character_is_not() {
        let read = |bytes: &[u8]| Text::new(bytes).whole_and_exact(100).map_err(|error| error.to_string());
        assert_eq!(read("a\n\u{fffd}".as_bytes()), Ok("a\n\u{fffd}".into()));
        assert!(read(b"a\nb\xe9").is_err_and(|error| error.starts_with("line 2: ") && error.ends_with("as UTF-8")));
    }
}
