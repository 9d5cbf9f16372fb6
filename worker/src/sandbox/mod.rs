//! Gives each run a pristine workspace, and leaves no process of it behind.
//!
//! On Linux that is an overlay on the project, the temporary folder and the home folder, in namespaces of the run's
//! own. Where those are not allowed, each slot works in a copy that is restored between runs.

mod blueprint;
mod changes;
mod copy;
pub mod helper;
#[cfg(target_os = "linux")]
mod namespaces;
mod passthrough;
mod probe;
mod process;
mod room;
mod scratch;
mod strain;
mod trial;
mod unconfined;
mod undo;

use std::{
    collections::{BTreeMap, HashMap},
    fs,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, atomic::AtomicU64},
};

use anyhow::{Context, Result, ensure};
use flakesift_core::run::Isolation;
use flakesift_proto::v1::{self, Execution};

pub(crate) use self::{
    blueprint::{Exit, Strain, Undo},
    copy::Unavailable,
    process::{Process, own_executable},
    room::Room,
    scratch::{Scratch, remove_tree},
    unconfined::{run_setup, run_unconfined},
};
use self::{copy::ProjectCopy, probe::Support};
use crate::runners::Habits;

/// Which run, and how it is to be isolated.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    pub slot: u32,
    pub run: u64,
    pub isolation: Isolation,
    pub loads_everything: bool,
}

pub(crate) struct Sandbox {
    project: PathBuf,
    home: Option<PathBuf>,
    temporary: PathBuf,
    shared: Vec<PathBuf>,
    before_run: String,
    after_run: String,
    variables: BTreeMap<String, String>,
    habits: Habits,
    support: Support,
    /// Sockets that no table lists, because their server is in another network namespace.
    known_sockets: Vec<PathBuf>,
    warm: Mutex<Warm>,
    copies: Mutex<HashMap<u32, ProjectCopy>>,
    rooms: AtomicU64,
    scratch: Scratch,
}

/// Compiled files from earlier runs, as extra lower layers.
#[derive(Default)]
struct Warm {
    claimed: usize,
    ready: Vec<PathBuf>,
}

impl Sandbox {
    pub fn probe(execution: &Execution, project: &Path, scratch: Scratch, habits: Habits) -> Result<Self> {
        let folder =
            |path: PathBuf| fs::canonicalize(path).ok().filter(|path| path.is_dir() && path.parent().is_some());
        let home = std::env::var_os("HOME").map(PathBuf::from).and_then(folder);
        let temporary = fs::canonicalize(std::env::temp_dir())?;
        let mut wanted: Vec<PathBuf> = ["/tmp", "/var/tmp"].map(PathBuf::from).into_iter().filter_map(folder).collect();
        wanted.extend(home.iter().chain([&temporary]).chain(&habits.toolchain).cloned());
        wanted.retain(|path| !path.starts_with(project));
        wanted.push(project.to_owned());
        wanted.sort();
        wanted.dedup();

        let support = match execution.sandbox() {
            v1::Sandbox::Off => Support::none("--sandbox is off".into()),
            _ => probe::probe(&wanted, project, &scratch)?,
        };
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
        Ok(Self {
            project: project.to_owned(),
            known_sockets: passthrough::sockets_near_the_top_of(&temporary),
            home,
            temporary,
            shared: execution
                .shared_paths
                .iter()
                .map(share)
                .chain(habits.caches.iter().cloned().map(Ok))
                .collect::<Result<_>>()?,
            before_run: execution.before_run.clone(),
            after_run: execution.after_run.clone(),
            variables: execution.env.clone(),
            habits,
            support,
            warm: Mutex::default(),
            copies: Mutex::default(),
            rooms: AtomicU64::new(0),
            scratch,
        })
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

    /// What this machine leaves uncovered.
    pub fn notes(&self) -> Vec<String> {
        const HOME: &str = "inside existing folders of the home folder";
        const TEMPORARY: &str = "to fixed paths in the temporary folder";
        let mut notes = Vec::new();
        if let Some(reason) = &self.support.no_overlay {
            notes.push(format!(
                "Each slot works in a copy of the project, because {reason}. Not undone between runs: writes \
                 {TEMPORARY}, {HOME}, and to the project by its absolute path."
            ));
        } else {
            let uncovered = [(self.home.as_ref(), HOME), (Some(&self.temporary), TEMPORARY)].into_iter();
            for (folder, what) in
                uncovered.filter_map(|(folder, what)| Some((folder.filter(|folder| !self.is_overlaid(folder))?, what)))
            {
                notes.push(format!(
                    "{} cannot have an overlay here. Not undone between runs: writes {what}.",
                    folder.display()
                ));
            }
        }
        notes
    }

    fn is_overlaid(&self, folder: &Path) -> bool {
        self.support.layers.iter().any(|layer| layer == folder)
            || (folder.starts_with(&self.project) && self.offers().overlay)
    }

    /// Makes a pristine workspace.
    pub async fn prepare(self: Arc<Self>, place: Place) -> Result<Room> {
        tokio::task::spawn_blocking(move || Room::new(self, place)).await?
    }
}
