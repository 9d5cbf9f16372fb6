//! Measured durations, and the timeouts and estimates that follow from them.

use std::time::Duration;

use flakesift_core::{
    outcome::{Mode, Status},
    policy::FIRST_TIMEOUT,
    run::{Load, Purpose, RunResult},
    suite::{Hosting, Suite, TestIx},
};

use super::{job::JobDefinition, run::Run};

const SHORTEST_TIMEOUT: Duration = Duration::from_secs(30);
/// Times the slowest test of the suite, not the test's own: any test may be the one that sets up a shared fixture.
const TIMEOUT_FACTOR: u32 = 10;
const FORK_SECONDS: f64 = 0.008;
/// Enough for the first ones, which start the processes to fork from, not to dominate.
pub(crate) const TELLING_ISOLATED_RUNS: u32 = 64;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Known {
    Nothing,
    OnlyHangs,
    Finishes,
}

#[derive(Clone, Copy, Default)]
struct Mean {
    total: f64,
    count: f64,
}

impl Mean {
    fn add(&mut self, value: f64) {
        self.total += value;
        self.count += 1.0;
    }

    fn get(self) -> Option<f64> {
        (self.count > 0.0).then(|| self.total / self.count)
    }
}

/// The durations of runs without a variation go in, and timeouts and estimates come out. No verdict rests on it.
pub(crate) struct Timing {
    known: Vec<Known>,
    micros: Vec<u32>,
    test_seconds: f64,
    slowest: Duration,
    /// The start-up of a process that loads the whole suite.
    overhead: Mean,
    round_seconds: f64,
    round_starts: u32,
    alone: Mean,
    probe: Mean,
    native: Mean,
    longest_native: Option<Duration>,
}

impl Timing {
    pub fn new(tests: usize) -> Self {
        Self {
            known: vec![Known::Nothing; tests],
            micros: vec![0; tests],
            test_seconds: 0.0,
            slowest: Duration::ZERO,
            overhead: Mean::default(),
            round_seconds: 0.0,
            round_starts: 0,
            alone: Mean::default(),
            probe: Mean::default(),
            native: Mean::default(),
            longest_native: None,
        }
    }

    pub fn add(&mut self, run: &Run, result: &RunResult, is_remainder: bool) {
        if let Some(native) = &result.native {
            self.native.add(result.wall.as_secs_f64());
            self.longest_native = self.longest_native.max((!native.is_red).then_some(result.wall));
            return;
        }
        self.slowest = self.slowest.max(result.slowest);
        for (test, status) in run.outcomes() {
            let known = &mut self.known[test.index()];
            *known = (*known).max(if status == Status::TimedOut { Known::OnlyHangs } else { Known::Finishes });
        }
        for (test, &micros) in run.order.iter().zip(&result.durations) {
            let before = std::mem::replace(&mut self.micros[test.index()], micros);
            self.test_seconds += (f64::from(micros) - f64::from(before)) / 1e6;
        }
        if run.spec.load == Load::Suite && !run.forked {
            self.overhead.add(result.startup.as_secs_f64());
        }
        let wall = result.wall.as_secs_f64();
        match run.spec.mode {
            _ if matches!(run.spec.purpose, Purpose::Focus { .. }) => {}
            Mode::Original | Mode::Shuffled => {
                self.round_seconds += wall;
                self.round_starts += u32::from(!is_remainder);
            }
            Mode::Isolated => self.alone.add(wall),
            Mode::Native | Mode::Probe => self.probe.add(wall),
        }
    }

    pub fn timeout(&self, tests: &[TestIx], mode: Mode) -> Duration {
        // A test that has only ever hung may be slow rather than stuck. Its run alone gives it the time to show that.
        let enough = if mode == Mode::Isolated { Known::Finishes } else { Known::OnlyHangs };
        let measured = SHORTEST_TIMEOUT.max(self.slowest.saturating_mul(TIMEOUT_FACTOR));
        if tests.iter().all(|test| self.known[test.index()] >= enough) { measured } else { measured.max(FIRST_TIMEOUT) }
    }

    /// How long the project's own command may go without a word of any test. Some say nothing until they end.
    pub fn native_silence(&self) -> Duration {
        let round = Duration::try_from_secs_f64(self.round_seconds().unwrap_or(0.0)).unwrap_or_default();
        match self.longest_native {
            Some(longest) => longest.saturating_mul(TIMEOUT_FACTOR).max(2 * SHORTEST_TIMEOUT),
            None => round.saturating_mul(TIMEOUT_FACTOR).max(FIRST_TIMEOUT),
        }
    }

    pub fn native_seconds(&self) -> f64 {
        self.native.get().or(self.round_seconds()).unwrap_or(0.0)
    }

    pub fn expected(&self, tests: &[TestIx]) -> Option<Duration> {
        let seconds = |&test: &TestIx| (self.known[test.index()] == Known::Finishes).then(|| self.seconds_of(test));
        Duration::try_from_secs_f64(self.overhead.get()? + tests.iter().map(seconds).sum::<Option<f64>>()?).ok()
    }

    pub fn round_seconds(&self) -> Option<f64> {
        (self.round_starts > 0).then(|| self.round_seconds / f64::from(self.round_starts))
    }

    pub fn seconds_of(&self, test: TestIx) -> f64 {
        f64::from(self.micros[test.index()]) / 1e6
    }

    /// Of all the tests that have been measured.
    pub fn test_seconds(&self) -> f64 {
        self.test_seconds
    }

    pub fn slowest_seconds(&self) -> f64 {
        self.slowest.as_secs_f64()
    }

    pub fn startup_seconds(&self) -> f64 {
        self.overhead.get().unwrap_or(0.0)
    }

    pub fn probe_seconds(&self) -> f64 {
        self.probe.get().unwrap_or(0.0)
    }

    pub fn isolated_runs(&self) -> u32 {
        self.alone.count as u32
    }

    /// About what a run of just `tests` takes, if it loads only their modules.
    pub fn part_seconds(&self, suite: &Suite, tests: &[TestIx], forks: bool) -> f64 {
        let modules = tests.chunk_by(|a, b| suite.module_of(*a) == suite.module_of(*b)).count();
        let (fixed, share) = (fixed_share(suite), modules as f64 / suite.modules().len().max(1) as f64);
        let start =
            if forks { FORK_SECONDS } else { self.startup_seconds() * (fixed + (1.0 - fixed) * share.min(1.0)) };
        start + tests.iter().map(|&test| self.seconds_of(test)).sum::<f64>()
    }

    /// The mean cost of running a target alone: as measured, or until there are enough of those, as the rounds suggest.
    pub fn alone_seconds(&self, job: &JobDefinition, forks: bool) -> f64 {
        let is_telling = self.isolated_runs() >= TELLING_ISOLATED_RUNS || !job.has_rounds();
        if let Some(measured) = self.alone.get().filter(|_| is_telling) {
            return measured;
        }
        let targets = job.targets.len().max(1) as f64;
        let own = job.targets.iter().map(|&test| self.seconds_of(test)).sum::<f64>() / targets;
        let (startup, modules) = (self.startup_seconds(), job.suite.modules().len().max(1) as f64);
        let fixed = fixed_share(&job.suite);
        let fresh = startup * (fixed + (1.0 - fixed) / modules);
        own + if forks { FORK_SECONDS + startup * 0.25 * (modules / targets).min(1.0) } else { fresh }
    }
}

/// Half of a shared start-up is taken to be fixed, and the rest to be the modules'.
fn fixed_share(suite: &Suite) -> f64 {
    if suite.abilities().hosting == Hosting::Apart { 0.0 } else { 0.5 }
}

/// A framework that stops a test says more of it than we can. Its hooks may each take as long again.
pub(crate) fn beyond(own_timeout: Duration) -> Duration {
    own_timeout.saturating_mul(3)
}
