//! Which of the machine's files a copy has. For all the others it has links.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    fs::{self, File},
    path::{Path, PathBuf},
};

use walkdir::WalkDir;

/// Of a folder that is only on the way to something.
const MOST_NEIGHBOURS: usize = 2000;
/// A larger folder is not copied for the chance that a test may write in it.
const SMALL_FOLDER: usize = 300;

#[derive(Clone, PartialEq, Eq)]
pub(crate) enum Node {
    Folder,
    File,
    /// The original is a link too, with this target.
    Symlink(PathBuf),
    /// A link to the original.
    Original,
}

/// How much more may be copied.
pub(crate) struct CopyBudget {
    pub entries: usize,
    pub bytes: u64,
    pub largest_file: u64,
}

impl CopyBudget {
    /// For what tests are not known to write to. Each entry costs time before every run.
    pub const SMALL: Self = Self { entries: 1500, bytes: 8 << 20, largest_file: 1 << 20 };
    /// For the surroundings of what a test has written to.
    const WRITTEN: Self = Self { entries: 5000, bytes: 64 << 20, largest_file: 16 << 20 };

    fn take(&mut self, bytes: u64) -> bool {
        let fits = self.entries > 0 && bytes <= self.bytes.min(self.largest_file);
        if fits {
            (self.entries, self.bytes) = (self.entries - 1, self.bytes - bytes);
        }
        fits
    }
}

#[derive(Clone, Default, PartialEq)]
pub(crate) struct Layout {
    /// The entries of each [`Node::Folder`], by its real path. Outer folders come first.
    pub folders: BTreeMap<PathBuf, BTreeMap<OsString, Node>>,
    /// Nothing in these is ever copied.
    pub linked: Vec<PathBuf>,
    /// Folders with this name are left out.
    pub cache_folder: Option<&'static str>,
}

impl Layout {
    /// Nothing for what is behind a link.
    pub fn node(&self, path: &Path) -> Option<&Node> {
        self.folders.get(path.parent()?)?.get(path.file_name()?)
    }

    /// The entries of `folder` that are links to their originals.
    pub fn originals_in(&self, folder: &Path) -> Vec<PathBuf> {
        let entries = self.folders.get(folder).into_iter().flatten();
        entries.filter(|(_, node)| **node == Node::Original).map(|(name, _)| folder.join(name)).collect()
    }

    pub fn is_linked(&self, path: &Path) -> bool {
        self.linked.iter().any(|linked| path.starts_with(linked))
    }

    /// Makes it a folder with links to up to `most` of its entries, unless it is a folder already.
    pub fn add_folder(&mut self, folder: &Path, most: usize) {
        if self.folders.contains_key(folder) || !self.set(folder, Node::Folder) {
            return;
        }
        // What this user cannot read, tests cannot either.
        let entries = fs::read_dir(folder).into_iter().flatten().flatten().take(most);
        let node = |entry: &fs::DirEntry| {
            let is_link = entry.file_type().is_ok_and(|kind| kind.is_symlink());
            is_link.then(|| fs::read_link(entry.path()).ok()).flatten().map_or(Node::Original, Node::Symlink)
        };
        let entries = entries.filter(|entry| self.cache_folder.is_none_or(|name| entry.file_name() != name));
        self.folders.insert(folder.to_owned(), entries.map(|entry| (entry.file_name(), node(&entry))).collect());
    }

    /// Only a plain file that can be read, and that fits, is added.
    pub fn add_file(&mut self, file: &Path, budget: &mut CopyBudget) {
        let size = file.symlink_metadata().ok().filter(fs::Metadata::is_file).map(|found| found.len());
        if self.node(file) != Some(&Node::File)
            && size.is_some_and(|size| File::open(file).is_ok() && budget.take(size))
        {
            self.set(file, Node::File);
        }
    }

    fn set(&mut self, path: &Path, node: Node) -> bool {
        let Some((folder, name)) = path.parent().zip(path.file_name()) else { return true };
        if self.is_linked(path) || path.iter().any(|part| self.cache_folder.is_some_and(|name| part == name)) {
            return false;
        }
        self.add_folder(folder, MOST_NEIGHBOURS);
        self.folders.get_mut(folder).map(|entries| entries.insert(name.to_owned(), node)).is_some()
    }

    /// Adds the smallest of `paths` whole. Down to `depth`, a larger folder gets the same choice among its entries.
    pub fn add_small(&mut self, mut paths: Vec<PathBuf>, depth: usize, budget: &mut CopyBudget) {
        for depth in (0..=depth).rev() {
            let trees = paths.drain(..).filter(|path| !self.is_linked(path));
            let mut trees: Vec<_> = trees.map(|path| (count(&path, usize::MAX, SMALL_FOLDER), path)).collect();
            trees.sort();
            for (size, path) in trees {
                let room = SMALL_FOLDER.min(budget.entries);
                if size <= room {
                    self.add_tree(&path, budget);
                } else if depth > 0 && path.is_dir() && count(&path, 1, room) <= room {
                    budget.take(0);
                    self.add_folder(&path, usize::MAX);
                    paths.extend(self.originals_in(&path));
                }
            }
        }
    }

    /// Adds the folders of each of `trees` while `most` entries last, and the files that fit. Of a tree that is too
    /// large, only the top is added.
    pub fn add_trees(&mut self, trees: Vec<PathBuf>, mut most: usize, budget: &mut CopyBudget) {
        let mut trees: Vec<_> = trees.into_iter().map(|tree| (count(&tree, usize::MAX, most), tree)).collect();
        trees.sort();
        for (size, tree) in trees {
            if let Some(left) = most.checked_sub(size) {
                most = left;
                self.add_tree(&tree, budget);
            } else if let Some(left) = most.checked_sub(count(&tree, 1, most)).filter(|_| tree.is_dir()) {
                most = left;
                self.add_folder(&tree, usize::MAX);
            }
        }
    }

    fn add_tree(&mut self, top: &Path, budget: &mut CopyBudget) {
        for entry in walk(top).into_iter().flatten() {
            match entry.file_type().is_dir() {
                true => (budget.take(0), self.add_folder(entry.path(), usize::MAX)).1,
                false => self.add_file(entry.path(), budget),
            }
        }
    }

    /// Makes `path` writable in a copy, and what is near it if that is small, since the next write is likely there.
    pub fn add_written(&mut self, path: &Path, for_the_file: &mut CopyBudget) {
        let (mut budget, most) = (CopyBudget::WRITTEN, CopyBudget::WRITTEN.entries);
        let mut unlisted: Vec<_> =
            path.ancestors().skip(1).filter(|folder| !self.folders.contains_key(*folder)).collect();
        unlisted.reverse();
        // A folder that lacked some of its entries would be worse than a stopped write.
        if unlisted.iter().any(|folder| count(folder, 1, most) > most) {
            return;
        }
        unlisted.iter().for_each(|folder| self.add_folder(folder, usize::MAX));
        self.add_file(path, for_the_file);
        let folder = path
            .parent()
            .filter(|folder| self.folders.get(*folder).is_some_and(|entries| entries.len() <= SMALL_FOLDER));
        let near = folder.into_iter().flat_map(|folder| self.originals_in(folder)).filter(|near| near.is_file());
        for tree in unlisted.into_iter().map(Path::to_owned).chain([path.to_owned()]).chain(near).collect::<Vec<_>>() {
            if count(&tree, usize::MAX, budget.entries) <= budget.entries {
                self.add_tree(&tree, &mut budget);
            }
        }
    }
}

fn walk(top: &Path) -> WalkDir {
    WalkDir::new(top).follow_root_links(false).same_file_system(true)
}

/// The entries of a tree down to `depth`, but only as far as one more than `most`.
fn count(top: &Path, depth: usize, most: usize) -> usize {
    walk(top).max_depth(depth).into_iter().take(most + 1).count()
}
