//! The file of `--order`: a list of ids, a JUnit XML report, or the log of a concurrent run.

use std::{io::Read, path::Path};

use anyhow::{Context, Result, ensure};
use flakesift_core::suite::MAX_TESTS;
use flakesift_proto::v1::{Overlap, Selection};
use flakesift_reports::{Case, junit, text::Text, timeline::Timeline};

/// What `pytest -v` prints beside an id.
const RESULTS: [&str; 6] = ["PASSED", "FAILED", "ERROR", "SKIPPED", "XFAIL", "XPASS"];

/// It fills in the order and the overlaps.
pub fn read(path: &Path) -> Result<Selection> {
    let read = names_in(super::open_text(path)?);
    let (names, timeline) = read.with_context(|| format!("cannot read the order in {}", path.display()))?;
    ensure!(
        !names.is_empty(),
        "{} names no test. Give a list of ids, one to a line, or a JUnit XML report",
        path.display()
    );
    ensure!(names.len() <= MAX_TESTS, "{} names more than {MAX_TESTS} tests", path.display());
    let overlaps =
        timeline.iter().flat_map(Timeline::overlaps).map(|(test, beside)| Overlap { test, beside }).collect();
    Ok(Selection { order: names, overlaps, ..Selection::default() })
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

/// A report gives `classname.name` for each test case, in the order of the file unless tests overlapped.
fn names_in(mut text: Text<impl Read>) -> Result<(Vec<String>, Option<Timeline>)> {
    let (names, timeline) = if text.is_xml()? {
        let (cases, _) = junit::parse(text)?;
        (cases.iter().map(Case::dotted_name).collect(), Timeline::of_cases(&cases))
    } else {
        let text = text.whole_and_exact(super::MOST_BYTES)?;
        let text = console::strip_ansi_codes(&text);
        (listed_ids(&text), Timeline::of_log(&text))
    };
    Ok((timeline.as_ref().map_or(names, Timeline::order), timeline))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_log_may_be_in_colour() {
        let log = "[gw0]\x1b[36m [ 50%] \x1b[0m\x1b[32mPASSED\x1b[0m a::b \n[gw1]\x1b[36m [100%] \x1b[0m\x1b[31mFAILED\x1b[0m a::c\n";
        let (names, timeline) = super::names_in(super::Text::new(log.as_bytes())).unwrap();
        assert_eq!(names, ["a::b", "a::c"]);
        assert_eq!(timeline.unwrap().overlaps(), [("a::c".into(), vec!["a::b".into()])]);
    }

    #[test]
    fn only_a_result_after_the_id_is_taken_off() {
        let listed = "a::b PASSED [ 50%]\na::c[x FAILED (y)] SKIPPED (slow)\na::d ERROR\na.js::shows ERROR banner\n";
        assert_eq!(super::listed_ids(listed), ["a::b", "a::c[x FAILED (y)]", "a::d", "a.js::shows ERROR banner"]);
    }
}
