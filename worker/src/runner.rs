//! What the worker needs of a test framework. The [`runners`](crate::runners) implement it.

use std::{path::Path, time::Duration};

use anyhow::Result;
use flakesift_core::{
    random::Seeds,
    run::{Launch, Variation},
    suite::Abilities,
};

use crate::conditions::ConditionSupport;
use crate::toolchain::Command;
use crate::toolchain::ToolchainInfo;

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

    fn toolchain(&self) -> ToolchainInfo;

    fn condition_support(&self) -> ConditionSupport;

    /// The process that executes `plan`, or lists the suite if there is none, and the line of instructions for it.
    fn invocation(&self, location: &RunLocation, plan: Option<&Plan>) -> Result<(Command, String)>;

    /// What a user would type in the project's folder to run what a [`Launch::Plain`] of `plan` does, unless the process
    /// itself says.
    fn plain_command(&self, _plan: &Plan, _with_hash_seed: bool) -> Option<String> {
        None
    }

    /// Where a process was when it crashed or was stopped, from the end of its output.
    fn last_words(&self, output: &str) -> String;
}

/// Where a process runs.
pub struct RunLocation<'a> {
    pub project: &'a Path,
    /// The project itself, or a copy of it.
    pub folder: &'a Path,
    /// For files that go with the run.
    pub scratch: &'a Path,
    pub slot: u32,
}

/// The run that a runner is to start a process for, by the ids of its tests.
#[derive(Clone)]
pub struct Plan<'a> {
    pub tests: Vec<&'a str>,
    /// `None` for the whole suite.
    pub modules: Option<Vec<&'a str>>,
    pub seeds: Seeds,
    pub launch: Launch,
    pub variation: Option<&'a Variation>,
    /// The order was drawn at random, so another would do.
    pub is_drawn: bool,
    pub is_in_original_order: bool,
    /// Also of the browser tests that pass.
    pub wants_snapshots: bool,
    /// The process must wait for an empty line once it is ready.
    pub gated: bool,
    /// What the listing left for later runs.
    pub hints: &'a str,
    /// For [`Launch::Native`]: the command that the user has named, if any.
    pub native_command: Option<&'a str>,
    /// It has every test of the suite.
    pub is_whole: bool,
    pub test_timeout: Duration,
}
