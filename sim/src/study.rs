//! Many seeded jobs, summed up.

use std::{collections::HashSet, ops::RangeInclusive};

use anyhow::Result;
use flakesift_core::{
    order::{Draw, Pattern},
    provocation::Provocation,
};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;

use crate::{
    job::Job,
    marking::{Marks, Share},
    model::Model,
    scenario::Scenario,
};

/// Gives the scenario of a study's job from the job's number.
pub trait Scenarios: Fn(usize, &mut ChaCha8Rng) -> Scenario + Sync {}

impl<F: Fn(usize, &mut ChaCha8Rng) -> Scenario + Sync> Scenarios for F {}

#[derive(Clone, Debug)]
pub struct Study {
    /// Its seed decides the seeds and suites of all the jobs.
    pub job: Job,
    pub jobs: usize,
    /// Each suite's size is drawn from these, evenly on a log scale.
    pub sizes: RangeInclusive<usize>,
}

impl Study {
    /// Its jobs also leave out the runs that follow a victim with every other test.
    #[must_use]
    pub fn unprovoked(mut self) -> Self {
        self.job.policy.no_provoke = true;
        self
    }

    pub fn run(&self, scenarios: impl Scenarios) -> Result<Marks> {
        self.run_adjusted(scenarios, |_, _| {})
    }

    /// The same for suites whose own command has 2 to 32 lanes. `adjust` may then add to each.
    pub fn run_at_once(
        &self,
        scenarios: impl Scenarios,
        adjust: impl Fn(&mut Model, &mut ChaCha8Rng) + Sync,
    ) -> Result<Marks> {
        self.run_adjusted(scenarios, |model, chance| {
            model.lanes = 2.0_f64.powf(chance.random_range(1.0..=5.0)).round() as u32;
            model.abilities.runs_natively = true;
            model.abilities.provocations.insert(Provocation::Starved);
            adjust(model, chance);
        })
    }

    fn run_adjusted(
        &self,
        scenarios: impl Scenarios,
        adjust: impl Fn(&mut Model, &mut ChaCha8Rng) + Sync,
    ) -> Result<Marks> {
        let mark = |number| {
            let (mut model, seed) = self.model(number, &scenarios);
            adjust(&mut model, &mut ChaCha8Rng::seed_from_u64(!seed));
            Ok(Marks::of(&model, &Job { seed, ..self.job.clone() }.run(&model)?.report))
        };
        Ok((0..self.jobs).into_par_iter().map(mark).collect::<Result<Vec<_>>>()?.into_iter().sum())
    }

    /// What `measure` makes of each model and its seed.
    pub fn each<T: Send>(
        &self,
        scenarios: impl Scenarios,
        measure: impl Fn(&Model, u64) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let of_job = |number| {
            let (model, seed) = self.model(number, &scenarios);
            measure(&model, seed)
        };
        (0..self.jobs).into_par_iter().map(of_job).collect()
    }

    /// The share of OD tests that do the opposite of what they do alone in any of these orders.
    ///
    /// The patterns take turns, and each order is followed by its reverse.
    pub fn exposure(&self, scenarios: impl Scenarios, patterns: &[Pattern], orders: usize) -> Result<Share> {
        let expose = |number| {
            let (model, seed) = self.model(number, &scenarios);
            let suite = model.suite()?;
            let mut draws = (0..orders).map(|order| Draw {
                pattern: patterns[order / 2 % patterns.len()],
                number: (order / 2 / patterns.len()) as u32,
                reversed: order % 2 == 1,
            });
            let mut exposed = HashSet::new();
            while let Some(draw) = draws.next().filter(|_| exposed.len() < model.rules.len()) {
                exposed.extend(model.exposed_by(&draw.tests(&suite, seed)));
            }
            Ok(Share { count: exposed.len() as u64, of: model.rules.len() as u64 })
        };
        let mut total = Share::default();
        (0..self.jobs).into_par_iter().map(expose).collect::<Result<Vec<_>>>()?.into_iter().for_each(|s| total.join(s));
        Ok(total)
    }

    fn model(&self, number: usize, scenarios: &impl Scenarios) -> (Model, u64) {
        let mut chance = ChaCha8Rng::seed_from_u64(self.job.seed);
        chance.set_stream(number as u64);
        let (smallest, largest) = (*self.sizes.start() as f64, *self.sizes.end() as f64);
        let size = (smallest * (largest / smallest).powf(chance.random())).round() as usize;
        (scenarios(number, &mut chance).plant(size, &mut chance), chance.random())
    }
}
