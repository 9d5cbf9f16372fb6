//! Stops a run's writes to whatever is neither private to it nor shared, inside its helper.
//!
//! The kernel does the stopping: read-only mounts where there are namespaces, and otherwise Landlock or macOS's own
//! sandbox. None of those says what it stopped. The interceptor does, and it also covers modes, owners and times.

#[cfg(target_os = "linux")]
mod calls;
#[cfg(target_os = "linux")]
mod interceptor;
#[cfg(target_os = "linux")]
mod linux;
pub(super) mod resolve;
#[cfg(target_os = "linux")]
mod rules;

#[cfg(target_os = "linux")]
pub(super) use self::linux::Guarded;
#[cfg(not(target_os = "linux"))]
pub(super) use self::macos::Guarded;

#[cfg(not(target_os = "linux"))]
mod macos;
