//! The protocol by which injected code reports the state that some tests have left in its process.
//!
//! `$FLAKESIFT_INSPECTED` is the number of those tests. Before the next one, the code writes a line for each change to
//! the file `$FLAKESIFT_CHANGES`: its kind, name, how, owner and shape, with tabs between them. It undoes those whose
//! kind and name are a line of `$FLAKESIFT_RESTORE`, which starts and ends with a line break.

use std::{
    ffi::OsString,
    fs::File,
    io::{BufRead, BufReader, Read},
    path::Path,
};

use flakesift_core::{report::Change, run::Variation};
use flakesift_proto::{v1::StateChange, word};

const FILE_VARIABLE: &str = "FLAKESIFT_CHANGES";
/// Their names must fit into one variable.
const MOST_BYTES: u64 = 64 << 10;

pub(super) fn variables(variation: Option<&Variation>, scratch: &Path) -> Vec<(&'static str, Option<OsString>)> {
    let Some(Variation::Inspected { tests, restore, is_in_process: true }) = variation else { return Vec::new() };
    let lines: String = restore.iter().map(|change| format!("{}\t{}\n", word(change.kind), change.name)).collect();
    vec![
        ("FLAKESIFT_INSPECTED", Some(tests.to_string().into())),
        ("FLAKESIFT_RESTORE", Some(format!("\n{lines}").into())),
        (FILE_VARIABLE, Some(scratch.join("changes").into())),
    ]
}

/// Nothing unless this run was inspected.
pub(super) fn changes() -> Option<Vec<Change>> {
    let file = File::open(std::env::var_os(FILE_VARIABLE)?).ok()?;
    let change = |line: String| {
        let [kind, name, how, owner, shape] = Vec::from_iter(line.split('\t').map(str::to_owned)).try_into().ok()?;
        Some(StateChange { kind, name, how, owner, shape }.into())
    };
    Some(BufReader::new(file.take(MOST_BYTES)).lines().map_while(Result::ok).filter_map(change).collect())
}
