//! Runs many healthy tests once under a condition, and follows the failures.

use std::{collections::HashMap, rc::Rc};

use flakesift_core::{
    delay::{Activity, Delay},
    order::{Draw, Order},
    outcome::{Side, Status},
    provocation::Provocation,
    report::Cause,
    run::{Launch, Load, Parallelism, Purpose, RunSpec, Variation},
    suite::TestIx,
};
use futures::future::join_all;

use super::{
    Trials,
    check::{self, Check, offered},
    delays, with_tried,
};
use crate::{
    evidence::run::{Occurrence, Run},
    experiments::toolkit::{context, handle::Handle, view::View},
};

/// For each test and condition that is not steady.
const MOST_CHECKS: usize = 2;
/// Runs that go on after a crash, in one pass over the suite.
const MOST_REMAINDERS: usize = 8;

/// Of each kind, where the runner does not tell how many a test has.
const MOST_UNSEEN_PLACES: u32 = 6;
const MOST_DELAYS: usize = 200;

/// The runs of one pass: the first, and those that go on after a crash.
pub(super) struct Pass(Vec<Rc<Run>>);

impl Pass {
    /// Runs `tests` in their original order.
    pub async fn over(handle: &Handle, tests: &[TestIx], variation: Variation, parallelism: Parallelism) -> Self {
        let (mut next, mut runs) = (spec(handle, tests, variation, parallelism), Vec::new());
        while let Some(spec) = next.filter(|_| runs.len() < MOST_REMAINDERS) {
            let run = handle.run(spec).await;
            next = run.remainder(handle.suite());
            runs.push(run);
        }
        Self(runs)
    }

    pub fn seconds(&self) -> f64 {
        self.0.iter().map(|run| run.wall.as_secs_f64()).sum()
    }

    /// The failures of tests that are still candidates for `cause`.
    pub fn leads(&self, handle: &Handle, cause: Cause) -> Vec<Occurrence> {
        let of_run = |run: &Rc<Run>| {
            let is_lead = |(_, (test, status)): &(_, (_, Status))| {
                status.is_failure() && is_candidate(&handle.view(), *test, cause)
            };
            let failed = run.outcomes().enumerate().filter(is_lead);
            failed.map(|(position, _)| Occurrence { run: run.clone(), position }).collect::<Vec<_>>()
        };
        self.0.iter().flat_map(of_run).collect()
    }
}

/// What each test was seen to use, where the runner can see that.
pub(super) struct Survey {
    activities: Option<HashMap<TestIx, Activity>>,
    pub seconds: f64,
}

impl Survey {
    pub async fn of(handle: &Handle, tests: &[TestIx]) -> Self {
        if !handle.suite().abilities().sees_activity {
            return Self { activities: None, seconds: 0.0 };
        }
        let watch =
            async |tests| Pass::over(handle, tests, Variation::Delayed(Delay::default()), Parallelism::Any).await;
        let mut pass = watch(tests).await;
        // A test with a close race fails at times when it is watched, and is just the one to keep.
        let upset = Vec::from_iter(pass.leads(handle, Cause::Timing).iter().map(Occurrence::test));
        pass.0.extend(watch(&upset).await.0);
        let mut activities = HashMap::new();
        for (run, &test) in pass.0.iter().flat_map(|run| run.order.iter().map(move |test| (run, test))) {
            let Some(mut activity) = run.activity_of(test).cloned() else { continue };
            // Being watched may be enough to upset a test, and then a delay shows nothing.
            if run.side_of(test) != Some(Side::Pass) {
                (activity.starts, activity.others) = (0, 0);
            }
            activities.insert(test, activity);
        }
        Self { activities: Some(activities), seconds: pass.seconds() }
    }

    pub fn is_known(&self) -> bool {
        self.activities.is_some()
    }

    pub fn activity_of(&self, test: TestIx) -> Option<&Activity> {
        self.activities.as_ref()?.get(&test)
    }

    pub fn may_reach(&self, variation: &Variation, test: TestIx) -> bool {
        let (needs, activity) = (variation.provocation().map_or(&[][..], Provocation::needs), self.activity_of(test));
        match variation.delay() {
            Some(delay) if self.is_known() => activity.is_some_and(|own| own.is_reached_by(delay)),
            Some(delay) => delay.number < MOST_UNSEEN_PLACES,
            None => {
                !self.is_known() || needs.iter().all(|needed| activity.is_some_and(|own| own.uses.contains(needed)))
            }
        }
    }

    /// The delays that reach any of the `tests`, in the order to try them.
    pub fn delays(&self, tests: &[TestIx]) -> Vec<Variation> {
        let all = delays::in_turn().take(MOST_DELAYS).map(Variation::Delayed);
        all.filter(|delay| tests.iter().any(|&test| self.may_reach(delay, test))).collect()
    }
}

pub(super) fn is_candidate(view: &View, test: TestIx, cause: Cause) -> bool {
    let entry = &view.ledger[test];
    let is_skipped = entry.skips > 0 && entry.counts().scored().passed == 0;
    let is_known = view.findings.of(test).is_sure_of(cause);
    view.job.is_target(test)
        && !(view.only_watches(test) || entry.has_failed() || entry.is_set_aside || is_skipped || is_known)
}

pub(super) fn forks(handle: &Handle, provocation: Provocation) -> bool {
    provocation == Provocation::RandomSeed && handle.view().can_fork()
}

fn spec(handle: &Handle, tests: &[TestIx], variation: Variation, parallelism: Parallelism) -> Option<RunSpec> {
    let (end, forks) = (tests.last()?.0 + 1, variation.provocation().is_some_and(|own| forks(handle, own)));
    let is_deadly = |run: &Rc<Run>| matches!(run.statuses.last(), Some(Status::TimedOut | Status::Crashed));
    // The whole order takes no room in the store, but it would wait for every hang again.
    let is_whole = 10 * tests.len() > 9 * handle.suite().len() && !handle.view().ledger.rounds().iter().any(is_deadly);
    let mut spec = check::spec(handle, &[], tests, Some(variation));
    spec.purpose = Purpose::Screening { serial: handle.with_state(|trials: &mut Trials| trials.serial) };
    if is_whole && handle.suite().pins().is_empty() {
        (spec.order, spec.load) = (Order::Drawn { draw: Draw::ORIGINAL, from: 0, to: end }, Load::Suite);
    }
    if forks {
        (spec.launch, spec.seeds) = (Launch::Forked, handle.job.fork_seeds(spec.seeds));
    }
    spec.parallelism = if parallelism == Parallelism::Any { spec.parallelism } else { parallelism };
    Some(spec)
}

/// Whether each test that fails under the condition needs runs of its own.
pub(super) fn is_checked_alone(provocation: Provocation) -> bool {
    // Among others, a test could be their victim when it runs twice, and the clock would leap for each of them.
    provocation.is_seed() || matches!(provocation, Provocation::Twice | Provocation::Second)
}

/// The first lead of each test that is still worth a check, or the one with the least delay.
pub(super) fn worth_checking(handle: &Handle, provocation: Provocation, mut leads: Vec<Occurrence>) -> Vec<Occurrence> {
    let millis = |lead: &Occurrence| lead.run.spec.variation.as_ref().and_then(Variation::delay).map(|own| own.millis);
    leads.sort_by_key(|lead| (lead.test(), millis(lead)));
    leads.dedup_by_key(|lead| lead.test());
    leads.retain(|lead| {
        let checks =
            with_tried(handle, lead.test(), |tried| tried.checked.iter().filter(|&&done| done == provocation).count());
        checks < MOST_CHECKS && is_candidate(&handle.view(), lead.test(), provocation.cause())
    });
    leads
}

/// Gives the number of tests that the condition is shown to make fail.
pub(super) async fn follow(handle: &Handle, provocation: Provocation, leads: Vec<Occurrence>) -> u32 {
    let (leads, check) = (worth_checking(handle, provocation, leads), Check::of(handle, provocation));
    if provocation == Provocation::Delays {
        return delays::follow(handle, &leads).await;
    }
    if !is_checked_alone(provocation) {
        return check.screen_and_compare(leads.iter().map(Occurrence::test).collect()).await;
    }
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
pub(super) async fn try_their_seeds(handle: &Handle, provocation: Provocation, mut leads: Vec<Occurrence>) {
    if handle.suite().abilities().unseeded || provocation == Provocation::Twice {
        return;
    }
    let is_of_every_run =
        |other| matches!(other, Provocation::RandomSeed | Provocation::HashSeed) && other != provocation;
    for seed in offered(handle, is_of_every_run).concat() {
        leads.retain(|lead| handle.view().findings.of(lead.test()).triggers.is_empty());
        follow(handle, seed, leads.clone()).await;
    }
}
