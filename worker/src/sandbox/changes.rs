//! Finds the files that a run's tests have changed, and takes chosen ones back, inside its helper.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, Metadata},
    io,
    os::unix::fs::{MetadataExt, symlink},
    path::{Path, PathBuf},
};

use flakesift_core::report::{Change, StateChangeKind, StateKind};
use walkdir::WalkDir;

use super::{
    config::{Inspection, Layers, is_whiteout},
    undo::{Entry, KEPT_BYTES},
};
use crate::files::{Stamp, remove_tree};

/// Together these keep the names that come back within what an argument of the helper can hold.
const MOST_CHANGES: usize = 100;
const LONGEST_NAME: usize = 500;

type Start = BTreeMap<PathBuf, Entry>;

pub(super) struct Inspector {
    inspection: Inspection,
    /// What the upper layers held before the first test, by the path that tests see.
    start: Option<Start>,
}

/// `originals` are where its untouched form is, if it has one. The highest layer is first.
struct Found {
    path: PathBuf,
    originals: Vec<PathBuf>,
    how: StateChangeKind,
    is_folder: bool,
}

impl Inspector {
    pub fn new(mut inspection: Inspection, overlays: Vec<Layers>) -> Self {
        inspection.folders.extend(overlays);
        Self { inspection, start: None }
    }

    /// The first time, this only remembers how things are.
    pub fn checkpoint(&mut self) -> Vec<Change> {
        let Some(start) = &self.start else {
            self.start = Some(self.remember());
            return Vec::new();
        };
        let mut all = Vec::new();
        self.inspection.folders.iter().for_each(|layers| self.compare(layers, Path::new(""), start, &mut all));
        let mut named: Vec<(String, Found)> = all.into_iter().map(|found| (self.name_of(&found), found)).collect();
        named.retain(|(name, _)| name.len() <= LONGEST_NAME);
        named.sort_by_key(|(name, _)| (name.starts_with('/'), name.starts_with('~')));
        for (_, found) in named.iter().filter(|(name, _)| self.inspection.restore.contains(name)) {
            // If this fails, the victim goes on failing, and the change is not confirmed.
            restore(found, start).ok();
        }
        let change = |(name, found): (String, Found)| Change::new(StateKind::File, name, found.how);
        named.into_iter().take(MOST_CHANGES).map(change).collect()
    }

    fn is_litter(&self, path: &Path) -> bool {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        self.inspection.ours.iter().any(|ours| ours == path)
            || name == ".flakesift"
            || self.inspection.litter.iter().any(|start| name.starts_with(start))
    }

    fn remember(&self) -> Start {
        let (mut start, mut room) = (Start::new(), KEPT_BYTES);
        for layers @ Layers { merged, upper, .. } in &self.inspection.folders {
            let entries =
                WalkDir::new(upper).min_depth(1).into_iter().filter_entry(|entry| !self.is_litter(entry.path()));
            for entry in entries.flatten() {
                let inside = entry.path().strip_prefix(upper).unwrap_or(entry.path());
                let times =
                    |path: &Path| path.symlink_metadata().ok().map(|found| (found.len(), found.modified().ok()));
                // A copy has many files, and the originals have their content.
                let is_copy =
                    layers.below(inside).first().is_some_and(|original| times(original) == times(entry.path()));
                if let Ok(read) = Entry::read(entry.path(), if is_copy { 0 } else { room }) {
                    room = room.saturating_sub(read.content.as_ref().map_or(0, |content| content.len() as u64));
                    start.insert(merged.join(inside), read);
                }
            }
        }
        start
    }

    fn compare(&self, layers: &Layers, folder: &Path, start: &Start, all: &mut Vec<Found>) {
        let names_in = |layer: &PathBuf| fs::read_dir(layer.join(folder)).into_iter().flatten().flatten();
        // A copy hides all that is below it.
        let is_copy = layers.upper == layers.merged;
        let shown = [&layers.upper].into_iter().chain(layers.lowers.iter().filter(|_| !is_copy));
        let mut paths: BTreeSet<PathBuf> =
            shown.flat_map(names_in).map(|entry| folder.join(entry.file_name())).collect();
        if is_copy {
            let top = layers.merged.join(folder);
            let inside = start.range(top.clone()..).map_while(|(path, _)| path.strip_prefix(&top).ok());
            paths.extend(inside.filter(|path| path.iter().count() == 1).map(|name| folder.join(name)));
        }
        for inside in paths {
            let path = layers.merged.join(&inside);
            let (now, is_written) =
                (path.symlink_metadata().ok(), layers.upper.join(&inside).symlink_metadata().is_ok());
            if self.is_litter(&path) || (now.is_some() && !is_written) {
                continue;
            }
            let originals = layers.below(&inside);
            let original = originals.first().filter(|_| !is_copy && !start.contains_key(&path));
            let read_below = original.and_then(|original| Entry::read(original, KEPT_BYTES).ok());
            let before = start.get(&path).or(read_below.as_ref()).filter(|before| !is_whiteout(&before.found));
            let (how, is_folder) = match (before, now) {
                (None, None) => continue,
                (None, Some(now)) => (StateChangeKind::Created, now.is_dir()),
                (Some(before), None) => (StateChangeKind::Removed, before.found.is_dir()),
                (Some(before), Some(now)) if before.found.is_dir() && now.is_dir() => {
                    self.compare(layers, &inside, start, all);
                    continue;
                }
                (Some(before), Some(now)) if is_same(before, &now, &path) => continue,
                (Some(_), Some(_)) => (StateChangeKind::Changed, false),
            };
            all.push(Found { path, originals, how, is_folder });
        }
    }

    fn name_of(&self, Found { path, is_folder, .. }: &Found) -> String {
        let mut roots = self.inspection.names.iter();
        let named = roots.find_map(|(root, name)| Some(name.join(path.strip_prefix(root).ok()?)));
        format!("{}{}", named.as_ref().unwrap_or(path).display(), if *is_folder { "/" } else { "" })
    }
}

fn is_same(before: &Entry, now: &Metadata, path: &Path) -> bool {
    let has_content =
        |content: &Vec<u8>| now.len() == content.len() as u64 && fs::read(path).is_ok_and(|now| now == *content);
    Stamp::of(&before.found) == Stamp::of(now)
        || (before.found.mode() == now.mode() && before.content.as_ref().is_some_and(has_content))
}

fn restore(Found { path, originals, how, .. }: &Found, start: &Start) -> io::Result<()> {
    // A plain file stays the same one, since the process may have it open.
    if *how == StateChangeKind::Created || !path.symlink_metadata().is_ok_and(|found| found.is_file()) {
        remove_tree(path);
    }
    if *how == StateChangeKind::Created {
        return Ok(());
    }
    for entry in originals.iter().rev().flat_map(|original| WalkDir::new(original).follow_root_links(false)).flatten() {
        let below: Vec<_> = entry.path().components().rev().take(entry.depth()).collect();
        let target = below.into_iter().rev().fold(path.clone(), |target, name| target.join(name));
        match entry.file_type() {
            kind if kind.is_dir() => fs::create_dir_all(target)?,
            kind if kind.is_symlink() && !target.is_symlink() => symlink(fs::read_link(entry.path())?, target)?,
            kind if kind.is_file() => drop(fs::copy(entry.path(), target)?),
            _ => {}
        }
    }
    for (target, Entry { found, content }) in start.iter().filter(|(target, _)| target.starts_with(path)) {
        fs::create_dir_all(if found.is_dir() { target } else { target.parent().unwrap_or(target) })?;
        if let Some(content) = content {
            fs::write(target, content).and_then(|()| fs::set_permissions(target, found.permissions()))?;
        }
    }
    Ok(())
}
