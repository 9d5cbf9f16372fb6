//! The Beta posterior of a test's failure rate.

use serde::{Deserialize, Serialize};
use statrs::function::beta::checked_beta_reg;

use crate::outcome::{Status, Tally};

/// The mass left outside the credible interval on each side.
const TAIL: f64 = 0.025;
/// A mean failure rate at or below this is not called flaky by [`BayesianDetector::is_flaky`].
const NEGLIGIBLE_RATE: f64 = 0.01;

/// A Beta prior on the failure rate: `alpha` imagined failures and `beta` imagined passes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Prior {
    alpha: f64,
    beta: f64,
}

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
#[error("a prior needs two numbers between 0.01 and 1000000")]
pub struct InvalidPrior;

impl Prior {
    pub const UNIFORM: Self = Self { alpha: 1.0, beta: 1.0 };

    pub fn new(alpha: f64, beta: f64) -> Result<Self, InvalidPrior> {
        let usable = |weight| (0.01..=1e6).contains(&weight);
        if usable(alpha) && usable(beta) { Ok(Self { alpha, beta }) } else { Err(InvalidPrior) }
    }

    pub fn alpha(self) -> f64 {
        self.alpha
    }

    pub fn beta(self) -> f64 {
        self.beta
    }

    #[doc(hidden)]
    pub fn posterior(self, tally: Tally) -> Posterior {
        let alpha = self.alpha + f64::from(tally.failed);
        let beta = self.beta + f64::from(tally.passed);
        let weight = alpha + beta;
        Posterior {
            mean: alpha / weight,
            variance: alpha * beta / (weight * weight * (weight + 1.0)),
            lower: quantile(alpha, beta, TAIL),
            upper: quantile(alpha, beta, 1.0 - TAIL),
        }
    }

    /// The logarithm of the posterior's density at `rate`, but for a constant.
    #[doc(hidden)]
    pub fn ln_density(self, tally: Tally, rate: f64) -> f64 {
        let (alpha, beta) = (self.alpha + f64::from(tally.failed), self.beta + f64::from(tally.passed));
        (alpha - 1.0) * rate.ln() + (beta - 1.0) * (-rate).ln_1p()
    }

    /// The fewest straight passes, at least one, that make the interval at most `1 - confidence` wide. The mean must be
    /// as low, or a prior that is sure of a high rate would settle a test at once.
    pub fn passes_needed(self, confidence: f64) -> u32 {
        let enough = |passed| {
            let posterior = self.posterior(Tally { passed, failed: 0 });
            posterior.confidence() >= confidence && posterior.mean <= 1.0 - confidence
        };
        let (mut too_few, mut plenty) = (0, 1);
        while !enough(plenty) && plenty < 1 << 30 {
            (too_few, plenty) = (plenty, plenty * 2);
        }
        while plenty - too_few > 1 {
            let middle = too_few + (plenty - too_few) / 2;
            if enough(middle) { plenty = middle } else { too_few = middle }
        }
        plenty
    }
}

impl Default for Prior {
    fn default() -> Self {
        Self::UNIFORM
    }
}

/// What is believed of a failure rate, with its 95% credible interval.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Posterior {
    #[serde(rename = "failure_rate")]
    pub mean: f64,
    pub variance: f64,
    pub lower: f64,
    pub upper: f64,
}

impl Posterior {
    pub fn width(self) -> f64 {
        self.upper - self.lower
    }

    pub fn confidence(self) -> f64 {
        1.0 - self.width()
    }
}

fn quantile(alpha: f64, beta: f64, probability: f64) -> f64 {
    // A test that never failed, or never passed, has a closed form under the default prior. That is most tests.
    if alpha == 1.0 {
        return -((1.0 - probability).ln() / beta).exp_m1();
    }
    if beta == 1.0 {
        return (probability.ln() / alpha).exp();
    }
    // Bisection, because it cannot fail to converge however lopsided the counts are.
    let (mut low, mut high) = (0.0_f64, 1.0_f64);
    for _ in 0..64 {
        let middle = low.midpoint(high);
        if checked_beta_reg(alpha, beta, middle).is_ok_and(|mass| mass < probability) {
            low = middle;
        } else {
            high = middle;
        }
    }
    low.midpoint(high)
}

/// A test's score.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct FlakinessScore {
    pub test_name: String,
    /// The posterior mean of the failure rate. Reports call it `failure_rate`.
    pub probability_flaky: f64,
    pub variance: f64,
    pub lower: f64,
    pub upper: f64,
    /// One minus the width of the interval.
    pub confidence: f64,
    /// The failures since the last pass.
    pub consecutive_failures: u32,
    pub failures: u32,
    pub passes: u32,
}

/// Scores a test from its outcomes alone, without regard to order.
///
/// ```
/// use flakesift_core::{BayesianDetector, Status};
///
/// let detector = BayesianDetector::new(0.95);
/// let score = detector.calculate_flakiness_score("test_total", &[Status::Passed; 71]);
/// assert!(score.upper < 0.05);
/// assert!(!detector.is_flaky(&score));
/// ```
#[derive(Clone, Copy, Debug)]
pub struct BayesianDetector {
    confidence_threshold: f64,
    prior: Prior,
}

impl BayesianDetector {
    pub fn new(confidence_threshold: f64) -> Self {
        Self { confidence_threshold, prior: Prior::UNIFORM }
    }

    #[must_use]
    pub fn with_prior(self, prior: Prior) -> Self {
        Self { prior, ..self }
    }

    /// Scores `runs`, oldest first.
    pub fn calculate_flakiness_score(&self, name: &str, runs: &[Status]) -> FlakinessScore {
        let counted = || runs.iter().filter_map(|status| status.side());
        let tally: Tally = counted().collect();
        let trailing: Tally = counted().rev().take_while(|&side| side == crate::outcome::Side::Fail).collect();
        let posterior = self.prior.posterior(tally);
        FlakinessScore {
            test_name: name.to_owned(),
            probability_flaky: posterior.mean,
            variance: posterior.variance,
            lower: posterior.lower,
            upper: posterior.upper,
            confidence: posterior.confidence(),
            consecutive_failures: trailing.failed,
            failures: tally.failed,
            passes: tally.passed,
        }
    }

    /// Whether the test both passed and failed, at a rate that is known well enough and is above 1%.
    ///
    /// Without the first condition, 71 straight passes would be flaky, and so would a test that always fails.
    pub fn is_flaky(&self, score: &FlakinessScore) -> bool {
        score.failures > 0
            && score.passes > 0
            && score.probability_flaky > NEGLIGIBLE_RATE
            && score.confidence >= self.confidence_threshold
    }
}
