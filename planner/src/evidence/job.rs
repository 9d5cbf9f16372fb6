//! The suite, the targets, the policy and the seed of one job.

use std::collections::{BTreeMap, HashSet};

use flakesift_core::{
    order::{Draw, Order},
    outcome::Mode,
    policy::Policy,
    random::{Generator, Seeds, Stream},
    run::RunSpec,
    select::{KnownOrder, SelectedSuite},
    suite::{Anchor, Suite, TestIx},
};

use super::draws::Draws;

/// The question that a job asks. It never changes while the job runs.
pub(crate) struct JobDefinition {
    pub suite: Suite,
    /// The tests to judge and those that are only watched, sorted by index.
    pub targets: Vec<TestIx>,
    /// Tests that are judged only if they fail, sorted by index.
    pub watched: Vec<TestIx>,
    /// The order to try first, which may be empty.
    pub given_order: Vec<TestIx>,
    /// The targets, with those that are predicted to be flaky first. Empty without a prediction.
    pub by_risk: Vec<TestIx>,
    /// Tests that failed in a concurrent run elsewhere, each with those that ran beside it.
    pub given_overlaps: BTreeMap<TestIx, Vec<TestIx>>,
    pub known_orders: Vec<KnownOrder>,
    pub policy: Policy,
    pub passes_needed: u32,
    pub seed: u64,
    pub draws: Draws,
}

impl JobDefinition {
    /// Narrows the policy to what the suite and the kind of job allow. It also gives notes for the user.
    pub fn new(selected: SelectedSuite, mut policy: Policy, seed: u64) -> (Self, Vec<String>) {
        let SelectedSuite {
            suite,
            mut targets,
            watched,
            order: mut given_order,
            riskiest,
            overlaps,
            known_orders,
            mut notes,
        } = selected;
        let by_risk = by_risk(riskiest, &targets);
        targets.extend(&watched);
        targets.sort_unstable();
        if policy.only_measures {
            policy.modes = vec![Mode::Original];
        } else if policy.repeats.is_some() {
            (policy.provoke, policy.twice, policy.no_leaks) = (false, false, true);
            (policy.modes, given_order) = (vec![Mode::Original], Vec::new());
        } else if suite.has_fixed_order() {
            let native = policy.allows(Mode::Native).then_some(Mode::Native);
            (policy.modes, given_order) = ([Mode::Original].into_iter().chain(native).collect(), Vec::new());
            notes.push("Order dependence was not examined, because the suite can only be run as a whole.".into());
        }
        if !suite.abilities().runs_natively && policy.modes.iter().all(|&mode| mode == Mode::Native) {
            policy.modes.iter_mut().for_each(|mode| *mode = Mode::Original);
        }
        let (passes_needed, draws) = (policy.passes_needed(), Draws::default());
        let given_overlaps = overlaps.into_iter().collect();
        (
            Self {
                suite,
                targets,
                watched,
                given_order,
                by_risk,
                given_overlaps,
                known_orders,
                policy,
                passes_needed,
                seed,
                draws,
            },
            notes,
        )
    }

    pub fn watches_others(&self) -> bool {
        !self.watched.is_empty()
    }

    /// All of a job's forks have one hash seed, so that one parent can serve them.
    pub fn fork_seeds(&self, fresh: Seeds) -> Seeds {
        Seeds { hash: Generator::new(self.seed, Stream::ForkSeeds, 0, 0).seeds().hash, ..fresh }
    }

    pub fn tests(&self, order: &Order) -> Vec<TestIx> {
        self.draws.tests(order, &self.suite, self.seed)
    }

    pub fn is_target(&self, test: TestIx) -> bool {
        self.targets.binary_search(&test).is_ok()
    }

    /// A part of a round would lack the tests that are declared to come first, or that a test declared last relies on.
    pub fn has_divisible_rounds(&self) -> bool {
        self.policy.allows(Mode::Shuffled) && self.suite.pins().iter().all(|pin| pin.anchor == Anchor::Anywhere)
    }

    pub fn runs_natively(&self) -> bool {
        self.policy.allows(Mode::Native) && self.suite.abilities().runs_natively
    }

    pub fn is_only_native(&self) -> bool {
        self.runs_natively() && !self.has_rounds() && !self.policy.allows(Mode::Isolated)
    }

    /// The tests that native runs are for. One that is only watched would make those as long as a whole run.
    pub fn native_order(&self) -> Order {
        let is_judged = |test: &TestIx| self.watched.binary_search(test).is_err();
        match self.is_narrow() {
            true => Order::Listed(self.targets.iter().copied().filter(is_judged).collect()),
            false => Order::whole(Draw::ORIGINAL, &self.suite),
        }
    }

    /// Whether it judges only a part of the suite.
    pub fn is_narrow(&self) -> bool {
        self.judged_tests() < self.suite.len()
    }

    /// Whether a run of the project's own command has more tests than the job judges, so that those meet the others.
    pub fn is_wider_than_asked(&self, spec: &RunSpec) -> bool {
        spec.order.len() > self.judged_tests()
    }

    fn judged_tests(&self) -> usize {
        self.targets.len() - self.watched.len()
    }

    pub fn has_rounds(&self) -> bool {
        self.policy.allows(Mode::Original) || self.policy.allows(Mode::Shuffled)
    }
}

fn by_risk(riskiest: Vec<TestIx>, targets: &[TestIx]) -> Vec<TestIx> {
    if riskiest.is_empty() {
        return riskiest;
    }
    let mut left: HashSet<TestIx> = targets.iter().copied().collect();
    riskiest.into_iter().chain(targets.iter().copied()).filter(|test| left.remove(test)).collect()
}
