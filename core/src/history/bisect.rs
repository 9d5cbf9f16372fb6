//! Finds the commit that made a test flaky, from runs at any of the commits so far.
//!
//! From that commit on, the test fails at one unknown rate. Before it, it most likely never fails, but may do so far
//! more seldom. Any one commit may also be broken for another reason, so that no single result can mislead the search.

use std::ops::RangeInclusive;

use super::ln_sum;
use crate::outcome::Tally;

pub const CERTAINTY: f64 = 0.99;
/// At the bad commit, before anything is known.
pub const FIRST_RUNS: u32 = 10;

const RATES: [f64; 12] = [0.01, 0.02, 0.035, 0.06, 0.1, 0.15, 0.22, 0.32, 0.45, 0.65, 0.85, 0.9999];
/// The rate before the commit as a share of that after it, and the prior chance of each.
const EARLIER: [(f64, f64); 3] = [(0.0, 0.9), (0.05, 0.07), (0.2, 0.03)];
const BROKEN_OTHERWISE: f64 = 0.02;
/// The prior chance that the user is wrong about the good commit, and the same for the bad one.
const WRONG_END: f64 = 0.01;
/// Testing a commit costs a build, so it gets enough runs to fail about this often.
const FAILURES_PER_JOB: f64 = 2.0;
const RUNS_PER_JOB: [f64; 2] = [4.0, 50.0];
/// In nats.
const LEAST_INFORMATION: f64 = 1e-3;
/// Where no runs can say more, the answer is the commits that together have this probability.
const CREDIBLE: f64 = 0.95;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CommitResult {
    Runs(Tally),
    /// The test does not exist there, so it is not flaky there.
    Absent,
    Untestable,
}

/// What to run next, or why the search is over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BisectStep {
    /// Run it this often at that commit.
    Searching {
        commit: usize,
        runs: u32,
    },
    Found,
    AlreadyFlaky,
    NeverFails,
}

/// What the results so far say of the commit that made a test flaky. It is worked out anew from all of them each time.
#[derive(Clone, Debug, PartialEq)]
pub struct Bisection {
    /// For each commit, that it is the first at which the test is flaky. What is left is that none is.
    pub posterior: Vec<f64>,
    /// The mean failure rate from there on.
    pub rate: f64,
    /// Several where runs cannot tell them apart.
    pub likeliest: RangeInclusive<usize>,
    pub step: BisectStep,
}

/// One pair of rates, and the posterior weight of each first flaky commit with it. The last weight is for none.
struct Model {
    rates: [f64; 2],
    weights: Vec<f64>,
}

impl Bisection {
    /// The first commit is the good one, and the last the bad one. There are at least those two.
    pub fn of(commits: &[CommitResult], certainty: f64) -> Self {
        let models = models(commits);
        let mut posterior: Vec<f64> =
            (0..=commits.len()).map(|at| models.iter().map(|model| model.weights[at]).sum()).collect();
        let none = posterior.pop().unwrap_or_default();
        let flaky_weight = |model: &Model| model.weights[..commits.len()].iter().sum::<f64>();
        let rate = models.iter().map(|model| flaky_weight(model) * model.rates[1]).sum::<f64>()
            / (1.0 - none).max(f64::MIN_POSITIVE);

        let (mut likeliest, best) = likeliest_group(commits, &posterior);
        let runs = (FAILURES_PER_JOB / rate).clamp(RUNS_PER_JOB[0], RUNS_PER_JOB[1]).round() as u32;
        let next = match has_failed(commits) {
            true => most_telling(commits, &models, runs).filter(|_| best < certainty),
            // Even odds are enough here, since no rate below the lowest is modelled anyway.
            false => {
                commits.iter().rposition(|evidence| matches!(evidence, CommitResult::Runs(_))).filter(|_| none < 0.5)
            }
        };
        let step = match next {
            Some(commit) => BisectStep::Searching { commit, runs },
            None if !has_failed(commits) => BisectStep::NeverFails,
            None if likeliest == (0..=0) && best >= CREDIBLE.min(certainty) => BisectStep::AlreadyFlaky,
            None => {
                likeliest = widened(likeliest, &posterior, CREDIBLE.min(certainty));
                BisectStep::Found
            }
        };
        Self { posterior, rate, likeliest, step }
    }
}

fn has_failed(commits: &[CommitResult]) -> bool {
    commits.iter().any(|evidence| matches!(evidence, CommitResult::Runs(tally) if tally.failed > 0))
}

/// Takes in the likelier neighbour until it has that probability.
fn widened(range: RangeInclusive<usize>, posterior: &[f64], wanted: f64) -> RangeInclusive<usize> {
    let (mut first, mut last) = range.into_inner();
    let mut held: f64 = posterior[first..=last].iter().sum();
    while held < wanted && last - first + 1 < posterior.len() {
        let goes_back = last + 1 == posterior.len() || (first > 0 && posterior[first - 1] >= posterior[last + 1]);
        (first, last) = if goes_back { (first - 1, last) } else { (first, last + 1) };
        held += posterior[if goes_back { first } else { last }];
    }
    first..=last
}

/// A commit cannot be told from the untestable ones just before it.
fn likeliest_group(commits: &[CommitResult], posterior: &[f64]) -> (RangeInclusive<usize>, f64) {
    let groups = commits.split_inclusive(|evidence| *evidence != CommitResult::Untestable).scan(0, |start, group| {
        let first = std::mem::replace(start, *start + group.len());
        Some((first..=*start - 1, posterior[first..*start].iter().sum::<f64>()))
    });
    groups.max_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or((0..=0, 0.0))
}

/// The chance of a commit's runs at a rate, and the chance that it is broken otherwise, given them.
fn likelihood(Tally { passed, failed }: Tally, rate: f64) -> (f64, f64) {
    let failing = if failed == 0 { 0.0 } else { f64::from(failed) * rate.ln() };
    let ln_usual = (1.0 - BROKEN_OTHERWISE).ln() + failing + f64::from(passed) * (1.0 - rate).ln();
    if passed > 0 {
        return (ln_usual, 0.0);
    }
    let chance = ln_usual.exp() + BROKEN_OTHERWISE;
    (chance.ln(), BROKEN_OTHERWISE / chance)
}

fn models(commits: &[CommitResult]) -> Vec<Model> {
    let ln_chance = |evidence: &CommitResult, rate, is_flaky| match evidence {
        CommitResult::Runs(tally) if tally.total() > 0 => likelihood(*tally, rate).0,
        CommitResult::Absent if is_flaky => WRONG_END.ln() * 2.0,
        _ => 0.0,
    };
    let inside = ((1.0 - 2.0 * WRONG_END) / (commits.len() - 1).max(1) as f64).ln();
    let mut models = Vec::new();
    for (after, (share, prior)) in RATES.into_iter().flat_map(|rate| EARLIER.map(|earlier| (rate, earlier))) {
        let (rates, mut sum) = ([after * share, after], prior.ln());
        let mut weights = vec![sum];
        for evidence in commits {
            sum += ln_chance(evidence, rates[0], false);
            weights.push(sum);
        }
        sum = 0.0;
        for (at, weight) in weights.iter_mut().enumerate().rev() {
            sum += commits.get(at).map_or(0.0, |evidence| ln_chance(evidence, after, true));
            *weight += sum + if at == 0 || at == commits.len() { WRONG_END.ln() } else { inside };
        }
        // One rate at every commit is the case of a good commit that is flaky too.
        if share > 0.0 || has_failed(commits) {
            weights[commits.len()] = f64::NEG_INFINITY;
        }
        models.push(Model { rates, weights });
    }
    let total = ln_sum(models.iter().flat_map(|model| model.weights.iter().copied()));
    models.iter_mut().flat_map(|model| &mut model.weights).for_each(|weight| *weight = (*weight - total).exp());
    models
}

/// The commit at which these runs say the most about which side of the change it is on. They can all pass, all fail,
/// or do both. Nothing if no runs can say more, as of a commit that always fails.
fn most_telling(commits: &[CommitResult], models: &[Model], runs: u32) -> Option<usize> {
    // For each commit, side and way for the runs to end: their joint chance.
    let mut joint = vec![[[0.0; 3]; 2]; commits.len()];
    for Model { rates, weights } in models {
        let ends = rates.map(|rate| [(1.0 - rate).powi(runs as i32), rate.powi(runs as i32)]);
        let (whole, mut flaky) = (weights.iter().sum::<f64>(), 0.0);
        for ((evidence, joint), weight) in commits.iter().zip(&mut joint).zip(weights) {
            flaky += weight;
            let CommitResult::Runs(tally) = evidence else { continue };
            for (side, weight) in [(whole - flaky).max(0.0), flaky].into_iter().enumerate() {
                let broken = if tally.total() == 0 { BROKEN_OTHERWISE } else { likelihood(*tally, rates[side]).1 };
                let [pass, fail] = [(1.0 - broken) * ends[side][0], (1.0 - broken) * ends[side][1] + broken];
                joint[side].iter_mut().zip([pass, fail, 1.0 - pass - fail]).for_each(|(sum, end)| *sum += weight * end);
            }
        }
    }
    let entropy = |chances: &[f64]| {
        -chances.iter().filter(|&&chance| chance > 0.0).map(|chance| chance * chance.ln()).sum::<f64>()
    };
    let information = |[before, after]: &[[f64; 3]; 2]| {
        let (sides, ends) = ([before.iter().sum(), after.iter().sum()], [0, 1, 2].map(|end| before[end] + after[end]));
        entropy(&sides) + entropy(&ends) - entropy(before) - entropy(after)
    };
    let testable =
        joint.iter().map(information).enumerate().filter(|(at, _)| matches!(commits[*at], CommitResult::Runs(_)));
    testable
        .max_by(|a, b| a.1.total_cmp(&b.1))
        .filter(|(_, information)| *information >= LEAST_INFORMATION)
        .map(|(at, _)| at)
}
