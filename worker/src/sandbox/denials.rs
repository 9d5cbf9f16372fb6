//! Reads from a failure's message which write was stopped, where the helper cannot see the writes themselves.

use std::path::{Path, PathBuf};

use nix::unistd::{AccessFlags, access};

use super::guard::resolve::resolve;

const WORDS: [&str; 5] = [
    "permission denied",
    "operation not permitted",
    "read-only file system",
    "accessdeniedexception",
    "readonly database",
];

/// The paths in `message` that the user could write to, and a run cannot. The run worked in `folder`.
pub(super) fn stopped_in(message: &str, folder: &Path, is_writable: impl Fn(&Path) -> bool) -> Vec<PathBuf> {
    let lines = message.lines().filter(|line| WORDS.iter().any(|words| line.to_lowercase().contains(words)));
    let is_open_to_user = |path: &PathBuf| {
        path.ancestors().find(|path| path.exists()).is_some_and(|path| access(path, AccessFlags::W_OK).is_ok())
    };
    let paths = lines.flat_map(paths_in).filter_map(|path| resolve(&folder.join(path), true, "/proc/self".as_ref()));
    paths.filter(|path| !is_writable(path) && is_open_to_user(path)).collect()
}

/// A path in quotes may have spaces in it.
fn paths_in(line: &str) -> impl Iterator<Item = &str> {
    let quoted = line.split(['\'', '"']).skip(1).step_by(2);
    let bare = line.split(['\'', '"']).step_by(2).flat_map(|text| text.split([' ', ':', ',', '(', ')']));
    quoted.chain(bare).filter(|word| word.contains('/'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_language_names_its_path() {
        for (line, path) in [
            ("PermissionError: [Errno 13] Permission denied: '/srv/my data/x'", "/srv/my data/x"),
            ("open ../data/x: read-only file system", "../data/x"),
            ("java.io.FileNotFoundException: /srv/x (Operation not permitted)", "/srv/x"),
        ] {
            assert_eq!(paths_in(line).collect::<Vec<_>>(), [path]);
        }
    }
}
