//! The protocol of code that a runner injects into a framework's process.
//!
//! It writes [`Message`]s to the named pipe `$FLAKESIFT_EVENTS`, one JSON object to a line. It runs the tests that the
//! file `$FLAKESIFT_TESTS` has on its lines, or lists the suite if that variable is not set.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;
use flakesift_core::delay::Activity;
use serde::Deserialize;
use serde_json::Value;

use super::{
    DriverFiles, Ended, Relay, RequestedTest,
    child::{Line, PAUSE_MILLIS, watch},
};
use crate::event::{Ending, Event};

#[derive(Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
enum Message {
    Test(Found),
    Uncollected {
        module: String,
        message: String,
    },
    /// `test` is a line of the file, from 0, or null for a test that was not asked for. A set-up may send this for the
    /// first test that needs it.
    Start {
        test: Option<usize>,
    },
    /// Another module is being loaded.
    Loading,
    /// The framework's own file on the running test.
    Trace {
        file: PathBuf,
    },
    Activity(Activity),
    End(Ending),
    /// Listing only: what else the runner wants to know.
    Facts {
        facts: Value,
    },
    SharedFailure {
        name: String,
        message: String,
    },
    Done,
}

#[derive(Deserialize)]
pub struct Found {
    pub id: String,
    #[serde(default)]
    pub module: String,
    pub groups: Vec<String>,
    pub pin: Option<String>,
}

#[derive(Default)]
pub struct Listed {
    pub tests: Vec<Found>,
    /// Modules, with their errors.
    pub uncollected: Vec<(String, String)>,
    pub facts: Value,
}

fn listen(mut command: Command, driver_files: &DriverFiles, mut hear: impl FnMut(Message)) -> Result<(Ended, bool)> {
    let (pipe, mut is_orderly) = (driver_files.path("events")?, false);
    command.env("FLAKESIFT_EVENTS", &pipe).stdin(std::process::Stdio::null());
    let ended = watch(command, Some(&pipe), PAUSE_MILLIS, std::io::stderr(), |line| {
        let Line::Sent(line) = line else { return };
        // No outcome can be trusted after one that was lost.
        let message = serde_json::from_str(line).unwrap_or(Message::Start { test: None });
        is_orderly |= matches!(message, Message::Done);
        hear(message);
    })?;
    Ok((ended, is_orderly))
}

/// Gives how the process ended instead, if that was before it had listed everything.
pub fn list_injected(mut command: Command, driver_files: &DriverFiles) -> Result<Result<Listed, Ended>> {
    command.env_remove("FLAKESIFT_TESTS");
    let mut listed = Listed::default();
    let (ended, is_orderly) = listen(command, driver_files, |message| match message {
        Message::Test(found) if listed.tests.len() <= flakesift_core::suite::MAX_TESTS => listed.tests.push(found),
        Message::Uncollected { module, message } => listed.uncollected.push((module, message)),
        Message::Facts { facts } => listed.facts = facts,
        _ => {}
    })?;
    Ok(if is_orderly { Ok(listed) } else { Err(ended) })
}

/// Says whether the run goes on. The ids of `tests` are those that the injected code knows.
pub fn run_injected(
    command: Command,
    module: &str,
    tests: &[RequestedTest],
    driver_files: &DriverFiles,
    relay: &mut Relay,
) -> Result<bool> {
    run_traced(command, module, tests, driver_files, relay, |_, _, _| ())
}

/// The same, and `take_trace` gets each trace with its test.
pub fn run_traced(
    mut command: Command,
    module: &str,
    tests: &[RequestedTest],
    driver_files: &DriverFiles,
    relay: &mut Relay,
    mut take_trace: impl FnMut(&Path, &RequestedTest, &mut Relay),
) -> Result<bool> {
    let mut running = None;
    command.env("FLAKESIFT_TESTS", driver_files.file("tests", tests.iter().map(|test| test.id))?);
    relay.loading(0);
    let (ended, is_orderly) = listen(command, driver_files, |message| match message {
        Message::Start { test } => match test.and_then(|line| tests.get(line)) {
            Some(test) => relay.start(running.insert(test).position),
            None => relay.stray(),
        },
        Message::Loading | Message::Done => relay.between(),
        Message::Activity(activity) => relay.attach(&Event::Activity(activity)),
        Message::End(ending) => relay.end(ending),
        Message::SharedFailure { name, message } => relay.shared_failure(&name, message),
        Message::Uncollected { module, message } => relay.uncollected(&module, message),
        Message::Trace { file } => running.into_iter().for_each(|test| take_trace(&file, test, relay)),
        Message::Test(_) | Message::Facts { .. } => {}
    })?;
    Ok(relay.process_ended(module, tests, ended, is_orderly))
}
