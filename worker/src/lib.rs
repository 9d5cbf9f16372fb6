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
mod error;
mod event;
mod executor;
mod exit;
mod files;
mod fork_server;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod given_command;
mod lanes;
mod late_reports;
mod layout;
mod masking;
mod native_outcomes;
mod project_secrets;
mod python_packages;
mod runner;
mod runners;
mod sandbox;
mod session;
mod shared_progress;
mod sources;
mod supervise;
mod tail;
mod toolchain;
mod transcript;
mod workspace;

pub use error::TaskError;
pub use executor::{Executor, Request};
pub use given_command::{Again, GivenCommand, Heard};
pub use python_packages::PythonPackages;
pub use runners::{Naming, Skip, has_tests_for, naming_of, runner_names, runner_of};
pub use session::{Options, Stop, serve};
pub use shared_progress::SharedProgress;
pub use sources::file_newer_than;
pub use workspace::Workspaces;

/// If a worker started this process for a job of its own, does that job and exits.
pub fn run_if_asked() {
    sandbox::helper::run_if_asked();
    driver::run_if_asked(runners::drive_of);
    driver::stand_in_if_asked(runners::stand_in_of);
}
