//! Runs the healthy tests under each condition, and spends more on the conditions that pay.

use std::rc::Rc;

use flakesift_core::{
    order::{Draw, Order},
    outcome::Status,
    provocation::Provocation,
    report::{Cause, counted},
    run::{Launch, Load, Parallelism, Purpose, RunSpec, Variation},
    suite::TestIx,
};
use futures::future::join_all;

use super::{
    Trials,
    check::{self, Check, offered},
    with_tried,
};
use crate::{
    evidence::run::{Occurrence, Run},
    experiments::toolkit::{
        context,
        findings::{JobEvent, Observation},
        handle::Handle,
        view::View,
    },
};

/// After a first run under each condition. Together they take about as long as the job's rounds.
const WAVES: u32 = 4;
/// Forks are cheap, and the first ones include starting the process to fork from.
const FIRST_FORKS: u32 = 8;
/// The most runs of one condition in a wave, for each round of the job.
const MOST_RUNS_PER_ROUND: u32 = 3;
/// For each test and condition that is not steady.
const MOST_CHECKS: usize = 2;
/// Runs that go on after a crash, in one pass over the suite.
const MOST_REMAINDERS: usize = 8;
const PROVOKED_CAUSES: [Cause; 6] =
    [Cause::Timing, Cause::Clock, Cause::Timezone, Cause::Locale, Cause::HashSeed, Cause::RandomSeed];

struct Arm {
    provocation: Provocation,
    /// Of each of its passes over the suite.
    seconds: Vec<f64>,
    found: u32,
    /// For the next wave.
    runs: u32,
}

impl Arm {
    /// A solo run leaves every other slot idle, so only the first is one.
    fn runs_solo(&self) -> bool {
        self.provocation.needs_idle_cores() && self.seconds.is_empty()
    }
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values.get(values.len().saturating_sub(1) / 2).map_or(0.0, |&value| value).max(1e-3)
}

pub(crate) async fn screen_suite(handle: Handle) {
    const IF_UNFINISHED: &str = "The job ended before its provoked runs did, so more tests may be sensitive.";
    let policy = &handle.job.policy;
    if (policy.provoke || policy.twice) && !policy.only_measures {
        handle.noting_if_unfinished(IF_UNFINISHED, screen(handle.clone())).await;
    }
}

async fn screen(handle: Handle) {
    handle.until(|view| view.setup.map(drop)).await;
    let (policy, forks) = (&handle.job.policy, handle.view().can_fork());
    let arm = |provocation| {
        let runs = if provocation == Provocation::RandomSeed && forks { FIRST_FORKS } else { 1 };
        Arm { provocation, seconds: Vec::new(), found: 0, runs }
    };
    let causes = offered(&handle, |one| if one == Provocation::Twice { policy.twice } else { policy.provoke });
    let mut causes: Vec<Vec<Arm>> = causes.into_iter().map(|all| all.into_iter().map(arm).collect()).collect();
    let mut round_seconds = None;
    for _ in 0..=WAVES {
        join_all(causes.iter_mut().map(|arms| pursue(&handle, arms))).await;
        let mut arms: Vec<&mut Arm> = causes.iter_mut().flatten().collect();
        let firsts = || median(arms.iter().filter_map(|arm| arm.seconds.first().copied()).collect());
        let round = *round_seconds.get_or_insert_with(firsts);
        apportion(&mut arms, round, handle.job.share(handle.job.passes_needed));
    }
    let arms: Vec<&Arm> = causes.iter().flatten().collect();
    notes(&handle, &arms).into_iter().for_each(|note| handle.tell(JobEvent::Note(note)));
}

/// Shares a wave's time by what each condition has found for the time that it has had.
fn apportion(arms: &mut [&mut Arm], round_seconds: f64, rounds: u32) {
    let promise = |arm: &Arm| match arm.provocation.is_steady() {
        true => 0.0,
        false => f64::from(arm.found + 1) / (arm.seconds.iter().sum::<f64>() + round_seconds),
    };
    let (all, seconds) =
        (arms.iter().map(|arm| promise(arm)).sum::<f64>(), round_seconds * f64::from(rounds) / f64::from(WAVES));
    for arm in arms {
        let runs = seconds * promise(arm) / all.max(f64::MIN_POSITIVE) / median(arm.seconds.clone());
        arm.runs = (runs.round() as u32).min(MOST_RUNS_PER_ROUND * rounds);
    }
}

fn is_candidate(view: &View, test: TestIx, cause: Cause) -> bool {
    let entry = &view.ledger[test];
    let is_skipped = entry.skips > 0 && entry.counts().scored().passed == 0;
    let is_known = view.findings.of(test).is_sure_of(cause);
    view.job.is_target(test) && !(view.only_watches(test) || entry.has_failed() || is_skipped || is_known)
}

/// One wave of the conditions of one cause. Their leads are checked in turn, as the first may settle the others'.
async fn pursue(handle: &Handle, arms: &mut [Arm]) {
    let passes = arms.iter().map(|arm| join_all((0..arm.runs).map(|_| pass(handle, arm))));
    let passes = join_all(passes).await;
    for (arm, passes) in arms.iter_mut().zip(passes) {
        let (seconds, leads): (Vec<_>, Vec<_>) = passes.into_iter().flatten().unzip();
        arm.seconds.extend(seconds);
        let leads = leads.concat();
        arm.found += follow(handle, arm.provocation, leads.clone()).await;
        try_their_seeds(handle, arm.provocation, leads).await;
    }
    for arm in arms.iter_mut().filter(|arm| arm.provocation.cause() == Cause::Timing) {
        let mut weak: Vec<TestIx> = {
            let view = handle.view();
            let is_unchecked =
                |&test: &TestIx| !with_tried(handle, test, |tried| tried.checked.contains(&arm.provocation));
            let reacting = view.findings.by_test.iter().filter(|(_, found)| found.reacts_to(Cause::Timing));
            reacting
                .map(|(&test, _)| test)
                .filter(|&test| is_candidate(&view, test, Cause::Timing))
                .filter(is_unchecked)
                .collect()
        };
        weak.sort_unstable();
        Check { handle, provocation: arm.provocation, seeds: Default::default(), context: &[] }
            .screen_and_compare(weak)
            .await;
    }
}

/// Runs the candidates once in their original order. Gives its seconds and its failures, unless there are no candidates.
async fn pass(handle: &Handle, arm: &Arm) -> Option<(f64, Vec<Occurrence>)> {
    let mut whole = whole_pass(handle, arm.provocation)?;
    if arm.runs_solo() {
        whole.parallelism = Parallelism::Solo;
    }
    let (mut next, mut seconds, mut leads) = (Some(whole), 0.0, Vec::new());
    for _ in 0..MOST_REMAINDERS {
        let Some(spec) = next else { break };
        let run = handle.run(spec).await;
        seconds += run.wall.as_secs_f64();
        leads.extend(note_failures(handle, &run, arm.provocation));
        next = run.remainder(handle.suite());
    }
    Some((seconds, leads))
}

fn whole_pass(handle: &Handle, provocation: Provocation) -> Option<RunSpec> {
    let (tests, is_whole, forks) = {
        let view = handle.view();
        let targets = handle.job.targets.iter().copied();
        let tests: Vec<TestIx> = targets.filter(|&test| is_candidate(&view, test, provocation.cause())).collect();
        let is_deadly = |run: &Rc<Run>| matches!(run.statuses.last(), Some(Status::TimedOut | Status::Crashed));
        // The whole order takes no room in the store, but it would wait for every hang again.
        let is_whole = 2 * tests.len() > handle.suite().len() && !view.ledger.rounds().iter().any(is_deadly);
        (tests, is_whole, provocation == Provocation::RandomSeed && view.can_fork())
    };
    let end = tests.last()?.0 + 1;
    let mut spec = check::spec(handle, &[], &tests, Some(Variation::Provoked(provocation)));
    spec.purpose = Purpose::Screening { serial: handle.with_state(|trials: &mut Trials| trials.serial) };
    if is_whole && handle.suite().pins().is_empty() {
        (spec.order, spec.load) = (Order::Drawn { draw: Draw::ORIGINAL, from: 0, to: end }, Load::Suite);
    }
    if forks {
        (spec.launch, spec.seeds) = (Launch::Forked, handle.job.fork_seeds(spec.seeds));
    }
    Some(spec)
}

fn note_failures(handle: &Handle, run: &Rc<Run>, provocation: Provocation) -> Vec<Occurrence> {
    let mut leads = Vec::new();
    for (position, (test, _)) in run.outcomes().enumerate().filter(|(_, (_, status))| status.is_failure()) {
        if !is_candidate(&handle.view(), test, provocation.cause()) {
            continue;
        }
        if handle.view().findings.of(test).failed_under.is_empty()
            && with_tried(handle, test, |tried| tried.checked.is_empty())
        {
            handle.tell(JobEvent::Suspected { test, context: format!("fails {}", provocation.description()) });
        }
        // A fork's failure may be its own.
        if !run.forked {
            handle.report(test, Observation::FailedUnder(provocation));
        }
        leads.push(Occurrence { run: run.clone(), position });
    }
    leads
}

/// Gives the number of tests that the condition is shown to make fail.
async fn follow(handle: &Handle, provocation: Provocation, mut leads: Vec<Occurrence>) -> u32 {
    leads.sort_by_key(Occurrence::test);
    leads.dedup_by_key(|lead| lead.test());
    leads.retain(|lead| {
        let view = handle.view();
        let checks =
            with_tried(handle, lead.test(), |tried| tried.checked.iter().filter(|&&done| done == provocation).count());
        checks < MOST_CHECKS && is_candidate(&view, lead.test(), provocation.cause())
    });
    let check = Check { handle, provocation, seeds: Default::default(), context: &[] };
    if !provocation.is_seed() && provocation != Provocation::Twice {
        return check.screen_and_compare(leads.iter().map(Occurrence::test).collect()).await;
    }
    // Each has its own seed. And run twice among others, a test could be their victim.
    let alone = async |lead: &Occurrence| {
        let (check, tests) = (Check { seeds: lead.run.spec.seeds, ..check }, vec![lead.test()]);
        let (screened, before) = (check.screen(tests.clone()).await, context::before(lead, handle.suite()));
        // What a generator gives depends on what was drawn from it before.
        match screened.is_empty() && provocation == Provocation::RandomSeed && !before.is_empty() {
            true => Check { context: &before, ..check }.screen_and_compare(tests).await,
            false => check.compare(&screened).await,
        }
    };
    join_all(leads.iter().map(alone)).await.into_iter().sum()
}

/// Where every run has seeds, a failure that its condition does not explain may be theirs.
async fn try_their_seeds(handle: &Handle, provocation: Provocation, mut leads: Vec<Occurrence>) {
    if handle.suite().abilities().unseeded || provocation == Provocation::Twice {
        return;
    }
    for seed in offered(handle, |other| other.is_seed() && other != provocation).concat() {
        leads.retain(|lead| handle.view().findings.of(lead.test()).triggers.is_empty());
        follow(handle, seed, leads.clone()).await;
    }
}

fn notes(handle: &Handle, arms: &[&Arm]) -> Vec<String> {
    let has = |cause| arms.iter().any(|arm| arm.provocation.cause() == cause);
    let list = |causes: Vec<Cause>| causes.into_iter().map(Cause::phrase).collect::<Vec<_>>().join(", ");
    let mut notes = Vec::new();
    if handle.job.policy.provoke {
        let (mut varied, lacking): (Vec<_>, Vec<_>) = PROVOKED_CAUSES.into_iter().partition(|&cause| has(cause));
        varied.extend(has(Cause::Network).then_some(Cause::Network));
        let passes = counted(arms.iter().map(|arm| arm.seconds.len()).sum::<usize>(), "provoked run");
        let lacking = if lacking.is_empty() {
            String::new()
        } else {
            format!(" This runner or machine cannot vary {}.", list(lacking))
        };
        let varied = if varied.is_empty() { "nothing".into() } else { list(varied) };
        notes.push(format!("{passes} varied {varied}.{lacking}"));
    }
    if handle.job.policy.twice && !has(Cause::Nio) {
        notes.push("This runner cannot repeat a test in one process, so --twice did nothing.".into());
    }
    notes
}
