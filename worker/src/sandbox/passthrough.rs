//! Finds what an overlay would break: a Unix socket refuses connections through one, and a mount is hidden by it.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    fs,
    os::unix::{ffi::OsStringExt, fs::FileTypeExt},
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

/// Each mount point, with the options of the mount that is on top there.
pub(super) fn mount_table() -> BTreeMap<PathBuf, String> {
    let unescaped = |field: &[u8]| {
        let mut pieces = field.split(|&byte| byte == b'\\');
        let mut path = pieces.next()?.to_owned();
        for (digits, rest) in pieces.filter_map(|piece| piece.split_at_checked(3)) {
            path.push(u8::from_str_radix(str::from_utf8(digits).ok()?, 8).ok()?);
            path.extend(rest);
        }
        Some(PathBuf::from(OsString::from_vec(path)))
    };
    let entry = |line: &[u8]| {
        let mut fields = line.split(|&byte| byte == b' ').skip(4);
        Some((unescaped(fields.next()?)?, String::from_utf8_lossy(fields.next()?).into_owned()))
    };
    let mut table = BTreeMap::new();
    table.extend(fs::read("/proc/self/mountinfo").unwrap_or_default().split(|&byte| byte == b'\n').filter_map(entry));
    table
}

/// The mounts and sockets that are inside `layers` now, outer ones first.
pub(super) fn live_paths(layers: &[PathBuf], known_sockets: &[PathBuf]) -> Vec<PathBuf> {
    let is_inside = |path: &PathBuf| !layers.contains(path) && layers.iter().any(|layer| path.starts_with(layer));
    let sockets = String::from_utf8_lossy(&fs::read("/proc/net/unix").unwrap_or_default()).into_owned();
    let mounts = mount_table().into_keys();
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
