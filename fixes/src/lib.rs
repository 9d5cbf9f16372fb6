//! Proposes patches for findings, and reviews edits that claim to be fixes.
//!
//! Source text goes in, and source text or remarks come out. Nothing here reads a file or runs a test, so a proposal is
//! worth nothing until its caller has verified it.
//!
//! This crate is internal to flakesift, and may change in any release.

#![doc(hidden)]

pub mod patches;
pub mod review;
mod source;
