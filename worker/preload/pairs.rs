//! Stands before the C library where tests run at once, to start one of them late, to pause one or to log what it uses.
//!
//! All of it is `unsafe` because it replaces C functions. Each has the contract of the one that it replaces, and passes
//! its caller's pointers on. It has no standard library, which would itself call them.
//!
//! A line of the log `$FLAKESIFT_ACCESSES` has the microseconds since 1970, a letter and a name. The letters stand for
//! a file, a port, a variable and the working directory, and a capital is a change.

#![no_std]
#![expect(clippy::missing_safety_doc, reason = "the contracts are those of the C library")]

#[macro_use]
mod common;

use common::{Pointer, Routine, is_main_thread, starting_late, syscall, usleep};
use core::{
    ffi::{CStr, c_char, c_int, c_long, c_uint, c_void},
    mem::transmute_copy,
    ptr::{null, null_mut},
    sync::atomic::{AtomicI64, AtomicPtr, AtomicU32, Ordering::Relaxed},
};

type Text = *const c_char;

unsafe extern "C" {
    static environ: *const Text;
    safe fn __errno_location() -> *mut c_int;
    safe fn sched_yield() -> c_int;
    fn atoll(text: Text) -> i64;
    fn close(file: c_int) -> c_int;
    fn getcwd(buffer: *mut c_char, size: usize) -> Text;
    fn gettimeofday(time: *mut [i64; 2], zone: Pointer) -> c_int;
    fn snprintf(buffer: *mut c_char, size: usize, format: Text, ...) -> c_int;
    fn strcmp(one: Text, other: Text) -> c_int;
    fn strlen(text: Text) -> usize;
    fn strncmp(one: Text, other: Text, length: usize) -> c_int;
    fn write(file: c_int, bytes: Text, length: usize) -> isize;
}

const SYS_OPENAT: c_long = if cfg!(target_arch = "x86_64") { 257 } else { 56 };
const AT_FDCWD: c_int = -100;
const WRITING: c_int = 0o3;
const APPENDING: c_long = 0o2002001;
const INTERNET: [u16; 2] = [2, 10];
const MOST_BYTES: usize = 1024;
const PATIENCE_MICROS: i64 = 50_000;
const SPINNING_MICROS: c_uint = 1000;
const PAUSE_MICROS: c_uint = 10_000;

static LOG: AtomicPtr<c_char> = AtomicPtr::new(null_mut());
/// Rust's harness gives each test a thread. These count those that are expected, were made and have started.
static THREADS: AtomicI64 = AtomicI64::new(0);
static MADE: AtomicI64 = AtomicI64::new(0);
static STARTED: AtomicI64 = AtomicI64::new(0);
/// From 1.
static LATE_THREAD: AtomicI64 = AtomicI64::new(0);
static DELAY_MICROS: AtomicU32 = AtomicU32::new(0);
static PAUSES_LEFT: AtomicI64 = AtomicI64::new(0);

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: unsafe extern "C" fn(c_int, *const Text) = on_load;

/// Under nextest each test has a process, which has the test's name among its arguments.
unsafe extern "C" fn on_load(count: c_int, arguments: *const Text) {
    unsafe {
        let number = |name: &CStr| variable(name.as_ptr()).as_ref().map_or(0, |text| atoll(text));
        LOG.store(variable(c"FLAKESIFT_ACCESSES".as_ptr()).cast_mut(), Relaxed);
        THREADS.store(number(c"FLAKESIFT_THREADS"), Relaxed);
        LATE_THREAD.store(number(c"FLAKESIFT_LATE_THREAD"), Relaxed);
        DELAY_MICROS.store(number(c"FLAKESIFT_DELAY") as u32, Relaxed);
        PAUSES_LEFT.store(number(c"FLAKESIFT_PAUSES"), Relaxed);
        let late = variable(c"FLAKESIFT_LATE_ARGUMENT".as_ptr());
        if !late.is_null() && (0..count as usize).any(|at| strcmp(*arguments.add(at), late) == 0) {
            usleep(DELAY_MICROS.load(Relaxed));
        }
    }
}

fn now_micros() -> i64 {
    let mut time = [0; 2];
    // SAFETY: it has the size of a `timeval`.
    unsafe { gettimeofday(&raw mut time, null_mut()) };
    time[0] * 1_000_000 + time[1]
}

/// Waits for the other test's thread, and then for the delay. It spins, since waking takes longer than many tests do.
fn meet(micros: c_uint) {
    let begun = now_micros();
    STARTED.fetch_add(1, Relaxed);
    while STARTED.load(Relaxed) < THREADS.load(Relaxed) && now_micros() - begun < PATIENCE_MICROS {
        sched_yield();
    }
    let until = now_micros() + i64::from(micros);
    if micros > SPINNING_MICROS {
        usleep(micros - SPINNING_MICROS);
    }
    while now_micros() < until {
        sched_yield();
    }
}

/// Looking up the C library's `getenv` allocates, and an allocator may ask for a variable.
unsafe fn variable(name: Text) -> Text {
    unsafe {
        let (length, mut entry) = (strlen(name), environ);
        while !entry.is_null() && !(*entry).is_null() {
            if strncmp(*entry, name, length) == 0 && *(*entry).add(length) as u8 == b'=' {
                return (*entry).add(length + 1);
            }
            entry = entry.add(1);
        }
        null()
    }
}

/// The log is opened for each line, since a program may close any file that it does not know.
unsafe fn log(letter: u8, name: Text) {
    let path = LOG.load(Relaxed);
    if path.is_null() || name.is_null() {
        return;
    }
    unsafe {
        let error = *__errno_location();
        let (mut folder, mut line) = ([0; MOST_BYTES], [0; MOST_BYTES]);
        let is_relative = letter.eq_ignore_ascii_case(&b'f') && *name as u8 != b'/';
        let has_folder = is_relative && !getcwd(folder.as_mut_ptr(), MOST_BYTES).is_null();
        let (folder, slash) = if has_folder { (folder.as_ptr(), c"/".as_ptr()) } else { (c"".as_ptr(), c"".as_ptr()) };
        let (format, letter) = (c"%lld %c %s%s%s\n".as_ptr(), c_int::from(letter));
        let length = snprintf(line.as_mut_ptr(), MOST_BYTES, format, now_micros(), letter, folder, slash, name);
        let file = syscall(SYS_OPENAT, c_long::from(AT_FDCWD), path, APPENDING) as c_int;
        if file >= 0 {
            write(file, line.as_ptr(), if (length as usize) < MOST_BYTES { length as usize } else { 0 });
            close(file);
        }
        *__errno_location() = error;
    }
}

/// A path from another folder than the working one cannot be named.
unsafe fn log_file(folder: c_int, path: Text, is_change: bool) {
    unsafe {
        if !path.is_null() && (folder == AT_FDCWD || *path as u8 == b'/') {
            log(if is_change { b'F' } else { b'f' }, path);
        }
    }
}

unsafe fn log_port(letter: u8, address: *const [u16; 2], length: c_uint) {
    unsafe {
        let [family, port] = if address.is_null() || length < 4 { [0; 2] } else { address.read_unaligned() };
        if INTERNET.contains(&family) && port != 0 {
            let mut name = [0; 8];
            snprintf(name.as_mut_ptr(), name.len(), c"%d".as_ptr(), c_int::from(u16::from_be(port)));
            log(letter, name.as_ptr());
        }
    }
}

/// A quick test undoes its change to the process so soon that hardly any other test would see it.
fn pause() {
    if !is_main_thread() && PAUSES_LEFT.fetch_sub(1, Relaxed) > 0 {
        usleep(PAUSE_MICROS);
    }
}

/// Each function does what follows its arrow, then what the C library's does, and if that works what follows a second arrow.
macro_rules! logged {
    ($($function:ident as $name:literal($($argument:ident: $kind:ty),*) => $logging:expr $(=> $after:expr)?;)*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $function($($argument: $kind),*) -> c_int {
            unsafe {
                $logging;
                let result = pass_on!($name, fn($($argument => $kind),*) -> c_int);
                $(if result == 0 { $after })?
                result
            }
        }
    )*};
}

logged! {
    open as c"open"(path: Text, flags: c_int, mode: c_uint) => log_file(AT_FDCWD, path, flags & WRITING != 0);
    open64 as c"open64"(path: Text, flags: c_int, mode: c_uint) => log_file(AT_FDCWD, path, flags & WRITING != 0);
    openat as c"openat"(at: c_int, path: Text, flags: c_int, mode: c_uint) => log_file(at, path, flags & WRITING != 0);
    openat64 as c"openat64"(at: c_int, path: Text, flags: c_int, mode: c_uint) => log_file(at, path, flags & WRITING != 0);
    unlink as c"unlink"(path: Text) => log_file(AT_FDCWD, path, true);
    unlinkat as c"unlinkat"(at: c_int, path: Text, flags: c_int) => log_file(at, path, true);
    remove as c"remove"(path: Text) => log_file(AT_FDCWD, path, true);
    rmdir as c"rmdir"(path: Text) => log_file(AT_FDCWD, path, true);
    mkdir as c"mkdir"(path: Text, mode: c_uint) => log_file(AT_FDCWD, path, false);
    access as c"access"(path: Text, mode: c_int) => log_file(AT_FDCWD, path, false);
    rename as c"rename"(from: Text, to: Text) => for path in [from, to] { log_file(AT_FDCWD, path, true) };
    chdir as c"chdir"(path: Text) => log(b'D', path) => pause();
    setenv as c"setenv"(name: Text, value: Text, replaces: c_int) => log(b'V', name) => pause();
    unsetenv as c"unsetenv"(name: Text) => log(b'V', name) => pause();
    bind as c"bind"(socket: c_int, address: *const [u16; 2], length: c_uint) => log_port(b'P', address, length);
    connect as c"connect"(socket: c_int, address: *const [u16; 2], length: c_uint) => log_port(b'p', address, length);
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn getenv(name: Text) -> Text {
    unsafe {
        log(b'v', name);
        variable(name)
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn pthread_create(
    thread: Pointer,
    attributes: Pointer,
    mut routine: Routine,
    mut argument: Pointer,
) -> c_int {
    let number = if is_main_thread() { MADE.fetch_add(1, Relaxed) + 1 } else { i64::MAX };
    if number <= THREADS.load(Relaxed) {
        let micros = if number == LATE_THREAD.load(Relaxed) { DELAY_MICROS.load(Relaxed) } else { 0 };
        (routine, argument) = starting_late(routine, argument, meet, micros);
    }
    unsafe {
        pass_on!(
            c"pthread_create",
            fn(thread => Pointer, attributes => Pointer, routine => Routine, argument => Pointer) -> c_int
        )
    }
}
