//! What does the project's own command do, and do our runs agree with it?
//!
//! It is run as often as the evidence wants. It is the control for a test that fails in our runs, and the one source
//! of failures outside any test.

mod culprit;

use std::{cell::Cell, collections::HashMap, rc::Rc};

use flakesift_core::{
    comparison::Comparison,
    order::Order,
    outcome::Side,
    random::Seeds,
    run::{Load, Purpose},
};
use futures::{
    FutureExt,
    future::{LocalBoxFuture, Shared, join_all},
};

use crate::{
    evidence::{Amendment, native::FIRST_RUNS, run::Run},
    experiments::toolkit::{
        compare::{Arms, compare},
        handle::Handle,
        imitation::{imitation, native},
        subject::Subject,
        view::View,
    },
};

type SharedRun = Shared<LocalBoxFuture<'static, Rc<Run>>>;

/// One pair of runs serves the comparisons of all tests.
#[derive(Default)]
struct Pairs {
    native: HashMap<u32, SharedRun>,
    /// By the native run's number, and by how many processes of ours had ended early.
    ours: HashMap<(u32, u32), SharedRun>,
}

pub(crate) async fn run_as_wanted(handle: Handle) {
    let (mut asked, mut examined) = (0, Vec::new());
    loop {
        let more = |view: &View| view.setup.map(|_| view.native.wanted(view.job)).filter(|&wanted| wanted > asked);
        let wanted = handle.until(more).await;
        join_all((asked..wanted).map(|number| native_run(&handle, number))).await;
        asked = wanted;
        let view = handle.view();
        for (subject, kind, seen) in view.native.suite_failures().filter(|_| !view.native.is_pending(view.job)) {
            if !examined.iter().any(|known| known == subject) {
                examined.push(subject.to_owned());
                handle.spawn(culprit::search(handle.clone(), subject.to_owned(), kind, seen.tally));
            }
        }
    }
}

/// Runs the command on just the tests that need more of its runs than the others do.
pub(crate) async fn make_up_for_new_tests(handle: Handle) {
    let job = &handle.job;
    if !job.has_partial_rounds() || !job.runs_natively() {
        return;
    }
    handle.until(|view| (view.native.runs > 0 && !view.native.is_pending(job)).then_some(())).await;
    let owed: Vec<_> = job.targets.iter().map(|&test| (test, handle.view().native.owed(test, job))).collect();
    for number in 0..owed.iter().map(|(_, runs)| *runs).max().unwrap_or(0) {
        let tests = owed.iter().filter(|(_, runs)| *runs > number).map(|(test, _)| *test).collect();
        drop(handle.run(native(&handle, Purpose::Overlap { number: u32::MAX - number }, Order::Listed(tests))));
    }
}

fn native_run(handle: &Handle, number: u32) -> SharedRun {
    let spec = || native(handle, Purpose::Native { number }, handle.job.native_order());
    let ask = || handle.run(spec()).boxed_local().shared();
    handle.with_state(|pairs: &mut Pairs| pairs.native.entry(number).or_insert_with(ask).clone())
}

/// Sets all of the test's outcomes in our runs aside, if it is shown to fail there and not under the project's own
/// command, in the same order.
pub(crate) async fn examine(subject: &Subject) {
    let (handle, test) = (&subject.handle, subject.test);
    if !handle.job.runs_natively() {
        return;
    }
    join_all((0..FIRST_RUNS).map(|number| native_run(handle, number))).await;
    let is_in_doubt = {
        let view = handle.view();
        // Where tests run in several processes, those before it in our one process may well be to blame.
        let has_same_context = !view.native.differs || subject.control_outcomes().failed > 0;
        let native = view.native.of(test).tally;
        native.passed > 0 && native.failed == 0 && has_same_context
    };
    let arms = SameOrder { subject, next: [FIRST_RUNS; 2].map(Cell::new) };
    if is_in_doubt && compare(subject, Side::Fail, &arms).await.is_some() {
        let failure = handle.view().ledger[test].failures().most_common_first().into_iter().next();
        let error = failure.map(|own| format!(" The error was: {} {}", own.error_type, own.message));
        subject.note(format!(
            "It fails in flakesift's runs, and passes in the same order under the project's own command. So it is \
             judged on that command alone, and other orders are not covered.{}",
            error.unwrap_or_default().lines().next().unwrap_or_default()
        ));
        handle.amend(Amendment::CountOnlyNative(test));
    }
}

/// Our run in the order of a native run, against that native run.
struct SameOrder<'a> {
    subject: &'a Subject,
    /// The number of each arm's next native run.
    next: [Cell<u32>; 2],
}

impl SameOrder<'_> {
    fn take_number(&self, arm: usize) -> u32 {
        self.next[arm].replace(self.next[arm].get() + 1)
    }
}

impl Arms for SameOrder<'_> {
    async fn treatment(&self, _: Seeds) -> Option<Side> {
        let (handle, number) = (&self.subject.handle, self.take_number(0));
        let native = native_run(handle, number).await;
        let order = Some(native.slice(0, native.statuses.len())).filter(|order| !order.is_empty())?;
        let mut spec = imitation(handle, order, Load::Suite);
        for part in 0.. {
            let ask = || handle.run(spec.clone()).boxed_local().shared();
            let run =
                handle.with_state(|pairs: &mut Pairs| pairs.ours.entry((number, part)).or_insert_with(ask).clone());
            let run = run.await;
            if run.position_of(self.subject.test)? < run.statuses.len() {
                return self.subject.side_in(&run);
            }
            spec = run.remainder(handle.suite())?;
        }
        None
    }

    async fn control(&self, _: Seeds) -> Option<Side> {
        native_run(&self.subject.handle, self.take_number(1)).await.side_of(self.subject.test)
    }

    fn descriptions(&self) -> (String, String) {
        ("in flakesift's run of the same order".into(), "under the project's own command".into())
    }

    /// A test that fails natively has a fault of its own, however often our runs show it.
    fn refuted(&self, so_far: &Comparison) -> bool {
        so_far.control.failed > 0 || (so_far.treatment.failed == 0 && so_far.treatment.passed >= FIRST_RUNS)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::experiments::toolkit::fake::{FakeSuite, Turn};
    use flakesift_core::{outcome::Mode, policy::Policy, suite::Abilities, suite::TestIx};

    fn is_set_aside(fails: fn(&Turn) -> bool) -> bool {
        let abilities = Abilities { runs_natively: true, ..Abilities::default() };
        let mut suite = FakeSuite::with(3, abilities, Policy::default(), fails);
        suite.run(1, async |subject| examine(&subject).await);
        suite.handle.view().ledger[TestIx(1)].is_set_aside
    }

    #[test]
    fn only_a_test_that_fails_for_us_alone_in_the_same_order_is_set_aside() {
        assert!(is_set_aside(|turn| turn.test == 1 && turn.spec.mode != Mode::Native));
        assert!(!is_set_aside(|turn| turn.test == 1));
        assert!(!is_set_aside(|turn| turn.test == 1 && !turn.before.contains(&0)));
    }
}
