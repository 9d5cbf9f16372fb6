//! A finding, and the runs in which it is known to fail.

use std::time::Duration;

use flakesift_coordinator::replay::Replay;
use flakesift_core::{
    outcome::{Failure, Mode, Tally},
    overlap::{Arrangement, Pairing},
    provocation::Provocation,
    random::Seeds,
    report::{Cause, FailureCount, Kind, Reproduce, Sensitivity, TestReport, Verdict, counted},
    run::{Isolation, Launch, Variation},
    signature::Signature,
};

use crate::session::replaying::NamedRun;

/// As a job gives a pair of tests that race.
const REPEATS_OF_A_PAIR: u32 = 8;

#[derive(Clone)]
pub struct Flake {
    pub id: String,
    /// Nothing if only imported reports show it.
    pub report: Option<TestReport>,
    pub failures: Vec<FailureCount>,
    /// Each must be shown to be gone, by the first of its runs that still fails without the edit.
    pub causes: Vec<Vec<FailingRun>>,
}

#[derive(Clone)]
pub struct FailingRun {
    /// It fits after "It fails".
    pub description: String,
    pub run: NamedRun,
    /// For a run of the whole suite, whose order is left to be filled in.
    pub mode: Option<Mode>,
    /// Others get new seeds each time.
    pub held: Option<Seeds>,
    pub found: Tally,
    /// For a seed or for timing, since an edit can move the failure to another.
    pub moving: Option<Sensitivity>,
}

impl FailingRun {
    pub fn of(description: &str, order: Vec<String>, found: Tally) -> Self {
        let (load, launch, isolation) = (Some(Vec::new()), Launch::Fresh, Isolation::default());
        let run =
            NamedRun { order, load, launch, variation: None, isolation, is_whole: false, test_timeout: Duration::ZERO };
        Self { description: description.into(), run, mode: None, held: None, found, moving: None }
    }

    pub fn of_the_suite(mode: Mode, found: Tally) -> Self {
        let description = match mode {
            Mode::Native => "under the project's own command",
            Mode::Shuffled => "in shuffled orders",
            _ => "in the original order",
        };
        Self { mode: Some(mode), ..Self::of(description, Vec::new(), found) }
    }
}

fn tally_of(Reproduce { attempts, failures, .. }: &Reproduce) -> Tally {
    Tally { passed: attempts.saturating_sub(*failures), failed: *failures }
}

fn under(condition: &Sensitivity, id: &str, replay: Option<Replay>) -> FailingRun {
    let mut own = FailingRun::of(&condition.description, vec![id.to_owned()], condition.with);
    let provocation = Provocation::ALL.into_iter().find(|own| own.name() == condition.condition);
    let typed_seed = condition.reproduce.command.split(' ').find_map(|word| word.strip_prefix("PYTHONHASHSEED="));
    let mut seeds = typed_seed.and_then(|seed| Some(Seeds { hash: seed.parse().ok()?, generator: 0 }));
    own.run.variation = provocation.filter(|own| own.can_be_typed()).map(Variation::Provoked);
    if let Some(replay) = replay {
        (own.run, seeds) = ((&replay).into(), Some(Seeds { hash: replay.hash_seed, generator: replay.generator_seed }));
    }
    own.held = seeds.filter(|_| provocation.is_some_and(Provocation::is_seed));
    own.moving = (own.held.is_some() || condition.cause == Cause::Timing).then(|| condition.clone());
    own
}

impl Flake {
    /// `read` gives the replay file of a command, if it has one.
    pub fn of(test: TestReport, read: impl Fn(&Reproduce) -> Option<Replay>) -> Self {
        let after = |before: &[String]| [before, std::slice::from_ref(&test.id)].concat();
        let reproduced = |mut own: FailingRun| {
            own.found = test.reproduce.as_ref().map_or(own.found, tally_of);
            own.run = test.reproduce.as_ref().and_then(&read).map_or(own.run, |replay| (&replay).into());
            own
        };
        let explaining = test.conditions.iter().filter(|own| !test.has_failed() || Some(own.cause) == test.cause);
        let explaining = Vec::from_iter(explaining.map(|own| vec![under(own, &test.id, read(&own.reproduce))]));
        let causes = match (test.verdict, test.kind, test.blamed_tests()) {
            (Verdict::Od, Some(Kind::Victim), culprit) => {
                let description = match culprit.len() {
                    0 => "in its failing order".into(),
                    1..=3 => format!("after {}", culprit.join(", then ")),
                    tests => format!("after {}", counted(tests, "other test")),
                };
                vec![vec![reproduced(FailingRun::of(&description, after(culprit), Tally::default()))]]
            }
            (Verdict::Od, ..) => vec![vec![reproduced(FailingRun::of("alone", after(&[]), Tally::default()))]],
            (.., [partner, ..]) if test.cause == Some(Cause::Concurrency) => {
                let mut own =
                    FailingRun::of(&format!("beside {partner}"), after(&test.partners[..1]), Tally::default());
                let together = Arrangement::Together(Pairing::typed(REPEATS_OF_A_PAIR));
                (own.run.launch, own.run.variation) = (Launch::Native, Some(Variation::Arranged(together)));
                vec![vec![reproduced(own)]]
            }
            _ if !explaining.is_empty() => explaining,
            _ => {
                // Runs of it alone are the cheapest, and most such tests fail there as often as anywhere.
                let ours = test.outcomes.original + test.outcomes.shuffled + test.outcomes.isolated;
                let alone = FailingRun::of("alone", after(&[]), ours);
                let replayed = test.reproduce.iter().filter(|own| own.replay_file.is_some());
                let replayed = replayed.map(|_| reproduced(FailingRun::of("in its failing order", after(&[]), ours)));
                let modes = [Mode::Original, Mode::Shuffled, Mode::Native];
                let whole = modes.map(|mode| FailingRun::of_the_suite(mode, test.outcomes.of(mode)));
                vec![[alone].into_iter().chain(replayed).chain(whole).filter(|own| own.found.failed > 0).collect()]
            }
        };
        let provoked = test.conditions.iter().filter_map(|own| own.failure.clone());
        let failures = test.failures.iter().cloned().chain(provoked).collect();
        Self { id: test.id.clone(), failures, causes, report: Some(test) }
    }

    /// The test, and those that bring its failure about.
    pub fn tests(&self) -> Vec<&str> {
        let culprits = self.report.iter().filter(|report| report.kind != Some(Kind::Brittle));
        let culprits = culprits.flat_map(TestReport::blamed_tests).filter(|id| !self.is_import(id));
        [&self.id].into_iter().chain(culprits).map(String::as_str).collect()
    }

    fn is_import(&self, name: &String) -> bool {
        self.report.as_ref().is_some_and(|report| report.imports.contains(name))
    }

    /// A copy of the project may fail for a reason of its own, which shows nothing of the flake.
    pub fn is_its_failure(&self, failure: &Failure) -> bool {
        let own = Signature::of(failure);
        let is_like = |known: Signature| {
            own.matches(&known)
                || own.resembles(&known)
                || own.error_type == known.error_type && known.error_type.contains("Assert")
        };
        self.failures.is_empty() || self.failures.iter().map(Signature::of_counted).any(is_like)
    }
}
