//! Stands before the C library in a provoked process, to shift its clock, delay its threads or fix its hash seed.
//!
//! All of it is `unsafe` because it replaces C functions. Each has the contract of the one that it replaces, and passes
//! its caller's pointers on. It has no standard library, which would itself call them.

#![no_std]
#![expect(clippy::missing_safety_doc, reason = "the contracts are those of the C library")]

#[macro_use]
mod common;

use common::{NEXT_LIBRARY, Pointer, Routine, dlsym, is_main_thread, starting_late, syscall, usleep};
use core::{
    ffi::{c_char, c_int, c_long, c_uint, c_void},
    mem::transmute_copy,
    ptr::null_mut,
    sync::atomic::{AtomicBool, AtomicI64, AtomicPtr, Ordering::Relaxed},
};

unsafe extern "C" {
    fn atoll(text: *const c_char) -> i64;
    fn getenv(name: *const c_char) -> *const c_char;
}

const SYS_CLOCK_GETTIME: c_long = if cfg!(target_arch = "x86_64") { 228 } else { 113 };
const WALL_CLOCKS: [c_int; 2] = [0, 5];
/// No real clock has this number. Reading it says that a test begins.
const TEST_BEGINS: c_int = 0x51F7;
const GRND_INSECURE: c_uint = 4;
const SECOND: i64 = 1_000_000_000;
const JUST_BEFORE: i64 = 100_000;
const DELAY_MICROS: c_uint = 150_000;
const DELAYS_PER_TEST: i64 = 4;

/// Nanoseconds that are added to the wall clock.
static SHIFT: AtomicI64 = AtomicI64::new(0);
/// The moment that passes right after each test's first reading of the clock.
static CROSSING: AtomicI64 = AtomicI64::new(0);
static AWAITS_READING: AtomicBool = AtomicBool::new(false);
/// Each thread that the main one starts is a test.
static TESTS_ARE_THREADS: AtomicI64 = AtomicI64::new(0);
static LATE_THREADS: AtomicI64 = AtomicI64::new(0);
static DELAYS_LEFT: AtomicI64 = AtomicI64::new(0);
static HASH_SEED: AtomicI64 = AtomicI64::new(0);
static REAL_CLOCK: AtomicPtr<c_void> = AtomicPtr::new(null_mut());

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: unsafe extern "C" fn() = on_load;

unsafe extern "C" fn on_load() {
    let settings = [
        (c"FLAKESIFT_SHIFT", &SHIFT),
        (c"FLAKESIFT_CROSSING", &CROSSING),
        (c"FLAKESIFT_TESTS_ARE_THREADS", &TESTS_ARE_THREADS),
        (c"FLAKESIFT_LATE_THREADS", &LATE_THREADS),
        (c"FLAKESIFT_HASH_SEED", &HASH_SEED),
    ];
    unsafe {
        for (name, setting) in settings {
            let text = getenv(name.as_ptr());
            setting.store(if text.is_null() { 0 } else { atoll(text) }, Relaxed);
        }
        REAL_CLOCK.store(dlsym(NEXT_LIBRARY, c"clock_gettime".as_ptr()), Relaxed);
    }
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

fn begin_test() {
    AWAITS_READING.store(CROSSING.load(Relaxed) != 0, Relaxed);
    DELAYS_LEFT.store(LATE_THREADS.load(Relaxed) * DELAYS_PER_TEST, Relaxed);
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn clock_gettime(clock: c_int, time: *mut Time) -> c_int {
    if clock == TEST_BEGINS {
        begin_test();
        unsafe { time.write(Time::default()) };
        return 0;
    }
    unsafe {
        // An allocator may read the clock before this library is set up, and looking a function up allocates.
        let failed = match REAL_CLOCK.load(Relaxed) {
            found if found.is_null() => syscall(SYS_CLOCK_GETTIME, clock as c_long, time) as c_int,
            found => transmute_copy::<_, unsafe extern "C" fn(c_int, *mut Time) -> c_int>(&found)(clock, time),
        };
        if failed == 0 && WALL_CLOCKS.contains(&clock) {
            let is_first = AWAITS_READING.swap(false, Relaxed);
            if is_first {
                SHIFT.store(CROSSING.load(Relaxed) - ((*time).seconds * SECOND + (*time).fraction), Relaxed);
            }
            *time = (*time).plus(SHIFT.load(Relaxed) - if is_first { JUST_BEFORE } else { 0 });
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
unsafe fn unshifted(deadline: *const Time) -> Option<Time> {
    let deadline = *unsafe { deadline.as_ref() }?;
    Some(if deadline.seconds > SECOND { deadline.plus(-SHIFT.load(Relaxed)) } else { deadline })
}

macro_rules! with_deadline {
    ($($function:ident as $name:literal($($before:ident: $kind:ty),*; $($after:ident)?);)*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $function($($before: $kind,)* deadline: *const Time $(, $after: Pointer)?) -> c_int {
            unsafe {
                let deadline = unshifted(deadline);
                pass_on!($name, fn($($before => $kind,)* deadline.as_ref() => Option<&Time> $(, $after => Pointer)?) -> c_int)
            }
        }
    )*};
}

with_deadline! {
    clock_nanosleep as c"clock_nanosleep"(clock: c_int, flags: c_int; remainder);
    pthread_cond_clockwait as c"pthread_cond_clockwait"(condition: Pointer, mutex: Pointer, clock: c_int;);
    pthread_cond_timedwait as c"pthread_cond_timedwait"(condition: Pointer, mutex: Pointer;);
    pthread_mutex_timedlock as c"pthread_mutex_timedlock"(mutex: Pointer;);
    sem_clockwait as c"sem_clockwait"(semaphore: Pointer, clock: c_int;);
    sem_timedwait as c"sem_timedwait"(semaphore: Pointer;);
}

/// Rust asks for insecure bytes only to seed its hash maps.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn getrandom(bytes: *mut u8, length: usize, flags: c_uint) -> isize {
    let seed = HASH_SEED.load(Relaxed);
    unsafe {
        if seed == 0 || flags != GRND_INSECURE {
            return pass_on!(c"getrandom", fn(bytes => *mut u8, length => usize, flags => c_uint) -> isize);
        }
        (0..length).zip(seed.to_le_bytes().into_iter().cycle()).for_each(|(at, byte)| bytes.add(at).write(byte));
    }
    length as isize
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn pthread_create(
    thread: Pointer,
    attributes: Pointer,
    mut routine: Routine,
    mut argument: Pointer,
) -> c_int {
    unsafe {
        if TESTS_ARE_THREADS.load(Relaxed) != 0 && is_main_thread() {
            begin_test();
        } else if DELAYS_LEFT.fetch_sub(1, Relaxed) > 0 {
            (routine, argument) = starting_late(routine, argument, |micros| _ = usleep(micros), DELAY_MICROS);
        }
        pass_on!(
            c"pthread_create",
            fn(thread => Pointer, attributes => Pointer, routine => Routine, argument => Pointer) -> c_int
        )
    }
}
