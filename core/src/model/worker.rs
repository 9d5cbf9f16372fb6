//! What a worker tells a coordinator of itself, and of the runs that it holds.

use std::{collections::BTreeMap, time::Duration};

pub type Labels = BTreeMap<String, String>;

/// What a worker says of itself. It remembers the last two fields, so they outlast a coordinator.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Profile {
    pub name: String,
    pub version: String,
    pub slots: u32,
    pub labels: Labels,
    /// Slots are numbered across the pool, so that tests can give each its own database.
    pub first_slot: u32,
    /// It gets no new tasks.
    pub drained: bool,
}

impl Profile {
    pub const MOST_SLOTS: u32 = 1024;
}

/// How far an attempt has got.
#[derive(Clone, Copy, Debug, Default)]
pub struct RunProgress {
    pub tests_ended: u32,
    pub has_failure: bool,
    /// How long the running test has taken so far.
    pub in_test: Duration,
}
