//! Runs `cargo test` or cargo-nextest as the project has it.
//!
//! Listening needs no flag or variable, so it also works under a command of the user's.

use std::process::Command;

use anyhow::Result;
use flakesift_core::overlap::{Concurrency, WIDE_CORES};

use super::{AS_JSON, Binary, Cargo, UNLOCK, UNSTABLE, build::manifest, output::Reader, shuffle::SEED_FLAG, unlocking};
use crate::{
    driver::{DriverFiles, Ended, Listener, NativeRun, OwnCommand, PROCESSES_WHEN_WIDE, pair_library},
    runners::shell_line,
};

/// The project's own settings could make the output another.
const PLAIN_OUTPUT: [(&str, &str); 5] = [
    ("CARGO_TERM_COLOR", "never"),
    ("CARGO_TERM_VERBOSE", "false"),
    ("NEXTEST_STATUS_LEVEL", "all"),
    ("NEXTEST_FINAL_STATUS_LEVEL", "none"),
    ("NEXTEST_FAILURE_OUTPUT", "immediate"),
];
/// Of a test binary in a wide run: one after each change to a variable or to the working folder.
const MOST_PAUSES: u32 = 30;
const THREADS: &str = "RUST_TEST_THREADS";

/// Empty for a binary without the usual harness.
fn name(id: &str) -> &str {
    id.split_once("::").map_or("", |(_, name)| name)
}

impl Cargo {
    fn binaries_of(&self, run: &NativeRun) -> Vec<&Binary> {
        let modules = run.parts(|id| id.split("::").next().unwrap_or(id));
        self.binaries.iter().filter(|binary| modules.contains(&&*binary.module)).collect()
    }

    /// How many tests the project has run at once, if it does not leave that to the machine.
    fn fixed_threads(&self, run: &NativeRun) -> Option<usize> {
        let in_words = |words: &str| words.split_once("--test-threads")?.1.split(['=', ' ']).nth(1)?.parse().ok();
        let in_chosen = run.chosen().and_then(|chosen| in_words(chosen.get_args().last()?.to_str()?));
        let in_variable = |name| {
            let of_cargo = self.binaries.iter().find_map(|binary| binary.launcher.variables.get(name).cloned());
            of_cargo.or(std::env::var(name).ok())?.parse().ok()
        };
        let in_settings = || {
            let settings = manifest(&std::env::current_dir().ok()?.join(".config/nextest.toml"));
            let threads = |profile: &str| settings.get("profile")?.get(profile)?.get("test-threads");
            let profile = std::env::var("NEXTEST_PROFILE").unwrap_or_default();
            threads(&profile).or(threads("default"))?.as_integer()?.try_into().ok()
        };
        match self.uses_nextest {
            true => in_chosen.or(in_variable("NEXTEST_TEST_THREADS")).or_else(in_settings),
            false => in_chosen.or(in_words(&self.arguments.harness.join(" "))).or(in_variable(THREADS)),
        }
    }

    /// All that follows `cargo`.
    fn words(&self, run: &NativeRun, driver_files: &DriverFiles) -> Result<Vec<String>> {
        let mut selections: Vec<_> = self.binaries_of(run).iter().map(|binary| binary.selection.clone()).collect();
        selections.sort();
        selections.dedup();
        let targets = if selections.is_empty() { self.arguments.targets.clone() } else { selections.concat() };
        let start: &[&str] = if self.uses_nextest { &["nextest", "run"] } else { &["test"] };
        let mut words =
            [start.iter().map(|&word| word.into()).collect(), self.arguments.build.clone(), targets.clone()].concat();
        // One broken test would otherwise keep every later binary from running.
        let (mut own, mut harness) = (vec!["--no-fail-fast".to_owned()], self.arguments.harness.clone());
        if self.uses_nextest || run.shuffle_seed().is_some() {
            harness = [self.arguments.filter(), self.arguments.ignored()].concat();
        }
        if run.pairing().is_some() {
            let names = run.parts(name).into_iter().map(String::from);
            harness = ["--exact".into()].into_iter().chain(names).chain(self.arguments.ignored()).collect();
            own.clear();
            if self.uses_nextest { &mut own } else { &mut harness }.push("--test-threads=2".into());
        } else if let Some(reshuffling) =
            run.reshuffling(SEED_FLAG, self.binaries.len(), driver_files)?.filter(|_| !self.uses_nextest)
        {
            // rustdoc would refuse the harness's flags.
            own.extend(targets.is_empty().then(|| "--tests".into()).into_iter().chain(unlocking(reshuffling)));
            harness.extend([UNSTABLE, AS_JSON].map(String::from));
        }
        words.extend(own.into_iter().chain((!harness.is_empty()).then(|| "--".into())).chain(harness));
        Ok(words)
    }

    /// Makes one test of a pair start late. Under nextest it has a process, and otherwise a thread.
    fn delay(&self, command: &mut Command, run: &NativeRun, driver_files: &DriverFiles) -> Result<()> {
        let Some((late, micros)) = run.delays().into_iter().flatten().max_by_key(|&(_, micros)| micros) else {
            return Ok(());
        };
        command.envs(pair_library(driver_files)?).env("FLAKESIFT_DELAY", micros.to_string());
        match self.uses_nextest {
            true => command.env("FLAKESIFT_LATE_ARGUMENT", name(late)),
            false => command
                .env("FLAKESIFT_THREADS", run.tests.len().to_string())
                .env("FLAKESIFT_LATE_THREAD", run.tests.iter().filter(|id| id.as_str() <= late).count().to_string()),
        };
        Ok(())
    }
}

impl OwnCommand for Cargo {
    fn run_natively(&self, run: &NativeRun, driver_files: &DriverFiles, listener: &mut Listener) -> Result<Ended> {
        let (words, fixed) = (self.words(run, driver_files)?, self.fixed_threads(run));
        listener.command(format!("cargo {}", shell_line(&words)?));
        listener.concurrency(match fixed {
            Some(1) => Concurrency::Serial,
            _ if self.uses_nextest => Concurrency::AcrossModules,
            _ => Concurrency::WithinModules,
        });
        let mut command = Command::new("cargo");
        command.args(&words);
        // A run that no user is to type can do without cargo, which takes longer than most tests.
        let is_untyped = run.pairing().is_some_and(|pairing| pairing.offset_micros.is_some() || run.tests.len() == 1);
        let only = self.binaries_of(run).into_iter().next().filter(|_| is_untyped && !self.uses_nextest);
        if let Some(binary) = only {
            command = binary.launcher.program();
            command.args(words.iter().skip_while(|word| *word != "--").skip(1)).args([UNSTABLE, AS_JSON]);
            command.env(UNLOCK.0, UNLOCK.1);
        }
        let mut command = run.chosen().unwrap_or(command);
        command.envs(self.home.iter().map(|home| ("CARGO_HOME", home))).envs(PLAIN_OUTPUT);
        self.delay(&mut command, run, driver_files)?;
        let cores = if run.is_wide() {
            WIDE_CORES as usize
        } else {
            std::thread::available_parallelism().map_or(1, usize::from)
        };
        let threads = if run.pairing().is_some() { 2 } else { fixed.unwrap_or(cores) };
        if run.shuffle_seed().is_some() {
            command.env(THREADS, threads.to_string());
            command.envs(
                (run.is_wide() && fixed.is_none() && run.chosen().is_none())
                    .then(|| ("NEXTEST_TEST_THREADS", PROCESSES_WHEN_WIDE.to_string())),
            );
        }
        if run.pairing().map_or(run.is_wide(), |pairing| pairing.pauses) && !self.uses_nextest {
            command.envs(pair_library(driver_files)?).env("FLAKESIFT_PAUSES", MOST_PAUSES.to_string());
        }
        let mut reader = Reader::new(&self.binaries, threads, only);
        reader.may_be_serial = run.chosen().is_some();
        let ended = listener.watch(command, driver_files, |line, listener| reader.read(line, listener))?;
        reader.end_section(listener);
        Ok(ended)
    }

    fn keeping_apart(&self) -> &'static str {
        match self.uses_nextest {
            true => "Or put both in a test group of nextest's with max-threads = 1.",
            false => "Or have both hold one lock, as #[serial] of the crate serial_test does.",
        }
    }

    fn has_one_process(&self) -> bool {
        !self.uses_nextest
    }
}
