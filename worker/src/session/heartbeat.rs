//! Joins the coordinator, and keeps telling it all that this worker holds. The next exchange repairs a lost one.

use std::time::Duration;

use anyhow::Result;
use flakesift_client::Backoff;
use flakesift_proto::{
    WORKER_PROTOCOL_VERSION,
    worker::{HeartbeatRequest, HelloRequest},
};
use tonic::{Code, Status};

use super::{Session, locked, will_pass};

/// An answer that takes longer is not coming.
const TIME_TO_ANSWER: Duration = Duration::from_secs(20);

#[derive(Default)]
struct Registration {
    /// Set while the coordinator knows this worker.
    interval: Option<Duration>,
    drained: bool,
}

impl Session {
    /// Ends only if the coordinator refuses this worker.
    pub(super) async fn keep_in_touch(&self) -> Result<()> {
        let (mut registration, mut backoff, mut was_connected) = (Registration::default(), Backoff::endless(), None);
        loop {
            let exchanged = tokio::time::timeout(TIME_TO_ANSWER, self.exchange(&mut registration)).await;
            let exchanged = exchanged.unwrap_or_else(|_| Err(Status::unavailable("it does not answer")));
            self.report_status(exchanged.is_ok());
            let is_news = was_connected.replace(exchanged.is_ok()) != Some(exchanged.is_ok());
            match exchanged {
                Ok(interval) => {
                    if is_news {
                        tracing::info!(coordinator = self.connection.address(), name = self.options.name, "connected");
                    }
                    backoff = Backoff::endless();
                    tokio::time::timeout(interval, self.heartbeat_due.notified()).await.ok();
                }
                Err(status) if status.code() == Code::NotFound => {
                    self.attempts.abandon_all();
                    self.jobs.forget(|_| true);
                    registration.interval = None;
                }
                Err(status) if will_pass(&status) => {
                    if is_news {
                        tracing::warn!(error = %self.connection.explain(&status), "will keep trying to connect");
                    }
                    backoff.wait().await;
                }
                Err(status) => return Err(self.connection.explain(&status).into()),
            }
        }
    }

    /// Gives the time until the next.
    async fn exchange(&self, registration: &mut Registration) -> Result<Duration, Status> {
        let Some(interval) = registration.interval else {
            let hello = HelloRequest {
                protocol_version: WORKER_PROTOCOL_VERSION,
                worker: self.id,
                name: self.options.name.clone(),
                version: env!("CARGO_PKG_VERSION").into(),
                slots: self.options.slots,
                labels: self.options.labels.clone(),
                first_slot: *locked(&self.first_slot),
                drained: registration.drained,
            };
            let interval = Duration::from_millis(self.stub.clone().hello(hello).await?.get_ref().heartbeat_millis);
            self.joined.notify_waiters();
            return Ok(*registration.interval.insert(interval));
        };
        let heartbeat = HeartbeatRequest {
            worker: self.id,
            attempts: self.attempts.held(),
            jobs: self.jobs.ids(),
            stopping: self.stop.gently.is_cancelled(),
        };
        let orders = self.stub.clone().heartbeat(heartbeat).await?.into_inner();
        self.attempts.abandon(&orders.unwanted);
        self.jobs.forget(|job| orders.ended_jobs.iter().any(|ended| ended == job));
        if std::mem::replace(&mut registration.drained, orders.drained) != orders.drained {
            tracing::info!("{}", if orders.drained { "drained: it gets no new runs" } else { "it gets runs again" });
        }
        Ok(interval)
    }

    fn report_status(&self, is_connected: bool) {
        let Some(path) = &self.options.status_file else { return };
        let unfinished = path.with_added_extension("new");
        let written = std::fs::write(&unfinished, if is_connected { "connected\n" } else { "disconnected\n" });
        if let Err(error) = written.and_then(|()| std::fs::rename(unfinished, path)) {
            tracing::warn!(path = %path.display(), %error, "cannot write the status file");
        }
    }
}
