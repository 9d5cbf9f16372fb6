//! Chooses the runs that a verdict is scored on: rounds of the suite, and each test alone.
//!
//! A view of the evidence goes in, and the next run comes out. [`needs`] is the stopping rule, and [`schedule`] turns
//! what the tests need into rounds and shards. Of the experiments it knows only which tests they have open or concluded.

mod depth;
mod focus;
pub(crate) mod isolation;
mod meetings;
pub(crate) mod needs;
pub(crate) mod schedule;
mod shards;
pub(crate) mod sharing;
