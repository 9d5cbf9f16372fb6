//! The model of flakesift, its scores, and what locators and a history show, without I/O or a clock.
//!
//! [`BayesianDetector`] and its types are for any program. The modules are for flakesift's own crates, are hidden from
//! this documentation, and may change in any release.

#[doc(hidden)]
pub mod history;
#[doc(hidden)]
pub mod locators;
mod model;
#[doc(hidden)]
pub mod observed;

#[doc(hidden)]
pub use self::model::*;
#[doc(inline)]
pub use self::model::{
    outcome::Status,
    score::{BayesianDetector, FlakinessScore, InvalidPrior, Prior},
};
