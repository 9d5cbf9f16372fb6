//! Ranks the tests that overlapped a test's failures, by how well the concurrent runs fit each being its partner.

use std::{collections::BTreeMap, rc::Rc};

use flakesift_core::{
    outcome::{Side, Tally},
    overlap::{Interval, TICK_MICROS},
    suite::TestIx,
};
use statrs::function::beta::ln_beta;

use crate::{evidence::run::Run, experiments::toolkit::view::View};

/// The share of failures that a true partner is not seen to overlap, since clocks are coarse and other causes exist.
const UNSEEN: f64 = 0.02;
/// Tests of one module share the most.
const SAME_MODULE: f64 = 4.0;
/// A test that is in one race is likely to be in another.
const KNOWN: f64 = 20.0;
/// What an attempt without a failure leaves of a suspect's weight.
const AFTER_PASS: f64 = 0.5;
const MOST_ATTEMPTS: u32 = 20;
const BRIEF_MICROS: i64 = 500;
const SLACK_MICROS: i64 = 10_000;
/// Of a test's length, by attempt. Each new one falls into the widest gap.
const OFFSET_SHARES: [f64; 7] = [0.5, 0.25, 0.75, 0.125, 0.625, 0.375, 0.875];

pub(super) fn overlap(run: &Run, one: TestIx, other: TestIx) -> bool {
    run.interval_of(one).zip(run.interval_of(other)).is_some_and(|(one, other)| one.overlaps(other))
}

pub(super) struct Suspect {
    pub test: TestIx,
    ln_weight: f64,
    attempts: u32,
    /// In the subject's failures: its own interval, and the subject's.
    meetings: Vec<(Interval, Interval)>,
    /// Its own length and the subject's, in microseconds.
    lengths: (i64, i64),
}

impl Suspect {
    /// How long it and the subject take, one after the other.
    pub fn pair_micros(&self) -> i64 {
        self.lengths.0 + self.lengths.1
    }

    /// An offset at which the suspect has surely ended.
    pub fn offset_after(&self) -> i32 {
        (3 * self.lengths.0 + SLACK_MICROS).try_into().unwrap_or(i32::MAX)
    }

    /// How long after the suspect the subject starts in this attempt. Nothing leaves that to the framework.
    pub fn offset(&self, attempt: u32) -> Option<i32> {
        let seen = |(own, subject): &(Interval, Interval)| {
            (i64::from(subject.start) - i64::from(own.start)) * i64::from(TICK_MICROS)
        };
        let (own, subject) = self.lengths;
        let spread = |number: u32| {
            (OFFSET_SHARES[number as usize % OFFSET_SHARES.len()] * (own + subject) as f64) as i64 - subject
        };
        let micros = match attempt {
            1 => return None,
            // The intervals of such quick tests say only that they met.
            _ if own.min(subject) < BRIEF_MICROS && own.max(subject) < 4 * BRIEF_MICROS && attempt % 3 != 1 => 0,
            // An offset that has failed is the best guess, so every other attempt has one.
            _ if attempt.is_multiple_of(2) && !self.meetings.is_empty() => {
                seen(&self.meetings[attempt as usize / 2 % self.meetings.len()])
            }
            0 | 3 => 0,
            _ if self.meetings.is_empty() => spread(attempt - 2),
            _ => spread(attempt / 2 - 2),
        };
        Some(micros.clamp(i32::MIN.into(), i32::MAX.into()) as i32)
    }
}

pub(super) struct Suspects(Vec<Suspect>);

impl Suspects {
    /// `failing` has the failures to explain, and `races` the job's earlier findings. With `takes_given`, the overlaps
    /// that came with the job count as one more failure.
    pub fn rank(view: &View, test: TestIx, failing: &[Rc<Run>], races: &[(TestIx, TestIx)], takes_given: bool) -> Self {
        let mut meetings = BTreeMap::<TestIx, Vec<_>>::new();
        for (run, own) in failing.iter().filter_map(|run| Some((run, run.interval_of(test)?))) {
            for (other, interval) in run.timed().filter(|(_, interval)| interval.overlaps(own)) {
                meetings.entry(other).or_default().push((interval, own));
            }
        }
        let given = view.job.given_overlaps.get(&test).filter(|_| takes_given);
        given
            .into_iter()
            .flatten()
            .filter(|&&other| other != test)
            .for_each(|&other| _ = meetings.entry(other).or_default());
        let passing: Vec<_> = view.overlaps.kept.iter().filter(|run| run.side_of(test) == Some(Side::Pass)).collect();
        let all = Tally { failed: failing.len() as u32 + u32::from(given.is_some()), passed: passing.len() as u32 };
        let suspect = |(other, meetings): (TestIx, Vec<(Interval, Interval)>)| {
            let beside = Tally {
                failed: meetings.len() as u32 + u32::from(given.is_some_and(|given| given.contains(&other))),
                passed: passing.iter().filter(|run| overlap(run, test, other)).count() as u32,
            };
            let is_near = view.job.suite.module_of(other) == view.job.suite.module_of(test);
            let is_known = races.iter().any(|&race| race.1 == other || race == (other, test));
            let prior = if is_near { SAME_MODULE } else { 1.0 } * if is_known { KNOWN } else { 1.0 };
            let serial = |test| (view.timing.seconds_of(test) * 1e6) as i64;
            let lengths = meetings.first().map_or((serial(other), serial(test)), |(a, b)| (a.micros(), b.micros()));
            Suspect { test: other, ln_weight: prior.ln() + ln_likelihood(beside, all), attempts: 0, meetings, lengths }
        };
        Self(meetings.into_iter().map(suspect).collect())
    }

    /// The likeliest suspect that has attempts left, with the number of this one. It is taken to be made in vain.
    pub fn next(&mut self) -> Option<(&Suspect, u32)> {
        let open = self.0.iter_mut().filter(|suspect| suspect.attempts < MOST_ATTEMPTS);
        let best = open.max_by(|a, b| a.ln_weight.total_cmp(&b.ln_weight))?;
        best.ln_weight += AFTER_PASS.ln();
        best.attempts += 1;
        Some((best, best.attempts - 1))
    }

    pub fn dismiss(&mut self, test: TestIx) {
        self.0.retain(|suspect| suspect.test != test);
    }
}

/// Of the outcomes, if the test fails at some rate beside the suspect, and seldom without it.
fn ln_likelihood(beside: Tally, all: Tally) -> f64 {
    let without = UNSEEN * all.share(Side::Fail);
    ln_beta(f64::from(beside.failed) + 1.0, f64::from(beside.passed) + 1.0)
        + f64::from(all.failed - beside.failed) * without.ln()
        + f64::from(all.passed - beside.passed) * (1.0 - without).ln()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_suspect_gains_by_overlapping_the_failures_and_not_the_passes() {
        let of = |failed, passed| ln_likelihood(Tally { failed, passed }, Tally { failed: 5, passed: 40 });
        assert!(of(5, 2) > of(5, 40) && of(5, 40) > of(2, 40) && of(5, 2) > of(2, 2));
    }
}
