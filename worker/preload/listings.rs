//! Lists each folder in an order that follows from a seed and the names, as another file system might.

use core::{
    ffi::{CStr, c_char, c_int, c_long, c_void},
    mem::transmute_copy,
    ptr::null_mut,
    sync::atomic::{AtomicI64, AtomicPtr, AtomicU64, Ordering::Relaxed},
};

use crate::{common::Pointer, mixed};

unsafe extern "C" {
    fn seekdir(folder: Pointer, position: c_long);
    fn telldir(folder: Pointer) -> c_long;
    fn calloc(count: usize, bytes: usize) -> Pointer;
    fn free(memory: Pointer);
}

/// A larger folder keeps its own order.
const MOST_ENTRIES: usize = 2000;
/// The size of a `dirent`, and where its length and its name are.
const ENTRY_BYTES: usize = 280;
const LENGTH_OFFSET: usize = 16;
const NAME_OFFSET: usize = 19;

pub static SEED: AtomicI64 = AtomicI64::new(0);
/// So many folders can be open at once. Further ones keep their own order.
static OPEN: [Listing; 64] = [const { Listing::new() }; 64];

/// A rank, and a copy of a `dirent`.
type Entry = (u64, [u64; ENTRY_BYTES / 8]);

struct Listing {
    folder: AtomicPtr<c_void>,
    /// Those that are left, with the next one last. It is null for a folder that keeps its order.
    entries: AtomicPtr<Entry>,
    left: AtomicU64,
}

unsafe fn next_as_stored(folder: Pointer) -> Pointer {
    unsafe { pass_on!(c"readdir64", fn(folder => Pointer) -> Pointer) }
}

impl Listing {
    const fn new() -> Self {
        Self { folder: AtomicPtr::new(null_mut()), entries: AtomicPtr::new(null_mut()), left: AtomicU64::new(0) }
    }

    fn of(folder: Pointer) -> Option<&'static Self> {
        OPEN.iter().find(|own| !folder.is_null() && own.folder.load(Relaxed) == folder)
    }

    unsafe fn begin(folder: Pointer) -> Option<&'static Self> {
        let own = OPEN.iter().find(|own| own.folder.compare_exchange(null_mut(), folder, Relaxed, Relaxed).is_ok())?;
        unsafe {
            let (entries, start) = (calloc(MOST_ENTRIES, size_of::<Entry>()).cast::<Entry>(), telldir(folder));
            for count in (0..MOST_ENTRIES).filter(|_| !entries.is_null()) {
                let entry = next_as_stored(folder).cast::<u8>();
                if entry.is_null() {
                    core::slice::from_raw_parts_mut(entries, count).sort_unstable_by_key(|(rank, _)| *rank);
                    own.entries.store(entries, Relaxed);
                    own.left.store(count as u64, Relaxed);
                    return Some(own);
                }
                let name = CStr::from_ptr(entry.cast::<c_char>().add(NAME_OFFSET)).to_bytes().iter();
                let (rank, copy) = &mut *entries.add(count);
                *rank = name.fold(0, |rank, &byte| mixed(SEED.load(Relaxed), rank ^ u64::from(byte)));
                let length = usize::from(entry.add(LENGTH_OFFSET).cast::<u16>().read()).min(ENTRY_BYTES);
                entry.copy_to_nonoverlapping(copy.as_mut_ptr().cast(), length);
            }
            free(entries.cast());
            seekdir(folder, start);
        }
        Some(own)
    }

    unsafe fn end(folder: Pointer) {
        if let Some(own) = Self::of(folder) {
            unsafe { free(own.entries.swap(null_mut(), Relaxed).cast()) };
            own.folder.store(null_mut(), core::sync::atomic::Ordering::Release);
        }
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn readdir64(folder: Pointer) -> Pointer {
    unsafe {
        let listing =
            (SEED.load(Relaxed) != 0).then(|| Listing::of(folder).or_else(|| Listing::begin(folder))).flatten();
        let Some(own) = listing.filter(|own| !own.entries.load(Relaxed).is_null()) else {
            return next_as_stored(folder);
        };
        let Some(left) = own.left.load(Relaxed).checked_sub(1) else { return null_mut() };
        own.left.store(left, Relaxed);
        (&raw mut (*own.entries.load(Relaxed).add(left as usize)).1).cast()
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn readdir(folder: Pointer) -> Pointer {
    unsafe { readdir64(folder) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rewinddir(folder: Pointer) {
    unsafe {
        Listing::end(folder);
        pass_on!(c"rewinddir", fn(folder => Pointer) -> ());
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn closedir(folder: Pointer) -> c_int {
    unsafe {
        Listing::end(folder);
        pass_on!(c"closedir", fn(folder => Pointer) -> c_int)
    }
}
