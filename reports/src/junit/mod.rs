//! JUnit XML, in the dialects of the tools that write it.

mod attempts;
mod document;
mod failure;
mod kinds;

use std::io::Read;

use self::document::Document;
pub use self::failure::rust_panic;
use crate::{
    Case, Outcome,
    text::{Position, StrayByte, Text},
};

pub const MOST_BYTES: u64 = 1 << 30;
/// For one tag, or one stretch of text.
const MOST_BYTES_AT_ONCE: u64 = 128 << 20;
/// Of a name or a message.
const KEPT_BYTES: usize = 4000;
const MOST_DEPTH: usize = 200;
const MOST_CASES: usize = 2_000_000;

#[derive(Debug, thiserror::Error)]
pub enum InvalidXml {
    #[error("at {0}: {1}. Check the tool that wrote it")]
    Malformed(Position, String),
    #[error("the XML ends early, at {0}. Get the whole report")]
    Truncated(Position),
    #[error("at {0}: it has {1}, which is the limit. Split the report, or leave the tests' output out of it")]
    TooLarge(Position, String),
    #[error("it is empty. Check that the tests ran to their end")]
    Empty,
    #[error("it is not JUnit XML, as it has no <testsuite> or <testcase>. Have the test framework write that format")]
    Foreign,
    #[error(transparent)]
    Name(#[from] StrayByte),
    #[error(transparent)]
    Unreadable(#[from] std::io::Error),
}

/// What one report says of its tests.
#[derive(Debug, Default, PartialEq)]
pub struct Report {
    pub tests: Vec<Test>,
    /// Failures that are no test's, such as that of a build.
    pub problems: Vec<String>,
    /// The machines that attempts refer to. The first is the unknown one.
    pub hosts: Vec<String>,
    pub unix_millis: Option<u64>,
    /// Of its content, whatever the encoding.
    pub digest: [u8; 32],
    /// It is a run that flakesift has listened to, so its ids are a runner's.
    pub is_heard: bool,
}

#[derive(Debug, PartialEq)]
pub struct Test {
    /// Unique in the report.
    pub id: String,
    /// Empty unless the report gives it.
    pub file: String,
    /// For a subtest: the position of its test, which fails with it.
    pub part_of: Option<usize>,
    /// Oldest first, and never none.
    pub attempts: Vec<Attempt>,
    /// The paths of Playwright's traces, as the report has them.
    pub traces: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Attempt {
    pub outcome: Outcome,
    pub host: usize,
}

fn shortened(mut text: String) -> String {
    text.truncate(text.floor_char_boundary(KEPT_BYTES));
    text
}

pub fn read(source: impl Read) -> Result<Report, InvalidXml> {
    Ok(attempts::gather(Document::read(Text::new(source))?))
}

/// Each test's `testcase` as it stands, and the failures that are no test's. A failed attempt is a failure, even where a retry then passed.
pub fn parse(text: Text<impl Read>) -> Result<(Vec<Case>, Vec<String>), InvalidXml> {
    let case = |mut case: document::Case| {
        let failed = case.attempts.iter().position(Outcome::is_failure).unwrap_or(0);
        let passed_on_retry = case.attempts[failed].is_failure() && case.attempts.last() == Some(&Outcome::Passed);
        let outcome = case.attempts.swap_remove(failed);
        Case { outcome, passed_on_retry, class: case.class, name: case.name, seconds: case.seconds, start: case.start }
    };
    let mut document = Document::read(text)?;
    let problems = attempts::take_problems(&mut document);
    Ok((document.cases.into_iter().map(case).collect(), problems))
}
