//! The workspace of one process, from its making until it is cleared away.

use std::{
    ffi::OsString,
    fs,
    io::{self, PipeReader},
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError, atomic::Ordering},
};

use anyhow::Result;
use flakesift_core::{
    report::{Change, StateKind},
    run::Variation,
};

use super::{
    Outdated, Process, Sandbox, SandboxRequest,
    config::{Access, CacheCapture, Guard, HelperConfig, Inspection, Layer, Layers, Mounts, Namespaces, WatchedReads},
    copy::FileCopy,
    denials, passthrough,
};
use crate::{
    conditions::ConditionSetup,
    files::{remove_tree, under},
    sources::Reads,
    toolchain::Command,
};

/// Runs whose compiled files are kept: the listing, and a round for what only tests import.
const CAPTURES: usize = 2;
/// A run that reads more is taken to depend on everything.
const MOST_READS: usize = 100_000;

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The private files of one process. They are removed when it is dropped.
pub(crate) struct RunSandbox {
    sandbox: Arc<Sandbox>,
    request: SandboxRequest,
    /// The additions to the sandbox, and the edition of the sources, that it was made with.
    version: (u32, u32),
    layers: Vec<PathBuf>,
    /// For the overlays' upper layers.
    hidden: PathBuf,
    /// For a driver's files, and for a temporary folder if the real one has no overlay.
    visible: PathBuf,
    /// Where the process finds the project.
    folder: PathBuf,
    copy: Option<FileCopy>,
    capture: Option<PathBuf>,
    environment: Vec<(&'static str, OsString)>,
    /// It closes when nothing of the process is left.
    presence: Option<PipeReader>,
    /// What a traced process has opened. It is nothing unless that is all there.
    reads: Mutex<Option<Reads>>,
}

impl RunSandbox {
    pub(super) fn new(sandbox: Arc<Sandbox>, request: SandboxRequest) -> Result<Self> {
        // An earlier run may still be cleaning up what belongs to this slot.
        let leaving: Vec<_> = locked(&sandbox.leaving)
            .extract_if(.., |(slot, thread)| *slot == request.slot || thread.is_finished())
            .collect();
        leaving.into_iter().for_each(|(_, thread)| drop(thread.join()));
        let (number, private_places) =
            (sandbox.run_sandboxes.fetch_add(1, Ordering::Relaxed), sandbox.private_places());
        let (version, layers) = ((private_places.additions, sandbox.sources.edition()), private_places.layers.clone());
        drop(private_places);
        let mut run_sandbox = Self {
            version,
            layers,
            hidden: sandbox.scratch.hidden().join(number.to_string()),
            visible: sandbox.scratch.visible().join(number.to_string()),
            folder: sandbox.project.clone(),
            environment: vec![
                ("FLAKESIFT_SLOT", request.slot.to_string().into()),
                ("FLAKESIFT_RUN", request.run.to_string().into()),
            ],
            copy: None,
            capture: None,
            presence: None,
            reads: Mutex::default(),
            request,
            sandbox,
        };
        run_sandbox.furnish(number)?;
        Ok(run_sandbox)
    }

    fn has_overlay_on(&self, folder: &Path) -> bool {
        self.request.isolation.overlay && self.sandbox.is_overlaid(folder)
    }

    fn furnish(&mut self, number: u64) -> Result<()> {
        let sandbox = &self.sandbox.clone();
        fs::create_dir(&self.visible)?;
        if sandbox.offers().overlay {
            fs::create_dir(&self.hidden)?;
        }
        if self.has_overlay_on(&sandbox.project) {
            let mut warm = locked(&sandbox.warm);
            if self.request.loads_everything && sandbox.toolchain.cache_folder.is_some() && warm.claimed < CAPTURES {
                warm.claimed += 1;
                self.capture = Some(sandbox.scratch.hidden().join(format!("warm-{number}")));
            }
        } else {
            let kept = locked(&sandbox.copies).remove(&self.request.slot);
            let copy = self.copy.insert(kept.unwrap_or_else(|| FileCopy::new(self.visible.with_extension("copy"))));
            let layout = sandbox.layout(&mut sandbox.private_places());
            copy.restore(layout, sandbox.sources.frozen.as_deref())?;
            self.folder = under(&copy.root(), &sandbox.project);
            self.environment.extend(sandbox.home_folders.variables(&copy.root()));
            self.environment
                .extend(sandbox.toolchain.compiled_folder_variable.map(|name| (name, copy.compiled().into())));
        }
        if !self.has_overlay_on(&sandbox.temporary) {
            fs::create_dir(self.visible.join("t"))?;
            self.environment.push(("TMPDIR", self.visible.join("t").into()));
        }
        Ok(())
    }

    /// Where the process finds the project.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// A folder in which the process may write, and that goes with it.
    pub fn scratch(&self) -> &Path {
        &self.visible
    }

    /// Says whether a sandbox that was made now would be like this one.
    pub fn is_current(&self) -> bool {
        self.version == (self.sandbox.private_places().additions, self.sandbox.sources.edition())
    }

    /// Gives the path of a write that stays stopped. An error ends the run.
    pub async fn hear(&self, access: Access) -> Result<Option<String>> {
        let path = match access {
            Access::Read(path) => return Ok(self.sandbox.sources.check_read(path.as_ref()).map(|()| None)?),
            Access::Input { path, is_opened } => {
                let mut reads = locked(&self.reads);
                reads
                    .iter_mut()
                    .for_each(|reads| *reads.entry(self.real_path(path.as_ref())).or_default() |= is_opened);
                reads.take_if(|reads| reads.len() > MOST_READS);
                return Ok(None);
            }
            Access::StoppedWrite(path) => path,
        };
        if self.is_current() {
            let (sandbox, path) = (self.sandbox.clone(), path.clone());
            tokio::task::spawn_blocking(move || sandbox.cover(path.as_ref())).await?;
        }
        if self.is_current() { Ok(Some(path)) } else { Err(Outdated.into()) }
    }

    /// What a path in a copy stands for.
    fn real_path(&self, path: &Path) -> PathBuf {
        let roots = self.copy.iter().flat_map(|copy| [copy.compiled(), copy.root()]);
        roots.fold(path.to_owned(), |path, root| {
            path.strip_prefix(root).map_or(path.clone(), |own| Path::new("/").join(own))
        })
    }

    pub fn take_reads(&self) -> Option<Reads> {
        locked(&self.reads).take()
    }

    /// The stopped writes that `message` tells of, if the helper could not.
    pub fn stopped_in(&self, message: &str) -> Vec<Access> {
        if self.sandbox.support.methods.intercepts || !self.sandbox.is_guarded() {
            return Vec::new();
        }
        let writable = [self.writable(), self.layers.clone()].concat();
        let paths =
            denials::stopped_in(message, &self.folder, |path| writable.iter().any(|place| path.starts_with(place)));
        paths.iter().map(|path| Access::StoppedWrite(path.to_string_lossy().into_owned())).collect()
    }

    /// What the process may write to, besides its overlays.
    fn writable(&self) -> Vec<PathBuf> {
        let own = (!self.has_overlay_on(&self.sandbox.temporary)).then_some(&*self.visible);
        let own = own.into_iter().chain(self.copy.as_ref().map(FileCopy::folder));
        self.sandbox.shared.iter().cloned().chain(own.map(Path::to_owned)).collect()
    }

    fn guard(&self) -> Guard {
        let Sandbox { project, toolchain, sources, support, .. } = &*self.sandbox;
        let except = || [&toolchain.toolchain[..], &sources.layout.linked].concat();
        let watched_reads = sources.checks_reads().then(|| WatchedReads { folder: project.clone(), except: except() });
        let traces = locked(&self.reads).is_some();
        Guard { methods: support.methods, writable: self.writable(), project: project.clone(), watched_reads, traces }
    }

    pub fn start(
        &mut self,
        command: Command,
        variation: Option<&Variation>,
        setup: &ConditionSetup,
    ) -> Result<Process> {
        if variation == Some(&Variation::Traced) && self.sandbox.can_trace() {
            self.reads = Some(Reads::new()).into();
            // Node.js could otherwise open files by a way that the filter does not see.
            self.environment.push(("UV_USE_IO_URING", "0".into()));
        }
        let sandbox = &self.sandbox;
        let namespaces = sandbox.support.user.map(|user| Namespaces {
            user,
            pid: sandbox.support.pid,
            network: (self.request.isolation.private_network || setup.is_offline) && sandbox.support.network,
            mounts: sandbox.offers().overlay.then(|| self.mounts()),
        });
        let config = HelperConfig {
            folder: self.folder().to_owned(),
            before: sandbox.before_run.clone(),
            after: sandbox.after_run.clone(),
            stack_signal: command.stack_signal.map(|signal| signal as i32),
            is_driver: command.is_driver,
            namespaces,
            slot: self.request.slot,
            stress: setup.stress,
            inspection: match variation {
                Some(Variation::Inspected { restore, .. }) => Some(self.inspection(restore)),
                _ => None,
            },
            guard: self.guard(),
            is_probe: false,
        };
        let of_job = sandbox.variables.iter().map(|(name, value)| (name.as_str(), value.into()));
        let ours = of_job.chain(self.environment.iter().cloned()).chain([("PWD", self.folder().into())]);
        let ours = ours.chain(setup.variables().map(|(name, value)| (*name, value.into())));
        let environment = ours.map(|(name, value)| (name, Some(value))).chain(command.environment);
        let (process, presence) = Process::start(&config, &command.arguments, environment, &sandbox.scratch)?;
        self.presence = Some(presence);
        Ok(process)
    }

    fn inspection(&self, restore: &[Change]) -> Inspection {
        let Sandbox { project, outputs, home, temporary, toolchain, scratch, sources, .. } = &*self.sandbox;
        let (own_temporary, root) = (self.visible.join("t"), self.copy.as_ref().map(FileCopy::root));
        let copy = root.clone().map(|root| (root, sources.frozen.iter().cloned().chain(["/".into()]).collect()));
        let folders = copy.into_iter().chain(own_temporary.is_dir().then(|| (own_temporary.clone(), Vec::new())));
        let mut names = vec![(self.folder.clone(), PathBuf::new()), (own_temporary.clone(), temporary.clone())];
        let own_home = root.as_ref().zip(home.as_ref()).map(|(root, home)| under(root, home));
        names.extend(own_home.into_iter().chain(home.clone()).map(|home| (home, "~".into())));
        names.extend(root.map(|root| (root, "/".into())));
        names.sort_by_key(|(folder, _)| std::cmp::Reverse(folder.iter().count()));
        let outputs = outputs.iter().filter_map(|path| Some(self.folder.join(path.strip_prefix(project).ok()?)));
        let files = restore.iter().filter(|change| change.kind == StateKind::File);
        Inspection {
            folders: folders.map(|(merged, lowers)| Layers { upper: merged.clone(), merged, lowers }).collect(),
            names,
            ours: outputs.chain([scratch.root().to_owned()]).collect(),
            litter: toolchain.litter.iter().chain(&toolchain.cache_folder).map(|&start| start.to_owned()).collect(),
            restore: files.map(|change| change.name.clone()).collect(),
        }
    }

    /// A copy has all the overlays behind it, since its links and any absolute path lead out of it.
    fn mounts(&self) -> Mounts {
        let sandbox = &self.sandbox;
        let warm = locked(&sandbox.warm).ready.clone();
        let layer = |(number, path): (usize, &PathBuf)| {
            let compiled = warm.iter().rev().map(|capture| capture.join(number.to_string()));
            let frozen =
                sandbox.sources.frozen.iter().filter(|_| *path == sandbox.project).map(|frozen| under(frozen, path));
            // One lower layer cannot be inside another.
            let covers = compiled.chain(frozen).filter(|cover| !cover.starts_with(path) && cover.is_dir());
            Layer { path: path.clone(), number, covers: covers.collect() }
        };
        let mut layers: Vec<_> = self.layers.iter().enumerate().map(layer).collect();
        layers.sort_by(|one, other| one.path.cmp(&other.path));
        let passed = [passthrough::live_paths(&self.layers, &sandbox.known_sockets), self.writable()].concat();
        Mounts {
            layers,
            uppers: self.hidden.clone(),
            in_memory: sandbox.support.in_memory,
            passed,
            writable: self.writable(),
            hidden: sandbox.scratch.hidden(),
            capture: self
                .capture
                .clone()
                .zip(sandbox.toolchain.cache_folder)
                .map(|(into, name)| CacheCapture { into, cache_folder: name.to_owned() }),
            probing: false,
        }
    }

    /// Waits until nothing of the process is left, and removes what it wrote.
    pub async fn clear(mut self, process: Process) {
        process.finish().await;
        let tidy = move || {
            let compiled = self.copy.as_ref().map(|copy| under(&copy.compiled(), &self.visible));
            let folders = [&mut self.hidden, &mut self.visible].map(std::mem::take);
            folders.iter().chain(&compiled).for_each(|folder| remove_tree(folder));
            // A run that was cut short has compiled too little.
            if self.is_current() {
                locked(&self.sandbox.warm).ready.extend(self.capture.take());
            }
            locked(&self.sandbox.copies).extend(self.copy.take().map(|copy| (self.request.slot, copy)));
        };
        tokio::task::spawn_blocking(tidy).await.ok();
    }
}

/// The process of a run that was given up has yet to end, and its `--after-run` command needs the files.
impl Drop for RunSandbox {
    fn drop(&mut self) {
        locked(&self.sandbox.warm).claimed -= usize::from(self.capture.is_some());
        if !self.hidden.as_os_str().is_empty() {
            let (presence, copy) = (self.presence.take(), self.copy.as_ref().map(|copy| copy.folder().to_owned()));
            let folders =
                [self.hidden.clone(), self.visible.clone()].into_iter().chain(copy).chain(self.capture.take());
            let thread = std::thread::spawn(move || {
                presence.map(|mut presence| io::copy(&mut presence, &mut io::sink()));
                folders.for_each(|folder| remove_tree(&folder));
            });
            locked(&self.sandbox.leaving).push((self.request.slot, thread));
        }
    }
}
