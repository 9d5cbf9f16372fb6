//! The file of `--order`: a list of ids, or a JUnit XML report.

use std::{io::Read, path::Path};

use anyhow::{Context, Result, ensure};
use flakesift_core::suite::MAX_TESTS;
use flakesift_reports::{Case, junit, text::Text};

/// What `pytest -v` prints beside an id.
const RESULTS: [&str; 6] = ["PASSED", "FAILED", "ERROR", "SKIPPED", "XFAIL", "XPASS"];

pub fn read(path: &Path) -> Result<Vec<String>> {
    let names = names_in(super::open_text(path)?);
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
        // A result inside the brackets of a parameter, or inside a title, is part of the id.
        let is_outside_brackets = |at: usize| line[..at].ends_with(']') || !line[..at].contains('[');
        let start = |result: &&str| {
            line.match_indices(*result).find_map(|(at, _)| {
                let (id, rest) = (line[..at].strip_suffix(' ')?, &line[at + result.len()..]);
                let ends = rest.is_empty() || rest.starts_with(' ') && rest.trim_start().starts_with(['(', '[']);
                (ends && is_outside_brackets(id.len())).then_some(id.len())
            })
        };
        line[..RESULTS.iter().filter_map(start).min().unwrap_or(line.len())].trim().to_owned()
    };
    text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#')).map(without_result).collect()
}

/// A report gives `classname.name` for each test case, in the order of the file.
fn names_in(mut text: Text<impl Read>) -> Result<Vec<String>> {
    Ok(match text.is_xml()? {
        true => junit::parse(text)?.0.iter().map(Case::dotted_name).collect(),
        false => listed_ids(&text.whole_and_exact(super::MOST_BYTES)?),
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_result_after_the_id_is_taken_off() {
        let listed = "a::b PASSED [ 50%]\na::c[x FAILED (y)] SKIPPED (slow)\na::d ERROR\na.js::shows ERROR banner\n";
        assert_eq!(super::listed_ids(listed), ["a::b", "a::c[x FAILED (y)]", "a::d", "a.js::shows ERROR banner"]);
    }
}
