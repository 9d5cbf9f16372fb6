//! A folder with the files of one commit after another. It has an index of its own, so the repository never hears of it.

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use super::{Repository, git, output_of};

const SUBMODULE_MODE: &str = "160000 ";

pub struct Checkout {
    repository: Repository,
    /// For the indexes.
    folder: PathBuf,
    top: PathBuf,
}

impl Checkout {
    pub fn new(repository: &Repository, folder: PathBuf) -> Self {
        let top = folder.join("c").join(repository.top.file_name().unwrap_or("project".as_ref()));
        Self { repository: repository.clone(), folder, top }
    }

    pub fn project(&self) -> PathBuf {
        self.top.join(&self.repository.prefix).components().collect()
    }

    /// Only files that differ are written, and what a build has left stays, so the next build has less to do.
    pub fn switch_to(&self, commit: &str) -> Result<()> {
        self.fill(&self.repository.top, &self.top, commit).with_context(|| format!("cannot check {commit} out"))
    }

    fn fill(&self, source: &Path, into: &Path, commit: &str) -> Result<()> {
        let index = self.folder.join("i").join(into.strip_prefix(&self.top)?).join("index");
        [into, index.parent().unwrap_or(into)].into_iter().try_for_each(fs::create_dir_all)?;
        let git_folder = output_of(git(source).args(["rev-parse", "--absolute-git-dir"]))?;
        let mut read = git(into);
        read.env("GIT_DIR", git_folder).env("GIT_WORK_TREE", into).env("GIT_INDEX_FILE", index);
        for setting in ["core.sparseCheckout", "core.splitIndex", "core.fsmonitor", "submodule.recurse"] {
            read.args(["-c", &format!("{setting}=false")]);
        }
        output_of(read.args(["-c", "core.hooksPath=/dev/null", "read-tree", "--reset", "-u", commit]))?;
        if !into.join(".gitmodules").exists() {
            return Ok(());
        }
        let tree = output_of(git(source).args(["ls-tree", "-r", "-z", commit]))?;
        for (about, path) in tree.split('\0').filter_map(|entry| entry.strip_prefix(SUBMODULE_MODE)?.split_once('\t')) {
            // One that the user has not fetched stays empty, as it is in the work tree.
            if source.join(path).join(".git").exists() {
                self.fill(&source.join(path), &into.join(path), about.trim_start_matches("commit "))?;
            }
        }
        Ok(())
    }

    /// Links the work tree's `node_modules`. Other toolchains find their packages without help.
    pub fn borrow_packages(&self) -> Result<()> {
        let manifests = self.repository.ask(&["ls-files", "-z", "--", ":(glob)**/package.json"])?;
        for folder in
            manifests.split_terminator('\0').map(|manifest| Path::new(manifest).with_file_name("node_modules"))
        {
            let (installed, link) = (self.repository.top.join(&folder), self.top.join(&folder));
            if installed.is_dir() && link.parent().is_some_and(Path::is_dir) && link.symlink_metadata().is_err() {
                symlink(installed, link)?;
            }
        }
        Ok(())
    }
}
