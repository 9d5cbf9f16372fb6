//! Keeps a job to the version of the code that it began with.
//!
//! The project's files are copied once, and runs see that frozen tree in their place. What runs still see as it is,
//! such as a large file, a test binary or the installed packages, is checked after each run. Data that git
//! ignores often changes for reasons of its own, so that matters only when a run reads it.

mod digests;
mod inputs;
mod inventory;
mod kinds;
mod mentions;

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
    inventory::{Inventory, code_in, entries_in, listed},
    kinds::{is_foreign, is_incidental, is_source},
};
use crate::{
    files::{Stamp, copy_file, create_like, under},
    layout::{Layout, Node},
    toolchain::ToolchainInfo,
};

pub(crate) use self::{
    digests::Digests,
    inputs::{InputDigests, Reads},
};

/// Of the files that are too large to freeze.
const MOST_HASHED_BYTES: u64 = 256 << 20;
/// With more ignored files to look at after each run, it costs less to check what runs read.
const MOST_POLLED: usize = 2000;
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

/// The project's sources before its build.
pub(crate) struct Unbuilt(Vec<(PathBuf, Known)>);

impl Unbuilt {
    pub fn of(project: &Path, left_out: &[PathBuf]) -> Self {
        let known = |path: PathBuf| (path.clone(), Known { stamp: Stamp::at(&path), digest: digest(&path) });
        Self(listed(project, left_out).map(|(path, _)| path).filter(|path| is_source(path)).map(known).collect())
    }

    /// Otherwise the build could be of one version and the frozen files of another.
    pub fn check(mut self, project: &Path) -> Result<(), Changed> {
        let Some(path) = self.0.iter_mut().find_map(|(path, known)| (!known.still_holds(path)).then_some(path)) else {
            return Ok(());
        };
        Err(Changed(format!(
            "{} changed each time that the tests were built. If the build writes it, have git ignore it. Otherwise start \
             the job again",
            name(project, path)
        )))
    }
}

fn name(project: &Path, path: &Path) -> String {
    path.strip_prefix(project).unwrap_or(path).to_string_lossy().into_owned()
}

/// The file that a compiled one of Python was made from. Any other is its own.
fn source_of(path: &Path) -> PathBuf {
    let is_compiled = path.extension().is_some_and(|ending| ending == "pyc") && path.file_prefix() != path.file_stem();
    let folder = path.parent().filter(|_| is_compiled);
    let folder = folder.and_then(|folder| if folder.ends_with("__pycache__") { folder.parent() } else { Some(folder) });
    folder.zip(path.file_prefix()).map_or(path.to_owned(), |(folder, stem)| folder.join(stem).with_extension("py"))
}

/// How runs see the frozen tree.
pub(crate) struct SourceAccess {
    /// With an overlay it is a layer over the project, except in these mounts. Otherwise runs have copies, beside
    /// which an absolute path still leads to the real project.
    pub overlay_except: Option<Vec<PathBuf>>,
    pub can_watch_reads: bool,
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
    /// A change to one of these matters only to a run that opens the original.
    if_read: BTreeMap<PathBuf, Known>,
    /// So does a change in these trees that is later than `began`.
    ignored: Vec<PathBuf>,
    began: Option<Stamp>,
    checks_reads: bool,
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
        access: &SourceAccess,
    ) -> Result<Self> {
        let Inventory { layout, mut own, disposable, built, ignored, folders, outside } =
            Inventory::of(project, layout, &toolchain.toolchain);
        own.retain(|path| !is_own_file(path));
        let (sources, mut watch) = (Self::unwatched(project, layout), Watch::default());
        let layout = &sources.layout;
        let has_copies = access.overlay_except.is_none();
        let is_excepted = |path: &Path| match &access.overlay_except {
            Some(mounts) => mounts.iter().any(|mount| path.starts_with(mount)),
            None => !access.can_watch_reads,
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
        // The stamps are taken before the copy, so that a change during it shows as one after it.
        fs::create_dir_all(&frozen)?;
        watch.began = Stamp::at(&frozen);
        let stamped = |path: &PathBuf| (path.clone(), Stamp::at(path));
        let stamps: BTreeMap<_, _> = own.iter().chain(&built).chain(&binaries).map(stamped).collect();
        let left_out = [&layout.linked[..], &toolchain.toolchain].concat();
        let data = ignored.iter().flat_map(|top| entries_in(top, &left_out));
        let data =
            data.filter(|path| !stamps.contains_key(path) && (has_copies || !is_frozen(path) || is_excepted(path)));
        for path in data.take(MOST_POLLED + 1) {
            let known = Known { stamp: Stamp::at(&path), digest: None };
            if access.can_watch_reads {
                watch.if_read.insert(path, known);
            } else if disposable.contains(&path) {
                watch.live.insert(path, known);
            }
        }
        (watch.checks_reads, watch.ignored) = (watch.if_read.len() > MOST_POLLED, ignored);
        copy_project(project, layout, &frozen).context("cannot copy the project to the temporary folder")?;

        let (mut room, mut digests) = (MOST_HASHED_BYTES, BTreeMap::new());
        for path in stamps.keys().chain(&disposable).collect::<BTreeSet<_>>() {
            let size = path.metadata().map_or(0, |found| found.len());
            if is_frozen(path) {
                digests.insert(path, digest(&under(&frozen, path)));
            } else if own.contains(path) && size <= room {
                room -= size;
                digests.insert(path, digest(path));
            }
        }
        let digest_at = |path: &PathBuf| digests.get(path).copied().flatten();
        for path in own.union(&disposable) {
            let key = [if disposable.contains(path) { DISPOSABLE } else { "" }, &name(project, path)].concat();
            watch.digests.extend(digest_at(path).or_else(|| digest_of_size_and_time(path)).map(|digest| (key, digest)));
        }
        for (path, stamp) in &stamps {
            let known = Known { stamp: stamp.clone(), digest: digest_at(path) };
            if !is_frozen(path) || is_excepted(path) {
                watch.live.insert(path.clone(), known);
            } else if has_copies {
                watch.if_read.insert(path.clone(), known);
            }
        }
        if !has_copies {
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

    /// As [`Self::digests`], also for a project that nobody edits.
    fn versions(&self, toolchain: &ToolchainInfo) -> Digests {
        if self.frozen.is_some() {
            return self.digests();
        }
        let files =
            listed(&self.project, &[&self.layout.linked[..], &toolchain.toolchain].concat()).map(|(path, _)| path);
        let packages = toolchain.inputs.iter().filter(|input| kinds::has_packages(input)).cloned();
        let all = files.filter(|path| path.is_file() && !is_own_file(path)).chain(packages);
        all.filter_map(|path| Some((name(&self.project, &path), digest(&path)?))).collect()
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

    /// Whether a file has changed, or may have, that runs must not open.
    pub fn checks_reads(&self) -> bool {
        self.watch().checks_reads
    }

    /// After each run. An error ends the job, and a new edition has the runs that are going made again.
    pub fn check(&self) -> Result<(), Changed> {
        let changed = |path: &Path| Changed::during_job(&name(&self.project, path));
        let watch = &mut *self.watch();
        if let Some(path) = watch.live.iter_mut().find_map(|(path, known)| (!known.still_holds(path)).then_some(path)) {
            return Err(changed(path));
        }
        let mut is_new_edition =
            !watch.checks_reads && watch.if_read.iter_mut().any(|(path, known)| !known.still_holds(path));
        watch.checks_reads |= is_new_edition;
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
        let source = source_of(path);
        let is_ignored = watch
            .ignored
            .iter()
            .find(|top| path.starts_with(top))
            .is_some_and(|top| !path.ancestors().take_while(|folder| folder.starts_with(top)).any(is_foreign));
        let is_hidden = self.layout.node(path) == Some(&Node::File);
        let has_changed = match watch.if_read.get_mut(&source) {
            // Frameworks search folders that no test uses.
            _ if path.is_dir() => false,
            Some(known) => !known.still_holds(&source),
            None => {
                is_ignored
                    && !is_hidden
                    && Stamp::at(path).zip(watch.began.as_ref()).is_some_and(|(now, began)| now.is_after(began))
            }
        };
        if has_changed { Err(Changed::during_job(&name(&self.project, &source))) } else { Ok(()) }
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
