//! The decisions of flakesift: scores, orders, planning, culprit search, verdicts and scheduling, without I/O or a clock.
//!
//! [`BayesianDetector`] and its types are for any program. The modules are for flakesift's own crates, are hidden from
//! this documentation, and may change in any release.

#[doc(hidden)]
pub mod cluster;
#[doc(hidden)]
pub mod evidence;
#[doc(hidden)]
pub mod features;
#[doc(hidden)]
pub mod gate;
#[doc(hidden)]
pub mod history;
mod investigate;
#[doc(hidden)]
pub mod locators;
#[doc(hidden)]
pub mod observed;
#[doc(hidden)]
pub mod order;
#[doc(hidden)]
pub mod outcome;
#[doc(hidden)]
pub mod plan;
#[doc(hidden)]
pub mod policy;
#[doc(hidden)]
pub mod provocation;
#[doc(hidden)]
pub mod quarantine;
#[doc(hidden)]
pub mod random;
#[doc(hidden)]
pub mod report;
#[doc(hidden)]
pub mod run;
#[doc(hidden)]
pub mod score;
#[doc(hidden)]
pub mod secrets;
#[doc(hidden)]
pub mod select;
#[doc(hidden)]
pub mod suite;

#[doc(inline)]
pub use self::{
    outcome::Status,
    score::{BayesianDetector, FlakinessScore, InvalidPrior, Prior},
};
