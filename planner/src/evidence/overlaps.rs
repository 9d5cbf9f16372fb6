//! What the concurrent runs have shown: which tests overlapped, and which failed meanwhile.
//!
//! It takes the runs of the project's own command, and those that were shuffled or made wider. The outcomes of the
//! latter enter no score.

use std::{
    collections::{BTreeMap, HashSet},
    rc::Rc,
};

use flakesift_core::{
    outcome::Tally,
    overlap::{Concurrency, each_overlap},
    random::{Generator, Stream},
    report::{FailureLog, Overview},
    run::RunResult,
    suite::{Suite, TestIx},
};

use super::{job::JobDefinition, run::Run};

/// The share of pairs that overlapped is counted among so many tests.
const SAMPLED_TESTS: usize = 1024;

/// What is known of one test.
#[derive(Clone, Copy, Default)]
struct Entry {
    outcomes: Tally,
    /// It has overlapped a test of its own module, and one of another.
    overlaps_within: bool,
    overlaps_across: bool,
    is_sampled: bool,
}

#[derive(Default)]
pub(crate) struct OverlapEvidence {
    pub concurrency: Concurrency,
    pub concurrent_runs: u32,
    /// The first concurrent runs, and some later ones that have a test's first failure.
    pub kept: Vec<Rc<Run>>,
    pub failures: BTreeMap<TestIx, FailureLog>,
    /// It is empty until the first concurrent run.
    tests: Vec<Entry>,
    sample: Vec<TestIx>,
    /// The sampled pairs that have overlapped, with the lower test first.
    met: HashSet<(TestIx, TestIx)>,
}

impl OverlapEvidence {
    /// Its outcomes in the concurrent runs.
    pub fn of(&self, test: TestIx) -> Tally {
        self.tests.get(test.index()).map(|entry| entry.outcomes).unwrap_or_default()
    }

    pub(super) fn add(&mut self, run: &Rc<Run>, result: &RunResult, job: &JobDefinition) {
        self.concurrency = self.concurrency.max(result.native.as_ref().map(|own| own.concurrency).unwrap_or_default());
        if run.intervals.is_empty() {
            return;
        }
        if self.tests.is_empty() {
            self.begin(job);
        }
        self.concurrent_runs += 1;
        for (test, status) in run.outcomes() {
            status.side().into_iter().for_each(|side| self.tests[test.index()].outcomes.record(side));
        }
        let failed_before = self.failures.len();
        let is_timed = |position: u32| run.intervals.get(position as usize).is_some_and(Option::is_some);
        for own in result.non_passes.iter().filter(|own| own.status.is_failure() && is_timed(own.position)) {
            self.failures.entry(run.order[own.position as usize]).or_default().record(&own.failure);
        }
        let room = Overview::FIRST_RUNS * if self.failures.len() > failed_before { 2 } else { 1 };
        self.kept.extend((self.kept.len() < room).then(|| run.clone()));
        each_overlap(&run.intervals, |one, other| self.meet(run.order[one], run.order[other], &job.suite));
    }

    fn begin(&mut self, job: &JobDefinition) {
        self.tests = vec![Entry::default(); job.suite.len()];
        self.sample = job.suite.indices().collect();
        Generator::new(job.seed, Stream::Overlaps, 0, 0).shuffle(&mut self.sample);
        self.sample.truncate(SAMPLED_TESTS);
        self.sample.iter().for_each(|test| self.tests[test.index()].is_sampled = true);
    }

    fn meet(&mut self, one: TestIx, other: TestIx, suite: &Suite) {
        let is_within = suite.module_of(one) == suite.module_of(other);
        for test in [one, other] {
            let entry = &mut self.tests[test.index()];
            *(if is_within { &mut entry.overlaps_within } else { &mut entry.overlaps_across }) = true;
        }
        if self.tests[one.index()].is_sampled && self.tests[other.index()].is_sampled {
            self.met.insert((one.min(other), one.max(other)));
        }
    }

    /// The share of pairs that overlapped. Two tests of one module are taken to be able to if each has overlapped some
    /// test of that module, and two of different modules if each has overlapped some test outside its own.
    pub fn coverage(&self, suite: &Suite) -> Option<f64> {
        let is_possible = |one: TestIx, other: TestIx| {
            let is_within = suite.module_of(one) == suite.module_of(other);
            let can = |entry: Entry| if is_within { entry.overlaps_within } else { entry.overlaps_across };
            can(self.tests[one.index()]) && can(self.tests[other.index()])
        };
        let with_earlier =
            |(at, &one): (usize, &TestIx)| self.sample[..at].iter().filter(|&&other| is_possible(one, other)).count();
        let possible: usize = self.sample.iter().enumerate().map(with_earlier).sum();
        (possible > 0).then(|| self.met.len() as f64 / possible as f64)
    }
}
