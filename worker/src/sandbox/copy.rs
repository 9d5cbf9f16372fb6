//! The sandbox where there are no overlays: a copy of the project, and stand-ins for other folders.

use std::{
    collections::{HashMap, HashSet},
    ffi::OsString,
    fmt,
    fs::{self, File, Metadata},
    io,
    os::unix::fs::{MetadataExt, PermissionsExt, symlink},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use walkdir::WalkDir;

use super::scratch::remove_tree;

const MOST_BYTES: u64 = 4 << 30;
const MOST_FILES: usize = 500_000;
/// Large, and not written to by tests, so the copy links to them.
const LINKED: [&str; 5] = [".flakesift", ".git/objects", ".nox", ".tox", "node_modules"];
/// Files in the home folder up to this size are copied, so that changes to them are private too.
const SMALL_FILE_BYTES: u64 = 64 << 10;
const MOST_NEIGHBOURS: usize = 2000;

/// The project is too large to copy.
#[derive(Debug)]
pub struct Unavailable;

impl fmt::Display for Unavailable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the project is too large to copy (over 4 GiB or 500,000 files). Name its data folders with --share")
    }
}

impl std::error::Error for Unavailable {}

/// Changes whenever a file's content, mode or identity does.
#[derive(PartialEq, Eq)]
pub(super) struct Stamp([i64; 4], u64, u64);

impl Stamp {
    pub fn of(file: &Metadata) -> Self {
        Self([file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec()], file.ino(), file.len())
    }
}

pub(super) struct ProjectCopy {
    original: PathBuf,
    root: PathBuf,
    folder: PathBuf,
    linked: Vec<PathBuf>,
    cache_folder: Option<&'static str>,
    /// By path in the copy: how each file was when it was copied.
    stamps: HashMap<PathBuf, Stamp>,
}

impl ProjectCopy {
    /// Links stand in for the project's neighbours, so that `../data` and a parent's settings are still found.
    pub fn create(
        original: &Path,
        root: &Path,
        linked: Vec<PathBuf>,
        cache_folder: Option<&'static str>,
    ) -> Result<Self> {
        let folder = root.join(original.strip_prefix("/")?);
        let copy = Self {
            original: original.to_owned(),
            root: root.to_owned(),
            folder,
            linked,
            cache_folder,
            stamps: HashMap::new(),
        };
        let (mut bytes, mut files) = (0, 0);
        for entry in WalkDir::new(original).into_iter().filter_entry(|entry| !copy.is_linked(entry.path())).flatten() {
            (bytes, files) = (bytes + entry.metadata().map_or(0, |found| found.len()), files + 1);
            if bytes > MOST_BYTES || files > MOST_FILES {
                return Err(Unavailable.into());
            }
        }
        fs::create_dir_all(&copy.folder)?;
        for (real, mirror) in
            original.ancestors().zip(copy.folder.ancestors()).skip(1).filter(|(real, _)| real.parent().is_some())
        {
            for neighbour in fs::read_dir(real).into_iter().flatten().flatten().take(MOST_NEIGHBOURS) {
                // This fails for the one that leads to the project.
                symlink(neighbour.path(), mirror.join(neighbour.file_name())).ok();
            }
        }
        Ok(copy)
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// It has the [`Self::folder`], and the links around that.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Undoes what the last run did. Only what changed is copied again.
    pub fn restore(&mut self) -> Result<()> {
        let mut folders = vec![(self.original.clone(), self.folder.clone())];
        while let Some((real, copy)) = folders.pop() {
            self.restore_folder(&real, &copy, &mut folders)
                .with_context(|| format!("cannot copy {} to the temporary folder", real.display()))?;
        }
        Ok(())
    }

    fn is_linked(&self, real: &Path) -> bool {
        real != self.original
            && (self.linked.iter().any(|linked| linked == real)
                || LINKED.iter().any(|name| real.ends_with(name))
                || real.join("pyvenv.cfg").is_file())
    }

    fn restore_folder(&mut self, real: &Path, copy: &Path, folders: &mut Vec<(PathBuf, PathBuf)>) -> io::Result<()> {
        if !fs::symlink_metadata(copy).is_ok_and(|found| found.is_dir()) {
            remove_tree(copy);
            fs::create_dir(copy)?;
        }
        fs::set_permissions(copy, fs::Permissions::from_mode(fs::metadata(real)?.mode() | 0o700))?;
        let mut extra: HashSet<OsString> = fs::read_dir(copy)?.flatten().map(|entry| entry.file_name()).collect();
        let mut changed = false;
        // What this user cannot read, tests cannot either.
        for entry in fs::read_dir(real).into_iter().flatten().flatten() {
            if self.cache_folder.is_some_and(|name| entry.file_name() == name) {
                continue;
            }
            let (from, to) = (entry.path(), copy.join(entry.file_name()));
            extra.remove(&entry.file_name());
            if entry.file_type()?.is_dir() && !self.is_linked(&from) {
                folders.push((from, to));
            } else if fs::symlink_metadata(&to)
                .ok()
                .map(|found| Stamp::of(&found))
                .is_none_or(|now| self.stamps.get(&to) != Some(&now))
            {
                changed = true;
                remove_tree(&to);
                self.copy_entry(&from, &to)?;
                self.stamps.insert(to.clone(), Stamp::of(&fs::symlink_metadata(&to)?));
            }
        }
        // Compiled files stay, unless something beside them has changed.
        let has_cache = self.cache_folder.filter(|name| extra.contains(&OsString::from(name)));
        if !changed && has_cache.is_some() && extra.len() == 1 {
            return Ok(());
        }
        extra.iter().for_each(|name| remove_tree(&copy.join(name)));
        Ok(())
    }

    fn copy_entry(&self, from: &Path, to: &Path) -> io::Result<()> {
        let found = fs::symlink_metadata(from)?;
        if found.is_symlink() {
            let target = fs::read_link(from)?;
            symlink(target.strip_prefix(&self.original).map_or(target.clone(), |inside| self.folder.join(inside)), to)
        } else if found.is_file() && !self.is_linked(from) && File::open(from).is_ok() {
            fs::copy(from, to)?;
            File::open(to)?.set_modified(found.modified()?)
        } else {
            symlink(from, to)
        }
    }
}

/// A folder with the same entries as `real`, in which new ones are private.
pub(super) fn make_stand_in(real: &Path, stand_in: &Path, shared: &[PathBuf]) -> io::Result<()> {
    fs::create_dir_all(stand_in)?;
    for entry in fs::read_dir(real).into_iter().flatten().flatten().take(MOST_NEIGHBOURS) {
        let (from, to) = (entry.path(), stand_in.join(entry.file_name()));
        let is_small = entry.metadata().is_ok_and(|found| found.is_file() && found.len() <= SMALL_FILE_BYTES);
        if !is_small || shared.contains(&from) || fs::copy(&from, &to).is_err() {
            symlink(from, to)?;
        }
    }
    Ok(())
}
