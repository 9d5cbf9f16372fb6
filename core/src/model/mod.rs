//! The words that every other part speaks in: suites, orders, outcomes, runs, policies, scores and the report's data.
//!
//! It decides nothing about a job, and imports nothing else of flakesift's.

pub mod browser;
pub mod carried;
pub mod comparison;
pub mod delay;
pub mod features;
pub mod locating;
pub mod names;
pub mod order;
pub mod outcome;
pub mod overlap;
pub mod policy;
pub mod provocation;
pub mod random;
pub mod report;
pub mod run;
pub mod score;
pub mod secrets;
pub mod select;
pub mod signature;
pub mod suite;
pub mod verification;
pub mod worker;
