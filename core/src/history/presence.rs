//! What one test's results cannot show: that a run was an outage, that it stopped early, or that the test is gone.

use super::History;
use crate::{outcome::Tally, report::SUITE_FAILURE};

/// An outage fails at least so many tests, and so many in ten.
const OUTAGE: (u32, u32) = (5, 8);
/// A test that has run at none of this many latest commits is gone, whatever else they had.
pub const LIVE_COMMITS: u32 = 100;
/// The latest commits that are asked whether they lack a test.
pub const LATER_COMMITS: usize = 5;
/// A test's own latest commits, which show how often it is usually run.
const RHYTHM_COMMITS: usize = 20;
/// A change may delete one test in this many without looking like a run that stopped.
const DELETED_ONE_IN: u32 = 20;

/// Takes a run's tests, where one fails only if all its attempts did.
pub fn is_outage(tests: Tally) -> bool {
    tests.failed >= OUTAGE.0 && u64::from(tests.failed) * 10 >= u64::from(tests.total()) * u64::from(OUTAGE.1)
}

/// A later commit that lacks a test, against the last that had it.
#[derive(Clone, Copy, Debug)]
pub struct Absence {
    /// The tests of that last commit, and how many of those the later one has.
    pub usual: u32,
    pub present: u32,
    pub has_failure: bool,
    /// A job listed the suite there, so no shard can be yet to come.
    pub is_listed: bool,
}

impl Absence {
    /// It takes two of these to show that a test is gone.
    fn weight(&self) -> u32 {
        let missing = self.usual - self.present;
        match () {
            () if self.present == 0 => 0,
            () if missing <= (self.usual / 10).max(1) => 1 + u32::from(self.is_listed),
            // A failure may have stopped the run.
            () => u32::from(missing <= self.present && !self.has_failure),
        }
    }
}

/// What came after a test's last result.
#[derive(Clone, Debug, Default)]
pub struct Later {
    pub commits: u32,
    /// Of the latest of those.
    pub absences: Vec<Absence>,
}

impl History {
    pub(super) fn is_gone(&self) -> bool {
        let Later { commits, absences } = &self.later;
        if *commits == 0 || *commits >= LIVE_COMMITS {
            return *commits > 0;
        }
        // A test may run only at night, and no report has a line for a suite failure.
        let ranks: Vec<u32> = self.commits().rev().take(RHYTHM_COMMITS).map(|commit| commit.rank()).collect();
        let usual_gap = ranks.windows(2).map(|pair| pair[0] - pair[1] - 1).max().unwrap_or(0);
        *commits > 2 * usual_gap
            && absences.iter().map(Absence::weight).sum::<u32>() >= 2
            && !self.id.starts_with(SUITE_FAILURE)
    }
}

/// A run with a failure, against the earlier runs that it shares tests with.
#[derive(Clone, Copy, Debug, Default)]
pub struct Shortfall {
    /// The tests that those ran, and how many of them it did not.
    pub usual: u32,
    pub missing: u32,
    /// Its tests that those did not run, which may be the missing ones by other names.
    pub new: u32,
    pub ends_with_failure: bool,
}

impl Shortfall {
    pub fn has_stopped_early(&self) -> bool {
        self.missing.saturating_sub(self.new) > if self.ends_with_failure { 0 } else { self.usual / DELETED_ONE_IN }
    }
}
