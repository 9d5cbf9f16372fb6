//! Does another test make it fail by running at the same time, and which?
//!
//! A failure in a concurrent run goes in. Four things can be behind it: a test that came earlier, which is handed over as
//! a lead to an order; the machine's load; chance; or a partner. A partner comes out only once a comparison of new runs,
//! beside it and without it, has shown its effect.

mod meeting;
mod pair;
mod suspects;

use std::{collections::HashMap, rc::Rc};

use flakesift_core::{
    order::Order,
    outcome::{Side, Tally},
    overlap::Interval,
    report::{FailureCount, FailureLog},
    run::Load,
    suite::TestIx,
};

use self::{
    pair::{Pairs, Proof},
    suspects::Suspects,
};
use crate::{
    evidence::run::Run,
    experiments::toolkit::{
        conclusion::{Conclusion, ConfirmedRace},
        context::{self, Step},
        findings::{JobEvent, Observation},
        handle::Handle,
        imitation::imitation,
        subject::Subject,
        view::View,
    },
};

pub(super) use self::meeting::let_pairs_meet;

/// With so many failures, a search begins before all the concurrent runs are in.
const TELLING_FAILURES: u32 = 3;
/// A test is not searched for a partner unless it fails this many times more often in concurrent runs than in ours.
const LEAST_RISE: f64 = 4.0;
/// A search makes at least the first number of attempts, and up to the second while they are quick.
const ATTEMPTS: (u32, u32) = (24, 400);
const MOST_PARTNERS: usize = 3;
/// Each search has the machine to itself, so a job's searches are limited.
const MOST_FRUITLESS: u32 = 5;
const MOST_CONFIRMED: usize = 50;
const LIMIT_NOTE: &str = "More tests fail in concurrent runs than one job searches. Give one of them as --target.";

/// How far a test's search has gone.
#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// It was made on the first failures, and is made again on all of them.
    Early,
    Final,
}

/// `fails_under_load` says whether a test has one of some failures by itself, on a busy machine.
pub(super) async fn find_partners(handle: Handle, fails_under_load: impl AsyncFn(&Subject, &[FailureCount]) -> bool) {
    let (mut stages, mut races, mut fruitless) = (HashMap::new(), Vec::new(), 0);
    while handle.job.runs_natively() {
        let (test, stage) = handle.until(|view| next_search(view, &stages, meeting::is_over(&handle))).await;
        if fruitless >= MOST_FRUITLESS || races.len() >= MOST_CONFIRMED {
            return handle.tell(JobEvent::Note(LIMIT_NOTE.into()));
        }
        let subject = Subject::new(&handle, test);
        let failures =
            handle.view().overlaps.failures.get(&test).map(FailureLog::most_common_first).unwrap_or_default();
        let is_explained = follows_earlier_tests(&subject).await || fails_under_load(&subject, &failures).await;
        let found = if is_explained { None } else { search(&subject, &races, stage).await };
        let is_done = is_explained || found.is_some();
        fruitless += u32::from(!is_done && stage == Stage::Final);
        stages.insert(test, if is_done { Stage::Final } else { stage });
        if let Some(race) = found {
            races.push((test, race.partners[0]));
            subject.report(Observation::Race(race.into()));
        }
    }
}

/// The test with the most failures among those whose search is due.
fn next_search(view: &View, stages: &HashMap<TestIx, Stage>, have_pairs_met: bool) -> Option<(TestIx, Stage)> {
    view.setup?;
    let (job, are_all_in) = (view.job, have_pairs_met && !view.native.is_pending(view.job));
    let stage_of = |&test: &TestIx| {
        let (found, concurrent) = (view.findings.of(test), view.overlaps.of(test));
        let is_given = job.given_overlaps.contains_key(&test);
        let is_judged = job.is_target(test) && !view.only_watches(test) && !view.ledger[test].is_set_aside;
        let is_explained = matches!(found.conclusion, Some(Conclusion::OrderDependent(_) | Conclusion::Broken));
        let own = view.ledger[test].counts().everywhere();
        // A command that repeats its tests draws more seeds in each run, so it fails more often for that alone.
        let is_explained =
            is_explained || (own.failed > 0 && found.triggers.iter().any(|known| known.provocation.is_seed()));
        match stages.get(&test) {
            _ if !is_judged
                || job.is_known_flake(test)
                || is_explained
                || found.is_open()
                || !is_worse_at_once(own, concurrent) =>
            {
                None
            }
            None | Some(Stage::Early) if are_all_in && !view.needs_rounds(test) => Some((test, Stage::Final)),
            None if own.failed == 0 && (is_given || concurrent.failed >= TELLING_FAILURES) => {
                Some((test, Stage::Early))
            }
            _ => None,
        }
    };
    let due = job.given_overlaps.keys().chain(view.overlaps.failures.keys()).filter_map(stage_of);
    due.min_by_key(|&(test, _)| std::cmp::Reverse(view.overlaps.of(test).failed))
}

fn is_worse_at_once(serial: Tally, concurrent: Tally) -> bool {
    serial.passed > 0 && LEAST_RISE * serial.share(Side::Fail) <= concurrent.share(Side::Fail)
}

fn failing_runs(subject: &Subject) -> Vec<Rc<Run>> {
    let view = subject.handle.view();
    view.overlaps.kept.iter().filter(|run| run.side_of(subject.test) == Some(Side::Fail)).cloned().collect()
}

/// Runs what came before a failure one test at a time: its own lane, and then all lanes. Says whether that has led to an
/// order which explains it.
async fn follows_earlier_tests(subject: &Subject) -> bool {
    let (handle, test) = (&subject.handle, subject.test);
    let failing = failing_runs(subject);
    let shortest =
        failing.iter().filter_map(|run| Some((run, run.interval_of(test)?))).min_by_key(|(_, own)| own.start);
    let Some((run, own)) = shortest.filter(|_| !handle.suite().has_fixed_order() && handle.job.has_rounds()) else {
        return false;
    };
    let mut earlier: Vec<_> = run.timed().filter(|&(other, at)| other != test && at.start <= own.start).collect();
    earlier.sort_by_key(|(_, interval)| interval.start);
    let steps = |is_wanted: &dyn Fn(Interval) -> bool| -> Vec<Step> {
        earlier.iter().filter(|(_, interval)| is_wanted(*interval)).map(|&(other, _)| Step::Test(other)).collect()
    };
    let mut contexts = vec![steps(&|interval| interval.lane == own.lane), steps(&|_| true)];
    contexts.dedup();
    for steps in contexts.iter().filter(|steps| !steps.is_empty()) {
        let (_, order) = context::arrange(handle.suite(), &[], steps, test);
        let spec = imitation(handle, Order::Listed(order), Load::Suite);
        if subject.side_in(&*handle.run(spec).await) == Some(Side::Fail) {
            handle.after_the_others().await;
            let is_od = |view: &View| matches!(view.findings.of(test).conclusion, Some(Conclusion::OrderDependent(_)));
            return handle.until(|view| (!view.findings.of(test).is_open()).then(|| is_od(view))).await;
        }
    }
    false
}

/// `races` has the job's earlier findings, as a test and its partner.
async fn search(subject: &Subject, races: &[(TestIx, TestIx)], stage: Stage) -> Option<ConfirmedRace> {
    let (test, pairs) = (subject.test, Pairs::new(subject));
    let (mut unexplained, mut proofs) = (failing_runs(subject), Vec::<Proof>::new());
    while proofs.len() < MOST_PARTNERS && (proofs.is_empty() || !unexplained.is_empty()) {
        let suspects = Suspects::rank(&subject.handle.view(), test, &unexplained, races, proofs.is_empty());
        let most_attempts = if stage == Stage::Final && proofs.is_empty() { ATTEMPTS.1 } else { ATTEMPTS.0 };
        let Some(proof) = pairs.search(suspects, ATTEMPTS.0..most_attempts).await else { break };
        unexplained.retain(|run| !suspects::overlap(run, test, proof.partner));
        proofs.push(proof);
    }
    let partners = proofs.iter().map(|proof| proof.partner).collect();
    let proof = proofs.into_iter().next()?;
    let (failing, traced) = (pairs.reproduce(&proof).await, pairs.trace(proof.partner).await);
    let seen = failing_runs(subject).into_iter().find(|run| suspects::overlap(run, test, proof.partner));
    Some(ConfirmedRace {
        partners,
        comparison: proof.comparison,
        failure: proof.example.failure_of(test).cloned(),
        failing,
        shared: traced.shared.clone(),
        advice: traced.advice.clone(),
        example: seen.unwrap_or(proof.example),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::experiments::toolkit::{
        fake::{FakeSuite, Turn},
        imitation::native,
    };
    use flakesift_core::{
        order::Draw,
        policy::Policy,
        run::{Launch, NativeResult, Purpose},
        suite::Abilities,
    };

    fn runs_beside(turn: &Turn, other: u32) -> bool {
        let is_there = |order: &Order| !matches!(order, Order::Listed(tests) if !tests.contains(&TestIx(other)));
        turn.test == 0 && turn.spec.launch == Launch::Native && is_there(&turn.spec.order)
    }

    /// Every test of a native run has a lane of its own.
    fn partners(fails: fn(&Turn) -> bool) -> Option<Vec<TestIx>> {
        let abilities = Abilities { runs_natively: true, ..Abilities::default() };
        let mut suite = FakeSuite::with(6, abilities, Policy::default(), fails);
        suite.adjust = |spec, result| {
            let intervals = (0..result.reached).map(|lane| Some(Interval { start: 0, end: 100, lane })).collect();
            result.native = (spec.launch == Launch::Native).then(|| NativeResult { intervals, ..Default::default() });
        };
        suite.run(0, async |subject| {
            let whole = Order::whole(Draw::ORIGINAL, subject.suite());
            subject.handle.run(native(&subject.handle, Purpose::Native { number: 0 }, whole)).await;
            Some(search(&subject, &[], Stage::Final).await?.partners)
        })
    }

    #[test]
    fn only_the_test_that_matters_is_named() {
        assert_eq!(partners(|turn| runs_beside(turn, 4)), Some(vec![TestIx(4)]));
    }

    #[test]
    fn a_test_that_fails_without_any_other_has_no_partner() {
        assert_eq!(partners(|turn| runs_beside(turn, 0)), None);
    }

    #[test]
    fn a_test_that_it_fails_after_is_no_partner() {
        assert_eq!(partners(|turn| runs_beside(turn, 4) || turn.before.contains(&4)), None);
    }
}
