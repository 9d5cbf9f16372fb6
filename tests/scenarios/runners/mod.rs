//! The runners other than pytest, with their real toolchains.

mod command;
mod conformance;
pub mod fixture;
mod projects;
