//! Looks for the condition that makes a NOD test fail.

use flakesift_core::{
    outcome::Side, provocation::Provocation, random::Seeds, report::Cause, run::Variation, suite::TestIx,
};
use futures::future::join_all;

use super::{
    check::{Check, offered, spec},
    with_tried,
};
use crate::experiments::toolkit::{findings::Observation, subject::Subject};

const SEED_SEARCHES: u32 = 12;

/// Varies one condition after another on a NOD test.
pub(super) async fn diagnose(subject: &Subject) {
    let (handle, test) = (&subject.handle, subject.test);
    let provokes = handle.job.policy.provoke;
    // Where ordinary runs have no seeds, a failing one has to be found first.
    let seeks_seeds = handle.suite().abilities().unseeded && (provokes || subject.seen().failed > 1);
    let causes = offered(handle, |one| if one.is_seed() { seeks_seeds } else { provokes && one != Provocation::Twice });
    let context = [&subject.base[..], &subject.control].concat();
    let vary = async |provocations: &Vec<Provocation>| {
        let cause = provocations[0].cause();
        let mut has_no_effect = true;
        for &provocation in provocations {
            if handle.view().findings.of(test).is_sure_of(cause) {
                return;
            }
            let mut check = Check { handle, provocation, seeds: Seeds::default(), context: &context };
            if provocation.is_seed() {
                let Some(seeds) = failing_seeds(check, test).await else { return };
                check.seeds = seeds;
            }
            let screened = check.screen(vec![test]).await;
            // A test that nearly always fails leaves no room for an effect to show.
            has_no_effect &= screened.is_empty() || subject.seen().share(Side::Fail) < 0.5;
            check.compare(&screened).await;
            has_no_effect &= with_tried(handle, test, |tried| tried.survived.contains(provocation));
        }
        if has_no_effect {
            subject.report(Observation::RuledOut(cause));
        }
    };
    join_all(causes.iter().map(vary)).await;
    if provokes && subject.isolation.private_network {
        subject.report(Observation::RuledOut(Cause::Network));
    }
}

async fn failing_seeds(check: Check<'_>, test: TestIx) -> Option<Seeds> {
    for _ in 0..SEED_SEARCHES {
        let run = check
            .handle
            .run(spec(check.handle, check.context, &[test], Some(Variation::Provoked(check.provocation))))
            .await;
        if check.side(&run, test) == Some(Side::Fail) {
            return Some(run.spec.seeds);
        }
    }
    None
}
