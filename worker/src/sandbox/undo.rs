//! Takes a sandbox back to a marked state, inside its helper, between two forks of a server.
//!
//! What a run created is removed. A change to anything that was already there is not undone: it is reported, and the
//! worker starts a new sandbox.

use std::{
    collections::HashMap,
    fs::{self, Metadata},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use walkdir::WalkDir;

use super::{blueprint::Undo, copy::Stamp};

/// One overlay.
pub(super) struct Layers {
    pub merged: PathBuf,
    pub upper: PathBuf,
    pub lowers: Vec<PathBuf>,
}

#[derive(PartialEq)]
enum Entry {
    Folder { mode: u32, inode: u64 },
    Other(Stamp),
}

impl Entry {
    fn of(found: &Metadata) -> Self {
        if found.is_dir() {
            Self::Folder { mode: found.mode(), inode: found.ino() }
        } else {
            Self::Other(Stamp::of(found))
        }
    }
}

/// What the upper layers hold, by full path.
type Mark = HashMap<PathBuf, Entry>;

pub(super) struct Marks {
    overlays: Vec<Layers>,
    marks: Vec<Mark>,
}

impl Marks {
    pub fn of(overlays: Vec<Layers>) -> Self {
        Self { overlays, marks: Vec::new() }
    }

    pub fn obey(&mut self, undo: Undo) -> Result<()> {
        match undo {
            Undo::Mark => self.marks.push(self.take_mark()?),
            Undo::ToMark => {}
            Undo::ToEarlierMark => drop(self.marks.pop()),
        }
        // The helper, and one parked process for each mark.
        let processes =
            fs::read_dir("/proc")?.flatten().filter(|entry| entry.file_name().as_encoded_bytes()[0].is_ascii_digit());
        ensure!(processes.count() == 1 + self.marks.len(), "a process was left running");
        if !matches!(undo, Undo::Mark) {
            let mark = self.marks.last().context("nothing is marked")?;
            let kept = self.overlays.iter().map(|layers| layers.go_back(Path::new(""), mark)).sum::<Result<usize>>()?;
            ensure!(kept == mark.len(), "a file was removed");
        }
        Ok(())
    }

    fn take_mark(&self) -> Result<Mark> {
        let mut mark = Mark::new();
        for entry in self.overlays.iter().flat_map(|layers| WalkDir::new(&layers.upper).min_depth(1)) {
            let entry = entry?;
            mark.insert(entry.path().to_owned(), Entry::of(&entry.metadata()?));
        }
        Ok(mark)
    }
}

impl Layers {
    /// Gives the number of marked entries that are still as they were.
    fn go_back(&self, folder: &Path, mark: &Mark) -> Result<usize> {
        let mut kept = 0;
        for entry in fs::read_dir(self.upper.join(folder))?.collect::<Result<Vec<_>, _>>()? {
            let (path, found) = (folder.join(entry.file_name()), entry.metadata()?);
            let below =
                self.lowers.iter().map(|lower| lower.join(&path)).find(|lower| lower.symlink_metadata().is_ok());
            if let Some(marked) = mark.get(&entry.path()) {
                ensure!(*marked == Entry::of(&found), "a file was changed");
                kept += 1;
            } else if let Some(lower) = &below {
                // Writing in a folder copies it up.
                ensure!(found.is_dir() && found.mode() == lower.symlink_metadata()?.mode(), "a file was changed");
            } else {
                // Through the overlay, which must not have its layers changed behind its back.
                let merged = self.merged.join(&path);
                if found.is_dir() {
                    fs::remove_dir_all(merged)?
                } else {
                    fs::remove_file(merged)?
                }
                continue;
            }
            if found.is_dir() {
                // A folder that was removed and made anew shows nothing from below.
                let first_below = below.and_then(|lower| fs::read_dir(lower).ok()?.next()?.ok());
                let is_shown =
                    |first: fs::DirEntry| self.merged.join(&path).join(first.file_name()).symlink_metadata().is_ok();
                ensure!(first_below.is_none_or(is_shown), "a folder was replaced");
                kept += self.go_back(&path, mark)?;
            }
        }
        Ok(kept)
    }
}
