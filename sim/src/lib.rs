//! Drives the planner that ships against model suites, whose truth is known, on a simulated clock.

pub mod job;
pub mod model;
