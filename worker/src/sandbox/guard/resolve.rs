//! Finds the file that a path leads to, as the kernel would for another process.

use std::{
    fs,
    path::{Component, Path, PathBuf},
};

/// As in the kernel.
const MOST_LINKS: usize = 40;

/// Gives a path without links, whose last part need not exist. Nothing if the way there is broken, or if it leads to
/// something like a pipe. `path` is absolute, and `process` is the folder in /proc of whoever used it.
pub fn resolve(path: &Path, follows_last: bool, process: &Path) -> Option<PathBuf> {
    let (mut resolved, mut rest, mut links) = (PathBuf::new(), path.to_owned(), 0);
    loop {
        let mut parts = rest.components();
        let Some(part) = parts.next() else { return Some(resolved) };
        let mut after = parts.as_path().to_owned();
        match part {
            Component::CurDir => {}
            Component::ParentDir => drop(resolved.pop()),
            _ => resolved.push(part),
        }
        let is_last = after.as_os_str().is_empty();
        if resolved == Path::new("/proc/self") || resolved == Path::new("/proc/thread-self") {
            process.clone_into(&mut resolved);
        } else if matches!(part, Component::Normal(_)) && (follows_last || !is_last) {
            match fs::read_link(&resolved) {
                Ok(target) if links == MOST_LINKS || (target.is_relative() && resolved.starts_with("/proc")) => {
                    return None;
                }
                Ok(target) => {
                    (after, links) = (target.join(after), links + 1);
                    resolved.pop();
                }
                Err(error) if is_last || error.kind() == std::io::ErrorKind::InvalidInput => {}
                Err(_) => return None,
            }
        }
        rest = after;
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn links_are_followed_as_the_kernel_follows_them() -> std::io::Result<()> {
        let folder = tempfile::tempdir()?;
        let top = folder.path().canonicalize()?;
        fs::create_dir_all(top.join("real/inner"))?;
        for (link, target) in
            [("near", "real/inner".into()), ("dangling", top.join("near/new")), ("loop", "loop".into())]
        {
            symlink::<PathBuf, _>(target, top.join(link))?;
        }
        for (path, follows_last, expected) in [
            ("near/../new", true, Some("real/new")),
            ("dangling", true, Some("real/inner/new")),
            ("dangling", false, Some("dangling")),
            ("missing/new", true, None),
            ("loop", true, None),
        ] {
            let found = resolve(&top.join(path), follows_last, "/proc/1".as_ref());
            assert_eq!(found, expected.map(|expected| top.join(expected)), "{path}");
        }
        Ok(())
    }
}
