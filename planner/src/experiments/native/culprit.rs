//! Finds the one test that makes the suite fail outside any test, if there is one.

use flakesift_core::{
    comparison::jeffreys_moments,
    order::Order,
    outcome::{Side, Tally},
    random::Seeds,
    run::{IncidentKind, Load},
    suite::TestIx,
};

use crate::experiments::toolkit::{
    compare::{Arms, close, sample},
    handle::Handle,
    imitation::imitation,
    minimise::{Oracle, bisect},
};

/// No comparison could confirm a rarer failure.
const LOWEST_RATE: f64 = 0.1;
/// The chance that a set of tests which has the culprit passes all its tries.
const MISSED: f64 = 0.02;

/// `native` counts the runs of the project's own command with the failure, and without it.
pub(super) async fn search(handle: Handle, subject: String, kind: IncidentKind, native: Tally) {
    let tests = handle.job.tests(&handle.job.native_order());
    let can_search = tests.len() > 1 && !handle.suite().has_fixed_order() && !handle.job.is_only_native();
    if !can_search || kind == IncidentKind::Collection || native.share(Side::Fail) < LOWEST_RATE {
        return;
    }
    // The search began because the failure had come often, so its rate is overstated.
    let rate = 0.75 * jeffreys_moments(native, Side::Fail).0;
    let runs = Runs { handle: &handle, tries: (MISSED.ln() / (1.0 - rate).ln()).ceil() as u32 };
    if !runs.shows(&tests).await {
        return;
    }
    let Some(suspect) = bisect(&tests, &runs).await else { return };
    let own = handle.suite().unit_of(&suspect);
    let others: Vec<TestIx> = tests.iter().copied().filter(|test| !own.contains(test)).collect();
    if !others.is_empty() {
        let arms = Apart { runs: &runs, suspect, others };
        let (comparison, shown) = sample(&handle, Side::Fail, &arms, Seeds::default).await;
        handle.report_suite_suspect(subject, suspect, close(&handle, &comparison, arms.descriptions(), shown));
    }
}

/// Our own runs of some tests, which fail if anything does outside a test.
struct Runs<'a> {
    handle: &'a Handle,
    tries: u32,
}

impl Runs<'_> {
    async fn side(&self, tests: &[TestIx]) -> Side {
        let mut whole: Vec<TestIx> = tests.iter().flat_map(|test| self.handle.suite().unit_of(test)).copied().collect();
        whole.sort_unstable();
        whole.dedup();
        let run = self.handle.run(imitation(self.handle, Order::Listed(whole), Load::OWN)).await;
        if run.failed_outside_tests { Side::Fail } else { Side::Pass }
    }
}

impl Oracle<TestIx> for Runs<'_> {
    async fn shows(&self, tests: &[TestIx]) -> bool {
        for _ in 0..self.tries {
            if self.side(tests).await == Side::Fail {
                return true;
            }
        }
        false
    }
}

/// The suspect alone, against all the other tests.
struct Apart<'a> {
    runs: &'a Runs<'a>,
    suspect: TestIx,
    others: Vec<TestIx>,
}

impl Arms for Apart<'_> {
    async fn treatment(&self, _: Seeds) -> Option<Side> {
        Some(self.runs.side(&[self.suspect]).await)
    }

    async fn control(&self, _: Seeds) -> Option<Side> {
        Some(self.runs.side(&self.others).await)
    }

    fn descriptions(&self) -> (String, String) {
        (format!("with only {}", self.runs.handle.suite().id(self.suspect)), "with all the other tests".into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::experiments::toolkit::fake::FakeSuite;
    use flakesift_core::run::{Incident, RunResult, RunSpec};

    fn culprit(adjust: fn(&RunSpec, &mut RunResult)) -> Option<u32> {
        let mut suite = FakeSuite::new(8, |_| false);
        suite.adjust = adjust;
        let native = Tally { passed: 5, failed: 5 };
        suite
            .run(0, async move |subject| search(subject.handle, String::new(), IncidentKind::ExitStatus, native).await);
        let view = suite.handle.view();
        view.findings.suite_suspects.get("").filter(|(_, comparison)| comparison.shown).map(|(test, _)| test.0)
    }

    fn red(result: &mut RunResult, is_red: bool) {
        let incident = Incident { kind: IncidentKind::ExitStatus, subject: String::new(), message: String::new() };
        result.incidents.extend(is_red.then_some(incident));
    }

    #[test]
    fn a_test_is_named_only_if_the_others_pass_without_it() {
        let by_chance = |spec: &RunSpec, result: &mut RunResult| {
            let has_it = matches!(&spec.order, Order::Listed(tests) if tests.contains(&TestIx(5)));
            red(result, has_it && spec.seeds.hash.is_multiple_of(2));
        };
        assert_eq!(culprit(by_chance), Some(5));
        assert_eq!(culprit(|_, result| red(result, true)), None);
    }
}
