//! Shifts the wall clock, and lets a day or a second end during a test.

use core::{
    ffi::{c_int, c_long, c_void},
    mem::transmute_copy,
    ptr::null_mut,
    sync::atomic::{AtomicBool, AtomicI64, AtomicPtr, Ordering::Relaxed},
};

use crate::{
    IS_JVM,
    common::{NEXT_LIBRARY, Pointer, dlsym, syscall},
    delays::{self, Place},
};

const SYS_CLOCK_GETTIME: c_long = if cfg!(target_arch = "x86_64") { 228 } else { 113 };
const WALL_CLOCKS: [c_int; 2] = [0, 5];
/// No real clock has these numbers. Reading the first says that a test begins, and the second that its set-up does. Their
/// seconds are the readings of the wall clock so far.
const TEST_BEGINS: c_int = 0x51F7;
const SETUP_BEGINS: c_int = 0x51F8;
const SECOND: i64 = 1_000_000_000;
const JUST_BEFORE: i64 = 100_000;
/// As a crossing, it stands for the end of the present second.
const NEXT_SECOND: i64 = 1;
/// Where in its second a set-up then begins, so that the time from there to the test is the same in every run.
const SETUP_FRACTION: i64 = SECOND / 4;

/// Nanoseconds that are added to the wall clock.
pub static SHIFT: AtomicI64 = AtomicI64::new(0);
/// The moment that passes right after each test's first reading of the clock.
pub static CROSSING: AtomicI64 = AtomicI64::new(0);
static AWAITS_READING: AtomicBool = AtomicBool::new(false);
static READINGS: AtomicI64 = AtomicI64::new(0);
static REAL_CLOCK: AtomicPtr<c_void> = AtomicPtr::new(null_mut());

pub fn find_real_clock() {
    REAL_CLOCK.store(unsafe { dlsym(NEXT_LIBRARY, c"clock_gettime".as_ptr()) }, Relaxed);
}

/// A `timespec`, or a `timeval`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Time {
    seconds: i64,
    fraction: i64,
}

impl Time {
    fn plus(self, nanos: i64) -> Self {
        let fraction = self.fraction.saturating_add(nanos);
        Self {
            seconds: self.seconds.saturating_add(fraction.div_euclid(SECOND)),
            fraction: fraction.rem_euclid(SECOND),
        }
    }
}

pub fn begin_test() {
    AWAITS_READING.store(CROSSING.load(Relaxed) != 0, Relaxed);
}

fn begin_setup() {
    AWAITS_READING.store(false, Relaxed);
    if CROSSING.load(Relaxed) == NEXT_SECOND {
        SHIFT.fetch_add((SETUP_FRACTION - now().fraction).rem_euclid(SECOND), Relaxed);
    }
}

/// Takes the real time.
fn shifted(time: Time) -> Time {
    READINGS.fetch_add(1, Relaxed);
    if !(AWAITS_READING.load(Relaxed) && delays::is_of_tests() && AWAITS_READING.swap(false, Relaxed)) {
        return time.plus(SHIFT.load(Relaxed));
    }
    let crossing = match CROSSING.load(Relaxed) {
        NEXT_SECOND => (time.plus(SHIFT.load(Relaxed) + JUST_BEFORE).seconds + 1) * SECOND,
        moment => moment,
    };
    SHIFT.store(crossing - (time.seconds * SECOND + time.fraction), Relaxed);
    time.plus(SHIFT.load(Relaxed) - JUST_BEFORE)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn clock_gettime(clock: c_int, time: *mut Time) -> c_int {
    if clock == TEST_BEGINS || clock == SETUP_BEGINS {
        if clock == TEST_BEGINS {
            crate::begin_test()
        } else {
            begin_setup()
        }
        unsafe { time.write(Time { seconds: READINGS.load(Relaxed), fraction: 0 }) };
        return 0;
    }
    unsafe {
        // An allocator may read the clock before this library is set up, and looking a function up allocates.
        let failed = match REAL_CLOCK.load(Relaxed) {
            found if found.is_null() => syscall(SYS_CLOCK_GETTIME, clock as c_long, time) as c_int,
            found => transmute_copy::<_, unsafe extern "C" fn(c_int, *mut Time) -> c_int>(&found)(clock, time),
        };
        let is_wall = WALL_CLOCKS.contains(&clock);
        if failed == 0 && is_wall {
            *time = shifted(*time);
        }
        // A JVM reads the other clocks all the time, for its own statistics.
        if is_wall || IS_JVM.load(Relaxed) == 0 {
            delays::stall(if is_wall { Place::Reading } else { Place::MonotonicReading });
        }
        failed
    }
}

fn now() -> Time {
    let mut time = Time::default();
    unsafe { clock_gettime(WALL_CLOCKS[0], &raw mut time) };
    time
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn gettimeofday(time: *mut Time, zone: *mut [c_int; 2]) -> c_int {
    let Time { seconds, fraction } = now();
    unsafe {
        time.as_mut().into_iter().for_each(|time| *time = Time { seconds, fraction: fraction / 1000 });
        zone.as_mut().into_iter().for_each(|zone| *zone = [0; 2]);
    }
    0
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn time(copy: *mut i64) -> i64 {
    let seconds = now().seconds;
    unsafe { copy.as_mut() }.into_iter().for_each(|copy| *copy = seconds);
    seconds
}

/// The kernel compares deadlines with the real clock. No machine has been up for 30 years, so a time beyond that is
/// one of the wall clock.
pub unsafe fn unshifted(deadline: *const Time) -> Option<Time> {
    let deadline = *unsafe { deadline.as_ref() }?;
    Some(if deadline.seconds > SECOND { deadline.plus(-SHIFT.load(Relaxed)) } else { deadline })
}

macro_rules! with_deadline {
    ($($function:ident as $name:literal($($before:ident: $kind:ty),*);)*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $function($($before: $kind,)* deadline: *const Time) -> c_int {
            unsafe {
                let deadline = unshifted(deadline);
                pass_on!($name, fn($($before => $kind,)* deadline.as_ref() => Option<&Time>) -> c_int)
            }
        }
    )*};
}

with_deadline! {
    pthread_cond_clockwait as c"pthread_cond_clockwait"(condition: Pointer, mutex: Pointer, clock: c_int);
    pthread_mutex_timedlock as c"pthread_mutex_timedlock"(mutex: Pointer);
    sem_clockwait as c"sem_clockwait"(semaphore: Pointer, clock: c_int);
    sem_timedwait as c"sem_timedwait"(semaphore: Pointer);
}
