//! Locator failures, and what their snapshots show.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod diagnosis;
mod failures;
