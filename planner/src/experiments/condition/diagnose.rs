//! Looks for the condition that makes one test fail: a NOD test, or one that the user has named.

use std::rc::Rc;

use flakesift_core::{
    delay::{Delay, Use},
    outcome::Side,
    provocation::Provocation,
    random::Seeds,
    report::Cause,
    run::Variation,
    suite::TestIx,
};
use futures::future::join_all;

use super::{
    check::{Check, offered, spec},
    delays::{Search, late_in_failures},
    with_tried,
};
use crate::{
    evidence::run::Run,
    experiments::toolkit::{context::Step, findings::Observation, subject::Subject},
};

/// A seed is sought for as long as a few rounds take, within these bounds.
const SEED_SEARCHES: (u32, u32) = (12, 400);
const ROUNDS_OF_SEED_SEARCH: f64 = 40.0;
const LEAST_ROUND_SECONDS: f64 = 0.25;
/// By then, the test should have failed about this often.
const EXPECTED_FAILURES: f64 = 10.0;
const AT_ONCE: u32 = 4;
/// Runs whose failures are compared with their passes, for a test that fails often enough to have both.
const WATCHED_RUNS: u32 = 12;
const WATCHED_RATE: f64 = 0.1;

/// Whether a condition can differ between two runs on one machine.
fn varies_by_itself(provocation: Provocation) -> bool {
    !provocation.is_date() && !provocation.can_be_typed()
}

/// Varies one condition after another on the test.
pub(super) async fn diagnose(subject: &Subject) {
    let (handle, test, job) = (&subject.handle, subject.test, &subject.handle.job);
    let (is_deep, has_failed) = (job.policy.provoke, subject.seen().failed > 0);
    let is_known = (job.is_known_nod(test) && !job.policy.deepen) || handle.view().findings.of(test).locators.is_some();
    let provokes = is_deep || (job.provokes_unasked && !is_known);
    let context = [&subject.base[..], &subject.control].concat();
    let watched = if provokes { watch(subject, &context).await } else { Vec::new() };
    let is_unseeded = handle.suite().abilities().unseeded;
    let can_reach = |one: Provocation| {
        let is_used =
            |needed: &Use| watched.iter().filter_map(|run| run.activity_of(test)).any(|own| own.uses.contains(needed));
        // Nothing shows whether a test goes through a map.
        watched.is_empty() || (one == Provocation::Unordered && is_unseeded) || one.needs().iter().all(is_used)
    };
    let is_wanted = |one: Provocation| match one {
        Provocation::Twice => false,
        Provocation::Unordered => provokes && can_reach(one),
        // Where ordinary runs have seeds, those of the failure have been tried.
        _ if one.is_seed() => (is_unseeded || !has_failed) && (provokes || subject.seen().failed > 1) && can_reach(one),
        _ => {
            provokes
                && (is_deep || !handle.view().has_failed(test) || varies_by_itself(one))
                && (can_reach(one) || (is_deep && one.is_date()))
        }
    };
    let (seeds, others): (Vec<_>, Vec<_>) = offered(handle, is_wanted).into_iter().partition(|all| all[0].is_seed());
    for causes in [seeds, others] {
        let own = handle.view().failures(test);
        let is_explained = handle.view().findings.of(test).triggers.iter().any(|known| known.resembles(&own));
        if !is_explained {
            join_all(causes.iter().map(|provocations| vary(subject, provocations, &context, &watched))).await;
        }
    }
    if provokes && subject.isolation.private_network {
        subject.report(Observation::RuledOut(Cause::Network));
    }
}

/// Runs the test with its places watched. It gives no run where the runner sees none.
async fn watch(subject: &Subject, context: &[Step]) -> Vec<Rc<Run>> {
    let (search, nothing) = (Search { handle: &subject.handle, test: subject.test, context }, Delay::default());
    let runs = match subject.suite().abilities().sees_activity {
        true if subject.seen().share(Side::Fail) >= WATCHED_RATE => WATCHED_RUNS,
        sees_activity => sees_activity.into(),
    };
    let mut runs = join_all((0..runs).map(|_| search.run(&nothing))).await;
    runs.retain(|run| run.activity_of(subject.test).is_some());
    runs
}

/// Tries the conditions of one cause.
async fn vary(subject: &Subject, provocations: &[Provocation], context: &[Step], watched: &[Rc<Run>]) {
    let (handle, test, cause) = (&subject.handle, subject.test, provocations[0].cause());
    let mut has_no_effect = true;
    for &provocation in provocations {
        let is_aimed_elsewhere = !handle.job.known_failures(test).is_empty() && subject.seen().failed == 0;
        let is_real = handle.view().findings.of(test).triggers.iter().any(|own| own.in_history);
        if handle.view().findings.of(test).is_sure_of(cause) && (is_real || !is_aimed_elsewhere) {
            return;
        }
        if provocation == Provocation::Delays {
            let places = |side| -> Vec<&[String]> {
                let runs = watched.iter().filter(|run| run.side_of(test) == Some(side));
                runs.filter_map(|run| Some(&run.activity_of(test)?.places[..])).collect()
            };
            let suspects = late_in_failures(&places(Side::Fail), &places(Side::Pass));
            let activity = watched.iter().filter_map(|run| run.activity_of(test)).max_by_key(|own| own.places.len());
            Search { handle, test, context }.hunt(&suspects, activity).await;
        } else {
            let mut check = Check { context, ..Check::of(handle, provocation) };
            if provocation.is_seed() {
                let Some(seeds) = failing_seeds(check, test, subject.seen().share(Side::Fail)).await else { return };
                check.seeds = seeds;
            }
            let screened = check.screen(vec![test]).await;
            // A test that nearly always fails leaves no room for an effect to show.
            has_no_effect &= screened.is_empty() || subject.seen().share(Side::Fail) < 0.5;
            check.compare(&screened).await;
        }
        has_no_effect &= with_tried(handle, test, |tried| tried.survived.contains(provocation));
    }
    if has_no_effect {
        subject.report(Observation::RuledOut(cause));
    }
}

/// `rate` is how often the test fails with any seed.
async fn failing_seeds(check: Check<'_>, test: TestIx, rate: f64) -> Option<Seeds> {
    let mut seconds_left =
        ROUNDS_OF_SEED_SEARCH * check.handle.view().timing.round_seconds().unwrap_or(0.0).max(LEAST_ROUND_SECONDS);
    let searches = ((EXPECTED_FAILURES / rate.max(1e-3)) as u32).clamp(SEED_SEARCHES.0, SEED_SEARCHES.1);
    let run =
        || check.handle.run(spec(check.handle, check.context, &[test], Some(Variation::Provoked(check.provocation))));
    for made in (0..searches).step_by(AT_ONCE as usize) {
        if made >= SEED_SEARCHES.0 && seconds_left <= 0.0 {
            break;
        }
        let runs = join_all((0..AT_ONCE).map(|_| run())).await;
        if let Some(failed) = runs.iter().find(|run| check.side(run, test) == Some(Side::Fail)) {
            return Some(failed.spec.seeds);
        }
        seconds_left -= runs.iter().map(|run| run.wall.as_secs_f64()).sum::<f64>();
    }
    None
}
