//! Checks whether our own parallel runs made a test fail, by a collision on a port or a database, or by starving it.

use futures::future::join_all;

use super::{
    compare::{Arms, compare},
    subject::Subject,
};
use crate::{
    evidence::Comparison,
    outcome::Side,
    random::Seeds,
    report::counted,
    run::{Company, RunSpec},
};

const LARGEST_CROWD: u32 = 16;
/// Crowds that may all pass before the idea is dropped. They are costly, since nothing else runs meanwhile.
const SCREENING_CROWDS: u32 = 2;

/// If a crowd is shown to make the test fail, sets its crowded outcomes aside.
pub(crate) async fn examine(subject: &Subject) {
    let lab = &subject.lab;
    let failures = lab.state().ledger.sightings(subject.test, Side::Fail);
    let beside = failures.iter().map(|failure| failure.run.beside).max().unwrap_or(0);
    if beside == 0 || lab.state().ledger[subject.test].failed_uncrowded() {
        return;
    }
    let arms = Crowd { subject, copies: (beside + 1).min(LARGEST_CROWD) as u8 };
    let mut provoked = false;
    for _ in 0..SCREENING_CROWDS {
        provoked = provoked || arms.treatment(subject.fresh_seeds()).await == Some(Side::Fail);
    }
    if !provoked || compare(subject, Side::Fail, &arms).await.is_none() {
        return;
    }
    lab.publish(|state| {
        state.ledger.keep_apart(subject.test);
        state.board.crowded_tests += 1;
        if state.board.crowded_tests == 1 {
            state.note(format!(
                "Rounds now run one at a time, because {} fails when it runs beside other runs and passes solo. To \
                 run in parallel, give each run its own resources by FLAKESIFT_SLOT.",
                lab.suite().id(subject.test)
            ));
        }
    });
}

/// Copies of the test at once, against as many one after another. Either fails if any of its copies does.
struct Crowd<'a> {
    subject: &'a Subject,
    copies: u8,
}

impl Crowd<'_> {
    async fn run(&self, company: Company, seeds: Seeds) -> Option<Side> {
        self.subject.side_of(RunSpec { company, ..self.subject.spec(&self.subject.control, seeds) }).await
    }
}

impl Arms for Crowd<'_> {
    async fn treatment(&self, seeds: Seeds) -> Option<Side> {
        self.run(Company::Crowd(self.copies), seeds).await
    }

    async fn control(&self, seeds: Seeds) -> Option<Side> {
        let sides = join_all((0..self.copies).map(|_| self.run(Company::Solo, seeds))).await;
        sides.into_iter().flatten().max_by_key(|&side| side == Side::Fail)
    }

    fn descriptions(&self) -> (String, String) {
        let copies = counted(self.copies, "run");
        (format!("in {copies} at once"), format!("in {copies} one after another"))
    }

    /// A test that fails solo is flaky whatever a crowd adds.
    fn refuted(&self, so_far: &Comparison) -> bool {
        so_far.control.failed > 0
    }
}
