//! Finds the tests that undo what a polluter does, starting from the runs in which its victim passed after it.

use flakesift_core::{outcome::Side, suite::TestIx};

use crate::experiments::toolkit::{
    context::Step,
    minimise::{Oracle, bisect},
    subject::Subject,
};

const MOST_SEARCHES: usize = 3;
const CONFIRMATIONS: u32 = 3;

/// `known` are the cleaners of the polluter's other victims.
pub(super) async fn find(subject: &Subject, polluter: &[Step], known: &[TestIx]) -> Vec<TestIx> {
    let (mut found, mut searches) = (Vec::new(), 0);
    let oracle = Cleans { subject, polluter };
    for stretch in stretches_between(subject, polluter) {
        if searches == MOST_SEARCHES || stretch.iter().any(|test| found.contains(test)) {
            continue;
        }
        searches += 1;
        let suspects = stretch.iter().find(|test| known.contains(test)).map_or(&stretch[..], std::slice::from_ref);
        if let Some(suspect) = bisect(suspects, &oracle).await
            && cleans(subject, &oracle.steps(&[suspect])).await
        {
            found.push(suspect);
        }
    }
    found
}

/// Whether the victim passes if some tests come between it and its polluter.
struct Cleans<'a> {
    subject: &'a Subject,
    polluter: &'a [Step],
}

impl Cleans<'_> {
    fn steps(&self, tests: &[TestIx]) -> Vec<Step> {
        self.polluter.iter().copied().chain(tests.iter().copied().map(Step::Test)).collect()
    }
}

impl Oracle<TestIx> for Cleans<'_> {
    async fn shows(&self, tests: &[TestIx]) -> bool {
        self.subject.quick_trial(&self.steps(tests)).await == Some(Side::Pass)
    }
}

async fn cleans(subject: &Subject, steps: &[Step]) -> bool {
    for _ in 0..CONFIRMATIONS {
        let run = subject.handle.run(subject.spec(steps, subject.fresh_seeds())).await;
        // A fellow victim may use the state up as it fails, which is no way to clean it.
        let suspect_fails = run.statuses.iter().rev().nth(1).is_some_and(|status| status.is_failure());
        if !run.as_asked || suspect_fails || subject.side_in(&run) != Some(Side::Pass) {
            return false;
        }
    }
    true
}

/// What ran after the polluter and before a pass of the victim, shortest first.
fn stretches_between(subject: &Subject, polluter: &[Step]) -> Vec<Vec<TestIx>> {
    let own = subject.suite().unit_of(&subject.test);
    let passes = subject.handle.view().ledger.occurrences(subject.test, Side::Pass);
    let stretches = passes.iter().filter_map(|pass| {
        let positions: Vec<usize> =
            polluter.iter().map(|step| pass.run.position_of(step.test()?)).collect::<Option<_>>()?;
        let start = positions.last().filter(|_| positions.is_sorted())? + 1;
        let between = pass.run.order.get(start..pass.position)?.iter().copied();
        Some(between.filter(|test| !own.contains(test)).collect::<Vec<_>>()).filter(|between| !between.is_empty())
    });
    let mut stretches: Vec<_> = stretches.collect();
    stretches.sort_by_key(Vec::len);
    stretches
}
