//! Runs flakesift's jobs: plans their runs, leases those to workers over gRPC, and stores every result.

mod engine;
mod job;
mod leases;
pub mod replay;
pub mod store;
mod worker_service;

use flakesift_core::policy::Limits;
use flakesift_proto::{MAX_MESSAGE_BYTES, v1::JobSpec, worker::worker_service_server::WorkerServiceServer};
pub use job::{JobView, News, report_of};
use tokio::sync::{mpsc, oneshot, watch};

use self::{
    engine::{Engine, Message},
    store::{JobId, Store, StoreError},
};

/// Requests that may wait for the engine. Callers beyond that wait their turn.
const INBOX: usize = 1024;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("{0}")]
    Invalid(String),
    #[error("the coordinator has stopped")]
    Stopped,
}

/// A handle to a running coordinator, which stops when the last handle is dropped.
#[derive(Clone)]
pub struct Coordinator {
    inbox: mpsc::Sender<Message>,
}

/// A job that is running, and the way to follow it.
pub struct Started {
    pub id: JobId,
    pub view: watch::Receiver<JobView>,
}

impl Coordinator {
    /// `program` is how a shell calls flakesift, for the `replay` commands in reports.
    pub fn start(store: Store, program: String) -> std::io::Result<(Self, std::thread::JoinHandle<()>)> {
        let (inbox, messages) = mpsc::channel(INBOX);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
        // The store blocks, and a planner stays on the thread that made it.
        let engine = move || runtime.block_on(Engine::new(store, program).run(messages));
        Ok((Self { inbox }, std::thread::Builder::new().name("coordinator".into()).spawn(engine)?))
    }

    pub async fn submit(&self, spec: JobSpec) -> Result<Started, Error> {
        self.ask(|reply| Message::Submit(Box::new(spec), reply)).await?
    }

    /// Goes on with a stored job. `limits` replace its own, and those that it has already reached are lifted.
    pub async fn resume(&self, job: JobId, limits: Limits) -> Result<Started, Error> {
        self.ask(|reply| Message::Resume(job, limits, reply)).await?
    }

    /// Ends a job with what is known. It can be resumed.
    pub async fn interrupt(&self, job: JobId) -> Result<(), Error> {
        self.ask(|reply| Message::Interrupt(job, reply)).await
    }

    pub fn worker_service(&self) -> WorkerServiceServer<Self> {
        WorkerServiceServer::new(self.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES)
    }

    async fn ask<T>(&self, message: impl FnOnce(oneshot::Sender<T>) -> Message) -> Result<T, Error> {
        let (reply, answer) = oneshot::channel();
        self.inbox.send(message(reply)).await.map_err(|_| Error::Stopped)?;
        answer.await.map_err(|_| Error::Stopped)
    }
}
