//! The file of `--order`: a list of ids, or a JUnit XML report.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use flakesift_core::suite::MAX_TESTS;
use quick_xml::{
    Reader,
    events::{BytesStart, Event},
};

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
    let mut reader = Reader::from_str(text);
    let (mut names, mut open_elements) = (Vec::new(), 0_usize);
    let line_at = |offset: u64| text.bytes().take(offset as usize).filter(|&byte| byte == b'\n').count() + 1;
    loop {
        let event = reader
            .read_event()
            .map_err(|error| anyhow::anyhow!("line {}: {error}", line_at(reader.error_position())))?;
        match &event {
            Event::Start(_) => open_elements += 1,
            Event::End(_) => open_elements = open_elements.saturating_sub(1),
            Event::Eof => break,
            _ => {}
        }
        if let Event::Start(element) | Event::Empty(element) = &event
            && element.local_name().as_ref() == "testcase"
        {
            names.push(dotted_name(element).with_context(|| format!("line {}", line_at(reader.buffer_position())))?);
        }
    }
    ensure!(
        open_elements == 0,
        "the XML ends early, at line {}. Get the whole report",
        line_at(reader.buffer_position())
    );
    Ok(names)
}

fn dotted_name(testcase: &BytesStart) -> Result<String> {
    let mut parts = Vec::new();
    for name in ["classname", "name"] {
        if let Some(attribute) = testcase.try_get_attribute(name)? {
            parts.push(attribute.normalized_value(quick_xml::XmlVersion::Implicit1_0)?.trim().to_owned());
        }
    }
    parts.retain(|part| !part.is_empty());
    Ok(parts.join("."))
}
