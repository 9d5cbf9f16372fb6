//! Finds the one place at which a delay makes a test fail, and the least delay that does.

use std::{collections::HashMap, rc::Rc};

use flakesift_core::{
    delay::{Delay, MOST_TELLING_MILLIS},
    outcome::Side,
    provocation::Provocation,
    suite::TestIx,
};
use futures::future::join_all;

use super::{check::Check, with_tried};
use crate::{
    evidence::run::Run,
    experiments::toolkit::{
        conclusion::is_among,
        context::Step,
        handle::Handle,
        minimise::{Oracle, without_spares},
    },
};

/// Each is a delay, and one in how many places get it. A test takes only a few, so the sparse ones reach its later places.
/// The longer delay stays under the commonest deadline, 100 ms, which it would otherwise break by itself.
const PATTERNS: [(u32, u32); 6] = [(90, 4), (20, 2), (90, 3), (90, 7), (20, 5), (90, 16)];
const LONG_PATTERNS: [(u32, u32); 2] = [(300, 4), (1100, 4)];
const STEPS_MILLIS: [u32; 9] = [1, 2, 5, 10, 20, 50, 90, 300, 1100];
/// For a test that is flaky by itself, the first ones may have failed by chance.
const MOST_LEADS: usize = 3;
const AT_ONCE: usize = 4;
const SUSPECTS: usize = 2;
const SUSPECT_MILLIS: u32 = 20;

fn turns(patterns: &[(u32, u32)]) -> impl Iterator<Item = Delay> + Clone {
    patterns
        .iter()
        .flat_map(|&(millis, one_in)| (0..one_in).map(move |turn| Delay { millis, places: Vec::new(), one_in, turn }))
}

/// The delay of a job's pass with this number.
pub(super) fn of_pass(number: u32) -> Delay {
    turns(&PATTERNS).cycle().nth(number as usize).unwrap_or_default()
}

/// The places that a test came by later in its failures than in its passes, the most telling first.
pub(super) fn late_in_failures<'a>(failures: &[&'a [String]], passes: &[&'a [String]]) -> Vec<&'a String> {
    let mut lateness = HashMap::<&String, f64>::new();
    for (runs, sign) in [(failures, 1.0), (passes, -1.0)] {
        for places in runs {
            // A place that it never came by counts as the last.
            for (at, place) in places.iter().enumerate() {
                *lateness.entry(place).or_default() -=
                    sign * (1.0 - at as f64 / places.len() as f64) / runs.len() as f64;
            }
        }
    }
    let mut late: Vec<_> = lateness.into_iter().filter(|(_, own)| *own > 1e-9 && !failures.is_empty()).collect();
    late.sort_by(|a, b| b.1.total_cmp(&a.1).then(a.0.cmp(b.0)));
    late.into_iter().take(SUSPECTS).map(|(place, _)| place).collect()
}

/// One test's search.
#[derive(Clone, Copy)]
pub(super) struct Search<'a> {
    pub handle: &'a Handle,
    pub test: TestIx,
    pub context: &'a [Step],
}

impl Search<'_> {
    fn check<'a>(&'a self, delay: &'a Delay) -> Check<'a> {
        Check { context: self.context, delay: Some(delay), ..Check::of(self.handle, Provocation::Delays) }
    }

    pub async fn run(&self, delay: &Delay) -> Rc<Run> {
        self.handle.run(self.check(delay).treated(&[self.test])).await
    }

    async fn fails(&self, delay: &Delay) -> bool {
        self.check(delay).side(&*self.run(delay).await, self.test) == Some(Side::Fail)
    }

    /// A test that is flaky by itself needs more trials to tell that.
    async fn always_fails(&self, delay: &Delay) -> bool {
        let more = if self.handle.view().ledger[self.test].has_failed() { 3 } else { 1 };
        self.fails(delay).await && join_all((0..more).map(|_| self.fails(delay))).await.into_iter().all(|fails| fails)
    }

    /// Whether the test has had this run's failure without any delay, here or in the history.
    fn is_real(&self, run: &Run) -> bool {
        let own = self.handle.view().ledger[self.test].failures().most_common_first();
        let is_known =
            |failure| is_among(failure, &own) || is_among(failure, self.handle.job.known_failures(self.test));
        run.failure_of(self.test).is_some_and(is_known)
    }

    /// Tries the `suspects`, and then all the patterns. It prefers a failure that the test has really had.
    /// `places` is how many the test has, if that is known.
    pub async fn hunt(&self, suspects: Vec<String>, places: Option<u32>) {
        with_tried(self.handle, self.test, |tried| tried.checked.push(Provocation::Delays));
        let (job, has_failed) = (&self.handle.job, self.handle.view().ledger[self.test].has_failed());
        let has_aim = has_failed || !job.known_failures(self.test).is_empty();
        let long = if has_aim || job.policy.provoke { &LONG_PATTERNS[..] } else { &[] };
        let at = |place| Delay { millis: SUSPECT_MILLIS, places: vec![place], ..Delay::default() };
        // Once a short test has had each of its places late, the sparser patterns add nothing.
        let is_new =
            |delay: &Delay| places.is_none_or(|places| delay.turn < places && (delay.one_in <= 4 || places > 4));
        let drawn = turns(&PATTERNS).chain(turns(long)).filter(is_new);
        let (delays, mut other, mut leads) = (Vec::from_iter(suspects.into_iter().map(at).chain(drawn)), None, 0);
        for some in delays.chunks(AT_ONCE) {
            for (delay, run) in some.iter().zip(join_all(some.iter().map(|delay| self.run(delay))).await) {
                if self.check(delay).side(&run, self.test) != Some(Side::Fail) {
                    continue;
                }
                if has_aim && !self.is_real(&run) {
                    other.get_or_insert(run);
                    continue;
                }
                // A failure by chance says nothing of its delay, and costs no comparison.
                if has_failed && !self.always_fails(&self.late_in(&run)).await {
                    continue;
                }
                leads += 1;
                if self.follow(&run).await || leads == MOST_LEADS {
                    return;
                }
            }
        }
        if let Some(run) = other.filter(|_| !has_failed) {
            self.follow(&run).await;
        }
    }

    /// The run's delay, at just the places that the test was late at.
    fn late_in(&self, run: &Run) -> Delay {
        let delay = run.spec.variation.as_ref().and_then(|own| own.delay()).cloned().unwrap_or_default();
        match run.activity_of(self.test).filter(|activity| !activity.places.is_empty()) {
            Some(activity) => Delay { millis: delay.millis, places: activity.places.clone(), ..Delay::default() },
            None => delay,
        }
    }

    /// Takes a run with a delay in which the test failed, and says whether a delay is then shown to make it fail.
    pub async fn follow(&self, lead: &Run) -> bool {
        let mut delay = self.late_in(lead);
        if delay.places.is_empty()
            && self.handle.suite().abilities().sees_activity
            && lead.activity_of(self.test).is_some()
        {
            return false;
        }
        let is_reliable = self.always_fails(&delay).await;
        if is_reliable {
            delay.places = without_spares(delay.places.clone(), &Late { search: self, millis: delay.millis }).await;
            delay.millis = self.least_millis(&delay).await;
        }
        let is_told =
            delay.total_millis() <= MOST_TELLING_MILLIS || self.handle.job.policy.provoke || self.is_real(lead);
        let (check, tests) = (self.check(&delay), vec![self.test]);
        is_told && (if is_reliable { check.compare(&tests).await } else { check.screen_and_compare(tests).await }) > 0
    }

    async fn least_millis(&self, delay: &Delay) -> u32 {
        let (mut low, mut high) = (0, STEPS_MILLIS.partition_point(|&millis| millis < delay.millis));
        while low < high {
            let middle = (low + high) / 2;
            let shorter = Delay { millis: STEPS_MILLIS[middle], ..delay.clone() };
            // A delay that only just does it would give a command that often passes.
            if self.always_fails(&shorter).await && self.always_fails(&shorter).await {
                high = middle;
            } else {
                low = middle + 1;
            }
        }
        STEPS_MILLIS.get(high).map_or(delay.millis, |&millis| millis.min(delay.millis))
    }
}

/// Whether the test fails with just some places late.
struct Late<'a> {
    search: &'a Search<'a>,
    millis: u32,
}

impl Oracle<String> for Late<'_> {
    async fn shows(&self, places: &[String]) -> bool {
        self.search.always_fails(&Delay { millis: self.millis, places: places.to_vec(), ..Delay::default() }).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_place_that_fell_behind_in_failures_is_the_suspect() {
        let [passing, failing] =
            [["begin", "write", "read", "end"], ["begin", "read", "write", "end"]].map(|all| all.map(String::from));
        assert_eq!(late_in_failures(&[&failing, &failing], &[&passing]), ["write"]);
    }
}
