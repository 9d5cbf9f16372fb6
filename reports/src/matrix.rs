//! The file of `classify`: outcomes as CSV or JSON Lines. It is streamed, so only its tests and runs are limited.

use std::{
    borrow::Cow,
    cell::Cell,
    io::{self, BufRead, BufReader, Cursor, Read},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use flakesift_core::{
    observed::{Matrix, Row},
    outcome::{Mode, Status},
};
use serde_json::Value;

use crate::text::decode;

/// The header must be within this much of the start.
const START_BYTES: u64 = 64 << 10;
const MOST_ROW_BYTES: usize = 4 << 20;
const DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];

/// Each column's name, and then the other names that it may have. The first four are required.
const COLUMNS: [&[&str]; 6] = [
    &["test", "testid", "testname", "nodeid"],
    &["run", "runid", "runnumber"],
    &["mode", "runmode"],
    &["outcome", "result", "status"],
    &["position"],
    &["message"],
];
const REQUIRED: usize = 4;

type Cells<'a> = [Cow<'a, str>; 6];

pub fn read(mut source: impl Read) -> Result<Matrix> {
    let mut start = Vec::new();
    source.by_ref().take(START_BYTES).read_to_end(&mut start)?;
    ensure!(!start.starts_with(b"PK\x03\x04"), "it is a spreadsheet or an archive. Save it as CSV");
    let mut matrix = Matrix::default();
    match (find_header(&start), start.trim_ascii_start().first()) {
        (_, Some(b'{')) => read_json_lines(Cursor::new(start).chain(source), &mut matrix)?,
        (Ok(header), _) => read_table(Cursor::new(&start[header.offset..]).chain(source), &header, &mut matrix)?,
        (_, Some(b'[')) => bail!("it is a JSON array. Put one object on each line, as `jq -c '.[]'` does"),
        (Err(error), _) => return Err(error),
    }
    ensure!(!matrix.is_empty(), "it has no outcomes");
    Ok(matrix)
}

/// Without regard to case, spaces or punctuation.
fn key(text: &str) -> String {
    text.chars().filter(|letter| letter.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// Where each column is among `names`. Its own name wins over the others that it may have.
fn locate(names: &[String]) -> Result<[Option<usize>; 6]> {
    let mut places = [None; 6];
    for (place, known) in places.iter_mut().zip(COLUMNS) {
        *place = known.iter().find_map(|known| names.iter().position(|name| name == known));
        if let Some(name) = place.map(|place| &names[place]) {
            ensure!(
                names.iter().filter(|other| *other == name).count() == 1,
                "there are two columns called {name}. Remove one"
            );
        }
    }
    Ok(places)
}

struct Header {
    offset: usize,
    /// Counted from 1.
    line: u64,
    delimiter: u8,
    width: usize,
    places: [Option<usize>; 6],
}

fn table_reader<R: Read>(source: R, delimiter: u8) -> csv::Reader<R> {
    csv::ReaderBuilder::new().delimiter(delimiter).has_headers(false).flexible(true).from_reader(source)
}

/// The first line that has the required columns. Lines above it are a title.
fn find_header(start: &[u8]) -> Result<Header> {
    let (mut offset, mut closest) = (0, None);
    let newline = if start.contains(&b'\n') { b'\n' } else { b'\r' };
    for (line, text) in (1..).zip(start.split_inclusive(|&byte| byte == newline)) {
        for delimiter in DELIMITERS {
            let Some(Ok(record)) = table_reader(text, delimiter).into_byte_records().next() else { continue };
            let names: Vec<String> = record.iter().map(|name| key(&decode(name))).collect();
            let places = locate(&names).with_context(|| format!("line {line}"))?;
            let missing: Vec<&str> =
                (0..REQUIRED).filter(|&column| places[column].is_none()).map(|column| COLUMNS[column][0]).collect();
            if missing.is_empty() {
                return Ok(Header { offset, line, delimiter, width: names.len(), places });
            }
            if missing.len() < closest.as_ref().map_or(REQUIRED - 1, |(_, fewest): &(u64, Vec<_>)| fewest.len()) {
                closest = Some((line, missing));
            }
        }
        offset += text.len();
    }
    Err(match closest {
        Some((line, missing)) => anyhow!(
            "line {line}: the header has no column called {}. It needs test, run, mode and outcome",
            missing.join(" or ")
        ),
        None if start.trim_ascii().is_empty() => anyhow!("it is empty"),
        None => anyhow!("line 1: there is no header. Start the file with this line: test,run,mode,outcome"),
    })
}

/// Fails once a row is too long, which an unclosed quote would otherwise make of the whole file. It also ends every
/// line with a plain newline, since the CSV reader counts lines by those alone.
struct Rows<'a, R> {
    source: R,
    bytes_in_row: &'a Cell<usize>,
    after_return: bool,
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

fn read_table(source: impl Read, header: &Header, matrix: &mut Matrix) -> Result<()> {
    let bytes_in_row = Cell::new(0);
    // The last row gets a newline too, so that every row's line can be worked out from where it ends.
    let source = Rows { source: source.chain(&b"\n"[..]), bytes_in_row: &bytes_in_row, after_return: false };
    let mut reader = table_reader(source, header.delimiter);
    let mut record = csv::ByteRecord::new();
    loop {
        let line_before = reader.position().line() + header.line - 1;
        if !reader.read_byte_record(&mut record).with_context(|| format!("line {line_before}"))? {
            return Ok(());
        }
        bytes_in_row.set(0);
        add_record(&record, header, matrix).with_context(|| {
            let lines_inside = record.as_slice().iter().filter(|&&byte| byte == b'\n').count() as u64;
            format!(
                "line {}",
                (reader.position().line() + header.line - 2).saturating_sub(lines_inside).max(line_before)
            )
        })?;
    }
}

fn add_record(record: &csv::ByteRecord, header: &Header, matrix: &mut Matrix) -> Result<()> {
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
                .any(|inner| parse(&cells_of(&inner, header)).is_ok())
        };
        ensure!(!swallowed.any(is_a_row), "a quote is not closed, so the rows after it would be lost");
    }
    match parse(&row) {
        Ok(parsed) => {
            let overflows = record.iter().skip(header.width).any(|cell| !cell.trim_ascii().is_empty());
            ensure!(
                !overflows,
                "the row has more cells than the header. Put quotes around a cell that holds a {:?}",
                char::from(header.delimiter)
            );
            Ok(matrix.add(&parsed)?)
        }
        // Files that were joined repeat their header.
        Err(_) if (0..REQUIRED).all(|column| COLUMNS[column].contains(&&*key(&row[column]))) => Ok(()),
        Err(_) if record.get(0).is_some_and(|first| first.starts_with(b"#")) => Ok(()),
        Err(error) => Err(error),
    }
}

fn cells_of<'a>(record: &'a csv::ByteRecord, header: &Header) -> Cells<'a> {
    header.places.map(|place| decode(place.and_then(|place| record.get(place)).unwrap_or_default()))
}

fn read_json_lines(source: impl Read, matrix: &mut Matrix) -> Result<()> {
    let bytes_in_row = Cell::new(0);
    let lines = BufReader::new(Rows { source, bytes_in_row: &bytes_in_row, after_return: false }).split(b'\n');
    for (line, bytes) in (1_u64..).zip(lines) {
        bytes_in_row.set(0);
        let add = || {
            let bytes = bytes?;
            let text = decode(&bytes);
            if trimmed(&text).is_empty() {
                return Ok(());
            }
            let object: serde_json::Map<String, Value> = serde_json::from_str(trimmed(&text)).map_err(|error| {
                anyhow!("it is not a JSON object (at column {}). Put one whole object on each line", error.column())
            })?;
            let (names, values): (Vec<String>, Vec<&Value>) =
                object.iter().map(|(name, value)| (key(name), value)).unzip();
            let cells = locate(&names)?.map(|place| match place.map(|place| values[place]) {
                None | Some(Value::Null) => Cow::Borrowed(""),
                Some(Value::String(text)) => Cow::Borrowed(text.as_str()),
                Some(other) => Cow::Owned(other.to_string()),
            });
            anyhow::Ok(matrix.add(&parse(&cells)?)?)
        };
        add().with_context(|| format!("line {line}"))?;
    }
    Ok(())
}

fn trimmed(text: &str) -> &str {
    text.trim_matches(|letter: char| letter.is_whitespace() || matches!(letter, '\u{feff}' | '\u{200b}' | '\u{1a}'))
}

fn parse<'a>(cells: &'a Cells) -> Result<Row<'a>> {
    let [test, run, mode, outcome, position, message] = cells.each_ref().map(|cell| trimmed(cell));
    if let Some(column) = [test, run, mode, outcome].iter().position(|cell| cell.is_empty()) {
        bail!("the {} is missing", COLUMNS[column][0]);
    }
    let mode = match &*key(mode) {
        "original" | "sequential" | "default" | "inorder" | "ordered" => Mode::Original,
        "shuffled" | "shuffle" | "random" | "randomized" | "randomised" | "reversed" | "reverse" => Mode::Shuffled,
        "isolated" | "isolation" | "alone" => Mode::Isolated,
        "probe" => Mode::Probe,
        _ => bail!("{mode:?} is not a mode. Use original, shuffled or isolated"),
    };
    let status = match &*key(outcome) {
        "passed" | "pass" | "ok" | "success" | "successful" | "xfail" | "xfailed" | "xpass" | "xpassed" => {
            Status::Passed
        }
        "failed" | "fail" | "failure" | "error" | "errored" | "notok" => Status::Failed,
        "panicked" | "panic" => Status::Panicked,
        "timedout" | "timeout" => Status::TimedOut,
        "crashed" | "crash" => Status::Crashed,
        "skipped" | "skip" | "ignored" | "disabled" | "pending" => Status::Skipped,
        "notrun" => Status::NotRun,
        _ => {
            bail!("{outcome:?} is not an outcome. Use passed, failed, panicked, timed out, crashed, skipped or not run")
        }
    };
    let position = match &*key(position) {
        "" | "na" | "null" | "none" | "nan" => None,
        // Data frames write the integers of a column with gaps as 3.0.
        _ => Some(
            position
                .trim_end_matches(".0")
                .parse()
                .map_err(|_| anyhow!("the position {position:?} is not a whole number"))?,
        ),
    };
    Ok(Row { test, run, mode, status, position, message })
}
