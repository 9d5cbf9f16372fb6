//! Reports the variables, the working folder and the threads that some tests have left, and undoes chosen ones before the next.

use core::{
    ffi::{CStr, c_char, c_int, c_void},
    ptr::{null, null_mut},
    sync::atomic::{AtomicI64, AtomicPtr, Ordering::Relaxed},
};

use crate::{IS_JVM, common::usleep, getenv};

unsafe extern "C" {
    static environ: *const *const c_char;
    fn calloc(count: usize, size: usize) -> *mut c_void;
    fn strdup(text: *const c_char) -> *const c_char;
    fn strndup(text: *const c_char, length: usize) -> *const c_char;
    fn putenv(entry: *const c_char) -> c_int;
    fn unsetenv(name: *const c_char) -> c_int;
    fn getcwd(buffer: *mut c_char, size: usize) -> *mut c_char;
    fn chdir(path: *const c_char) -> c_int;
    fn creat(path: *const c_char, mode: u32) -> c_int;
    fn fopen(path: *const c_char, mode: *const c_char) -> *mut c_void;
    fn fscanf(file: *mut c_void, format: *const c_char, ...) -> c_int;
    fn fclose(file: *mut c_void) -> c_int;
    fn dprintf(file: c_int, format: *const c_char, ...) -> c_int;
}

/// The kernel counts a thread for a moment after it has been joined.
const THREAD_EXIT_MICROS: u32 = 20_000;

/// How many tests are inspected.
pub static TESTS: AtomicI64 = AtomicI64::new(0);
static BEGUN: AtomicI64 = AtomicI64::new(0);
static THREADS: AtomicI64 = AtomicI64::new(0);
static VARIABLES: AtomicPtr<*const c_char> = AtomicPtr::new(null_mut());
static FOLDER: AtomicPtr<c_char> = AtomicPtr::new(null_mut());

pub fn begin_test() {
    // SAFETY: no test is running, so nothing else uses the environment. What is allocated is never freed.
    unsafe {
        match (TESTS.load(Relaxed), BEGUN.fetch_add(1, Relaxed)) {
            (0, _) => {}
            (_, 0) => {
                VARIABLES.store(copy_variables(), Relaxed);
                FOLDER.store(getcwd(null_mut(), 0), Relaxed);
                THREADS.store(threads(), Relaxed);
            }
            (tests, begun) if tests == begun => compare(),
            _ => {}
        }
    }
}

fn threads() -> i64 {
    let mut count = 0_i64;
    usleep(THREAD_EXIT_MICROS);
    // SAFETY: the format stores one number, which is the 18th field after the program's name.
    unsafe {
        let file = fopen(c"/proc/self/stat".as_ptr(), c"re".as_ptr());
        if !file.is_null() {
            let format = c"%*[^)]) %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %lld";
            fscanf(file, format.as_ptr(), &raw mut count);
            fclose(file);
        }
    }
    count
}

unsafe fn text<'a>(pointer: *const c_char) -> &'a CStr {
    if pointer.is_null() { c"" } else { unsafe { CStr::from_ptr(pointer) } }
}

/// `list` ends with a null pointer.
unsafe fn entries<'a>(list: *const *const c_char) -> impl Iterator<Item = &'a CStr> {
    let entry = move |at| if list.is_null() { null() } else { unsafe { *list.add(at) } };
    (0..).map(entry).take_while(|entry| !entry.is_null()).map(|entry| unsafe { text(entry) })
}

unsafe fn copy_variables() -> *mut *const c_char {
    unsafe {
        let copy = calloc(entries(environ).count() + 1, size_of::<*const c_char>()).cast::<*const c_char>();
        for (at, entry) in entries(environ).enumerate().filter(|_| !copy.is_null()) {
            *copy.add(at) = strdup(entry.as_ptr());
        }
        copy
    }
}

fn name_of(entry: &CStr) -> &[u8] {
    entry.to_bytes().split(|&byte| byte == b'=').next().unwrap_or_default()
}

unsafe fn compare() {
    unsafe {
        let (before, now, folder) = (VARIABLES.load(Relaxed), copy_variables(), FOLDER.load(Relaxed));
        let setting = |name: &CStr| entries(before).find(|own| name_of(own) == name.to_bytes());
        let restore = setting(c"FLAKESIFT_RESTORE").unwrap_or_default().to_bytes();
        let file = creat(getenv(c"FLAKESIFT_CHANGES".as_ptr()), 0o600);
        let tell = |kind: &CStr, name: &CStr, how: &CStr| {
            dprintf(file, c"%s\t%s\t%s\t\t\n".as_ptr(), kind.as_ptr(), name.as_ptr(), how.as_ptr());
            let is_it = |line: &[u8]| line.split(|&byte| byte == b'\t').eq([kind.to_bytes(), name.to_bytes()]);
            restore.split(|&byte| byte == b'\n').any(is_it)
        };
        let name = |entry: &CStr| text(strndup(entry.as_ptr(), name_of(entry).len()));
        let has = |list, entry| entries(list).any(|own| name_of(own) == name_of(entry));
        for old in entries(before).filter(|&old| entries(now).all(|new| new != old)) {
            if tell(c"variable", name(old), if has(now, old) { c"changed" } else { c"removed" }) {
                putenv(old.as_ptr());
            }
        }
        for new in entries(now).filter(|&new| !has(before, new)).map(name) {
            if tell(c"variable", new, c"created") {
                unsetenv(new.as_ptr());
            }
        }
        if text(folder) != text(getcwd(null_mut(), 0)) && tell(c"working-folder", c"cwd", c"changed") {
            chdir(folder);
        }
        if IS_JVM.load(Relaxed) == 0 && threads() > THREADS.load(Relaxed) {
            tell(c"thread", c"that it started", c"created");
        }
    }
}
