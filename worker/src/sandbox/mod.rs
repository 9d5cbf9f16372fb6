//! Gives each run a pristine workspace, and leaves no process of it behind.
//!
//! On Linux that is an overlay on the project, the temporary folder and the home folder, in namespaces of the run's
//! own. Where those are not allowed, each slot works in a copy that is restored between runs. Either way a write to any
//! other place is stopped, and that place is made private too if it can be.

mod changes;
mod config;
mod copy;
mod denials;
mod detector;
mod guard;
pub mod helper;
mod home;
#[cfg(target_os = "linux")]
mod namespaces;
mod passthrough;
mod private_places;
mod probe;
mod process;
mod run_sandbox;
mod scratch;
mod stress;
mod trial;
mod unconfined;
mod undo;

use std::{
    collections::{BTreeMap, HashMap},
    fs,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, atomic::AtomicU64},
    thread::JoinHandle,
};

use anyhow::{Context, Result, bail, ensure};
use flakesift_core::run::Isolation;
use flakesift_proto::v1::{self, Execution};

use self::{copy::FileCopy, detector::ChangeDetector, home::Home, private_places::PrivatePlaces, probe::Support};
use crate::layout::Layout;
use crate::{
    sources::{SourceAccess, Sources},
    toolchain::{ToolchainInfo, Variables},
};

pub(crate) use self::{
    config::Undo,
    private_places::Outdated,
    process::{Process, own_executable},
    run_sandbox::RunSandbox,
    scratch::Scratch,
    unconfined::{run_setup, run_unconfined},
};

/// Which run, and how it is to be isolated.
#[derive(Clone, Copy)]
pub(crate) struct SandboxRequest {
    pub slot: u32,
    pub run: u64,
    pub isolation: Isolation,
    pub loads_everything: bool,
}

/// One job's isolation on this machine. A [`SandboxRequest`] goes in, and a pristine workspace for one process comes
/// out.
pub(crate) struct Sandbox {
    project: PathBuf,
    home: Option<PathBuf>,
    temporary: PathBuf,
    home_folders: Home,
    /// What runs write to as it really is.
    shared: Vec<PathBuf>,
    /// The job's store and its report files.
    outputs: Vec<PathBuf>,
    pub sources: Sources,
    before_run: String,
    after_run: String,
    variables: BTreeMap<String, String>,
    toolchain: ToolchainInfo,
    support: Support,
    /// Sockets that no table lists, because their server is in another network namespace.
    known_sockets: Vec<PathBuf>,
    warm: Mutex<CachedLayers>,
    private_places: Mutex<PrivatePlaces>,
    detector: Option<ChangeDetector>,
    copies: Mutex<HashMap<u32, FileCopy>>,
    /// By slot: what waits for the processes of runs that were given up, and then removes their files.
    leaving: Mutex<Vec<(u32, JoinHandle<()>)>>,
    run_sandboxes: AtomicU64,
    scratch: Scratch,
}

/// Compiled files from earlier runs, as extra lower layers.
#[derive(Default)]
struct CachedLayers {
    /// By runs that are going or have ended well.
    claimed: usize,
    ready: Vec<PathBuf>,
}

/// The paths that may change during a job: those that are shared, and its command's own outputs.
pub(crate) fn changing_paths(execution: &Execution, project: &Path) -> Vec<PathBuf> {
    let paths = execution.shared_paths.iter().chain(&execution.outputs).map(|path| project.join(path));
    let paths = paths.filter_map(|path| guard::resolve::resolve(&path, true, "/proc/self".as_ref()));
    // The project is private even in a folder that is shared.
    paths.filter(|path| !project.starts_with(path)).collect()
}

/// Whether the project is a snapshot or a checkout, which nobody edits.
pub(crate) fn is_fixed(execution: &Execution) -> bool {
    execution.snapshot.is_some() || !execution.work_tree.is_empty()
}

impl Sandbox {
    pub fn probe(execution: &Execution, project: &Path, scratch: Scratch, toolchain: ToolchainInfo) -> Result<Self> {
        let folder =
            |path: PathBuf| fs::canonicalize(path).ok().filter(|path| path.is_dir() && path.parent().is_some());
        let variables = Variables::of(execution);
        let home = variables.get("HOME").map(PathBuf::from).and_then(folder);
        let temporary = fs::canonicalize(std::env::temp_dir())?;
        let mut temporaries: Vec<_> = ["/tmp", "/var/tmp"].map(PathBuf::from).into_iter().filter_map(folder).collect();
        temporaries.push(temporary.clone());
        let mut wanted: Vec<_> = temporaries.iter().chain(&home).chain(&toolchain.toolchain).cloned().collect();
        wanted.retain(|path| !path.starts_with(project));
        wanted.push(project.to_owned());
        wanted.sort();
        wanted.dedup();

        let support = probe::probe((execution.sandbox() != v1::Sandbox::Off).then_some(&wanted), project, &scratch);
        if let Some(reason) = &support.no_overlay {
            ensure!(
                execution.sandbox() != v1::Sandbox::On,
                "--sandbox on needs user namespaces and overlays, and {reason}. Use --sandbox auto to work in copies instead"
            );
        }
        let share = |path: &String| {
            fs::canonicalize(project.join(path))
                .with_context(|| format!("cannot share {path}. Create it first, or leave out its --share"))
        };
        let mut caches = toolchain.caches.clone();
        if support.no_overlay.is_some() {
            caches.extend(home::build_caches(home.as_deref(), |name| variables.get(name)));
        }
        let shared: Vec<_> =
            execution.shared_paths.iter().map(share).chain(caches.iter().cloned().map(Ok)).collect::<Result<_>>()?;
        let changing = [changing_paths(execution, project), caches.clone(), vec![scratch.root().to_owned()]].concat();
        let sources = Self::sources(execution, project, &changing, &toolchain, &support, &scratch)?;
        let detector = (support.no_overlay.is_some() && support.methods == Default::default()).then(|| {
            let places = [(Some(project), 8), (project.parent(), 3), (home.as_deref(), 4)];
            let places = places.into_iter().filter_map(|(place, depth)| Some((place?.to_owned(), depth)));
            let tools = home.iter().flat_map(|home| home::TOOLS.map(|tool| (home.join(tool), 12)));
            ChangeDetector::new(
                places.chain(tools).chain(temporaries.into_iter().map(|place| (place, 2))).collect(),
                [&changing[..], &shared].concat(),
            )
        });
        Ok(Self {
            project: project.to_owned(),
            known_sockets: passthrough::sockets_near_the_top_of(&temporary),
            home_folders: Home::new(home.as_deref(), &shared, |name| variables.get(name)),
            home,
            temporary,
            shared,
            sources,
            outputs: execution.outputs.iter().map(|path| project.join(path)).collect(),
            before_run: execution.before_run.clone(),
            after_run: execution.after_run.clone(),
            variables: execution.env.clone(),
            toolchain,
            warm: Mutex::default(),
            private_places: PrivatePlaces::new(support.layers.clone()).into(),
            support,
            detector,
            copies: Mutex::default(),
            leaving: Mutex::default(),
            run_sandboxes: AtomicU64::new(0),
            scratch,
        })
    }

    fn sources(
        execution: &Execution,
        project: &Path,
        changing: &[PathBuf],
        toolchain: &ToolchainInfo,
        support: &Support,
        scratch: &Scratch,
    ) -> Result<Sources> {
        let layout = Layout { linked: changing.to_vec(), cache_folder: toolchain.cache_folder, ..Layout::default() };
        if is_fixed(execution) {
            return Ok(Sources::fixed(project, layout, &toolchain.toolchain));
        }
        // One layer cannot be inside another.
        let overlay_except = support.no_overlay.is_none().then(|| match scratch.root().starts_with(project) {
            true => vec![project.to_owned()],
            false => passthrough::live_paths(&[project.to_owned()], &[]),
        });
        let access = SourceAccess { overlay_except, can_watch_reads: support.methods.intercepts };
        Sources::freeze(project, layout, toolchain, scratch.hidden().join("frozen"), &access)
    }

    fn is_guarded(&self) -> bool {
        self.detector.is_none()
    }

    /// After each run. An error ends the job.
    pub fn check_files(&self) -> Result<()> {
        if let Some(file) = self.detector.as_ref().and_then(ChangeDetector::changed_file) {
            bail!(
                "{} changed during a run, and this machine has no way to stop a test from writing there. Allow user \
                 namespaces or Landlock, or give its folder to --share if it may change",
                file.display()
            );
        }
        Ok(self.sources.check()?)
    }

    pub fn can_trace(&self) -> bool {
        self.support.methods.intercepts
    }

    pub fn offers(&self) -> Isolation {
        Isolation { overlay: self.support.no_overlay.is_none(), private_network: self.support.network }
    }

    /// Whether a run can be undone while its sandbox lives on, which a fork server needs.
    pub fn can_undo(&self) -> bool {
        let covers_everything =
            self.home.iter().chain([&self.temporary, &self.project]).all(|folder| self.is_overlaid(folder));
        covers_everything && self.support.pid && self.before_run.is_empty() && self.after_run.is_empty()
    }

    /// What the user should know of this machine's sandbox.
    pub fn notes(&self) -> Vec<String> {
        let others = match self.is_guarded() {
            true => "Writes to other places are stopped.",
            false => "Nothing here can stop a write to another place, so the first runs are checked for one.",
        };
        let note = |reason| {
            format!("Each slot works in a copy of the project and the home folder, because {reason}. {others}")
        };
        self.support.no_overlay.iter().map(note).collect()
    }

    fn is_overlaid(&self, folder: &Path) -> bool {
        self.support.layers.iter().any(|layer| layer == folder)
            || (folder.starts_with(&self.project) && self.offers().overlay)
    }

    /// Makes a pristine workspace.
    pub async fn prepare(self: Arc<Self>, request: SandboxRequest) -> Result<RunSandbox> {
        tokio::task::spawn_blocking(move || RunSandbox::new(self, request)).await?
    }
}
