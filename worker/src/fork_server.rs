//! Runs tests in forks of a process that has already started, wherever that is faithful.
//!
//! A server stops before it loads any test module. A fork of it loads exactly the modules that a fresh run would, and
//! a fork of that runs the tests. Between forks, the sandbox removes what the last one wrote. Whatever cannot be
//! undone, or could be shared between forks, ends the server, and the run is made fresh.

use std::{
    collections::{HashMap, HashSet},
    path::Path,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use anyhow::{Result, bail, ensure};
use flakesift_core::{plan::FIRST_TIMEOUT, run::Isolation};
use tokio::time::Instant;

use crate::{
    conditions::Arrangement,
    event::{ForkStep, Parked},
    runners::{Plan, Runner, Stage},
    sandbox::{Outdated, Place, Process, Room, Sandbox, Undo},
    supervise::{Strains, Supervised, Watch, supervise},
    transcript::{Death, Transcript},
};

/// `None` for the whole suite.
type Modules = Option<Vec<String>>;

const MOST_REMEMBERED_REFUSALS: usize = 10_000;

struct Server {
    // The process goes first, since a dropped room may wait for it.
    process: Process,
    room: Room,
    hash_seed: u32,
    isolation: Isolation,
    /// What its fork at depth 2 has loaded, if it has one.
    loaded: Option<Modules>,
}

#[derive(Default)]
struct State {
    by_slot: HashMap<u32, Server>,
    /// No server can be used at all.
    given_up: bool,
    refused: HashSet<Modules>,
}

/// One server for each slot.
#[derive(Default)]
pub struct ForkServers(Mutex<State>);

pub struct Fork<'a> {
    pub runner: &'a dyn Runner,
    pub sandbox: &'a Arc<Sandbox>,
    pub project: &'a Path,
    pub place: Place,
    pub plan: &'a Plan<'a>,
    pub test_timeout: Duration,
}

impl ForkServers {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Gives nothing if the run has to be made fresh.
    pub async fn run(&self, fork: &Fork<'_>, transcript: &mut Transcript) -> Result<Option<(Death, Duration)>> {
        let began = Instant::now();
        let modules: Modules =
            fork.plan.modules.as_ref().map(|modules| modules.iter().map(|&name| name.to_owned()).collect());
        let kept = {
            let mut state = self.state();
            if state.given_up || state.refused.contains(&modules) {
                return Ok(None);
            }
            state.by_slot.remove(&fork.place.slot)
        };
        let mut server = match Server::reuse_or_start(kept, fork, &modules).await {
            Ok(server) => server,
            Err(reason) if reason.is::<Outdated>() => return Err(reason),
            Err(reason) => {
                tracing::debug!(%reason, "not forking");
                self.state().given_up = true;
                return Ok(None);
            }
        };
        let ran = async {
            server.load(fork, &modules).await?;
            server.run(fork, transcript).await
        };
        match ran.await {
            Ok((death, is_reusable)) => {
                // Some libraries hang in a fork, and each try would cost a whole timeout.
                self.state().given_up |= death.timed_out;
                if is_reusable {
                    self.state().by_slot.insert(fork.place.slot, server);
                } else {
                    server.end().await;
                }
                Ok(Some((death, began.elapsed())))
            }
            Err(reason) => {
                server.end().await;
                if reason.is::<Outdated>() {
                    return Err(reason);
                }
                tracing::debug!(?modules, %reason, "not forking");
                let mut state = self.state();
                state.refused.insert(modules);
                state.given_up |= state.refused.len() > MOST_REMEMBERED_REFUSALS;
                Ok(None)
            }
        }
    }
}

impl Server {
    /// A server that has loaded `modules`, or nothing yet.
    async fn reuse_or_start(kept: Option<Self>, fork: &Fork<'_>, modules: &Modules) -> Result<Self> {
        if let Some(mut kept) = kept {
            let fits = (kept.hash_seed, kept.isolation) == (fork.plan.seeds.hash, fork.place.isolation)
                && kept.room.is_current();
            if fits && (kept.loaded.as_ref().is_none_or(|loaded| loaded == modules) || kept.unload(fork).await.is_ok())
            {
                return Ok(kept);
            }
            kept.end().await;
        }
        let mut room = fork.sandbox.clone().prepare(Place { loads_everything: false, ..fork.place }).await?;
        let stage =
            Stage { project: fork.project, folder: room.folder(), scratch: room.scratch(), slot: fork.place.slot };
        let (command, instructions) = fork.runner.invocation(&stage, Some(fork.plan))?;
        let process = room.start(command, None, &Arrangement::default())?;
        let mut server =
            Self { process, room, hash_seed: fork.plan.seeds.hash, isolation: fork.place.isolation, loaded: None };
        match server.park(fork, instructions, 1, Undo::Mark).await {
            Ok(()) => Ok(server),
            Err(error) => {
                server.end().await;
                Err(error)
            }
        }
    }

    async fn load(&mut self, fork: &Fork<'_>, modules: &Modules) -> Result<()> {
        if self.loaded.is_none() {
            let step = ForkStep::Load { modules: fork.plan.modules.as_deref(), run: fork.place.run };
            self.park(fork, serde_json::to_string(&step)?, 2, Undo::Mark).await?;
            self.loaded = Some(modules.clone());
        }
        Ok(())
    }

    async fn unload(&mut self, fork: &Fork<'_>) -> Result<()> {
        self.loaded = None;
        self.park(fork, serde_json::to_string(&ForkStep::Leave)?, 1, Undo::ToEarlierMark).await
    }

    /// Sends instructions that should leave the server parked at `depth`, and has the sandbox follow.
    async fn park(&mut self, fork: &Fork<'_>, instructions: String, depth: u8, undo: Undo) -> Result<()> {
        let watch = Watch {
            runner: fork.runner,
            room: &self.room,
            instructions,
            test_timeout: FIRST_TIMEOUT,
            loading_timeout: None,
            gate: None,
            strains: Strains::Never,
            is_fork: true,
        };
        match supervise(&mut self.process, watch, &mut Transcript::new(0)).await?.0 {
            Supervised::Parked(Parked { obstacle: Some(obstacle), .. }) => bail!(obstacle),
            Supervised::Parked(parked) => ensure!(parked.depth == depth, "loading ended the process"),
            Supervised::Ended(death) => bail!("it {}\n{}", death.description, death.output),
        }
        self.process.undo(undo).await
    }

    /// Also says whether the server is as it was before.
    async fn run(&mut self, fork: &Fork<'_>, transcript: &mut Transcript) -> Result<(Death, bool)> {
        let step = ForkStep::Run { tests: &fork.plan.tests, seed: fork.plan.seeds.generator, run: fork.place.run };
        let instructions = serde_json::to_string(&step)?;
        let watch = Watch {
            runner: fork.runner,
            room: &self.room,
            instructions,
            test_timeout: fork.test_timeout,
            loading_timeout: None,
            gate: None,
            strains: Strains::Never,
            is_fork: true,
        };
        Ok(match supervise(&mut self.process, watch, transcript).await?.0 {
            Supervised::Ended(death) => (death, false),
            Supervised::Parked(Parked { depth, exit, .. }) => {
                let description = format!("ended its forked process with status {}", exit.unwrap_or_default());
                let death = Death { name: "Exit".into(), description, ..Death::default() };
                let complain = |reason: &_| tracing::debug!(%reason, "a fork cannot be undone");
                (death, depth == 2 && self.process.undo(Undo::ToMark).await.inspect_err(complain).is_ok())
            }
        })
    }

    async fn end(self) {
        self.room.clear(self.process).await;
    }
}
