//! A runner knows one test framework. Everything else about running tests is common to all of them.

pub(crate) mod cargo;
mod command;
mod detect;
pub(crate) mod go;
mod javascript;
mod junit;
mod naming;
mod node;
mod playwright;
mod pytest;
mod recorder;
mod site;

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    path::{Path, PathBuf},
    process::Stdio,
};

use anyhow::Result;
use flakesift_core::{
    random::Seeds,
    run::{Launch, Twist},
    suite::Abilities,
};
use flakesift_proto::v1::Execution;

use self::detect::{Sign, is_foreign};
pub use self::{
    naming::{Changes, Naming, Skip},
    site::{NEWLY_BUILT, Site},
};
use crate::{conditions::Levers, driver::Drive};

/// Every runner. Adding one means adding its folder and a line here.
const KINDS: &[Kind] = &[
    pytest::KIND,
    cargo::KIND,
    go::KIND,
    junit::KIND,
    javascript::JEST,
    javascript::VITEST,
    playwright::KIND,
    command::KIND,
];

pub struct Kind {
    name: &'static str,
    /// What makes a folder look like a project for this runner.
    recognises: fn(&Path, &Execution) -> Option<Sign>,
    /// Finds the toolchain, and builds the tests.
    open: fn(&Site) -> Result<Box<dyn Runner>>,
    /// Its part in a [driver](crate::driver), if it has one.
    drive: Option<Drive>,
    naming: Naming,
}

/// Starts processes that send [`Event`](crate::event::Event)s.
///
/// A plan's order is a request. The order that ran is taken from the events, so a runner that can only shuffle by
/// seed, or within groups, says so in [`Runner::abilities`] and gets as close as it can.
pub trait Runner: Send + Sync {
    /// The framework and toolchain, with their versions.
    fn describe(&self) -> String;

    /// The machine's part is filled in later. With `forks`, [`Launch::Forked`] must start a fork server.
    fn abilities(&self) -> Abilities;

    /// Whether outcomes come only when the process ends, so that a hang or a crash has to be searched for.
    fn reports_late(&self) -> bool {
        false
    }

    fn habits(&self) -> Habits;

    fn levers(&self) -> Levers;

    /// The process that executes `plan`, or lists the suite if there is none, and the line of instructions for it.
    fn invocation(&self, stage: &Stage, plan: Option<&Plan>) -> Result<(Command, String)>;

    /// What a user would type in the project's folder to run what a [`Launch::Plain`] of `plan` does, unless the process
    /// itself says.
    fn plain_command(&self, _plan: &Plan, _with_hash_seed: bool) -> Option<String> {
        None
    }

    /// Where a process was when it crashed or was stopped, from the end of its output.
    fn last_words(&self, output: &str) -> String;
}

/// What the sandbox should know of a runner's toolchain.
#[derive(Clone, Default)]
pub struct Habits {
    /// Folders of installed packages. Runs do not change them, and copies of the project do not duplicate them.
    pub toolchain: Vec<PathBuf>,
    /// Folders with this name hold compiled forms of the files beside them, and are worth keeping between runs.
    pub cache_folder: Option<&'static str>,
    /// For a toolchain that lacks its compiled files: the variable that names another folder for them.
    pub compiled_folder_variable: Option<&'static str>,
    /// What the tests run besides the project's own files: binaries, folders of packages, and folders of code.
    pub inputs: Vec<PathBuf>,
    /// Folders that all runs write to, since nothing in them can change an outcome.
    pub caches: Vec<PathBuf>,
    /// The starts of the names of files that the framework itself leaves behind.
    pub litter: &'static [&'static str],
}

/// Where a process runs.
pub struct Stage<'a> {
    pub project: &'a Path,
    /// The project itself, or a copy of it.
    pub folder: &'a Path,
    /// For files that go with the run.
    pub scratch: &'a Path,
    pub slot: u32,
}

#[derive(Clone)]
pub struct Plan<'a> {
    pub tests: Vec<&'a str>,
    /// `None` for the whole suite.
    pub modules: Option<Vec<&'a str>>,
    pub seeds: Seeds,
    pub launch: Launch,
    pub twist: Option<&'a Twist>,
    /// The order was drawn at random, so another would do.
    pub is_drawn: bool,
    pub is_in_original_order: bool,
    /// Also of the browser tests that pass.
    pub wants_snapshots: bool,
    /// The process must wait for an empty line once it is ready.
    pub gated: bool,
    /// What the listing left for later runs.
    pub hints: &'a str,
}

pub struct Command {
    pub arguments: Vec<OsString>,
    /// `None` removes a variable.
    pub environment: Vec<(&'static str, Option<OsString>)>,
    /// The signal that makes the process print its stack.
    pub stack_signal: Option<nix::sys::signal::Signal>,
    /// Its children run the tests.
    pub is_driver: bool,
}

/// The variables that a job's processes get: its own, over this process's.
#[derive(Clone)]
pub struct Variables(BTreeMap<String, String>);

impl Variables {
    pub fn of(execution: &Execution) -> Self {
        Self(execution.env.clone())
    }

    pub fn get(&self, name: &str) -> Option<OsString> {
        self.0.get(name).map(Into::into).or_else(|| std::env::var_os(name))
    }

    pub fn is_of_job(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub fn find_program(&self, name: &str, folder: &Path) -> Option<PathBuf> {
        which::which_in(name, self.get("PATH"), folder).ok()
    }

    /// For asking the toolchain a question in `folder`, outside any sandbox.
    pub fn command(&self, program: impl AsRef<OsStr>, folder: &Path) -> std::process::Command {
        let mut command = std::process::Command::new(program);
        command.envs(&self.0).current_dir(folder).stdin(Stdio::null());
        command
    }
}

/// The words as a user would type them.
fn shell_line(words: &[String]) -> Result<String> {
    let is_plain =
        |word: &str| !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "_-./:=,+@".contains(c));
    let quoted = words.iter().map(|word| if is_plain(word) { Ok(word.into()) } else { shlex::try_quote(word) });
    Ok(quoted.collect::<Result<Vec<_>, _>>()?.join(" "))
}

pub fn runner_names() -> impl Iterator<Item = &'static str> {
    KINDS.iter().map(|kind| kind.name)
}

pub fn drive_of(name: &str) -> Option<Drive> {
    KINDS.iter().find(|kind| kind.name == name)?.drive
}

/// Whether `project` has tests for the runner of that name, whatever others it has.
pub fn has_tests_for(name: &str, project: &Path) -> bool {
    KINDS.iter().any(|kind| kind.name == name && (kind.recognises)(project, &Execution::default()).is_some())
}

/// Of the runner that a job on `project` would get.
pub fn naming_of(project: &Path, execution: &Execution) -> Result<Naming> {
    Ok(detect::choose(project, execution)?.0.naming)
}

/// Also gives notes for the user.
pub fn open(site: &Site) -> Result<(Box<dyn Runner>, Naming, Vec<String>)> {
    let (kind, notes) = detect::choose(site.project, site.execution)?;
    Ok(((kind.open)(site)?, kind.naming, notes))
}
