//! Scenarios against the real binary, with real test frameworks.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod acting;
mod carrying;
mod causes;
mod classify;
mod cluster;
mod commands;
mod dashboard;
mod errors;
mod fixing;
mod forks;
mod history;
mod interruption;
mod locators;
mod manual;
mod misbehaviour;
mod native;
mod owners;
mod plugins;
mod prediction;
mod project;
mod python;
mod races;
mod recipes;
mod runners;
mod safety;
mod sandbox;
mod stores;
mod surface;
mod verdicts;
