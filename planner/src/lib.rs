//! Decides which runs a job makes and what they show, and which worker makes each. It has no I/O and no clock.
//!
//! The modules are layers, from `evidence` up to `scheduler` in the order in which `.ci/layers.toml` lists them, and
//! each imports only those below it.
//!
//! This crate is internal to flakesift, and may change in any release.

#![doc(hidden)]

mod evidence;
mod experiments;
mod planner;
mod rounds;
mod runtime;
pub mod scheduler;
mod verdicts;

pub use self::{
    experiments::toolkit::findings::JobEvent,
    planner::{Dispatch, Planner, Progress},
    verdicts::{JobEnd, RecordingBuilder, ReplayCommand, Verdicts},
};
