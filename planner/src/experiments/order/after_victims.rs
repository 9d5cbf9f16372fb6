//! Does a victim that has failed leave something behind in turn?
//!
//! It may skip its own clean-up as it fails. Few orders have a polluter, its victim and then the next victim with no
//! cleaner between, so the other tests are tried directly after that pair.

use std::collections::HashSet;

use flakesift_core::{
    order::Order,
    outcome::Side,
    report::Kind,
    run::{Launch, RunSpec},
    suite::{Hosting, TestIx},
};
use futures::future::join_all;

use crate::experiments::toolkit::{
    conclusion::Conclusion,
    context::{self, Step},
    handle::Handle,
    imitation::imitation,
    view::View,
};

/// Of what the job has cost until then.
const SHARE: f64 = 0.25;
const LEAST_SECONDS: f64 = 2.0;
/// The tests that are tried after one pair before the next has its turn.
const AT_ONCE: usize = 32;

/// Each victim after its polluter, unless the two have been tried.
fn polluted_states(view: &View, tried: &HashSet<TestIx>) -> Vec<(TestIx, Vec<Step>)> {
    let state = |&test: &TestIx| match &view.findings.of(test).conclusion {
        Some(Conclusion::OrderDependent(od)) if od.kind == Kind::Victim && od.is_reliable && !od.steps.is_empty() => {
            Some((test, [&od.base[..], &od.steps, &[Step::Test(test)]].concat()))
        }
        _ => None,
    };
    let mut states: Vec<_> =
        view.findings.by_test.keys().filter(|test| !tried.contains(test)).filter_map(state).collect();
    states.sort_by_key(|(test, _)| *test);
    states
}

/// The healthy tests that have yet to follow `victim`, the nearest first.
fn followers(view: &View, victim: TestIx) -> Vec<TestIx> {
    let (job, suite) = (view.job, &view.job.suite);
    let is_apart = |test| suite.module_of(test) != suite.module_of(victim);
    let is_due = |&test: &TestIx| {
        let can_share = !is_apart(test) || suite.abilities().hosting != Hosting::Apart;
        let is_healthy = !view.has_failed(test) && view.ledger[test].counts().scored().passed > 0;
        can_share
            && is_healthy
            && job.is_judged(test)
            && job.isolates(test)
            && (job.policy.deepen || job.is_unexamined(test))
    };
    let mut tests: Vec<TestIx> = job.targets.iter().copied().filter(is_due).collect();
    tests.sort_by_key(|&test| (is_apart(test), test.0.abs_diff(victim.0)));
    tests
}

pub(crate) async fn try_after_victims(handle: Handle) {
    if !handle.job.provokes_unasked {
        return;
    }
    let (mut tried, mut seconds_left) = (HashSet::new(), None);
    loop {
        let untried = |view: &View| {
            let is_time = || !view.job.targets.iter().any(|&test| view.needs_rounds(test));
            Some(polluted_states(view, &tried)).filter(|states| !states.is_empty() && is_time())
        };
        let states = handle.until(untried).await;
        tried.extend(states.iter().map(|(victim, _)| *victim));
        let left = seconds_left
            .get_or_insert_with(|| (SHARE * handle.view().spending.unprovoked_seconds()).max(LEAST_SECONDS));
        let followers: Vec<_> = states.iter().map(|(victim, _)| followers(&handle.view(), *victim)).collect();
        for turn in 0..handle.suite().len().div_ceil(AT_ONCE) {
            for ((_, steps), followers) in states.iter().zip(&followers) {
                let Some(tests) = followers.chunks(AT_ONCE).nth(turn) else { continue };
                let each = handle.view().timing.alone_seconds(&handle.job, handle.view().can_fork());
                let tests = &tests[..tests.len().min((*left / each.max(1e-3)) as usize)];
                // A fork server keeps the modules that it has loaded for as long as the next run has the same.
                let mut tests = tests.to_vec();
                tests.sort_unstable();
                *left -=
                    join_all(tests.into_iter().map(|test| try_after(&handle, steps, test))).await.iter().sum::<f64>();
                if *left <= 0.0 {
                    return;
                }
            }
        }
    }
}

/// A failure in a fresh process is a lead as any other. Gives the seconds that it took.
async fn try_after(handle: &Handle, steps: &[Step], test: TestIx) -> f64 {
    let (load, order) = context::arrange(handle.suite(), &[], steps, test);
    let fresh = imitation(handle, Order::Listed(order), load);
    let fresh = RunSpec { parallelism: handle.view().parallelism(test), ..fresh };
    if !handle.view().can_fork() {
        return handle.run(fresh).await.wall.as_secs_f64();
    }
    let seeds = handle.job.fork_seeds(fresh.seeds);
    let fork = handle.run(RunSpec { launch: Launch::Forked, seeds, ..fresh.clone() }).await;
    if fork.forked && fork.side_of(test) == Some(Side::Fail) {
        handle.run(RunSpec { seeds, ..fresh }).await;
    }
    fork.wall.as_secs_f64()
}
