//! The planner, the scheduler and the searches that ship, against models whose truth is known.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod bisection;
mod carrying;
mod causes;
mod cluster;
mod economy;
mod gate;
mod histories;
mod planner;
mod prediction;
mod studies;
