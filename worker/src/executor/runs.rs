//! Makes one run in the way that it asks for: natively, in a fork, or in one fresh process or several.

use std::{
    ops::Range,
    sync::{Mutex, PoisonError},
    time::Duration,
};

use flakesift_core::{
    overlap::Arrangement,
    random::Seeds,
    run::{Incident, IncidentKind, Isolation, Launch, RunResult, Variation},
    suite::TestIx,
};
use futures::future::{Either, try_join_all};

use super::Executor;
use crate::{
    error::TaskError, fork_server::Fork, late_reports::FinishedProcess, masking::mask_result, runner::Plan,
    sandbox::SandboxRequest, shared_progress::SharedProgress, supervise::StartBarrier, transcript::Transcript,
};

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

impl Executor {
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
                let FinishedProcess { mut transcript, termination, wall } = attempt.map_err(TaskError::Fault)?;
                let reads = match transcript.reads.take() {
                    Some(paths) => {
                        Some(self.with_inputs(move |inputs, sources| inputs.of_reads(sources, &paths)).await?)
                    }
                    None => None,
                };
                Ok(RunResult { reads, ..transcript.into_result(&asked, termination, wall) })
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
