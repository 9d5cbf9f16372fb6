//! Makes one of a test's threads start late, wake late or stall after reading the clock.

use core::{
    ffi::{c_char, c_int, c_long, c_uint, c_void},
    mem::transmute_copy,
    ptr::null_mut,
    sync::atomic::{AtomicI64, AtomicPtr, Ordering::Relaxed},
};

use crate::{
    IS_JVM, TESTS_ARE_THREADS,
    clock::{Time, unshifted},
    common::{Pointer, Routine, is_main_thread, starting_late, syscall, usleep},
};

unsafe extern "C" {
    fn pthread_mutex_lock(mutex: Pointer) -> c_int;
    fn pthread_mutex_unlock(mutex: Pointer) -> c_int;
}

const SYS_PRCTL: c_long = if cfg!(target_arch = "x86_64") { 157 } else { 167 };
const PR_GET_NAME: c_long = 16;
/// For the condition `late-threads`.
const LATE_START_MICROS: c_uint = 150_000;
const LATE_STARTS_PER_TEST: i64 = 4;
/// The names of a JVM's own threads start so.
const JVM_THREADS: [&[u8]; 9] =
    [b"C1 ", b"C2 ", b"G1 ", b"GC ", b"VM ", b"Common-", b"Monitor ", b"Service ", b"Sweeper"];

pub static LATE_THREADS: AtomicI64 = AtomicI64::new(0);
pub static IS_ON: AtomicI64 = AtomicI64::new(0);
pub static MILLIS: AtomicI64 = AtomicI64::new(0);
pub static IS_OF_STARTS: AtomicI64 = AtomicI64::new(0);
pub static NUMBER: AtomicI64 = AtomicI64::new(0);
static LATE_STARTS_LEFT: AtomicI64 = AtomicI64::new(0);
/// The places that the test has yet to come by, up to the one that is late.
static PLACES_LEFT: AtomicI64 = AtomicI64::new(0);
/// These are numbered apart, since an asynchronous runtime makes so many that no other place would get its turn.
static MONOTONIC_READINGS_LEFT: AtomicI64 = AtomicI64::new(0);

#[derive(Clone, Copy)]
pub enum Place {
    Start,
    Timer,
    Woken,
    Reading,
    MonotonicReading,
}

pub fn begin_test() {
    LATE_STARTS_LEFT.store(LATE_THREADS.load(Relaxed) * LATE_STARTS_PER_TEST, Relaxed);
    for left in [&PLACES_LEFT, &MONOTONIC_READINGS_LEFT] {
        left.store(IS_ON.load(Relaxed) * (NUMBER.load(Relaxed) + 1), Relaxed);
    }
}

/// Whether this thread is not the harness's or the JVM's own.
pub fn is_of_tests() -> bool {
    if IS_JVM.load(Relaxed) == 0 {
        return TESTS_ARE_THREADS.load(Relaxed) == 0 || !is_main_thread();
    }
    let mut name = [0_u8; 16];
    unsafe { syscall(SYS_PRCTL, PR_GET_NAME, name.as_mut_ptr()) };
    !JVM_THREADS.iter().any(|start| name.starts_with(start))
}

/// The microseconds that this place is late, if it is the one.
fn lateness(place: Place) -> Option<c_uint> {
    let is_counted = matches!(place, Place::Start | Place::Timer) == (IS_OF_STARTS.load(Relaxed) != 0);
    let left = if matches!(place, Place::MonotonicReading) { &MONOTONIC_READINGS_LEFT } else { &PLACES_LEFT };
    let is_late = is_counted && left.load(Relaxed) > 0 && is_of_tests() && left.fetch_sub(1, Relaxed) == 1;
    Some((MILLIS.load(Relaxed) * 1000) as c_uint).filter(|&micros| is_late && micros > 0)
}

pub fn stall(place: Place) {
    lateness(place).into_iter().for_each(|micros| _ = usleep(micros));
}

/// A thread that has yet to be scheduled does not hold its lock.
unsafe fn wake_late(place: Place, mutex: Pointer) {
    if let Some(micros) = (IS_JVM.load(Relaxed) != 0).then(|| lateness(place)).flatten() {
        unsafe { pthread_mutex_unlock(mutex) };
        usleep(micros);
        unsafe { pthread_mutex_lock(mutex) };
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn pthread_cond_wait(condition: Pointer, mutex: Pointer) -> c_int {
    unsafe {
        let result = pass_on!(c"pthread_cond_wait", fn(condition => Pointer, mutex => Pointer) -> c_int);
        wake_late(Place::Woken, mutex);
        result
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn pthread_cond_timedwait(condition: Pointer, mutex: Pointer, deadline: *const Time) -> c_int {
    unsafe {
        let deadline = unshifted(deadline);
        let result = pass_on!(
            c"pthread_cond_timedwait",
            fn(condition => Pointer, mutex => Pointer, deadline.as_ref() => Option<&Time>) -> c_int
        );
        wake_late(if result == 0 { Place::Woken } else { Place::Timer }, mutex);
        result
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn clock_nanosleep(clock: c_int, flags: c_int, deadline: *const Time, left: Pointer) -> c_int {
    stall(Place::Timer);
    unsafe {
        let deadline = unshifted(deadline);
        pass_on!(
            c"clock_nanosleep",
            fn(clock => c_int, flags => c_int, deadline.as_ref() => Option<&Time>, left => Pointer) -> c_int
        )
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nanosleep(length: Pointer, left: Pointer) -> c_int {
    stall(Place::Timer);
    unsafe { pass_on!(c"nanosleep", fn(length => Pointer, left => Pointer) -> c_int) }
}

/// A JVM waits for a new thread to set itself up. Only after that does the thread take its name, and run its Java code.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pthread_setname_np(thread: Pointer, name: *const c_char) -> c_int {
    let result = unsafe { pass_on!(c"pthread_setname_np", fn(thread => Pointer, name => *const c_char) -> c_int) };
    if IS_JVM.load(Relaxed) != 0 {
        stall(Place::Start);
    }
    result
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn pthread_create(
    thread: Pointer,
    attributes: Pointer,
    mut routine: Routine,
    mut argument: Pointer,
) -> c_int {
    if TESTS_ARE_THREADS.load(Relaxed) != 0 && is_main_thread() {
        crate::begin_test();
    } else if IS_JVM.load(Relaxed) == 0 {
        let is_late = LATE_STARTS_LEFT.fetch_sub(1, Relaxed) > 0;
        if let Some(micros) = is_late.then_some(LATE_START_MICROS).or_else(|| lateness(Place::Start)) {
            (routine, argument) = starting_late(routine, argument, |micros| _ = usleep(micros), micros);
        }
    }
    unsafe {
        pass_on!(c"pthread_create", fn(thread => Pointer, attributes => Pointer, routine => Routine, argument => Pointer) -> c_int)
    }
}
