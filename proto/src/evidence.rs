//! The parts of a test's report that say how and why it fails.

use flakesift_core::{
    outcome::Tally,
    report::{Arm, Change, FailureCount, Leak, Reproduce, Sensitivity, StateChangeKind, StateKind},
};

use crate::{
    report::{meaning, word},
    v1,
};

impl From<Arm> for v1::Arm {
    fn from(Arm { description, outcomes: Tally { passed, failed } }: Arm) -> Self {
        Self { description, passed, failed }
    }
}

impl From<v1::Arm> for Arm {
    fn from(v1::Arm { description, passed, failed }: v1::Arm) -> Self {
        Self { description, outcomes: Tally { passed, failed } }
    }
}

impl From<FailureCount> for v1::FailureCount {
    fn from(FailureCount { error_type, message, count, locator, locator_error }: FailureCount) -> Self {
        Self { r#type: error_type, message, count, locator, locator_error: locator_error.map(word) }
    }
}

impl From<v1::FailureCount> for FailureCount {
    fn from(v1::FailureCount { r#type, message, count, locator, locator_error }: v1::FailureCount) -> Self {
        Self { error_type: r#type, message, count, locator, locator_error: locator_error.and_then(meaning) }
    }
}

impl From<Reproduce> for v1::Reproduce {
    fn from(Reproduce { command, attempts, failures, passing_command, replay_file }: Reproduce) -> Self {
        Self { command, attempts, failures, passing_command, replay_file }
    }
}

impl From<v1::Reproduce> for Reproduce {
    fn from(v1::Reproduce { command, attempts, failures, passing_command, replay_file }: v1::Reproduce) -> Self {
        Self { command, attempts, failures, passing_command, replay_file }
    }
}

impl From<Sensitivity> for v1::Sensitivity {
    fn from(own: Sensitivity) -> Self {
        let Sensitivity { cause, condition, description, with, without, failure, reproduce, .. } = own;
        Self {
            delay_millis: own.delay_millis,
            line: own.line,
            in_history: own.in_history,
            earlier_job: own.earlier_job,
            cause: word(cause),
            condition,
            with: Some(Arm { description, outcomes: with }.into()),
            without: Some(Arm { description: String::new(), outcomes: without }.into()),
            failure: failure.map(Into::into),
            reproduce: Some(reproduce.into()),
        }
    }
}

impl v1::Sensitivity {
    /// Nothing for a cause that a later release added.
    pub(crate) fn if_known(self) -> Option<Sensitivity> {
        let [with, without] = [self.with, self.without].map(|arm| Arm::from(arm.unwrap_or_default()));
        Some(Sensitivity {
            cause: meaning(self.cause)?,
            condition: self.condition,
            description: with.description,
            with: with.outcomes,
            without: without.outcomes,
            failure: self.failure.map(Into::into),
            reproduce: self.reproduce.unwrap_or_default().into(),
            delay_millis: self.delay_millis,
            line: self.line,
            in_history: self.in_history,
            earlier_job: self.earlier_job,
        })
    }
}

impl From<Change> for v1::StateChange {
    fn from(Change { kind, name, how, owner, shape }: Change) -> Self {
        Self { kind: word(kind), name, how: word(how), owner, shape: shape.map(word).unwrap_or_default() }
    }
}

impl From<v1::StateChange> for Change {
    fn from(v1::StateChange { kind, name, how, owner, shape }: v1::StateChange) -> Self {
        Self {
            owner,
            shape: meaning(shape),
            kind: meaning(kind).unwrap_or(StateKind::Other),
            name,
            how: meaning(how).unwrap_or(StateChangeKind::Changed),
        }
    }
}

impl From<Leak> for v1::Leak {
    fn from(Leak { changes, confirmed }: Leak) -> Self {
        Self { changes: changes.into_iter().map(Into::into).collect(), confirmed }
    }
}

impl From<v1::Leak> for Leak {
    fn from(v1::Leak { changes, confirmed }: v1::Leak) -> Self {
        Self { changes: changes.into_iter().map(Into::into).collect(), confirmed }
    }
}
