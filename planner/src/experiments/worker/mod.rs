//! Do the test's failures follow the worker, and not the test?
//!
//! A conclusion comes out only if runs that were placed for the purpose, or the rounds, show it by Fisher's exact test.

use std::{collections::BTreeMap, rc::Rc};

use flakesift_core::{
    comparison::exact_p_value,
    outcome::{Side, Tally},
    report::{Cause, OrderEffect, counted},
    run::RunSpec,
};
use futures::future::join_all;

use crate::{
    evidence::run::Origin,
    experiments::toolkit::{
        conclusion::{Conclusion, Reproduction, Unexplained, WorkerCause},
        context::{self, Step},
        subject::Subject,
    },
    runtime::Placement,
};

/// The chance of blaming a worker that makes no difference.
const SIGNIFICANCE: f64 = 0.001;
/// Runs on the suspected workers, and on others. Any outcome against the suspicion ends it, usually the first.
const WAVES: [(u32, u32); 3] = [(1, 0), (1, 2), (5, 5)];
const REPRODUCTION_ATTEMPTS: u32 = 3;

pub(crate) async fn after_shortest_failure(subject: &Subject) -> Option<Conclusion> {
    let shortest = subject.handle.view().ledger.occurrences(subject.test, Side::Fail).into_iter().next();
    by_experiment(subject, &shortest.map(|failure| context::before(&failure, subject.suite())).unwrap_or_default())
        .await
}

/// Runs the test after `steps` on the workers that it has failed on, and on the others.
pub(crate) async fn by_experiment(subject: &Subject, steps: &[Step]) -> Option<Conclusion> {
    let (suspects, passes) = {
        let ledger = &subject.handle.view().ledger;
        (ledger[subject.test].failed_on()?.to_vec(), ledger.occurrences(subject.test, Side::Pass))
    };
    let workers = names(suspects.iter());
    let mut others: Vec<Rc<Origin>> = passes.iter().map(|pass| pass.run.origin.clone()).collect();
    others.retain(|origin| !workers.contains(&origin.worker));
    if others.is_empty() {
        return None;
    }
    let sides = [(Placement::On(workers.clone()), Side::Fail), (Placement::Off(workers.clone()), Side::Pass)];
    let mut tallies = [Tally::default(); 2];
    let spec = subject.spec(steps, subject.fresh_seeds());
    for wave in WAVES {
        for ((times, (placement, expected)), tally) in [wave.0, wave.1].into_iter().zip(&sides).zip(&mut tallies) {
            *tally = *tally + placed(subject, steps, placement, times).await;
            if tally.count(expected.opposite()) > 0 || tally.total() < times {
                return None;
            }
        }
    }
    let [there, elsewhere] = tallies;
    let p_value = Some(exact_p_value(there, elsewhere)).filter(|p_value| *p_value <= SIGNIFICANCE)?;
    let environment = suspects.first().map(|first| first.environment.clone()).filter(|shared| {
        suspects.iter().all(|origin| origin.environment == *shared)
            && others.iter().all(|origin| origin.environment != *shared)
    });
    note(subject, &workers.join(", "), there, elsewhere, p_value);
    Some(conclusion(WorkerCause { workers, environment, is_exclusive: true }, spec, there))
}

/// Compares each environment, and then each worker, with the rest. Only rounds are spread without regard to outcomes.
pub(crate) async fn in_rounds(subject: &Subject) -> Option<Conclusion> {
    let seen: Vec<_> = subject.handle.view().ledger.in_rounds(subject.test).collect();
    let all: Tally = seen.iter().map(|(_, side)| *side).collect();
    let groups = |key: fn(&Origin) -> &String| {
        let mut groups: BTreeMap<&String, Tally> = BTreeMap::new();
        seen.iter().for_each(|(occurrence, side)| groups.entry(key(&occurrence.run.origin)).or_default().record(*side));
        groups
    };
    let (environments, workers) = (groups(|origin| &origin.environment), groups(|origin| &origin.worker));
    let needed = SIGNIFICANCE / (environments.len() + workers.len()) as f64;
    let stands_out = |(name, there): (&&String, &Tally)| {
        let elsewhere = Tally { passed: all.passed - there.passed, failed: all.failed - there.failed };
        let p_value = exact_p_value(*there, elsewhere);
        (p_value <= needed).then(|| {
            note(subject, name, *there, elsewhere, p_value);
            (*name).clone()
        })
    };
    let environment = environments.iter().find_map(stands_out);
    let failures = || seen.iter().filter(|(_, side)| *side == Side::Fail).map(|(occurrence, _)| occurrence);
    let workers = match &environment {
        Some(shared) => names(failures().map(|seen| &seen.run.origin).filter(|origin| origin.environment == *shared)),
        None => workers.iter().filter_map(stands_out).collect(),
    };
    let failure =
        failures().filter(|seen| workers.contains(&seen.run.origin.worker)).min_by_key(|seen| seen.position)?;
    let steps = context::before(failure, subject.suite());
    let outcomes = placed(subject, &steps, &Placement::On(workers.clone()), REPRODUCTION_ATTEMPTS).await;
    let spec = subject.spec(&steps, failure.run.spec.seeds);
    Some(conclusion(WorkerCause { workers, environment, is_exclusive: false }, spec, outcomes))
}

/// A run that could not be placed as it asked, because a worker has gone, does not count.
async fn placed(subject: &Subject, steps: &[Step], placement: &Placement, times: u32) -> Tally {
    let run = |_| subject.handle.run_placed(subject.spec(steps, subject.fresh_seeds()), placement.clone());
    let runs = join_all((0..times).map(run)).await;
    runs.iter().filter(|run| placement.allows(&run.origin.worker)).filter_map(|run| subject.side_in(run)).collect()
}

fn names<'a>(origins: impl Iterator<Item = &'a Rc<Origin>>) -> Vec<String> {
    let mut names: Vec<String> = origins.map(|origin| origin.worker.clone()).collect();
    names.sort();
    names.dedup();
    names
}

fn note(subject: &Subject, place: &str, there: Tally, elsewhere: Tally, p_value: f64) {
    subject.note(format!(
        "It failed {} of {} on {place}, and {} of {} elsewhere (Fisher's exact test, p = {p_value:.0e}).",
        there.failed,
        counted(there.total(), "run"),
        elsewhere.failed,
        elsewhere.total(),
    ));
}

fn conclusion(blame: WorkerCause, spec: RunSpec, outcomes: Tally) -> Conclusion {
    Conclusion::NotOrderDependent(Box::new(Unexplained {
        order_effect: OrderEffect::Inconclusive,
        reproduced: true,
        cause: Some(Cause::Infrastructure),
        failing: Reproduction { spec, command: None, outcomes },
        blame: Some(blame),
    }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::experiments::toolkit::fake::{FakeSuite, Turn};
    use flakesift_core::outcome::Mode;

    fn blamed(fails: fn(&Turn) -> bool) -> Option<Vec<String>> {
        let mut suite = FakeSuite::new(1, fails);
        suite.round("b", &[0]);
        let Conclusion::NotOrderDependent(found) =
            suite.run(0, async |subject| after_shortest_failure(&subject).await)?
        else {
            return None;
        };
        Some(found.blame?.workers)
    }

    #[test]
    fn a_worker_is_blamed_only_if_the_test_keeps_failing_there() {
        assert_eq!(blamed(|turn| turn.worker == "b"), Some(vec!["b".into()]));
        assert_eq!(blamed(|turn| turn.spec.mode == Mode::Shuffled), None);
    }
}
