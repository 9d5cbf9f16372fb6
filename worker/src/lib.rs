//! Executes flakesift's runs: one folder for each runner, a sandbox around each process, and supervision of it.
//!
//! The worker starts its own executable as the sandbox's helper and as a driver, so a program that embeds it must call
//! [`run_if_asked`] first thing in `main`.
//!
//! This crate is internal to flakesift, and may change in any release.

#![doc(hidden)]

mod attachments;
mod conditions;
mod driver;
mod event;
mod executor;
mod fork_server;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod late_reports;
mod masking;
mod pulse;
mod python_packages;
mod runners;
mod sandbox;
mod session;
mod sources;
mod supervise;
mod tail;
mod transcript;
mod workspace;

pub use executor::{Executor, Request, Trouble};
pub use pulse::Pulse;
pub use python_packages::PythonPackages;
pub use runners::{Naming, Skip, has_tests_for, naming_of, runner_names};
pub use session::{Options, Stop, serve};
pub use sources::file_newer_than;
pub use workspace::Workspaces;

/// If a worker started this process for a job of its own, does that job and exits.
pub fn run_if_asked() {
    sandbox::helper::run_if_asked();
    driver::run_if_asked();
}
