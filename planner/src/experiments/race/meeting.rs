//! Makes the runs in which pairs of tests overlap that the job's native runs keep apart.

use std::collections::HashSet;

use flakesift_core::{
    order::{Draw, Order},
    outcome::Mode,
    overlap::{Arrangement, Concurrency},
    random::{Generator, Stream},
    run::{Purpose, RunSpec, Variation},
    suite::TestIx,
};
use futures::future::join_all;

use crate::{
    evidence::native::{FIRST_RUNS, thorough_runs},
    experiments::toolkit::{handle::Handle, imitation::native, view::View},
};

/// A job has one shuffled run of the project's own command for so many passes that a test needs.
const PASSES_PER_SHUFFLE: u32 = 12;
/// In a job about a change, the whole suite's command runs only so often.
const WATCHING_RUNS: u32 = 4;

#[derive(Default)]
struct IsOver(bool);

pub(super) fn is_over(handle: &Handle) -> bool {
    handle.with_state(|IsOver(is_over)| *is_over)
}

pub(crate) async fn let_pairs_meet(handle: Handle) {
    let is_known = |view: &View| view.native.runs >= FIRST_RUNS && view.native.is_usable();
    let concurrency = handle.until(|view| is_known(view).then_some(view.overlaps.concurrency)).await;
    let job = &handle.job;
    let modules_with = |is_wanted: &dyn Fn(TestIx) -> bool| {
        let wanted = job.targets.iter().copied().filter(|&test| is_wanted(test));
        let modules: HashSet<_> = wanted.map(|test| job.suite.module_of(test)).collect();
        Order::Listed(job.suite.indices().filter(|&test| modules.contains(&job.suite.module_of(test))).collect())
    };
    let order = match concurrency {
        Concurrency::AcrossModules => Order::whole(Draw::ORIGINAL, &job.suite),
        Concurrency::WithinModules if job.meetings() > 0 && !job.carried.coverage.has_native_findings => {
            modules_with(&|test| job.is_new(test))
        }
        Concurrency::WithinModules if job.is_narrow() => modules_with(&|test| job.is_judged(test)),
        Concurrency::Serial | Concurrency::WithinModules => job.native_order(),
    };
    let mut runs = OverlapRuns { handle: &handle, order, made: 0 };
    // The job's native runs note only its own tests, so it takes these to see what ran beside one that failed.
    let has_failed = |view: &View| job.targets.iter().any(|&test| view.native.of(test).tally.failed > 0);
    let lacks_partners = concurrency == Concurrency::WithinModules
        && runs.order.len() > job.native_order().len()
        && handle.until(|view| (has_failed(view) || !view.native.is_pending(job)).then(|| has_failed(view))).await;
    if lacks_partners || (concurrency == Concurrency::AcrossModules && job.is_narrow()) {
        runs.make(if job.watches_others() { WATCHING_RUNS } else { thorough_runs(job) }, |_| None).await;
    }
    let has_new_pairs = !job.has_partial_rounds()
        || job.carried.coverage.has_native_findings
        || (job.meetings() > 0 && !job.watches_others());
    if concurrency != Concurrency::Serial && job.policy.allows(Mode::Shuffled) && has_new_pairs {
        let count = job.share(job.passes_needed).div_ceil(PASSES_PER_SHUFFLE);
        let is_serial_here = handle.view().overlaps.concurrent_runs == 0;
        // Where this machine runs one test at a time, only wide runs can show anything.
        let shuffled = |serial| Some(Arrangement::Shuffled { is_wide: is_serial_here || serial % 3 != 2 });
        runs.make(if is_serial_here { 2 * count } else { count }, shuffled).await;
    }
    handle.with_state(|IsOver(is_over)| *is_over = true);
    handle.wake();
}

struct OverlapRuns<'a> {
    handle: &'a Handle,
    order: Order,
    made: u32,
}

impl OverlapRuns<'_> {
    /// It stops after the first if no tests of the job have overlapped by then.
    async fn make(&mut self, count: u32, arrangement: impl Fn(u32) -> Option<Arrangement>) {
        let run = |serial| self.handle.run(self.spec(self.made + serial, arrangement(serial)));
        run(0).await;
        if self.handle.view().overlaps.concurrent_runs > 0 {
            join_all((1..count).map(run)).await;
        }
        self.made += count;
    }

    fn spec(&self, number: u32, arrangement: Option<Arrangement>) -> RunSpec {
        let usual = native(self.handle, Purpose::Overlap { number }, self.order.clone());
        let Some(arrangement) = arrangement else { return usual };
        let seeds = Generator::new(self.handle.job.seed, Stream::Overlaps, 1, number.into()).seeds();
        RunSpec { mode: Mode::Probe, seeds, variation: Some(Variation::Arranged(arrangement)), ..usual }
    }
}
