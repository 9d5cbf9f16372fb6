//! Reads what `cargo test` and cargo-nextest print for people, and the harness's events where a run asks for those.

use std::{
    collections::{BTreeMap, HashMap},
    path::Path,
};

use super::{
    Binary,
    libtest::{self, failure},
};
use crate::{
    driver::{Listener, now},
    event::{Ending, Reported},
    runners::naming::file_of,
    tail::few_last_lines,
};

/// Of what one test has printed, the end is kept.
const MOST_OUTPUT_BYTES: usize = 32 << 10;
const MOST_FAILURES_WITH_OUTPUT: usize = 1000;
const NAME_ENDINGS: [&str; 3] = [" - should panic", " - compile fail", " - compile"];
/// Lines that are read at once still get times in their order.
const LEAST_STEP_SECONDS: f64 = 20e-6;

/// The part of the output that one test binary, or rustdoc, has printed.
#[derive(Default)]
enum Section<'a> {
    #[default]
    Other,
    Binary(&'a Binary),
    Doctests,
}

#[derive(Default)]
pub struct Reader<'a> {
    binaries: &'a [Binary],
    /// The harness's, for each binary.
    threads: usize,
    /// The command may set one thread where we cannot see it, so only tests that end out of turn show that it has not.
    pub may_be_serial: bool,
    section: Section<'a>,
    /// When the section's first test started, and when its latest line came.
    began: f64,
    latest: f64,
    ends: Vec<(String, f64)>,
    /// From the harness's events.
    starts: HashMap<String, f64>,
    has_result: bool,
    has_failed: bool,
    /// By the harness's own count, and by the lines that were understood.
    failures_counted: usize,
    failures_heard: usize,
    /// With one thread, a test's own output can come between its name and its result.
    awaiting_result: Option<String>,
    /// The harness prints what each has printed after the last test.
    failures: BTreeMap<String, String>,
    printing: Option<String>,
    output: String,
}

impl<'a> Reader<'a> {
    /// Unless cargo says which binary it starts, that must be `only`.
    pub fn new(binaries: &'a [Binary], threads: usize, only: Option<&'a Binary>) -> Self {
        Self { binaries, threads, section: only.map_or(Section::Other, Section::Binary), ..Self::default() }
    }

    fn time(&mut self) -> f64 {
        self.latest = now().max(self.latest + LEAST_STEP_SECONDS);
        self.latest
    }

    pub fn read(&mut self, line: &str, listener: &mut Listener) {
        if let Some(event) = libtest::event(line).filter(|_| self.printing.is_none()) {
            return self.read_event(&event, listener);
        }
        let (indented, words) = (line.strip_prefix("   ").map(str::trim), line.split_whitespace().collect::<Vec<_>>());
        if let Some(started) =
            indented.and_then(|rest| rest.strip_prefix("Running ")).filter(|rest| rest.ends_with([')', '`']))
        {
            self.end_section(listener);
            self.section = self.binary_of(started).map_or(Section::Other, Section::Binary);
        } else if indented.is_some_and(|rest| rest.starts_with("Doc-tests ")) {
            self.end_section(listener);
            self.section = Section::Doctests;
        } else if let Some((id, status, seconds)) = self.nextest_result(line) {
            self.end_section(listener);
            listener.differs();
            listener.ran(&id, now() - seconds..now(), "");
            self.printing = (status == Reported::Failed).then(|| id.clone());
            self.result(id, status, listener);
        } else if let ["running", count, "tests"] = words[..] {
            self.began = self.time();
            if count != "0" && self.threads > 1 {
                listener.differs();
            }
        } else if line.starts_with("test result: ") {
            self.has_result = true;
            let count = words.windows(2).find(|pair| pair[1] == "failed;");
            // Doctests that are built together have a result of their own.
            let earlier = if matches!(self.section, Section::Doctests) { self.failures_counted } else { 0 };
            self.failures_counted = earlier + count.and_then(|pair| pair[0].parse::<u32>().ok()).unwrap_or(0) as usize;
        } else if line.starts_with("error: test failed") || line.starts_with("error: doctest failed") {
            self.has_failed = true;
        } else if let Some(name) = line.strip_prefix("---- ").and_then(|rest| rest.strip_suffix(" stdout ----")) {
            self.printing = self.id_of(name);
        } else if line == "failures:" || words.first() == Some(&"Summary") {
            self.printing = None;
        } else if let Some(output) = self.printing.as_ref().and_then(|id| self.failures.get_mut(id)) {
            keep(output, if matches!(self.section, Section::Other) { line.trim_start() } else { line });
        } else {
            self.read_result(line, listener);
        }
    }

    fn read_event(&mut self, event: &libtest::Event, listener: &mut Listener) {
        self.has_result |= event.subject == "suite" && event.event != "started";
        let (Some(id), Section::Binary(binary)) = (self.id_of(&event.name), &self.section) else { return };
        let (host, time) = (&binary.module, self.time());
        if let Some((ending, start)) = event.ending().and_then(|ending| Some((ending, self.starts.remove(&id)?))) {
            listener.ran(&id, start..time, host);
            listener.outcome(&id, ending);
        } else if event.subject == "test" && event.event == "started" {
            listener.began(&id);
            self.starts.insert(id, time);
        }
    }

    fn read_result(&mut self, line: &str, listener: &mut Listener) {
        let mut result = line;
        match line.split_once("test ").and_then(|(_, rest)| rest.split_once(" ... ")) {
            Some((name, rest)) => (self.awaiting_result, result) = (self.id_of(name), rest),
            None => keep(&mut self.output, line),
        }
        let status = match result.split([',', ' ']).next() {
            Some("ok") => Reported::Passed,
            Some("FAILED") => Reported::Failed,
            Some("ignored") => Reported::Skipped,
            _ => return,
        };
        if let Some(id) = self.awaiting_result.take() {
            let time = self.time();
            self.ends.extend((self.ends.len() < flakesift_core::suite::MAX_TESTS).then(|| (id.clone(), time)));
            self.result(id, status, listener);
        }
    }

    fn result(&mut self, id: String, status: Reported, listener: &mut Listener) {
        self.failures_heard += usize::from(status == Reported::Failed);
        if status == Reported::Failed && self.failures.len() < MOST_FAILURES_WITH_OUTPUT {
            // This keeps its place in the order until its output has come.
            listener.began(&id);
            listener.paused(&id);
            self.failures.insert(id, String::new());
        } else {
            listener.outcome(&id, status.into());
        }
    }

    /// Takes "unittests src/lib.rs (target/debug/deps/shop-0123)", or with `--verbose` the command in backticks.
    fn binary_of(&self, started: &str) -> Option<&'a Binary> {
        let in_backticks = || started.trim_matches('`').split(' ').find(|word| word.contains("/deps/"));
        let program =
            started.strip_suffix(')').and_then(|rest| Some(rest.rsplit_once(" (")?.1)).or_else(in_backticks)?;
        binary_at(self.binaries, program.as_ref())
    }

    fn id_of(&self, name: &str) -> Option<String> {
        let name = NAME_ENDINGS.iter().find_map(|ending| name.strip_suffix(ending)).unwrap_or(name);
        match self.section {
            // Some tests print lines like the harness's for the files that they try.
            Section::Binary(binary) if binary.has_harness && !name.contains(['/', ' ', '.']) => {
                Some(format!("{}::{name}", binary.module))
            }
            Section::Doctests => Some(name.replacen(" - ", "::", 1)),
            Section::Binary(_) | Section::Other => None,
        }
    }

    /// Takes "TRY 2 FAIL [   0.004s] (3/9) shop::cart adds_up".
    fn nextest_result(&self, line: &str) -> Option<(String, Reported, f64)> {
        let (status, rest) = line.split_once(" [")?;
        let status = match status.split_whitespace().next_back()? {
            "PASS" | "LEAK" => Reported::Passed,
            "SKIP" => Reported::Skipped,
            "FAIL" | "TIMEOUT" | "TMT" | "ABORT" | "LEAK-FAIL" | "SIGABRT" | "SIGSEGV" | "SIGKILL" => Reported::Failed,
            _ => return None,
        };
        let (seconds, rest) = rest.split_once("] ")?;
        let (seconds, mut words) =
            (seconds.trim().trim_end_matches('s').parse().unwrap_or(0.0), rest.split_whitespace().rev());
        let (name, binary_id) = words.next().zip(words.next())?;
        let is_named = |binary: &&Binary| {
            let package = binary.launcher.variables.get("CARGO_PKG_NAME").map_or("", String::as_str);
            match &binary.selection[..] {
                [kind, target] if kind == "--test" => binary_id == format!("{package}::{target}"),
                [kind, target] => binary_id == format!("{package}::{}/{target}", &kind[2..]),
                _ => binary_id == package,
            }
        };
        let binary = self.binaries.iter().find(is_named)?;
        Some((
            if binary.has_harness { format!("{}::{name}", binary.module) } else { binary.module.clone() },
            status,
            seconds,
        ))
    }

    pub fn end_section(&mut self, listener: &mut Listener) {
        let fresh = Self {
            latest: self.latest,
            may_be_serial: self.may_be_serial,
            ..Self::new(self.binaries, self.threads, None)
        };
        let has_missed_one = self.failures_counted > self.failures_heard;
        let Self { section, has_result, has_failed, failures, output, began, ends, .. } =
            std::mem::replace(self, fresh);
        let is_timed = began > 0.0 && !(self.may_be_serial && ends.is_sorted_by_key(|(id, _)| id));
        if let (Section::Binary(binary), true) = (&section, is_timed) {
            spans(began, self.threads, &ends).for_each(|(id, span)| listener.ran(id, span, &binary.module));
        }
        failures.iter().for_each(|(id, printed)| listener.outcome(id, failure(printed, "")));
        match section {
            Section::Binary(binary) if !binary.has_harness && has_failed => {
                listener.outcome(&binary.module, Ending::new(Reported::Failed, "Exit", few_last_lines(&output)));
            }
            Section::Binary(binary) if !binary.has_harness => listener.outcome(&binary.module, Reported::Passed.into()),
            Section::Binary(binary) if has_failed && (failures.is_empty() || !has_result || has_missed_one) => {
                listener.shared_failure(&binary.module, few_last_lines(&output));
            }
            Section::Doctests if has_failed && (failures.is_empty() || !has_result || has_missed_one) => {
                listener.shared_failure("doctests", few_last_lines(&output));
            }
            _ => {}
        }
    }
}

/// Other features give a binary another hash. Among namesakes, rustc's list of its sources says which it is.
pub fn binary_at<'a>(binaries: &'a [Binary], program: &Path) -> Option<&'a Binary> {
    let stem = |program: &Path| Some(program.file_name()?.to_str()?.rsplit_once('-')?.0.to_owned());
    let namesakes = binaries.iter().filter(|binary| stem(&binary.launcher.program) == stem(program));
    namesakes.clone().find(|binary| binary.launcher.program.file_name() == program.file_name()).or_else(|| {
        let sources = std::fs::read_to_string(program.with_extension("d")).unwrap_or_default();
        let root = Path::new(sources.split_once(": ")?.1.split_whitespace().next()?);
        let is_same = |own: &Path| own.ends_with(root) || root.ends_with(own);
        let fitting = namesakes.filter(|binary| is_same(file_of(&binary.module).trim_start_matches("../").as_ref()));
        fitting.min_by_key(|binary| binary.module.len().abs_diff(root.as_os_str().len()))
    })
}

fn keep(output: &mut String, line: &str) {
    output.extend([line, "\n"]);
    if output.len() > 2 * MOST_OUTPUT_BYTES {
        output.drain(..output.ceil_char_boundary(output.len() - MOST_OUTPUT_BYTES));
    }
}

/// The harness starts its tests in the order of their names: the first ones at once, and then one whenever one ends.
///
/// `ends` has each test with its end, in the order of those. Each comes out with its start and its end.
fn spans(began: f64, threads: usize, ends: &[(String, f64)]) -> impl Iterator<Item = (&str, std::ops::Range<f64>)> {
    let mut by_name: Vec<_> = ends.iter().collect();
    by_name.sort_by_key(|(id, _)| id);
    let start = move |place: usize| place.checked_sub(threads).map_or(began, |before| ends[before].1);
    by_name.into_iter().enumerate().map(move |(place, (id, end))| (&**id, start(place).min(*end)..*end))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_test_starts_when_a_thread_comes_free() {
        let ends = [("b", 1.0), ("c", 2.0), ("d", 3.0), ("a", 4.0)].map(|(id, end)| (id.to_owned(), end));
        let spans: Vec<_> = super::spans(0.0, 2, &ends).collect();
        assert_eq!(spans, [("a", 0.0..4.0), ("b", 0.0..1.0), ("c", 1.0..2.0), ("d", 2.0..3.0)]);
    }
}
