//! Streams a table as people save it: with any usual delimiter, a title, comments, and columns in any order or spelling.

use std::{
    borrow::Cow,
    cell::Cell,
    io::{self, Cursor, Read},
};

use anyhow::{Context, Result, anyhow, ensure};

use crate::text::decode;

/// The header must be within this much of the start.
const START_BYTES: u64 = 64 << 10;
const MOST_TITLE_LINES: usize = 200;
const MOST_ROW_BYTES: usize = 4 << 20;
const DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];

/// One for each column. That of a column which the table lacks is empty.
pub type Cells<'a, const N: usize> = [Cow<'a, str>; N];

/// What a kind of table has, and where its rows go.
pub trait Form<const N: usize> {
    /// Each column's name, and then the other names that it may have.
    const COLUMNS: [&'static [&'static str]; N];
    /// So many of the first columns.
    const REQUIRED: usize;
    type Row<'a>;

    fn parse<'a>(cells: &'a Cells<N>) -> Result<Self::Row<'a>>;
    fn add(&mut self, row: Self::Row<'_>) -> Result<()>;

    /// Whether a line inside a quoted cell that reads as this row can be no ordinary text.
    fn is_telling(_: &Self::Row<'_>) -> bool {
        true
    }
}

/// `source` must be UTF-8, or else what Windows saves.
pub fn read<const N: usize, F: Form<N>>(mut source: impl Read, form: &mut F) -> Result<()> {
    let start = start_of(&mut source)?;
    let header = find_header::<N, F>(&start)?;
    read_rows(&start, source, &header, form)
}

pub(crate) fn start_of(source: &mut impl Read) -> Result<Vec<u8>> {
    let mut start = Vec::new();
    source.take(START_BYTES).read_to_end(&mut start)?;
    ensure!(!start.starts_with(b"PK\x03\x04"), "it is a spreadsheet or an archive. Save it as CSV");
    Ok(start)
}

/// Without regard to case, spaces or punctuation.
pub fn key(text: &str) -> String {
    text.chars().filter(|letter| letter.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

pub fn trimmed(text: &str) -> &str {
    text.trim_matches(|letter: char| letter.is_whitespace() || matches!(letter, '\u{feff}' | '\u{200b}' | '\u{1a}'))
}

/// Whether a [`key`] is how a data frame writes a gap.
pub fn is_gap(key: &str) -> bool {
    matches!(key, "" | "na" | "null" | "none" | "nan")
}

/// Where each column is among the [`key`]s of a header. Its own name wins over the others that it may have.
pub(crate) fn locate<const N: usize>(columns: [&[&str]; N], names: &[String]) -> Result<[Option<usize>; N]> {
    let mut places = [None; N];
    for (place, known) in places.iter_mut().zip(columns) {
        *place = known.iter().find_map(|known| names.iter().position(|name| is_key_of(name, known)));
        if let Some(name) = place.map(|place| &names[place]) {
            ensure!(
                names.iter().filter(|other| *other == name).count() == 1,
                "there are two columns called {name}. Remove one"
            );
        }
    }
    Ok(places)
}

fn is_key_of(key: &str, name: &str) -> bool {
    key.bytes().eq(name.bytes().filter(|&byte| byte != b'_'))
}

pub(crate) struct Header<const N: usize> {
    offset: usize,
    /// Counted from 1.
    line: u64,
    delimiter: u8,
    width: usize,
    places: [Option<usize>; N],
}

fn table_reader<R: Read>(source: R, delimiter: u8) -> csv::Reader<R> {
    csv::ReaderBuilder::new().delimiter(delimiter).has_headers(false).flexible(true).from_reader(source)
}

/// The first line that has the required columns. Lines above it are a title.
pub(crate) fn find_header<const N: usize, F: Form<N>>(start: &[u8]) -> Result<Header<N>> {
    let required: Vec<&str> = F::COLUMNS[..F::REQUIRED].iter().map(|names| names[0]).collect();
    let (mut offset, mut closest) = (0, None);
    let newline = if start.contains(&b'\n') { b'\n' } else { b'\r' };
    let lines = (1..).zip(start.split_inclusive(|&byte| byte == newline)).map(|(line, text)| {
        offset += text.len();
        (line, offset - text.len(), text)
    });
    // Making a reader takes far longer than reading a line.
    for (line, offset, text) in lines.filter(|(.., text)| !text.trim_ascii().is_empty()).take(MOST_TITLE_LINES + 1) {
        for delimiter in DELIMITERS {
            let Some(Ok(record)) = table_reader(text, delimiter).into_byte_records().next() else { continue };
            let names: Vec<String> = record.iter().map(|name| key(&decode(name))).collect();
            let places = locate(F::COLUMNS, &names).with_context(|| format!("line {line}"))?;
            let missing: Vec<&str> =
                required.iter().zip(places).filter(|(_, place)| place.is_none()).map(|(&name, _)| name).collect();
            if missing.is_empty() {
                return Ok(Header { offset, line, delimiter, width: names.len(), places });
            }
            // One word of a title may be the name of a column.
            let too_many = (F::REQUIRED - 1).max(2).min(F::REQUIRED);
            if missing.len() < closest.as_ref().map_or(too_many, |(_, fewest): &(u64, Vec<_>)| fewest.len()) {
                closest = Some((line, missing));
            }
        }
    }
    Err(match closest {
        Some((line, missing)) => anyhow!(
            "line {line}: the header has no column called {}. It needs {}",
            missing.join(" or "),
            required.join(", ")
        ),
        None if start.trim_ascii().is_empty() => anyhow!("it is empty"),
        None => anyhow!("line 1: there is no header. Start the file with one that has {}", required.join(",")),
    })
}

/// Fails once a row is too long, which an unclosed quote would otherwise make of the whole file. It also ends every
/// line with a plain newline, since the CSV reader counts lines by those alone.
pub(crate) struct Rows<'a, R> {
    source: R,
    bytes_in_row: &'a Cell<usize>,
    after_return: bool,
}

impl<'a, R> Rows<'a, R> {
    /// The caller clears `bytes_in_row` after each row.
    pub fn new(source: R, bytes_in_row: &'a Cell<usize>) -> Self {
        Self { source, bytes_in_row, after_return: false }
    }
}

impl<R: Read> Read for Rows<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.source.read(buffer)?;
        self.bytes_in_row.set(self.bytes_in_row.get() + length);
        if self.bytes_in_row.get() > MOST_ROW_BYTES {
            return Err(io::Error::other("the row is longer than 4 MiB. Check for a quote that is not closed"));
        }
        let mut kept = 0;
        for at in 0..length {
            let byte = buffer[at];
            if !(std::mem::replace(&mut self.after_return, byte == b'\r') && byte == b'\n') {
                buffer[kept] = if byte == b'\r' { b'\n' } else { byte };
                kept += 1;
            }
        }
        if kept == 0 && length > 0 { self.read(buffer) } else { Ok(kept) }
    }
}

/// `rest` is what follows `start`.
pub(crate) fn read_rows<const N: usize>(
    start: &[u8],
    rest: impl Read,
    header: &Header<N>,
    form: &mut impl Form<N>,
) -> Result<()> {
    let bytes_in_row = Cell::new(0);
    // The last row gets a newline too, so that every row's line can be worked out from where it ends.
    let source = Rows::new(Cursor::new(&start[header.offset..]).chain(rest).chain(&b"\n"[..]), &bytes_in_row);
    let mut reader = table_reader(source, header.delimiter);
    let mut record = csv::ByteRecord::new();
    loop {
        let line_before = reader.position().line() + header.line - 1;
        if !reader.read_byte_record(&mut record).with_context(|| format!("line {line_before}"))? {
            return Ok(());
        }
        bytes_in_row.set(0);
        add_record(&record, header, form).with_context(|| {
            let lines_inside = record.as_slice().iter().filter(|&&byte| byte == b'\n').count() as u64;
            format!(
                "line {}",
                (reader.position().line() + header.line - 2).saturating_sub(lines_inside).max(line_before)
            )
        })?;
    }
}

fn add_record<const N: usize, F: Form<N>>(record: &csv::ByteRecord, header: &Header<N>, form: &mut F) -> Result<()> {
    let row = cells_of(record, header);
    if record.iter().all(|cell| trimmed(&decode(cell)).is_empty()) {
        return Ok(());
    }
    if record.as_slice().contains(&b'\n') {
        let mut swallowed = record.iter().flat_map(|cell| cell.split(|&byte| byte == b'\n').skip(1));
        let is_a_row = |line| {
            table_reader(line, header.delimiter)
                .into_byte_records()
                .flatten()
                .any(|inner| F::parse(&cells_of(&inner, header)).is_ok_and(|row| F::is_telling(&row)))
        };
        ensure!(!swallowed.any(is_a_row), "a quote is not closed, so the rows after it would be lost");
    }
    let is_heading = |column: usize| F::COLUMNS[column].iter().any(|name| is_key_of(&key(&row[column]), name));
    match F::parse(&row) {
        Ok(parsed) => {
            let overflows = record.iter().skip(header.width).any(|cell| !cell.trim_ascii().is_empty());
            ensure!(
                !overflows,
                "the row has more cells than the header. Put quotes around a cell that holds a {:?}",
                char::from(header.delimiter)
            );
            form.add(parsed)
        }
        // Files that were joined repeat their header.
        Err(_) if (0..F::REQUIRED).all(is_heading) => Ok(()),
        Err(_) if record.get(0).is_some_and(|first| first.starts_with(b"#") || first.starts_with(b"```")) => Ok(()),
        Err(error) => Err(error),
    }
}

fn cells_of<'a, const N: usize>(record: &'a csv::ByteRecord, header: &Header<N>) -> Cells<'a, N> {
    header.places.map(|place| decode(place.and_then(|place| record.get(place)).unwrap_or_default()))
}
