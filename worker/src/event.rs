//! What a test process tells the worker: one JSON object to a line, on the file descriptor [`CHANNEL_FD`].

use std::{collections::BTreeMap, path::PathBuf};

use flakesift_core::{
    browser::Snapshot,
    delay::Activity,
    features::Feature,
    outcome::{Failure, Status},
    overlap::Concurrency,
    report::{Change, Edit, Resource},
};
use serde::{Deserialize, Serialize};

use crate::exit::Exit;

/// A socket. The worker first writes the runner's instructions to it, as one line.
pub const CHANNEL_FD: i32 = 3;
pub const MAX_LINE_BYTES: usize = 16 << 20;
const MAX_MESSAGE_BYTES: usize = 4000;

/// One line from a test process. The injected code of every runner writes these names, so they change together.
#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Event {
    /// Listing only. Modules and tests are numbered in the order that they come.
    Module {
        name: String,
    },
    Test {
        id: String,
        module: u32,
        groups: Vec<u32>,
    },
    Pin {
        tests: Vec<u32>,
        anchor: Option<Anchor>,
    },
    /// Listing only: what the runner's later runs need to know.
    Hints {
        hints: String,
    },
    /// Listing only: the files and folders that the tests import from, besides installed packages.
    Imports {
        paths: Vec<PathBuf>,
    },
    /// Listing only: something for the user.
    Note {
        note: String,
    },
    /// Listing only: the longest that the framework itself lets a test take.
    OwnTimeout {
        millis: u64,
    },

    Uncollected {
        module: String,
        message: String,
    },
    /// Loading is over. If the instructions say so, the process now waits for an empty line.
    Ready,
    /// Another module is being loaded, until the next test starts. It may take this much longer than is usual.
    Loading {
        extra_seconds: u64,
    },
    /// `test` is a position in the order that was asked for, or null for a test that was not.
    Start {
        test: Option<usize>,
    },
    /// The running test has not begun after all, and may start later.
    Postponed,
    /// In a measured run: those of the running test.
    Features {
        values: BTreeMap<Feature, f64>,
    },
    /// In a run with a delay: that of the running test.
    Activity(Activity),
    /// Those of the running test.
    Snapshots {
        snapshots: Vec<Snapshot>,
    },
    /// The framework's own file on the running test's failure, in a folder that the worker sees too.
    Trace {
        file: PathBuf,
    },
    /// What a repair has changed in the source.
    Edited {
        edits: Vec<Edit>,
    },
    End(Ending),
    /// Something that several tests share is being torn down. `so_far` is how the running test has ended, if it has.
    SharedTeardown {
        name: String,
        so_far: Option<Ending>,
    },
    SharedTeardownOver {
        error: Option<String>,
    },
    /// Something failed that is no test's own, such as the teardown of a class.
    SharedFailure {
        name: String,
        message: String,
    },
    /// In a native run, where any number of tests can be running: this test or file is, or is still.
    Began {
        id: String,
    },
    /// In a native run: it is no longer running, and has no outcome yet.
    Paused {
        id: String,
    },
    /// In a native run: how one attempt of a test has ended.
    Outcome {
        id: String,
        ending: Ending,
    },
    /// In a native run: when a test ran, in seconds since 1970. `host` is its process, or its file if that is unknown.
    Ran {
        id: String,
        start: f64,
        end: f64,
        host: String,
    },
    /// In a native run: which tests the command would run at once on a machine with enough cores.
    Concurrency {
        concurrency: Concurrency,
    },
    /// In a traced run: what both tests have used, and how the framework keeps two tests apart.
    Shared {
        shared: Vec<Resource>,
        advice: String,
    },
    /// In a native run: the command does something that our own runs do not.
    Differs,
    /// What a user would type to make this run.
    Command {
        command: String,
    },
    /// In an inspection: before the first test, and after those that it is about, with what they have changed in the
    /// process. It then waits for an empty line.
    Checkpoint {
        changes: Vec<Change>,
    },
    /// From a driver: this is how the process that ran the tests ended. The driver's own exit says nothing.
    Died {
        exit: Exit,
    },
    /// From a fork server: it waits for a [`ForkStep`].
    Parked(Parked),
    /// All that is left is to exit, which will not happen if something is `lingering`.
    Done {
        lingering: bool,
        /// The framework fails the run, although it has reported no failure.
        #[serde(default)]
        is_red: bool,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Parked {
    /// 1 before any test module is loaded, and 2 in a fork of that which has loaded some.
    pub depth: u8,
    /// Why a fork of this process would not behave like a fresh one.
    pub obstacle: Option<String>,
    /// How its last fork ended: an exit status, or a signal as a negative number.
    pub exit: Option<i32>,
}

/// What the worker tells a parked fork server.
#[derive(Serialize)]
#[serde(tag = "step", rename_all = "snake_case")]
pub enum ForkStep<'a> {
    /// At depth 1: fork, load these modules (or all), and park.
    Load { modules: Option<&'a [&'a str]>, run: u64 },
    /// At depth 2: fork, and run these tests.
    Run { tests: &'a [&'a str], seed: u32, run: u64 },
    /// At depth 2: exit.
    Leave,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Anchor {
    First,
    Last,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Ending {
    pub status: Reported,
    #[serde(default, rename = "type")]
    pub error_type: String,
    #[serde(default)]
    pub message: String,
    /// For a test that is reported after the fact.
    #[serde(default)]
    pub seconds: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reported {
    Passed,
    Failed,
    Panicked,
    Skipped,
    /// The process has no test with that id.
    Missing,
    /// The test told the framework to stop.
    Aborted,
    /// The framework itself broke down.
    BrokeDown,
}

impl From<Reported> for Ending {
    fn from(status: Reported) -> Self {
        Self::new(status, "", String::new())
    }
}

impl Ending {
    pub fn new(status: Reported, error_type: &str, message: String) -> Self {
        Self { status, error_type: shortened(error_type.to_owned()), message: shortened(message), seconds: None }
    }

    pub fn into_outcome(self) -> (Status, Failure) {
        let status = match self.status {
            Reported::Passed => Status::Passed,
            Reported::Failed => Status::Failed,
            Reported::Panicked => Status::Panicked,
            Reported::Skipped => Status::Skipped,
            Reported::Missing => Status::NotRun,
            Reported::Aborted | Reported::BrokeDown => Status::Crashed,
        };
        (status, Failure { error_type: shortened(self.error_type), message: shortened(self.message) })
    }
}

pub fn shortened(mut text: String) -> String {
    if text.len() > MAX_MESSAGE_BYTES {
        text.replace_range(text.floor_char_boundary(MAX_MESSAGE_BYTES).., "…");
    }
    text
}
