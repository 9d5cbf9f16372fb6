//! The file of `classify`: outcomes as CSV or JSON Lines. It is streamed, so only its tests and runs are limited.

use std::{
    borrow::Cow,
    io::{BufRead, Read},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use flakesift_core::{
    observed::{Matrix, Row},
    outcome::{Mode, Status},
};
use serde_json::Value;

use crate::{
    table::{Cells, Form, MOST_ROW_BYTES, check_names, find_header, is_gap, key, locate, read_rows, start_of, trimmed},
    text::Text,
};

const COLUMNS: [&[&str]; 6] = [
    &["test", "testid", "testname", "nodeid"],
    &["run", "runid", "runnumber"],
    &["mode", "runmode"],
    &["outcome", "result", "status"],
    &["position"],
    &["message"],
];

impl Form<6> for Matrix {
    const COLUMNS: [&'static [&'static str]; 6] = COLUMNS;
    const REQUIRED: usize = 4;
    type Row<'a> = Row<'a>;

    fn parse<'a>(cells: &'a Cells<6>) -> Result<Row<'a>> {
        parse(cells)
    }

    fn add(&mut self, row: Row) -> Result<()> {
        Ok(self.add(&row)?)
    }
}

pub fn read(source: impl Read) -> Result<Matrix> {
    let (mut text, mut matrix) = (Text::new(source), Matrix::default());
    let start = start_of(&mut text)?;
    match start.trim_ascii_start().first().copied() {
        Some(b'{') => read_json_lines(text, &mut matrix)?,
        first => match find_header::<6, Matrix>(start) {
            Ok(header) => read_rows(text, &header, &mut matrix)?,
            Err(_) if first == Some(b'[') => {
                bail!("it is a JSON array. Put one object on each line, as `jq -c '.[]'` does")
            }
            Err(error) => return Err(error),
        },
    }
    ensure!(!matrix.is_empty(), "it has no outcomes");
    Ok(matrix)
}

fn read_json_lines(mut source: Text<impl Read>, matrix: &mut Matrix) -> Result<()> {
    for line in 1_u64.. {
        let mut text = String::new();
        source.allow(MOST_ROW_BYTES);
        if source.read_line(&mut text).with_context(|| format!("line {line}"))? == 0 {
            break;
        }
        let mut add = || {
            if trimmed(&text).is_empty() {
                return Ok(());
            }
            let object: serde_json::Map<String, Value> = serde_json::from_str(trimmed(&text)).map_err(|error| {
                anyhow!("it is not a JSON object (at column {}). Put one whole object on each line", error.column())
            })?;
            let (names, values): (Vec<String>, Vec<&Value>) =
                object.iter().map(|(name, value)| (key(name), value)).unzip();
            let cells = locate(COLUMNS, &names)?.map(|place| match place.map(|place| values[place]) {
                None | Some(Value::Null) => Cow::Borrowed(""),
                Some(Value::String(text)) => Cow::Borrowed(text.as_str()),
                Some(other) => Cow::Owned(other.to_string()),
            });
            check_names(&source, COLUMNS, &cells)?;
            anyhow::Ok(matrix.add(&parse(&cells)?)?)
        };
        add().with_context(|| format!("line {line}"))?;
    }
    Ok(())
}

fn parse<'a>(cells: &'a Cells<6>) -> Result<Row<'a>> {
    let [test, run, mode, outcome, position, message] = cells.each_ref().map(|cell| trimmed(cell));
    if let Some(column) = [test, run, mode, outcome].iter().position(|cell| cell.is_empty()) {
        bail!("the {} is missing", COLUMNS[column][0]);
    }
    let mode = match &*key(mode) {
        "original" | "sequential" | "default" | "inorder" | "ordered" => Mode::Original,
        "shuffled" | "shuffle" | "random" | "randomized" | "randomised" | "reversed" | "reverse" => Mode::Shuffled,
        "isolated" | "isolation" | "alone" => Mode::Isolated,
        "native" => Mode::Native,
        "probe" => Mode::Probe,
        _ => bail!("{mode:?} is not a mode. Use original, shuffled, isolated or native"),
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
        gap if is_gap(gap) => None,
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
