//! A coordinator and workers as real processes, on loopback.

pub mod access;
mod api;
mod faults;
pub mod harness;
mod jobs;
mod operations;
mod proxy;
mod puppet;
