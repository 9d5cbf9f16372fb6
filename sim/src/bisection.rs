//! Drives the search for the commit that made a test flaky, against model histories.

use flakesift_core::{
    history::bisect::{BisectStep, Bisection, CERTAINTY, CommitResult, FIRST_RUNS},
    outcome::{Side, Tally},
};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;

const MOST_RUNS: u64 = 10_000;

#[derive(Clone, Copy)]
pub struct Range {
    /// After the good one.
    pub commits: usize,
    /// Before the commit that is sought, and from it on.
    pub rates: [f64; 2],
    /// The shares of other commits at which the test always fails, and that do not build.
    pub broken: f64,
    pub unbuilt: f64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Searches {
    pub count: u32,
    /// The true commit was the answer, or among the few that it was.
    pub right: u32,
    pub runs: u64,
    pub visits: u64,
}

impl Range {
    pub fn with_flake(commits: usize, rate: f64) -> Self {
        Self { commits, rates: [0.0, rate], broken: 0.0, unbuilt: 0.0 }
    }

    pub fn search(self, count: u64, seed: u64) -> Searches {
        let one = |number| self.search_once(&mut ChaCha8Rng::seed_from_u64(seed << 32 | number));
        (0..count).into_par_iter().map(one).reduce(Searches::default, |a, b| Searches {
            count: a.count + b.count,
            right: a.right + b.right,
            runs: a.runs + b.runs,
            visits: a.visits + b.visits,
        })
    }

    fn search_once(self, random: &mut ChaCha8Rng) -> Searches {
        let sought = random.random_range(1..=self.commits);
        let mut rate_at = |commit: usize| match commit % self.commits {
            1.. if random.random_bool(self.unbuilt) => None,
            1.. if random.random_bool(self.broken) => Some(1.0),
            _ => Some(self.rates[usize::from(commit >= sought)]),
        };
        let rates: Vec<Option<f64>> = (0..=self.commits).map(&mut rate_at).collect();
        let mut evidence = vec![CommitResult::Runs(Tally::default()); rates.len()];
        let (mut searches, mut next) = (Searches { count: 1, ..Searches::default() }, (self.commits, FIRST_RUNS));
        loop {
            let (commit, runs) = next;
            searches.visits += 1;
            match (&mut evidence[commit], rates[commit]) {
                (CommitResult::Runs(tally), Some(rate)) => {
                    (0..runs)
                        .for_each(|_| tally.record(if random.random_bool(rate) { Side::Fail } else { Side::Pass }));
                    searches.runs += u64::from(runs);
                }
                (evidence, _) => *evidence = CommitResult::Untestable,
            }
            match Bisection::of(&evidence, CERTAINTY) {
                Bisection { step: BisectStep::Searching { commit, runs }, .. } if searches.runs < MOST_RUNS => {
                    next = (commit, runs)
                }
                Bisection { step, likeliest, .. } => {
                    return Searches {
                        right: u32::from(step == BisectStep::Found && likeliest.contains(&sought)),
                        ..searches
                    };
                }
            }
        }
    }
}
