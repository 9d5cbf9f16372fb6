//! The promises that hold whatever the tests or the user do: files stay as they are, and secrets stay secret.

mod files;
mod secrets;
mod signals;
mod store;
mod versions;

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use walkdir::WalkDir;

/// The mode, and for all but a folder the time and the content or target.
type Entry = (u32, Option<(i64, i64, Vec<u8>)>);

fn contents(tree: &Path) -> BTreeMap<PathBuf, Entry> {
    let is_users = |entry: &walkdir::DirEntry| {
        entry.depth() == 0 || ![".flakesift", "tools"].iter().any(|name| entry.file_name() == *name)
    };
    let describe = |path: PathBuf| {
        let found = path.symlink_metadata().unwrap();
        let target = fs::read_link(&path).map(|target| target.into_os_string().into_encoded_bytes());
        let content = if found.is_file() { fs::read(&path) } else { target }.unwrap_or_default();
        (path, (found.mode(), (!found.is_dir()).then_some((found.mtime(), found.mtime_nsec(), content))))
    };
    WalkDir::new(tree).into_iter().filter_entry(is_users).map(|entry| describe(entry.unwrap().into_path())).collect()
}

#[track_caller]
fn assert_unchanged(before: &BTreeMap<PathBuf, Entry>, after: &BTreeMap<PathBuf, Entry>, by: &str) {
    let changed: Vec<_> =
        before.keys().chain(after.keys()).filter(|path| before.get(*path) != after.get(*path)).collect();
    assert!(changed.is_empty(), "{changed:?} changed by {by}");
}
