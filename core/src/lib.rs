//! The decisions of flakesift: scores, orders, planning, culprit search, verdicts and scheduling.
//!
//! Nothing here does I/O or reads a clock. A [`plan::Planner`] takes run records and returns the runs that it
//! wants next, so the same code serves a coordinator and a simulation.

pub mod cluster;
pub mod evidence;
pub mod features;
pub mod gate;
pub mod history;
mod investigate;
pub mod locators;
pub mod observed;
pub mod order;
pub mod outcome;
pub mod plan;
pub mod policy;
pub mod provocation;
pub mod quarantine;
pub mod random;
pub mod report;
pub mod run;
pub mod score;
pub mod select;
pub mod suite;

pub use score::{BayesianDetector, FlakinessScore};
