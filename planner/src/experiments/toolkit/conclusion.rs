//! The values that experiments conclude with.

use std::rc::Rc;

use flakesift_core::{
    comparison::Comparison,
    delay::Delay,
    outcome::{Failure, Side, Tally},
    provocation::Provocation,
    report::{Cause, FailureCount, Kind, OrderEffect, Reproduce, Resource},
    run::RunSpec,
    signature::Signature,
    suite::{ModuleIx, TestIx},
};

use super::context::Step;
use crate::evidence::{
    ledger::TestLedger,
    run::{Origin, Run},
};

/// How often a command is tried for an outcome that comes only sometimes.
pub(super) const MOST_ATTEMPTS: u32 = 16;

/// What an investigation ends with. A test that ran too seldom has none.
pub(crate) enum Conclusion {
    OrderDependent(Box<OrderDependence>),
    NotOrderDependent(Box<Unexplained>),
    Broken,
}

pub(crate) struct OrderDependence {
    pub kind: Kind,
    pub deterministic: bool,
    /// Empty if no short context was confirmed.
    pub culprit: Vec<TestIx>,
    pub imports: Vec<ModuleIx>,
    pub failing: Reproduction,
    pub passing: Option<Reproduction>,
    /// What the test cannot run without, and the culprit as the steps that follow that.
    pub base: Vec<Step>,
    pub steps: Vec<Step>,
    /// Single runs can tell whether the culprit's effect is there.
    pub is_reliable: bool,
}

/// A test that is flaky, and that no order explains.
pub(crate) struct Unexplained {
    pub order_effect: OrderEffect,
    pub reproduced: bool,
    pub cause: Option<Cause>,
    pub failing: Reproduction,
    pub blame: Option<WorkerCause>,
}

/// Tests that are shown to make another fail by running at the same time.
pub(crate) struct ConfirmedRace {
    /// The other fields are of the first.
    pub partners: Vec<TestIx>,
    pub comparison: Comparison,
    pub failure: Option<Failure>,
    pub failing: Reproduction,
    pub shared: Vec<Resource>,
    /// How the framework keeps two tests apart.
    pub advice: String,
    /// A run in which they overlapped, and the test failed.
    pub example: Rc<Run>,
}

/// Where a test fails.
pub(crate) struct WorkerCause {
    pub workers: Vec<String>,
    /// The fingerprint that they share, if the workers on which it passed have others.
    pub environment: Option<String>,
    /// It has failed nowhere else, so a failure elsewhere needs another explanation.
    pub is_exclusive: bool,
}

impl Conclusion {
    /// Whether later outcomes have shown it to be wrong, or not the whole story.
    pub fn is_outdated(&self, entry: &TestLedger) -> bool {
        match self {
            Self::Broken => entry.counts().everywhere().passed > 0,
            Self::NotOrderDependent(nod) => nod.blame.as_ref().is_some_and(|blame| {
                let is_blamed = |origin: &Rc<Origin>| blame.workers.contains(&origin.worker);
                blame.is_exclusive && !entry.failed_on().is_some_and(|origins| origins.iter().all(is_blamed))
            }),
            Self::OrderDependent(_) => false,
        }
    }
}

/// A way to make a test fail, and how it did when it was tried.
#[derive(Clone)]
pub(crate) struct Reproduction {
    /// A run that had the outcome, if any did.
    pub spec: RunSpec,
    /// The runner's own command. Without one, the run has to be replayed from a file.
    pub command: Option<String>,
    pub outcomes: Tally,
}

impl Reproduction {
    /// `replay` gives the command that repeats a run, and its file.
    pub fn describe(&self, replay: &mut dyn FnMut(&RunSpec) -> (String, String)) -> Reproduce {
        let (command, replay_file) = self.command.is_none().then(|| replay(&self.spec)).unzip();
        let only_sometimes = self.spec.variation.is_some() && self.outcomes.passed > 0;
        let command =
            command.map(|once| if only_sometimes { format!("{once} --repeat {MOST_ATTEMPTS}") } else { once });
        Reproduce {
            command: command.or_else(|| self.command.clone()).unwrap_or_default(),
            replay_file,
            attempts: self.outcomes.total(),
            failures: self.outcomes.failed,
            passing_command: None,
        }
    }
}

/// A command that fails so often is good enough to work with.
const RELIABLE_RATE: f64 = 0.8;
/// A network that is gone gives another error than one that is unreliable.
const NETWORK_WORDS: [&str; 8] = ["connect", "timeout", "timed out", "socket", "http", "dns", "resol", "network"];

/// A condition that is shown to make a test fail.
pub(crate) struct Trigger {
    pub provocation: Provocation,
    pub description: String,
    pub comparison: Comparison,
    pub failure: Option<Failure>,
    pub failing: Reproduction,
    pub delay: Option<Delay>,
    /// The history has the same failure.
    pub in_history: bool,
}

impl Trigger {
    pub fn cause(&self) -> Cause {
        self.provocation.cause()
    }

    pub(super) fn rate(&self) -> f64 {
        self.comparison.treatment.share(Side::Fail)
    }

    /// Of two with one cause, the stronger says more: of a real failure, of the place to look at, or more reliably.
    pub(super) fn strength(&self) -> (bool, bool, f64) {
        (self.in_history, self.delay.is_some() && self.rate() >= RELIABLE_RATE, self.rate())
    }

    /// Whether it is the failure that the test has by itself.
    pub fn resembles(&self, own: &[FailureCount]) -> bool {
        let is_of_network = |own: &FailureCount| {
            let text = format!("{} {}", own.error_type, own.message).to_lowercase();
            self.cause() == Cause::Network && NETWORK_WORDS.iter().any(|word| text.contains(word))
        };
        let provoked = self.failure.as_ref().filter(|_| self.cause() != Cause::Nio);
        provoked.is_some_and(|provoked| is_among(provoked, own) || own.iter().any(is_of_network))
    }
}

/// Whether one of the `known` failures starts as this one does. A report may have lost its type.
pub(crate) fn is_among(failure: &Failure, known: &[FailureCount]) -> bool {
    let own = Signature::of(failure);
    known.iter().map(Signature::of_counted).any(|known| own.resembles(&known) || own.matches(&known))
}

impl From<OrderDependence> for Conclusion {
    fn from(found: OrderDependence) -> Self {
        Self::OrderDependent(found.into())
    }
}
