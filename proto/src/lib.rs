//! The gRPC protocols of flakesift, and conversions between their messages and the types of `flakesift-core`.
//!
//! This crate is internal to flakesift, and may change in any release. `flakesift-client` offers the public messages.

#![doc(hidden)]

mod carried;
mod evidence;
mod features;
mod history;
mod job;
mod listing;
mod locators;
mod overview;
mod pages;
mod report;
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

use std::io::{self, Read};

use flate2::{
    Compression,
    read::{GzDecoder, GzEncoder},
};

pub use self::{
    generated::{v1, worker::v1 as worker},
    history::{decode_level, encode_level},
    job::{decode_mode, encode_mode},
    report::{
        decode_cause, decode_kind, decode_state, decode_verdict, encode_cause, encode_kind, encode_state,
        encode_verdict,
    },
    run::{decode_status, encode_status},
};

/// The encoded `FileDescriptorSet` of `flakesift.v1`, for reflection.
pub const PUBLIC_DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/public.bin"));

/// Raised when a worker and a coordinator of different releases would misunderstand each other.
pub const WORKER_PROTOCOL_VERSION: u32 = 2;
pub const MAX_MESSAGE_BYTES: usize = 64 << 20;
/// Room for the listing of the largest suite.
pub const MAX_WORKER_MESSAGE_BYTES: usize = 256 << 20;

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
        pub fn $encode(value: $core) -> i32 {
            match value { $(<$core>::$ours => <$wire>::$theirs),+ }.into()
        }

        pub fn $decode(number: i32) -> Result<$core, $crate::InvalidMessage> {
            $(if number == i32::from(<$wire>::$theirs) {
                return Ok(<$core>::$ours);
            })+
            Err($crate::InvalidMessage::unknown($name))
        }
    };
}
use paired_enums;

/// A value of an enum as the commands spell it, such as `known-flake`.
pub fn word(value: impl std::fmt::Debug) -> String {
    heck::AsKebabCase(format!("{value:?}")).to_string()
}

fn as_word<E: TryFrom<i32> + std::fmt::Debug, S: serde::Serializer>(
    number: &i32,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serde::Serialize::serialize(&E::try_from(*number).ok().filter(|_| *number != 0).map(word), serializer)
}

/// Rounds up, so that a short time does not become none. Durations of more than half a million years are cut short.
pub fn millis(duration: std::time::Duration) -> u64 {
    duration.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u64::MAX)
}

/// The form in which large messages are stored, and a listing is sent to every worker.
pub fn compress(message: &impl prost::Message) -> io::Result<Vec<u8>> {
    let mut compressed = Vec::new();
    // Higher levels take a tenth of a busy coordinator's time, and save little.
    GzEncoder::new(&*message.encode_to_vec(), Compression::new(2)).read_to_end(&mut compressed)?;
    Ok(compressed)
}

pub fn decompress<M: prost::Message + Default>(compressed: &[u8]) -> io::Result<M> {
    let mut plain = Vec::new();
    // Protobuf allows no larger message.
    GzDecoder::new(compressed).take(2 << 30).read_to_end(&mut plain)?;
    Ok(M::decode(&*plain)?)
}
