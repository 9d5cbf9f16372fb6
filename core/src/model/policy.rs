//! What a job asks, and how much it may spend.

use std::time::Duration;

use crate::{outcome::Mode, score::Prior};

pub const DEFAULT_CONFIDENCE: f64 = 0.95;
/// At this confidence a test needs about 37,000 passes.
const MAX_CONFIDENCE: f64 = 0.9999;
/// At this width a test that fails half the time needs about 38,000 runs.
const MIN_RATE_WIDTH: f64 = 0.01;
const MOST_PARTS: u32 = 256;
pub const MOST_REPEATS: u32 = 40_000;

/// The settings that decide which runs a job makes and when it stops. A planner takes only one that has passed
/// [`Policy::check`].
#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    /// A test without a failure is settled when its interval is at most `1 - confidence` wide.
    pub confidence: f64,
    pub prior: Prior,
    /// Keep running a test that has failed until its interval is at most this wide.
    pub rate_width: Option<f64>,
    /// Empty for all modes, with isolated runs left out if they would cost more than the rounds.
    pub modes: Vec<Mode>,
    /// Unset, it follows measured durations.
    pub test_timeout: Option<Duration>,
    /// Split a shuffled round into shards whose tests take about this long.
    pub shard_time: Option<Duration>,
    /// Make just this many rounds, in the original order, and do not look for causes.
    pub repeats: Option<u32>,
    /// Also run the tests under conditions that make rare failures likelier.
    pub provoke: bool,
    /// Leave out the few provoked runs that a job makes unasked.
    pub no_provoke: bool,
    /// Also run each test twice in one process.
    pub twice: bool,
    /// Do not look for what culprits leave behind, or for cleaners.
    pub no_leaks: bool,
    /// Whether to repair unstable locators. Unset, that is the project's choice, and by default yes.
    pub heal: Option<bool>,
    /// Make one instrumented run, and judge nothing.
    pub only_measures: bool,
    /// Count no pass of an earlier job.
    pub fresh: bool,
    /// Once every test is settled, go on with new orders until a limit.
    pub deepen: bool,
    /// Make only this share of the runs that healthy tests need, as other machines make the rest.
    pub part: Option<Part>,
    pub limits: Limits,
}

/// One of `count` jobs that divide the work of one, without talking to each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Part {
    /// From 1.
    pub number: u32,
    pub count: u32,
}

impl Part {
    /// Gives each part other orders for one `seed`. The result is below 2^53, and gives itself again.
    pub fn own_seed(self, seed: u64) -> u64 {
        seed & ((1 << 40) - 1) | u64::from(self.number.saturating_sub(1)) << 40
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Limits {
    /// Processes, of all modes.
    pub max_runs: Option<u64>,
    /// Wall time from the first run.
    pub budget: Option<Duration>,
}

#[derive(Debug, thiserror::Error, PartialEq)]
pub enum InvalidPolicy {
    #[error("confidence must be above 0 and at most {MAX_CONFIDENCE}, such as 0.95, but it is {0}")]
    Confidence(f64),
    #[error("the rate width must be from {MIN_RATE_WIDTH} to 1, such as 0.1, but it is {0}")]
    RateWidth(f64),
    #[error("the repeats must be from 2 to {MOST_REPEATS}, but they are {0}")]
    Repeats(u32),
    #[error("the modes are original, shuffled, isolated and native")]
    Modes,
    #[error("a job that deepens ends only at a limit. Give --budget or --max-runs")]
    Endless,
    #[error("a part is one of at most {MOST_PARTS}, counted from 1, such as 2/4, but it is {0}/{1}")]
    Part(u32, u32),
    #[error("the {0} must be more than zero")]
    Zero(&'static str),
}

impl Policy {
    pub fn check(&self) -> Result<(), InvalidPolicy> {
        if !(self.confidence > 0.0 && self.confidence <= MAX_CONFIDENCE) {
            return Err(InvalidPolicy::Confidence(self.confidence));
        }
        if let Some(width) = self.rate_width.filter(|width| !(MIN_RATE_WIDTH..=1.0).contains(width)) {
            return Err(InvalidPolicy::RateWidth(width));
        }
        if let Some(repeats) = self.repeats.filter(|repeats| !(2..=MOST_REPEATS).contains(repeats)) {
            return Err(InvalidPolicy::Repeats(repeats));
        }
        if self.modes.contains(&Mode::Probe) {
            return Err(InvalidPolicy::Modes);
        }
        if self.deepen && self.limits == Limits::default() {
            return Err(InvalidPolicy::Endless);
        }
        if let Some(Part { number, count }) = self.part
            && !(1 <= number && number <= count && count <= MOST_PARTS)
        {
            return Err(InvalidPolicy::Part(number, count));
        }
        let zeros = [
            ("test timeout", self.test_timeout == Some(Duration::ZERO)),
            ("shard time", self.shard_time == Some(Duration::ZERO)),
            ("budget", self.limits.budget == Some(Duration::ZERO)),
            ("limit on runs", self.limits.max_runs == Some(0)),
        ];
        zeros.iter().find(|(_, zero)| *zero).map_or(Ok(()), |(name, _)| Err(InvalidPolicy::Zero(name)))
    }

    pub fn allows(&self, mode: Mode) -> bool {
        self.modes.is_empty() || self.modes.contains(&mode)
    }

    pub fn passes_needed(&self) -> u32 {
        self.repeats.unwrap_or_else(|| self.prior.passes_needed(self.confidence))
    }
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            confidence: DEFAULT_CONFIDENCE,
            prior: Prior::UNIFORM,
            rate_width: None,
            modes: Vec::new(),
            test_timeout: None,
            shard_time: None,
            repeats: None,
            provoke: false,
            no_provoke: false,
            twice: false,
            no_leaks: false,
            heal: None,
            only_measures: false,
            fresh: false,
            deepen: false,
            part: None,
            limits: Limits::default(),
        }
    }
}

/// The timeout of a test of which nothing is known.
pub const FIRST_TIMEOUT: Duration = Duration::from_secs(600);
