//! Executes the tasks of one job on this machine.
//!
//! A listing or a run goes in, and its result comes out. Each is one process or more in the sandbox.

mod listing;
mod runs;

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, anyhow};
use flakesift_core::{policy::FIRST_TIMEOUT, run::Isolation, secrets::Secrets};
use flakesift_proto::v1::Execution;
use tokio::sync::RwLock;
use tokio_util::sync::CancellationToken;

use crate::{
    conditions::Conditions,
    error::TaskError,
    fork_server::ForkServers,
    late_reports::LateReports,
    masking::secrets_of,
    runner::{Plan, RunLocation, Runner},
    runners::{self, BuildContext, Naming},
    sandbox::{self, Outdated, RunSandbox, Sandbox, SandboxRequest, Scratch},
    sources::{Changed, Digests, InputDigests, Sources, Unbuilt},
    supervise::{StartBarrier, StressWhen, Supervised, Watch, supervise},
    toolchain::Variables,
    transcript::{Termination, Transcript},
};

pub use self::runs::Request;

/// How often one run is made again because new files have appeared in the project.
const MOST_EDITIONS: u32 = 5;

/// Takes a request for a listing or a run, makes it in the sandbox, and gives its result. A failure of ours is a
/// [`TaskError`], never a test's outcome.
pub struct Executor {
    /// `None` where runs cannot be forked. It goes first, since a dropped sandbox waits for its processes.
    forks: Option<ForkServers>,
    runner: Box<dyn Runner>,
    naming: Naming,
    sandbox: Arc<Sandbox>,
    inputs: Arc<InputDigests>,
    conditions: Conditions,
    project: PathBuf,
    /// The user's own folder, if the project is a checkout of another commit.
    work_tree: String,
    /// For the user.
    notes: Vec<String>,
    late_reports: Option<LateReports>,
    secrets: Arc<Secrets>,
    native_command: Option<String>,
    /// A native run holds it alone, since it takes the machine's cores and ports as it would for the user.
    machine: RwLock<()>,
}

impl Executor {
    /// Finds the runner and its toolchain, builds the tests, and finds what this machine allows a sandbox.
    ///
    /// `builds` is where to keep a build for later jobs, if the project never changes.
    pub async fn prepare(mut execution: Execution, builds: Option<PathBuf>) -> Result<Self, TaskError> {
        let secrets = Arc::new(secrets_of(&mut execution));
        let own_secrets = secrets.clone();
        let abandoned = CancellationToken::new();
        let _ends_the_build = abandoned.clone().drop_guard();
        let attempt = move || {
            let project = std::fs::canonicalize(&execution.project_dir)
                .with_context(|| format!("cannot open the project folder {}", execution.project_dir))?;
            let scratch = Scratch::create()?;
            let changing = [sandbox::changing_paths(&execution, &project), vec![scratch.root().to_owned()]].concat();
            let unbuilt = (!sandbox::is_fixed(&execution)).then(|| Unbuilt::of(&project, &changing));
            let (runner, naming, notes) =
                runners::open(&BuildContext::new(&execution, &project, &scratch, builds.clone(), abandoned.clone()))?;
            let visible = scratch.visible();
            let inputs = InputDigests::new(
                &execution,
                &project,
                scratch.root(),
                &runner.describe(),
                runner.toolchain(),
                &own_secrets,
            );
            let sandbox = Sandbox::probe(&execution, &project, scratch, runner.toolchain())?;
            unbuilt.map(|unbuilt| unbuilt.check(&project)).transpose()?;
            let conditions = Conditions::new(
                runner.condition_support(),
                Variables::of(&execution),
                sandbox.offers().private_network,
                visible,
            );
            let forks =
                (runner.abilities().forks && sandbox.can_undo() && !execution.no_fork).then(ForkServers::default);
            let late_reports = runner.reports_late().then(LateReports::default);
            Ok(Self {
                forks,
                runner,
                naming,
                sandbox: Arc::new(sandbox),
                inputs: Arc::new(inputs),
                conditions,
                project,
                work_tree: execution.work_tree.clone(),
                notes,
                late_reports,
                secrets: own_secrets.clone(),
                native_command: execution
                    .runner_options
                    .get("native-command")
                    .filter(|own| !own.trim().is_empty())
                    .cloned(),
                machine: RwLock::default(),
            })
        };
        // After an edit during the build, or once it has written generated code anew, a second one changes nothing.
        let prepare = move || {
            attempt().or_else(|error: anyhow::Error| if error.is::<Changed>() { attempt() } else { Err(error) })
        };
        tokio::task::spawn_blocking(prepare)
            .await
            .map_err(|error| TaskError::Fault(error.into()))?
            .map_err(|error| TaskError::Refusal(error).masked(&secrets))
    }

    /// The platform, the toolchain and the kind of sandbox.
    pub(crate) fn fingerprint(&self) -> String {
        let sandbox = if self.isolation().overlay { "overlays" } else { "copies" };
        let mut runner = self.runner.describe();
        self.secrets.conceal(&mut runner);
        format!("{} {}, {runner}, in {sandbox}", std::env::consts::OS, std::env::consts::ARCH)
    }

    /// The most isolation that this machine offers.
    pub(crate) fn isolation(&self) -> Isolation {
        self.sandbox.offers()
    }

    /// Refuses a job that began with other code.
    pub(crate) fn check_version(&self, digests: &Digests) -> Result<(), TaskError> {
        self.sandbox.sources.check_against(digests).map_err(|changed| TaskError::Refusal(changed.into()))
    }

    /// Makes the attempt again until it has had the sandbox and the files that later ones will have.
    async fn until_current<T, F: Future<Output = Result<T, TaskError>>>(
        &self,
        attempt: impl Fn() -> F,
    ) -> Result<T, TaskError> {
        let mut editions_left = MOST_EDITIONS;
        loop {
            let (edition, sandbox) = (self.sandbox.sources.edition(), self.sandbox.clone());
            let attempted = attempt().await;
            let checked = tokio::task::spawn_blocking(move || sandbox.check_files()).await;
            let error = match (checked.map_err(anyhow::Error::from).flatten(), attempted) {
                (Err(error), _) => TaskError::Refusal(error),
                (_, Err(TaskError::Fault(error))) if error.is::<Changed>() => TaskError::Refusal(error),
                _ if self.sandbox.sources.edition() != edition && editions_left == 0 => {
                    TaskError::Refusal(self.sandbox.sources.keeps_changing().into())
                }
                _ if self.sandbox.sources.edition() != edition => {
                    editions_left -= 1;
                    continue;
                }
                (_, Err(TaskError::Fault(error) | TaskError::Refusal(error))) if error.is::<Outdated>() => continue,
                (_, Err(error)) => error,
                (_, Ok(done)) => return Ok(done),
            };
            return Err(error.masked(&self.secrets));
        }
    }

    /// It reads files, so it is done on another thread.
    async fn with_inputs<T: Send + 'static>(
        &self,
        work: impl FnOnce(&InputDigests, &Sources) -> T + Send + 'static,
    ) -> Result<T, TaskError> {
        let (inputs, sandbox) = (self.inputs.clone(), self.sandbox.clone());
        let done = tokio::task::spawn_blocking(move || work(&inputs, &sandbox.sources)).await;
        done.map_err(|error| TaskError::Fault(error.into()))
    }

    /// A checkout is gone by the time that its messages are read, and its path would make them differ from CI's.
    fn as_in_work_tree(&self, message: &mut String) {
        if !self.work_tree.is_empty() {
            *message = message.replace(&*self.project.to_string_lossy(), &self.work_tree);
        }
    }

    /// Lists the suite if there is no plan. The timeouts are for a test and for loading.
    async fn execute(
        &self,
        sandbox_request: SandboxRequest,
        plan: Option<&Plan<'_>>,
        timeouts: Option<(Duration, Option<Duration>)>,
        gate: Option<StartBarrier>,
        transcript: &mut Transcript,
    ) -> anyhow::Result<(Termination, Duration)> {
        let mut run_sandbox = self.sandbox.clone().prepare(sandbox_request).await?;
        let location = RunLocation {
            project: &self.project,
            folder: run_sandbox.folder(),
            scratch: run_sandbox.scratch(),
            slot: sandbox_request.slot,
        };
        let (command, instructions) = self.runner.invocation(&location, plan)?;
        let (variation, seeds) = plan.map(|plan| (plan.variation, plan.seeds)).unwrap_or_default();
        let setup = self.conditions.arrange(variation, seeds).unwrap_or_default();
        let mut process = run_sandbox.start(command, variation, &setup)?;
        let stress_when = match setup.stress {
            None => StressWhen::Never,
            Some(_) if self.conditions.condition_support.starts_slowly => StressWhen::InTests,
            Some(_) => StressWhen::OnceReady,
        };
        let (test_timeout, loading_timeout) = timeouts.unwrap_or((FIRST_TIMEOUT, None));
        let watch = Watch {
            runner: &*self.runner,
            run_sandbox: &run_sandbox,
            instructions,
            test_timeout,
            loading_timeout,
            gate,
            stress_when,
            is_fork: false,
        };
        let ended = supervise(&mut process, watch, transcript).await;
        let heard = hear_denials(&run_sandbox, ended.as_ref().map(|(ended, _)| ended), transcript).await;
        transcript.reads = run_sandbox.take_reads();
        transcript.leave_copy(run_sandbox.folder(), &self.project);
        run_sandbox.clear(process).await;
        heard?;
        match ended? {
            (Supervised::Ended(termination), wall) => Ok((termination, wall)),
            (Supervised::Parked(_), _) => Err(anyhow!("a test process acted as a fork server")),
        }
    }
}

/// Where the helper cannot report stopped writes, the messages of the failures have to.
async fn hear_denials(
    run_sandbox: &RunSandbox,
    ended: Result<&Supervised, &anyhow::Error>,
    transcript: &mut Transcript,
) -> anyhow::Result<()> {
    let last_words = match ended {
        Ok(Supervised::Ended(termination)) => termination.output.clone(),
        Ok(Supervised::Parked(_)) => String::new(),
        Err(error) => error.to_string(),
    };
    let messages = transcript.messages().chain([(transcript.reached() as u32, &*last_words)]);
    let denials = messages.flat_map(|(position, message)| {
        run_sandbox.stopped_in(message).into_iter().map(move |write| (position, write))
    });
    for (position, write) in denials.collect::<Vec<_>>() {
        run_sandbox.hear(write).await?.into_iter().for_each(|path| transcript.stopped(Some(position), path));
    }
    Ok(())
}
