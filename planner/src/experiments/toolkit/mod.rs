//! What every experiment works with: its [`handle`] on the job, the values that it returns, and the ways to run a test
//! in a context, compare two ways of running it, minimise a culprit and find a command that reproduces a failure.
//!
//! Nothing here knows any particular experiment.

pub(crate) mod compare;
pub(crate) mod conclusion;
pub(crate) mod context;
#[cfg(test)]
pub(crate) mod fake;
pub(crate) mod findings;
pub(crate) mod handle;
pub(crate) mod imitation;
pub(crate) mod minimise;
pub(crate) mod reproduce;
pub(crate) mod shrink;
pub(crate) mod subject;
pub(crate) mod suspects;
pub(crate) mod view;
