//! Do our own parallel runs make the test fail, by a collision on a port or a database, or by starving it?
//!
//! If copies of the test at once fail and as many in turn do not, its outcomes from beside other runs are set aside.

use flakesift_core::{
    comparison::Comparison,
    outcome::Side,
    random::Seeds,
    report::counted,
    run::{Parallelism, RunSpec},
};
use futures::future::join_all;

use crate::{
    evidence::Amendment,
    experiments::toolkit::{
        compare::{Arms, compare},
        findings::JobEvent,
        subject::Subject,
    },
};

const MOST_COPIES: u32 = 16;
/// The idea is dropped if so many runs of copies all pass. They are costly, since nothing else runs meanwhile.
const SCREENING_RUNS: u32 = 2;

/// Sets the test's outcomes from beside other runs aside, if copies at once are shown to make it fail.
pub(crate) async fn examine(subject: &Subject) {
    let handle = &subject.handle;
    let failures = handle.view().ledger.occurrences(subject.test, Side::Fail);
    let beside = failures.iter().map(|failure| failure.run.beside).max().unwrap_or(0);
    if beside == 0 || handle.view().ledger[subject.test].failed_solo() {
        return;
    }
    let arms = Copies { subject, copies: (beside + 1).min(MOST_COPIES) as u8 };
    let mut provoked = false;
    for _ in 0..SCREENING_RUNS {
        provoked = provoked || arms.treatment(subject.fresh_seeds()).await == Some(Side::Fail);
    }
    if !provoked || compare(subject, Side::Fail, &arms).await.is_none() {
        return;
    }
    handle.amend(Amendment::CountOnlySolo(subject.test));
    if !handle.with_state(|HasNoted(has_noted)| std::mem::replace(has_noted, true)) {
        handle.tell(JobEvent::Note(format!(
            "Rounds now run one at a time, because {} fails when it runs beside other runs and passes solo. To \
             run in parallel, give each run its own resources by FLAKESIFT_SLOT.",
            handle.suite().id(subject.test)
        )));
    }
}

/// One test is enough as an example.
#[derive(Default)]
struct HasNoted(bool);

/// Copies of the test at once, against as many one after another. Either fails if any of its copies does.
struct Copies<'a> {
    subject: &'a Subject,
    copies: u8,
}

impl Copies<'_> {
    async fn run(&self, parallelism: Parallelism, seeds: Seeds) -> Option<Side> {
        self.subject.side_of(RunSpec { parallelism, ..self.subject.spec(&self.subject.control, seeds) }).await
    }
}

impl Arms for Copies<'_> {
    async fn treatment(&self, seeds: Seeds) -> Option<Side> {
        self.run(Parallelism::Copies(self.copies), seeds).await
    }

    async fn control(&self, seeds: Seeds) -> Option<Side> {
        let sides = join_all((0..self.copies).map(|_| self.run(Parallelism::Solo, seeds))).await;
        sides.into_iter().flatten().max_by_key(|&side| side == Side::Fail)
    }

    fn descriptions(&self) -> (String, String) {
        let copies = counted(self.copies, "run");
        (format!("in {copies} at once"), format!("in {copies} one after another"))
    }

    /// A test that fails solo is flaky whatever copies at once add.
    fn refuted(&self, so_far: &Comparison) -> bool {
        so_far.control.failed > 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::experiments::toolkit::fake::{FakeSuite, Turn};
    use flakesift_core::suite::TestIx;

    fn is_judged_apart(fails: fn(&Turn) -> bool) -> bool {
        let mut suite = FakeSuite::new(1, fails);
        suite.adjust = |_, result| result.beside = 1;
        suite.run(0, async |subject| examine(&subject).await);
        suite.handle.view().ledger[TestIx(0)].solo_only
    }

    #[test]
    fn only_a_test_that_passes_solo_has_its_parallel_failures_set_aside() {
        assert!(is_judged_apart(|turn| turn.spec.parallelism != Parallelism::Solo));
        assert!(!is_judged_apart(|_| true));
    }
}
