//! Makes a report of a run that `flakesift test` has listened to, so that it is judged and stored like any other.

use std::collections::HashSet;

use flakesift_proto::v1;
use flakesift_reports::{
    Outcome,
    junit::{Attempt, Report, Test},
};
use prost::Message;
use sha2::{Digest, Sha256};

use crate::error::{Error, check_name, invalid};

/// Of an id or a message.
const MOST_BYTES: usize = 64 << 10;

pub fn report_of(run: &v1::TestRun) -> Result<Report, Error> {
    check_name("a worker", &run.worker)?;
    let mut seen = HashSet::new();
    if let Some(test) = run.tests.iter().find(|own| !(1..MOST_BYTES).contains(&own.id.len()) || !seen.insert(&own.id)) {
        return Err(invalid(format!("the id {:.200?} is empty, over 64 KiB or in the run twice", test.id)));
    }
    Ok(Report {
        tests: run.tests.iter().map(test_of).collect(),
        problems: Vec::new(),
        hosts: vec![String::new(), run.worker.clone()],
        unix_millis: Some(run.unix_millis),
        digest: Sha256::digest(run.encode_to_vec()).into(),
        is_heard: true,
    })
}

fn test_of(test: &v1::RanTest) -> Test {
    let kept = |text: &String| text[..text.floor_char_boundary(MOST_BYTES)].to_owned();
    let failure =
        test.failure.as_ref().map(|own| Outcome::Failed { error_type: kept(&own.r#type), message: kept(&own.message) });
    let last = if test.passed { Some(Outcome::Passed) } else { failure.is_none().then_some(Outcome::Skipped) };
    let attempts = failure.into_iter().chain(last).map(|outcome| Attempt { outcome, host: 1 }).collect();
    Test { id: test.id.clone(), file: String::new(), part_of: None, attempts, traces: Vec::new() }
}
