//! Streams a table as people save it: with any usual delimiter, a title, comments, and columns in any order or spelling.

use std::{
    borrow::Cow,
    io::{BufRead, ErrorKind, Read},
};

use anyhow::{Context, Result, anyhow, ensure};

use crate::text::Text;

const MOST_TITLE_LINES: usize = 200;
pub(crate) const MOST_ROW_BYTES: u64 = 4 << 20;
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

pub fn read<const N: usize, F: Form<N>>(source: impl Read, form: &mut F) -> Result<()> {
    let mut text = Text::new(source);
    let header = find_header::<N, F>(start_of(&mut text)?)?;
    read_rows(text, &header, form)
}

/// The first 64 KiB, which must have the header.
pub(crate) fn start_of(text: &mut Text<impl Read>) -> Result<&[u8]> {
    let start = text.fill_buf()?;
    ensure!(!start.starts_with(b"PK\x03\x04"), "it is a spreadsheet or an archive. Save it as CSV");
    ensure!(
        !start.iter().take(4).any(|&byte| byte == 0),
        "it is neither UTF-8 nor has a byte-order mark. Save it as UTF-8"
    );
    Ok(start)
}

/// Only a column called `message` may have had a stray byte.
pub(crate) fn check_names<const N: usize>(
    text: &Text<impl Read>,
    columns: [&[&str]; N],
    cells: &Cells<N>,
) -> Result<()> {
    let mut names = columns.iter().zip(cells).filter(|(column, _)| column[0] != "message");
    Ok(names.try_for_each(|(_, cell)| text.check_name(cell))?)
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
    let lines = (1..).zip(start.split_inclusive(|&byte| byte == b'\n')).map(|(line, text)| {
        offset += text.len();
        (line, offset - text.len(), text)
    });
    // Making a reader takes far longer than reading a line.
    for (line, offset, text) in lines.filter(|(.., text)| !text.trim_ascii().is_empty()).take(MOST_TITLE_LINES + 1) {
        for delimiter in DELIMITERS {
            let Some(Ok(record)) = table_reader(text, delimiter).into_byte_records().next() else { continue };
            let names: Vec<String> = record.iter().map(|name| key(&String::from_utf8_lossy(name))).collect();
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

/// An unclosed quote would otherwise make one row of the whole file.
const ROW_TOO_LONG: &str = "the row is longer than 4 MiB. Check for a quote that is not closed";

/// Nothing of `text` may have been consumed.
pub(crate) fn read_rows<const N: usize>(
    mut text: Text<impl Read>,
    header: &Header<N>,
    form: &mut impl Form<N>,
) -> Result<()> {
    text.consume(header.offset);
    // The last row gets a newline too, so that every row's line can be worked out from where it ends.
    let mut reader = table_reader(text.chain(&b"\n"[..]), header.delimiter);
    let mut record = csv::ByteRecord::new();
    loop {
        let line_before = reader.position().line() + header.line - 1;
        reader.get_mut().get_mut().0.allow(MOST_ROW_BYTES);
        let has_row = reader.read_byte_record(&mut record).map_err(|error| match error.into_kind() {
            csv::ErrorKind::Io(error) if error.kind() != ErrorKind::FileTooLarge => error.into(),
            _ => anyhow!(ROW_TOO_LONG),
        });
        if !has_row.with_context(|| format!("line {line_before}"))? {
            return Ok(());
        }
        add_record(&record, header, reader.get_ref().get_ref().0, form).with_context(|| {
            let lines_inside = record.as_slice().iter().filter(|&&byte| byte == b'\n').count() as u64;
            format!(
                "line {}",
                (reader.position().line() + header.line - 2).saturating_sub(lines_inside).max(line_before)
            )
        })?;
    }
}

fn add_record<const N: usize, F: Form<N>>(
    record: &csv::ByteRecord,
    header: &Header<N>,
    text: &Text<impl Read>,
    form: &mut F,
) -> Result<()> {
    let row = cells_of(record, header);
    if record.iter().all(|cell| trimmed(&String::from_utf8_lossy(cell)).is_empty()) {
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
            check_names(text, F::COLUMNS, &row)?;
            form.add(parsed)
        }
        // Files that were joined repeat their header.
        Err(_) if (0..F::REQUIRED).all(is_heading) => Ok(()),
        Err(_) if record.get(0).is_some_and(|first| first.starts_with(b"#") || first.starts_with(b"```")) => Ok(()),
        Err(error) => Err(error),
    }
}

fn cells_of<'a, const N: usize>(record: &'a csv::ByteRecord, header: &Header<N>) -> Cells<'a, N> {
    header.places.map(|place| String::from_utf8_lossy(place.and_then(|place| record.get(place)).unwrap_or_default()))
}
