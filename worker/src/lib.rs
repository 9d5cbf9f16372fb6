//! Executes flakesift's runs: one folder for each runner, a sandbox around each process, and supervision of it.
//!
//! The worker starts its own executable as the sandbox's helper, so a program that embeds it must call
//! [`sandbox::helper::run_if_asked`] first thing in `main`.

mod event;
mod executor;
mod fork_server;
mod pulse;
mod runners;
pub mod sandbox;
mod session;
mod supervise;
mod tail;
mod transcript;
mod workspace;

pub use executor::{Executor, Request, Trouble};
pub use pulse::Pulse;
pub use runners::runner_names;
pub use session::{Options, Stop, serve};
pub use workspace::Workspaces;
