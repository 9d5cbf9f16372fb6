//! When to try a call again, and how soon.

use std::{error::Error, time::Duration};

use tokio::time::Instant;
use tonic::{Code, Status};

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// Whether the connection failed or the coordinator is stopping, rather than the coordinator refusing the call.
pub fn is_transient(status: &Status) -> bool {
    status.source().is_some() || matches!(status.code(), Code::Unavailable | Code::Cancelled | Code::Unknown)
}

/// Pauses that grow, and differ from those of other clients that lost the same coordinator.
pub struct Backoff {
    pause: Duration,
    patience: Duration,
    first_failure: Option<Instant>,
}

impl Backoff {
    pub fn within(patience: Duration) -> Self {
        Self { pause: FIRST_PAUSE, patience, first_failure: None }
    }

    pub fn endless() -> Self {
        Self::within(Duration::MAX)
    }

    /// Pauses, unless the patience has run out. Says whether it did.
    pub async fn wait(&mut self) -> bool {
        let is_patient = self.first_failure.get_or_insert_with(Instant::now).elapsed() < self.patience;
        if is_patient {
            tokio::time::sleep(self.pause.mul_f64(rand::random_range(0.5..1.0))).await;
            self.pause = LONGEST_PAUSE.min(self.pause * 2);
        }
        is_patient
    }
}
