//! Locator failures, and what their snapshots show.

mod diagnosis;
mod failures;
