//! The places in which runs can write in private. A stopped write adds its place, and the run is made again.

use std::{
    collections::HashSet,
    fmt,
    path::{Path, PathBuf},
    sync::{Arc, MutexGuard, PoisonError},
};

use super::{Sandbox, passthrough, probe};
use crate::layout::{CopyBudget, Layout};

/// Each costs a part of a run, and then some time in every run.
const MOST_ADDITIONS: u32 = 48;
const MOST_REMEMBERED: usize = 10_000;

/// The run had a sandbox or files that later ones will not, so it must be made again.
#[derive(Debug)]
pub(crate) struct Outdated;

impl fmt::Display for Outdated {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("the run's sandbox is outdated")
    }
}

impl std::error::Error for Outdated {}

pub(super) struct PrivatePlaces {
    /// How many places have been added.
    pub additions: u32,
    /// The folders that get an overlay. Their positions never change.
    pub layers: Vec<PathBuf>,
    /// It is made when the first copy is.
    layout: Option<Arc<Layout>>,
    written_files: CopyBudget,
    /// Places that cannot be added.
    refused: HashSet<PathBuf>,
}

impl PrivatePlaces {
    pub fn new(layers: Vec<PathBuf>) -> Self {
        let written_files = CopyBudget { entries: usize::MAX, bytes: 4 << 30, largest_file: 4 << 30 };
        Self { additions: 0, layers, layout: None, written_files, refused: HashSet::new() }
    }

    /// Says whether it has not been tried before.
    fn is_worth_trying(&mut self, place: &Path) -> bool {
        self.additions < MOST_ADDITIONS && self.refused.len() < MOST_REMEMBERED && self.refused.insert(place.to_owned())
    }
}

impl Sandbox {
    pub(super) fn private_places(&self) -> MutexGuard<'_, PrivatePlaces> {
        self.private_places.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn layout(&self, private_places: &mut PrivatePlaces) -> Arc<Layout> {
        let make = || {
            let mut layout = self.sources.layout.clone();
            self.home_folders.add_to(&mut layout, &self.project, self.is_guarded());
            Arc::new(layout)
        };
        private_places.layout.get_or_insert_with(make).clone()
    }

    /// Lets later runs write to `path` in private, if that can be done.
    pub(super) fn cover(&self, path: &Path) {
        let mut private_places = self.private_places();
        if self.offers().overlay {
            let takes_overlay = |folder: &PathBuf| {
                private_places.is_worth_trying(folder) && probe::takes_overlay(folder, &self.support, &self.scratch)
            };
            let layer = folders_around(path).into_iter().find(takes_overlay);
            private_places.additions += u32::from(layer.is_some());
            private_places.layers.extend(layer);
        } else if private_places.is_worth_trying(path) {
            let before = self.layout(&mut private_places);
            let mut layout = Layout::clone(&before);
            layout.add_written(path, &mut private_places.written_files);
            if layout != *before {
                (private_places.layout, private_places.additions) = (Some(layout.into()), private_places.additions + 1);
            }
        }
    }
}

/// The folders on which an overlay would cover `path`, the widest first. One on all of `/usr` would slow runs down.
fn folders_around(path: &Path) -> Vec<PathBuf> {
    let mount = passthrough::mount_table().into_keys().rfind(|mount| path.starts_with(mount)).unwrap_or_default();
    let is_usable = |folder: &&Path| folder.parent().is_some() && folder.starts_with(&mount) && folder.is_dir();
    let mut folders: Vec<_> = path.ancestors().filter(is_usable).map(Path::to_owned).collect();
    if folders.len() > 1 {
        folders.retain(|folder| folder.iter().count() > 2);
    }
    folders.reverse();
    folders
}
