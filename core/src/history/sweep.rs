//! What repeated runs at each commit of a range show: of each test, and in all.

use std::collections::{BTreeMap, BTreeSet};

use num_bigint::BigUint;

use super::{
    AtCommit, Level,
    changes::{self, Change},
    fisher::{self, Method},
};

/// The chance that any test of a sweep is wrongly said to depend on the commit.
const SIGNIFICANCE: f64 = 0.05;

/// How a test's results vary, at one [`Level`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Variability {
    /// It has several results at some commit.
    pub is_flaky: bool,
    /// At some commit, it has one result, which is a failure.
    pub fails_consistently: bool,
    /// The product over commits of its distinct results.
    pub histories: BigUint,
}

impl Variability {
    pub fn of(commits: &[AtCommit], level: Level) -> Self {
        let mut variability = Self { is_flaky: false, fails_consistently: false, histories: 1_u8.into() };
        for commit in commits.iter().filter(|commit| commit.tally().failed > 0) {
            let results = commit.results(level).len();
            variability.is_flaky |= results > 1;
            variability.fails_consistently |= results == 1;
            variability.histories *= results;
        }
        variability
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LevelTotals {
    pub flaky_tests: u64,
    pub consistently_failing_tests: u64,
    pub histories: BigUint,
}

/// For each commit: its tests, and their ordinary runs.
#[derive(Default)]
pub struct RunsByCommit(BTreeMap<String, (u64, u64)>);

impl RunsByCommit {
    /// Takes one test's commits.
    pub fn add(&mut self, commits: &[AtCommit]) {
        for commit in commits {
            let (tests, runs) = self.0.entry(commit.revision().commit.clone()).or_default();
            (*tests, *runs) = (*tests + 1, *runs + u64::from(commit.tally().total()));
        }
    }

    /// The runs that a test has at each, on average.
    pub fn means(self) -> BTreeMap<String, u32> {
        self.0
            .into_iter()
            .map(|(commit, (tests, runs))| (commit, (runs as f64 / tests as f64).round() as u32))
            .collect()
    }
}

#[derive(Clone, Debug, Default)]
pub struct Totals {
    pub tests: u64,
    /// Those with a failure.
    pub(crate) failing_tests: u64,
    tested_commits: u64,
    ranks: BTreeSet<u32>,
    /// In the order of [`Level::ALL`].
    pub levels: [LevelTotals; 4],
}

impl Totals {
    /// Takes one test's commits.
    pub fn add(&mut self, commits: &[AtCommit]) {
        if commits.is_empty() {
            return;
        }
        self.tests += 1;
        self.failing_tests += u64::from(commits.iter().any(|commit| commit.tally().failed > 0));
        self.tested_commits += commits.len() as u64;
        self.ranks.extend(commits.iter().map(|commit| commit.rank()));
        for (totals, level) in self.levels.iter_mut().zip(Level::ALL) {
            let variability = Variability::of(commits, level);
            totals.flaky_tests += u64::from(variability.is_flaky);
            totals.consistently_failing_tests += u64::from(variability.fails_consistently);
            totals.histories += variability.histories;
        }
    }

    pub fn commits(&self) -> usize {
        self.ranks.len()
    }

    pub fn mean_commits_per_test(&self) -> f64 {
        self.tested_commits as f64 / self.tests.max(1) as f64
    }
}

/// Whether a test's results depend on the commit, and where they change.
#[derive(Clone, Debug, PartialEq)]
pub struct Dependence {
    pub p_value: f64,
    pub method: Method,
    /// By Bonferroni, for the number of tests.
    pub corrected_p_value: f64,
    pub is_shown: bool,
    pub changes: Vec<Change>,
}

impl Dependence {
    pub fn of(commits: &[AtCommit], among: &Totals, seed: u64) -> Self {
        let (table, tests) = (changes::table(commits), among.tests.max(1) as f64);
        let (p_value, method) = fisher::p_value(&table, SIGNIFICANCE / tests, seed);
        let corrected_p_value = (p_value * tests).min(1.0);
        let changes = changes::changes(&table, among.failing_tests as usize);
        Self { p_value, method, corrected_p_value, is_shown: corrected_p_value <= SIGNIFICANCE, changes }
    }
}
