//! Slows a run down from inside its helper, so that the stress ends with the run and reaches nothing else.

use std::{
    sync::{Arc, Condvar, Mutex, PoisonError},
    thread,
    time::Duration,
};

use nix::sys::signal::Signal;
use rand::{RngExt, SeedableRng, rngs::SmallRng};

use crate::conditions::Stress;

const RUNNING_MICROS: std::ops::Range<u64> = 0..24_000;
const PAUSED_MICROS: std::ops::Range<u64> = 20_000..150_000;
#[cfg(target_os = "linux")]
const COMPETITORS: usize = 7;
/// At this priority, the run and its competitors together weigh less than one ordinary process.
#[cfg(target_os = "linux")]
const NICENESS: i32 = 10;

/// It is off at first.
#[derive(Clone, Default)]
pub(super) struct Switch(Arc<(Mutex<bool>, Condvar)>);

impl Switch {
    pub fn set(&self, is_on: bool) {
        *self.0.0.lock().unwrap_or_else(PoisonError::into_inner) = is_on;
        self.0.1.notify_all();
    }

    /// Does `work` again and again on a new thread, whenever it is on.
    fn repeat(&self, mut work: impl FnMut() + Send + 'static) {
        let switch = self.0.clone();
        thread::spawn(move || {
            while switch.0.lock().and_then(|is_on| switch.1.wait_while(is_on, |is_on| !*is_on)).is_ok() {
                work();
            }
        });
    }
}

/// It affects the processes that this thread starts from now on. `signal` reaches them.
pub(super) fn prepare(stress: Stress, slot: u32, switch: &Switch, signal: fn(Signal)) -> nix::Result<()> {
    match stress {
        Stress::Pauses { seed } => {
            let mut chance = SmallRng::seed_from_u64(seed.into());
            switch.repeat(move || {
                for (micros, then) in [(RUNNING_MICROS, Signal::SIGSTOP), (PAUSED_MICROS, Signal::SIGCONT)] {
                    thread::sleep(Duration::from_micros(chance.random_range(micros)));
                    signal(then);
                }
            });
            Ok(())
        }
        Stress::Competition => compete(slot, switch),
    }
}

#[cfg(target_os = "linux")]
#[expect(unsafe_code, reason = "nix has no way to set a priority")]
fn compete(slot: u32, switch: &Switch) -> nix::Result<()> {
    use nix::{
        sched::{CpuSet, sched_getaffinity, sched_setaffinity},
        unistd::Pid,
    };
    let (this_thread, mut one) = (Pid::from_raw(0), CpuSet::new());
    let allowed = sched_getaffinity(this_thread)?;
    let cores = (0..CpuSet::count()).filter(|&core| allowed.is_set(core) == Ok(true));
    one.set(cores.cycle().nth(slot as usize).unwrap_or_default())?;
    sched_setaffinity(this_thread, &one)?;
    // SAFETY: it takes no pointer. It fails only if the priority is lower already.
    unsafe { nix::libc::setpriority(nix::libc::PRIO_PROCESS, 0, NICENESS) };
    for _ in 0..COMPETITORS {
        switch.repeat(|| {
            let began = std::time::Instant::now();
            while began.elapsed() < Duration::from_millis(1) {}
        });
    }
    Ok(())
}

#[cfg(not(target_os = "linux"))]
fn compete(_: u32, _: &Switch) -> nix::Result<()> {
    Err(nix::errno::Errno::ENOSYS)
}
