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
    let order = match concurrency {
        Concurrency::AcrossModules => Order::whole(Draw::ORIGINAL, &job.suite),
        Concurrency::WithinModules if job.meetings() > 0 && !job.carried.coverage.has_native_findings => {
            let module_of = |&test: &TestIx| job.suite.module_of(test);
            let new: HashSet<_> = job.targets.iter().filter(|&&test| job.is_new(test)).map(module_of).collect();
            Order::Listed(job.targets.iter().copied().filter(|test| new.contains(&module_of(test))).collect())
        }
        Concurrency::Serial | Concurrency::WithinModules => job.native_order(),
    };
    let mut runs = OverlapRuns { handle: &handle, order, made: 0 };
    if concurrency == Concurrency::AcrossModules && job.is_narrow() {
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
