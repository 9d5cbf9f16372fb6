//! What the project's own command does with a model whose tests run at once, in workers as xdist's.

use std::time::Duration;

use flakesift_core::{
    outcome::Status,
    overlap::{Arrangement, Concurrency, Interval, Pairing, TICK_MICROS, WIDE_CORES},
    run::{Launch, NativeResult, RunResult, RunSpec},
    suite::{Suite, TestIx},
};
use rand::{RngExt, SeedableRng, seq::SliceRandom};
use rand_chacha::ChaCha8Rng;

use crate::model::{Model, Rule, When};

/// A native run has one of so many timings, so the rate of a race among them can be set exactly.
const TIMINGS: u64 = 100;
/// A test takes up to this share more or less than is usual, and a worker starts up to so many ticks late.
const JITTER: f64 = 0.3;
const LATEST_START: u32 = 2000;

/// The test fails if the moment at the share `at` of its time falls between two shares of its partner's.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    pub partner: TestIx,
    pub at: f64,
    pub open: (f64, f64),
}

impl Window {
    fn is_hit(self, own: Interval, partner: Interval) -> bool {
        let moment = |interval: Interval, share: f64| {
            f64::from(interval.start) + share * f64::from(interval.end - interval.start)
        };
        own.lane != partner.lane
            && (moment(partner, self.open.0)..=moment(partner, self.open.1)).contains(&moment(own, self.at))
    }
}

impl Model {
    /// By position: each test goes to the first worker that is free.
    fn schedule(&self, order: &[TestIx], starts: Vec<u32>, chance: &mut ChaCha8Rng) -> Vec<Interval> {
        let mut free = starts;
        let place = |test: &TestIx| {
            let lane = (0..free.len()).min_by_key(|&lane| free[lane]).unwrap_or(0);
            let usual = self.durations[test.index()].as_micros() as f64 / f64::from(TICK_MICROS);
            let start = free[lane];
            free[lane] += (usual * chance.random_range(1.0 - JITTER..1.0 + JITTER)) as u32 + 1;
            Interval { start, end: free[lane], lane: lane as u32 }
        };
        order.iter().map(place).collect()
    }

    fn timing(&self, order: &[TestIx], lanes: u32, number: u64) -> Vec<Interval> {
        let mut chance = ChaCha8Rng::seed_from_u64(number);
        let starts = (0..lanes).map(|_| chance.random_range(0..LATEST_START)).collect();
        self.schedule(order, starts, &mut chance)
    }

    /// Gives a healthy test a partner, such that it fails at `rate` in native runs. Nothing if no pair was found.
    pub fn plant_race(&mut self, rate: f64, chance: &mut ChaCha8Rng) -> Option<TestIx> {
        let order: Vec<TestIx> = (0..self.tests.len() as u32).map(TestIx).collect();
        let timings: Vec<_> = (0..TIMINGS).map(|number| self.timing(&order, self.lanes, number)).collect();
        for _ in 0..order.len() * 10 {
            let (test, opens) = (chance.random_range(0..order.len()), chance.random_range(0.0..0.8));
            let beside: Vec<_> =
                order.iter().filter(|other| timings[0][other.index()].overlaps(timings[0][test])).collect();
            let Some(&&partner) = beside.get(chance.random_range(0..beside.len().max(1))) else { continue };
            let window = Window { partner, at: chance.random(), open: (opens, chance.random_range(opens + 0.2..=1.0)) };
            let hits = timings.iter().filter(|timing| window.is_hit(timing[test], timing[partner.index()])).count();
            let share = hits as f64 / TIMINGS as f64;
            if share >= rate && !self.rules.contains_key(&order[test]) {
                self.rules.insert(order[test], vec![Rule { rate: rate / share, ..Rule::fails(When::Beside(window)) }]);
                return Some(order[test]);
            }
        }
        None
    }

    pub(crate) fn execute_natively(
        &self,
        suite: &Suite,
        spec: &RunSpec,
        asked: &[TestIx],
        chance: &mut ChaCha8Rng,
    ) -> RunResult {
        let (mut order, mut lanes, mut repeats) = (asked.to_vec(), self.lanes, 1);
        match spec.arrangement() {
            Some(Arrangement::Shuffled { is_wide }) => {
                order.shuffle(chance);
                lanes = if is_wide { WIDE_CORES } else { lanes };
            }
            Some(Arrangement::Together(pairing)) => repeats = pairing.repeats,
            Some(Arrangement::Traced) | None => {}
        }
        let mut result = RunResult::default();
        while repeats > 0 && result.non_passes.is_empty() {
            let intervals = match spec.arrangement() {
                Some(Arrangement::Together(pairing)) => self.pair(&order, pairing, chance),
                _ => self.timing(&order, lanes, chance.random_range(0..TIMINGS)),
            };
            let earlier = result.wall;
            result = self.outcomes(suite, spec, &order, &intervals, chance);
            result.wall += earlier;
            repeats -= 1;
        }
        RunResult { reordered: (order != asked).then_some(order), ..result }
    }

    fn pair(&self, order: &[TestIx], pairing: Pairing, chance: &mut ChaCha8Rng) -> Vec<Interval> {
        let offset = pairing.offset_micros.map(|micros| micros / TICK_MICROS as i32);
        let offset = offset.unwrap_or_else(|| chance.random_range(-(LATEST_START as i32)..LATEST_START as i32));
        let starts = [offset.min(0).unsigned_abs(), offset.max(0).unsigned_abs()];
        let own = |(lane, (test, start))| Interval { lane, ..self.schedule(&[test], vec![start], chance)[0] };
        (0..).zip(order.iter().copied().zip(starts)).map(own).collect()
    }

    /// Each worker is a process of its own, and the rules that are about other workers are decided here.
    fn outcomes(
        &self,
        suite: &Suite,
        spec: &RunSpec,
        order: &[TestIx],
        intervals: &[Interval],
        chance: &mut ChaCha8Rng,
    ) -> RunResult {
        let mut non_passes = Vec::new();
        for lane in 0..=intervals.iter().map(|interval| interval.lane).max().unwrap_or(0) {
            let positions: Vec<usize> = (0..order.len()).filter(|&at| intervals[at].lane == lane).collect();
            let tests: Vec<TestIx> = positions.iter().map(|&at| order[at]).collect();
            let is_met = |position: usize, when: &When| {
                let own = intervals[positions[position]];
                match *when {
                    When::Beside(window) => order
                        .iter()
                        .zip(intervals)
                        .any(|(&test, &other)| test == window.partner && window.is_hit(own, other)),
                    When::Busy => intervals.iter().any(|other| other.overlaps(own)),
                    _ => false,
                }
            };
            let serial = RunSpec { launch: Launch::Fresh, variation: None, ..spec.clone() };
            let mut own = self.execute_beside(suite, &serial, &tests, false, &is_met, chance).non_passes;
            own.iter_mut().for_each(|non_pass| non_pass.position = positions[non_pass.position as usize] as u32);
            non_passes.extend(own);
        }
        non_passes.sort_by_key(|non_pass| non_pass.position);
        let ticks = intervals.iter().map(|interval| interval.end).max().unwrap_or(0);
        let is_concurrent = self.lanes > 1 && order.len() > 1;
        let native = NativeResult {
            is_red: non_passes.iter().any(|non_pass| non_pass.status != Status::Skipped),
            differs: is_concurrent,
            concurrency: if self.lanes > 1 { Concurrency::AcrossModules } else { Concurrency::Serial },
            intervals: intervals.iter().copied().map(Some).filter(|_| is_concurrent).collect(),
            ..NativeResult::default()
        };
        let is_typed =
            !matches!(spec.arrangement(), Some(Arrangement::Together(Pairing { offset_micros: Some(_), .. })));
        RunResult {
            reached: order.len() as u32,
            non_passes,
            wall: self.startup.0 + Duration::from_micros(u64::from(ticks) * u64::from(TICK_MICROS)),
            command: is_typed.then(|| "test".into()),
            native: Some(native),
            ..RunResult::default()
        }
    }
}
