//! Reads what Rust's test harness prints.

use std::collections::HashMap;

use flakesift_reports::junit::rust_panic;
use serde::Deserialize;

use crate::{
    driver::{Relay, RequestedTest},
    event::{Ending, Reported},
    tail::few_last_lines,
};

/// A test can write to the same output, so an event may start anywhere in a line.
const EVENT_START: &str = r#"{ "type": ""#;

#[derive(Deserialize)]
pub struct Event {
    #[serde(rename = "type")]
    pub subject: String,
    pub event: String,
    #[serde(default)]
    pub name: String,
    #[serde(default)]
    stdout: String,
    #[serde(default)]
    message: String,
}

impl Event {
    /// Nothing unless a test has ended.
    pub fn ending(&self) -> Option<Ending> {
        match (&*self.subject, &*self.event) {
            ("test", "ok") => Some(Reported::Passed.into()),
            ("test", "ignored") => Some(Reported::Skipped.into()),
            ("test", "failed") => Some(failure(&self.stdout, &self.message)),
            _ => None,
        }
    }
}

pub fn event(line: &str) -> Option<Event> {
    line.match_indices(EVENT_START).find_map(|(at, _)| serde_json::from_str(&line[at..]).ok())
}

pub fn started(line: &str) -> Option<String> {
    event(line).filter(|event| event.subject == "test" && event.event == "started").map(|event| event.name)
}

pub struct Stream<'a> {
    positions: HashMap<&'a str, usize>,
    running: Option<String>,
    pub is_over: bool,
}

impl<'a> Stream<'a> {
    pub fn new(tests: &[RequestedTest<'a>]) -> Self {
        Self { positions: tests.iter().map(|test| (test.id, test.position)).collect(), running: None, is_over: false }
    }

    pub fn read(&mut self, line: &str, relay: &mut Relay) {
        // While a test runs, any other event is something that it printed.
        let is_own = |event: &Event| self.running.as_ref().is_none_or(|running| *running == event.name);
        let Some(event) = event(line).filter(is_own) else { return };
        match (&*event.subject, &*event.event) {
            ("suite", stage) => self.is_over = stage != "started",
            ("test", "started") => {
                match self.positions.get(&*event.name) {
                    Some(&position) => relay.start(position),
                    None => relay.stray(),
                }
                self.running = Some(event.name);
            }
            _ => {
                if let Some(ending) = event.ending() {
                    self.running = None;
                    relay.end(ending);
                }
            }
        }
    }
}

/// `stdout` is what the test printed, and `message` what the harness adds.
pub fn failure(stdout: &str, message: &str) -> Ending {
    match rust_panic(stdout) {
        Some(panic) => Ending::new(Reported::Panicked, "panic", format!("{panic}\n{message}").trim_end().to_owned()),
        None => {
            let said = stdout.rfind("Error: ").map_or(stdout.trim(), |at| stdout[at..].trim());
            Ending::new(Reported::Failed, "", format!("{said}\n{message}").trim().to_owned())
        }
    }
}

/// What was printed past the harness's capture since the last event, such as the news of a stack overflow.
pub fn last_words(output: &str) -> String {
    let since =
        output.rsplit_once(EVENT_START).map_or(output, |(_, rest)| rest.split_once('\n').map_or("", |(_, rest)| rest));
    few_last_lines(since)
}
