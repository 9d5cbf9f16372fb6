//! Whether an edit has ended a flake: the run that used to fail, with the edit against without it.

use serde::Serialize;

use crate::{
    outcome::{Side, Tally},
    report::FailureCount,
    score::Prior,
};

/// The most that the passes may owe to luck, if the test still failed at the low end of its old rate.
const LUCK: f64 = 0.01;
/// Of the code before the edit. One alone would not show that its rate is still about the old one.
const FAILURES_BEFORE: u32 = 3;

/// How many passes in a row rule out this rate.
pub fn passes_to_rule_out(rate: f64) -> u32 {
    if rate > 0.0 { ((LUCK.ln() / (1.0 - rate).ln()).ceil() as u32).max(1) } else { u32::MAX }
}

/// The outcomes of one way to make a test fail.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Trial {
    /// Such as "after test_a".
    pub description: String,
    /// When the flake was found.
    pub found: Tally,
    /// Now, on the code before the edit.
    pub before: Tally,
    pub after: Tally,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    RunBefore,
    RunAfter,
    Fixed,
    StillFails,
    /// The code before the edit passes too, so the passes after it show nothing.
    NoLongerFails,
}

impl Trial {
    /// The low end of the rate without the edit.
    pub fn old_rate(&self) -> f64 {
        let low_end = |tally| Prior::UNIFORM.posterior(tally).lower;
        // One failure is why the test is here at all, and says nothing of its rate.
        let others = Tally { failed: self.found.failed.saturating_sub(1), ..self.found };
        match self.before.failed {
            0 => low_end(self.found),
            _ => low_end(others + self.before).min(self.before.share(Side::Fail)),
        }
    }

    pub fn passes_needed(&self) -> u32 {
        passes_to_rule_out(self.old_rate())
    }

    /// The two sides take turns, so that a change in the machine's load reaches both.
    pub fn next(&self) -> Next {
        let needed = self.passes_needed();
        let is_measured = self.before.failed >= FAILURES_BEFORE || self.before.total() >= needed.max(FAILURES_BEFORE);
        match () {
            () if self.after.failed > 0 => Next::StillFails,
            () if is_measured && self.before.failed == 0 => Next::NoLongerFails,
            () if !is_measured && self.before.total() < self.after.total() => Next::RunBefore,
            () if is_measured && self.after.passed >= needed => Next::Fixed,
            () => Next::RunAfter,
        }
    }
}

/// The worst is the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum FixState {
    NotFixed,
    Unknown,
    Fixed,
}

/// What became of one flake.
#[derive(Clone, Debug, Serialize)]
pub struct VerifiedTest {
    pub id: String,
    pub state: FixState,
    pub reason: String,
    pub trials: Vec<Trial>,
    /// With the edit.
    pub failure: Option<FailureCount>,
    /// An order of the suite in which it fails with the edit, if that is not the one that was known.
    #[serde(skip)]
    pub other_order: Vec<String>,
    /// What a reviewer should look at.
    pub warnings: Vec<String>,
}

/// What became of the rest of the suite.
#[derive(Clone, Debug, Default, Serialize)]
pub struct OtherTests {
    /// With the edit.
    pub runs: u32,
    /// If the whole suite is too slow for the budget: how many tests near the flake and the edit those runs had.
    pub only_nearby: Option<u32>,
    /// The tests and modules that are shown to fail because of the edit.
    pub harmed: Vec<Harm>,
    /// They failed with the edit and not without, and the budget ended before that was explained.
    pub unsettled: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Harm {
    pub id: String,
    pub before: Tally,
    pub after: Tally,
    pub failure: FailureCount,
    /// The run in which it fails, up to it.
    #[serde(skip)]
    pub order: Vec<String>,
    /// That run loads only the modules of its tests.
    #[serde(skip)]
    pub loads_less: bool,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Verification {
    pub tests: Vec<VerifiedTest>,
    pub other_tests: OtherTests,
}

impl Verification {
    pub fn state(&self) -> FixState {
        self.tests.iter().map(|test| test.state).min().unwrap_or(FixState::Unknown)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::{Generator, Stream};

    /// The rates are when it was found, before the edit, and after it.
    fn simulate(serial: u64, runs_to_find: u32, rates: [f64; 3]) -> (Next, Trial) {
        let (mut generator, mut trial) = (Generator::new(1, Stream::Sample, 0, serial), Trial::default());
        let mut draw = |rate: f64| {
            if (generator.below(1 << 20) as f64) < rate * f64::from(1 << 20) { Side::Fail } else { Side::Pass }
        };
        // Only a test that has failed is ever verified.
        while trial.found.failed == 0 {
            trial.found = Tally::default();
            (0..runs_to_find).for_each(|_| trial.found.record(draw(rates[0])));
        }
        loop {
            match trial.next() {
                Next::RunBefore => trial.before.record(draw(rates[1])),
                Next::RunAfter => trial.after.record(draw(rates[2])),
                end => return (end, trial),
            }
        }
    }

    #[test]
    fn under_one_in_a_hundred_edits_that_fix_nothing_is_called_a_fix() {
        for (rate, runs_to_find) in
            [0.01, 0.05, 0.2, 0.5, 0.8, 1.0].into_iter().flat_map(|rate| [(rate, 3), (rate, 71)])
        {
            let fixed = (0..400).filter(|&serial| simulate(serial, runs_to_find, [rate; 3]).0 == Next::Fixed).count();
            assert!(fixed < 4, "{fixed} of 400 at {rate}, found in {runs_to_find} runs");
        }
    }

    #[test]
    fn a_sure_failure_takes_a_few_runs_and_one_that_has_gone_by_itself_proves_nothing() {
        let (end, Trial { before, after, .. }) = simulate(0, 3, [1.0, 1.0, 0.0]);
        assert_eq!((end, before.failed, after.passed), (Next::Fixed, 3, 6));
        assert_eq!(simulate(0, 71, [0.3, 0.0, 0.0]).0, Next::NoLongerFails);
        assert_eq!(simulate(0, 71, [0.1, 0.1, 0.0]).0, Next::Fixed);
    }
}
