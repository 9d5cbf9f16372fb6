//! Finds what an overlay would break: a Unix socket refuses connections through one, and a mount is hidden by it.

use std::{
    fs,
    os::unix::fs::FileTypeExt,
    path::{Path, PathBuf},
};

use walkdir::WalkDir;

const MOST_ENTRIES_SEARCHED: usize = 20_000;
/// Each one costs a mount in every run.
const MOST_SOCKETS: usize = 200;

pub(super) fn sockets_near_the_top_of(folder: &Path) -> Vec<PathBuf> {
    let entries = WalkDir::new(folder).max_depth(2).into_iter().flatten().take(MOST_ENTRIES_SEARCHED);
    entries.filter(|entry| entry.file_type().is_socket()).map(walkdir::DirEntry::into_path).take(MOST_SOCKETS).collect()
}

/// The mounts and sockets that are inside `layers` now, outer ones first.
pub(super) fn live_paths(layers: &[PathBuf], known_sockets: &[PathBuf]) -> Vec<PathBuf> {
    let is_inside = |path: &PathBuf| !layers.contains(path) && layers.iter().any(|layer| path.starts_with(layer));
    let table = |path| String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned();
    let (mounts, sockets) = (table("/proc/self/mountinfo"), table("/proc/net/unix"));
    let mounts = mounts
        .lines()
        .filter_map(|line| line.split(' ').nth(4))
        .map(|path| path.replace("\\040", " ").replace("\\134", "\\").into());
    // Only listeners (flag 00010000) and datagram sockets (type 0002) can be connected to.
    let reachable = sockets.lines().filter(|line| line.contains(" 00010000 ") || line.contains(" 0002 "));
    let sockets = reachable.filter_map(|line| fs::canonicalize(&line[line.find(" /")? + 1..]).ok());
    let sockets = sockets.chain(known_sockets.iter().cloned()).filter(is_inside).take(MOST_SOCKETS);
    let mut paths: Vec<PathBuf> =
        mounts.filter(is_inside).chain(sockets).filter(|path| path.to_str().is_some()).collect();
    paths.sort();
    paths.dedup();
    paths
}
