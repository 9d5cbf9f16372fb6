//! Cuts a context down to a culprit from which no step can be left out.
//!
//! A subset is only ever adopted after it has shown the effect, so cleaners, which make a larger context pass where
//! a smaller one fails, cannot lead the search astray.

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
};

use super::{
    context::Step,
    subject::Subject,
    suspects::{Fit, holding, ranked},
};
use crate::{
    evidence::{Comparison, jeffreys_moments},
    outcome::Side,
};

/// Questions that one search may ask. Only an effect that needs dozens of tests takes more.
const MAX_QUESTIONS: u32 = 200;
/// A noisy answer is given at these odds, or after this many runs.
const ANSWER_ODDS: f64 = 25.0;
const MAX_RUNS_PER_ANSWER: u32 = 40;

/// Says whether a context has the effect that is being searched for.
pub(crate) trait Oracle {
    async fn shows(&self, steps: &[Step]) -> bool;
}

/// For an effect that comes every time.
pub(crate) struct OneTrial<'a>(pub &'a Subject, pub Side);

impl Oracle for OneTrial<'_> {
    async fn shows(&self, steps: &[Step]) -> bool {
        self.0.quick_trial(steps).await == Some(self.1)
    }
}

/// For an effect of a measured size: a sequential test between the treatment's rate and the control's.
pub(crate) struct Repeated<'a>(pub &'a Subject, pub Comparison);

impl Oracle for Repeated<'_> {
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
pub(crate) async fn shrink(subject: &Subject, wanted: Side, steps: &[Step], oracle: &impl Oracle) -> Shrunk {
    let fit = Fit::of(subject, wanted);
    let weights = fit.weights(subject, steps);
    let search = Search {
        steps,
        weights,
        oracle,
        fixed: RefCell::default(),
        answers: RefCell::default(),
        questions: Cell::new(0),
    };
    let all = ranked(&search.weights);
    let (tests, loads): (Vec<usize>, Vec<usize>) = all.iter().partition(|&&at| steps[at].test().is_some());
    // Forks are cheapest while every question loads the same modules. Fresh processes are cheapest with the fewest.
    let keeps_loads = subject.forks() && !loads.is_empty();
    let always_in_rounds = fit.rounds.count(wanted.opposite()) == 0;
    let found =
        if tests.is_empty() || (!loads.is_empty() && (keeps_loads || always_in_rounds) && search.shows(&loads).await) {
            search.needed(loads.clone(), loads).await
        } else if keeps_loads && subject.forks() {
            search.tests_then_loads(tests, loads).await
        } else {
            search.needed(tests, all).await
        };
    match found {
        Ok(found) => Shrunk::Minimal(blame_loads(subject, without_spare_steps(found, oracle).await, oracle).await),
        Err(shortest) => Shrunk::Partly(shortest),
    }
}

/// Leaves out each step that the effect does not need.
pub(crate) async fn without_spare_steps(mut steps: Vec<Step>, oracle: &impl Oracle) -> Vec<Step> {
    let mut at = 0;
    while steps.len() > 1 && at < steps.len() {
        let fewer = [&steps[..at], &steps[at + 1..]].concat();
        if oracle.shows(&fewer).await {
            (steps, at) = (fewer, 0);
        } else {
            at += 1;
        }
    }
    steps
}

/// Replaces each test with the loading of its module, where that is all it takes.
async fn blame_loads(subject: &Subject, mut steps: Vec<Step>, oracle: &impl Oracle) -> Vec<Step> {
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

/// Works on positions in `steps`, kept likeliest first.
struct Search<'a, O> {
    steps: &'a [Step],
    weights: Vec<f64>,
    oracle: &'a O,
    /// Part of every question.
    fixed: RefCell<Vec<usize>>,
    answers: RefCell<HashMap<Vec<Step>, bool>>,
    questions: Cell<u32>,
}

impl<O: Oracle> Search<'_, O> {
    fn pick(&self, positions: &[usize]) -> Vec<Step> {
        let mut positions = [positions, &self.fixed.borrow()].concat();
        positions.sort_unstable();
        positions.into_iter().map(|at| self.steps[at]).collect()
    }

    async fn shows(&self, positions: &[usize]) -> bool {
        let steps = self.pick(positions);
        if let Some(&known) = self.answers.borrow().get(&steps) {
            return known;
        }
        self.questions.set(self.questions.get() + 1);
        let answer = self.oracle.shows(&steps).await;
        self.answers.borrow_mut().insert(steps, answer);
        answer
    }

    /// Where to split `pool` so that each part is as likely to hold the culprit. Neither part is empty.
    fn middle(&self, pool: &[usize]) -> usize {
        holding(pool, &self.weights, 0.5).clamp(1, pool.len() - 1)
    }

    /// The steps of `known` that the effect needs, with the fixed ones. It is likeliest to be one of `pool`.
    async fn needed(&self, pool: Vec<usize>, known: Vec<usize>) -> Result<Vec<Step>, Vec<Step>> {
        self.needed_positions(pool, known).await.map(|found| self.pick(&found)).map_err(|shortest| self.pick(&shortest))
    }

    async fn needed_positions(&self, pool: Vec<usize>, mut known: Vec<usize>) -> Result<Vec<usize>, Vec<usize>> {
        match self.lone_culprit(pool, &mut known).await {
            Some(at) => Ok(vec![at]),
            None => self.joint_culprit(known).await,
        }
    }

    async fn tests_then_loads(&self, tests: Vec<usize>, loads: Vec<usize>) -> Result<Vec<Step>, Vec<Step>> {
        self.fixed.replace(loads.clone());
        let tests = self.needed_positions(tests.clone(), tests).await.map_err(|shortest| self.pick(&shortest))?;
        self.fixed.replace(tests);
        if self.shows(&[]).await { Ok(self.pick(&[])) } else { self.needed(loads.clone(), loads).await }
    }

    /// Bisects on the guess that one step is enough, which never runs a step twice in vain. Keeps `known` the
    /// shortest set that showed the effect.
    async fn lone_culprit(&self, mut pool: Vec<usize>, known: &mut Vec<usize>) -> Option<usize> {
        while pool.len() > 1 {
            let rest = pool.split_off(self.middle(&pool));
            if self.shows(&pool).await {
                known.clone_from(&pool);
            } else {
                pool = rest;
            }
        }
        let last = *pool.first()?;
        (pool == *known || self.shows(&pool).await).then_some(last)
    }

    /// Finds the needed steps one at a time: each is the last of the shortest run of candidates that still has the
    /// effect together with those found so far.
    async fn joint_culprit(&self, mut candidates: Vec<usize>) -> Result<Vec<usize>, Vec<usize>> {
        let mut needed = Vec::new();
        while !candidates.is_empty() && (needed.is_empty() || !self.shows(&needed).await) {
            let all = [&needed[..], &candidates].concat();
            // Asked afresh: an effect that comes only sometimes would make every step look needed.
            if self.questions.get() >= MAX_QUESTIONS || !self.oracle.shows(&self.pick(&all)).await {
                return Err(all);
            }
            let (mut too_few, mut enough) = (0, candidates.len());
            while enough - too_few > 1 {
                let middle = too_few + self.middle(&candidates[too_few..enough]);
                if self.shows(&[&needed, &candidates[..middle]].concat()).await {
                    enough = middle;
                } else {
                    too_few = middle;
                }
            }
            candidates.truncate(enough);
            needed.extend(candidates.pop());
        }
        Ok(needed)
    }
}
