//! Runs the whole suite with an edit, and compares each order in which a test fails with the same order without it.

use std::{
    collections::{BTreeMap, HashSet},
    time::{Duration, Instant},
};

use anyhow::Result;
use flakesift_core::{
    comparison::{BASE_ODDS, Comparison, Significance},
    outcome::{Failure, Mode, Side, Status, Tally},
    random::Seeds,
    report::FailureCount,
    run::Launch,
    verification::{FixState, Harm, OtherTests, VerifiedTest},
};
use tokio::time::timeout;

use super::{Verifier, flake::Flake, judge, version::Version};
use crate::session::replaying::{NamedRun, Outcomes};

/// So many shuffles are enough once they have taken so long.
const ENOUGH: [(u32, Duration); 3] =
    [(15, Duration::ZERO), (7, Duration::from_secs(20)), (1, Duration::from_secs(120))];
const MOST_FILES_ALONE: usize = 20;
const SLOWEST_ROUND: Duration = Duration::from_secs(60);
/// In a row, from the first run, until a known flake is suspected of being broken.
const FAILURES_OF_A_FLAKE: u32 = 4;

/// Which failures of other tests need no further look.
struct Suspicion {
    cleared: HashSet<String>,
    /// They were flaky before, so only failing in every run makes them suspect.
    known: HashSet<String>,
    /// They have failed in every run so far, and in the first without the edit too.
    broken: HashSet<String>,
    /// They have failed in every run so far. Unset before the first.
    always_failing: Option<HashSet<String>>,
}

impl Suspicion {
    fn suspects_in<'a>(&mut self, outcomes: &'a Outcomes, runs: u32) -> Vec<(&'a String, &'a Failure)> {
        let always = self.always_failing.get_or_insert_with(|| outcomes.failures().map(|(id, _)| id.clone()).collect());
        always.retain(|id| outcomes.of(id).0.side() != Some(Side::Pass));
        self.broken.retain(|id| always.contains(id));
        let is_excused = |id: &String| self.known.contains(id) && (runs < FAILURES_OF_A_FLAKE || !always.contains(id));
        outcomes
            .failures()
            .filter(|(id, _)| !is_excused(id) && !self.cleared.contains(*id) && !self.broken.contains(*id))
            .collect()
    }
}

/// A file that cannot be loaded runs no test, which whoever runs it sees as a failure of the first.
async fn failing_if_unloaded(version: &Version, run: &NamedRun, seeds: Seeds) -> Result<Outcomes> {
    let mut outcomes = version.make(run, seeds).await?;
    let error = outcomes.incidents.first().filter(|_| outcomes.tests.iter().all(|test| test.1 == Status::NotRun));
    if let Some((id, message)) = run.order.first().cloned().zip(error.cloned()) {
        outcomes.tests = vec![(id, Status::Failed, Failure { error_type: String::new(), message })];
    }
    Ok(outcomes)
}

impl Verifier<'_> {
    /// One of the `tests` that fails in any of these runs is not fixed.
    pub(super) async fn run_the_suite(
        &self,
        flakes: &[Flake],
        tests: &mut [VerifiedTest],
        known: &[String],
    ) -> Result<OtherTests> {
        let (began, nearby) = (Instant::now(), self.nearby_tests(flakes));
        let only_nearby = nearby.as_ref().map(|tests| tests.len() as u32);
        let mut others = OtherTests { harmed: self.broken_modules(), only_nearby, ..OtherTests::default() };
        let (cleared, known) = (tests.iter().map(|test| test.id.clone()).collect(), known.iter().cloned().collect());
        let mut suspicion = Suspicion { cleared, known, broken: HashSet::new(), always_failing: None };
        timeout(self.limits.left(), self.run_files_alone(flakes, &mut others)).await.unwrap_or(Ok(()))?;
        let plain = [(Mode::Native, 0), (Mode::Original, 0)];
        for (mode, number) in plain.into_iter().chain((0..).map(|number| (Mode::Shuffled, number))) {
            let is_enough = ENOUGH.iter().any(|&(shuffles, time)| number >= shuffles && began.elapsed() >= time);
            if is_enough || !others.harmed.is_empty() || tests.iter().all(|test| test.state == FixState::NotFixed) {
                break;
            }
            let (mut run, seeds) = (self.after.whole(mode, number, self.limits.seed), self.limits.new_seeds());
            if let Some(nearby) = &nearby {
                run.order.retain(|id| nearby.contains(&**id));
                run.load = Some(Vec::new());
            }
            let Ok(after) = timeout(self.limits.left(), self.after.make(&run, seeds)).await else { break };
            let after = after?;
            others.runs += 1;
            run.order = after.tests.iter().map(|(id, ..)| id.clone()).collect();
            for test in tests.iter_mut().filter(|test| test.state != FixState::NotFixed) {
                if let Some((_, failure)) = after.failures().find(|(id, _)| **id == test.id) {
                    (test.failure, test.other_order) = (Some(FailureCount::new(failure.clone(), 1)), run.order.clone());
                    judge(test, (FixState::NotFixed, "It still fails in a run of the suite.".into()));
                }
            }
            let suspects = suspicion.suspects_in(&after, others.runs);
            if !suspects.is_empty() {
                let before = self.before.make(&run, seeds).await?;
                let (old, new): (Vec<_>, Vec<_>) =
                    suspects.into_iter().partition(|(id, _)| self.side_before(&before, id) != Some(Side::Pass));
                suspicion.broken.extend(old.into_iter().map(|(id, _)| id.clone()).filter(|_| others.runs == 1));
                suspicion.cleared.extend(self.compare(run, new, &mut others).await?);
            }
        }
        Ok(others)
    }

    /// People run single files too, and an edit may rely on what the import of another one does.
    async fn run_files_alone(&self, flakes: &[Flake], others: &mut OtherTests) -> Result<()> {
        let tests = Vec::from_iter(flakes.iter().flat_map(Flake::tests));
        let files = Vec::from_iter(self.edited.iter().map(|file| &*file.path));
        for run in self.after.modules_alone(&tests, &files).into_iter().take(MOST_FILES_ALONE) {
            if !others.harmed.is_empty() {
                break;
            }
            let seeds = self.limits.new_seeds();
            let after = failing_if_unloaded(self.after, &run, seeds).await?;
            if after.failures().next().is_some() {
                let before = self.before.make(&run, seeds).await?;
                let new = after.failures().filter(|(id, _)| self.side_before(&before, id) == Some(Side::Pass));
                self.compare(run, new.collect(), others).await?;
            }
        }
        Ok(())
    }

    /// Those in the files of the flakes and of the edit, if a few runs of the whole suite would take too long.
    fn nearby_tests(&self, flakes: &[Flake]) -> Option<HashSet<&str>> {
        let affordable = if self.limits.is_chosen { self.limits.left() / 4 } else { SLOWEST_ROUND };
        let own = flakes.iter().flat_map(Flake::tests).filter_map(|id| id.split(['#', '[']).next()?.split("::").next());
        let edited = self.edited.iter().filter_map(|file| file.path.rsplit('/').next()?.split('.').next());
        let starts = Vec::from_iter(own.chain(edited).filter(|start| !start.is_empty()));
        let nearby = self.after.ids().filter(|id| starts.iter().any(|start| id.contains(start)));
        (self.setup.round_time > affordable).then(|| nearby.collect())
    }

    fn broken_modules(&self) -> Vec<Harm> {
        let is_new = |(module, _): &&(String, String)| self.before.uncollected.iter().all(|(old, _)| old != module);
        let harm = |(module, message): &(String, String)| Harm {
            id: module.clone(),
            before: Tally { passed: 1, failed: 0 },
            after: Tally { passed: 0, failed: 1 },
            failure: FailureCount::new(Failure { error_type: String::new(), message: message.clone() }, 1),
            order: Vec::new(),
            loads_less: false,
        };
        self.after.uncollected.iter().filter(is_new).map(harm).collect()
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
            run.order.truncate(if run.launch == Launch::Native { usize::MAX } else { last + 1 });
            let seeds = self.limits.new_seeds();
            let after = failing_if_unloaded(self.after, &run, seeds).await?;
            let before = failing_if_unloaded(self.before, &run, seeds).await?;
            open.retain(|&id, (comparison, failure)| {
                let [with, without] = [after.of(id).0.side(), self.side_before(&before, id)];
                comparison.add_pair(with.unwrap_or(Side::Pass), without.unwrap_or(Side::Pass));
                let (before, after) = (comparison.control, comparison.treatment);
                match comparison.significance() {
                    Significance::Open => return true,
                    Significance::Futile => cleared.push(id.clone()),
                    Significance::Shown => {
                        let failure = FailureCount::new((*failure).clone(), after.failed);
                        let (order, loads_less) = (run.order.clone(), run.load.is_some());
                        others.harmed.push(Harm { id: id.clone(), before, after, failure, order, loads_less });
                    }
                }
                false
            });
        }
        others.unsettled.extend(open.into_keys().filter(|_| others.harmed.is_empty()).cloned());
        Ok(cleared)
    }
}
