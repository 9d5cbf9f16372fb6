//! Runs the whole suite with an edit, and compares each order in which a test fails with the same order without it.

use std::{
    collections::{BTreeMap, HashSet},
    time::{Duration, Instant},
};

use anyhow::Result;
use flakesift_core::{
    comparison::{BASE_ODDS, Comparison, Significance},
    outcome::{Failure, Mode, Side, Tally},
    report::FailureCount,
    verification::{FixState, Harm, OtherTests, VerifiedTest},
};

use super::{Verifier, judge};
use crate::session::replaying::{NamedRun, Outcomes};

/// Unless the user has named a budget.
const USUAL_TIME: Duration = Duration::from_secs(20);
const USUAL_SHUFFLES: u32 = 15;
/// As many as a job makes.
const MOST_SHUFFLES: u32 = 71;

impl Verifier<'_> {
    /// One of the `tests` that fails in any of these runs is not fixed.
    pub(super) async fn run_the_suite(&self, tests: &mut [VerifiedTest], known: &[String]) -> Result<OtherTests> {
        let (began, mut others) = (Instant::now(), OtherTests::default());
        let is_new = |(module, _): &&(String, String)| self.before.uncollected.iter().all(|(old, _)| old != module);
        others.harmed.extend(self.after.uncollected.iter().filter(is_new).map(|(module, message)| Harm {
            id: module.clone(),
            before: Tally { passed: 1, failed: 0 },
            after: Tally { passed: 0, failed: 1 },
            failure: FailureCount::new(Failure { error_type: String::new(), message: message.clone() }, 1),
        }));
        let mut cleared: HashSet<String> = known.iter().chain(tests.iter().map(|test| &test.id)).cloned().collect();
        // Tests that have failed in every run on both sides.
        let mut broken: Option<HashSet<String>> = None;
        let shuffles = if self.limits.is_chosen { MOST_SHUFFLES } else { USUAL_SHUFFLES };
        let plain = [(Mode::Native, 0), (Mode::Original, 0)];
        for (mode, number) in plain.into_iter().chain((0..shuffles).map(|number| (Mode::Shuffled, number))) {
            let is_enough = number > 0 && !self.limits.is_chosen && began.elapsed() > USUAL_TIME;
            let is_decided = !others.harmed.is_empty() || tests.iter().all(|test| test.state == FixState::NotFixed);
            if is_enough || is_decided || self.limits.left().is_zero() {
                break;
            }
            let (mut run, seeds) = (self.after.whole(mode, number, self.limits.seed), self.limits.new_seeds());
            let after = self.after.make(&run, seeds).await?;
            others.runs += 1;
            run.order = after.tests.iter().map(|(id, ..)| id.clone()).collect();
            for test in tests.iter_mut().filter(|test| test.state != FixState::NotFixed) {
                if let Some((_, failure)) = after.failures().find(|(id, _)| **id == test.id) {
                    (test.failure, test.other_order) = (Some(FailureCount::new(failure.clone(), 1)), run.order.clone());
                    judge(test, (FixState::NotFixed, "It still fails in a run of the whole suite.".into()));
                }
            }
            broken.iter_mut().for_each(|broken| broken.retain(|id| after.of(id).0.side() != Some(Side::Pass)));
            let is_suspect =
                |id: &String| !cleared.contains(id) && !broken.as_ref().is_some_and(|all| all.contains(id));
            let suspects = Vec::from_iter(after.failures().filter(|(id, _)| is_suspect(id)));
            if suspects.is_empty() {
                continue;
            }
            let before = self.before.make(&run, seeds).await?;
            let (old, new): (Vec<_>, Vec<_>) =
                suspects.into_iter().partition(|(id, _)| self.side_before(&before, id) != Some(Side::Pass));
            if others.runs == 1 {
                broken = Some(old.into_iter().map(|(id, _)| id.clone()).collect());
            }
            cleared.extend(self.compare(run, new, &mut others).await?);
        }
        Ok(others)
    }

    /// A new test did not fail before.
    fn side_before(&self, outcomes: &Outcomes, id: &str) -> Option<Side> {
        if self.before.has(id) { outcomes.of(id).0.side() } else { Some(Side::Pass) }
    }

    /// Repeats the run on both sides with new seeds, and gives the suspects that the edit makes no difference to.
    async fn compare(
        &self,
        mut run: NamedRun,
        suspects: Vec<(&String, &Failure)>,
        others: &mut OtherTests,
    ) -> Result<Vec<String>> {
        let open = suspects.into_iter().map(|(id, failure)| (id, (Comparison::new(Side::Fail, BASE_ODDS), failure)));
        let (mut open, mut cleared) = (BTreeMap::from_iter(open), Vec::new());
        while let Some(last) = run.order.iter().rposition(|id| open.contains_key(id)) {
            if !others.harmed.is_empty() || self.limits.left().is_zero() {
                break;
            }
            run.order.truncate(if run.launch == flakesift_core::run::Launch::Native { usize::MAX } else { last + 1 });
            let seeds = self.limits.new_seeds();
            let (after, before) = (self.after.make(&run, seeds).await?, self.before.make(&run, seeds).await?);
            open.retain(|&id, (comparison, failure)| {
                let [with, without] = [after.of(id).0.side(), self.side_before(&before, id)];
                comparison.add_pair(with.unwrap_or(Side::Pass), without.unwrap_or(Side::Pass));
                let (before, after) = (comparison.control, comparison.treatment);
                match comparison.significance() {
                    Significance::Open => return true,
                    Significance::Futile => cleared.push(id.clone()),
                    Significance::Shown => {
                        let failure = FailureCount::new((*failure).clone(), after.failed);
                        others.harmed.push(Harm { id: id.clone(), before, after, failure });
                    }
                }
                false
            });
        }
        others.unsettled.extend(open.into_keys().filter(|_| others.harmed.is_empty()).cloned());
        Ok(cleared)
    }
}
