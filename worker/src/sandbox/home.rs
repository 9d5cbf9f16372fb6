//! What a copy has of the home folder, and the variables that lead runs there.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
};

use crate::{
    files::under,
    layout::{CopyBudget, Layout, Node},
};

/// Programs look here rather than in the home folder, if these are set.
const VARIABLES: [&str; 4] = ["XDG_CONFIG_HOME", "XDG_CACHE_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME"];
/// Tests have no business in these, and macOS asks the user before a program may look.
const PERSONAL: [&str; 7] = ["Desktop", "Documents", "Downloads", "Library", "Movies", "Music", "Pictures"];
/// Where nothing stops a write, the copy links only to folders with these names, which tests cannot do without.
pub(super) const TOOLS: [&str; 24] = [
    ".asdf",
    ".bun",
    ".cargo",
    ".deno",
    ".gem",
    ".gradle",
    ".m2",
    ".npm",
    ".nvm",
    ".pyenv",
    ".rbenv",
    ".rustup",
    ".rvm",
    ".sdkman",
    ".volta",
    "bin",
    "go",
    "go-build",
    "lib",
    "mise",
    "ms-playwright",
    "pnpm",
    "puppeteer",
    "uv",
];

/// The folders that copies have in the place of the user's own, by the variable that names each.
pub(super) struct Home(Vec<(&'static str, PathBuf)>);

impl Home {
    pub fn new(home: Option<&Path>, shared: &[PathBuf], variable: impl Fn(&str) -> Option<OsString>) -> Self {
        let folder = |name| Some((name, std::fs::canonicalize(variable(name)?).ok()?));
        let others = VARIABLES.into_iter().filter_map(folder).filter(|(_, folder)| folder.parent().is_some());
        let all = home.map(|home| ("HOME", home.to_owned())).into_iter().chain(others);
        Self(all.filter(|(_, folder)| !shared.iter().any(|shared| folder.starts_with(shared))).collect())
    }

    pub fn variables(&self, root: &Path) -> impl Iterator<Item = (&'static str, OsString)> {
        self.0.iter().map(move |(name, folder)| (*name, under(root, folder).into()))
    }

    /// Unless `is_guarded`, large things are left out rather than linked.
    pub fn add_to(&self, layout: &mut Layout, project: &Path, is_guarded: bool) {
        let mut budget = CopyBudget::SMALL;
        for (_, folder) in &self.0 {
            layout.add_folder(folder, CopyBudget::SMALL.entries);
            let entries = layout.originals_in(folder).into_iter().filter(|path| !path.starts_with(project));
            let is_hidden =
                |path: &PathBuf| path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
            let (hidden, mut others): (Vec<_>, Vec<_>) = entries.partition(is_hidden);
            others.retain(|path| !PERSONAL.iter().any(|name| path.ends_with(name)));
            layout.add_small(hidden, 2, &mut budget);
            layout.add_small(others, 0, &mut budget);
        }
        let needed = layout.linked.clone();
        let is_needed = |path: &Path| {
            path.starts_with(project)
                || !self.0.iter().any(|(_, folder)| path.starts_with(folder))
                || needed.iter().any(|needed| needed.starts_with(path))
                || self
                    .0
                    .iter()
                    .filter_map(|(_, folder)| path.strip_prefix(folder).ok())
                    .flatten()
                    .any(|part| TOOLS.iter().any(|tool| part == *tool))
        };
        for (folder, entries) in layout.folders.iter_mut().filter(|_| !is_guarded) {
            entries.retain(|name, node| *node != Node::Original || is_needed(&folder.join(name)));
        }
    }
}

/// Go cannot build without writing to its cache, and nothing in that can change an outcome.
pub(super) fn build_caches(home: Option<&Path>, variable: impl Fn(&str) -> Option<OsString>) -> Vec<PathBuf> {
    let usual = home.into_iter().flat_map(|home| [".cache", "Library/Caches"].map(|folder| home.join(folder)));
    let caches = usual.chain(variable("XDG_CACHE_HOME").map(Into::into)).map(|folder| folder.join("go-build"));
    caches.chain(variable("GOCACHE").map(Into::into)).filter_map(|cache| cache.canonicalize().ok()).collect()
}
