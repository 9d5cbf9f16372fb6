//! A runner knows one test framework. Everything else about running tests is common to all of them.

mod pytest;

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    path::{Path, PathBuf},
    process::Stdio,
};

use anyhow::{Result, bail};
use flakesift_core::{random::Seeds, run::Launch, suite::Reordering};
use flakesift_proto::v1::Execution;

/// Every runner. Adding one means adding its folder and a line here.
const KINDS: &[Kind] = &[pytest::KIND];

pub struct Kind {
    name: &'static str,
    /// Whether a folder looks like a project for this runner.
    recognises: fn(&Path) -> bool,
    /// Finds the toolchain. Gets the project's folder, and a folder for the code that it injects.
    open: fn(&Execution, &Path, &Path) -> Result<Box<dyn Runner>>,
}

/// Starts processes that send [`Event`](crate::event::Event)s.
///
/// A plan's order is a request. The order that ran is taken from the events, so a runner that can only shuffle by
/// seed, or within groups, says so in [`Runner::reordering`] and gets as close as it can.
pub trait Runner: Send + Sync {
    /// The framework and toolchain, with their versions.
    fn describe(&self) -> String;

    fn reordering(&self) -> Reordering;

    /// Whether a plan with [`Launch::Forked`] makes [`Runner::invocation`] start a fork server.
    fn can_fork(&self) -> bool;

    fn habits(&self) -> Habits;

    /// The process that executes `plan`, or lists the suite if there is none, and the line of instructions for it.
    fn invocation(&self, stage: &Stage, plan: Option<&Plan>) -> Result<(Command, String)>;

    /// What a user would type in the project's folder to run what a [`Launch::Plain`] of `plan` does.
    fn plain_command(&self, plan: &Plan, with_hash_seed: bool) -> Option<String>;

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
}

/// Where a process runs.
pub struct Stage<'a> {
    pub project: &'a Path,
    /// The project itself, or a copy of it.
    pub folder: &'a Path,
    pub slot: u32,
}

pub struct Plan<'a> {
    pub tests: Vec<&'a str>,
    /// `None` for the whole suite.
    pub modules: Option<Vec<&'a str>>,
    pub seeds: Seeds,
    pub launch: Launch,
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

pub fn runner_names() -> impl Iterator<Item = &'static str> {
    KINDS.iter().map(|kind| kind.name)
}

pub fn open(execution: &Execution, project: &Path, injected: &Path) -> Result<Box<dyn Runner>> {
    let known = runner_names().collect::<Vec<_>>().join(", ");
    let chosen = |kind: &&Kind| {
        if execution.runner.is_empty() { (kind.recognises)(project) } else { kind.name == execution.runner }
    };
    match KINDS.iter().find(chosen) {
        Some(kind) => (kind.open)(execution, project, injected),
        None if execution.runner.is_empty() => bail!(
            "no tests were collected, because {} does not look like a project for any runner ({known}). \
             Give the project's folder, or choose a runner with --runner.",
            project.display()
        ),
        None => bail!("there is no runner called {:?}. The runners are: {known}", execution.runner),
    }
}
