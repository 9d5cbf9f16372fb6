//! What both preloaded libraries need: the function that one of theirs replaces, and a thread that starts late.

use core::{
    ffi::{CStr, c_char, c_int, c_long, c_uint, c_void},
    mem::transmute_copy,
};

pub type Pointer = *mut c_void;
pub type Routine = unsafe extern "C" fn(Pointer) -> Pointer;

#[link(name = "c")]
#[link(name = "dl")]
unsafe extern "C" {
    safe fn abort() -> !;
    safe fn getpid() -> c_int;
    safe fn malloc(bytes: usize) -> Pointer;
    pub safe fn usleep(micros: c_uint) -> c_int;
    pub fn dlsym(library: Pointer, name: *const c_char) -> Pointer;
    fn dlvsym(library: Pointer, name: *const c_char, version: *const c_char) -> Pointer;
    fn free(memory: Pointer);
    pub fn syscall(number: c_long, ...) -> c_long;
}

pub const NEXT_LIBRARY: Pointer = usize::MAX as Pointer;
const SYS_GETTID: c_long = if cfg!(target_arch = "x86_64") { 186 } else { 178 };

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    abort()
}

/// The function that would have been called.
pub unsafe fn real<Function>(name: &CStr) -> Function {
    unsafe {
        // Without a version, some C libraries give the condition variables of before 2003.
        let found = dlvsym(NEXT_LIBRARY, name.as_ptr(), c"GLIBC_2.3.2".as_ptr());
        transmute_copy(&if found.is_null() { dlsym(NEXT_LIBRARY, name.as_ptr()) } else { found })
    }
}

/// Calls the function of this name and signature in the next library, which is looked up once.
macro_rules! pass_on {
    ($name:expr, fn($($argument:expr => $kind:ty),*) -> $result:ty) => {{
        static FOUND: AtomicPtr<c_void> = AtomicPtr::new(null_mut());
        if FOUND.load(Relaxed).is_null() {
            FOUND.store($crate::common::real($name), Relaxed);
        }
        transmute_copy::<_, unsafe extern "C" fn($($kind),*) -> $result>(&FOUND.load(Relaxed))($($argument),*)
    }};
}

pub fn is_main_thread() -> bool {
    // SAFETY: this call takes no arguments.
    unsafe { syscall(SYS_GETTID) == getpid().into() }
}

/// What to give `pthread_create`, so that the thread calls `wait` with `micros` before it calls `routine`.
pub fn starting_late(routine: Routine, argument: Pointer, wait: fn(c_uint), micros: c_uint) -> (Routine, Pointer) {
    type Start = (Routine, Pointer, fn(c_uint), c_uint);
    unsafe extern "C" fn start_late(start: Pointer) -> Pointer {
        unsafe {
            let (routine, argument, wait, micros) = start.cast::<Start>().read();
            free(start);
            wait(micros);
            routine(argument)
        }
    }
    let start = malloc(size_of::<Start>());
    if start.is_null() {
        return (routine, argument);
    }
    // SAFETY: the memory is new, and large enough.
    unsafe { start.cast::<Start>().write((routine, argument, wait, micros)) };
    (start_late, start)
}
