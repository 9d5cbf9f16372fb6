//! The tests of a job, and what limits the orders that they can run in.

use std::{collections::HashSet, time::Duration};

use crate::provocation::Provocations;

/// The most tests in one job.
pub const MAX_TESTS: usize = 1_000_000;

/// A test's position in the original order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TestIx(pub u32);

impl TestIx {
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// A module's position in the order that modules are loaded in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ModuleIx(pub u32);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Test {
    pub id: String,
    pub module: ModuleIx,
    /// The classes or blocks around the test within its module, outermost first. Only equality matters.
    pub groups: Vec<u32>,
}

/// Tests that are deliberately ordered. They always run together, in their original order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pin {
    pub tests: Vec<TestIx>,
    pub anchor: Anchor,
}

/// Where in a round a [`Pin`] must stand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Anchor {
    Anywhere,
    Last,
    First,
}

/// The orders that a runner can execute.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Reordering {
    /// Any order.
    #[default]
    Free,
    /// Any order that keeps each module and each group together.
    WithinGroups,
    /// The runner picks the order from a seed. It can run any set of tests with a chosen one last, and reports the
    /// order that ran. The same request always gives the same order.
    BySeed,
    /// Only the whole suite in its original order. The runner reports the tests that were asked for.
    Fixed,
}

/// How the modules of a run come into a process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Hosting {
    /// One process loads them all before its first test, so loading one can pollute by itself.
    #[default]
    LoadedFirst,
    /// One process loads each when its tests come.
    InTurn,
    /// Each has a process of its own, so they share only files and servers.
    Apart,
}

/// What the runner, and the machine that listed the suite, can do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Abilities {
    pub reordering: Reordering,
    pub hosting: Hosting,
    /// A run's seeds do not reach its tests.
    pub unseeded: bool,
    /// The framework has no command of its own that runs a chosen order.
    pub replay_only: bool,
    /// Runs see the project through an overlay, and can be given a plain copy instead.
    pub overlay: bool,
    /// Runs can be given a loopback of their own.
    pub private_network: bool,
    /// Runs in an overlay can be forked from a process that has already started.
    pub forks: bool,
    pub provocations: Provocations,
    /// A run with a delay gives each test's [activity](crate::delay::Activity).
    pub sees_activity: bool,
    /// An [inspection](crate::run::Variation::Inspected) sees files.
    pub inspects_files: bool,
    /// It also sees the process's own state. Otherwise the tests after it get a new process.
    pub inspects_memory: bool,
    /// An inspection can see the process's own state instead of the files.
    pub inspects_in_process: bool,
    /// Its runs give the pages that their locators met.
    pub takes_snapshots: bool,
    /// The project's own command can be run, and listened to.
    pub runs_natively: bool,
    /// The longest that the framework itself lets a test take. Zero if it sets no limit.
    pub own_timeout: Duration,
}

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
pub enum InvalidSuite {
    #[error("the suite has {0} tests, and the limit is {MAX_TESTS}; select a part of it")]
    TooLarge(usize),
    #[error("the runner listed the test {0:?} twice")]
    DuplicateId(String),
    #[error("the runner referred to a test or a module that it did not list")]
    UnknownIndex,
}

/// A runner's listing, once it is checked. The tests stand in their original order, so a [`TestIx`] names one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Suite {
    tests: Vec<Test>,
    modules: Vec<String>,
    pins: Vec<Pin>,
    pin_of: Vec<Option<u32>>,
    abilities: Abilities,
}

impl Suite {
    /// `tests` are in their original order. Pins that overlap, or share an end of the round, are merged.
    pub fn new(
        tests: Vec<Test>,
        modules: Vec<String>,
        pins: Vec<Pin>,
        abilities: Abilities,
    ) -> Result<Self, InvalidSuite> {
        if tests.len() > MAX_TESTS {
            return Err(InvalidSuite::TooLarge(tests.len()));
        }
        let mut ids = HashSet::new();
        if let Some(twice) = tests.iter().find(|test| !ids.insert(test.id.as_str())) {
            return Err(InvalidSuite::DuplicateId(twice.id.clone()));
        }
        if tests.iter().any(|test| test.module.0 as usize >= modules.len())
            || pins.iter().flat_map(|pin| &pin.tests).any(|test| test.index() >= tests.len())
        {
            return Err(InvalidSuite::UnknownIndex);
        }
        Ok(Self { pin_of: Vec::new(), tests, modules, pins: Vec::new(), abilities }.with_pins(pins))
    }

    /// Adds pins, whose tests must be in the suite.
    pub fn with_pins(mut self, more: Vec<Pin>) -> Self {
        self.pins.extend(more);
        self.pins = merge(self.pins, self.tests.len());
        // Most suites have no pins, and every round would look each test up.
        self.pin_of = vec![None; if self.pins.is_empty() { 0 } else { self.tests.len() }];
        for (number, pin) in (0..).zip(&self.pins) {
            pin.tests.iter().for_each(|test| self.pin_of[test.index()] = Some(number));
        }
        self
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.tests.len()
    }

    pub fn is_empty(&self) -> bool {
        self.tests.is_empty()
    }

    pub fn tests(&self) -> &[Test] {
        &self.tests
    }

    pub fn indices(&self) -> impl DoubleEndedIterator<Item = TestIx> + use<> {
        (0..self.tests.len() as u32).map(TestIx)
    }

    #[inline]
    pub fn id(&self, test: TestIx) -> &str {
        &self.tests[test.index()].id
    }

    #[inline]
    pub fn module_of(&self, test: TestIx) -> ModuleIx {
        self.tests[test.index()].module
    }

    pub fn modules(&self) -> &[String] {
        &self.modules
    }

    pub fn module_name(&self, module: ModuleIx) -> &str {
        &self.modules[module.0 as usize]
    }

    pub fn pins(&self) -> &[Pin] {
        &self.pins
    }

    pub fn abilities(&self) -> Abilities {
        self.abilities
    }

    /// Whether a run can load a module without running a test of it.
    pub fn loads_modules(&self) -> bool {
        self.abilities.hosting == Hosting::LoadedFirst
    }

    pub fn has_fixed_order(&self) -> bool {
        self.abilities.reordering == Reordering::Fixed
    }

    #[inline]
    pub fn pin_of(&self, test: TestIx) -> Option<&Pin> {
        self.pin_of.get(test.index())?.map(|pin| &self.pins[pin as usize])
    }

    #[inline]
    pub fn anchor_of(&self, test: TestIx) -> Anchor {
        self.pin_of(test).map_or(Anchor::Anywhere, |pin| pin.anchor)
    }

    /// The tests that move as one with `test`: its pin, or just itself.
    #[inline]
    pub fn unit_of<'a>(&'a self, test: &'a TestIx) -> &'a [TestIx] {
        self.pin_of(*test).map_or(std::slice::from_ref(test), |pin| &pin.tests)
    }

    /// The tests outside `test`'s own pin that anchors put before it in every round.
    pub fn declared_before(&self, test: TestIx) -> Vec<TestIx> {
        match self.anchor_of(test) {
            Anchor::First => Vec::new(),
            Anchor::Last => self.indices().filter(|&other| self.anchor_of(other) != Anchor::Last).collect(),
            Anchor::Anywhere => {
                self.pins.iter().filter(|pin| pin.anchor == Anchor::First).flat_map(|pin| pin.tests.clone()).collect()
            }
        }
    }
}

fn merge(pins: Vec<Pin>, tests: usize) -> Vec<Pin> {
    let mut merged: Vec<Pin> = Vec::new();
    let mut owner: Vec<Option<usize>> = vec![None; tests];
    for mut pin in pins {
        let mut absorbed: Vec<usize> = pin.tests.iter().filter_map(|test| owner[test.index()]).collect();
        if pin.anchor != Anchor::Anywhere {
            absorbed.extend(merged.iter().position(|other| other.anchor == pin.anchor));
        }
        for earlier in absorbed {
            pin.tests.append(&mut merged[earlier].tests);
            pin.anchor = pin.anchor.max(std::mem::replace(&mut merged[earlier].anchor, Anchor::Anywhere));
        }
        pin.tests.sort_unstable();
        pin.tests.dedup();
        pin.tests.iter().for_each(|test| owner[test.index()] = Some(merged.len()));
        merged.push(pin);
    }
    merged.retain(|pin| !pin.tests.is_empty());
    merged
}
