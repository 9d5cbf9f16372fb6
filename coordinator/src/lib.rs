//! Runs flakesift's jobs: plans their runs, leases those to workers over gRPC, and stores every result.
//!
//! This crate is internal to flakesift, and may change in any release.

#![doc(hidden)]

mod browser;
mod config;
mod engine;
mod error;
mod handle;
mod history;
mod job;
pub mod replay;
mod secrets;
pub mod server;
mod service;
pub mod store;
mod stored_job;
mod traces;
pub mod webhooks;

pub use self::{
    config::{Config, Workers},
    error::Error,
    handle::Coordinator,
    stored_job::{overview_of, report_of},
};
