//! What the experiments of a job have reported so far.

use std::collections::HashMap;

use flakesift_core::{
    provocation::Provocation,
    report::{self, Cause, Leak, Locators},
    suite::TestIx,
};

use super::conclusion::{Conclusion, ConfirmedRace, Trigger};

/// Below this rate, the cause's other conditions are tried for a better command.
const NEARLY_ALWAYS: f64 = 0.9;

/// What those who watch a job are told as it happens.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum JobEvent {
    /// The test has a verdict other than non-flaky.
    Concluded(TestIx),
    /// A search has ended with this context, which is yet to be confirmed.
    Suspected {
        test: TestIx,
        context: String,
    },
    Note(String),
}

/// One thing that an experiment reports of one test.
pub(crate) enum Observation {
    /// An experiment has begun that the test's verdict must wait for.
    Opened,
    Closed,
    /// It replaces an earlier one, which `None` withdraws.
    Conclusion(Option<Conclusion>),
    Comparison(report::Experiment),
    Note(String),
    /// It is kept unless a condition of the same cause is known to say more.
    Trigger(Box<Trigger>),
    /// The cause was varied without an effect.
    RuledOut(Cause),
    /// The test failed once under the condition, which is no proof of anything.
    FailedUnder(Provocation),
    Leak(Option<Leak>),
    Cleaners(Vec<TestIx>),
    Locators(Locators),
    Race(Box<ConfirmedRace>),
    /// It passed once in an order that made it fail in an earlier job.
    PassedKnownOrder,
}

/// The sum of the [`Observation`]s of one test.
#[derive(Default)]
pub(crate) struct TestFindings {
    open_experiments: u32,
    pub conclusion: Option<Conclusion>,
    pub comparisons: Vec<report::Experiment>,
    pub notes: Vec<String>,
    /// The strongest of each cause.
    pub triggers: Vec<Trigger>,
    pub ruled_out: Vec<Cause>,
    pub failed_under: Vec<Provocation>,
    pub leak: Option<Leak>,
    pub cleaners: Vec<TestIx>,
    pub locators: Option<Locators>,
    pub race: Option<Box<ConfirmedRace>>,
    pub passes_of_known_order: u32,
}

impl TestFindings {
    pub fn is_open(&self) -> bool {
        self.open_experiments > 0
    }

    pub fn reacts_to(&self, cause: Cause) -> bool {
        self.triggers.iter().any(|known| known.cause() == cause)
    }

    /// Whether another condition of the cause could add nothing.
    pub fn is_sure_of(&self, cause: Cause) -> bool {
        self.triggers.iter().any(|known| known.cause() == cause && known.rate() >= NEARLY_ALWAYS)
    }
}

/// Experiments add to it through their handle, and the verdicts read it.
#[derive(Default)]
pub(crate) struct Findings {
    pub by_test: HashMap<TestIx, TestFindings>,
    /// By the subject of a suite failure: the test that was suspected of it, and whether that was shown.
    pub suite_suspects: HashMap<String, (TestIx, report::Experiment)>,
    /// These are about the job as a whole.
    pub notes: Vec<String>,
    /// These are notes for a job that ends now.
    pub unfinished: Vec<&'static str>,
    /// Watchers have yet to be told of these.
    pub events: Vec<JobEvent>,
    nothing: TestFindings,
}

impl Findings {
    pub fn of(&self, test: TestIx) -> &TestFindings {
        self.by_test.get(&test).unwrap_or(&self.nothing)
    }

    pub(super) fn add(&mut self, test: TestIx, observation: Observation) {
        let own = self.by_test.entry(test).or_default();
        match observation {
            Observation::Opened => own.open_experiments += 1,
            Observation::Closed => own.open_experiments -= 1,
            Observation::Conclusion(conclusion) => {
                self.events.extend(conclusion.is_some().then_some(JobEvent::Concluded(test)));
                own.conclusion = conclusion;
            }
            Observation::Comparison(comparison) => own.comparisons.push(comparison),
            Observation::Note(note) => own.notes.push(note),
            Observation::Trigger(new) => {
                own.triggers.retain(|known| known.cause() != new.cause() || known.strength() > new.strength());
                let is_strongest = !own.reacts_to(new.cause());
                own.triggers.extend(is_strongest.then_some(*new));
            }
            Observation::RuledOut(cause) => own.ruled_out.extend((!own.ruled_out.contains(&cause)).then_some(cause)),
            Observation::FailedUnder(provocation) => own.failed_under.push(provocation),
            Observation::Leak(leak) => own.leak = leak,
            Observation::Cleaners(cleaners) => own.cleaners = cleaners,
            Observation::Locators(locators) => own.locators = Some(locators),
            Observation::PassedKnownOrder => own.passes_of_known_order += 1,
            Observation::Race(race) => {
                self.events.push(JobEvent::Concluded(test));
                own.race = Some(race);
            }
        }
    }

    /// A note that the job has had already is dropped.
    pub fn tell(&mut self, event: JobEvent) {
        match &event {
            JobEvent::Note(note) if self.notes.contains(note) => return,
            JobEvent::Note(note) => self.notes.push(note.clone()),
            JobEvent::Concluded(_) | JobEvent::Suspected { .. } => {}
        }
        self.events.push(event);
    }
}
