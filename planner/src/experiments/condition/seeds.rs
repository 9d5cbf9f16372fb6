//! Replays the seeds of a failure that no order explains, for its cause and a command that reproduces it.

use std::cell::Cell;

use flakesift_core::{
    comparison::Comparison, outcome::Side, provocation::Provocation, random::Seeds, report::Cause, run::Launch,
};

use crate::experiments::toolkit::{
    compare::{Arms, compare},
    conclusion::{Reproduction, Trigger},
    context::{self, Step},
    findings::Observation,
    reproduce::{Attempts, attempt, plain},
    subject::Subject,
};

pub(crate) async fn explain(subject: &Subject) -> (Option<Cause>, Reproduction) {
    let failures = subject.handle.view().ledger.occurrences(subject.test, Side::Fail);
    let (steps, seeds) = match failures.first() {
        Some(failure) => (context::before(failure, subject.suite()), failure.run.spec.seeds),
        None => (subject.control.clone(), subject.fresh_seeds()),
    };
    if subject.suite().abilities().unseeded {
        return (None, by_chance(subject, &steps).await);
    }
    let held = |times| Attempts { held: Some(seeds), ..Attempts::exactly(Side::Fail, times) };

    // The hash seed has the same effect anywhere. What a generator gives depends on what was drawn from it before.
    let mut replayed = attempt(subject, &subject.control, Launch::Fresh, held(1)).await;
    let mut context = &subject.control;
    if replayed.outcomes.failed == 0 && steps != subject.control {
        context = &steps;
        replayed = attempt(subject, context, Launch::Fresh, held(1)).await;
    }
    for provocation in [Provocation::HashSeed, Provocation::RandomSeed] {
        let holding = FixedSeed { subject, steps: context, seeds, provocation, has_passed: Cell::new(false) };
        let shown = if replayed.outcomes.failed > 0 { compare(subject, Side::Fail, &holding).await } else { None };
        let Some(comparison) = shown else {
            if replayed.outcomes.passed > 0 || holding.has_passed.get() {
                subject.report(Observation::RuledOut(provocation.cause()));
            }
            continue;
        };
        let command = if provocation == Provocation::HashSeed { plain(subject, context, held(3)).await } else { None };
        let failing = match command.filter(|found| found.outcomes.passed == 0) {
            Some(found) => found,
            None => attempt(subject, context, Launch::Fresh, held(3)).await,
        };
        let description = holding.descriptions().0;
        let trigger = Trigger {
            provocation,
            description,
            comparison,
            failure: None,
            failing: failing.clone(),
            delay: None,
            in_history: false,
        };
        subject.report(Observation::Trigger(trigger.into()));
        return (Some(provocation.cause()), failing);
    }
    let fails_alone =
        subject.control_outcomes().failed > 0 || (replayed.outcomes.failed > 0 && *context == subject.control);
    let command =
        if fails_alone { plain(subject, &subject.control, Attempts::until_seen(Side::Fail)).await } else { None };
    (None, command.filter(|found| found.outcomes.failed > 0 || replayed.outcomes.failed == 0).unwrap_or(replayed))
}

/// With no seed to hold, a command can only be tried until it fails: the test alone, or else where it did fail.
async fn by_chance(subject: &Subject, steps: &[Step]) -> Reproduction {
    let try_in = async |steps: &[Step], attempts| match plain(subject, steps, attempts).await {
        Some(found) => found,
        None => attempt(subject, steps, Launch::Fresh, attempts).await,
    };
    // Many attempts are worth it only where they are short, and the test has failed often enough to do so again.
    let few = Attempts { at_least: 1, at_most: 3, ..Attempts::until_seen(Side::Fail) };
    let is_promising = subject.seen().failed > 1 && !subject.suite().has_fixed_order();
    let alone = try_in(&subject.control, if is_promising { Attempts::until_seen(Side::Fail) } else { few }).await;
    if alone.outcomes.failed > 0 || steps == subject.control { alone } else { try_in(steps, few).await }
}

/// One of the failure's seeds against fresh ones.
struct FixedSeed<'a> {
    subject: &'a Subject,
    steps: &'a [Step],
    seeds: Seeds,
    provocation: Provocation,
    has_passed: Cell<bool>,
}

/// `fresh`, but for the seed of `held` that the provocation is about.
pub(super) fn holding(provocation: Provocation, held: Seeds, fresh: Seeds) -> Seeds {
    match provocation {
        Provocation::HashSeed | Provocation::Unordered => Seeds { hash: held.hash, ..fresh },
        Provocation::RandomSeed => Seeds { generator: held.generator, ..fresh },
        _ => fresh,
    }
}

/// Of the two sides of a comparison.
pub(super) fn descriptions(provocation: Provocation, held: Seeds) -> (String, String) {
    match provocation {
        Provocation::HashSeed => (format!("with hash seed {}", held.hash), "with fresh seeds".into()),
        Provocation::RandomSeed => (format!("with random seed {}", held.generator), "with fresh seeds".into()),
        _ if provocation.is_date() => (provocation.description().into(), "on an ordinary day".into()),
        _ => (provocation.description().into(), "unprovoked".into()),
    }
}

impl Arms for FixedSeed<'_> {
    async fn treatment(&self, fresh: Seeds) -> Option<Side> {
        let seeds = holding(self.provocation, self.seeds, fresh);
        let side = self.subject.side_of(self.subject.spec(self.steps, seeds)).await;
        self.has_passed.set(self.has_passed.get() || side == Some(Side::Pass));
        side
    }

    async fn control(&self, fresh: Seeds) -> Option<Side> {
        self.subject.side_of(self.subject.spec(self.steps, fresh)).await
    }

    fn descriptions(&self) -> (String, String) {
        descriptions(self.provocation, self.seeds)
    }

    /// A seed that is the cause gives the failure every time.
    fn refuted(&self, so_far: &Comparison) -> bool {
        so_far.treatment.passed > 0
    }
}
