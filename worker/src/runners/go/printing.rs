//! Turns the events of `go test -json` back into what it prints without that flag.

use std::collections::BTreeMap;

use super::{native::Event, stream::is_framing};

/// Of one test's output, the end is kept.
const MOST_BYTES: usize = 4 << 20;

pub struct QuietOutput {
    /// By package and test: what is printed only if that fails.
    kept: BTreeMap<(String, String), String>,
    /// If no package is named, all is shown but what the tests that pass have logged.
    shows_passing: bool,
}

/// Without `-v`, a failure's heading comes before its log, and subtests that pass are not named.
fn as_failure(output: &str) -> String {
    let is_noise = |line: &str| ["--- PASS", "--- SKIP"].iter().any(|start| line.starts_with(start));
    let is_shown = |line: &&str| line.starts_with("--- FAIL") || !(is_framing(line) || is_noise(line));
    let mut lines = Vec::from_iter(output.split_inclusive('\n').filter(|line| is_shown(&line.trim_start())));
    lines.sort_by_key(|line| !line.trim_start().starts_with("--- FAIL"));
    lines.concat()
}

impl QuietOutput {
    pub fn new(shows_passing: bool) -> Self {
        Self { kept: BTreeMap::new(), shows_passing }
    }

    /// What is to be printed now.
    pub fn after(&mut self, event: &Event) -> String {
        let key = (event.package.clone(), event.test.split('/').next().unwrap_or_default().to_owned());
        let is_whole = key.1 == event.test;
        match &*event.action {
            "output" => {
                let kept = self.kept.entry(key).or_default();
                kept.push_str(&event.output);
                if kept.len() > 2 * MOST_BYTES {
                    kept.drain(..kept.ceil_char_boundary(kept.len() - MOST_BYTES));
                }
                String::new()
            }
            "fail" if event.test.is_empty() => {
                let own = self.kept.remove(&key).unwrap_or_default();
                let unfinished = self.kept.extract_if(.., |(package, _), _| *package == event.package);
                unfinished.map(|(_, output)| as_failure(&output)).chain([own]).collect()
            }
            "fail" if is_whole => {
                let before = self.kept.remove(&(event.package.clone(), String::new())).unwrap_or_default();
                before + &as_failure(&self.kept.remove(&key).unwrap_or_default())
            }
            "pass" | "skip" if event.test.is_empty() && self.shows_passing => {
                self.kept.remove(&key).unwrap_or_default()
            }
            "pass" | "skip" if is_whole && self.shows_passing => {
                let output = as_failure(&self.kept.remove(&key).unwrap_or_default());
                output.split_inclusive('\n').filter(|line| !line.starts_with("    ")).collect()
            }
            "pass" | "skip" if is_whole => {
                let output = self.kept.remove(&key).filter(|_| event.test.is_empty()).unwrap_or_default();
                output.split_inclusive('\n').next_back().unwrap_or_default().to_owned()
            }
            _ => String::new(),
        }
    }
}
