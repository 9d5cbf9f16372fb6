//! The suite, the targets, the policy and the seed of one job.

use std::collections::{BTreeMap, HashSet};

use flakesift_core::{
    carried::{Carried, CarriedTest, FEWEST_MEETINGS, FEWEST_PASSES_TO_CARRY},
    order::{Draw, Order},
    outcome::Mode,
    policy::Policy,
    random::{Generator, Seeds, Stream},
    report::FailureCount,
    run::RunSpec,
    select::{KnownOrder, SelectedSuite},
    suite::{Anchor, Suite, TestIx},
};

use super::draws::Draws;

/// For a test that a change can affect, but has not edited. They catch 95% of the flakes that fail one time in five.
const PASSES_OF_AN_AFFECTED_TEST: u32 = 14;
/// A whole job runs the original order twice, and then once in so many rounds.
const ROUNDS_PER_ORIGINAL: u32 = 12;

/// The baseline runs every test so often, in the original order.
pub(crate) const BASELINE_ROUNDS: u32 = 2;

/// The question that a job asks. It never changes while the job runs.
pub(crate) struct JobDefinition {
    pub suite: Suite,
    /// The tests to judge and those that are only watched, sorted by index.
    pub targets: Vec<TestIx>,
    /// Tests that are judged only if they fail, sorted by index.
    pub watched: Vec<TestIx>,
    /// Targets that need fewer passes, sorted by index.
    affected: Vec<TestIx>,
    /// Targets that were flaky before the change that the job is about, sorted by index.
    known_flakes: Vec<TestIx>,
    pub carried: Carried,
    carries_passes: bool,
    /// The order to try first, which may be empty.
    pub given_order: Vec<TestIx>,
    /// The targets, with those that are predicted to be flaky first. Empty without a prediction.
    pub by_risk: Vec<TestIx>,
    /// Tests that failed in a concurrent run elsewhere, each with those that ran beside it.
    pub given_overlaps: BTreeMap<TestIx, Vec<TestIx>>,
    pub known_orders: Vec<KnownOrder>,
    known_failures: BTreeMap<TestIx, Vec<FailureCount>>,
    pub policy: Policy,
    /// It makes a few provoked runs without being asked to.
    pub provokes_unasked: bool,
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
            affected,
            known_flakes,
            carried,
            order: mut given_order,
            riskiest,
            overlaps,
            known_orders,
            known_failures,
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
        // Whoever leaves modes out or wants a quick look gets just that.
        let is_whole = Mode::SCORED.into_iter().all(|mode| policy.allows(mode));
        let provokes_unasked = !policy.no_provoke && is_whole && passes_needed >= FEWEST_PASSES_TO_CARRY;
        let given_overlaps = overlaps.into_iter().collect();
        (
            Self {
                suite,
                targets,
                watched,
                affected,
                known_flakes,
                carries_passes: carried.tests.iter().any(CarriedTest::has_passes),
                carried,
                given_order,
                by_risk,
                given_overlaps,
                known_orders,
                known_failures,
                provokes_unasked,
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

    /// Whether its rounds need only some of the suite.
    pub fn has_partial_rounds(&self) -> bool {
        self.watches_others() || !self.affected.is_empty() || self.carries_passes
    }

    /// What a test needs if it never fails, with the passes that are carried over.
    pub fn passes_wanted(&self, test: TestIx) -> u32 {
        if self.affected.binary_search(&test).is_ok() { self.fewest_passes_wanted() } else { self.passes_needed }
    }

    pub fn fewest_passes_wanted(&self) -> u32 {
        if self.affected.is_empty() { self.passes_needed } else { self.passes_needed.min(PASSES_OF_AN_AFFECTED_TEST) }
    }

    /// For a test that only the project's own command has. Such a test may be new if the change has edited any other.
    pub fn passes_wanted_natively(&self) -> u32 {
        if self.affected.len() == self.judged_tests() { self.fewest_passes_wanted() } else { self.passes_needed }
    }

    pub fn carried_in(&self, test: TestIx, mode: Mode) -> u32 {
        self.carried.of(test).map_or(0, |carried| carried.passes[mode])
    }

    /// Those that stand in for runs of our own. The original order cannot stand in for shuffles.
    pub fn carried_passes(&self, test: TestIx) -> u32 {
        let usual =
            if self.policy.allows(Mode::Shuffled) { 2 + self.passes_needed / ROUNDS_PER_ORIGINAL } else { u32::MAX };
        let alone = if self.has_rounds() { 1 } else { u32::MAX };
        let counts = [(Mode::Original, usual), (Mode::Shuffled, u32::MAX), (Mode::Isolated, alone)];
        counts.iter().map(|&(mode, most)| self.carried_in(test, mode).min(most)).fold(0, u32::saturating_add)
    }

    /// This job's share of `runs`, which is all of them unless it is a part of a job.
    pub fn share(&self, runs: u32) -> u32 {
        self.policy.part.map_or(runs, |part| runs.div_ceil(part.count))
    }

    /// The same for rounds, of which every part makes the baseline's.
    pub fn share_of_rounds(&self, rounds: u32) -> u32 {
        rounds.min(BASELINE_ROUNDS + self.share(rounds.saturating_sub(BASELINE_ROUNDS)))
    }

    /// Whether it is for this job to run `test` alone, and not for another part.
    pub fn isolates(&self, test: TestIx) -> bool {
        self.policy.part.is_none_or(|part| self.suite.unit_of(&test)[0].0 % part.count + 1 == part.number)
    }

    /// The rounds of this job that every test must share with the new ones.
    pub fn meetings(&self) -> u32 {
        let all = self.meetings_of_all_parts();
        self.share_of_rounds(all).max(FEWEST_MEETINGS.min(all))
    }

    pub fn meetings_of_all_parts(&self) -> u32 {
        let wanted = if self.watches_others() { FEWEST_MEETINGS } else { self.carried.coverage.meetings };
        // A whole job has one outcome that is not of a round.
        if self.has_rounds() { wanted.min(self.passes_needed.saturating_sub(1).max(2)) } else { 0 }
    }

    /// How the history says that it has failed.
    pub fn known_failures(&self, test: TestIx) -> &[FailureCount] {
        self.known_failures.get(&test).map_or(&[], |failures| failures)
    }

    /// Whether no earlier job has had a proper look at it as it is now, nor is it only affected by a change.
    pub fn is_unexamined(&self, test: TestIx) -> bool {
        3 * self.carried_in(test, Mode::Shuffled) < self.passes_needed && self.affected.binary_search(&test).is_err()
    }

    pub fn is_known_flake(&self, test: TestIx) -> bool {
        self.known_flakes.binary_search(&test).is_ok()
    }

    /// Whether an earlier job has found no order that explains its failures, and no test has changed since.
    pub fn is_known_nod(&self, test: TestIx) -> bool {
        self.carried.of(test).is_some_and(|own| own.is_nod && !own.is_new) && self.meetings() == 0
    }

    /// Whether the other tests are yet to meet it.
    pub fn is_new(&self, test: TestIx) -> bool {
        self.carried.of(test).map_or_else(|| self.is_judged(test), |carried| carried.is_new)
    }

    /// Whether it is a target that is not only watched.
    pub fn is_judged(&self, test: TestIx) -> bool {
        self.is_target(test) && self.watched.binary_search(&test).is_err()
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
        match self.is_narrow() {
            true => Order::Listed(self.targets.iter().copied().filter(|&test| self.is_judged(test)).collect()),
            false => Order::whole(Draw::ORIGINAL, &self.suite),
        }
    }

    /// Whether it judges only a part of the suite.
    pub fn is_narrow(&self) -> bool {
        self.judged_tests() < self.suite.len()
    }

    /// Whether a run of the project's own command has more or fewer tests than the job judges. It then says nothing of
    /// that suite as a whole.
    pub fn has_other_tests(&self, spec: &RunSpec) -> bool {
        spec.order.len() != self.judged_tests()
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
