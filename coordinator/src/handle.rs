//! Starts a coordinator, and passes requests from other threads to its engine.

use std::{sync::Arc, time::Duration};

use flakesift_snapshot::Blobs;
use tokio::sync::{Semaphore, mpsc, oneshot};

use crate::config::Workers;
use crate::engine;
use crate::{config::Config, error::Error};
use crate::{
    engine::{Engine, Operation},
    store::Store,
};

/// Requests that may wait for the engine. Callers beyond that wait their turn.
const INBOX: usize = 1024;

/// Each may hold a matrix of a gigabyte or more.
const MOST_CLASSIFICATIONS: usize = 4;

/// Imports and questions about history at once. Further ones wait.
const MOST_HISTORY_CALLS: usize = 16;

/// Time for a client to go from uploading a blob to submitting the job that pins it.
const BLOB_GRACE: Duration = Duration::from_secs(600);

/// A handle to a running coordinator. [`crate::server`] offers it over gRPC.
#[derive(Clone)]
pub struct Coordinator {
    inbox: mpsc::Sender<Operation>,
    pub(crate) config: Arc<Config>,
    pub(crate) store: Arc<Store>,
    /// Only for remote workers.
    pub(crate) blobs: Option<Arc<Blobs>>,
    pub(crate) classifications: Arc<Semaphore>,
    pub(crate) history_turns: Arc<Semaphore>,
}

impl Coordinator {
    /// Also gives its thread, which ends after [`Self::stop`] or once the last handle is dropped.
    pub fn start(store: Store, config: Config) -> Result<(Self, std::thread::JoinHandle<()>), Error> {
        let is_remote = matches!(config.workers, Workers::Remote);
        let ownership = is_remote.then(|| store.own()).transpose()?;
        is_remote.then(|| store.forget_secrets_of_ended_jobs()).transpose()?;
        let blobs = is_remote.then(|| Blobs::open(&store.blob_folder(), config.cache_bytes, BLOB_GRACE)).transpose()?;
        let (inbox, operations) = mpsc::channel(INBOX);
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
            runtime.block_on(Engine::new(store, config).run(operations));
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

    pub(crate) async fn ask<T: Send + 'static>(
        &self,
        operation: impl FnOnce(&mut Engine) -> T + Send + 'static,
    ) -> Result<T, Error> {
        self.ask_later(|engine, reply| engine::answer(reply, operation(engine))).await
    }

    pub(crate) async fn ask_later<T: Send + 'static>(
        &self,
        operation: impl FnOnce(&mut Engine, oneshot::Sender<T>) + Send + 'static,
    ) -> Result<T, Error> {
        let (reply, answer) = oneshot::channel();
        self.inbox.send(Box::new(|engine| operation(engine, reply))).await.map_err(|_| Error::Stopped)?;
        answer.await.map_err(|_| Error::Stopped)
    }

    /// For work on the disk, which neither the engine nor the network should wait for.
    pub(crate) async fn in_background<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let coordinator = self.clone();
        tokio::task::spawn_blocking(move || work(&coordinator)).await?
    }
}
