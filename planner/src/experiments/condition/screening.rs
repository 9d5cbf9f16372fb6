//! For `--provoke` and `--twice`: runs the healthy tests under each condition, and spends more on the conditions that pay.

use flakesift_core::{
    provocation::Provocation,
    report::{Cause, counted},
    run::{Parallelism, Variation},
    suite::TestIx,
};
use futures::future::join_all;

use super::{
    check::{Check, offered},
    delays::Search,
    passes::{Pass, Survey, follow, forks, is_candidate, try_their_seeds},
    with_tried,
};
use crate::{
    evidence::run::Occurrence,
    experiments::toolkit::{
        findings::{JobEvent, Observation},
        handle::Handle,
    },
};

/// After a first run under each condition. Together they take about as long as the job's rounds.
const WAVES: u32 = 4;
/// Forks are cheap, and the first ones include starting the process to fork from.
const FIRST_FORKS: u32 = 8;
/// Most tests have no more places that matter.
const FIRST_DELAYS: u32 = 12;
/// The most runs of one condition in a wave, for each round of the job.
const MOST_RUNS_PER_ROUND: u32 = 3;
const PROVOKED_CAUSES: [Cause; 7] =
    [Cause::Timing, Cause::Clock, Cause::Timezone, Cause::Locale, Cause::HashSeed, Cause::RandomSeed, Cause::Unordered];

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

pub(super) async fn screen(handle: Handle) {
    handle.until(|view| view.setup.map(drop)).await;
    let policy = &handle.job.policy;
    let arm = |provocation| {
        let usual = if forks(&handle, provocation) { FIRST_FORKS } else { 1 };
        let runs = if provocation == Provocation::Delays { FIRST_DELAYS } else { usual };
        Arm { provocation, seconds: Vec::new(), found: 0, runs }
    };
    let is_repeated = policy.twice || handle.job.provokes_unasked;
    let causes = offered(&handle, |one| if one == Provocation::Twice { is_repeated } else { policy.provoke });
    let survey =
        &Survey::of(&handle, &if policy.provoke { candidates(&handle, Cause::Timing) } else { Vec::new() }).await;
    let mut causes: Vec<Vec<Arm>> = causes.into_iter().map(|all| all.into_iter().map(arm).collect()).collect();
    let mut round_seconds = None;
    for _ in 0..=WAVES {
        join_all(causes.iter_mut().map(|arms| pursue(&handle, survey, arms))).await;
        let mut arms: Vec<&mut Arm> = causes.iter_mut().flatten().collect();
        let firsts = || median(arms.iter().filter_map(|arm| arm.seconds.first().copied()).collect());
        let round = *round_seconds.get_or_insert_with(firsts);
        apportion(&mut arms, round, handle.job.share(handle.job.passes_needed));
    }
    measure_timing(&handle, survey).await;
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

fn candidates(handle: &Handle, cause: Cause) -> Vec<TestIx> {
    let view = handle.view();
    handle.job.targets.iter().copied().filter(|&test| is_candidate(&view, test, cause)).collect()
}

/// Pauses and load show that a test is sensitive, but neither how much nor where. A delay does.
async fn measure_timing(handle: &Handle, survey: &Survey) {
    let is_unmeasured = |&test: &TestIx| {
        let view = handle.view();
        let is_rough =
            view.findings.of(test).triggers.iter().any(|own| own.cause() == Cause::Timing && own.delay.is_none());
        is_rough && !view.ledger[test].has_failed() && (!survey.is_known() || survey.activity_of(test).is_some())
    };
    let has_delays = handle.suite().abilities().provocations.contains(Provocation::Delays);
    let tests: Vec<TestIx> =
        handle.job.targets.iter().copied().filter(|test| has_delays && is_unmeasured(test)).collect();
    join_all(
        tests
            .into_iter()
            .map(async |test| Search { handle, test, context: &[] }.hunt(&[], survey.activity_of(test)).await),
    )
    .await;
}

/// One wave of the conditions of one cause. Their leads are checked in turn, as the first may settle the others'.
async fn pursue(handle: &Handle, survey: &Survey, arms: &mut [Arm]) {
    let passes = arms.iter().map(|arm| join_all((0..arm.runs).map(|number| pass(handle, survey, arm, number))));
    let passes = join_all(passes).await;
    for (arm, passes) in arms.iter_mut().zip(passes) {
        let (seconds, leads): (Vec<_>, Vec<_>) = passes.into_iter().flatten().unzip();
        arm.seconds.extend(seconds);
        let leads = leads.concat();
        arm.found += follow(handle, arm.provocation, leads.clone()).await;
        try_their_seeds(handle, arm.provocation, leads).await;
    }
    let is_rough = |arm: &&Arm| arm.provocation.cause() == Cause::Timing && arm.provocation != Provocation::Delays;
    for arm in arms.iter().filter(is_rough) {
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
        Check::of(handle, arm.provocation).screen_and_compare(weak).await;
    }
}

/// Runs the candidates once in their original order. Gives its seconds and its failures, unless there are no candidates.
async fn pass(handle: &Handle, survey: &Survey, arm: &Arm, number: u32) -> Option<(f64, Vec<Occurrence>)> {
    let (provocation, mut tests) = (arm.provocation, candidates(handle, arm.provocation.cause()));
    let mut variation = Variation::Provoked(provocation);
    if provocation == Provocation::Delays {
        variation = survey.delays(&tests).into_iter().nth(arm.seconds.len() + number as usize)?;
        tests.retain(|&test| survey.may_reach(&variation, test));
    }
    tests.first()?;
    let pass =
        Pass::over(handle, &tests, variation, if arm.runs_solo() { Parallelism::Solo } else { Parallelism::Any }).await;
    let leads = pass.leads(handle, provocation.cause());
    leads.iter().for_each(|lead| note_failure(handle, lead, provocation));
    Some((pass.seconds(), leads))
}

fn note_failure(handle: &Handle, lead: &Occurrence, provocation: Provocation) {
    let test = lead.test();
    if handle.view().findings.of(test).failed_under.is_empty()
        && with_tried(handle, test, |tried| tried.checked.is_empty())
    {
        handle.tell(JobEvent::Suspected { test, context: format!("fails {}", provocation.description()) });
    }
    // A fork's failure may be its own.
    if !lead.run.forked {
        handle.report(test, Observation::FailedUnder(provocation));
    }
}

fn notes(handle: &Handle, arms: &[&Arm]) -> Vec<String> {
    let has = |cause| arms.iter().any(|arm| arm.provocation.cause() == cause);
    let list = |causes: Vec<Cause>| causes.into_iter().map(Cause::phrase).collect::<Vec<_>>().join(", ");
    let mut notes = Vec::new();
    let passes = arms.iter().map(|arm| arm.seconds.len()).sum::<usize>();
    if handle.job.policy.provoke && (passes > 0 || arms.is_empty()) {
        let (mut varied, lacking): (Vec<_>, Vec<_>) = PROVOKED_CAUSES.into_iter().partition(|&cause| has(cause));
        varied.extend(has(Cause::Network).then_some(Cause::Network));
        let passes = counted(passes, "provoked run");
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
