//! The gRPC services, as operations for the engine and reads of the store.
//!
//! Requests are checked here, before the engine sees them. The services keep no state of a job.

mod analysis;
mod cluster;
mod history;
mod jobs;
mod snapshots;
mod workers;

use std::{collections::BTreeMap, pin::Pin, time::Duration};

use futures::Stream;
use prost::Message;
use tokio_stream::StreamExt;
use tonic::{Response, Status, Streaming};

use crate::config::PAGE_BYTES;
use crate::error::check_name;
use crate::{
    error::{Error, invalid},
    store::{JobId, StoreError},
};

pub(crate) const LONGEST_SILENCE: Duration = Duration::from_secs(60);
const MOST_LABELS: usize = 64;

type Answer<T> = Result<Response<T>, Status>;
type Answers<T> = Pin<Box<dyn Stream<Item = Result<T, Status>> + Send>>;

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        use flakesift_snapshot::Error as Snapshot;
        let status: fn(String) -> Self = match error {
            Error::Broken(status) => return status,
            Error::Invalid(_) | Error::Snapshot(Snapshot::Invalid(_)) | Error::Store(StoreError::TooManyTests(..)) => {
                Self::invalid_argument
            }
            Error::KeyTaken(_) => Self::already_exists,
            Error::TooManyJobs(_) | Error::Snapshot(Snapshot::Full(_) | Snapshot::TooLarge(_)) => {
                Self::resource_exhausted
            }
            Error::NotFound(_) | Error::Store(StoreError::NoSuchJob(_)) => Self::not_found,
            Error::Store(StoreError::JobBusy(..)) | Error::Snapshot(Snapshot::Missing(_)) => Self::failed_precondition,
            Error::Crashed(ref task) if task.is_cancelled() => Self::unavailable,
            Error::Crashed(_) | Error::Store(_) | Error::Snapshot(Snapshot::Io(..)) => Self::internal,
            Error::CannotStart(_) | Error::Stopped => Self::unavailable,
        };
        status(error.to_string())
    }
}

pub(crate) fn job_id(text: &str) -> Result<JobId, Status> {
    text.parse().map_err(Status::not_found)
}

/// How many of `items` fit in one message. At least one does.
fn fitting(items: &[impl Message]) -> usize {
    let mut bytes = 0;
    let has_room = |item: &&_| {
        let is_first = bytes == 0;
        bytes += Message::encoded_len(*item) + 4;
        is_first || bytes <= PAGE_BYTES
    };
    items.iter().take_while(has_room).count()
}

/// A client that goes silent must not keep what its call holds.
fn without_silences<T>(requests: Streaming<T>) -> impl Stream<Item = Result<T, Status>> {
    requests
        .timeout(LONGEST_SILENCE)
        .map(|next| next.unwrap_or_else(|_| Err(Status::deadline_exceeded("nothing was sent for a minute"))))
}

fn check_labels(labels: &BTreeMap<String, String>) -> Result<(), Error> {
    if labels.len() > MOST_LABELS {
        return Err(invalid(format!("there are {} labels, and the limit is {MOST_LABELS}", labels.len())));
    }
    labels.iter().flat_map(|(name, value)| [name, value]).try_for_each(|text| check_name("a label", text))
}
