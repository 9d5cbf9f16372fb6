//! Predicts from the features of one run which tests are likely to be flaky. A prediction is never a verdict.
//!
//! Learning and SHAP values are left to Python's libraries. Applying a [`model::Model`] needs nothing but this crate.
//!
//! This crate is internal to flakesift, and may change in any release.

#![doc(hidden)]

pub mod dataset;
pub mod edits;
pub mod evaluation;
pub mod learner;
pub mod model;
pub mod prediction;
pub mod recipe;
pub mod tables;
mod tree;
