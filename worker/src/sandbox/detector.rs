//! Notices that a job's first runs change the user's files, on a machine that has no way to stop a write.

use std::{
    cell::LazyCell,
    collections::{BTreeMap, HashSet},
    fs,
    path::{Path, PathBuf},
    sync::atomic::{AtomicU32, Ordering},
};

use walkdir::{DirEntry, WalkDir};

use crate::files::Stamp;

/// The listing, and the first runs in the original order and in others.
const CHECKED_RUNS: u32 = 6;
/// Of each place.
const MOST_ENTRIES: usize = 20_000;

pub(super) struct ChangeDetector {
    /// Each with how deep to look.
    places: Vec<(PathBuf, usize)>,
    left_out: Vec<PathBuf>,
    /// A folder has no stamp, since what is left out changes it.
    before: BTreeMap<PathBuf, Option<Stamp>>,
    runs: AtomicU32,
}

impl ChangeDetector {
    pub fn new(places: Vec<(PathBuf, usize)>, left_out: Vec<PathBuf>) -> Self {
        let detector = Self { places, left_out, before: BTreeMap::new(), runs: AtomicU32::new(0) };
        Self { before: detector.take(), ..detector }
    }

    /// After each run.
    pub fn changed_file(&self) -> Option<PathBuf> {
        let now = (self.runs.fetch_add(1, Ordering::Relaxed) < CHECKED_RUNS).then(|| self.take())?;
        let mut changed = self.before.keys().chain(now.keys()).filter(|path| self.before.get(*path) != now.get(*path));
        let in_use = LazyCell::new(open_files);
        changed.find(|path| !in_use.contains(*path)).cloned()
    }

    fn take(&self) -> BTreeMap<PathBuf, Option<Stamp>> {
        let is_checked = |entry: &DirEntry| {
            let is_ours = ["flakesift-", "__pycache__", "hsperfdata_"]
                .iter()
                .any(|start| entry.file_name().to_string_lossy().starts_with(start));
            entry.depth() == 0 || !(is_ours || self.left_out.iter().any(|out| entry.path().starts_with(out)))
        };
        let entries = |(place, depth): &(PathBuf, usize)| {
            WalkDir::new(place)
                .max_depth(*depth)
                .sort_by_file_name()
                .into_iter()
                .filter_entry(is_checked)
                .flatten()
                .take(MOST_ENTRIES)
        };
        let stamp = |path: &Path| Stamp::at(path).filter(|_| !path.is_dir());
        self.places.iter().flat_map(entries).map(|entry| (entry.path().to_owned(), stamp(entry.path()))).collect()
    }
}

/// A file that is still open after a run is another program's, such as its log.
fn open_files() -> HashSet<PathBuf> {
    let entries = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    entries("/proc".into()).flat_map(|process| entries(process.join("fd"))).flat_map(fs::read_link).collect()
}
