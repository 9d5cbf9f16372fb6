//! Settles the tests that are predicted to be the riskiest before the others, in rounds of their own.
//!
//! Those rounds come on top of the usual ones, so a job that runs to its end has all the evidence of any other. A
//! prediction can be wrong, so they get only a share of the time.

use std::collections::{HashSet, VecDeque};

use flakesift_core::{
    order::Order,
    outcome::Mode,
    random::{Generator, Stream},
    run::{Launch, Load, Parallelism, Purpose, RunSpec},
    suite::TestIx,
};

use super::{
    needs::{awaits_isolation, need},
    schedule::{draw, isolated_run},
};
use crate::{
    evidence::{job::JobDefinition, run::Run, timing::Timing},
    experiments::toolkit::view::View,
};

/// Each tier ends where the riskiest tests take this share of the tests' time.
const TIER_ENDS: [f64; 2] = [1.0 / 16.0, 1.0 / 4.0];
/// A whole round serves every test, so a tier's round must be this much shorter to be worth making.
const LEAST_SAVING: f64 = 3.0;

/// Of the time of the usual rounds.
const MOST_SHARE: f64 = 1.0 / 3.0;

struct Tier {
    tests: Vec<TestIx>,
    /// So many of them need no run alone, or have one under way.
    isolated: usize,
}

#[derive(Default)]
pub(super) struct Focus {
    /// Those that are left. They are drawn once the tests have been timed.
    tiers: Option<VecDeque<Tier>>,
    /// Of the present tier's first round, and of the next round.
    first_number: u32,
    next_number: u32,
    tests: HashSet<TestIx>,
    seconds: f64,
}

fn tiers(job: &JobDefinition, timing: &Timing) -> VecDeque<Tier> {
    let (all, startup) = (timing.test_seconds(), timing.startup_seconds());
    let (mut left, mut spent, mut tiers) = (job.by_risk.iter().copied().peekable(), 0.0, VecDeque::new());
    for end in TIER_ENDS.into_iter().filter(|_| job.has_divisible_rounds()) {
        let (mut tests, start) = (Vec::new(), spent);
        while let Some(test) = left.next_if(|&test| tests.is_empty() || spent + timing.seconds_of(test) <= end * all) {
            spent += timing.seconds_of(test);
            tests.push(test);
        }
        if left.peek().is_none() || (startup + spent - start) * LEAST_SAVING > startup + all {
            break;
        }
        tiers.push_back(Tier { tests, isolated: 0 });
    }
    tiers
}

impl Focus {
    /// The tests that have had such a round.
    pub fn tests(&self) -> &HashSet<TestIx> {
        &self.tests
    }

    pub fn has_room(&self, timing: &Timing, rounds: usize) -> bool {
        timing.round_seconds().is_none_or(|round| self.seconds <= MOST_SHARE * round * rounds as f64)
    }

    /// It is offered again until [`Self::started`] hears of it.
    pub fn propose(&mut self, view: &View, running: &HashSet<RunSpec>) -> Option<RunSpec> {
        let job = view.job;
        let tiers = self.tiers.get_or_insert_with(|| tiers(job, &view.timing));
        while let Some(tier) = tiers.front_mut() {
            while let Some(&test) = tier.tests.get(tier.isolated) {
                match isolated_run(view, test, running) {
                    None => tier.isolated += 1,
                    alone => return alone,
                }
            }
            let is_own =
                |spec: &&RunSpec| matches!(spec.purpose, Purpose::Focus { number } if number >= self.first_number);
            let going = running.iter().filter(is_own).count() as u32;
            let is_needy = |&test: &TestIx| {
                let coming = going + u32::from(awaits_isolation(view, test));
                need(view, test)
                    .is_some_and(|need| need.mode == Mode::Shuffled && !need.is_of_meetings && need.outcomes > coming)
            };
            let needy: HashSet<TestIx> = tier.tests.iter().copied().filter(is_needy).collect();
            // A test that these rounds never run would otherwise hold up the job.
            if !needy.is_empty() && self.next_number - self.first_number < job.passes_needed {
                return Some(round(job, view, &needy, self.next_number));
            }
            tiers.pop_front();
            self.first_number = self.next_number;
        }
        None
    }

    pub fn started(&mut self, spec: &RunSpec) {
        if let Purpose::Focus { number } = spec.purpose {
            self.next_number = self.next_number.max(number.saturating_add(1));
        }
    }

    pub fn finished(&mut self, run: &Run) {
        if let Purpose::Focus { .. } = run.spec.purpose {
            // A resumed job hears of rounds that an earlier process began.
            self.started(&run.spec);
            self.first_number = if self.tiers.is_none() { self.next_number } else { self.first_number };
            self.tests.extend(&run.order);
            self.seconds += run.wall.as_secs_f64();
        }
    }
}

fn round(job: &JobDefinition, view: &View, needy: &HashSet<TestIx>, number: u32) -> RunSpec {
    let whole = job.draws.whole(draw(job, number), &job.suite, job.seed);
    let tests = whole.iter().filter(|test| job.suite.unit_of(test).iter().any(|member| needy.contains(member)));
    RunSpec {
        mode: Mode::Shuffled,
        purpose: Purpose::Focus { number },
        order: Order::Listed(tests.copied().collect()),
        load: Load::Suite,
        seeds: Generator::new(job.seed, Stream::FocusSeeds, 0, number.into()).seeds(),
        launch: Launch::Fresh,
        parallelism: if needy.iter().any(|&test| view.ledger[test].solo_only) {
            Parallelism::Solo
        } else {
            Parallelism::Any
        },
        isolation: view.isolation(),
        variation: None,
    }
}
