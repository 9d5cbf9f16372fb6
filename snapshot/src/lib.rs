//! A project as a list of files that are named by their content: taking one, keeping its blobs, and unpacking it.
//!
//! This crate is internal to flakesift, and may change in any release.

#![doc(hidden)]

mod blobs;
mod capture;
mod manifest;
mod secret_files;
mod transfer;

use std::{
    io,
    path::{Path, PathBuf},
};

use flakesift_proto::v1::Digest;
use sha2::{Digest as _, Sha256};

pub use self::{
    blobs::Blobs,
    capture::{Capture, Scope, digest_of_file, source_files},
    manifest::{Limits, MOST_ENTRIES, Manifest},
    transfer::{Receiver, Source, chunks},
};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Invalid(String),
    #[error("the blob {0} is not in the cache")]
    Missing(String),
    #[error("the cache of {0} MiB is full of files that are in use. Try again later, or raise --cache-size")]
    Full(u64),
    #[error("a file of {0} MiB does not fit in the cache. Raise --cache-size, or add the file to .gitignore")]
    TooLarge(u64),
    #[error("cannot use {0}: {1}")]
    Io(PathBuf, io::Error),
}

fn at(path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |error| Error::Io(path.to_owned(), error)
}

pub fn digest_of(content: &[u8]) -> Digest {
    Digest { sha256: hex::encode(Sha256::digest(content)), size: content.len() as u64 }
}

/// A digest becomes a file's name, so nothing else may pass for one.
fn check_digest(Digest { sha256, .. }: &Digest) -> Result<(), Error> {
    let is_valid = sha256.len() == 64 && sha256.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'));
    is_valid.then_some(()).ok_or_else(|| Error::Invalid("a digest needs 64 lower-case hexadecimal digits".into()))
}
