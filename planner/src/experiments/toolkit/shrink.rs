//! Cuts a context down to a culprit from which no step can be left out, guided by what the rounds suggest.

use flakesift_core::{
    comparison::{Comparison, jeffreys_moments},
    outcome::Side,
};

use super::{
    context::Step,
    minimise::{Oracle, Search, ranked, without_spares},
    subject::Subject,
    suspects::Likelihoods,
};

/// A noisy answer is given at these odds, or after this many runs.
const ANSWER_ODDS: f64 = 25.0;
const MAX_RUNS_PER_ANSWER: u32 = 40;

/// For an effect that comes every time.
pub(crate) struct OneTrial<'a>(pub &'a Subject, pub Side);

impl Oracle<Step> for OneTrial<'_> {
    async fn shows(&self, steps: &[Step]) -> bool {
        self.0.quick_trial(steps).await == Some(self.1)
    }
}

/// For an effect of a measured size: a sequential test between the treatment's rate and the control's.
pub(crate) struct Repeated<'a>(pub &'a Subject, pub Comparison);

impl Oracle<Step> for Repeated<'_> {
    async fn shows(&self, steps: &[Step]) -> bool {
        let Self(subject, Comparison { wanted, treatment, control, .. }) = self;
        let without = jeffreys_moments(*control, *wanted).0;
        // A comparison stops on a lucky streak, so it overstates the effect.
        let with = without + 0.75 * (jeffreys_moments(*treatment, *wanted).0 - without);
        let mut ln_odds: f64 = 0.0;
        for _ in 0..MAX_RUNS_PER_ANSWER {
            let seen = subject.trial(steps).await == Some(*wanted);
            ln_odds += if seen { with / without } else { (1.0 - with) / (1.0 - without) }.ln();
            if ln_odds.abs() >= ANSWER_ODDS.ln() {
                break;
            }
        }
        ln_odds > 0.0
    }
}

pub(crate) enum Shrunk {
    Minimal(Vec<Step>),
    /// The shortest context that showed the effect before the search ran out of questions, or got answers that
    /// contradict each other.
    Partly(Vec<Step>),
}

/// `steps` must have shown the effect, and the empty context must not have.
pub(crate) async fn shrink(subject: &Subject, wanted: Side, steps: &[Step], oracle: &impl Oracle<Step>) -> Shrunk {
    let fit = Likelihoods::of(subject, wanted);
    let weights = fit.weights(subject, steps);
    let (all, search) = (ranked(&weights), Search::new(steps, weights, oracle));
    let (tests, loads): (Vec<usize>, Vec<usize>) = all.iter().partition(|&&at| steps[at].test().is_some());
    // Forks are cheapest while every question loads the same modules. Fresh processes are cheapest with the fewest.
    let keeps_loads = subject.forks() && !loads.is_empty();
    let always_in_rounds = fit.rounds.count(wanted.opposite()) == 0;
    let found =
        if tests.is_empty() || (!loads.is_empty() && (keeps_loads || always_in_rounds) && search.shows(&loads).await) {
            search.needed(loads.clone(), loads).await
        } else if keeps_loads && subject.forks() {
            search.in_two_parts(tests, loads).await
        } else {
            search.needed(tests, all).await
        };
    match found {
        Ok(found) => Shrunk::Minimal(blame_loads(subject, without_spares(found, oracle).await, oracle).await),
        Err(shortest) => Shrunk::Partly(shortest),
    }
}

/// Replaces each test with the loading of its module, where that is all it takes.
async fn blame_loads(subject: &Subject, mut steps: Vec<Step>, oracle: &impl Oracle<Step>) -> Vec<Step> {
    let suite = subject.suite();
    if !suite.loads_modules() {
        return steps;
    }
    for test in steps.iter().filter_map(|step| step.test()).collect::<Vec<_>>() {
        let module = suite.module_of(test);
        let others = || steps.iter().copied().filter(|&step| step != Step::Test(test));
        let loaded_anyway =
            others().filter_map(Step::test).chain([subject.test]).any(|other| suite.module_of(other) == module);
        let only_loaded: Vec<Step> = [Step::Load(module)].into_iter().chain(others()).collect();
        if !loaded_anyway && oracle.shows(&only_loaded).await {
            steps = only_loaded;
        }
    }
    steps
}
