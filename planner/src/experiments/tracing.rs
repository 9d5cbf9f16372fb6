//! What does each module read? Later jobs count this one's passes for as long as that is unchanged.

use std::collections::BTreeMap;

use flakesift_core::{
    order::{Draw, Order},
    run::{Load, RunSpec, Variation},
    suite::{Hosting, ModuleIx, TestIx},
};

use super::toolkit::{handle::Handle, imitation::imitation, view::View};

/// Most victims show in these, so they go first.
const FIRST_ROUNDS: u32 = 9;
/// Of the rounds of a whole job. The modules that do not fit are left to later jobs.
const SHARE_OF_ROUNDS: f64 = 0.5;

pub(super) async fn trace_modules(handle: Handle) {
    let (job, suite) = (&handle.job, handle.suite());
    if job.carried.untraced.is_empty() {
        return;
    }
    let is_time = |view: &View| {
        view.spending.rounds() >= FIRST_ROUNDS || !job.targets.iter().any(|&test| view.needs_rounds(test))
    };
    handle.until(|view| view.setup.filter(|_| is_time(view))).await;
    let mut modules =
        BTreeMap::<ModuleIx, Vec<TestIx>>::from_iter(job.carried.untraced.iter().map(|&own| (own, Vec::new())));
    for test in suite.indices() {
        modules.get_mut(&suite.module_of(test)).into_iter().for_each(|tests| tests.push(test));
    }
    modules.retain(|_, tests| !tests.is_empty());
    let trace = |order, load| {
        let spec = imitation(&handle, order, load);
        drop(handle.run(RunSpec { variation: Some(Variation::Traced), ..spec }));
    };
    if !job.has_divisible_rounds() {
        return modules.keys().take(1).for_each(|_| trace(Order::whole(Draw::ORIGINAL, suite), Load::Suite));
    }
    let (startup, tests) = {
        let timing = &handle.view().timing;
        (timing.startup_seconds(), timing.test_seconds())
    };
    // A process that loads one module starts sooner than one that loads them all.
    let start = if suite.abilities().hosting == Hosting::Apart { 0.0 } else { startup / 2.0 };
    let affordable = SHARE_OF_ROUNDS * f64::from(job.passes_needed) * (startup + tests) / start.max(f64::EPSILON);
    modules.into_values().take(affordable as usize + 1).for_each(|tests| trace(Order::Listed(tests), Load::OWN));
}
