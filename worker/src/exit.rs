//! How a process ended.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exit {
    Code(i32),
    Signal(String),
    /// The sandbox, or a command around the run, did not work.
    Failed(String),
}

/// Words that fit after the name of a command.
impl std::fmt::Display for Exit {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Code(0) => write!(out, "ended with status 0"),
            Self::Code(code) => write!(out, "failed, with status {code}"),
            Self::Signal(name) => write!(out, "was killed by {name}"),
            Self::Failed(error) => write!(out, "could not run: {error}"),
        }
    }
}
