//! What people look at: the dashboard's pages, and a job's report as HTML, Markdown, JUnit XML and CSV.
//!
//! Everything here is a function from data to text. Users' text is escaped for the place where it lands.
//!
//! This crate is internal to flakesift, and may change in any release.

#![doc(hidden)]

mod charts;
pub mod dashboard;
mod finding;
mod job;
mod locators;
mod parts;
pub mod prediction;
pub mod reports;
pub mod text;

pub const STYLE: &str = include_str!("../assets/style.css");
pub const SCRIPT: &str = include_str!("../assets/dashboard.js");
pub const ICON: &str = include_str!("../assets/icon.svg");
