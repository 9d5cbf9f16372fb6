//! A slot's copy of the project and the home folder. Its root stands for `/`, so what is near them is found too.

use std::{
    collections::{BTreeMap, HashMap},
    ffi::OsString,
    fs::{self, File},
    io,
    os::unix::fs::{MetadataExt, PermissionsExt, symlink},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result};

use crate::files::under;
use crate::{
    files::{Stamp, copy_file, remove_tree},
    layout::{Layout, Node},
};

pub(super) struct FileCopy {
    /// It has the root, and the compiled files.
    folder: PathBuf,
    /// What it was last made from.
    layout: Arc<Layout>,
    /// By real path: what was made in its place, and how that was then.
    made: HashMap<PathBuf, (Node, Option<Stamp>)>,
}

impl FileCopy {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, layout: Arc::default(), made: HashMap::new() }
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn root(&self) -> PathBuf {
        self.folder.join("r")
    }

    /// For the compiled forms of files in folders that runs cannot write to, by their whole paths.
    pub fn compiled(&self) -> PathBuf {
        self.folder.join("compiled")
    }

    /// Undoes what the last run did, and copies only what changed. Files come from the `frozen` tree if it has them.
    pub fn restore(&mut self, layout: Arc<Layout>, frozen: Option<&Path>) -> Result<()> {
        fs::create_dir_all(&self.folder)?;
        if !Arc::ptr_eq(&self.layout, &layout) {
            self.made.retain(|_, (node, _)| *node != Node::Folder);
            self.layout = layout.clone();
        }
        let root = self.root();
        // Outer folders come first, so none is reached through a link that a run has put in the place of one.
        for (real, entries) in &layout.folders {
            self.restore_folder(&root, real, entries, frozen)
                .with_context(|| format!("cannot copy {} to the temporary folder", real.display()))?;
        }
        Ok(())
    }

    fn is_intact(&self, real: &Path, node: &Node, copy: &Path) -> bool {
        self.made.get(real).is_some_and(|made| made.0 == *node && made.1 == Stamp::at(copy))
    }

    fn restore_folder(
        &mut self,
        root: &Path,
        real: &Path,
        entries: &BTreeMap<OsString, Node>,
        frozen: Option<&Path>,
    ) -> io::Result<()> {
        let folder = under(root, real);
        let source = |real: &Path| {
            frozen.map(|frozen| under(frozen, real)).filter(|frozen| frozen.exists()).unwrap_or_else(|| real.to_owned())
        };
        // A link cannot change unless its folder does.
        let has_same_entries = self.is_intact(real, &Node::Folder, &folder);
        let is_stale = |(name, node): &(&OsString, &Node)| match node {
            Node::Folder => false,
            Node::Symlink(_) | Node::Original if has_same_entries => false,
            _ => !self.is_intact(&real.join(name), node, &folder.join(name)),
        };
        let stale: Vec<_> = entries.iter().filter(is_stale).collect();
        if has_same_entries && stale.is_empty() {
            return Ok(());
        }
        let model = fs::metadata(source(real)).ok();
        make_folder(&folder, model.as_ref().map_or(0, MetadataExt::mode) | 0o700)?;
        let is_cache = |name: &OsString| self.layout.cache_folder.is_some_and(|cache| name == cache);
        let present = fs::read_dir(&folder)?.flatten().map(|entry| entry.file_name());
        let extra: Vec<_> = present.filter(|name| !entries.contains_key(name)).collect();
        // Compiled files stay, unless something beside them has changed.
        if !stale.is_empty() || !extra.iter().all(is_cache) {
            let compiled = under(&self.compiled(), &folder);
            let compiled_files = fs::read_dir(&compiled).into_iter().flatten().flatten().map(|entry| entry.file_name());
            compiled_files
                .filter(|name| !entries.contains_key(name))
                .for_each(|name| remove_tree(&compiled.join(name)));
            extra.iter().for_each(|name| remove_tree(&folder.join(name)));
        }
        for (name, node) in stale {
            let (from, to) = (real.join(name), folder.join(name));
            remove_tree(&to);
            match node {
                // A file of the home folder can go at any time.
                Node::File => copy_file(&source(&from), &to)
                    .or_else(|error| if source(&from).exists() { Err(error) } else { Ok(()) })?,
                Node::Symlink(target) if self.has_way_to(target) => symlink(under(root, target), &to)?,
                Node::Symlink(target) => symlink(target, &to)?,
                Node::Original | Node::Folder => symlink(&from, &to)?,
            }
            self.made.insert(from, (node.clone(), Stamp::at(&to)));
        }
        for (name, _) in entries.iter().filter(|(name, node)| **node == Node::Folder && !is_folder(&folder.join(name)))
        {
            make_folder(&folder.join(name), 0o700)?;
        }
        // With an old time, even a change within the same tick of the clock shows.
        if let Some(model) = model {
            File::open(&folder)?.set_modified(model.modified()?)?;
        }
        self.made.insert(real.to_owned(), (Node::Folder, Stamp::at(&folder)));
        Ok(())
    }

    fn has_way_to(&self, target: &Path) -> bool {
        let first_outside = target.ancestors().take_while(|path| !self.layout.folders.contains_key(*path)).last();
        target.is_absolute() && first_outside.is_none_or(|path| self.layout.node(path).is_some() || !path.exists())
    }
}

fn is_folder(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|found| found.is_dir())
}

fn make_folder(path: &Path, mode: u32) -> io::Result<()> {
    if !is_folder(path) {
        remove_tree(path);
        fs::create_dir(path)?;
    }
    fs::set_permissions(path, fs::Permissions::from_mode(mode))
}
