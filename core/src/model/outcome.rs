//! What became of a test in a run, and counts of that.

use std::{fmt, iter::Sum, ops::Add};

use serde::{Deserialize, Serialize};

/// How one execution of a test ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Status {
    Passed,
    Failed,
    Panicked,
    TimedOut,
    Crashed,
    Skipped,
    NotRun,
}

impl Status {
    #[inline]
    pub fn is_failure(self) -> bool {
        self.side() == Some(Side::Fail)
    }

    /// Whether this counts as a pass or as a failure. Skips and tests that did not run are neither.
    #[inline]
    pub fn side(self) -> Option<Side> {
        match self {
            Self::Passed => Some(Side::Pass),
            Self::Failed | Self::Panicked | Self::TimedOut | Self::Crashed => Some(Side::Fail),
            Self::Skipped | Self::NotRun => None,
        }
    }
}

/// The two kinds of outcome that carry evidence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Side {
    Pass,
    Fail,
}

impl Side {
    pub fn opposite(self) -> Self {
        match self {
            Self::Pass => Self::Fail,
            Self::Fail => Self::Pass,
        }
    }
}

/// Why a run was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    Original,
    Shuffled,
    Isolated,
    /// The project's own command, with its own order, concurrency and retries.
    Native,
    /// An experiment. Probes are chosen because of what was seen, so they never enter a score.
    Probe,
}

impl Mode {
    pub const SCORED: [Self; 4] = [Self::Original, Self::Shuffled, Self::Isolated, Self::Native];

    /// Whether a project's own runs are like this.
    pub fn is_ordinary(self) -> bool {
        matches!(self, Self::Original | Self::Native)
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Original => "original",
            Self::Shuffled => "shuffled",
            Self::Isolated => "isolated",
            Self::Native => "native",
            Self::Probe => "probe",
        })
    }
}

/// One value for each [`Mode`].
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct PerMode<T>([T; 5]);

impl<T> std::ops::Index<Mode> for PerMode<T> {
    type Output = T;

    #[inline]
    fn index(&self, mode: Mode) -> &T {
        &self.0[mode as usize]
    }
}

impl<T> std::ops::IndexMut<Mode> for PerMode<T> {
    #[inline]
    fn index_mut(&mut self, mode: Mode) -> &mut T {
        &mut self.0[mode as usize]
    }
}

/// What a test said when it failed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Failure {
    pub error_type: String,
    pub message: String,
}

/// Passes and failures.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    pub passed: u32,
    pub failed: u32,
}

impl Tally {
    #[inline]
    pub fn record(&mut self, side: Side) {
        match side {
            Side::Pass => self.passed = self.passed.saturating_add(1),
            Side::Fail => self.failed = self.failed.saturating_add(1),
        }
    }

    #[inline]
    pub fn count(self, side: Side) -> u32 {
        match side {
            Side::Pass => self.passed,
            Side::Fail => self.failed,
        }
    }

    #[inline]
    pub fn total(self) -> u32 {
        self.passed.saturating_add(self.failed)
    }

    pub fn is_mixed(self) -> bool {
        self.passed > 0 && self.failed > 0
    }

    /// The share of outcomes on `side`; 0 when there are none.
    pub fn share(self, side: Side) -> f64 {
        f64::from(self.count(side)) / f64::from(self.total().max(1))
    }
}

impl Add for Tally {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { passed: self.passed.saturating_add(other.passed), failed: self.failed.saturating_add(other.failed) }
    }
}

impl Sum for Tally {
    fn sum<I: Iterator<Item = Self>>(tallies: I) -> Self {
        tallies.fold(Self::default(), Add::add)
    }
}

impl FromIterator<Side> for Tally {
    fn from_iter<I: IntoIterator<Item = Side>>(sides: I) -> Self {
        let mut tally = Self::default();
        sides.into_iter().for_each(|side| tally.record(side));
        tally
    }
}
