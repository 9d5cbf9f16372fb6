//! Chooses the scored runs: rounds, and each test alone.

use std::collections::HashSet;

use super::{
    lab::{Job, Lab, State},
    needs::{awaits_isolation, need},
};
use crate::{
    order::{Draw, Order, Pattern},
    outcome::Mode,
    random::{Generator, Stream},
    run::{Company, Launch, Load, Purpose, RunSpec},
    suite::{Reordering, TestIx},
};

/// Most victims show in the first few orders, so those go before the isolated runs.
const ROUNDS_BEFORE_ISOLATION: usize = 7;
/// After each block of this many shuffles, the original order runs again.
const SHUFFLES_PER_ORIGINAL: u32 = 12;

/// What the targets need from rounds.
#[derive(Default)]
struct Demand {
    rounds: u32,
    needy: Vec<bool>,
    original_is_enough: bool,
    solo: bool,
}

#[derive(Default)]
pub(crate) struct Schedule {
    started: HashSet<u32>,
    /// Rounds that are running, or have a remainder to run.
    open: HashSet<u32>,
    demand: Demand,
    alone_cursor: usize,
    no_test_wants_isolation: bool,
}

impl Schedule {
    pub fn refresh(&mut self, job: &Job, state: &mut State) {
        if !std::mem::take(&mut state.needs_changed) {
            return;
        }
        self.no_test_wants_isolation = false;
        self.demand = Demand { needy: vec![false; job.suite.len()], original_is_enough: true, ..Demand::default() };
        for &test in &job.targets {
            let Some(need) = need(job, state, test).filter(|need| need.mode != Mode::Isolated) else { continue };
            let rounds = need.outcomes - u32::from(awaits_isolation(state, test));
            if rounds > 0 {
                self.demand.rounds = self.demand.rounds.max(rounds);
                self.demand.needy[test.index()] = true;
                self.demand.original_is_enough &= need.mode == Mode::Original;
                self.demand.solo |= state.ledger[test].apart;
            }
        }
    }

    pub fn rounds_left(&self) -> u32 {
        self.demand.rounds
    }

    pub fn is_solo(&self) -> bool {
        self.demand.solo
    }

    /// The next scored run. It is offered again until [`Self::started`] hears of it.
    pub fn propose(&mut self, lab: &Lab, state: &State, running: &HashSet<RunSpec>) -> Option<RunSpec> {
        let wants_round = (self.open.len() as u32) < self.demand.rounds;
        if wants_round && self.started.len() < ROUNDS_BEFORE_ISOLATION {
            return Some(self.round(&lab.job, state));
        }
        self.isolated(lab, state, running).or_else(|| wants_round.then(|| self.round(&lab.job, state)))
    }

    pub fn started(&mut self, spec: &RunSpec) {
        if let Purpose::Round { number } = spec.purpose {
            self.started.insert(number);
            self.open.insert(number);
        }
    }

    pub fn finished(&mut self, spec: &RunSpec, has_remainder: bool) {
        self.started(spec);
        if let (Purpose::Round { number }, false) = (spec.purpose, has_remainder) {
            self.open.remove(&number);
        }
    }

    fn round(&self, job: &Job, state: &State) -> RunSpec {
        let number = (0..).find(|number| !self.started.contains(number)).unwrap_or(u32::MAX);
        let draw = if self.demand.original_is_enough { Draw::ORIGINAL } else { draw(job, number) };
        // Nothing after the last test that needs this round can change an outcome that is needed.
        let last_needy = draw.tests(&job.suite, job.seed).iter().rposition(|test| self.demand.needy[test.index()]);
        RunSpec {
            mode: if draw == Draw::ORIGINAL { Mode::Original } else { Mode::Shuffled },
            purpose: Purpose::Round { number },
            order: Order::Drawn { draw, from: 0, to: last_needy.map_or(0, |last| last as u32 + 1) },
            load: Load::Suite,
            seeds: Generator::new(job.seed, Stream::RoundSeeds, 0, number.into()).seeds(),
            launch: Launch::Fresh,
            company: if self.demand.solo { Company::Solo } else { Company::Any },
            isolation: state.isolation(),
        }
    }

    fn isolated(&mut self, lab: &Lab, state: &State, running: &HashSet<RunSpec>) -> Option<RunSpec> {
        if self.no_test_wants_isolation {
            return None;
        }
        let targets = &lab.job.targets;
        for _ in 0..targets.len() {
            if let Some(spec) = isolated_run(lab, state, targets[self.alone_cursor], running) {
                return Some(spec);
            }
            self.alone_cursor = (self.alone_cursor + 1) % targets.len();
        }
        self.no_test_wants_isolation = true;
        None
    }
}

fn isolated_run(lab: &Lab, state: &State, test: TestIx, running: &HashSet<RunSpec>) -> Option<RunSpec> {
    let topping_up = need(&lab.job, state, test).filter(|need| need.mode == Mode::Isolated);
    let wanted = topping_up.map_or(u32::from(awaits_isolation(state, test)), |need| need.outcomes);
    if wanted == 0 {
        return None;
    }
    let leader = lab.suite().unit_of(&test)[0];
    let serials = running.iter().filter_map(|spec| match spec.purpose {
        Purpose::Alone { test, serial } if test == leader => Some(serial),
        _ => None,
    });
    let serials: Vec<u32> = serials.collect();
    let later = serials.iter().max().map_or(0, |last| (last + 1).saturating_sub(state.ledger[leader].alone_serial));
    (wanted > serials.len() as u32).then(|| lab.alone_spec(state, test, later))
}

/// The order of a round: the reverse of the original, then shuffles, each followed by its reverse.
///
/// An order and its reverse put every pair of tests both ways round, so a lone polluter cannot hide from them.
fn draw(job: &Job, round: u32) -> Draw {
    if !job.policy.allows(Mode::Shuffled) {
        return Draw::ORIGINAL;
    }
    let Some(mut shuffle) = round.checked_sub(1) else { return Draw::REVERSED };
    if job.policy.allows(Mode::Original) {
        let (block, place) = (shuffle / (SHUFFLES_PER_ORIGINAL + 1), shuffle % (SHUFFLES_PER_ORIGINAL + 1));
        if place == SHUFFLES_PER_ORIGINAL {
            return Draw::ORIGINAL;
        }
        shuffle -= block;
    }
    let pair = shuffle / 2;
    let flat = pair % 2 == 0 && job.suite.abilities().reordering != Reordering::WithinGroups;
    Draw { pattern: if flat { Pattern::Flat } else { Pattern::Grouped }, number: pair, reversed: shuffle % 2 == 1 }
}
