//! Names one version of the code, so that a resumed job can tell it from another.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsString,
    fs,
    os::unix::fs::MetadataExt,
    path::Path,
};

use flakesift_snapshot::{digest_of, digest_of_file};

use super::{Changed, kinds::is_code_or_settings};

/// By path: from the project's folder, or absolute for what is outside it.
pub type Digests = BTreeMap<String, u64>;

/// It starts the path of a file that counts only if both versions have it.
pub const DISPOSABLE: &str = flakesift_core::history::inputs::IF_READ;

fn short(sha256: &str) -> u64 {
    u64::from_str_radix(&sha256[..16], 16).unwrap_or_default()
}

pub fn digest_of_text(text: &str) -> u64 {
    short(&digest_of(text.as_bytes()).sha256)
}

/// Of a file's content, or the names in a folder of packages.
pub fn digest(path: &Path) -> Option<u64> {
    if !path.is_dir() {
        return Some(short(&digest_of_file(path).ok()?.sha256));
    }
    let is_package = |name: &OsString| !name.as_encoded_bytes().starts_with(b".") && name != "__pycache__";
    let packages: Vec<_> = names_in(path).into_iter().filter(is_package).collect();
    Some(digest_of_text(&format!("{packages:?}")))
}

/// For a file that would take too long to read.
pub fn digest_of_size_and_time(path: &Path) -> Option<u64> {
    let found = path.metadata().ok()?;
    Some(digest_of_text(&format!("{:?}", (found.len(), found.mtime(), found.mtime_nsec()))))
}

pub fn names_in(folder: &Path) -> BTreeSet<OsString> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.file_name()).collect()
}

/// Whether a new file could change what tests do, given the names that were in its folder. Reports and notes pile up
/// at the top of a project, but a test may read all the files of one kind in a folder of data.
fn matters<'a>(added: &Path, is_at_top: bool, mut others: impl Iterator<Item = &'a Path>) -> bool {
    let is_data = !is_at_top && added.extension().is_some();
    is_code_or_settings(added) || (is_data && others.any(|other| other.extension() == added.extension()))
}

/// The first difference that could change an outcome.
pub fn difference(before: &Digests, now: &Digests) -> Option<Changed> {
    let changed =
        before.iter().find(|(path, digest)| now.get(*path).map_or(!path.starts_with(DISPOSABLE), |now| now != *digest));
    let changed = changed.map(|(path, _)| (path, if now.contains_key(path) { "has changed" } else { "was removed" }));
    let is_addition = |added: &&String| {
        let folder = Path::new(added).parent();
        let others = before.keys().map(Path::new).filter(|other| other.parent() == folder);
        !before.contains_key(*added)
            && !added.starts_with(DISPOSABLE)
            && matters(added.as_ref(), folder == Some("".as_ref()), others)
    };
    let (path, how) = changed.or_else(|| Some((now.keys().find(is_addition)?, "was added")))?;
    Some(Changed::before_resuming(path.trim_start_matches(DISPOSABLE), how))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_difference_that_can_change_an_outcome_counts() {
        let digests =
            |files: &[(&str, u64)]| files.iter().map(|&(path, digest)| (path.to_owned(), digest)).collect::<Digests>();
        let before = [("a.py", 1), ("package.json", 2), ("cases/one.json", 3), ("?/built.py", 4)];
        let said =
            |now: &[(&str, u64)]| difference(&digests(&before), &digests(now)).map(|changed| changed.to_string());
        let with = |added| said(&[&before[..], &[(added, 9)]].concat());
        assert_eq!([said(&before), with("report.json"), with("cases/notes.txt")], [None, None, None]);
        assert_eq!([said(&before[..3]), with("?/new.py")], [None, None]);
        for (found, start) in [
            (with("?/built.py"), "built.py has changed"),
            (with("a.py"), "a.py has changed"),
            (said(&before[1..]), "a.py was removed"),
            (with("conftest.py"), "conftest.py was added"),
            (with("cases/two.json"), "cases/two.json was added"),
        ] {
            assert!(found.as_ref().is_some_and(|found| found.starts_with(start)), "{found:?}");
        }
    }
}
