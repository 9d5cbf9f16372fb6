//! Ranks the steps of a context by how well the rounds fit each being the culprit. This costs no runs.

use flakesift_core::{
    comparison::ln_bayes_factor,
    outcome::{Side, Tally},
    suite::{Hosting, TestIx},
};

use super::{context::Step, subject::Subject};

/// How much more often the wanted outcome is taken to follow a culprit than to come without it. Other culprits and
/// plain chance keep that finite.
const LIKELIHOOD_RATIO: f64 = 10.0;
/// The weight that the rounds cannot take away, which bounds the cost of a misleading ranking.
const PRIOR_SHARE: f64 = 0.05;
/// How much more a test of the same module weighs where other modules can pollute only through files.
const SAME_PROCESS: f64 = 10.0;

/// For each test of the suite: the log-likelihood of the subject's outcomes if that test is the culprit.
pub(crate) struct Likelihoods {
    by_test: Vec<f64>,
    pub rounds: Tally,
}

impl Likelihoods {
    pub fn of(subject: &Subject, wanted: Side) -> Self {
        let seen: Vec<_> = subject.handle.view().ledger.in_rounds(subject.test).collect();
        let rounds: Tally = seen.iter().map(|(_, side)| *side).collect();
        // A culprit comes first in half of all orders, so its effect is about twice the overall rate.
        let effect = (2.0 * rounds.share(wanted)).clamp(0.05, 0.9);
        let against = ((1.0 - effect) / (1.0 - effect / LIKELIHOOD_RATIO)).ln();
        let mut by_test = vec![0.0; subject.suite().len()];
        for (occurrence, side) in seen {
            let weight = if side == wanted { LIKELIHOOD_RATIO.ln() } else { against };
            occurrence.run.order[..occurrence.position].iter().for_each(|test| by_test[test.index()] += weight);
        }
        Self { by_test, rounds }
    }

    pub fn best(&self) -> Option<TestIx> {
        (0..).map(TestIx).zip(&self.by_test).max_by(|a, b| a.1.total_cmp(b.1)).map(|(test, _)| test)
    }

    /// How strongly the rounds tie the wanted outcome to the best suspect, as a log Bayes factor.
    pub fn strength(&self, subject: &Subject, wanted: Side) -> f64 {
        let Some(best) = self.best() else { return 0.0 };
        let (mut after, mut otherwise) = (Tally::default(), Tally::default());
        for (seen, side) in subject.handle.view().ledger.in_rounds(subject.test) {
            if seen.follows(best) { &mut after } else { &mut otherwise }.record(side);
        }
        if after.share(wanted) > otherwise.share(wanted) { ln_bayes_factor(after, otherwise) } else { 0.0 }
    }

    /// The probability that each step is the culprit. Loads get none, as every round has them all.
    pub fn weights(&self, subject: &Subject, steps: &[Step]) -> Vec<f64> {
        let suite = subject.suite();
        let share = |weight: &dyn Fn(usize, TestIx) -> f64| {
            normalised(
                steps.iter().enumerate().map(|(at, step)| step.test().map_or(0.0, |test| weight(at, test))).collect(),
            )
        };
        // Culprits tend to be in the same module. Where tests clean up after others, they also tend to be near.
        let any = share(&|_, _| 1.0);
        let neighbour = share(&|_, test| f64::from(suite.module_of(test) == suite.module_of(subject.test)));
        let near = share(&|at, _| 1.0 / (steps.len() - at) as f64);
        let closeness = if suite.abilities().hosting == Hosting::Apart { SAME_PROCESS } else { 1.0 };
        let prior = share(&|at, _| any[at] + closeness * neighbour[at] + near[at]);
        let top =
            steps.iter().filter_map(|step| step.test()).map(|test| self.by_test[test.index()]).fold(f64::MIN, f64::max);
        let posterior = share(&|at, test| prior[at] * (self.by_test[test.index()] - top).exp());
        share(&|at, _| PRIOR_SHARE * prior[at] + (1.0 - PRIOR_SHARE) * posterior[at])
    }
}

fn normalised(mut weights: Vec<f64>) -> Vec<f64> {
    let total: f64 = weights.iter().sum();
    if total > 0.0 {
        weights.iter_mut().for_each(|weight| *weight /= total);
    }
    weights
}
