//! CSV, with a row for each test.

use std::{
    borrow::Cow,
    fmt::Debug,
    io::{self, Write},
};

use flakesift_core::report::{Change, Report, TestReport};
use flakesift_proto::word;

use crate::text::plain;

type Column = (&'static str, fn(&TestReport) -> String);

const COLUMNS: [Column; 29] = [
    ("test", |test| test.id.clone()),
    ("verdict", |test| word(test.verdict)),
    ("flaky", |test| test.flaky.to_string()),
    ("kind", |test| spelled(test.kind)),
    ("cause", |test| spelled(test.cause)),
    ("culprit", |test| test.culprits.first().map(|culprit| culprit.join("\n")).unwrap_or_default()),
    ("failure_rate", |test| format!("{:.6}", test.score.failure_rate)),
    ("lower", |test| format!("{:.6}", test.score.lower)),
    ("upper", |test| format!("{:.6}", test.score.upper)),
    ("original_passed", |test| test.outcomes.original.passed.to_string()),
    ("original_failed", |test| test.outcomes.original.failed.to_string()),
    ("shuffled_passed", |test| test.outcomes.shuffled.passed.to_string()),
    ("shuffled_failed", |test| test.outcomes.shuffled.failed.to_string()),
    ("isolated_passed", |test| test.outcomes.isolated.passed.to_string()),
    ("isolated_failed", |test| test.outcomes.isolated.failed.to_string()),
    ("type", |test| test.first_failure().map(|seen| plain(&seen.error_type)).unwrap_or_default()),
    ("message", |test| test.first_failure().map(|seen| plain(&seen.message)).unwrap_or_default()),
    ("reproduce", |test| test.reproduce.as_ref().map(|reproduce| reproduce.command.clone()).unwrap_or_default()),
    ("stopped", |test| word(test.stopped.code)),
    ("excuse", |test| spelled(test.excuse.as_ref().map(|excuse| excuse.code))),
    ("sensitive", |test| test.sensitive.to_string()),
    ("nio", |test| test.nio.to_string()),
    ("leak", |test| {
        let changes = test.leak.iter().filter(|leak| leak.confirmed).flat_map(|leak| &leak.changes);
        changes.map(Change::phrase).collect::<Vec<_>>().join("\n")
    }),
    ("advice", |test| test.advice.clone().unwrap_or_default()),
    ("native_passed", |test| test.outcomes.native.passed.to_string()),
    ("native_failed", |test| test.outcomes.native.failed.to_string()),
    ("partners", |test| test.partners.join("\n")),
    ("owners", |test| test.owners.join(" ")),
    ("culprit_owners", |test| test.culprit_owners.join(" ")),
];

fn spelled(value: Option<impl Debug>) -> String {
    value.map(word).unwrap_or_default()
}

pub fn write(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let mut table = csv::Writer::from_writer(out);
    table.write_record(COLUMNS.map(|(name, _)| name))?;
    for test in report.entries() {
        table.write_record(COLUMNS.map(|(_, cell)| cell(test)).iter().map(|cell| inert(cell)))?;
    }
    table.flush()
}

/// A spreadsheet takes a cell with one of these starts for a formula, and with an apostrophe before it for text.
pub fn inert(cell: &str) -> Cow<'_, [u8]> {
    let is_formula = cell.starts_with(['\t', '\r', '\n']) || cell.trim_start().starts_with(['=', '+', '-', '@']);
    if is_formula { [b"'", cell.as_bytes()].concat().into() } else { cell.as_bytes().into() }
}
