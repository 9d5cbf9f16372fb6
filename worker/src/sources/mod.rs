//! Keeps a job to the version of the code that it began with.
//!
//! The project's files are copied once, and runs see that frozen tree in their place. What runs still see as it is,
//! such as a large file, a test binary or the installed packages, is checked after each run.

mod digests;
mod inventory;
mod kinds;

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsString,
    fmt, fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    sync::{
        Mutex, MutexGuard, PoisonError,
        atomic::{AtomicU32, Ordering},
    },
    time::SystemTime,
};

use anyhow::{Context, Result};
use nix::sys::stat::{Mode, SFlag, mknod};

use self::{
    digests::{DISPOSABLE, digest, digest_of_size_and_time, names_in},
    inventory::{Inventory, code_in, listed},
    kinds::{is_code, is_foreign, is_incidental},
};
use crate::{
    files::{Stamp, copy_file, create_like, under},
    layout::{Layout, Node},
    toolchain::ToolchainInfo,
};

pub(crate) use self::digests::Digests;

/// Of the files that are too large to freeze.
const MOST_HASHED_BYTES: u64 = 256 << 20;
/// These are for flakesift, which has read them by the time that a job begins.
const OWN_FILES: [&str; 2] = ["flakesift.toml", "flakesift-quarantine.toml"];

/// The code is no longer that of the job, which therefore ends.
#[derive(Debug)]
pub(crate) struct Changed(String);

impl Changed {
    fn during_job(file: &str) -> Self {
        Self(format!(
            "{file} changed during the job, and runs could not be kept from seeing that. Only the runs from before \
             count. Start a new job, or put it back and --resume. If it may change at any time, give it to --share"
        ))
    }

    fn before_resuming(file: &str, how: &str) -> Self {
        Self(format!(
            "{file} {how} since the job began, and a job is about one version of the code. Start a new job, or undo that and --resume"
        ))
    }
}

impl fmt::Display for Changed {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.0)
    }
}

impl std::error::Error for Changed {}

/// For a job that has no digests. `left_out` are its outputs and shared paths.
pub fn file_newer_than(project: &Path, began: SystemTime, left_out: &[PathBuf]) -> Option<PathBuf> {
    let is_newer = |path: &PathBuf| {
        path.metadata().is_ok_and(|found| found.is_file() && found.modified().is_ok_and(|time| time > began))
    };
    let newer = listed(project, left_out).filter(|(path, _)| is_newer(path));
    let counts = |(path, is_tracked): (PathBuf, bool)| {
        Some(path.strip_prefix(project).ok()?.to_owned())
            .filter(|path| !is_own_file(path) && (is_tracked || !is_incidental(path)))
    };
    newer.filter_map(counts).min()
}

fn is_own_file(path: &Path) -> bool {
    OWN_FILES.iter().any(|name| path.ends_with(name))
}

/// A file, or a folder of packages, as the job found it.
struct Known {
    stamp: Option<Stamp>,
    /// Without one, any new stamp is a change.
    digest: Option<u64>,
}

impl Known {
    fn still_holds(&mut self, path: &Path) -> bool {
        let stamp = Stamp::at(path);
        let holds = stamp == self.stamp || self.digest.is_some_and(|known| digest(path) == Some(known));
        if holds {
            self.stamp = stamp;
        }
        holds
    }
}

/// The project's code before its build.
pub(crate) struct Unbuilt(Vec<(PathBuf, Known)>);

impl Unbuilt {
    pub fn of(project: &Path, left_out: &[PathBuf]) -> Self {
        let known = |path: PathBuf| (path.clone(), Known { stamp: Stamp::at(&path), digest: digest(&path) });
        Self(listed(project, left_out).map(|(path, _)| path).filter(|path| is_code(path)).map(known).collect())
    }

    /// Otherwise the build could be of one version and the frozen files of another.
    pub fn check(mut self, project: &Path) -> Result<(), Changed> {
        let Some(path) = self.0.iter_mut().find_map(|(path, known)| (!known.still_holds(path)).then_some(path)) else {
            return Ok(());
        };
        Err(Changed(format!("{} changed while the tests were being built. Start the job again", name(project, path))))
    }
}

fn name(project: &Path, path: &Path) -> String {
    path.strip_prefix(project).unwrap_or(path).to_string_lossy().into_owned()
}

/// How runs see the frozen tree.
pub(crate) enum SourceAccess {
    /// As a layer over the project, except in these mounts.
    Overlay { except: Vec<PathBuf> },
    /// Through copies, beside which an absolute path still leads to the real project.
    Copies { can_watch_reads: bool },
}

/// The job's version of the project. A run's result stands only if what it saw of the code is still that version.
pub(crate) struct Sources {
    project: PathBuf,
    /// A tree that stands for `/`. A project that cannot change needs none.
    pub frozen: Option<PathBuf>,
    /// What a copy has of the project.
    pub layout: Layout,
    /// Rises when runs that are going may have seen something that later ones will not.
    edition: AtomicU32,
    watch: Mutex<Watch>,
}

#[derive(Default)]
struct Watch {
    digests: Digests,
    /// The latest file that had to be hidden.
    hidden: PathBuf,
    /// Runs see these as they are.
    live: BTreeMap<PathBuf, Known>,
    /// With copies: a run sees one of these as it is only if it opens the original.
    copied: BTreeMap<PathBuf, Known>,
    /// With an overlay: the folders in which a new file would show, and the names that are known in each.
    folders: Vec<(PathBuf, Option<Stamp>, BTreeSet<OsString>)>,
}

impl Sources {
    /// For a snapshot or a checkout, which nobody edits. `layout` says what is never copied.
    pub fn fixed(project: &Path, layout: Layout, toolchain: &[PathBuf]) -> Self {
        Self::unwatched(project, Inventory::of(project, layout, toolchain).layout)
    }

    fn unwatched(project: &Path, layout: Layout) -> Self {
        let (edition, watch) = Default::default();
        Self { project: project.to_owned(), frozen: None, layout, edition, watch }
    }

    /// Copies the project's files to `frozen`.
    pub fn freeze(
        project: &Path,
        layout: Layout,
        toolchain: &ToolchainInfo,
        frozen: PathBuf,
        view: &SourceAccess,
    ) -> Result<Self> {
        let Inventory { layout, mut own, disposable, built, folders, outside } =
            Inventory::of(project, layout, &toolchain.toolchain);
        own.retain(|path| !is_own_file(path));
        let (sources, mut watch) = (Self::unwatched(project, layout), Watch::default());
        let layout = &sources.layout;
        let is_excepted = |path: &Path| match view {
            SourceAccess::Overlay { except } => except.iter().any(|mount| path.starts_with(mount)),
            SourceAccess::Copies { can_watch_reads } => !can_watch_reads,
        };
        let is_frozen = |path: &Path| path.starts_with(project) && layout.node(path) == Some(&Node::File);
        let may_change =
            |path: &Path| layout.is_linked(path) && !toolchain.toolchain.iter().any(|folder| path.starts_with(folder));

        let mut binaries = Vec::new();
        for input in toolchain.inputs.iter().chain(&outside).filter(|input| !may_change(input)) {
            match input.is_dir() {
                true if kinds::has_packages(input) => drop(own.insert(input.clone())),
                true if !input.starts_with(project) && !project.starts_with(input) => {
                    own.extend(code_in(input, &[&layout.linked[..], &[project.to_owned()]].concat()))
                }
                false if input.is_file() => binaries.push(input.clone()),
                _ => {}
            }
        }
        // Before the copy, so that a change during it shows as one after it.
        let all = own.iter().chain(&built).chain(&binaries);
        let stamps: BTreeMap<_, _> = all.map(|path| (path, Stamp::at(path))).collect();
        copy_project(project, layout, &frozen).context("cannot copy the project to the temporary folder")?;

        let mut run_sandbox = MOST_HASHED_BYTES;
        for (path, stamp) in stamps {
            let size = path.metadata().map_or(0, |found| found.len());
            let digest = match is_frozen(path) {
                true => digest(&under(&frozen, path)),
                false => run_sandbox
                    .checked_sub(size)
                    .filter(|_| own.contains(path))
                    .and_then(|left| (run_sandbox = left, digest(path)).1),
            };
            if own.contains(path) || disposable.contains(path) {
                let key = [if disposable.contains(path) { DISPOSABLE } else { "" }, &name(project, path)].concat();
                watch.digests.extend(digest.or_else(|| digest_of_size_and_time(path)).map(|digest| (key, digest)));
            }
            if !is_frozen(path) || is_excepted(path) {
                watch.live.insert(path.clone(), Known { stamp, digest });
            } else if matches!(view, SourceAccess::Copies { .. }) {
                watch.copied.insert(path.clone(), Known { stamp, digest });
            }
        }
        if matches!(view, SourceAccess::Overlay { .. }) {
            let known = |folder: PathBuf| Some((layout.folders.get(&folder)?.keys().cloned().collect(), folder));
            watch.folders = folders
                .into_iter()
                .filter(|folder| !is_excepted(folder))
                .filter_map(known)
                .map(|(names, folder)| (folder, None, names))
                .collect();
        }
        Ok(Self { frozen: Some(frozen), watch: watch.into(), ..sources })
    }

    fn watch(&self) -> MutexGuard<'_, Watch> {
        self.watch.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn digests(&self) -> Digests {
        self.watch().digests.clone()
    }

    /// Also watches the code outside the project that the tests have turned out to import.
    pub fn add_imports(&self, paths: &[PathBuf]) {
        let left_out = [&self.layout.linked[..], std::slice::from_ref(&self.project)].concat();
        // A folder above the project may hold any number of other projects.
        let is_beside =
            |path: &&PathBuf| !self.project.starts_with(path) && !left_out.iter().any(|out| path.starts_with(out));
        let files = |path: &PathBuf| if path.is_dir() { code_in(path, &left_out) } else { vec![path.clone()] };
        self.add_files(paths.iter().filter(is_beside).filter(|_| self.frozen.is_some()).flat_map(files));
    }

    fn add_files(&self, files: impl Iterator<Item = PathBuf>) {
        let Watch { live, digests, .. } = &mut *self.watch();
        for file in files {
            let known =
                live.entry(file.clone()).or_insert_with(|| Known { stamp: Stamp::at(&file), digest: digest(&file) });
            digests.extend(known.digest.map(|digest| (name(&self.project, &file), digest)));
        }
    }

    /// A job from a snapshot or an older store has no digests.
    pub fn check_against(&self, earlier: &Digests) -> Result<(), Changed> {
        self.add_files(earlier.keys().map(PathBuf::from).filter(|path| path.is_absolute() && path.is_file()));
        digests::difference(earlier, &self.watch().digests).filter(|_| !earlier.is_empty()).map_or(Ok(()), Err)
    }

    /// For when new files come so often that no run ends without one.
    pub fn keeps_changing(&self) -> Changed {
        Changed::during_job(&name(&self.project, &self.watch().hidden))
    }

    pub fn edition(&self) -> u32 {
        self.edition.load(Ordering::SeqCst)
    }

    /// After each run. With copies, a later edition means that runs must have their reads checked.
    pub fn check(&self) -> Result<(), Changed> {
        let changed = |path: &Path| Changed::during_job(&name(&self.project, path));
        let watch = &mut *self.watch();
        if let Some(path) = watch.live.iter_mut().find_map(|(path, known)| (!known.still_holds(path)).then_some(path)) {
            return Err(changed(path));
        }
        let mut is_new_edition =
            self.edition() == 0 && watch.copied.iter_mut().any(|(path, known)| !known.still_holds(path));
        for (folder, known_stamp, names) in &mut watch.folders {
            let stamp = Stamp::at(folder);
            if stamp == *known_stamp {
                continue;
            }
            for added in names_in(folder)
                .difference(names)
                .map(|name| folder.join(name))
                .filter(|added| self.must_hide(added))
                .collect::<Vec<_>>()
            {
                let whiteout = under(self.frozen.as_deref().unwrap_or(&self.project), &added);
                mknod(&whiteout, SFlag::S_IFCHR, Mode::empty(), 0).map_err(|_| changed(&added))?;
                names.extend(added.file_name().map(ToOwned::to_owned));
                (is_new_edition, watch.hidden) = (true, added);
            }
            *known_stamp = stamp;
        }
        self.edition.fetch_add(is_new_edition.into(), Ordering::SeqCst);
        Ok(())
    }

    fn must_hide(&self, added: &Path) -> bool {
        let inside = added.strip_prefix(&self.project).unwrap_or(added);
        let is_plain =
            added.symlink_metadata().is_ok_and(|found| found.is_file() || found.is_dir() || found.is_symlink());
        let may_change = self.layout.linked.iter().any(|linked| linked.starts_with(added));
        is_plain && !(may_change || is_incidental(inside) || is_own_file(inside) || is_foreign(added))
    }

    /// A run has opened `path` in the real project. A compiled file stands for its source.
    pub fn check_read(&self, path: &Path) -> Result<(), Changed> {
        let watch = &mut *self.watch();
        let beside = path.parent().filter(|folder| folder.ends_with("__pycache__")).and_then(Path::parent);
        let source = beside
            .zip(path.file_prefix())
            .map_or(path.to_owned(), |(folder, stem)| folder.join(stem).with_extension("py"));
        match watch.copied.get_mut(&source).is_none_or(|known| known.still_holds(&source)) {
            true => Ok(()),
            false => Err(Changed::during_job(&name(&self.project, &source))),
        }
    }
}

fn copy_project(project: &Path, layout: &Layout, frozen: &Path) -> std::io::Result<()> {
    let folders: Vec<_> = layout.folders.iter().filter(|(folder, _)| folder.starts_with(project)).collect();
    // An ignored file, such as one of git's, can go at any time.
    let unless_gone = |real: &Path, copied: std::io::Result<()>| {
        copied.or_else(|error| if real.exists() { Err(error) } else { Ok(()) })
    };
    for (folder, entries) in &folders {
        fs::create_dir_all(under(frozen, folder))?;
        for (real, node) in entries.iter().map(|(name, node)| (folder.join(name), node)) {
            match node {
                Node::File => unless_gone(&real, copy_file(&real, &under(frozen, &real)))?,
                Node::Symlink(target) => symlink(target, under(frozen, &real))?,
                Node::Folder | Node::Original => {}
            }
        }
    }
    // Last, since a folder may be read-only.
    folders.iter().try_for_each(|(folder, _)| unless_gone(folder, create_like(folder, &under(frozen, folder))))
}
