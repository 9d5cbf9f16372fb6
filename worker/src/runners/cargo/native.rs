//! Runs `cargo test` or cargo-nextest as the project has it, and reads what those print for people.
//!
//! That needs no flag or variable, so it also works under a command of the user's.

use std::{collections::BTreeMap, path::Path, process::Command};

use anyhow::Result;

use super::{Binary, Cargo, libtest::failure};
use crate::{
    driver::{DriverFiles, Ended, Listener, NativeRun, OwnCommand},
    event::{Ending, Reported},
    runners::shell_line,
    tail::few_last_lines,
};

/// Of what one test has printed, the end is kept.
const MOST_OUTPUT_BYTES: usize = 32 << 10;
const MOST_FAILURES_WITH_OUTPUT: usize = 1000;
const NAME_ENDINGS: [&str; 3] = [" - should panic", " - compile fail", " - compile"];
/// The project's own settings could make the output another.
const PLAIN_OUTPUT: [(&str, &str); 5] = [
    ("CARGO_TERM_COLOR", "never"),
    ("CARGO_TERM_VERBOSE", "false"),
    ("NEXTEST_STATUS_LEVEL", "all"),
    ("NEXTEST_FINAL_STATUS_LEVEL", "none"),
    ("NEXTEST_FAILURE_OUTPUT", "immediate"),
];

impl OwnCommand for Cargo {
    fn run_natively(&self, run: &NativeRun, driver_files: &DriverFiles, listener: &mut Listener) -> Result<Ended> {
        let modules = run.parts(|id| id.split("::").next().unwrap_or(id));
        let wanted = self.binaries.iter().filter(|binary| modules.contains(&&*binary.module));
        let mut selections: Vec<_> = wanted.map(|binary| binary.selection.clone()).collect();
        selections.sort();
        selections.dedup();
        let targets = if run.is_whole { self.arguments.targets.clone() } else { selections.concat() };
        let start: &[&str] = if self.uses_nextest { &["cargo", "nextest", "run"] } else { &["cargo", "test"] };
        let mut words =
            [start.iter().map(|&word| word.into()).collect(), self.arguments.build.clone(), targets].concat();
        // One broken test would otherwise keep every later binary from running.
        words.push("--no-fail-fast".into());
        let harness = if self.uses_nextest {
            [self.arguments.filter(), self.arguments.ignored()].concat()
        } else {
            self.arguments.harness.clone()
        };
        words.extend((!harness.is_empty()).then(|| "--".into()).into_iter().chain(harness));
        listener.command(shell_line(&words)?);

        let mut usual = Command::new("cargo");
        usual.args(&words[1..]);
        let mut command = run.chosen().unwrap_or(usual);
        command.envs(self.home.iter().map(|home| ("CARGO_HOME", home))).envs(PLAIN_OUTPUT);
        let one_thread = self.arguments.harness.join("=").contains("--test-threads=1")
            || std::env::var("RUST_TEST_THREADS").is_ok_and(|threads| threads == "1");
        let mut reader = Reader { binaries: &self.binaries, one_thread, ..Reader::default() };
        let ended = listener.watch(command, driver_files, |line, listener| reader.read(line, listener))?;
        reader.end_section(listener);
        Ok(ended)
    }
}

/// The part of the output that one test binary, or rustdoc, has printed.
#[derive(Default)]
enum Section<'a> {
    #[default]
    Other,
    Binary(&'a Binary),
    Doctests,
}

#[derive(Default)]
struct Reader<'a> {
    binaries: &'a [Binary],
    one_thread: bool,
    section: Section<'a>,
    has_result: bool,
    has_failed: bool,
    /// With one thread, a test's own output can come between its name and its result.
    awaiting_result: Option<String>,
    /// The harness prints what each has printed after the last test.
    failures: BTreeMap<String, String>,
    printing: Option<String>,
    output: String,
}

impl<'a> Reader<'a> {
    fn read(&mut self, line: &str, listener: &mut Listener) {
        let (indented, words) = (line.strip_prefix("   ").map(str::trim), line.split_whitespace().collect::<Vec<_>>());
        if let Some(started) =
            indented.and_then(|rest| rest.strip_prefix("Running ")).filter(|rest| rest.ends_with(')'))
        {
            self.end_section(listener);
            self.section = self.binary_of(started).map_or(Section::Other, Section::Binary);
        } else if indented.is_some_and(|rest| rest.starts_with("Doc-tests ")) {
            self.end_section(listener);
            self.section = Section::Doctests;
        } else if let Some((id, status)) = self.nextest_result(line) {
            self.end_section(listener);
            listener.differs();
            self.printing = (status == Reported::Failed).then(|| id.clone());
            self.result(id, status, listener);
        } else if let ["running", count, "tests"] = words[..] {
            if count != "0" && !self.one_thread {
                listener.differs();
            }
        } else if line.starts_with("test result: ") {
            self.has_result = true;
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
        self.awaiting_result.take().into_iter().for_each(|id| self.result(id, status, listener));
    }

    fn result(&mut self, id: String, status: Reported, listener: &mut Listener) {
        if status == Reported::Failed && self.failures.len() < MOST_FAILURES_WITH_OUTPUT {
            // This keeps its place in the order until its output has come.
            listener.began(&id);
            listener.paused(&id);
            self.failures.insert(id, String::new());
        } else {
            listener.outcome(&id, status.into());
        }
    }

    /// Takes "unittests src/lib.rs (target/debug/deps/shop-0123)". Other features give a binary another hash.
    fn binary_of(&self, started: &str) -> Option<&'a Binary> {
        let (source, program) = started.strip_suffix(')')?.trim_start_matches("unittests ").rsplit_once(" (")?;
        let stem = |program: &Path| Some(program.file_name()?.to_str()?.rsplit_once('-')?.0.to_owned());
        let is_same = |binary: &&Binary| binary.launcher.program.file_name() == Path::new(program).file_name();
        let is_like = |binary: &&Binary| {
            stem(&binary.launcher.program) == stem(program.as_ref()) && binary.module.contains(source)
        };
        self.binaries.iter().find(is_same).or_else(|| self.binaries.iter().find(is_like))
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
    fn nextest_result(&self, line: &str) -> Option<(String, Reported)> {
        let (status, rest) = line.split_once(" [")?;
        let status = match status.split_whitespace().next_back()? {
            "PASS" | "LEAK" => Reported::Passed,
            "SKIP" => Reported::Skipped,
            "FAIL" | "TIMEOUT" | "TMT" | "ABORT" | "LEAK-FAIL" | "SIGABRT" | "SIGSEGV" | "SIGKILL" => Reported::Failed,
            _ => return None,
        };
        let mut words = rest.split_once("] ")?.1.split_whitespace().rev();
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
        Some((if binary.has_harness { format!("{}::{name}", binary.module) } else { binary.module.clone() }, status))
    }

    fn end_section(&mut self, listener: &mut Listener) {
        let fresh = Self { binaries: self.binaries, one_thread: self.one_thread, ..Self::default() };
        let Self { section, has_result, has_failed, failures, output, .. } = std::mem::replace(self, fresh);
        failures.iter().for_each(|(id, printed)| listener.outcome(id, failure(printed, "")));
        match section {
            Section::Binary(binary) if !binary.has_harness && has_failed => {
                listener.outcome(&binary.module, Ending::new(Reported::Failed, "Exit", few_last_lines(&output)));
            }
            Section::Binary(binary) if !binary.has_harness => listener.outcome(&binary.module, Reported::Passed.into()),
            Section::Binary(binary) if has_failed && (failures.is_empty() || !has_result) => {
                listener.shared_failure(&binary.module, few_last_lines(&output));
            }
            _ => {}
        }
    }
}

fn keep(output: &mut String, line: &str) {
    output.extend([line, "\n"]);
    if output.len() > 2 * MOST_OUTPUT_BYTES {
        output.drain(..output.ceil_char_boundary(output.len() - MOST_OUTPUT_BYTES));
    }
}
