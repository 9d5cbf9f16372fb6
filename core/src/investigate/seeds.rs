//! Replays the seeds of a failure that no order explains, for its cause and a command that reproduces it.

use super::{
    compare::{Arms, compare},
    context::{self, Step},
    reproduce::{Attempts, Reproduction, attempt, plain},
    subject::Subject,
};
use crate::{evidence::Comparison, outcome::Side, random::Seeds, report::Cause, run::Launch};

pub(crate) async fn explain(subject: &Subject) -> (Option<Cause>, Reproduction) {
    let failures = subject.lab.state().ledger.sightings(subject.test, Side::Fail);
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
    if replayed.outcomes.failed > 0 {
        for cause in [Cause::HashSeed, Cause::RandomSeed] {
            if compare(subject, Side::Fail, &Holding { subject, steps: context, seeds, cause }).await.is_none() {
                continue;
            }
            let command = if cause == Cause::HashSeed { plain(subject, context, held(3)).await } else { None };
            return match command.filter(|found| found.outcomes.passed == 0) {
                Some(found) => (Some(cause), found),
                None => (Some(cause), attempt(subject, context, Launch::Fresh, held(3)).await),
            };
        }
    }
    let fails_alone =
        subject.control_outcomes().failed > 0 || (replayed.outcomes.failed > 0 && *context == subject.control);
    let command =
        if fails_alone { plain(subject, &subject.control, Attempts::until_seen(Side::Fail)).await } else { None };
    (None, command.unwrap_or(replayed))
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
struct Holding<'a> {
    subject: &'a Subject,
    steps: &'a [Step],
    seeds: Seeds,
    cause: Cause,
}

impl Arms for Holding<'_> {
    async fn treatment(&self, fresh: Seeds) -> Option<Side> {
        let seeds = match self.cause {
            Cause::HashSeed => Seeds { hash: self.seeds.hash, ..fresh },
            _ => Seeds { generator: self.seeds.generator, ..fresh },
        };
        self.subject.side_of(self.subject.spec(self.steps, seeds)).await
    }

    async fn control(&self, fresh: Seeds) -> Option<Side> {
        self.subject.side_of(self.subject.spec(self.steps, fresh)).await
    }

    fn descriptions(&self) -> (String, String) {
        let held = match self.cause {
            Cause::HashSeed => format!("with hash seed {}", self.seeds.hash),
            _ => format!("with random seed {}", self.seeds.generator),
        };
        (held, "with fresh seeds".into())
    }

    /// A seed that is the cause gives the failure every time.
    fn refuted(&self, so_far: &Comparison) -> bool {
        so_far.treatment.passed > 0
    }
}
