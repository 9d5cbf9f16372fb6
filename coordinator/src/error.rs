//! Why the coordinator refuses a request, or fails at it.

use crate::store;
use crate::store::StoreError;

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

pub(crate) fn invalid(cause: impl std::fmt::Display) -> Error {
    Error::Invalid(cause.to_string())
}

const LONGEST_NAME: usize = 253;

pub(crate) fn check_name(what: &str, name: &str) -> Result<(), Error> {
    let is_fit = name.len() <= LONGEST_NAME && !name.contains(char::is_control);
    is_fit.then_some(()).ok_or_else(|| invalid(format!("{what} must be one line of at most {LONGEST_NAME} bytes")))
}
