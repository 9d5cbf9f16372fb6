//! A coordinator's settings.

use std::time::Duration;

use flakesift_core::suite::MAX_TESTS;

#[derive(Clone, Debug)]
pub struct Config {
    pub workers: Workers,
    /// How long a silent worker keeps its runs.
    pub lease: Duration,
    pub most_tests: usize,
    pub most_jobs: usize,
    pub most_connections: usize,
    pub snapshot_bytes: u64,
    pub cache_bytes: u64,
    /// How long a job is kept after its end. `None` is for ever.
    pub keep_jobs: Option<Duration>,
}

#[derive(Clone, Debug)]
pub enum Workers {
    /// They see the project's own folder. `program` is how a shell calls flakesift, for `replay` commands.
    InThisProcess { program: String },
    /// They get snapshots. The coordinator owns its store, and goes on with the jobs that it finds there.
    Remote,
}

impl Config {
    pub const LEASE: Duration = Duration::from_secs(30);
    pub const MOST_JOBS: usize = 100;
    pub const MOST_CONNECTIONS: usize = 2000;
    pub const SNAPSHOT_BYTES: u64 = 2 << 30;
    pub const CACHE_BYTES: u64 = 10 << 30;

    pub fn new(workers: Workers) -> Self {
        Self {
            workers,
            lease: Self::LEASE,
            most_tests: MAX_TESTS,
            most_jobs: Self::MOST_JOBS,
            most_connections: Self::MOST_CONNECTIONS,
            snapshot_bytes: Self::SNAPSHOT_BYTES,
            cache_bytes: Self::CACHE_BYTES,
            keep_jobs: None,
        }
    }

    pub(crate) fn program(&self) -> &str {
        match &self.workers {
            Workers::InThisProcess { program } => program,
            Workers::Remote => "flakesift",
        }
    }
}

/// Under the 4 MiB that clients take by default.
pub(crate) const PAGE_BYTES: usize = 3 << 20;
