//! The file of `--order`: a list of ids, or a JUnit XML report.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use flakesift_core::suite::MAX_TESTS;
use flakesift_reports::{Case, junit};

/// What `pytest -v` prints beside an id.
const RESULTS: [&str; 6] = ["PASSED", "FAILED", "ERROR", "SKIPPED", "XFAIL", "XPASS"];

pub fn read(path: &Path) -> Result<Vec<String>> {
    let text = super::read_text(path)?;
    let names = if text.trim_start().starts_with('<') { junit_names(&text) } else { Ok(listed_ids(&text)) };
    let names = names.with_context(|| format!("cannot read the order in {}", path.display()))?;
    ensure!(
        !names.is_empty(),
        "{} names no test. Give a list of ids, one to a line, or a JUnit XML report",
        path.display()
    );
    ensure!(names.len() <= MAX_TESTS, "{} names more than {MAX_TESTS} tests", path.display());
    Ok(names)
}

fn listed_ids(text: &str) -> Vec<String> {
    let without_result = |line: &str| {
        // A result inside the brackets of a parameter is part of the id.
        let is_outside_brackets = |&at: &usize| line[..at].ends_with(']') || !line[..at].contains('[');
        let results = RESULTS
            .iter()
            .flat_map(|result| line.match_indices(&format!(" {result}")).map(|(at, _)| at).collect::<Vec<_>>());
        line[..results.filter(is_outside_brackets).min().unwrap_or(line.len())].trim().to_owned()
    };
    text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#')).map(without_result).collect()
}

/// `classname.name` for each test case, in the order of the file.
fn junit_names(text: &str) -> Result<Vec<String>> {
    Ok(junit::parse(text)?.iter().map(Case::dotted_name).collect())
}
