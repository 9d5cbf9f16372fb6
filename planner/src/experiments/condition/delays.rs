//! Finds the place at which a delay makes a test fail, and the least delay that does.

use std::{collections::HashMap, rc::Rc};

use flakesift_core::{
    delay::{Activity, Delay, MOST_TELLING_MILLIS},
    outcome::Side,
    provocation::Provocation,
    report::Cause,
    suite::TestIx,
};
use futures::future::join_all;

use super::{check::Check, with_tried};
use crate::{
    evidence::run::{Occurrence, Run},
    experiments::toolkit::{conclusion::is_among, context::Step, handle::Handle},
};

/// It stays under the commonest deadline, 100 ms, which it would otherwise break by itself.
const USUAL_MILLIS: u32 = 90;
/// For a failure that has really happened, and for `--provoke`.
const LONG_MILLIS: u32 = 1100;
/// A shorter delay than the first is lost in a busy machine's own, and gives a command that often passes.
pub(super) const STEPS_MILLIS: [u32; 6] = [10, 20, 50, USUAL_MILLIS, 300, LONG_MILLIS];
/// Of each kind, for one test's search. Without its activity, a test is taken to have the fewer.
const MOST_PLACES: (u32, u32) = (4, 40);
const MOST_LONG_DELAYS: usize = 12;
/// For a test that is flaky by itself, the first ones may have failed by chance.
const MOST_LEADS: usize = 3;
const AT_ONCE: usize = 4;
const SUSPECTS: usize = 2;

/// A delay of each place in turn. The starts go ahead, two for each other place.
pub(super) fn in_turn() -> impl Iterator<Item = Delay> + Clone {
    let delay = |is_of_starts, number| Delay { millis: USUAL_MILLIS, place: String::new(), is_of_starts, number };
    (0..).flat_map(move |step| [delay(true, 2 * step), delay(true, 2 * step + 1), delay(false, step)])
}

/// The places that a test came by later in its failures than in its passes, the most telling first.
pub(super) fn late_in_failures<'a>(failures: &[&'a [String]], passes: &[&'a [String]]) -> Vec<&'a String> {
    let mut lateness = HashMap::<&String, f64>::new();
    for (runs, sign) in [(failures, 1.0), (passes, -1.0)] {
        for places in runs {
            // A place that it never came by counts as the last.
            for (at, place) in places.iter().enumerate() {
                let earliness = 1.0 - at as f64 / places.len() as f64;
                *lateness.entry(place).or_default() -= sign * earliness / runs.len() as f64;
            }
        }
    }
    let mut late: Vec<_> = lateness.into_iter().filter(|(_, own)| *own > 1e-9 && !failures.is_empty()).collect();
    late.sort_by(|a, b| b.1.total_cmp(&a.1).then(a.0.cmp(b.0)));
    late.into_iter().take(SUSPECTS).map(|(place, _)| place).collect()
}

/// The run's delay, by the name of the place if the runner gives one. Nothing if the test was not late at all.
pub(super) fn late_in(run: &Run, test: TestIx) -> Option<Delay> {
    let delay = run.spec.variation.as_ref()?.delay()?;
    run.activity_of(test).map_or(Some(delay.clone()), |own| Some(Delay::at(own.places.first()?, delay.millis)))
}

/// Gives the number of tests that a delay is shown to make fail. Those that were late at one line share their runs.
pub(super) async fn follow(handle: &Handle, leads: &[Occurrence]) -> u32 {
    let mut groups: Vec<(Delay, Vec<&Occurrence>)> = Vec::new();
    for (lead, delay) in leads.iter().filter_map(|lead| Some((lead, late_in(&lead.run, lead.test())?))) {
        match groups.iter_mut().find(|(known, _)| *known == delay && delay.line().is_some()) {
            Some((_, group)) => group.push(lead),
            None => groups.push((delay, vec![lead])),
        }
    }
    let follow_group = async |(delay, group): &(Delay, Vec<&Occurrence>)| {
        let mut tests = Vec::from_iter(group.iter().map(|lead| lead.test()));
        if let [lead] = group[..] {
            with_tried(handle, lead.test(), |tried| tried.checked.push(Provocation::Delays));
            return Search { handle, test: lead.test(), context: &[] }.follow(&lead.run).await.into();
        }
        let mut found = 0;
        for millis in STEPS_MILLIS.into_iter().filter(|&millis| millis <= delay.millis.max(USUAL_MILLIS)) {
            let delay = Delay { millis, ..delay.clone() };
            let check = Check { delay: Some(&delay), ..Check::of(handle, Provocation::Delays) };
            let failing = check.screen_strictly(tests.clone()).await;
            found += check.compare(&failing).await;
            tests.retain(|&test| !handle.view().findings.of(test).reacts_to(Cause::Timing));
        }
        found
    };
    join_all(groups.iter().map(follow_group)).await.into_iter().sum()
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

    async fn always_fails(&self, delay: &Delay) -> bool {
        !self.check(delay).screen_strictly(vec![self.test]).await.is_empty()
    }

    /// Whether the test has had this run's failure without any delay, here or in the history.
    fn is_real(&self, run: &Run) -> bool {
        let known = [&self.handle.view().failures(self.test), self.handle.job.known_failures(self.test)].concat();
        run.failure_of(self.test).is_some_and(|failure| is_among(failure, &known))
    }

    /// Tries the `suspects`, and then each place that the test's `activity` has. It prefers a failure that is real.
    pub async fn hunt(&self, suspects: &[&String], activity: Option<&Activity>) {
        with_tried(self.handle, self.test, |tried| tried.checked.push(Provocation::Delays));
        let (job, has_failed) = (&self.handle.job, self.handle.view().ledger[self.test].has_failed());
        let has_aim = self.handle.view().has_failed(self.test) || !job.known_failures(self.test).is_empty();
        let is_had = |delay: &Delay| activity.map_or(delay.number < MOST_PLACES.0, |own| own.is_reached_by(delay));
        let usual = in_turn().take(3 * MOST_PLACES.1 as usize).filter(is_had);
        let long = usual.clone().take(if has_aim || job.policy.provoke { MOST_LONG_DELAYS } else { 0 });
        let delays = suspects.iter().map(|place| Delay::at(place, USUAL_MILLIS)).chain(usual);
        let delays: Vec<Delay> = delays.chain(long.map(|delay| Delay { millis: LONG_MILLIS, ..delay })).collect();
        let (mut other, mut leads) = (None, 0);
        for some in delays.chunks(AT_ONCE) {
            for (delay, run) in some.iter().zip(join_all(some.iter().map(|delay| self.run(delay))).await) {
                let has_lead = self.check(delay).side(&run, self.test) == Some(Side::Fail);
                let Some(late) = late_in(&run, self.test).filter(|_| has_lead) else { continue };
                if has_aim && !self.is_real(&run) {
                    other.get_or_insert(run);
                } else if !has_failed || self.always_fails(&late).await {
                    leads += 1;
                    if self.follow(&run).await || leads == MOST_LEADS {
                        return;
                    }
                }
            }
        }
        if let Some(run) = other.filter(|_| !has_failed) {
            self.follow(&run).await;
        }
    }

    /// Takes a run with a delay in which the test failed, and says whether a delay is then shown to make it fail.
    async fn follow(&self, lead: &Run) -> bool {
        let Some(mut delay) = late_in(lead, self.test) else { return false };
        // A short delay may have been only just enough.
        let long = Delay { millis: delay.millis.max(USUAL_MILLIS), ..delay.clone() };
        let mut is_reliable = self.always_fails(&delay).await;
        if !is_reliable && long != delay && self.always_fails(&long).await {
            (delay, is_reliable) = (long, true);
        }
        if is_reliable {
            delay.millis = self.least_millis(&delay).await;
        }
        let is_told = delay.millis <= MOST_TELLING_MILLIS || self.handle.job.policy.provoke || self.is_real(lead);
        let (check, tests) = (self.check(&delay), vec![self.test]);
        is_told && (if is_reliable { check.compare(&tests).await } else { check.screen_and_compare(tests).await }) > 0
    }

    async fn least_millis(&self, delay: &Delay) -> u32 {
        for millis in STEPS_MILLIS.into_iter().filter(|&millis| millis < delay.millis) {
            if self.always_fails(&Delay { millis, ..delay.clone() }).await {
                return millis;
            }
        }
        delay.millis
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
