//! Stands before the C library in a provoked process, to shift its clock, delay its threads or hold its seeds.
//!
//! All of it is `unsafe` because it replaces C functions. Each has the contract of the one that it replaces, and passes
//! its caller's pointers on. It has no standard library, which would itself call them.

#![no_std]
#![allow(clippy::missing_safety_doc, reason = "the contracts are those of the C library")]

#[macro_use]
mod common;
mod clock;
mod delays;
mod inspecting;
mod listings;
mod seeds;

use core::{
    ffi::{CStr, c_char, c_int, c_long, c_void},
    mem::transmute_copy,
    ptr::null_mut,
    sync::atomic::{AtomicI64, AtomicPtr, Ordering::Relaxed},
};

unsafe extern "C" {
    fn atoll(text: *const c_char) -> i64;
    fn getenv(name: *const c_char) -> *const c_char;
    safe fn __errno_location() -> *mut c_int;
}

const SYS_FUTEX: c_long = if cfg!(target_arch = "x86_64") { 202 } else { 98 };
const SYS_GETRANDOM: c_long = if cfg!(target_arch = "x86_64") { 318 } else { 278 };
const FUTEX_WAITS: [c_long; 2] = [0, 9];
const FUTEX_OPERATION: c_long = 0x7F;
/// Asking whether this can be read says that a test begins, for code that cannot read any clock that it likes.
const TEST_BEGINS: &CStr = c"/flakesift/test-begins";

/// Each thread that the main one starts is a test.
static TESTS_ARE_THREADS: AtomicI64 = AtomicI64::new(0);
static IS_JVM: AtomicI64 = AtomicI64::new(0);

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: unsafe extern "C" fn() = on_load;

unsafe extern "C" fn on_load() {
    let settings = [
        (c"FLAKESIFT_TESTS_ARE_THREADS", &TESTS_ARE_THREADS),
        (c"FLAKESIFT_IS_JVM", &IS_JVM),
        (c"FLAKESIFT_INSPECTED", &inspecting::TESTS),
        (c"FLAKESIFT_SHIFT", &clock::SHIFT),
        (c"FLAKESIFT_CROSSING", &clock::CROSSING),
        (c"FLAKESIFT_LATE_THREADS", &delays::LATE_THREADS),
        (c"FLAKESIFT_DELAYS_THREADS", &delays::IS_ON),
        (c"FLAKESIFT_DELAY_MILLIS", &delays::MILLIS),
        (c"FLAKESIFT_DELAY_IS_OF_STARTS", &delays::IS_OF_STARTS),
        (c"FLAKESIFT_DELAY_NUMBER", &delays::NUMBER),
        (c"FLAKESIFT_HASH_SEED", &seeds::HASH_SEED),
        (c"FLAKESIFT_RANDOM_SEED", &seeds::RANDOM_SEED),
        (c"FLAKESIFT_ORDER_SEED", &listings::SEED),
    ];
    unsafe {
        for (name, setting) in settings {
            let text = getenv(name.as_ptr());
            setting.store(if text.is_null() { 0 } else { atoll(text) }, Relaxed);
        }
        clock::find_real_clock();
    }
}

fn begin_test() {
    clock::begin_test();
    delays::begin_test();
    inspecting::begin_test();
    seeds::begin_test();
}

/// SplitMix64's last step.
fn mixed(seed: i64, value: u64) -> u64 {
    let mut bits = (seed as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15).wrapping_add(value);
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
    bits ^ (bits >> 31)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn access(path: *const c_char, mode: c_int) -> c_int {
    unsafe {
        if !path.is_null() && CStr::from_ptr(path) == TEST_BEGINS {
            begin_test();
        }
        pass_on!(c"access", fn(path => *const c_char, mode => c_int) -> c_int)
    }
}

/// Rust waits and asks for entropy through this. It goes to the kernel itself, since an allocator may call it, and looking
/// a function up allocates.
#[unsafe(export_name = "syscall")]
pub unsafe extern "C" fn system_call(
    number: c_long,
    a: c_long,
    b: c_long,
    c: c_long,
    d: c_long,
    e: c_long,
    f: c_long,
) -> c_long {
    if number == SYS_GETRANDOM && unsafe { seeds::fill(a as *mut u8, b as usize, c as u32) } {
        return b;
    }
    let result: c_long;
    unsafe {
        #[cfg(target_arch = "x86_64")]
        core::arch::asm!("syscall", inlateout("rax") number => result, in("rdi") a, in("rsi") b, in("rdx") c,
            in("r10") d, in("r8") e, in("r9") f, lateout("rcx") _, lateout("r11") _, options(nostack));
        #[cfg(target_arch = "aarch64")]
        core::arch::asm!("svc 0", in("x8") number, inlateout("x0") a => result, in("x1") b, in("x2") c,
            in("x3") d, in("x4") e, in("x5") f, options(nostack));
    }
    if number == SYS_FUTEX && result == 0 && FUTEX_WAITS.contains(&(b & FUTEX_OPERATION)) && IS_JVM.load(Relaxed) == 0 {
        delays::stall(delays::Place::Woken);
    }
    if (-4095..0).contains(&result) {
        unsafe { __errno_location().write(-result as c_int) };
        return -1;
    }
    result
}
