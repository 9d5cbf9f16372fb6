//! Finds the tests that undo what a polluter does, starting from the runs in which its victim passed after it.

use super::{context::Step, subject::Subject};
use crate::{outcome::Side, suite::TestIx};

const MOST_SEARCHES: usize = 3;
const CONFIRMATIONS: u32 = 3;

/// `known` are the cleaners of the polluter's other victims.
pub(super) async fn find(subject: &Subject, polluter: &[Step], known: &[TestIx]) -> Vec<TestIx> {
    let (mut found, mut searches) = (Vec::new(), 0);
    let after_polluter = |tests: &[TestIx]| -> Vec<Step> {
        polluter.iter().copied().chain(tests.iter().copied().map(Step::Test)).collect()
    };
    for stretch in stretches_between(subject, polluter) {
        if searches == MOST_SEARCHES || stretch.iter().any(|test| found.contains(test)) {
            continue;
        }
        searches += 1;
        let mut suspects = stretch.iter().find(|test| known.contains(test)).map_or(&stretch[..], std::slice::from_ref);
        while suspects.len() > 1 {
            let (first, second) = suspects.split_at(suspects.len() / 2);
            let cleans = subject.quick_trial(&after_polluter(first)).await == Some(Side::Pass);
            suspects = if cleans { first } else { second };
        }
        if cleans(subject, &after_polluter(suspects)).await {
            found.extend(suspects);
        }
    }
    found
}

async fn cleans(subject: &Subject, steps: &[Step]) -> bool {
    for _ in 0..CONFIRMATIONS {
        let run = subject.lab.run(subject.spec(steps, subject.fresh_seeds())).await;
        if !run.as_asked || subject.side_in(&run) != Some(Side::Pass) {
            return false;
        }
    }
    true
}

/// What ran after the polluter and before a pass of the victim, shortest first.
fn stretches_between(subject: &Subject, polluter: &[Step]) -> Vec<Vec<TestIx>> {
    let own = subject.suite().unit_of(&subject.test);
    let passes = subject.lab.state().ledger.sightings(subject.test, Side::Pass);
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
