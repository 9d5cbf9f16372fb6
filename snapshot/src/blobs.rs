//! A folder of files that are named by their content, with a cap on its size.

use std::{
    collections::HashSet,
    fs::{self, File},
    path::{Path, PathBuf},
    sync::{Mutex, MutexGuard, PoisonError},
    time::{Duration, SystemTime},
};

use flakesift_proto::v1::Digest;

use crate::{Error, at, check_digest};

const BLOCK_BYTES: u64 = 4096;
const PARTIAL: &str = "partial";

/// One process at a time may have it open.
pub struct Blobs {
    folder: PathBuf,
    capacity: u64,
    /// A blob that was used within this time is never evicted, as a snapshot may be on its way in.
    grace: Duration,
    /// By blobs, and by those that are arriving.
    used: Mutex<u64>,
}

fn on_disk(size: u64) -> u64 {
    size.div_ceil(BLOCK_BYTES).max(1).saturating_mul(BLOCK_BYTES)
}

impl Blobs {
    pub fn open(folder: &Path, capacity: u64, grace: Duration) -> Result<Self, Error> {
        let blobs = Self { folder: folder.to_owned(), capacity, grace, used: Mutex::new(0) };
        // It may not exist.
        fs::remove_dir_all(blobs.partial()).ok();
        fs::create_dir_all(blobs.partial()).map_err(at(folder))?;
        *blobs.lock() = blobs.oldest_first().iter().map(|(_, _, size)| size).sum();
        Ok(blobs)
    }

    /// The blob's file, which now counts as just used.
    pub fn find(&self, digest: &Digest) -> Result<PathBuf, Error> {
        check_digest(digest)?;
        let path = self.path_of(digest);
        let file = File::open(&path).ok().filter(|file| file.metadata().is_ok_and(|found| found.len() == digest.size));
        // Without the new time it is only evicted sooner.
        file.ok_or_else(|| Error::Missing(digest.sha256.clone()))?.set_modified(SystemTime::now()).ok();
        Ok(path)
    }

    pub fn used_bytes(&self) -> u64 {
        *self.lock()
    }

    /// Sets room aside, by evicting the blobs that were used longest ago and are not `pinned`.
    pub(crate) fn reserve(&self, size: u64, pinned: &dyn Fn() -> HashSet<String>) -> Result<(), Error> {
        let (mut used, needed) = (self.lock(), on_disk(size));
        let room = self.capacity.checked_sub(needed).ok_or(Error::TooLarge(size >> 20))?;
        if *used > room {
            let (pinned, now) = (pinned(), SystemTime::now());
            let is_spare = |(last_used, name, _): &(SystemTime, String, u64)| {
                now.duration_since(*last_used).is_ok_and(|idle| idle >= self.grace) && !pinned.contains(name)
            };
            // A tenth more than is needed, or every later blob would take a scan of its own.
            for (_, name, size) in self.oldest_first().into_iter().filter(is_spare) {
                if *used > room - room / 10 && fs::remove_file(self.folder.join(name)).is_ok() {
                    *used = used.saturating_sub(size);
                }
            }
        }
        if *used > room {
            return Err(Error::Full(self.capacity >> 20));
        }
        *used += needed;
        Ok(())
    }

    pub(crate) fn release(&self, size: u64) {
        let mut used = self.lock();
        *used = used.saturating_sub(on_disk(size));
    }

    pub(crate) fn path_of(&self, digest: &Digest) -> PathBuf {
        self.folder.join(&digest.sha256)
    }

    pub(crate) fn folder(&self) -> &Path {
        &self.folder
    }

    pub(crate) fn partial(&self) -> PathBuf {
        self.folder.join(PARTIAL)
    }

    fn oldest_first(&self) -> Vec<(SystemTime, String, u64)> {
        let describe = |entry: fs::DirEntry| {
            let found = entry.metadata().ok().filter(fs::Metadata::is_file)?;
            Some((found.modified().ok()?, entry.file_name().into_string().ok()?, on_disk(found.len())))
        };
        let mut blobs: Vec<_> =
            fs::read_dir(&self.folder).into_iter().flatten().flatten().filter_map(describe).collect();
        blobs.sort_unstable();
        blobs
    }

    fn lock(&self) -> MutexGuard<'_, u64> {
        self.used.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
