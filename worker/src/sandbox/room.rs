//! The workspace of one process, from its making until it is cleared away.

use std::{
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
    sync::{Arc, PoisonError, atomic::Ordering},
};

use anyhow::Result;
use flakesift_core::{
    report::{Change, StateKind},
    run::Twist,
};

use super::{
    Place, Process, Sandbox,
    blueprint::{Blueprint, Harvest, Inspection, Layer, Layers, Mounts, Namespaces},
    copy::{self, ProjectCopy},
    passthrough, remove_tree,
};
use crate::{conditions::Arrangement, runners::Command};

/// Runs whose compiled files are kept: the listing, and a round for what only tests import.
const HARVESTS: usize = 2;

pub(crate) struct Room {
    sandbox: Arc<Sandbox>,
    place: Place,
    overlay: bool,
    /// For the overlays' upper layers.
    hidden: PathBuf,
    /// For stand-ins of the folders that have no overlay.
    visible: PathBuf,
    copy: Option<ProjectCopy>,
    harvest: Option<PathBuf>,
    environment: Vec<(&'static str, OsString)>,
}

impl Room {
    pub(super) fn new(sandbox: Arc<Sandbox>, place: Place) -> Result<Self> {
        let number = sandbox.rooms.fetch_add(1, Ordering::Relaxed);
        let mut room = Self {
            hidden: sandbox.scratch.hidden().join(number.to_string()),
            visible: sandbox.scratch.visible().join(number.to_string()),
            overlay: place.isolation.overlay && sandbox.offers().overlay,
            environment: vec![
                ("FLAKESIFT_SLOT", place.slot.to_string().into()),
                ("FLAKESIFT_RUN", place.run.to_string().into()),
            ],
            copy: None,
            harvest: None,
            place,
            sandbox,
        };
        room.furnish()?;
        Ok(room)
    }

    fn furnish(&mut self) -> Result<()> {
        let sandbox = &self.sandbox;
        if sandbox.offers().overlay {
            fs::create_dir(&self.hidden)?;
        }
        if self.overlay {
            let mut warm = sandbox.warm.lock().unwrap_or_else(PoisonError::into_inner);
            if self.place.loads_everything && sandbox.habits.cache_folder.is_some() && warm.claimed < HARVESTS {
                warm.claimed += 1;
                self.harvest = Some(sandbox.scratch.hidden().join(format!("warm-{}", warm.claimed)));
            }
        } else {
            let kept = sandbox.copies.lock().unwrap_or_else(PoisonError::into_inner).remove(&self.place.slot);
            let mut linked = [&sandbox.shared[..], &sandbox.habits.toolchain].concat();
            linked.push(sandbox.scratch.root().to_owned());
            let mut copy = match kept {
                Some(copy) => copy,
                None => ProjectCopy::create(
                    &sandbox.project,
                    &self.visible.with_extension("copy"),
                    linked,
                    sandbox.habits.cache_folder,
                )?,
            };
            copy.restore()?;
            self.copy = Some(copy);
        }
        if !(self.overlay && sandbox.is_overlaid(&sandbox.temporary)) {
            let temporary = self.visible.join("t");
            fs::create_dir_all(&temporary)?;
            self.environment.push(("TMPDIR", temporary.into()));
        }
        if let Some(home) = sandbox.home.as_ref().filter(|home| !(self.overlay && sandbox.is_overlaid(home))) {
            let stand_in = self.visible.join("home");
            copy::make_stand_in(home, &stand_in, &sandbox.shared)?;
            self.environment.push(("HOME", stand_in.into()));
        }
        Ok(())
    }

    /// Where the process finds the project.
    pub fn folder(&self) -> &Path {
        self.copy.as_ref().map_or(&self.sandbox.project, ProjectCopy::folder)
    }

    pub fn start(&self, command: Command, twist: Option<&Twist>, arrangement: &Arrangement) -> Result<Process> {
        let sandbox = &self.sandbox;
        let namespaces = sandbox.support.user.map(|user| Namespaces {
            user,
            pid: sandbox.support.pid,
            network: (self.place.isolation.private_network || arrangement.is_offline) && sandbox.support.network,
            mounts: sandbox.offers().overlay.then(|| self.mounts()),
        });
        let blueprint = Blueprint {
            folder: self.folder().to_owned(),
            before: sandbox.before_run.clone(),
            after: sandbox.after_run.clone(),
            stack_signal: command.stack_signal.map(|signal| signal as i32),
            is_driver: command.is_driver,
            namespaces,
            slot: self.place.slot,
            strain: arrangement.strain,
            inspection: match twist {
                Some(Twist::Inspected { restore, .. }) => Some(self.inspection(restore)),
                _ => None,
            },
        };
        let of_job = sandbox.variables.iter().map(|(name, value)| (name.as_str(), value.into()));
        let ours = of_job.chain(self.environment.iter().cloned()).chain([("PWD", self.folder().into())]);
        let ours = ours.chain(arrangement.variables().map(|(name, value)| (*name, value.into())));
        let environment = ours.map(|(name, value)| (name, Some(value))).chain(command.environment);
        Process::start(&blueprint, &command.arguments, environment, &sandbox.scratch)
    }

    fn inspection(&self, restore: &[Change]) -> Inspection {
        let Sandbox { project, home, temporary, habits, scratch, .. } = &*self.sandbox;
        let (own_temporary, own_home) = (self.visible.join("t"), self.visible.join("home"));
        let copy = self.copy.as_ref().map(|copy| (copy.folder().to_owned(), vec![project.clone()]));
        let stand_ins = [&own_temporary, &own_home].into_iter().filter(|folder| folder.is_dir());
        let folders = copy.into_iter().chain(stand_ins.map(|folder| (folder.clone(), Vec::new())));
        let mut names = vec![(self.folder().to_owned(), PathBuf::new()), (own_temporary.clone(), temporary.clone())];
        names.extend(home.iter().chain([&own_home]).map(|home| (home.clone(), "~".into())));
        let files = restore.iter().filter(|change| change.kind == StateKind::File);
        Inspection {
            folders: folders.map(|(merged, lowers)| Layers { upper: merged.clone(), merged, lowers }).collect(),
            names,
            scratch: scratch.root().to_owned(),
            litter: habits.litter.iter().chain(&habits.cache_folder).map(|&start| start.to_owned()).collect(),
            restore: files.map(|change| change.name.clone()).collect(),
        }
    }

    fn mounts(&self) -> Mounts {
        let sandbox = &self.sandbox;
        let mut warm = sandbox.warm.lock().unwrap_or_else(PoisonError::into_inner).ready.clone();
        warm.retain(|_| self.overlay);
        let layer = |(number, path): (usize, &PathBuf)| {
            // One lower layer cannot be inside another.
            let usable = warm
                .iter()
                .rev()
                .map(|harvest| harvest.join(number.to_string()))
                .filter(|layer| !layer.starts_with(path));
            Layer { path: path.clone(), warm: usable.filter(|layer| layer.is_dir()).collect() }
        };
        // Beside a copy, the project itself is still covered: compiled tests know it by its absolute path.
        let layers = if self.overlay { &sandbox.support.layers } else { std::slice::from_ref(&sandbox.project) };
        let mut passed = passthrough::live_paths(layers, &sandbox.known_sockets);
        passed.extend(sandbox.shared.iter().cloned());
        Mounts {
            layers: layers.iter().enumerate().map(layer).collect(),
            uppers: self.hidden.clone(),
            in_memory: sandbox.support.in_memory,
            passed,
            hidden: sandbox.scratch.hidden(),
            harvest: self
                .harvest
                .clone()
                .zip(sandbox.habits.cache_folder)
                .map(|(into, name)| Harvest { into, cache_folder: name.to_owned() }),
            probing: false,
        }
    }

    /// Waits until nothing of the process is left, and removes what it wrote.
    pub async fn clear(mut self, process: Process) {
        process.finish().await;
        let tidy = move || {
            [&mut self.hidden, &mut self.visible].into_iter().for_each(|folder| remove_tree(&std::mem::take(folder)));
            let (sandbox, copy) = (&self.sandbox, self.copy.take().map(|copy| (self.place.slot, copy)));
            sandbox.warm.lock().unwrap_or_else(PoisonError::into_inner).ready.extend(self.harvest.take());
            sandbox.copies.lock().unwrap_or_else(PoisonError::into_inner).extend(copy);
        };
        tokio::task::spawn_blocking(tidy).await.ok();
    }
}

/// The process of a run that was given up may still be dying, so its copy is not used again.
impl Drop for Room {
    fn drop(&mut self) {
        if !self.hidden.as_os_str().is_empty() {
            let copy = self.copy.as_ref().map(|copy| copy.root().to_owned());
            let folders = [self.hidden.clone(), self.visible.clone()].into_iter().chain(copy);
            std::thread::spawn(move || folders.for_each(|folder| remove_tree(&folder)));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, Instant};

    use flakesift_proto::v1::{self, Execution};

    use super::*;
    use crate::sandbox::Scratch;

    #[test]
    fn a_room_that_is_given_up_leaves_no_files() -> Result<()> {
        let (project, scratch) = (tempfile::tempdir()?, Scratch::create()?);
        let execution = Execution { sandbox: v1::Sandbox::Off.into(), ..Execution::default() };
        let sandbox = Arc::new(Sandbox::probe(&execution, project.path(), scratch, Default::default())?);
        let room = Room::new(
            sandbox.clone(),
            Place { slot: 0, run: 1, isolation: Default::default(), loads_everything: false },
        )?;
        let folders = || fs::read_dir(sandbox.scratch.visible()).map(Iterator::count);
        assert_eq!(folders()?, 2);
        drop(room);
        let began = Instant::now();
        while folders()? > 0 {
            assert!(began.elapsed() < Duration::from_secs(120), "its folders are still there");
            std::thread::sleep(Duration::from_millis(5));
        }
        Ok(())
    }
}
