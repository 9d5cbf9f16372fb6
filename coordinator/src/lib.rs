//! Runs flakesift's jobs: plans their runs, leases those to workers over gRPC, and stores every result.
//!
//! This crate is internal to flakesift, and may change in any release.

#![doc(hidden)]

mod browser;
mod engine;
mod evidence;
mod history;
mod job;
pub mod replay;
mod secrets;
pub mod server;
mod service;
pub mod store;

use std::{sync::Arc, time::Duration};

pub use evidence::{overview_of, report_of};
use flakesift_core::suite::MAX_TESTS;
use flakesift_snapshot::Blobs;
use tokio::sync::{Semaphore, mpsc, oneshot};

use self::{
    engine::{Engine, Errand},
    store::{Store, StoreError},
};

/// Requests that may wait for the engine. Callers beyond that wait their turn.
const INBOX: usize = 1024;
/// Each may hold a matrix of a gigabyte or more.
const MOST_CLASSIFICATIONS: usize = 4;
/// Imports and questions about history at once. Further ones wait.
const MOST_HISTORY_CALLS: usize = 16;
/// Time for a client to go from uploading a blob to submitting the job that pins it.
const BLOB_GRACE: Duration = Duration::from_secs(600);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Snapshot(#[from] flakesift_snapshot::Error),
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    NotFound(String),
    /// The stream to or from the caller.
    #[error("{}", .0.message())]
    Broken(tonic::Status),
    #[error("that idempotency key was used for job {0}, which has other settings or files. Use a new key")]
    KeyTaken(store::JobId),
    #[error(
        "{0} jobs are running, which is the coordinator's limit. Try again when one has ended, or raise --max-jobs"
    )]
    TooManyJobs(usize),
    #[error("cannot start the coordinator: {0}")]
    CannotStart(std::io::Error),
    #[error("the coordinator has stopped")]
    Stopped,
    #[error("the coordinator failed at this request: {0}. That is a bug in flakesift, and its log has more")]
    Crashed(#[from] tokio::task::JoinError),
}

fn invalid(cause: impl std::fmt::Display) -> Error {
    Error::Invalid(cause.to_string())
}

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

    fn program(&self) -> &str {
        match &self.workers {
            Workers::InThisProcess { program } => program,
            Workers::Remote => "flakesift",
        }
    }
}

/// A handle to a running coordinator. [`server`] offers it over gRPC.
#[derive(Clone)]
pub struct Coordinator {
    inbox: mpsc::Sender<Errand>,
    config: Arc<Config>,
    store: Arc<Store>,
    /// Only for remote workers.
    blobs: Option<Arc<Blobs>>,
    classifications: Arc<Semaphore>,
    history_turns: Arc<Semaphore>,
}

impl Coordinator {
    /// Also gives its thread, which ends after [`Self::stop`] or once the last handle is dropped.
    pub fn start(store: Store, config: Config) -> Result<(Self, std::thread::JoinHandle<()>), Error> {
        let is_remote = matches!(config.workers, Workers::Remote);
        let ownership = is_remote.then(|| store.own()).transpose()?;
        is_remote.then(|| store.forget_secrets_of_ended_jobs()).transpose()?;
        let blobs = is_remote.then(|| Blobs::open(&store.blob_folder(), config.cache_bytes, BLOB_GRACE)).transpose()?;
        let (inbox, errands) = mpsc::channel(INBOX);
        let coordinator = Self {
            inbox,
            config: config.into(),
            store: store.into(),
            blobs: blobs.map(Arc::new),
            classifications: Semaphore::new(MOST_CLASSIFICATIONS).into(),
            history_turns: Semaphore::new(MOST_HISTORY_CALLS).into(),
        };
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_time().build().map_err(Error::CannotStart)?;
        let (store, config) = (coordinator.store.clone(), coordinator.config.clone());
        // The store blocks, and a planner stays on the thread that made it.
        let engine = move || {
            runtime.block_on(Engine::new(store, config).run(errands));
            drop(ownership);
        };
        Ok((
            coordinator,
            std::thread::Builder::new().name("coordinator".into()).spawn(engine).map_err(Error::CannotStart)?,
        ))
    }

    /// Leases nothing more, and waits for the runs that are going.
    pub async fn drain(&self) {
        // A coordinator that has stopped has no runs.
        self.ask_later(Engine::drain).await.ok();
    }

    /// Every result that was taken is durable when this returns. Jobs go on at the next start.
    pub async fn stop(&self) {
        self.ask(Engine::stop).await.ok();
        self.stopped().await;
    }

    /// Ends when the coordinator has stopped, for any reason.
    pub async fn stopped(&self) {
        self.inbox.closed().await;
    }

    async fn ask<T: Send + 'static>(&self, errand: impl FnOnce(&mut Engine) -> T + Send + 'static) -> Result<T, Error> {
        self.ask_later(|engine, reply| engine::answer(reply, errand(engine))).await
    }

    async fn ask_later<T: Send + 'static>(
        &self,
        errand: impl FnOnce(&mut Engine, oneshot::Sender<T>) + Send + 'static,
    ) -> Result<T, Error> {
        let (reply, answer) = oneshot::channel();
        self.inbox.send(Box::new(|engine| errand(engine, reply))).await.map_err(|_| Error::Stopped)?;
        answer.await.map_err(|_| Error::Stopped)
    }

    /// For work on the disk, which neither the engine nor the network should wait for.
    async fn in_background<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let coordinator = self.clone();
        tokio::task::spawn_blocking(move || work(&coordinator)).await?
    }
}
