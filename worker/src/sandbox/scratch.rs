//! A job's private folder on this machine, and the removal of those that killed workers left.

use std::{
    fs::{self, File},
    os::{
        fd::OwnedFd,
        unix::fs::{MetadataExt, PermissionsExt},
    },
    path::{Path, PathBuf},
};

use crate::files::remove_tree;
use anyhow::{Context, Result};

const PREFIX: &str = "flakesift-";
const LOCK: &str = "in-use";

pub struct Scratch {
    root: PathBuf,
    /// A shared lock, which helpers inherit. It is released when the last of them and the worker are gone.
    in_use: Option<File>,
}

impl Scratch {
    pub fn create() -> Result<Self> {
        let temporary = std::env::temp_dir();
        let create = || -> Result<Self> {
            let temporary = fs::canonicalize(&temporary)?;
            remove_abandoned(&temporary);
            let mut builder = tempfile::Builder::new();
            let root =
                builder.prefix(PREFIX).permissions(fs::Permissions::from_mode(0o700)).tempdir_in(temporary)?.keep();
            // It gets its name only once it is locked, so that no other worker takes the folder for abandoned.
            let in_use = File::create(root.join("new"))?;
            in_use.lock_shared()?;
            fs::rename(root.join("new"), root.join(LOCK))?;
            let scratch = Self { root, in_use: Some(in_use) };
            fs::create_dir(scratch.hidden())?;
            fs::create_dir(scratch.visible())?;
            Ok(scratch)
        };
        create().with_context(|| {
            format!("cannot make a working folder in {}. Point TMPDIR at a writable one", temporary.display())
        })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// For what no test should see.
    pub fn hidden(&self) -> PathBuf {
        self.root.join("hidden")
    }

    /// The name is short because tests put Unix sockets, whose paths are limited, in temporary folders under it.
    pub fn visible(&self) -> PathBuf {
        self.root.join("v")
    }

    pub(super) fn lease(&self) -> Result<OwnedFd> {
        Ok(self.in_use.as_ref().context("the working folder is gone")?.try_clone()?.into())
    }
}

impl Drop for Scratch {
    /// Waits for every helper to end.
    fn drop(&mut self) {
        self.in_use = None;
        File::open(self.root.join(LOCK)).and_then(|lock| lock.lock()).ok();
        remove_tree(&self.root);
    }
}

fn remove_abandoned(temporary: &Path) {
    let is_ours = |entry: &fs::DirEntry| {
        entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes())
            && entry.metadata().is_ok_and(|found| found.is_dir() && found.uid() == nix::unistd::geteuid().as_raw())
    };
    for folder in fs::read_dir(temporary).into_iter().flatten().flatten().filter(is_ours).map(|entry| entry.path()) {
        if folder.join("hidden").is_dir() && File::open(folder.join(LOCK)).is_ok_and(|lock| lock.try_lock().is_ok()) {
            remove_tree(&folder);
        }
    }
}
