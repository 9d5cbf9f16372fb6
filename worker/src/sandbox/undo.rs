//! Takes a sandbox back to a marked state, inside its helper, between two forks of a server.
//!
//! What a run created is removed, and a small file that it wrote to gets its content back. Any other change is not
//! undone: it is reported, and the worker starts a new sandbox.

use std::{
    collections::HashMap,
    fs::{self, File, Metadata},
    io::Write,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use walkdir::WalkDir;

use super::config::{Layers, Undo};
use crate::files::Stamp;

const SMALL_FILE_BYTES: u64 = 1 << 20;
/// The content that one mark keeps in memory.
pub(super) const KEPT_BYTES: u64 = 16 << 20;

/// A file or folder as it once was.
pub(super) struct Entry {
    pub found: Metadata,
    /// Only for a small, plain file.
    pub content: Option<Vec<u8>>,
}

impl Entry {
    pub fn read(path: &Path, most_bytes: u64) -> Result<Self> {
        let found = path.symlink_metadata()?;
        let is_small = found.is_file() && found.len() <= most_bytes.min(SMALL_FILE_BYTES);
        Ok(Self { content: is_small.then(|| fs::read(path).ok()).flatten(), found })
    }

    /// Makes `merged`, which is now `changed`, as it was. The file stays the same one, since a parked process may have
    /// it open.
    fn restore(&self, merged: &Path, changed: &Metadata) -> Result<()> {
        let access = |found: &Metadata| (found.mode(), found.uid(), found.gid());
        ensure!(access(changed) == access(&self.found), "{} was changed", merged.display());
        if changed.is_dir() || Stamp::of(changed) == Stamp::of(&self.found) {
            return Ok(());
        }
        let content = self.content.as_ref().with_context(|| format!("{} was written to", merged.display()))?;
        let mut file = File::create(merged)?;
        file.write_all(content)?;
        Ok(file.set_modified(self.found.modified()?)?)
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
        let (mut mark, mut room) = (Mark::new(), KEPT_BYTES);
        for entry in self.overlays.iter().flat_map(|layers| WalkDir::new(&layers.upper).min_depth(1)) {
            let path = entry?.into_path();
            let entry = Entry::read(&path, room)?;
            room = room.saturating_sub(entry.content.as_ref().map_or(0, |content| content.len() as u64));
            mark.insert(path, entry);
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
            let below = self.below(&path).into_iter().next();
            // Through the overlay, which must not have its layers changed behind its back.
            let merged = self.merged.join(&path);
            if let Some(marked) = mark.get(&entry.path()) {
                ensure!(marked.found.ino() == found.ino(), "{} was replaced", merged.display());
                marked.restore(&merged, &found)?;
                kept += 1;
            } else if let Some(lower) = &below {
                // Writing to a file, or in a folder, copies it up.
                Entry::read(lower, SMALL_FILE_BYTES)?.restore(&merged, &found)?;
            } else {
                if found.is_dir() {
                    fs::remove_dir_all(merged)?
                } else {
                    fs::remove_file(merged)?
                }
                continue;
            }
            if found.is_dir() {
                // A folder that was removed and made anew shows nothing from below.
                let is_visible = |entry: &fs::DirEntry| !self.below(&path.join(entry.file_name())).is_empty();
                let first_below = below.and_then(|lower| fs::read_dir(lower).ok()?.flatten().find(is_visible));
                let is_shown = |first: fs::DirEntry| merged.join(first.file_name()).symlink_metadata().is_ok();
                ensure!(first_below.is_none_or(is_shown), "a folder was replaced");
                kept += self.go_back(&path, mark)?;
            }
        }
        Ok(kept)
    }
}
