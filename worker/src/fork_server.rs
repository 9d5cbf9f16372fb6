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
use flakesift_core::{policy::FIRST_TIMEOUT, run::Isolation};
use tokio::time::Instant;

use crate::{
    conditions::ConditionSetup,
    event::{ForkStep, Parked},
    runner::{Plan, RunLocation, Runner},
    sandbox::{Outdated, Process, RunSandbox, Sandbox, SandboxRequest, Undo},
    supervise::{StressWhen, Supervised, Watch, supervise},
    transcript::{Termination, Transcript},
};

/// `None` for the whole suite.
type Modules = Option<Vec<String>>;

const MOST_REMEMBERED_REFUSALS: usize = 10_000;

struct Server {
    // The process goes first, since a dropped sandbox may wait for it.
    process: Process,
    run_sandbox: RunSandbox,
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
    pub sandbox_request: SandboxRequest,
    pub plan: &'a Plan<'a>,
    pub test_timeout: Duration,
}

impl ForkServers {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Gives nothing if the run has to be made fresh.
    pub async fn run(&self, fork: &Fork<'_>, transcript: &mut Transcript) -> Result<Option<(Termination, Duration)>> {
        let began = Instant::now();
        let modules: Modules =
            fork.plan.modules.as_ref().map(|modules| modules.iter().map(|&name| name.to_owned()).collect());
        let kept = {
            let mut state = self.state();
            if state.given_up || state.refused.contains(&modules) {
                return Ok(None);
            }
            state.by_slot.remove(&fork.sandbox_request.slot)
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
            Ok((termination, is_reusable)) => {
                // Some libraries hang in a fork, and each try would cost a whole timeout.
                self.state().given_up |= termination.timed_out;
                if is_reusable {
                    self.state().by_slot.insert(fork.sandbox_request.slot, server);
                } else {
                    server.end().await;
                }
                Ok(Some((termination, began.elapsed())))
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
            let fits = (kept.hash_seed, kept.isolation) == (fork.plan.seeds.hash, fork.sandbox_request.isolation)
                && kept.run_sandbox.is_current();
            if fits && (kept.loaded.as_ref().is_none_or(|loaded| loaded == modules) || kept.unload(fork).await.is_ok())
            {
                return Ok(kept);
            }
            kept.end().await;
        }
        let mut run_sandbox =
            fork.sandbox.clone().prepare(SandboxRequest { loads_everything: false, ..fork.sandbox_request }).await?;
        let location = RunLocation {
            project: fork.project,
            folder: run_sandbox.folder(),
            scratch: run_sandbox.scratch(),
            slot: fork.sandbox_request.slot,
        };
        let (command, instructions) = fork.runner.invocation(&location, Some(fork.plan))?;
        let process = run_sandbox.start(command, None, &ConditionSetup::default())?;
        let mut server = Self {
            process,
            run_sandbox,
            hash_seed: fork.plan.seeds.hash,
            isolation: fork.sandbox_request.isolation,
            loaded: None,
        };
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
            let step = ForkStep::Load { modules: fork.plan.modules.as_deref(), run: fork.sandbox_request.run };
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
            run_sandbox: &self.run_sandbox,
            instructions,
            test_timeout: FIRST_TIMEOUT,
            loading_timeout: None,
            gate: None,
            stress_when: StressWhen::Never,
            is_fork: true,
        };
        match supervise(&mut self.process, watch, &mut Transcript::new(0)).await?.0 {
            Supervised::Parked(Parked { obstacle: Some(obstacle), .. }) => bail!(obstacle),
            Supervised::Parked(parked) => ensure!(parked.depth == depth, "loading ended the process"),
            Supervised::Ended(termination) => bail!("it {}\n{}", termination.description, termination.output),
        }
        self.process.undo(undo).await
    }

    /// Also says whether the server is as it was before.
    async fn run(&mut self, fork: &Fork<'_>, transcript: &mut Transcript) -> Result<(Termination, bool)> {
        let step =
            ForkStep::Run { tests: &fork.plan.tests, seed: fork.plan.seeds.generator, run: fork.sandbox_request.run };
        let instructions = serde_json::to_string(&step)?;
        let watch = Watch {
            runner: fork.runner,
            run_sandbox: &self.run_sandbox,
            instructions,
            test_timeout: fork.test_timeout,
            loading_timeout: None,
            gate: None,
            stress_when: StressWhen::Never,
            is_fork: true,
        };
        Ok(match supervise(&mut self.process, watch, transcript).await?.0 {
            Supervised::Ended(termination) => (termination, false),
            Supervised::Parked(Parked { depth, exit, .. }) => {
                let description = format!("ended its forked process with status {}", exit.unwrap_or_default());
                let termination = Termination { name: "Exit".into(), description, ..Termination::default() };
                let complain = |reason: &_| tracing::debug!(%reason, "a fork cannot be undone");
                (termination, depth == 2 && self.process.undo(Undo::ToMark).await.inspect_err(complain).is_ok())
            }
        })
    }

    async fn end(self) {
        self.run_sandbox.clear(self.process).await;
    }
}
