//! Browser tests: what became of the element of a locator that fails, and what would find that element again.
//!
//! Snapshots of passing and failing runs go in, and a [`diagnosis`] with replacements to try comes out. Nothing here makes
//! a run, so a replacement is only a proposal until the planner has verified it.

mod aria;
pub mod diagnosis;
mod differences;
pub mod likeness;
mod queries;
pub mod snapshot_history;
