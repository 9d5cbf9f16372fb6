//! Decides whom to blame when the test framework itself crashes in mid-run.
//!
//! Pollution can break the framework for whichever test comes next. Charging that to the running test would make a
//! victim of every healthy test, so it is charged only if other tests survive the same culprit.

use super::{
    context::{self, Step},
    shrink::{Oracle, Shrunk, shrink},
    subject::Subject,
};
use crate::{
    outcome::{Failure, Side, Status},
    plan::{finished::Sighting, lab::Lab},
    suite::TestIx,
};

const WITNESSES: usize = 2;
/// Searches in one job that end without a test to charge.
const MOST_EXAMINATIONS: u32 = 12;

pub(crate) async fn settle(lab: Lab, crash: Sighting, failure: Failure) {
    let test = crash.run.order[crash.position];
    // One at a time, since most crashes have the culprit of the first.
    lab.until(|state| (!state.board.examining_breakdown).then_some(())).await;
    lab.state_mut().board.examining_breakdown = true;
    let to_blame = is_to_blame(&Subject::new(&lab, test), &context::before(&crash, lab.suite()), &failure).await;
    lab.publish(|state| {
        state.board.examining_breakdown = false;
        state.case(test).in_dispute = false;
        if to_blame {
            state.ledger.charge(test);
            state.notable.push(test);
        }
        // The crashes of this examination's own runs need no second one.
        state.disputes.retain(|(other, _)| other.run.order[other.position] != test);
    });
}

async fn is_to_blame(subject: &Subject, steps: &[Step], failure: &Failure) -> bool {
    let (lab, suite) = (&subject.lab, subject.suite());
    {
        let board = &lab.state().board;
        if board.breakdowns_examined >= MOST_EXAMINATIONS
            || board.breakers.iter().any(|known| context::contains(steps, known, suite))
        {
            return false;
        }
    }
    subject.distrust_forks();
    let oracle = BreaksDown(subject);
    if oracle.shows(&[]).await {
        return true;
    }
    lab.state_mut().board.breakdowns_examined += 1;
    if !oracle.shows(steps).await {
        return false;
    }
    let Shrunk::Minimal(culprit) = shrink(subject, Side::Fail, steps, &oracle).await else { return false };
    for witness in witnesses(subject, &culprit) {
        if BreaksDown(&Subject::new(lab, witness)).shows(&culprit).await {
            let mut state = lab.state_mut();
            let note = format!(
                "The test framework itself crashes {}, in whichever test comes next. Those tests are not blamed. {}: {}",
                context::describe(&culprit, suite),
                failure.error_type,
                failure.message,
            );
            culprit.iter().filter_map(|step| step.test()).for_each(|test| state.case(test).notes.push(note.clone()));
            state.note(note);
            state.board.breakers.push(culprit);
            return false;
        }
    }
    lab.state_mut().board.breakdowns_examined -= 1;
    true
}

/// Healthy tests that have as little as possible to do with the subject.
fn witnesses(subject: &Subject, culprit: &[Step]) -> Vec<TestIx> {
    let (state, suite) = (subject.lab.state(), subject.suite());
    let healthy = |test: &TestIx| !state.ledger[*test].has_failed() && state.ledger[*test].counts().scored().passed > 0;
    let uninvolved =
        |test: &TestIx| *test != subject.test && !culprit.contains(&Step::Test(*test)) && suite.pin_of(*test).is_none();
    let mut tests: Vec<TestIx> = suite.indices().filter(healthy).filter(uninvolved).collect();
    tests.sort_by_key(|&test| {
        (state.ledger[test].uncharged_crashes > 0, suite.module_of(test) == suite.module_of(subject.test))
    });
    tests.truncate(WITNESSES);
    tests
}

struct BreaksDown<'a>(&'a Subject);

impl Oracle for BreaksDown<'_> {
    async fn shows(&self, steps: &[Step]) -> bool {
        let run = self.0.lab.run(self.0.spec(steps, self.0.fresh_seeds())).await;
        run.position_of(self.0.test).is_some_and(|position| run.status_at(position) == Status::Crashed)
    }
}
