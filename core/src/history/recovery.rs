//! Follows a flake along the commits: when it began, how often it failed, and whether it has stopped.
//!
//! Passes count only at code that is later than the last failure, and only in runs like those in which it used to fail.

use std::rc::Rc;

use serde::Serialize;

use super::{RunInfo, recording::Judged};
use crate::{
    outcome::{Side, Tally},
    report::{Cause, Verdict},
};

/// A flake at the old rate passes the needed runs this seldom.
const BY_CHANCE: f64 = 0.025;
/// Failures come in bursts, so fewer passes say little even of a frequent flake.
const FEWEST_PASSES: u32 = 30;
/// An order that failed 7 times in 7 passes this often by the same chance.
const REPLAYS_OF_A_SURE_FAILURE: u32 = 3;
/// The low end of the interval of a few failures is so close to 0 that nothing would rule it out.
const LOWEST_BOUND: f64 = 0.01;
const LOWEST_RATE: f64 = 0.001;
/// A period begins with a failure, so the rate of a short one takes in earlier passes, up to this many runs in all.
const SHORT_PERIOD: u32 = 100;
const FEW_FAILURES: u32 = 3;

/// In place of a number of replays: `flakesift verify` has made all that the flake needs.
pub const VERIFIED: u32 = u32::MAX;

/// The runs whose passes count towards a recovery.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum CountedRuns {
    Ordinary,
    /// Those of the project's own command, imported or made by a job.
    Native,
    /// Shuffled and isolated ones.
    Reordered,
    All,
}

/// How far a flaky test is from being recovered.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Recovery {
    pub counted_runs: CountedRuns,
    pub passes: u32,
    pub passes_needed: u32,
    /// The failure rate that those rule out.
    pub old_rate: f64,
    /// Its failing order has passed since, or a fix was verified. Either is enough by itself.
    pub replayed: bool,
}

impl Recovery {
    pub(super) fn from_rate(counted_runs: CountedRuns, passes: u32, old_rate: f64) -> Self {
        let passes_needed = ((BY_CHANCE.ln() / (1.0 - old_rate).ln()) as u32).max(FEWEST_PASSES);
        Self { counted_runs, passes, passes_needed, old_rate, replayed: false }
    }

    pub fn is_complete(&self) -> bool {
        self.replayed || self.passes >= self.passes_needed
    }
}

/// How often the order in which an OD test failed must pass.
pub fn replays_needed(is_deterministic: bool) -> u32 {
    if is_deterministic { REPLAYS_OF_A_SURE_FAILURE } else { FEWEST_PASSES }
}

/// The rate that a recovery must rule out, given the low end of the old one's interval.
pub(super) fn bounded(lower: f64) -> f64 {
    lower.max(LOWEST_BOUND)
}

/// The low end of Wilson's 95% interval, which is close to the posterior's and a thousand times quicker.
pub(super) fn least_rate(tally: Tally) -> f64 {
    const Z: f64 = 1.96;
    let (runs, rate) = (f64::from(tally.total()), tally.share(Side::Fail));
    let spread = Z * (rate * (1.0 - rate) * runs + Z * Z / 4.0).sqrt();
    if tally.failed == 0 { 0.0 } else { (f64::from(tally.failed) + Z * Z / 2.0 - spread) / (runs + Z * Z) }
}

/// A test's runs at some commits, without the failures of breakages and outages.
#[derive(Clone, Copy, Default)]
pub(super) struct Runs {
    pub ordinary: Tally,
    pub reordered: Tally,
    /// Of the ordinary passes.
    pub native_passes: u32,
    /// Of the reordered passes: those of jobs that lacked its culprit.
    pub idle_passes: u32,
    pub replays: u32,
}

impl Runs {
    pub fn scored(&self) -> Tally {
        self.ordinary + self.reordered
    }

    fn add(&mut self, more: &Self) {
        (self.ordinary, self.reordered) = (self.ordinary + more.ordinary, self.reordered + more.reordered);
        self.native_passes = self.native_passes.saturating_add(more.native_passes);
        self.idle_passes = self.idle_passes.saturating_add(more.idle_passes);
        self.replays = self.replays.saturating_add(more.replays);
    }
}

pub(super) struct Commit<'a> {
    pub first_run: &'a RunInfo,
    pub runs: Runs,
    /// Its ordinary runs, breakages included.
    pub all_ordinary: Tally,
    /// The last that calls it flaky.
    pub finding: Option<&'a (Rc<RunInfo>, Judged)>,
}

/// The commits from a test's first failure since it last recovered.
pub(super) struct Period<'a> {
    pub first_failure: &'a RunInfo,
    pub last_failure: &'a RunInfo,
    pub first_pass_after: Option<&'a RunInfo>,
    pub finding: Option<&'a (Rc<RunInfo>, Judged)>,
    /// It had recovered before.
    pub is_relapse: bool,
    /// Through the commit of the last failure, and after that.
    pub failing: Runs,
    after: Runs,
    passes_before: u32,
}

impl<'a> Period<'a> {
    /// Nothing for a test that has had no failure but those of breakages.
    pub fn latest(commits: &[Commit<'a>]) -> Option<Self> {
        let (mut latest, mut passes_before) = (None::<Self>, 0_u32);
        for &Commit { first_run, ref runs, finding, .. } in commits {
            if runs.scored().failed == 0 && finding.is_none() {
                passes_before = passes_before.saturating_add(runs.ordinary.passed);
                if let Some(period) = &mut latest {
                    period.after.add(runs);
                    period.first_pass_after.get_or_insert(first_run);
                }
                continue;
            }
            let is_relapse = latest.take_if(|period| period.has_recovered()).is_some();
            let period = latest.get_or_insert(Self {
                first_failure: first_run,
                last_failure: first_run,
                first_pass_after: None,
                finding,
                is_relapse,
                failing: Runs::default(),
                after: Runs::default(),
                passes_before,
            });
            period.failing.add(&std::mem::take(&mut period.after));
            period.failing.add(runs);
            (period.last_failure, period.first_pass_after) = (first_run, None);
            (period.finding, passes_before) = (finding.or(period.finding), 0);
        }
        latest
    }

    pub fn is_verified(&self) -> bool {
        self.after.replays == VERIFIED
    }

    pub fn has_recovered(&self) -> bool {
        (self.after.replays > 0 || self.after.scored().passed >= FEWEST_PASSES) && self.recovery().is_complete()
    }

    pub fn recovery(&self) -> Recovery {
        let (Self { failing, after, .. }, judged) = (self, self.finding.map(|(_, judged)| judged));
        let (counted_runs, mut old, passes) = match judged.map(|judged| (judged.verdict, judged.cause)) {
            Some((Verdict::Od, _)) => {
                (CountedRuns::Reordered, failing.reordered, after.reordered.passed.saturating_sub(after.idle_passes))
            }
            Some((_, Some(Cause::Concurrency))) => (CountedRuns::Native, failing.ordinary, after.native_passes),
            Some(_) => (CountedRuns::All, failing.scored(), after.scored().passed),
            None if failing.ordinary.failed > 0 => (CountedRuns::Ordinary, failing.ordinary, after.ordinary.passed),
            None => (CountedRuns::Reordered, failing.reordered, after.reordered.passed),
        };
        if old.failed < FEW_FAILURES {
            old.passed += self.passes_before.min(SHORT_PERIOD.saturating_sub(old.total()));
        }
        let seen = if old.failed == 0 { 1.0 } else { old.share(Side::Fail).max(LOWEST_RATE) };
        let is_replayed =
            |judged: &Judged| judged.verdict == Verdict::Od && after.replays >= replays_needed(judged.is_deterministic);
        let recovery = Recovery::from_rate(counted_runs, passes, bounded(least_rate(old)).min(seen));
        Recovery { replayed: self.is_verified() || judged.is_some_and(is_replayed), ..recovery }
    }
}
