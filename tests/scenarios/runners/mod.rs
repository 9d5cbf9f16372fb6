//! The runners other than pytest, with their real toolchains.

mod command;
mod conformance;
mod fixture;
mod projects;
