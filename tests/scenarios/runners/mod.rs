//! The runners other than pytest, with their real toolchains.

mod command;
mod conditions;
mod conformance;
pub mod fixture;
mod leaks;
mod projects;
mod rare;
pub mod test_job;
