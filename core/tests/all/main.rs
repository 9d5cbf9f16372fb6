//! They are one program, which builds sooner than several.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod history;
mod locators;
mod order;
mod score;
mod select;
