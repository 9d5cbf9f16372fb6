//! Copies, compares and tells apart single files and folders.

use std::{
    fs::{self, File, Metadata},
    io,
    os::unix::fs::{MetadataExt, PermissionsExt, chown},
    path::{Path, PathBuf},
};

/// Changes whenever a file's content, mode or identity does, or a folder's entries.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Stamp([i64; 4], u64, u64);

impl Stamp {
    pub fn of(file: &Metadata) -> Self {
        Self([file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec()], file.ino(), file.len())
    }

    pub fn at(path: &Path) -> Option<Self> {
        path.symlink_metadata().ok().as_ref().map(Self::of)
    }

    /// It goes by the time of the last change, which no program can set.
    pub fn is_after(&self, other: &Self) -> bool {
        self.0[2..] > other.0[2..]
    }
}

/// Whether a folder holds what was installed or built, rather than the project's own tests.
pub(crate) fn is_foreign(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.starts_with('.')
        || ["node_modules", "target", "testdata", "vendor"].contains(&&*name)
        || path.join("pyvenv.cfg").is_file()
}

/// Makes a folder with the mode and owner of `model`.
pub(crate) fn create_like(model: &Path, path: &Path) -> io::Result<()> {
    let model = fs::metadata(model)?;
    fs::create_dir_all(path)?;
    fs::set_permissions(path, model.permissions())?;
    // Only the privileged can give a file away.
    chown(path, Some(model.uid()), Some(model.gid())).ok();
    Ok(())
}

/// Keeps its time too, by which compiled files are known to be current.
pub(crate) fn copy_file(from: &Path, to: &Path) -> io::Result<()> {
    let model = fs::metadata(from)?;
    fs::copy(from, to)?;
    chown(to, Some(model.uid()), Some(model.gid())).ok();
    File::open(to)?.set_modified(model.modified()?)
}

/// Also removes folders that a test, or an overlay, made unreadable.
pub(crate) fn remove_tree(path: &Path) {
    let Ok(found) = fs::symlink_metadata(path) else { return };
    if !found.is_dir() {
        fs::remove_file(path).ok();
    } else if fs::remove_dir_all(path).is_err() {
        let mut folders = vec![path.to_owned()];
        while let Some(folder) = folders.pop() {
            fs::set_permissions(&folder, fs::Permissions::from_mode(0o700)).ok();
            let entries = fs::read_dir(folder).into_iter().flatten().flatten();
            folders.extend(
                entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path()),
            );
        }
        if let Err(error) = fs::remove_dir_all(path) {
            tracing::debug!(path = %path.display(), %error, "cannot remove a working folder");
        }
    }
}

/// Where `path` is in a tree that stands for `/`.
pub(crate) fn under(root: &Path, path: &Path) -> PathBuf {
    root.components().chain(path.components().skip(1)).collect()
}

/// `path` from `folder`, which it need not be in. Empty for that folder itself.
pub(crate) fn relative(folder: &Path, path: &Path) -> String {
    let shared = folder.ancestors().enumerate().find_map(|(up, above)| Some((up, path.strip_prefix(above).ok()?)));
    shared.map_or_else(|| path.display().to_string(), |(up, rest)| format!("{}{}", "../".repeat(up), rest.display()))
}
