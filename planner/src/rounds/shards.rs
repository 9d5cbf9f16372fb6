//! Splits rounds into shards, and measures what that costs: tests in different shards cannot pollute each other.

use flakesift_core::{
    random::{Generator, Stream},
    suite::{Anchor, TestIx},
};

use crate::evidence::{job::JobDefinition, run::Run, timing::Timing};

/// Sharded rounds go on until this share of ordered pairs has met in a process.
const WANTED_COVERAGE: f64 = 0.999;
/// To make up for shards, a job takes at most this many times its usual rounds.
const MOST_ROUNDS_FACTOR: u32 = 10;
/// With fewer, shards could save only a part of one round among many.
const FEWEST_SLOTS: u32 = 16;
/// A suite with more ordered pairs than this is measured by a sample of them.
const SAMPLED_PAIRS: usize = 20_000;

/// Which ordered pairs of a test and a later target have met.
pub(crate) struct PairCoverage {
    unmet: Vec<(TestIx, TestIx)>,
    pairs: usize,
    pub was_sharded: bool,
}

impl PairCoverage {
    pub fn new(job: &JobDefinition) -> Self {
        let (suite, targets) = (&job.suite, &job.targets);
        let mut unmet: Vec<_> = if suite.len().saturating_mul(targets.len()) <= SAMPLED_PAIRS {
            suite.indices().flat_map(|earlier| targets.iter().map(move |&later| (earlier, later))).collect()
        } else {
            let mut generator = Generator::new(job.seed, Stream::Pairs, 0, 0);
            let mut pair = || (TestIx(generator.below(suite.len()) as u32), targets[generator.below(targets.len())]);
            (0..SAMPLED_PAIRS).map(|_| pair()).collect()
        };
        let is_free = |test| suite.anchor_of(test) == Anchor::Anywhere;
        unmet.retain(|(earlier, later)| {
            is_free(*earlier) && is_free(*later) && suite.unit_of(earlier)[0] != suite.unit_of(later)[0]
        });
        Self { pairs: unmet.len(), unmet, was_sharded: false }
    }

    pub fn add(&mut self, run: &Run) {
        let position = |test| run.position_of(test).filter(|&position| position < run.statuses.len());
        self.unmet.retain(|&(earlier, later)| {
            position(earlier).zip(position(later)).is_none_or(|(earlier, later)| earlier > later)
        });
    }

    pub fn share(&self) -> f64 {
        1.0 - self.unmet.len() as f64 / self.pairs.max(1) as f64
    }

    /// A test that has its verdict needs to meet no more tests.
    pub fn forget(&mut self, is_settled: impl Fn(TestIx) -> bool) {
        let before = self.unmet.len();
        self.unmet.retain(|&(_, later)| !is_settled(later));
        self.pairs -= before - self.unmet.len();
    }

    /// The rounds of this many shards that should bring the share up to what is wanted.
    fn rounds_needed(&self, shards: u32) -> u32 {
        let unmet = (1.0 - self.share()) / (1.0 - WANTED_COVERAGE);
        // A pair shares a shard once in `shards` rounds, and is then the right way round half the time.
        if unmet <= 1.0 { 0 } else { (unmet.ln() / -(1.0 - 0.5 / f64::from(shards)).ln()).ceil() as u32 }
    }

    /// Rounds to add because of sharding, when `finished` have been run.
    pub fn rounds_owed(&self, job: &JobDefinition, shards: u32, finished: u32) -> u32 {
        let allowed = job.passes_needed.saturating_mul(MOST_ROUNDS_FACTOR).saturating_sub(finished);
        if self.was_sharded { self.rounds_needed(shards).min(allowed) } else { 0 }
    }
}

/// What `--shard-time` asks for.
pub(super) fn asked(job: &JobDefinition, timing: &Timing) -> u32 {
    let shards = |time: std::time::Duration| (timing.test_seconds() / time.as_secs_f64()).ceil() as u32;
    job.policy.shard_time.map_or(1, shards).clamp(1, job.suite.len().max(1) as u32)
}

/// How many shards would end the `rounds` that are yet to start sooner, with no pair meeting less often.
///
/// That takes k rounds of k shards for each whole round, and a slot for every one of those shards.
pub(super) fn for_idle_slots(timing: &Timing, slots: u32, rounds: u32) -> u32 {
    // A shard should dwarf its start-up, and have room for other tests beside the slowest.
    let shortest = 2.0 * timing.startup_seconds().max(timing.slowest_seconds()).max(0.001);
    let most = if slots < FEWEST_SLOTS { 1 } else { (timing.test_seconds() / shortest) as u32 };
    (slots / rounds.max(1)).isqrt().min(most).max(1)
}

/// Cuts `order` into at most `shards` stretches of about equal duration. Pins stay whole.
pub(super) fn split(job: &JobDefinition, timing: &Timing, order: &[TestIx], shards: u32) -> Vec<(u32, u32)> {
    if shards == 1 {
        return vec![(0, order.len() as u32)];
    }
    // The constant spreads tests that have not been measured.
    let seconds = |test| timing.seconds_of(test) + 1e-6;
    let mut left: f64 = order.iter().copied().map(seconds).sum();
    let (mut stretches, mut start, mut filled) = (Vec::new(), 0, 0.0);
    for (position, test) in (0..).zip(order) {
        let shards_left = shards - stretches.len() as u32;
        let is_full = filled > 0.0 && filled + seconds(*test) / 2.0 > left / f64::from(shards_left);
        if shards_left > 1 && is_full && job.suite.unit_of(test)[0] == *test {
            stretches.push((start, position));
            (left, start, filled) = (left - filled, position, 0.0);
        }
        filled += seconds(*test);
    }
    stretches.push((start, order.len() as u32));
    stretches
}
