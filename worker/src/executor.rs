//! Executes the tasks of one job on this machine.

use std::{
    ops::Range,
    path::PathBuf,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use anyhow::{Context, anyhow};
use flakesift_core::{
    overlap::Arrangement,
    policy::FIRST_TIMEOUT,
    provocation::Provocation,
    random::Seeds,
    run::{Incident, IncidentKind, Isolation, Launch, RunResult, Variation},
    secrets::Secrets,
    suite::{Abilities, TestIx},
};
use flakesift_proto::{v1::Execution, worker::Listing};
use futures::future::{Either, try_join_all};
use tokio::sync::RwLock;
use tokio_util::sync::CancellationToken;

use crate::error::TaskError;
use crate::{
    conditions::Conditions,
    fork_server::{Fork, ForkServers},
    late_reports::{FinishedProcess, LateReports},
    masking::{mask_listing, mask_result, secrets_of},
    runner::{Plan, RunLocation, Runner},
    runners::{self, BuildContext, Changes, Naming},
    sandbox::{self, Outdated, RunSandbox, Sandbox, SandboxRequest, Scratch},
    shared_progress::SharedProgress,
    sources::{Changed, Digests, Unbuilt},
    supervise::{StartBarrier, StressWhen, Supervised, Watch, supervise},
    toolchain::Variables,
    transcript::{Termination, Transcript},
};

/// How often one run is made again because new files have appeared in the project.
const MOST_EDITIONS: u32 = 5;
const MOST_LISTINGS: u32 = 4;
/// Natively, a test shares the cores with others, and may run under coverage.
const NATIVE_SLOWDOWN: u32 = 4;

/// A run, by the names of its tests.
#[derive(Clone)]
pub struct Request<'a> {
    pub tests: Vec<(TestIx, &'a str)>,
    /// `None` for the whole suite.
    pub modules: Option<Vec<&'a str>>,
    pub seeds: Seeds,
    pub launch: Launch,
    pub variation: Option<&'a Variation>,
    /// The order was drawn at random, so another would do if the runner cannot keep it.
    pub is_drawn: bool,
    /// Also of the browser tests that pass.
    pub wants_snapshots: bool,
    pub isolation: Isolation,
    /// One copy runs in each of these slots.
    pub slots: Vec<u32>,
    /// Unique within the job.
    pub run: u64,
    pub test_timeout: Duration,
    /// For a native run: how long it may go without a word of any test.
    pub silence: Duration,
    /// It has every test of the suite.
    pub is_whole: bool,
    pub hints: &'a str,
    pub shared_progress: SharedProgress,
}

/// Takes a request for a listing or a run, makes it in the sandbox, and gives its result. A failure of ours is a
/// [`TaskError`], never a test's outcome.
pub struct Executor {
    /// `None` where runs cannot be forked. It goes first, since a dropped sandbox waits for its processes.
    forks: Option<ForkServers>,
    runner: Box<dyn Runner>,
    naming: Naming,
    sandbox: Arc<Sandbox>,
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
        let prepare = move || {
            let project = std::fs::canonicalize(&execution.project_dir)
                .with_context(|| format!("cannot open the project folder {}", execution.project_dir))?;
            let scratch = Scratch::create()?;
            let changing = [sandbox::changing_paths(&execution, &project), vec![scratch.root().to_owned()]].concat();
            let unbuilt = (!sandbox::is_fixed(&execution)).then(|| Unbuilt::of(&project, &changing));
            let (runner, naming, notes) =
                runners::open(&BuildContext::new(&execution, &project, &scratch, builds, abandoned))?;
            let visible = scratch.visible();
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
                conditions,
                project,
                work_tree: execution.work_tree,
                notes,
                late_reports,
                secrets: own_secrets,
                native_command: execution.runner_options.remove("native-command").filter(|own| !own.trim().is_empty()),
                machine: RwLock::default(),
            })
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

    /// `changed_files` are those of the change that the job is about. No other run has the number `spare_run`.
    pub(crate) async fn list(&self, slot: u32, spare_run: u64, changed_files: &[String]) -> Result<Listing, TaskError> {
        let list = || self.until_current(|| self.list_once(slot, spare_run, changed_files));
        let mut listing = list().await?;
        // A module that loads only sometimes still has its tests judged.
        for _ in 1..MOST_LISTINGS {
            if listing.uncollected.is_empty() {
                break;
            }
            let again = list().await.ok().filter(|again| again.uncollected.len() < listing.uncollected.len());
            listing = again.unwrap_or(listing);
        }
        listing.source_digests = self.sandbox.sources.digests();
        mask_listing(&mut listing, &self.secrets);
        Ok(listing)
    }

    /// What a listing leaves for the runs, for a run that is made outside any job.
    pub async fn hints(&self) -> Result<String, TaskError> {
        Ok(self.list(0, u64::MAX, &[]).await?.hints)
    }

    async fn list_once(&self, slot: u32, spare_run: u64, changed_files: &[String]) -> Result<Listing, TaskError> {
        let Isolation { overlay, private_network } = self.isolation();
        let sandbox_request = SandboxRequest {
            slot,
            run: 0,
            isolation: Isolation { overlay, private_network: false },
            loads_everything: true,
        };
        let mut transcript = Transcript::new(0);
        let (termination, wall) =
            self.execute(sandbox_request, None, None, None, &mut transcript).await.map_err(TaskError::Refusal)?;
        self.sandbox.sources.add_imports(&transcript.imports);
        let (hints, advice) = (std::mem::take(&mut transcript.hints), transcript.advice());
        let mut notes = [self.notes.clone(), std::mem::take(&mut transcript.notes), self.sandbox.notes()].concat();
        let name = self.runner.describe();
        let trial = self.sandbox.hooks_need_network(SandboxRequest { run: spare_run, ..sandbox_request }, wall);
        let needs_network = trial.await.map_err(TaskError::Fault)?;
        notes.extend(needs_network.then(|| {
            "Runs share this machine's network, because --before-run or --after-run fails without it.".into()
        }));
        let offered = self.conditions.offered().iter();
        let abilities = Abilities {
            overlay,
            private_network: private_network && !needs_network,
            forks: self.forks.is_some(),
            provocations: offered.filter(|&one| !(needs_network && one == Provocation::Offline)).collect(),
            inspects_files: true,
            runs_natively: true,
            ..self.runner.abilities()
        };
        let Some(listed) = transcript.into_suite(abilities) else {
            let Termination { description, output, .. } = termination;
            return Err(TaskError::Refusal(anyhow!(
                "the tests could not be listed: {name} {description}.\n{output}{advice}\n\
                 Check that the suite starts without flakesift, with the same arguments."
            )));
        };
        let (suite, mut uncollected) = listed.map_err(|error| TaskError::Refusal(error.into()))?;
        for module in &mut uncollected {
            self.as_in_work_tree(&mut module.message);
            module.message += &advice;
        }
        if suite.is_empty() && uncollected.is_empty() {
            return Err(TaskError::Refusal(anyhow!(
                "no tests were collected in {} by {name}. Give the project's folder, the path of its tests after \
                 `--`, or another --runner.",
                self.project.display()
            )));
        }
        let uncollected = uncollected.into_iter().map(Into::into).collect();
        let changes = Changes { project: &self.project, files: changed_files.iter().map(String::as_str).collect() };
        let is_changed =
            |&test: &TestIx| !changed_files.is_empty() && (self.naming.is_changed)(suite.id(test), &changes);
        let changed = suite.indices().filter(is_changed).map(|test| test.0).collect();
        Ok(Listing { uncollected, changed, notes, description: name, hints, ..Listing::default() }.with_suite(&suite))
    }

    pub async fn run(&self, request: &Request<'_>) -> Result<RunResult, TaskError> {
        let ids: Vec<_> = request.tests.iter().map(|(_, id)| self.secrets.revealed(id)).collect();
        let modules: Option<Vec<_>> =
            request.modules.as_ref().map(|modules| modules.iter().map(|name| self.secrets.revealed(name)).collect());
        let request = Request {
            tests: request.tests.iter().zip(&ids).map(|((test, _), id)| (*test, &**id)).collect(),
            modules: modules.as_ref().map(|modules| modules.iter().map(AsRef::as_ref).collect()),
            hints: &self.secrets.revealed(request.hints),
            ..request.clone()
        };
        let _turn = match request.launch {
            Launch::Native => Either::Left(self.machine.write().await),
            _ => Either::Right(self.machine.read().await),
        };
        let mut result = self.until_current(|| self.run_as_asked(&request)).await?;
        mask_result(&mut result, &self.secrets);
        result.non_passes.iter_mut().for_each(|non_pass| self.as_in_work_tree(&mut non_pass.failure.message));
        Ok(result)
    }

    /// A checkout is gone by the time that its messages are read, and its path would make them differ from CI's.
    fn as_in_work_tree(&self, message: &mut String) {
        if !self.work_tree.is_empty() {
            *message = message.replace(&*self.project.to_string_lossy(), &self.work_tree);
        }
    }

    async fn run_as_asked(&self, request: &Request<'_>) -> Result<RunResult, TaskError> {
        let asked: Vec<TestIx> = request.tests.iter().map(|(test, _)| *test).collect();
        let Some(setup) = self.conditions.arrange(request.variation, request.seeds) else {
            return Ok(not_made("this machine cannot bring its condition about".into()));
        };
        let arrangement = request.variation.and_then(Variation::arrangement);
        let is_of_a_pair = matches!(arrangement, Some(Arrangement::Together(_) | Arrangement::Traced));
        let mut plan = Plan {
            tests: request.tests.iter().map(|(_, id)| *id).collect(),
            modules: request.modules.clone(),
            seeds: request.seeds,
            launch: request.launch,
            variation: request.variation,
            is_drawn: request.is_drawn,
            wants_snapshots: request.wants_snapshots,
            is_in_original_order: asked.is_sorted(),
            // A quick test could otherwise be over before the stress begins.
            gated: request.slots.len() > 1 || setup.stress.is_some(),
            hints: request.hints,
            // Only the framework's own command can be told which two tests to run.
            native_command: self.native_command.as_deref().filter(|_| !is_of_a_pair),
            is_whole: request.is_whole,
            test_timeout: request.test_timeout,
        };
        let sandbox_request = |slot| SandboxRequest {
            slot,
            run: request.run,
            isolation: request.isolation,
            loads_everything: request.modules.is_none() && request.launch != Launch::Native,
        };
        if let (Launch::Native, &[slot]) = (plan.launch, &request.slots[..]) {
            return self.run_natively(request, sandbox_request(slot), &plan).await.map_err(TaskError::Fault);
        }
        if let (Launch::Forked, Some(forks), &[slot], true) =
            (plan.launch, &self.forks, &request.slots[..], request.isolation.overlay)
        {
            let Self { runner, sandbox, project, .. } = self;
            let fork = Fork {
                runner: &**runner,
                sandbox,
                project,
                sandbox_request: sandbox_request(slot),
                plan: &plan,
                test_timeout: request.test_timeout,
            };
            let mut transcript = Transcript::new(asked.len()).reporting_to(&request.shared_progress);
            if let Some((termination, wall)) = forks.run(&fork, &mut transcript).await.map_err(TaskError::Fault)? {
                return Ok(RunResult { forked: true, ..transcript.into_result(&asked, termination, wall) });
            }
        }
        if plan.launch == Launch::Forked {
            plan.launch = Launch::Fresh;
        }
        let copies =
            request.slots.iter().zip(StartBarrier::for_processes(request.slots.len())).map(async |(&slot, gate)| {
                let attempt = self.run_fresh(request, sandbox_request(slot), &plan, plan.gated.then_some(gate)).await;
                let FinishedProcess { transcript, termination, wall } = attempt.map_err(TaskError::Fault)?;
                Ok(transcript.into_result(&asked, termination, wall))
            });
        let mut result = try_join_all(copies).await?.into_iter().reduce(worst_of).unwrap_or_default();
        if let Launch::Plain { with_hash_seed } = request.launch {
            let command = result.command.or_else(|| self.runner.plain_command(&plan, with_hash_seed));
            result.command = command.map(|command| setup.before(command));
        }
        Ok(result)
    }

    async fn run_natively(
        &self,
        request: &Request<'_>,
        sandbox_request: SandboxRequest,
        plan: &Plan<'_>,
    ) -> anyhow::Result<RunResult> {
        // A command of the user's may run each test much more slowly than we do, as under a race detector.
        let is_chosen = plan.native_command.is_some();
        let for_a_test = if is_chosen { request.silence } else { request.test_timeout.saturating_mul(NATIVE_SLOWDOWN) };
        let timeouts = Some((for_a_test, Some(request.silence)));
        let mut transcript = Transcript::new(0);
        let (termination, wall) = self.execute(sandbox_request, Some(plan), timeouts, None, &mut transcript).await?;
        let is_pair = plan.variation.and_then(Variation::arrangement).and_then(Arrangement::pairing).is_some();
        let result = transcript.into_native_result(&request.tests, request.is_whole || is_pair, is_chosen, termination);
        // A filter by name may also match a namesake, which would then be the one to blame.
        if is_pair && result.native.as_ref().is_some_and(|native| !native.unlisted.is_empty()) {
            return Ok(RunResult { wall, ..not_made("other tests ran beside the pair".into()) });
        }
        Ok(RunResult { wall, command: plan.native_command.map(str::to_owned).or(result.command), ..result })
    }

    async fn run_fresh(
        &self,
        request: &Request<'_>,
        sandbox_request: SandboxRequest,
        plan: &Plan<'_>,
        gate: Option<StartBarrier>,
    ) -> anyhow::Result<FinishedProcess> {
        let Some(late) = &self.late_reports else {
            return self.attempt(request, sandbox_request, plan.clone(), gate, None).await;
        };
        let gate = Mutex::new(gate);
        let part = |part: Range<usize>| {
            let gate = gate.lock().unwrap_or_else(PoisonError::into_inner).take();
            let variation =
                plan.variation.filter(|variation| variation.provocation().is_some() || part.len() == plan.tests.len());
            let plan = Plan { tests: plan.tests[part].to_vec(), variation, gated: gate.is_some(), ..plan.clone() };
            self.attempt(request, sandbox_request, plan, gate, Some(late.timeout(request.test_timeout)))
        };
        late.settle(&plan.tests, part).await
    }

    async fn attempt(
        &self,
        request: &Request<'_>,
        sandbox_request: SandboxRequest,
        plan: Plan<'_>,
        gate: Option<StartBarrier>,
        loading_timeout: Option<Duration>,
    ) -> anyhow::Result<FinishedProcess> {
        let mut transcript = Transcript::new(request.tests.len()).reporting_to(&request.shared_progress);
        let timeouts = Some((request.test_timeout, loading_timeout));
        let (termination, wall) = self.execute(sandbox_request, Some(&plan), timeouts, gate, &mut transcript).await?;
        Ok(FinishedProcess { transcript, termination, wall })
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

/// A run without outcomes, which the job can do without.
fn not_made(message: String) -> RunResult {
    let incident = Incident { kind: IncidentKind::EndedEarly, subject: String::new(), message };
    RunResult { incidents: vec![incident], ..RunResult::default() }
}

/// Joins the results of two copies of a run, so that a test fails if it failed in either.
fn worst_of(first: RunResult, second: RunResult) -> RunResult {
    let (mut longer, shorter) = if first.reached >= second.reached { (first, second) } else { (second, first) };
    if longer.reordered == shorter.reordered {
        longer.non_passes.extend(shorter.non_passes.into_iter().filter(|non_pass| non_pass.status.is_failure()));
        longer.non_passes.sort_by_key(|non_pass| (non_pass.position, !non_pass.status.is_failure()));
        longer.non_passes.dedup_by_key(|non_pass| non_pass.position);
    }
    longer
}
