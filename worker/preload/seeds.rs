//! Gives Rust's hash maps and generators a held seed in the place of the system's entropy.

use core::{
    ffi::{c_uint, c_void},
    mem::transmute_copy,
    ptr::null_mut,
    sync::atomic::{AtomicI64, AtomicPtr, AtomicU64, Ordering::Relaxed},
};

use crate::mixed;

/// Rust asks for insecure bytes only to seed its hash maps.
const GRND_INSECURE: c_uint = 4;

pub static HASH_SEED: AtomicI64 = AtomicI64::new(0);
pub static RANDOM_SEED: AtomicI64 = AtomicI64::new(0);
static DRAWS: AtomicU64 = AtomicU64::new(0);

/// So a test draws the same by itself as among others.
pub fn begin_test() {
    DRAWS.store(0, Relaxed);
}

/// Says whether there is a seed for these bytes.
pub unsafe fn fill(bytes: *mut u8, length: usize, flags: c_uint) -> bool {
    let seed = if flags == GRND_INSECURE { &HASH_SEED } else { &RANDOM_SEED }.load(Relaxed);
    for at in (0..length).filter(|_| seed != 0) {
        let byte = match flags {
            GRND_INSECURE => seed.to_le_bytes()[at % 8],
            _ => mixed(seed, DRAWS.fetch_add(1, Relaxed)) as u8,
        };
        unsafe { bytes.add(at).write(byte) };
    }
    seed != 0
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn getrandom(bytes: *mut u8, length: usize, flags: c_uint) -> isize {
    unsafe {
        if fill(bytes, length, flags) {
            return length as isize;
        }
        pass_on!(c"getrandom", fn(bytes => *mut u8, length => usize, flags => c_uint) -> isize)
    }
}
