//! Chooses the scored runs: rounds, and each test alone.

use std::collections::{HashMap, HashSet, VecDeque};

use flakesift_core::{
    order::{Draw, Order, Pattern},
    outcome::Mode,
    random::{Generator, Stream},
    run::{Launch, Load, Parallelism, Purpose, RunSpec},
    suite::{Reordering, TestIx},
};

use super::{
    depth,
    focus::Focus,
    meetings::{is_in_slice, rounds_for},
    needs::{awaits_isolation, need},
    shards::{self, PairCoverage},
};
use crate::{
    evidence::{job::JobDefinition, run::Run, timing::Timing},
    experiments::toolkit::view::View,
};

/// Most victims show in the first few orders, so those go before the isolated runs, and any prediction.
const FIRST_ROUNDS: usize = 7;
/// After each block of this many shuffles, the original order runs again.
const SHUFFLES_PER_ORIGINAL: u32 = 12;
/// The baseline's two rounds, and a test's run alone.
const OUTCOMES_OUTSIDE_ROUNDS: u32 = 3;
/// A round that would have this share of the suite is made whole, which takes less to store and can be sharded.
const NEARLY_WHOLE: f64 = 0.9;

/// What the targets need from rounds.
#[derive(Default)]
struct Demand {
    rounds: u32,
    /// Of those, the ones that make up for shards.
    owed_rounds: u32,
    /// By test: whether it needs outcomes of its own, and else how many more rounds with the new tests.
    needy: Vec<bool>,
    meetings: Vec<u32>,
    has_meetings: bool,
    original_is_enough: bool,
    solo: bool,
    /// Some of the needy are not under investigation.
    beyond_investigations: bool,
}

/// It proposes a run, hears when that starts and ends, and must be refreshed whenever the tests' needs have changed.
pub(crate) struct Schedule {
    started: HashSet<u32>,
    /// For each round that is under way: its runs that are yet to end.
    open: HashMap<u32, u32>,
    /// The shards of the latest round that have not started.
    shards: VecDeque<RunSpec>,
    latest_shards: u32,
    coverage: PairCoverage,
    demand: Demand,
    focus: Focus,
    /// Once idle slots have been put to use: the shards of a round, and how many rounds there must then be.
    spread: Option<(u32, u32)>,
    /// Every other run had been started when a round was added for depth.
    pub has_deepened: bool,
    alone_cursor: usize,
    no_test_wants_isolation: bool,
}

impl Schedule {
    pub fn new(job: &JobDefinition) -> Self {
        let (started, open, shards, demand, focus) = Default::default();
        Self {
            started,
            open,
            shards,
            latest_shards: 1,
            coverage: PairCoverage::new(job),
            demand,
            focus,
            spread: None,
            has_deepened: false,
            alone_cursor: 0,
            no_test_wants_isolation: false,
        }
    }

    /// Works out anew what the tests need, which takes a pass over the suite.
    pub fn refresh(&mut self, view: &View) {
        let job = view.job;
        self.no_test_wants_isolation = false;
        if !job.has_rounds() {
            return;
        }
        let mut most_meetings = 0;
        let (needy, meetings) = (vec![false; job.suite.len()], vec![0; job.suite.len()]);
        self.demand = Demand { needy, meetings, original_is_enough: true, ..Demand::default() };
        self.coverage.forget(|test| view.is_concluded(test));
        let (finished, (shards, rounds)) =
            ((self.started.len() - self.open.len()) as u32, self.spread.unwrap_or((1, 0)));
        let shards = shards.max(shards::asked(job, &view.timing));
        let owed = self.coverage.rounds_owed(job, shards, finished).max(rounds.saturating_sub(finished));
        self.demand.owed_rounds = owed;
        let whole_rounds_left =
            job.share_of_rounds(job.passes_needed).saturating_sub(finished + OUTCOMES_OUTSIDE_ROUNDS);
        for &test in &job.targets {
            let need = need(view, test).filter(|need| need.mode != Mode::Isolated);
            let own =
                need.map_or(0, |need| need.outcomes - u32::from(!need.is_of_meetings && awaits_isolation(view, test)));
            // Its own rounds have not shown it the other tests.
            let unmet = if self.focus.tests().contains(&test) { whole_rounds_left } else { 0 };
            let rounds = if view.is_concluded(test) { own } else { own.max(owed).max(unmet) };
            if rounds > 0 {
                self.demand.rounds = self.demand.rounds.max(rounds);
                if need.is_some_and(|need| need.is_of_meetings) && rounds == own {
                    (self.demand.meetings[test.index()], self.demand.has_meetings) = (rounds, true);
                    // A new test is in every slice, so slices add no rounds for it.
                    most_meetings = most_meetings.max(if job.is_new(test) { 0 } else { rounds });
                } else {
                    self.demand.needy[test.index()] = true;
                }
                self.demand.original_is_enough &= owed == 0 && need.is_some_and(|need| need.mode == Mode::Original);
                self.demand.beyond_investigations |= !view.findings.of(test).is_open();
                self.demand.solo |= view.ledger[test].solo_only;
            }
        }
        if job.has_partial_rounds() && self.is_divisible(job) {
            self.demand.rounds = self.demand.rounds.max(rounds_for(job, most_meetings));
        }
    }

    pub fn rounds_left(&self) -> u32 {
        self.demand.rounds
    }

    /// What the rounds that are left will take on one slot.
    pub fn seconds_left(&self, job: &JobDefinition, timing: &Timing) -> f64 {
        let Demand { rounds, needy, meetings, .. } = &self.demand;
        if !(job.has_partial_rounds() && self.is_divisible(job)) {
            return timing.round_seconds().unwrap_or(timing.startup_seconds() + timing.test_seconds())
                * f64::from(*rounds);
        }
        let turns = needy.iter().zip(meetings).map(|(is_needy, meetings)| if *is_needy { *rounds } else { *meetings });
        let tests = job.suite.indices().zip(turns).map(|(test, turns)| timing.seconds_of(test) * f64::from(turns));
        timing.startup_seconds() * f64::from(*rounds) + tests.sum::<f64>()
    }

    /// The runs that the rounds that are left will take, at their present size.
    pub fn runs_left(&self) -> u32 {
        let unstarted = self.demand.rounds.saturating_sub(self.open.len() as u32);
        unstarted.saturating_mul(self.latest_shards).saturating_add(self.open.values().sum())
    }

    pub fn owes_rounds(&self) -> bool {
        self.demand.owed_rounds > 0
    }

    pub fn is_solo(&self) -> bool {
        self.demand.solo
    }

    pub fn coverage(&self) -> &PairCoverage {
        &self.coverage
    }

    /// The tests that have had rounds of their own, for being the riskiest.
    pub fn focused(&self) -> usize {
        self.focus.tests().len()
    }

    /// The next scored run. It is offered again until [`Self::started`] hears of it.
    pub fn propose(
        &mut self,
        view: &View,
        running: &HashSet<RunSpec>,
        slots: u32,
        has_open_requests: bool,
    ) -> Option<RunSpec> {
        let may_focus = self.shards.is_empty()
            && self.started.len() >= FIRST_ROUNDS
            && self.focus.has_room(&view.timing, self.started.len());
        if let Some(focused) = may_focus.then(|| self.focus.propose(view, running)).flatten() {
            return Some(focused);
        }
        // An experiment that is going on may well settle every test that the round would be for.
        let may_be_wasted = !self.demand.beyond_investigations && has_open_requests;
        let wants_round = (self.open.len() as u32) < self.demand.rounds && !may_be_wasted;
        // Isolated runs are short, so with a slot for every round they fill the gaps rather than go first.
        let round_goes_first = self.started.len() < FIRST_ROUNDS || self.demand.rounds <= slots;
        if self.shards.is_empty() {
            let isolated = if wants_round && round_goes_first { None } else { self.isolated(view, running) };
            if isolated.is_some() || !wants_round {
                return isolated;
            }
            self.begin_round(view, slots, false);
        }
        self.shards.front().cloned()
    }

    /// A round that no verdict needs. It is offered again until [`Self::started`] hears of it.
    pub fn deepen(&mut self, view: &View) -> Option<RunSpec> {
        if self.shards.is_empty() && view.job.has_rounds() && !view.job.targets.is_empty() {
            self.has_deepened |= self.demand.rounds == 0 && !view.native.is_pending(view.job);
            self.begin_round(view, 1, true);
        }
        self.shards.front().cloned()
    }

    pub fn started(&mut self, spec: &RunSpec) {
        self.focus.started(spec);
        if self.shards.front() == Some(spec) {
            self.shards.pop_front();
        }
    }

    /// Takes a run of a round, or of the baseline, and says whether that is now complete.
    pub fn finished(&mut self, run: &Run, has_remainder: bool) -> bool {
        self.coverage.add(run);
        self.focus.finished(run);
        let Purpose::Round { number, is_shard } = run.spec.purpose else { return true };
        self.coverage.was_sharded |= is_shard;
        // A resumed job hears of rounds that an earlier process began.
        self.started.insert(number);
        let runs = self.open.entry(number).or_insert(1);
        *runs -= u32::from(!has_remainder);
        *runs == 0 && self.open.remove(&number).is_some()
    }

    fn begin_round(&mut self, view: &View, slots: u32, is_deep: bool) {
        let job = view.job;
        let number = (0..).find(|number| !self.started.contains(number)).unwrap_or(u32::MAX);
        let draw = if self.demand.original_is_enough && !is_deep { Draw::ORIGINAL } else { draw(job, number) };
        let whole = job.draws.whole(draw, &job.suite, job.seed);
        let Demand { rounds, needy, meetings, has_meetings, .. } = &self.demand;
        let least_known = is_deep.then(|| depth::least_known(view, draw)).flatten();
        let is_partial = least_known.is_some() || (job.has_partial_rounds() && self.is_divisible(job) && !is_deep);
        let unstarted = rounds.saturating_sub(self.open.len() as u32);
        let meets = |test: TestIx| match meetings[test.index()] {
            0 => *has_meetings && job.is_new(test),
            left => !is_partial || left >= unstarted || job.is_new(test) || is_in_slice(job, draw, test),
        };
        let is_needy = |test: &TestIx| match &least_known {
            Some(is_wanted) => is_wanted[test.index()],
            None => is_deep || needy[test.index()] || meets(*test),
        };
        let part = whole.iter().filter(|test| is_partial && job.suite.unit_of(test).iter().any(is_needy));
        let part: Vec<TestIx> = part.copied().collect();
        let (orders, is_narrow): (Vec<Order>, _) = if is_partial
            && (part.len() as f64) < NEARLY_WHOLE * whole.len() as f64
        {
            (vec![Order::Listed(part)], true)
        } else {
            // Nothing after the last test that needs this round can change an outcome that is needed.
            // A flaky test stays in, or its rate would count it mostly when it came early.
            let is_flaky = |test: &TestIx| view.ledger[*test].counts().everywhere().is_mixed() && job.is_target(*test);
            let last = whole.iter().rposition(|test| is_needy(test) || is_flaky(test));
            let order = &whole[..last.map_or(0, |last| last + 1)];
            let shards = if self.is_divisible(job) && !is_deep { self.shard_count(job, view, slots) } else { 1 };
            let stretches = shards::split(job, &view.timing, order, shards).into_iter();
            (stretches.map(|(from, to)| Order::Drawn { draw, from, to }).collect(), false)
        };
        let is_shard = orders.len() > 1;
        let is_solo = self.demand.solo || (is_deep && job.targets.iter().any(|&test| view.ledger[test].solo_only));
        self.started.insert(number);
        self.latest_shards = orders.len() as u32;
        self.open.insert(number, self.latest_shards);
        let start = |order: &Order| if let Order::Drawn { from, .. } = order { u64::from(*from) } else { 0 };
        self.shards.extend(orders.into_iter().map(|order| RunSpec {
            // A part of the original order is another context than the whole of it.
            mode: if draw == Draw::ORIGINAL && !is_shard && !is_narrow { Mode::Original } else { Mode::Shuffled },
            purpose: Purpose::Round { number, is_shard },
            seeds: Generator::new(job.seed, Stream::RoundSeeds, start(&order), number.into()).seeds(),
            order,
            load: Load::Suite,
            launch: Launch::Fresh,
            parallelism: if is_solo { Parallelism::Solo } else { Parallelism::Any },
            isolation: view.isolation(),
            variation: None,
        }));
    }

    fn is_divisible(&self, job: &JobDefinition) -> bool {
        job.has_divisible_rounds() && !self.demand.original_is_enough
    }

    fn shard_count(&mut self, job: &JobDefinition, view: &View, slots: u32) -> u32 {
        if job.policy.shard_time.is_some() || self.demand.solo {
            return shards::asked(job, &view.timing);
        }
        let unstarted = self.demand.rounds - self.open.len() as u32;
        let shards = shards::for_idle_slots(&view.timing, slots, unstarted);
        if shards > 1 && self.spread.is_none() {
            self.spread = Some((shards, self.started.len() as u32 + unstarted * shards));
            self.demand.rounds += unstarted * (shards - 1);
        }
        self.spread.map_or(1, |(shards, _)| shards)
    }

    fn isolated(&mut self, view: &View, running: &HashSet<RunSpec>) -> Option<RunSpec> {
        if self.no_test_wants_isolation {
            return None;
        }
        let targets = if view.job.by_risk.is_empty() { &view.job.targets } else { &view.job.by_risk };
        for _ in 0..targets.len() {
            if let Some(spec) = isolated_run(view, targets[self.alone_cursor], running) {
                return Some(spec);
            }
            self.alone_cursor = (self.alone_cursor + 1) % targets.len();
        }
        self.no_test_wants_isolation = true;
        None
    }
}

pub(super) fn isolated_run(view: &View, test: TestIx, running: &HashSet<RunSpec>) -> Option<RunSpec> {
    let topping_up = need(view, test).filter(|need| need.mode == Mode::Isolated);
    let wanted = topping_up.map_or(u32::from(awaits_isolation(view, test)), |need| need.outcomes);
    if wanted == 0 {
        return None;
    }
    let leader = view.job.suite.unit_of(&test)[0];
    let serials = running.iter().filter_map(|spec| match spec.purpose {
        Purpose::Alone { test, serial } if test == leader => Some(serial),
        _ => None,
    });
    let serials: Vec<u32> = serials.collect();
    let later = serials.iter().max().map_or(0, |last| (last + 1).saturating_sub(view.ledger[leader].alone_serial));
    (wanted > serials.len() as u32).then(|| view.alone_spec(test, later))
}

/// The order of a round: the reverse of the original, then shuffles, each followed by its reverse.
///
/// An order and its reverse put every pair of tests both ways round, so a lone polluter cannot hide from them.
pub(super) fn draw(job: &JobDefinition, round: u32) -> Draw {
    if !job.policy.allows(Mode::Shuffled) {
        return Draw::ORIGINAL;
    }
    // The first part of a job has the reversed order.
    let round = round.saturating_add(job.policy.part.is_some_and(|part| part.number > 1).into());
    let Some(mut shuffle) = round.checked_sub(1) else { return Draw::REVERSED };
    if job.policy.allows(Mode::Original) {
        let (block, place) = (shuffle / (SHUFFLES_PER_ORIGINAL + 1), shuffle % (SHUFFLES_PER_ORIGINAL + 1));
        if place == SHUFFLES_PER_ORIGINAL {
            return Draw::ORIGINAL;
        }
        shuffle -= block;
    }
    let patterns = match job.suite.abilities().reordering {
        Reordering::Free => &[Pattern::FlatPairs, Pattern::GroupedPairs][..],
        Reordering::WithinGroups | Reordering::BySeed | Reordering::Fixed => &[Pattern::GroupedPairs],
    };
    let (pair, count) = (shuffle / 2, patterns.len() as u32);
    Draw { pattern: patterns[(pair % count) as usize], number: pair / count, reversed: shuffle % 2 == 1 }
}
