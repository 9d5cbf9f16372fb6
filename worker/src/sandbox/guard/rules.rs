//! Decides what becomes of one use of one file.

use std::{
    collections::HashSet,
    os::unix::fs::{FileTypeExt, MetadataExt},
    path::{Path, PathBuf},
};

use nix::{
    errno::Errno,
    libc,
    unistd::{AccessFlags, access, geteuid},
};

use crate::sandbox::config::Guard;

/// Semaphores have to be made here, so without namespaces a run may add entries, which go when it ends.
pub const SHARED_MEMORY: &str = "/dev/shm";
const MOST_SHARED_MEMORY: usize = 10_000;
/// Tools write these if they can, and do without them otherwise.
const OPTIONAL: [&str; 2] = ["__pycache__", "hsperfdata_"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    Open { flags: i32 },
    Create,
    Remove,
    Replace,
    Change,
    Link,
    Ask { mode: i32 },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Decision {
    Allow,
    /// It changes nothing, and this is how it would end outside the sandbox.
    Answer(Result<(), Errno>),
    Stop,
}

pub struct Rules {
    /// Whether each place may be written, inner ones first.
    places: Vec<(PathBuf, bool)>,
    has_read_only_mounts: bool,
    pub shared_memory: HashSet<PathBuf>,
}

impl Rules {
    pub fn new(guard: &Guard, mut places: Vec<(PathBuf, bool)>) -> Self {
        let has_read_only_mounts = !places.is_empty();
        if !has_read_only_mounts {
            let writable = guard.writable.iter().cloned().chain(["/proc", "/dev/pts"].map(PathBuf::from));
            places.extend(writable.map(|path| (path, true)).chain([(guard.project.clone(), false)]));
        }
        places.sort_by(|one, other| other.cmp(one));
        Self { places, has_read_only_mounts, shared_memory: HashSet::new() }
    }

    /// `path` has no links in it.
    pub fn rule(&mut self, operation: Operation, path: &Path) -> Decision {
        let is_writable = self.places.iter().find(|(place, _)| path.starts_with(place)).is_some_and(|place| place.1);
        if is_writable
            || (!self.has_read_only_mounts && (matches!(operation, Operation::Ask { .. }) || self.claims(path)))
        {
            return Decision::Allow;
        }
        let (found, fail) = (path.symlink_metadata().ok(), |errno| Decision::Answer(Err(errno)));
        let has = |wanted: i32| matches!(operation, Operation::Open { flags } if flags & wanted == wanted);
        let folder = path.parent().unwrap_or(path);
        let needed = match (operation, found) {
            (Operation::Create, Some(_)) => return fail(Errno::EEXIST),
            (Operation::Create | Operation::Replace, _) | (Operation::Remove, Some(_)) => folder,
            (Operation::Open { .. }, None) if has(libc::O_CREAT) => folder,
            (_, None) => return fail(Errno::ENOENT),
            (Operation::Link, Some(_)) => return fail(Errno::EXDEV),
            (Operation::Ask { mode }, Some(_)) => {
                return Decision::Answer(self.native(path, AccessFlags::from_bits_truncate(mode)));
            }
            (Operation::Change, Some(found)) if found.uid() == geteuid().as_raw() => return self.stop(path),
            (Operation::Change, Some(_)) => path,
            (Operation::Open { .. }, Some(_)) if has(libc::O_CREAT | libc::O_EXCL) => return fail(Errno::EEXIST),
            (Operation::Open { .. }, Some(found)) => match found.file_type() {
                kind if kind.is_dir() && !has(libc::O_TMPFILE) => return fail(Errno::EISDIR),
                kind if kind.is_char_device() || (kind.is_fifo() && self.has_read_only_mounts) => {
                    return Decision::Allow;
                }
                _ => path,
            },
        };
        self.native(needed, AccessFlags::W_OK).map_or_else(fail, |()| self.stop(path))
    }

    fn stop(&self, path: &Path) -> Decision {
        let is_optional =
            |part: &std::ffi::OsStr| OPTIONAL.iter().any(|name| part.as_encoded_bytes().starts_with(name.as_bytes()));
        if path.iter().any(is_optional) { Decision::Answer(Err(Errno::EROFS)) } else { Decision::Stop }
    }

    /// Whether the user has this access outside the sandbox.
    fn native(&self, path: &Path, wanted: AccessFlags) -> Result<(), Errno> {
        access(path, wanted)
            .or_else(|errno| if errno == Errno::EROFS && self.has_read_only_mounts { Ok(()) } else { Err(errno) })
    }

    /// Whether `path` is in an entry of the shared memory that is this run's own, or is free to be.
    fn claims(&mut self, path: &Path) -> bool {
        let Some(entry) = path.ancestors().find(|entry| entry.parent() == Some(SHARED_MEMORY.as_ref())) else {
            return false;
        };
        if self.shared_memory.len() >= MOST_SHARED_MEMORY {
            self.shared_memory.retain(|own| own.symlink_metadata().is_ok());
        }
        let is_free = self.shared_memory.len() < MOST_SHARED_MEMORY && entry.symlink_metadata().is_err();
        self.shared_memory.contains(entry) || (is_free && self.shared_memory.insert(entry.to_owned()))
    }
}
