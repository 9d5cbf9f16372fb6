//! Looks for the condition that makes a NOD test fail.

use futures::future::join_all;

use super::{
    check::{Check, offered, spec},
    subject::Subject,
};
use crate::{outcome::Side, provocation::Provocation, random::Seeds, report::Cause, run::Twist, suite::TestIx};

const SEED_SEARCHES: u32 = 12;

/// Varies one condition after another on a NOD test.
pub(super) async fn diagnose(subject: &Subject) {
    let (lab, test) = (&subject.lab, subject.test);
    let provokes = lab.job.policy.provoke;
    // Where ordinary runs have no seeds, a failing one has to be found first.
    let seeks_seeds = lab.suite().abilities().unseeded && (provokes || subject.seen().failed > 1);
    let causes = offered(lab, |one| if one.is_seed() { seeks_seeds } else { provokes && one != Provocation::Twice });
    let context = [&subject.base[..], &subject.control].concat();
    let vary = async |provocations: &Vec<Provocation>| {
        let cause = provocations[0].cause();
        let mut has_no_effect = true;
        for &provocation in provocations {
            if lab.state_mut().case(test).reactions.is_sure_of(cause) {
                return;
            }
            let mut check = Check { lab, provocation, seeds: Seeds::default(), context: &context };
            if provocation.is_seed() {
                let Some(seeds) = failing_seeds(check, test).await else { return };
                check.seeds = seeds;
            }
            let screened = check.screen(vec![test]).await;
            // A test that nearly always fails leaves no room for an effect to show.
            has_no_effect &= screened.is_empty() || subject.seen().share(Side::Fail) < 0.5;
            check.compare(&screened).await;
            has_no_effect &= lab.state_mut().case(test).reactions.survived.contains(provocation);
        }
        if has_no_effect {
            lab.state_mut().case(test).reactions.rule_out(cause);
        }
    };
    join_all(causes.iter().map(vary)).await;
    if provokes && subject.isolation.private_network {
        lab.state_mut().case(test).reactions.rule_out(Cause::Network);
    }
}

async fn failing_seeds(check: Check<'_>, test: TestIx) -> Option<Seeds> {
    for _ in 0..SEED_SEARCHES {
        let run =
            check.lab.run(spec(check.lab, check.context, &[test], Some(Twist::Provoked(check.provocation)))).await;
        if check.side(&run, test) == Some(Side::Fail) {
            return Some(run.spec.seeds);
        }
    }
    None
}
