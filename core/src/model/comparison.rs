//! Whether two sets of outcomes come from different failure rates.

use statrs::{
    function::beta::ln_beta,
    stats_tests::{Alternative, fishers_exact},
};

use crate::outcome::{Side, Tally};

/// The odds that a lone comparison must reach. They are multiplied by the number of comparisons.
pub const BASE_ODDS: f64 = 1000.0;
/// The most pairs that one comparison may take.
pub const MAX_PAIRS: u32 = 100;

/// The Bayes factor of two failure rates against one, with Jeffreys priors, as a natural logarithm.
pub fn ln_bayes_factor(first: Tally, second: Tally) -> f64 {
    let ln_marginal = |tally: Tally| {
        ln_beta(f64::from(tally.failed) + 0.5, f64::from(tally.passed) + 0.5) - std::f64::consts::PI.ln()
    };
    ln_marginal(first) + ln_marginal(second) - ln_marginal(first + second)
}

/// Fisher's exact test, one-sided: the chance of `first` failing this much more than `second` if both have one rate.
pub fn exact_p_value(first: Tally, second: Tally) -> f64 {
    let table = [first.failed, first.passed, second.failed, second.passed].map(u64::from);
    fishers_exact(&table, Alternative::Greater).unwrap_or(1.0)
}

/// A sequential comparison: does a treatment make the `wanted` outcome more common than a control does?
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Comparison {
    pub wanted: Side,
    pub odds: f64,
    pub treatment: Tally,
    pub control: Tally,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Significance {
    Shown,
    Open,
    /// More pairs are unlikely to show an effect. That is not proof that there is none.
    Futile,
}

impl Comparison {
    pub fn new(wanted: Side, odds: f64) -> Self {
        Self { wanted, odds, treatment: Tally::default(), control: Tally::default() }
    }

    pub fn add_pair(&mut self, treatment: Side, control: Side) {
        self.treatment.record(treatment);
        self.control.record(control);
    }

    pub fn significance(&self) -> Significance {
        let more_common = self.treatment.share(self.wanted) > self.control.share(self.wanted);
        if more_common && ln_bayes_factor(self.treatment, self.control) >= self.odds.ln() {
            Significance::Shown
        } else if self.treatment.total() >= MAX_PAIRS || self.rules_out_a_findable_effect() {
            Significance::Futile
        } else {
            Significance::Open
        }
    }

    /// Whether the treatment always gave the wanted outcome and the control never did.
    pub fn is_deterministic(&self) -> bool {
        self.treatment.count(self.wanted.opposite()) == 0 && self.control.count(self.wanted) == 0
    }

    /// The fewest further pairs that could end in [`Significance::Shown`]. Running them at once wastes nothing.
    pub fn fewest_pairs_to_show(&self) -> u32 {
        let mut best_case = *self;
        while best_case.significance() != Significance::Shown && best_case.treatment.total() < MAX_PAIRS {
            best_case.add_pair(self.wanted, self.wanted.opposite());
        }
        best_case.treatment.total() - self.treatment.total()
    }

    /// Small effects cannot reach the odds within [`MAX_PAIRS`], and the noisier the control, the larger they must be.
    fn rules_out_a_findable_effect(&self) -> bool {
        let (treated, treated_variance) = jeffreys_moments(self.treatment, self.wanted);
        let (control, control_variance) = jeffreys_moments(self.control, self.wanted);
        let findable = 0.2 + 0.3 * self.control.share(self.wanted);
        treated - control + 2.0 * (treated_variance + control_variance).sqrt() < findable
    }
}

/// The posterior mean and variance of the rate of `side`.
pub fn jeffreys_moments(tally: Tally, side: Side) -> (f64, f64) {
    let weight = f64::from(tally.total()) + 1.0;
    let mean = (f64::from(tally.count(side)) + 0.5) / weight;
    (mean, mean * (1.0 - mean) / (weight + 1.0))
}
