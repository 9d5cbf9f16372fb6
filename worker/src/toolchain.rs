//! What a runner tells the sandbox of its toolchain, and the process that it wants started.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    path::{Path, PathBuf},
    process::Stdio,
};

use flakesift_proto::v1::Execution;

/// What the sandbox should know of a runner's toolchain.
#[derive(Clone, Default)]
pub struct ToolchainInfo {
    /// Folders of installed packages. Runs do not change them, and copies of the project do not duplicate them.
    pub toolchain: Vec<PathBuf>,
    /// Folders with this name hold compiled forms of the files beside them, and are worth keeping between runs.
    pub cache_folder: Option<&'static str>,
    /// For a toolchain that lacks its compiled files: the variable that names another folder for them.
    pub compiled_folder_variable: Option<&'static str>,
    /// What the tests run besides the project's own files: binaries, folders of packages, and folders of code.
    pub inputs: Vec<PathBuf>,
    /// Test binaries that are in another place in each job, with the names of their modules.
    pub built: Vec<(String, PathBuf)>,
    /// The endings of files that reach the tests only in what is built from them.
    pub compiled_endings: &'static [&'static str],
    /// Folders that all runs write to, since nothing in them can change an outcome.
    pub caches: Vec<PathBuf>,
    /// The starts of the names of files that the framework itself leaves behind.
    pub litter: &'static [&'static str],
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
