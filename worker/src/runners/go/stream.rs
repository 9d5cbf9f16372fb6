//! Reads what a Go test binary prints with `-test.v`.

use std::collections::{HashMap, HashSet, VecDeque};

use super::{build::INJECTED_NAME, name, said};
use crate::{
    driver::{Ended, Relay, RequestedTest},
    event::{Ending, Event, Reported},
};

/// With `-test.v=test2json`, it starts each of the framework's own lines.
const MARKER: char = '\u{16}';
/// The injected code's own tests start with this.
const OURS: &str = "flakesift";
const MOST_LINES: usize = 200;
const MOST_LINE_BYTES: usize = 1000;
const MOST_MESSAGE_BYTES: usize = 3900;
const MOST_FRAMES: usize = 4;

pub struct Stream<'a> {
    tests: &'a [RequestedTest<'a>],
    /// `go test -v` has no markers.
    is_plain: bool,
    /// A package and its external tests may both have a name.
    unstarted: HashMap<&'a str, VecDeque<usize>>,
    paused: HashMap<&'a str, VecDeque<usize>>,
    running: Option<Running<'a>>,
    /// From the start of a panic's report on.
    panic: Option<String>,
    is_over: bool,
    /// The tests are having a turn that does not count.
    is_rehearsing: bool,
}

struct Running<'a> {
    name: &'a str,
    position: usize,
    /// It is final only at the next line of the framework, since a panic is reported after it.
    status: Option<Reported>,
    /// The test or subtest that is printing, and what each has printed.
    speaker: String,
    lines: VecDeque<(String, String)>,
    failed: HashSet<String>,
}

impl Running<'_> {
    fn message(&self) -> String {
        let (mut message, mut last) = (Vec::new(), self.name);
        for (speaker, line) in self.lines.iter().filter(|(speaker, _)| self.failed.contains(speaker)) {
            let is_new = std::mem::replace(&mut last, speaker) != speaker;
            message.push(if is_new { format!("{speaker}: {line}") } else { line.clone() });
        }
        end_of(&message.join("\n"))
    }
}

/// A test logs as it goes, so the end of its output says what failed.
pub fn end_of(message: &str) -> String {
    let start = message.ceil_char_boundary(message.len().saturating_sub(MOST_MESSAGE_BYTES));
    [if start > 0 { "…" } else { "" }, &message[start..]].concat()
}

/// Without the bytes by which the framework marks its own lines and errors.
fn without_marks(text: &str) -> String {
    text.replace([MARKER, '\u{e}', '\u{f}'], "")
}

impl<'a> Stream<'a> {
    pub fn new(tests: &'a [RequestedTest<'a>], is_plain: bool) -> Self {
        let mut unstarted: HashMap<_, VecDeque<_>> = HashMap::new();
        tests.iter().for_each(|test| unstarted.entry(name(test.id)).or_default().push_back(test.position));
        Self {
            tests,
            is_plain,
            unstarted,
            paused: HashMap::new(),
            running: None,
            panic: None,
            is_over: false,
            is_rehearsing: false,
        }
    }

    pub fn read(&mut self, line: &str, relay: &mut Relay) {
        self.is_rehearsing = said(line, "rehearsing ").map_or(self.is_rehearsing, |is_on| is_on == "true");
        // A TestMain may run the tests again, and only its exit status tells of that.
        if self.is_rehearsing || self.is_over {
            return;
        }
        if let Some(activity) = said(line, "activity ").and_then(|text| serde_json::from_str(text).ok()) {
            return relay.attach(&Event::Activity(activity));
        }
        let (printed, own) = match line.rsplit_once(MARKER) {
            Some((printed, own)) => (printed, own),
            None if self.is_plain && is_framing(line.trim_start()) => ("", line),
            None => (line, ""),
        };
        self.note(&without_marks(printed));
        let mut words = own.split_whitespace();
        match (words.next(), words.next(), words.next().unwrap_or_default()) {
            (Some("PASS" | "FAIL"), None, _) if self.panic.is_none() || !self.is_plain => {
                self.settle(relay);
                self.is_over = true;
            }
            (Some("==="), Some(action @ ("RUN" | "CONT" | "PAUSE" | "NAME")), test) => self.switch(action, test, relay),
            (Some("---"), Some(result), test) => self.result(result, test, relay),
            _ => {}
        }
    }

    fn note(&mut self, printed: &str) {
        let printed = &printed[..printed.floor_char_boundary(MOST_LINE_BYTES)];
        if is_panic(printed) {
            self.panic.get_or_insert_default();
        }
        match (&mut self.panic, &mut self.running) {
            (Some(panic), _) if panic.len() < MOST_LINES * MOST_LINE_BYTES => panic.extend([printed, "\n"]),
            // The framework indents what a test logs. An example's failure follows its result.
            (None, Some(running))
                if printed.starts_with("    ") || (running.status.is_some() && !printed.is_empty()) =>
            {
                running.lines.push_back((running.speaker.clone(), printed.trim().to_owned()));
                running.lines.drain(..running.lines.len().saturating_sub(MOST_LINES));
            }
            _ => {}
        }
    }

    fn switch(&mut self, action: &str, test: &str, relay: &mut Relay) {
        if action == "NAME" || test.contains('/') {
            self.running
                .iter_mut()
                .filter(|_| !test.is_empty())
                .for_each(|running| test.clone_into(&mut running.speaker));
        } else if action == "PAUSE" {
            if let Some(running) = self.running.take() {
                self.paused.entry(running.name).or_default().push_back(running.position);
                relay.postpone();
            }
        } else {
            self.settle(relay);
            if !test.starts_with(OURS) {
                self.start(action == "CONT", test, relay);
            }
        }
    }

    fn start(&mut self, was_paused: bool, test: &str, relay: &mut Relay) {
        let waiting = if was_paused { &mut self.paused } else { &mut self.unstarted };
        let name = waiting.get_key_value(test).map(|(name, _)| *name).filter(|_| self.running.is_none());
        let Some((name, position)) = name.zip(waiting.get_mut(test).and_then(VecDeque::pop_front)) else {
            return relay.stray();
        };
        relay.start(position);
        let (lines, failed) = Default::default();
        self.running = Some(Running { name, position, status: None, speaker: name.to_owned(), lines, failed });
    }

    fn result(&mut self, result: &str, test: &str, relay: &mut Relay) {
        if test.starts_with(OURS) {
            return self.settle(relay);
        }
        let Some(running) = &mut self.running else { return };
        if result == "FAIL:" && running.failed.len() < MOST_LINES {
            running.failed.insert(test.to_owned());
        }
        if test == running.name {
            running.status = Some(match result {
                "PASS:" => Reported::Passed,
                "SKIP:" => Reported::Skipped,
                _ => Reported::Failed,
            });
        }
    }

    /// The process has gone on, so what looked like a panic was only printed.
    fn settle(&mut self, relay: &mut Relay) {
        self.panic = None;
        if let Some(running) = self.running.take_if(|running| running.status.is_some()) {
            relay.end(Ending::new(running.status.unwrap_or(Reported::Failed), "", running.message()));
        }
    }

    /// Says whether the run goes on.
    pub fn finish(mut self, package: &str, mut ended: Ended, relay: &mut Relay) -> bool {
        let printed = ended.output.lines().filter(|line| !line.starts_with(MARKER));
        ended.output = without_marks(&printed.collect::<Vec<_>>().join("\n"));
        let panic = self.panic.take().filter(|_| !self.is_over && !ended.succeeded());
        let Some((panic, running)) = panic.zip(self.running.as_ref()) else {
            self.settle(relay);
            return relay.process_ended(package, self.tests, ended, self.is_over);
        };
        let is_in = |test: &str| is_in_stack(test, &panic);
        let owner = self.tests.iter().map(|test| name(test.id)).find(|test| is_in(test));
        match owner.filter(|_| running.status != Some(Reported::Failed) && !is_in(running.name)) {
            Some(owner) => {
                relay.postpone();
                relay.shared_failure(
                    owner,
                    format!("a goroutine that it left behind ended the process.\n{}", summary(&panic)),
                );
            }
            None => relay.end(Ending::new(Reported::Panicked, "", summary(&panic))),
        }
        relay.halt();
        false
    }
}

/// Whether the goroutine that panicked is the test's, or was started by it.
pub fn is_in_stack(test: &str, panic: &str) -> bool {
    let goroutine = panic.split("\n\n").nth(1).unwrap_or_default();
    ["(", ".", " "].iter().any(|end| goroutine.contains(&format!(".{test}{end}")))
}

pub fn is_panic(line: &str) -> bool {
    line.starts_with("panic: ") || line.starts_with("fatal error: ")
}

pub fn is_framing(line: &str) -> bool {
    ["PASS", "FAIL"].contains(&line) || line.starts_with("=== ") || line.starts_with("--- ")
}

pub fn summary(panic: &str) -> String {
    let (message, stack) = panic.split_once("\n\n").unwrap_or((panic, ""));
    let message = message.lines().next().unwrap_or_default();
    format!("{}\n{}", message.split(" [recovered").next().unwrap_or(message), frames(stack)).trim_end().to_owned()
}

/// The places in a goroutine's stack, without those in the runtime or the framework.
fn frames(stack: &str) -> String {
    let lines: Vec<&str> = stack.lines().take_while(|line| !line.is_empty()).collect();
    let is_own =
        |call: &str| !["runtime", "testing.", "panic(", "created by "].iter().any(|start| call.starts_with(start));
    let calls = lines
        .windows(2)
        .filter(|pair| pair[1].starts_with('\t') && is_own(pair[0]) && !pair[1].contains(INJECTED_NAME));
    let place = |pair: &[&str]| format!("at {}", pair[1].trim().split(" +0x").next().unwrap_or_default());
    calls.map(place).take(MOST_FRAMES).collect::<Vec<_>>().join("\n")
}

/// Where the test was, from the dump of all goroutines.
pub fn last_words(output: &str) -> String {
    let is_running = |stack: &&str| stack.contains("testing.tRunner(") && !stack.contains("testing.(*T).Parallel(");
    // The latest is the innermost subtest.
    output.rsplit("\n\n").filter(is_running).map(frames).find(|frames| !frames.is_empty()).unwrap_or_default()
}
