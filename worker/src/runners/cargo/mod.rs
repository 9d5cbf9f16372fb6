//! Rust's own test harness, on a stable toolchain. Each test binary is a module, named by its source file.
//!
//! The binaries are built once. A driver starts them for each run, and turns libtest's output into events.

mod arguments;
mod build;
mod given;
pub(crate) mod libtest;
mod naming;
mod native;
mod output;
mod shuffle;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;
use flakesift_core::suite::{Abilities, Hosting, Reordering};
use flakesift_proto::v1::Execution;
use serde::{Deserialize, Serialize};

pub use self::given::{LISTENING, TEST_BINARY, stand_in, start_test_binary};
use self::{arguments::Arguments, libtest::Stream};
use crate::{
    conditions::{ConditionSupport, Preloading},
    driver::{self, Assignment, DriverFiles, Framework, Lister, Profile, Relay, RequestedTest, by_module},
    event::{Ending, Reported},
    exit::Exit,
    runner::Runner,
    runners::{BuildContext, Indicator, RunnerKind, recorder::Launcher, shell_line},
    toolchain::ToolchainInfo,
};

pub const KIND: RunnerKind = RunnerKind {
    name: "cargo",
    recognises,
    open,
    drive: Some(driver::drive::<Cargo>),
    drive_natively: driver::drive_natively::<Cargo>,
    naming: naming::NAMING,
};

/// Any value unlocks the harness's flags. Tests inherit it, and with this one a `cargo` that they start stays stable.
const UNLOCK: (&str, &str) = ("RUSTC_BOOTSTRAP", "libtest");
const UNSTABLE: &str = "-Zunstable-options";
const AS_JSON: &str = "--format=json";

fn recognises(project: &Path, _: &Execution) -> Option<Indicator> {
    Indicator::first_file(project, &["Cargo.toml"])
}

fn open(context: &BuildContext) -> Result<Box<dyn Runner>> {
    driver::runner(context.build_once(KIND.name, |folder| build::build(context, folder))?)
}

#[derive(Serialize, Deserialize)]
struct Cargo {
    description: String,
    arguments: Arguments,
    target_folder: PathBuf,
    /// With its packages at another path, as in a copy of the home folder, cargo would build them all again.
    home: Option<PathBuf>,
    binaries: Vec<Binary>,
    /// The project has settings for cargo-nextest, and that is installed.
    uses_nextest: bool,
}

#[derive(Serialize, Deserialize)]
struct Binary {
    module: String,
    /// The flags that make cargo run just this one of a package's binaries.
    selection: Vec<String>,
    /// Without the usual harness, it is one test, which has the module's name.
    has_harness: bool,
    launcher: Launcher,
}

impl Framework for Cargo {
    fn profile(&self) -> Profile {
        Profile {
            runner: KIND.name,
            description: self.description.clone(),
            abilities: Abilities {
                reordering: Reordering::BySeed,
                hosting: Hosting::Apart,
                inspects_in_process: true,
                ..Abilities::default()
            },
            toolchain: ToolchainInfo {
                toolchain: vec![self.target_folder.clone()],
                compiled_endings: &[".rs"],
                inputs: self.binaries.iter().map(|binary| binary.launcher.program.clone()).collect(),
                ..ToolchainInfo::default()
            },
            condition_support: ConditionSupport { preloading: Preloading::SeesTests, ..ConditionSupport::default() },
            ..Profile::default()
        }
    }

    fn list(&self, driver_files: &DriverFiles, lister: &mut Lister) -> Result<()> {
        let mut sizes = BTreeMap::new();
        for binary in &self.binaries {
            if !binary.has_harness {
                lister.test(&binary.module, binary.module.clone());
                continue;
            }
            let (mut command, mut names) = (binary.launcher.program(), Vec::new());
            command.args(["--list", "--format=terse"]).args(self.arguments.filter()).args(self.arguments.ignored());
            lister.loading(0);
            let ended = driver_files.watch(command, |line| {
                names.extend(line.strip_suffix(": test").or(line.strip_suffix(": benchmark")).map(str::to_owned));
            })?;
            if ended.succeeded() {
                sizes.insert(&binary.module, names.len());
                names.iter().for_each(|name| lister.test(&binary.module, format!("{}::{name}", binary.module)));
            } else {
                lister.uncollected(&binary.module, ended.explanation());
            }
        }
        lister.hints(serde_json::to_string(&sizes)?);
        Ok(())
    }

    fn run(&self, assignment: &Assignment, driver_files: &DriverFiles, relay: &mut Relay) -> Result<()> {
        let sizes: BTreeMap<String, usize> = serde_json::from_str(&assignment.hints).unwrap_or_default();
        let binaries: BTreeMap<&str, &Binary> = self.binaries.iter().map(|binary| (&*binary.module, binary)).collect();
        let module_of = |id| Some(*binaries.get_key_value(str::split(id, "::").next()?)?.0);
        let mut typed = Vec::new();
        for (module, mut tests) in by_module(&assignment.tests(), module_of) {
            let binary = binaries[module];
            tests.iter_mut().for_each(|test| test.id = test.id.get(module.len() + 2..).unwrap_or_default());
            let seed =
                shuffle::seed_for(&tests, assignment.is_drawn, |flags| binary.dry_run(&tests, flags, driver_files))?;
            // The names of a large binary would not fit on a command line.
            let is_whole = sizes.get(module) == Some(&tests.len()) && !assignment.is_plain;
            let mut flags = vec!["--test-threads=1".to_owned()];
            flags.extend(seed.into_iter().flat_map(shuffle::flags));
            flags.extend(self.arguments.ignored());
            flags.extend(if is_whole { self.arguments.filter() } else { exactly(&tests) });

            let mut command = binary.launcher.program();
            if assignment.is_plain {
                let words = self.plain_words(binary, seed.is_some(), &flags);
                typed.push(shell_line(&words)?);
                relay.command(typed.join("; "));
                command = Command::new("cargo");
                command.envs(self.home.iter().map(|home| ("CARGO_HOME", home)));
                command.args(&self.plain_words(binary, true, &flags)[1..]);
            } else if binary.has_harness {
                command.env(UNLOCK.0, UNLOCK.1).args(flags);
            } else {
                command.args(&binary.launcher.arguments);
            }
            if binary.has_harness {
                command.args(seed.is_none().then_some(UNSTABLE)).arg(AS_JSON);
            }
            if !binary.run(command, &tests, driver_files, relay)? {
                break;
            }
        }
        Ok(())
    }

    fn last_words(output: &str) -> String {
        libtest::last_words(output)
    }
}

/// Cargo's flags that unlock the harness's. Setting the variable for cargo itself would rebuild dependencies.
///
/// `through` starts each test binary.
fn unlocking(through: Vec<String>) -> [String; 2] {
    let words = [vec!["env".into(), format!("{}={}", UNLOCK.0, UNLOCK.1)], through].concat();
    let runner =
        if words.iter().any(|word| word.contains(' ')) { toml::Value::from(words) } else { words.join(" ").into() };
    ["--config".into(), format!("{}={runner}", build::ANY_RUNNER)]
}

impl Cargo {
    fn plain_words(&self, binary: &Binary, unlocked: bool, flags: &[String]) -> Vec<String> {
        let mut words = [&["cargo".into(), "test".into()], &self.arguments.build[..], &binary.selection].concat();
        if unlocked {
            words.extend(unlocking(Vec::new()));
        }
        if binary.has_harness {
            words.extend(["--".to_owned()].into_iter().chain(flags.iter().cloned()));
        }
        words
    }
}

impl Binary {
    /// Says whether the run goes on.
    fn run(
        &self,
        command: Command,
        tests: &[RequestedTest],
        driver_files: &DriverFiles,
        relay: &mut Relay,
    ) -> Result<bool> {
        relay.loading(0);
        if self.has_harness {
            let mut stream = Stream::new(tests);
            let ended = driver_files.watch(command, |line| stream.read(line, relay))?;
            return Ok(relay.process_ended(&self.module, tests, ended, stream.is_over));
        }
        tests.iter().for_each(|test| relay.start(test.position));
        let ended = driver_files.watch(command, |_| {})?;
        let is_orderly = matches!(ended.exit, Exit::Code(_));
        if is_orderly {
            let status = if ended.succeeded() { Reported::Passed } else { Reported::Failed };
            relay.end(Ending::new(status, "Exit", ended.explanation()));
        }
        Ok(relay.process_ended(&self.module, tests, ended, is_orderly))
    }

    /// The order that `flags` give. Asked for benchmarks, the harness reports each test as ignored.
    fn dry_run(&self, tests: &[RequestedTest], flags: &[String], driver_files: &DriverFiles) -> Result<Vec<String>> {
        let (mut command, mut order) = (self.launcher.program(), Vec::new());
        command.env(UNLOCK.0, UNLOCK.1).args(["--bench", "--test-threads=1", AS_JSON]).args(flags).args(exactly(tests));
        driver_files.watch(command, |line| order.extend(libtest::started(line)))?;
        Ok(order)
    }
}

fn exactly(tests: &[RequestedTest]) -> Vec<String> {
    ["--exact"].into_iter().chain(tests.iter().map(|test| test.id)).map(str::to_owned).collect()
}
