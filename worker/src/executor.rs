//! Executes the tasks of one job on this machine.

use std::{
    ops::Range,
    path::PathBuf,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use anyhow::{Context, anyhow};
use flakesift_core::{
    plan::FIRST_TIMEOUT,
    provocation::Provocation,
    random::Seeds,
    run::{Incident, IncidentKind, Isolation, Launch, RunResult, Twist},
    secrets::Secrets,
    suite::{Abilities, TestIx},
};
use flakesift_proto::{v1::Execution, worker::Listing};
use futures::future::try_join_all;
use tokio_util::sync::CancellationToken;

use crate::{
    Pulse,
    conditions::Conditions,
    fork_server::{Fork, ForkServers},
    late_reports::{Attempt, LateReports},
    masking::{mask_listing, mask_result, secrets_of},
    runners::{self, Changes, Naming, Plan, Runner, Site, Stage, Variables},
    sandbox::{self, Outdated, Place, Room, Sandbox, Scratch},
    sources::{Changed, Digests, Unbuilt},
    supervise::{Gate, Strains, Supervised, Watch, supervise},
    transcript::{Death, Transcript},
};

/// How often one run is made again because new files have appeared in the project.
const MOST_EDITIONS: u32 = 5;

/// Why a task has no result. Neither kind says anything of a test.
#[derive(Debug)]
pub enum Trouble {
    /// It may work another time, or on another worker.
    Fault(anyhow::Error),
    /// This worker cannot run the job as it was asked.
    Refusal(anyhow::Error),
}

/// A run, by the names of its tests.
#[derive(Clone)]
pub struct Request<'a> {
    pub tests: Vec<(TestIx, &'a str)>,
    /// `None` for the whole suite.
    pub modules: Option<Vec<&'a str>>,
    pub seeds: Seeds,
    pub launch: Launch,
    pub twist: Option<&'a Twist>,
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
    pub hints: &'a str,
    pub pulse: Pulse,
}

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
}

impl Executor {
    /// Finds the runner and its toolchain, builds the tests, and finds what this machine allows a sandbox.
    ///
    /// `builds` is where to keep a build for later jobs, if the project never changes.
    pub async fn prepare(mut execution: Execution, builds: Option<PathBuf>) -> Result<Self, Trouble> {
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
            let (runner, naming, notes) = runners::open(&Site::new(&execution, &project, &scratch, builds, abandoned))?;
            let visible = scratch.visible();
            let sandbox = Sandbox::probe(&execution, &project, scratch, runner.habits())?;
            unbuilt.map(|unbuilt| unbuilt.check(&project)).transpose()?;
            let conditions =
                Conditions::new(runner.levers(), Variables::of(&execution), sandbox.offers().private_network, visible);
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
            })
        };
        tokio::task::spawn_blocking(prepare)
            .await
            .map_err(|error| Trouble::Fault(error.into()))?
            .map_err(|error| Trouble::Refusal(error).masked(&secrets))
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
    pub(crate) fn check_version(&self, digests: &Digests) -> Result<(), Trouble> {
        self.sandbox.sources.check_against(digests).map_err(|changed| Trouble::Refusal(changed.into()))
    }

    /// Makes the attempt again until it has had the sandbox and the files that later ones will have.
    async fn until_current<T, F: Future<Output = Result<T, Trouble>>>(
        &self,
        attempt: impl Fn() -> F,
    ) -> Result<T, Trouble> {
        let mut editions_left = MOST_EDITIONS;
        loop {
            let (edition, sandbox) = (self.sandbox.sources.edition(), self.sandbox.clone());
            let attempted = attempt().await;
            let checked = tokio::task::spawn_blocking(move || sandbox.check_files()).await;
            let trouble = match (checked.map_err(anyhow::Error::from).flatten(), attempted) {
                (Err(error), _) => Trouble::Refusal(error),
                (_, Err(Trouble::Fault(error))) if error.is::<Changed>() => Trouble::Refusal(error),
                _ if self.sandbox.sources.edition() != edition && editions_left == 0 => {
                    Trouble::Refusal(self.sandbox.sources.keeps_changing().into())
                }
                _ if self.sandbox.sources.edition() != edition => {
                    editions_left -= 1;
                    continue;
                }
                (_, Err(Trouble::Fault(error) | Trouble::Refusal(error))) if error.is::<Outdated>() => continue,
                (_, Err(trouble)) => trouble,
                (_, Ok(done)) => return Ok(done),
            };
            return Err(trouble.masked(&self.secrets));
        }
    }

    /// `changed_files` are those of the change that the job is about. No other run has the number `spare_run`.
    pub(crate) async fn list(&self, slot: u32, spare_run: u64, changed_files: &[String]) -> Result<Listing, Trouble> {
        let mut listing = self.until_current(|| self.list_once(slot, spare_run, changed_files)).await?;
        listing.source_digests = self.sandbox.sources.digests();
        mask_listing(&mut listing, &self.secrets);
        Ok(listing)
    }

    async fn list_once(&self, slot: u32, spare_run: u64, changed_files: &[String]) -> Result<Listing, Trouble> {
        let Isolation { overlay, private_network } = self.isolation();
        let place =
            Place { slot, run: 0, isolation: Isolation { overlay, private_network: false }, loads_everything: true };
        let mut transcript = Transcript::new(0);
        let (death, wall) = self.execute(place, None, None, None, &mut transcript).await.map_err(Trouble::Refusal)?;
        self.sandbox.sources.add_imports(&transcript.imports);
        let (hints, advice) = (std::mem::take(&mut transcript.hints), transcript.advice());
        let mut notes = [self.notes.clone(), std::mem::take(&mut transcript.notes), self.sandbox.notes()].concat();
        let name = self.runner.describe();
        let trial = self.sandbox.hooks_need_network(Place { run: spare_run, ..place }, wall);
        let needs_network = trial.await.map_err(Trouble::Fault)?;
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
            ..self.runner.abilities()
        };
        let Some(listed) = transcript.into_suite(abilities) else {
            let Death { description, output, .. } = death;
            return Err(Trouble::Refusal(anyhow!(
                "the tests could not be listed: {name} {description}.\n{output}{advice}\n\
                 Check that the suite starts without flakesift, with the same arguments."
            )));
        };
        let (suite, mut uncollected) = listed.map_err(|error| Trouble::Refusal(error.into()))?;
        for module in &mut uncollected {
            self.as_in_work_tree(&mut module.message);
            module.message += &advice;
        }
        if suite.is_empty() && uncollected.is_empty() {
            return Err(Trouble::Refusal(anyhow!(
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

    pub async fn run(&self, request: &Request<'_>) -> Result<RunResult, Trouble> {
        let ids: Vec<_> = request.tests.iter().map(|(_, id)| self.secrets.revealed(id)).collect();
        let modules: Option<Vec<_>> =
            request.modules.as_ref().map(|modules| modules.iter().map(|name| self.secrets.revealed(name)).collect());
        let request = Request {
            tests: request.tests.iter().zip(&ids).map(|((test, _), id)| (*test, &**id)).collect(),
            modules: modules.as_ref().map(|modules| modules.iter().map(AsRef::as_ref).collect()),
            hints: &self.secrets.revealed(request.hints),
            ..request.clone()
        };
        let mut result = self.until_current(|| self.run_as_asked(&request)).await?;
        mask_result(&mut result, &self.secrets);
        result.exceptions.iter_mut().for_each(|exception| self.as_in_work_tree(&mut exception.failure.message));
        Ok(result)
    }

    /// A checkout is gone by the time that its messages are read, and its path would make them differ from CI's.
    fn as_in_work_tree(&self, message: &mut String) {
        if !self.work_tree.is_empty() {
            *message = message.replace(&*self.project.to_string_lossy(), &self.work_tree);
        }
    }

    async fn run_as_asked(&self, request: &Request<'_>) -> Result<RunResult, Trouble> {
        let asked: Vec<TestIx> = request.tests.iter().map(|(test, _)| *test).collect();
        let Some(arrangement) = self.conditions.arrange(request.twist, request.seeds) else {
            return Ok(not_made("this machine cannot bring its condition about".into()));
        };
        let mut plan = Plan {
            tests: request.tests.iter().map(|(_, id)| *id).collect(),
            modules: request.modules.clone(),
            seeds: request.seeds,
            launch: request.launch,
            twist: request.twist,
            is_drawn: request.is_drawn,
            wants_snapshots: request.wants_snapshots,
            is_in_original_order: asked.is_sorted(),
            // A quick test could otherwise be over before the strain begins.
            gated: request.slots.len() > 1 || arrangement.strain.is_some(),
            hints: request.hints,
        };
        let place = |slot| Place {
            slot,
            run: request.run,
            isolation: request.isolation,
            loads_everything: request.modules.is_none(),
        };
        if let (Launch::Forked, Some(forks), &[slot], true) =
            (plan.launch, &self.forks, &request.slots[..], request.isolation.overlay)
        {
            let Self { runner, sandbox, project, .. } = self;
            let fork = Fork {
                runner: &**runner,
                sandbox,
                project,
                place: place(slot),
                plan: &plan,
                test_timeout: request.test_timeout,
            };
            let mut transcript = Transcript::new(asked.len()).reporting_to(&request.pulse);
            if let Some((death, wall)) = forks.run(&fork, &mut transcript).await.map_err(Trouble::Fault)? {
                return Ok(RunResult { forked: true, ..transcript.into_result(&asked, death, wall) });
            }
        }
        if plan.launch == Launch::Forked {
            plan.launch = Launch::Fresh;
        }
        let copies = request.slots.iter().zip(Gate::for_processes(request.slots.len())).map(async |(&slot, gate)| {
            let attempt = self.run_fresh(request, place(slot), &plan, plan.gated.then_some(gate)).await;
            let Attempt { transcript, death, wall } = attempt.map_err(Trouble::Fault)?;
            Ok(transcript.into_result(&asked, death, wall))
        });
        let mut result = try_join_all(copies).await?.into_iter().reduce(worst_of).unwrap_or_default();
        if let Launch::Plain { with_hash_seed } = request.launch {
            let command = result.command.or_else(|| self.runner.plain_command(&plan, with_hash_seed));
            result.command = command.map(|command| arrangement.before(command));
        }
        Ok(result)
    }

    async fn run_fresh(
        &self,
        request: &Request<'_>,
        place: Place,
        plan: &Plan<'_>,
        gate: Option<Gate>,
    ) -> anyhow::Result<Attempt> {
        let Some(late) = &self.late_reports else {
            return self.attempt(request, place, plan.clone(), gate, None).await;
        };
        let gate = Mutex::new(gate);
        let part = |part: Range<usize>| {
            let gate = gate.lock().unwrap_or_else(PoisonError::into_inner).take();
            let twist = plan.twist.filter(|twist| twist.provocation().is_some() || part.len() == plan.tests.len());
            let plan = Plan { tests: plan.tests[part].to_vec(), twist, gated: gate.is_some(), ..plan.clone() };
            self.attempt(request, place, plan, gate, Some(late.timeout(request.test_timeout)))
        };
        late.settle(&plan.tests, part).await
    }

    async fn attempt(
        &self,
        request: &Request<'_>,
        place: Place,
        plan: Plan<'_>,
        gate: Option<Gate>,
        loading_timeout: Option<Duration>,
    ) -> anyhow::Result<Attempt> {
        let mut transcript = Transcript::new(request.tests.len()).reporting_to(&request.pulse);
        let timeouts = Some((request.test_timeout, loading_timeout));
        let (death, wall) = self.execute(place, Some(&plan), timeouts, gate, &mut transcript).await?;
        Ok(Attempt { transcript, death, wall })
    }

    /// Lists the suite if there is no plan. The timeouts are for a test and for loading.
    async fn execute(
        &self,
        place: Place,
        plan: Option<&Plan<'_>>,
        timeouts: Option<(Duration, Option<Duration>)>,
        gate: Option<Gate>,
        transcript: &mut Transcript,
    ) -> anyhow::Result<(Death, Duration)> {
        let mut room = self.sandbox.clone().prepare(place).await?;
        let stage = Stage { project: &self.project, folder: room.folder(), scratch: room.scratch(), slot: place.slot };
        let (command, instructions) = self.runner.invocation(&stage, plan)?;
        let (twist, seeds) = plan.map(|plan| (plan.twist, plan.seeds)).unwrap_or_default();
        let arrangement = self.conditions.arrange(twist, seeds).unwrap_or_default();
        let mut process = room.start(command, twist, &arrangement)?;
        let strains = match arrangement.strain {
            None => Strains::Never,
            Some(_) if self.conditions.levers.starts_slowly => Strains::InTests,
            Some(_) => Strains::OnceReady,
        };
        let (test_timeout, loading_timeout) = timeouts.unwrap_or((FIRST_TIMEOUT, None));
        let watch = Watch {
            runner: &*self.runner,
            room: &room,
            instructions,
            test_timeout,
            loading_timeout,
            gate,
            strains,
            is_fork: false,
        };
        let ended = supervise(&mut process, watch, transcript).await;
        let heard = hear_denials(&room, ended.as_ref().map(|(ended, _)| ended), transcript).await;
        transcript.leave_copy(room.folder(), &self.project);
        room.clear(process).await;
        heard?;
        match ended? {
            (Supervised::Ended(death), wall) => Ok((death, wall)),
            (Supervised::Parked(_), _) => Err(anyhow!("a test process acted as a fork server")),
        }
    }
}

/// Where the helper cannot report stopped writes, the messages of the failures have to.
async fn hear_denials(
    room: &Room,
    ended: Result<&Supervised, &anyhow::Error>,
    transcript: &mut Transcript,
) -> anyhow::Result<()> {
    let last_words = match ended {
        Ok(Supervised::Ended(death)) => death.output.clone(),
        Ok(Supervised::Parked(_)) => String::new(),
        Err(error) => error.to_string(),
    };
    let messages = transcript.messages().chain([(transcript.reached() as u32, &*last_words)]);
    let denials = messages
        .flat_map(|(position, message)| room.stopped_in(message).into_iter().map(move |write| (position, write)));
    for (position, write) in denials.collect::<Vec<_>>() {
        room.hear(write).await?.into_iter().for_each(|path| transcript.stopped(Some(position), path));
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
        longer.exceptions.extend(shorter.exceptions.into_iter().filter(|exception| exception.status.is_failure()));
        longer.exceptions.sort_by_key(|exception| (exception.position, !exception.status.is_failure()));
        longer.exceptions.dedup_by_key(|exception| exception.position);
    }
    longer
}
