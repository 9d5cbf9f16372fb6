//! A scenario says which tests are flaky and why. Planting it in a suite of healthy tests gives a model.

use std::{collections::BTreeMap, time::Duration};

use flakesift_core::suite::{Abilities, ModuleIx, Test, TestIx};
use rand::{RngExt, seq::SliceRandom};
use rand_chacha::ChaCha8Rng;
use rand_distr::{Distribution, StandardNormal};

use crate::model::{Chain, Model, Randomness, Rule, When};

/// The median and the spread (in natural logarithms) of a module's tests, and of a test's seconds.
const MODULE_SIZE: (f64, f64) = (10.0, 0.9);
const DURATION: (f64, f64) = (0.005, 1.5);

/// A test that takes part in a scenario, by its place in [`Scenario::modules`].
pub type Participant = usize;

#[derive(Clone, Debug)]
pub enum Defect {
    /// Each polluter, with the tests that clean up after it.
    Victim(BTreeMap<Participant, Vec<Participant>>),
    /// A victim whose polluter every other test cleans up after.
    Neighbour(Participant),
    /// Its state-setters.
    Brittle(Vec<Participant>),
    /// It fails at this rate whenever the machine is busy.
    Load(f64),
    Flake {
        rate: f64,
        randomness: Randomness,
    },
}

#[derive(Clone, Debug, Default)]
pub struct Scenario {
    /// The module of each participant. Only equality matters.
    pub modules: Vec<usize>,
    pub defects: BTreeMap<Participant, Defect>,
}

impl Scenario {
    /// Flakes that no order affects. Each depends on chance, the hash seed or the generator's seed.
    pub fn of_flakes(rates: &[f64], chance: &mut ChaCha8Rng) -> Self {
        let mut scenario = Self::default();
        for (module, &rate) in rates.iter().enumerate() {
            let randomness =
                [Randomness::Chance, Randomness::HashSeed, Randomness::GeneratorSeed][chance.random_range(0..3)];
            let flake = scenario.add_test(module);
            scenario.defects.insert(flake, Defect::Flake { rate, randomness });
        }
        scenario
    }

    /// Victims of one polluter, five to a module.
    pub fn of_one_polluter(victims: usize) -> Self {
        let mut scenario = Self::default();
        let polluter = scenario.add_test(usize::MAX);
        for number in 0..victims {
            let victim = scenario.add_test(number / 5);
            scenario.defects.insert(victim, Defect::Victim([(polluter, Vec::new())].into()));
        }
        scenario
    }

    /// A brittle test, and victims with up to 3 polluters and 12 cleaners. About half of those share its module.
    pub fn of_order_dependence(chance: &mut ChaCha8Rng) -> Self {
        let mut scenario = Self::default();
        for number in 0..4 {
            let subject = scenario.add_test(3 * number);
            let (culprits, cleaners) = (chance.random_range(1..=3), chance.random_range(0..=12));
            let mut add_test = |count| -> Vec<Participant> {
                (0..count).map(|_| scenario.add_test(3 * number + [0, 0, 1, 2][chance.random_range(0..4)])).collect()
            };
            let (culprits, cleaners) = (add_test(culprits), add_test(cleaners));
            let with_cleaners = culprits.iter().map(|&polluter| (polluter, cleaners.clone())).collect();
            scenario
                .defects
                .insert(subject, if number == 0 { Defect::Brittle(culprits) } else { Defect::Victim(with_cleaners) });
        }
        scenario
    }

    /// A victim that fails only directly after its polluter.
    pub fn of_neighbours(share_a_module: bool) -> Self {
        Self { modules: vec![0, usize::from(!share_a_module)], defects: [(0, Defect::Neighbour(1))].into() }
    }

    pub fn of_load(rate: f64) -> Self {
        Self { modules: vec![0], defects: [(0, Defect::Load(rate))].into() }
    }

    pub fn add_test(&mut self, module: usize) -> Participant {
        self.modules.push(module);
        self.modules.len() - 1
    }

    /// A suite of at least `size` tests in a random original order, whose runner can fork.
    pub fn plant(&self, size: usize, chance: &mut ChaCha8Rng) -> Model {
        let modules = self.fill_modules(size, chance);
        let mut model = Model::healthy(0, 1);
        model.abilities = Abilities { overlay: true, forks: true, ..Abilities::default() };
        let mut places = vec![TestIx(0); self.modules.len()];
        for (module, members) in (0..).zip(modules) {
            model.modules.push(format!("m{module}"));
            for participant in members {
                let test = TestIx(model.tests.len() as u32);
                participant.into_iter().for_each(|participant| places[participant] = test);
                let id = format!("m{module}::t{}", test.0);
                model.tests.push(Test { id, module: ModuleIx(module), groups: Vec::new() });
                model.durations.push(Duration::from_secs_f64(log_normal(DURATION, chance)));
            }
        }
        model.rules = self
            .defects
            .iter()
            .map(|(&participant, defect)| (places[participant], vec![defect.rule(&places)]))
            .collect();
        model
    }

    /// `None` stands for a healthy test.
    fn fill_modules(&self, size: usize, chance: &mut ChaCha8Rng) -> Vec<Vec<Option<Participant>>> {
        let mut by_module = BTreeMap::<usize, Vec<_>>::new();
        for (participant, &module) in self.modules.iter().enumerate() {
            by_module.entry(module).or_default().push(Some(participant));
        }
        let mut with_participants = by_module.into_values();
        let (mut modules, mut room) = (Vec::new(), size.saturating_sub(self.modules.len()));
        while let Some(mut members) = with_participants.next().or((room > 0).then(Vec::new)) {
            let healthy = (log_normal(MODULE_SIZE, chance).ceil() as usize).saturating_sub(members.len()).min(room);
            room -= healthy;
            members.resize(members.len() + healthy, None);
            members.shuffle(chance);
            modules.push(members);
        }
        modules.shuffle(chance);
        modules
    }
}

impl Defect {
    fn rule(&self, places: &[TestIx]) -> Rule {
        let placed =
            |participants: &[Participant]| participants.iter().map(|&participant| places[participant]).collect();
        let chain = |(&polluter, cleaners): (&Participant, &Vec<Participant>)| Chain {
            polluters: vec![places[polluter]],
            cleaners: placed(cleaners),
        };
        match self {
            Self::Victim(polluters) => Rule::fails(When::After(polluters.iter().map(chain).collect())),
            &Self::Neighbour(polluter) => Rule::fails(When::DirectlyAfter(places[polluter])),
            Self::Brittle(setters) => Rule::fails(When::Without(placed(setters))),
            &Self::Load(rate) => Rule { rate, ..Rule::fails(When::Busy) },
            &Self::Flake { rate, randomness } => Rule { randomness, ..Rule::flakes(rate) },
        }
    }
}

fn log_normal((median, spread): (f64, f64), chance: &mut ChaCha8Rng) -> f64 {
    let normal: f64 = StandardNormal.sample(chance);
    median * (spread * normal).exp()
}
