//! A suite whose tests are rules rather than code.

use std::{hash::BuildHasher, time::Duration};

use flakesift_core::{
    outcome::{Failure, Status},
    provocation::Provocation,
    random::Seeds,
    report::{Cause, Change, StateChangeKind, StateKind},
    run::{Isolation, Launch, NonPass, RunResult, RunSpec, Variation},
    suite::{Abilities, InvalidSuite, ModuleIx, Pin, Reordering, Suite, Test, TestIx},
};
use rand::{RngExt, SeedableRng, seq::SliceRandom};
use rand_chacha::ChaCha8Rng;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::lanes::Window;

const FORK: Duration = Duration::from_millis(10);
/// A runner that orders by seed finds the seed for any order of this many tests.
const EXACT_BY_SEED: usize = 6;

/// When a [`Rule`] applies.
#[derive(Clone, Debug)]
pub enum When {
    Always,
    /// One of the chains has run, in its order, and none of that chain's cleaners has since.
    After(Vec<Chain>),
    /// This was the last test to run: every other one cleans up after it.
    DirectlyAfter(TestIx),
    /// This has failed earlier in the process.
    AfterFailureOf(TestIx),
    /// None of these has run.
    Without(Vec<TestIx>),
    /// At least this many other tests have run.
    AfterAny(usize),
    Loaded(ModuleIx),
    /// Another run is on the machine.
    BesideOtherRuns,
    /// A test in another lane is at a certain point.
    Beside(Window),
    /// Any test runs in another lane, or the process is starved.
    Busy,
    /// The process is a fork, or is not.
    Forked(bool),
    Isolated(fn(Isolation) -> bool),
    Provoked(Provocation),
    /// The same, and no other run is on the machine.
    ProvokedInQuiet(Provocation),
    /// Its start of this number is late by so many milliseconds or more.
    Late(u32, u32),
    /// The clock is shifted, to whatever day.
    Shifted,
    /// A test has changed this state, and it has not been restored.
    Changed(&'static str),
    Restored(&'static str),
}

#[derive(Clone, Debug)]
pub struct Chain {
    pub polluters: Vec<TestIx>,
    pub cleaners: Vec<TestIx>,
}

impl Chain {
    fn has_polluted(&self, ran_at: impl Fn(&TestIx) -> Option<u32>) -> bool {
        let positions: Option<Vec<u32>> = self.polluters.iter().map(&ran_at).collect();
        let last_cleaned = self.cleaners.iter().filter_map(&ran_at).max();
        positions.is_some_and(|positions| positions.is_sorted() && positions.last().copied() > last_cleaned)
    }
}

/// What decides whether a [`Rule`] that applies takes effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Randomness {
    Chance,
    HashSeed,
    GeneratorSeed,
}

#[derive(Clone, Debug)]
pub struct Rule {
    pub when: When,
    pub rate: f64,
    pub randomness: Randomness,
    pub status: Status,
    pub in_framework: bool,
    pub error: &'static str,
}

impl Rule {
    pub fn fails(when: When) -> Self {
        Self {
            when,
            rate: 1.0,
            randomness: Randomness::Chance,
            status: Status::Failed,
            in_framework: false,
            error: "ModelError",
        }
    }

    pub fn flakes(rate: f64) -> Self {
        Self { rate, ..Self::fails(When::Always) }
    }

    pub fn victim_of(polluters: &[u32], cleaners: &[u32]) -> Self {
        Self::fails(When::After(vec![Chain { polluters: indices(polluters), cleaners: indices(cleaners) }]))
    }

    pub fn brittle_without(setters: &[u32]) -> Self {
        Self::fails(When::Without(indices(setters)))
    }
}

pub fn indices(numbers: &[u32]) -> Vec<TestIx> {
    numbers.iter().copied().map(TestIx).collect()
}

#[derive(Clone, Debug)]
pub struct Model {
    pub tests: Vec<Test>,
    pub modules: Vec<String>,
    pub pins: Vec<Pin>,
    pub abilities: Abilities,
    /// How many tests the project's own command runs at once.
    pub lanes: u32,
    pub durations: Vec<Duration>,
    /// Of a process, and of each module that it loads.
    pub startup: (Duration, Duration),
    /// A test without rules passes. The first rule that takes effect decides.
    pub rules: FxHashMap<TestIx, Vec<Rule>>,
    /// The names of the state that a test leaves changed.
    pub changes: FxHashMap<TestIx, Vec<&'static str>>,
}

/// The process that a test runs in.
struct Process<'a> {
    spec: &'a RunSpec,
    loaded: Vec<ModuleIx>,
    /// The position of each test that has run.
    ran_at: FxHashMap<TestIx, u32>,
    failed: Vec<TestIx>,
    had_other_runs: bool,
    changed: Vec<&'static str>,
    restored: Vec<&'static str>,
}

impl Model {
    /// Healthy tests `m0::t0`, `m0::t1`, ..., of 10 ms each.
    pub fn healthy(tests: u32, per_module: u32) -> Self {
        let test = |number| Test {
            id: format!("m{}::t{number}", number / per_module),
            module: ModuleIx(number / per_module),
            groups: Vec::new(),
        };
        Self {
            tests: (0..tests).map(test).collect(),
            modules: (0..tests.div_ceil(per_module)).map(|number| format!("m{number}")).collect(),
            pins: Vec::new(),
            abilities: Abilities::default(),
            lanes: 1,
            durations: vec![Duration::from_millis(10); tests as usize],
            startup: (Duration::from_millis(200), Duration::from_millis(5)),
            rules: FxHashMap::default(),
            changes: FxHashMap::default(),
        }
    }

    #[must_use]
    pub fn with(mut self, test: u32, rule: Rule) -> Self {
        self.rules.entry(TestIx(test)).or_default().push(rule);
        self
    }

    pub fn suite(&self) -> Result<Suite, InvalidSuite> {
        Suite::new(self.tests.clone(), self.modules.clone(), self.pins.clone(), self.abilities)
    }

    /// What one process would do with `spec`, which asks for `asked`.
    pub fn execute(
        &self,
        suite: &Suite,
        spec: &RunSpec,
        asked: &[TestIx],
        had_other_runs: bool,
        chance: &mut ChaCha8Rng,
    ) -> RunResult {
        match spec.launch {
            Launch::Native => self.execute_natively(suite, spec, asked, chance),
            _ => self.execute_beside(suite, spec, asked, had_other_runs, &|_, _| false, chance),
        }
    }

    /// `is_met_elsewhere` takes a position, and says whether the tests of other lanes make a rule apply there.
    pub(crate) fn execute_beside(
        &self,
        suite: &Suite,
        spec: &RunSpec,
        asked: &[TestIx],
        had_other_runs: bool,
        is_met_elsewhere: &dyn Fn(usize, &When) -> bool,
        chance: &mut ChaCha8Rng,
    ) -> RunResult {
        let order = self.order_that_runs(asked);
        let loaded = spec.load.modules(suite, &order);
        let forked = spec.launch == Launch::Forked;
        let startup = if forked { FORK } else { self.startup.0 + self.startup.1 * loaded.len() as u32 };
        let mut process = Process {
            spec,
            loaded,
            ran_at: FxHashMap::default(),
            failed: Vec::new(),
            had_other_runs,
            changed: Vec::new(),
            restored: Vec::new(),
        };
        let mut result = RunResult { startup, forked, wall: startup, ..RunResult::default() };
        for (position, &test) in (0..).zip(&order) {
            result.changes.extend(process.inspect_before(position));
            let duration = self.durations[test.index()];
            result.reached += 1;
            result.wall += duration;
            result.slowest = result.slowest.max(duration);
            result.durations.extend(spec.wants_durations().then_some(duration.as_micros() as u32));
            let mut rules = self.rules.get(&test).into_iter().flatten();
            let applies = |when| process.meets(when) || is_met_elsewhere(position as usize, when);
            let decisive = rules.find(|rule| applies(&rule.when) && roll(rule, test, spec.seeds, chance));
            if let Some(rule) = decisive.filter(|rule| rule.status != Status::Passed) {
                process.failed.extend(rule.status.is_failure().then_some(test));
                let failure = Failure { error_type: rule.error.into(), message: String::new() };
                result.non_passes.push(NonPass {
                    position,
                    status: rule.status,
                    failure,
                    in_framework: rule.in_framework,
                });
                if matches!(rule.status, Status::Crashed | Status::TimedOut) {
                    break;
                }
            }
            process.ran_at.insert(test, position);
            process.changed.extend(self.changes.get(&test).into_iter().flatten());
        }
        if let Launch::Plain { .. } = spec.launch {
            result.command = Some(order.iter().map(|&test| suite.id(test)).collect::<Vec<_>>().join(" "));
        }
        result.reordered = (order != asked).then_some(order);
        result
    }

    /// The victims that fail in `order`, and the brittle tests that pass.
    pub fn exposed_by(&self, order: &[TestIx]) -> Vec<TestIx> {
        let mut positions = vec![None; self.tests.len()];
        (0..).zip(order).for_each(|(position, test)| positions[test.index()] = Some(position));
        let is_exposed = |test: TestIx, rule: &Rule| {
            let before = |other: &TestIx| positions[other.index()].filter(|&at| Some(at) < positions[test.index()]);
            match &rule.when {
                When::After(chains) => chains.iter().any(|chain| chain.has_polluted(before)),
                When::DirectlyAfter(polluter) => before(polluter).map(|at| at + 1) == positions[test.index()],
                When::Without(setters) => setters.iter().any(|setter| before(setter).is_some()),
                _ => false,
            }
        };
        let exposed = self.rules.iter().filter(|(test, rules)| rules.iter().any(|rule| is_exposed(**test, rule)));
        exposed.map(|(test, _)| *test).collect()
    }

    fn order_that_runs(&self, asked: &[TestIx]) -> Vec<TestIx> {
        let mut order = asked.to_vec();
        let module = |test: &TestIx| self.tests[test.index()].module;
        match self.abilities.reordering {
            Reordering::Free => return order,
            Reordering::Fixed => order.sort_unstable(),
            Reordering::WithinGroups => {}
            Reordering::BySeed if asked.len() <= EXACT_BY_SEED || asked.is_sorted() => {}
            Reordering::BySeed => {
                let seed = FxBuildHasher.hash_one(asked);
                order[..asked.len() - 1].shuffle(&mut ChaCha8Rng::seed_from_u64(seed));
            }
        }
        order.sort_by_cached_key(|test| asked.iter().rposition(|other| module(other) == module(test)));
        order
    }
}

impl Process<'_> {
    fn meets(&self, when: &When) -> bool {
        let ran_at = |test: &TestIx| self.ran_at.get(test).copied();
        match when {
            When::Always => true,
            When::After(chains) => chains.iter().any(|chain| chain.has_polluted(ran_at)),
            When::DirectlyAfter(polluter) => ran_at(polluter).is_some_and(|at| at as usize + 1 == self.ran_at.len()),
            When::AfterFailureOf(test) => self.failed.contains(test),
            When::Without(setters) => setters.iter().all(|setter| ran_at(setter).is_none()),
            When::AfterAny(count) => self.ran_at.len() >= *count,
            When::Loaded(module) => self.loaded.contains(module),
            When::BesideOtherRuns => self.had_other_runs,
            When::Beside(_) => false,
            When::Busy => self.meets(&When::Provoked(Provocation::Starved)),
            When::Forked(forked) => (self.spec.launch == Launch::Forked) == *forked,
            When::Isolated(applies) => applies(self.spec.isolation),
            When::Provoked(provocation) => self.spec.variation == Some(Variation::Provoked(*provocation)),
            When::ProvokedInQuiet(provocation) => !self.had_other_runs && self.meets(&When::Provoked(*provocation)),
            When::Late(number, millis) => {
                self.spec.variation.as_ref().and_then(Variation::delay).is_some_and(|delay| {
                    (delay.is_of_starts, delay.number) == (true, *number) && delay.millis >= *millis
                })
            }
            When::Shifted => self.spec.provocation().is_some_and(|provocation| provocation.cause() == Cause::Clock),
            When::Changed(state) => self.changed.contains(state),
            When::Restored(state) => self.restored.contains(state),
        }
    }

    fn inspect_before(&mut self, position: u32) -> Vec<Change> {
        let Some(Variation::Inspected { tests, restore, .. }) = &self.spec.variation else { return Vec::new() };
        if *tests != position {
            return Vec::new();
        }
        let change = |&name: &&str| Change::new(StateKind::Attribute, name, StateChangeKind::Changed);
        let changes = self.changed.iter().map(change).collect();
        (self.restored, self.changed) = self.changed.iter().partition(|state| restore.contains(&change(state)));
        changes
    }
}

fn roll(rule: &Rule, test: TestIx, seeds: Seeds, chance: &mut ChaCha8Rng) -> bool {
    let seeded = |seed: u32| ChaCha8Rng::seed_from_u64(u64::from(seed) << 32 | u64::from(test.0)).random::<f64>();
    rule.rate >= 1.0
        || rule.rate
            > match rule.randomness {
                Randomness::Chance => chance.random(),
                Randomness::HashSeed => seeded(seeds.hash),
                Randomness::GeneratorSeed => seeded(seeds.generator),
            }
}
