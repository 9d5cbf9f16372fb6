//! Drives the planner and the scheduler that ship against model suites, whose truth is known, on a simulated clock.

pub mod bisection;
pub mod cluster;
pub mod datasets;
pub mod histories;
pub mod job;
pub mod lanes;
pub mod marking;
pub mod model;
pub mod nights;
pub mod redesigns;
pub mod scenario;
pub mod similo;
pub mod study;
