//! A worker's conversation with its coordinator. Runs go on while it cannot be reached, and their results wait.
//!
//! Leases come in, each goes to its job's executor, and results go out. A result is sent until it is acknowledged or no
//! longer wanted.

mod attempts;
mod heartbeat;
mod jobs;

use std::{
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use anyhow::Result;
use flakesift_client::{Authorized, Backoff, Connection, is_transient};
use flakesift_core::worker::Labels;
use flakesift_proto::{
    MAX_WORKER_MESSAGE_BYTES,
    worker::{
        CompleteRequest, GoodbyeRequest, LeaseRequest, Task, complete_request::Ending,
        worker_service_client::WorkerServiceClient,
    },
};
use futures::{
    SinkExt, StreamExt, TryStreamExt,
    channel::mpsc::Sender,
    future::{try_join, try_join_all},
};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use tonic::{Code, Status};

use self::{attempts::Attempts, jobs::Jobs};
use crate::{error::TaskError, workspace::Workspaces};

/// For each slot.
const MOST_UNACKNOWLEDGED: usize = 32;
const TIME_FOR_GOODBYE: Duration = Duration::from_secs(2);

type Stub = WorkerServiceClient<Authorized>;

pub struct Options {
    pub name: String,
    /// How many runs may go on at once.
    pub slots: u32,
    pub labels: Labels,
    /// Without one, it can run only jobs whose project is on this machine.
    pub workspaces: Option<Workspaces>,
    /// Rewritten at every heartbeat, with `connected` or `disconnected`.
    pub status_file: Option<PathBuf>,
}

/// The ways to end [`serve`].
#[derive(Clone, Default)]
pub struct Stop {
    /// Take no more tasks, and deliver those that are going.
    pub gently: CancellationToken,
    pub at_once: CancellationToken,
}

/// Executes the coordinator's tasks until it is stopped or refused. When this returns, no test process is left.
pub async fn serve(connection: Connection, mut options: Options, stop: Stop) -> Result<()> {
    let stub = WorkerServiceClient::new(connection.channel()).max_decoding_message_size(MAX_WORKER_MESSAGE_BYTES);
    let jobs = Jobs::new(stub.clone(), options.workspaces.take().map(Arc::new));
    let session = Session {
        id: rand::random(),
        connection,
        stub,
        options,
        stop,
        jobs,
        attempts: Attempts::default(),
        heartbeat_due: Notify::new(),
        joined: Notify::new(),
        first_slot: Mutex::new(0),
    };
    let outcome = tokio::select! {
        () = session.stop.at_once.cancelled() => Ok(()),
        ended = try_join_all((0..session.options.slots).map(|slot| session.work(slot))) => ended.map(drop),
        refused = session.keep_in_touch() => refused,
        () = session.attempts.watch_for_stalls() => Ok(()),
    };
    session.jobs.close().await;
    // Without it, the leases run out instead.
    tokio::time::timeout(TIME_FOR_GOODBYE, session.stub.clone().goodbye(GoodbyeRequest { worker: session.id }))
        .await
        .ok();
    outcome
}

struct Session {
    id: u64,
    connection: Connection,
    stub: Stub,
    options: Options,
    stop: Stop,
    jobs: Jobs,
    attempts: Attempts,
    heartbeat_due: Notify,
    joined: Notify,
    first_slot: Mutex<u32>,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Whether the same call may work later.
fn will_pass(status: &Status) -> bool {
    is_transient(status) || matches!(status.code(), Code::ResourceExhausted | Code::Internal)
}

impl Session {
    async fn work(&self, slot: u32) -> Result<()> {
        // A result is acknowledged only once it is on the disk, which the slot does not wait for.
        let (results, unsent) = futures::channel::mpsc::channel(0);
        let delivering = unsent.map(Ok).try_for_each_concurrent(MOST_UNACKNOWLEDGED, |result| self.deliver(result));
        try_join(self.take_tasks(slot, results), delivering).await.map(drop)
    }

    async fn take_tasks(&self, slot: u32, mut results: Sender<CompleteRequest>) -> Result<()> {
        let mut after_attempt = 0;
        while let Some(task) = self.stop.gently.run_until_cancelled(self.lease(slot, after_attempt)).await {
            let task = task?;
            after_attempt = task.attempt;
            *locked(&self.first_slot) = task.first_slot;
            let (unwanted, shared_progress) = self.attempts.begin(task.attempt);
            let Some((fingerprint, executed)) =
                unwanted.run_until_cancelled(self.jobs.execute(&task, slot, shared_progress)).await
            else {
                self.attempts.forget(task.attempt);
                continue;
            };
            let ending = match self.attempts.end(&task, executed, self.stop.gently.is_cancelled()) {
                Ok(ending) => ending,
                Err(TaskError::Fault(error)) => Ending::Fault(format!("{error:#}")),
                Err(TaskError::Refusal(error)) => Ending::Refusal(format!("{error:#}")),
            };
            if let Ending::Fault(reason) | Ending::Refusal(reason) = &ending {
                tracing::warn!(job = task.job, reason, "cannot execute a task");
            }
            results
                .send(CompleteRequest { worker: self.id, attempt: task.attempt, fingerprint, ending: Some(ending) })
                .await?;
        }
        Ok(())
    }

    async fn lease(&self, slot: u32, after_attempt: u64) -> Result<Task> {
        let mut backoff = Backoff::endless();
        loop {
            let joined = self.joined.notified();
            match self.stub.clone().lease(LeaseRequest { worker: self.id, slot, after_attempt }).await {
                Ok(lease) => {
                    if let Some(task) = lease.into_inner().task {
                        return Ok(task);
                    }
                }
                Err(status) if status.code() == Code::NotFound || will_pass(&status) => {
                    self.heartbeat_due.notify_one();
                    tokio::select! {
                        _ = backoff.wait() => {}
                        () = joined => {}
                    }
                }
                Err(status) => return Err(self.connection.explain(&status).into()),
            }
        }
    }

    async fn deliver(&self, mut result: CompleteRequest) -> Result<()> {
        let mut backoff = Backoff::endless();
        while let Err(status) = self.stub.clone().complete(result.clone()).await {
            if will_pass(&status) {
                backoff.wait().await;
            } else if status.code() == Code::OutOfRange {
                result.ending = Some(Ending::Refusal(format!(
                    "its result is larger than the limit of {} MiB. Select a part of the suite",
                    MAX_WORKER_MESSAGE_BYTES >> 20
                )));
            } else {
                return Err(self.connection.explain(&status).into());
            }
        }
        self.attempts.forget(result.attempt);
        Ok(())
    }
}
