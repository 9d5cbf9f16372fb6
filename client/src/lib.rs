//! A client of a flakesift coordinator.
//!
//! ```no_run
//! use flakesift_client::{Client, Connection, v1::JobSpec};
//!
//! # async fn example() -> Result<(), flakesift_client::Error> {
//! let client = Client::new(Connection::to("https://flakesift.example:7433", Some("a token"), Default::default())?);
//! let mut spec = JobSpec::default();
//! spec.execution.get_or_insert_default().snapshot = Some(client.upload(".".as_ref()).await?.snapshot);
//! let job = client.submit(spec, None).await?;
//! client.watch(&job.id, |_update| {}).await?;
//! for test in client.report(&job.id).await?.tests.iter().filter(|test| test.flaky) {
//!     println!("{}: {:?}", test.id, test.verdict());
//! }
//! # Ok(())
//! # }
//! ```
//!
//! Later releases may add fields to the messages of [`v1`], so build those with `..Default::default()`. Items that are
//! hidden from this documentation are for flakesift's own crates, and may change in any release.

mod analysis;
mod connection;
mod history;
mod jobs;
mod retry;
mod upload;

use std::time::Duration;

#[doc(inline)]
pub use flakesift_proto::v1;
pub use tonic::Code;
use tonic::Status;

#[doc(hidden)]
pub use self::{
    connection::Authorized,
    retry::{Backoff, is_transient},
};
pub use self::{
    connection::{Connection, Tls},
    history::Answers,
    jobs::{Report, Update},
    upload::Uploaded,
};

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A wrong address, token or certificate, found before anything was sent.
    #[error("{0}")]
    Setting(String),
    #[error(
        "cannot reach the coordinator at {address}: {cause}. Check that it is running, its address, and whether it uses TLS"
    )]
    Unreachable { address: String, cause: String },
    #[error("{message}")]
    Refused { code: Code, message: String },
    /// The project's files cannot be read, or are over a limit.
    #[error("{0}")]
    Snapshot(String),
}

/// Every call is safe to repeat, and is repeated while the coordinator cannot be reached, within the client's patience.
#[derive(Clone)]
pub struct Client {
    connection: Connection,
    patience: Duration,
}

/// A generated client of the connection.
macro_rules! stub {
    ($client:expr, $module:ident::$stub:ident) => {
        $crate::v1::$module::$stub::new($client.connection.channel())
            .max_decoding_message_size(flakesift_proto::MAX_WORKER_MESSAGE_BYTES)
    };
}
use stub;

impl Client {
    /// It has no patience: a call fails as soon as the coordinator cannot be reached.
    pub fn new(connection: Connection) -> Self {
        Self { connection, patience: Duration::ZERO }
    }

    /// For how long a call goes on trying to reach the coordinator.
    #[must_use]
    pub fn with_patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    #[doc(hidden)]
    pub fn connection(&self) -> &Connection {
        &self.connection
    }

    pub async fn limits(&self) -> Result<v1::GetLimitsResponse, Error> {
        let stub = stub!(self, cluster_service_client::ClusterServiceClient);
        self.call(|| async { stub.clone().get_limits(v1::GetLimitsRequest {}).await }).await
    }

    pub async fn workers(&self) -> Result<Vec<v1::Worker>, Error> {
        let stub = stub!(self, cluster_service_client::ClusterServiceClient);
        Ok(self.call(|| async { stub.clone().list_workers(v1::ListWorkersRequest {}).await }).await?.workers)
    }

    /// Stops giving runs to the workers of this name, or with `undo` starts again.
    pub async fn drain(&self, name: &str, undo: bool) -> Result<(), Error> {
        let stub = stub!(self, cluster_service_client::ClusterServiceClient);
        self.call(|| async { stub.clone().drain_worker(v1::DrainWorkerRequest { name: name.into(), undo }).await })
            .await
            .map(drop)
    }

    async fn call<T, F>(&self, attempt: impl Fn() -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<tonic::Response<T>, Status>>,
    {
        let mut backoff = Backoff::within(self.patience);
        loop {
            match attempt().await {
                Ok(response) => return Ok(response.into_inner()),
                Err(status) if is_transient(&status) && backoff.wait().await => {}
                Err(status) => return Err(self.connection.explain(&status)),
            }
        }
    }
}
