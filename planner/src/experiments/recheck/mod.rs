//! Does an order in which a test failed in an earlier job, or in CI, still make it fail?
//!
//! It is tried before any search. A failure is then a lead whose context is already the least. The passes go to the
//! history, where they show that the test has recovered.

use flakesift_core::{
    outcome::Side,
    run::{Purpose, RunSpec},
    select::KnownOrder,
};

use crate::experiments::toolkit::{context::Step, findings::Observation, handle::Handle, subject::Subject};

pub(crate) async fn replay_known_orders(handle: Handle) {
    for known in handle.job.known_orders.iter().filter(|known| handle.job.is_target(known.test)) {
        handle.spawn(replay(handle.clone(), known.clone()));
    }
}

async fn replay(handle: Handle, KnownOrder { test, before, replays, mut seeds, .. }: KnownOrder) {
    handle.until(|view| view.setup).await;
    let (subject, steps) = (Subject::new(&handle, test), Vec::from_iter(before.into_iter().map(Step::Test)));
    for serial in 0..replays {
        let is_needless = handle.view().ledger[test].has_failed() || handle.view().only_watches(test);
        let seeds = seeds.take().unwrap_or_else(|| subject.fresh_seeds());
        // A failure in a test's own experiment would be no lead.
        let spec = RunSpec { purpose: Purpose::Check { serial }, ..subject.spec(&steps, seeds) };
        if is_needless || subject.side_of(spec).await != Some(Side::Pass) {
            return;
        }
        subject.report(Observation::PassedKnownOrder);
    }
}

#[cfg(test)]
mod tests {
    use flakesift_core::suite::TestIx;

    use super::*;
    use crate::experiments::toolkit::fake::{FakeSuite, Turn};

    /// Its passes, and whether it is now known to fail.
    fn replayed(fails: fn(&Turn) -> bool) -> (u32, bool) {
        let (mut suite, test) = (FakeSuite::new(3, fails), TestIx(0));
        let known = KnownOrder { test, before: vec![TestIx(2)], replays: 3, is_heard: false, seeds: None };
        suite.run(0, async |subject| replay(subject.handle, known).await);
        let view = suite.handle.view();
        (view.findings.of(test).passes_of_known_order, view.ledger[test].has_failed())
    }

    #[test]
    fn a_fixed_victim_passes_its_old_order_and_another_fails_in_it() {
        assert_eq!(replayed(|_| false), (3, false));
        assert_eq!(replayed(|turn| turn.test == 0 && turn.before.contains(&2)), (0, true));
    }
}
