//! The conditions that a test is shown to react to.

use super::reproduce::Reproduction;
use crate::{
    evidence::Comparison,
    history::signature::Signature,
    outcome::{Failure, Side},
    provocation::{Provocation, Provocations},
    report::{Cause, FailureCount},
};

/// Below this rate, the cause's other conditions are tried for a better command.
const NEARLY_ALWAYS: f64 = 0.9;
/// A network that is gone gives another error than one that is unreliable.
const NETWORK_WORDS: [&str; 8] = ["connect", "timeout", "timed out", "socket", "http", "dns", "resol", "network"];

/// A condition that is shown to make a test fail.
pub(crate) struct Reaction {
    pub provocation: Provocation,
    pub description: String,
    pub comparison: Comparison,
    pub failure: Option<Failure>,
    pub failing: Reproduction,
}

impl Reaction {
    pub fn cause(&self) -> Cause {
        self.provocation.cause()
    }

    fn rate(&self) -> f64 {
        self.comparison.treatment.share(Side::Fail)
    }

    /// Whether it is the failure that the test has by itself.
    pub fn resembles(&self, own: &[FailureCount]) -> bool {
        let is_of_network = |own: &FailureCount| {
            let text = format!("{} {}", own.error_type, own.message).to_lowercase();
            self.cause() == Cause::Network && NETWORK_WORDS.iter().any(|word| text.contains(word))
        };
        let provoked = self.failure.as_ref().map(Signature::of).filter(|_| self.cause() != Cause::Nio);
        provoked.is_some_and(|provoked| {
            own.iter().any(|own| provoked.resembles(&Signature::of_counted(own)) || is_of_network(own))
        })
    }
}

/// What provoking one test has shown.
#[derive(Default)]
pub(crate) struct Reactions {
    /// The strongest of each cause.
    pub shown: Vec<Reaction>,
    pub ruled_out: Vec<Cause>,
    /// For each hunt in which it failed.
    pub stray: Vec<Provocation>,
    /// Once for each check.
    pub(super) checked: Vec<Provocation>,
    /// It has passed under these.
    pub(super) survived: Provocations,
}

impl Reactions {
    pub(super) fn add(&mut self, reaction: Reaction) {
        self.shown.retain(|known| known.cause() != reaction.cause() || known.rate() > reaction.rate());
        if !self.has(reaction.cause()) {
            self.shown.push(reaction);
        }
    }

    pub(super) fn rule_out(&mut self, cause: Cause) {
        if !self.ruled_out.contains(&cause) {
            self.ruled_out.push(cause);
        }
    }

    pub(super) fn has(&self, cause: Cause) -> bool {
        self.shown.iter().any(|known| known.cause() == cause)
    }

    /// Whether another condition of the cause could add nothing.
    pub(super) fn is_sure_of(&self, cause: Cause) -> bool {
        self.shown.iter().any(|known| known.cause() == cause && known.rate() >= NEARLY_ALWAYS)
    }
}
