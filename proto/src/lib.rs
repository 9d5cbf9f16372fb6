//! The gRPC protocols of flakesift, and conversions between their messages and the types of `flakesift-core`.

mod job;
mod listing;
mod run;

mod generated {
    #![allow(clippy::all, clippy::allow_attributes_without_reason, reason = "generated code")]

    pub mod v1 {
        tonic::include_proto!("flakesift.v1");
    }

    pub mod worker {
        pub mod v1 {
            tonic::include_proto!("flakesift.worker.v1");
        }
    }
}

pub use generated::{v1, worker::v1 as worker};

/// Raised when a worker and a coordinator of different releases would misunderstand each other.
pub const WORKER_PROTOCOL_VERSION: u32 = 1;
/// Room for the listing of the largest suite.
pub const MAX_MESSAGE_BYTES: usize = 256 << 20;

/// A message that no release of flakesift up to this one would send.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct InvalidMessage(String);

impl InvalidMessage {
    fn unknown(field: &str) -> Self {
        Self(format!("the {field} is missing or unknown"))
    }

    fn because(cause: impl std::fmt::Display) -> Self {
        Self(cause.to_string())
    }
}

/// Converts both ways between an enum of core and its counterpart on the wire, whose field is an `i32`.
macro_rules! paired_enums {
    ($encode:ident, $decode:ident, $name:literal, $core:ty, $wire:ty, { $($ours:ident => $theirs:ident),+ $(,)? }) => {
        pub(crate) fn $encode(value: $core) -> i32 {
            match value { $(<$core>::$ours => <$wire>::$theirs),+ }.into()
        }

        pub(crate) fn $decode(number: i32) -> Result<$core, $crate::InvalidMessage> {
            $(if number == i32::from(<$wire>::$theirs) {
                return Ok(<$core>::$ours);
            })+
            Err($crate::InvalidMessage::unknown($name))
        }
    };
}
use paired_enums;

/// Rounds up, so that a short time does not become none. Durations of more than half a million years are cut short.
pub fn millis(duration: std::time::Duration) -> u64 {
    duration.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u64::MAX)
}
