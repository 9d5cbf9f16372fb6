//! When to try a call again, and how soon.

use std::{error::Error, time::Duration};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use tokio::time::Instant;
use tonic::{Code, Status};

const FIRST_PAUSE: Duration = Duration::from_millis(25);
/// The jitter adds up to as much again.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// Whether the connection failed or the coordinator is stopping, rather than the coordinator refusing the call.
pub fn is_transient(status: &Status) -> bool {
    status.source().is_some() || matches!(status.code(), Code::Unavailable | Code::Cancelled | Code::Unknown)
}

/// Pauses that grow, and differ from those of other clients that lost the same coordinator.
pub struct Backoff {
    pauses: ExponentialBackoff,
    patience: Duration,
    first_failure: Option<Instant>,
}

impl Backoff {
    /// The `patience` counts from the first failure, and includes the time that failed attempts take.
    pub fn within(patience: Duration) -> Self {
        let pauses = ExponentialBuilder::new().with_min_delay(FIRST_PAUSE).with_max_delay(LONGEST_PAUSE);
        Self { pauses: pauses.with_jitter().without_max_times().build(), patience, first_failure: None }
    }

    pub fn endless() -> Self {
        Self::within(Duration::MAX)
    }

    /// Pauses, unless the patience has run out. Says whether it did.
    pub async fn wait(&mut self) -> bool {
        let is_patient = self.first_failure.get_or_insert_with(Instant::now).elapsed() < self.patience;
        let Some(pause) = self.pauses.next().filter(|_| is_patient) else { return false };
        tokio::time::sleep(pause).await;
        true
    }
}
