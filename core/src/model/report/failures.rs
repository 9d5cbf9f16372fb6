//! A test's distinct failures, and how often each was seen.

use serde::{Deserialize, Serialize};

use crate::{
    browser::failure::{LocatorError, recognise},
    outcome::Failure,
    signature::Signature,
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FailureCount {
    #[serde(rename = "type")]
    pub error_type: String,
    pub message: String,
    pub count: u32,
    /// These are set for a locator's failure, as far as its message tells.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub locator: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub locator_error: Option<LocatorError>,
}

impl FailureCount {
    pub fn failure(&self) -> Failure {
        Failure { error_type: self.error_type.clone(), message: self.message.clone() }
    }

    pub fn new(Failure { error_type, message }: Failure, count: u32) -> Self {
        let found = recognise(&error_type, &message);
        let (locator, locator_error) =
            (found.and_then(|found| found.locator).map(str::to_owned), found.map(|found| found.error));
        Self { error_type, message, count, locator, locator_error }
    }
}

/// Counts a test's distinct failures, up to a number that keeps it small. Beyond that, those with one signature count
/// as one, so that a message with a number in it does not crowd out the others.
#[derive(Clone, Debug, Default)]
pub struct FailureLog {
    counts: Vec<FailureCount>,
    /// One for each count, once there have been too many.
    signatures: Vec<Signature>,
}

impl FailureLog {
    const MAX_DISTINCT: usize = 8;

    /// Says whether the failure is now kept, and was not before.
    pub fn record(&mut self, failure: &Failure) -> bool {
        let same = |known: &FailureCount| known.error_type == failure.error_type && known.message == failure.message;
        if let Some(known) = self.counts.iter_mut().find(|known| same(known)) {
            known.count = known.count.saturating_add(1);
            return false;
        }
        if self.signatures.is_empty() {
            if self.counts.len() < Self::MAX_DISTINCT {
                self.counts.push(FailureCount::new(failure.clone(), 1));
                return true;
            }
            for known in std::mem::take(&mut self.counts) {
                self.add_by_signature(Signature::of_counted(&known), known.count, || known);
            }
        }
        self.add_by_signature(Signature::of(failure), 1, || FailureCount::new(failure.clone(), 1))
    }

    fn add_by_signature(&mut self, signature: Signature, count: u32, first: impl FnOnce() -> FailureCount) -> bool {
        let known = self.signatures.iter().position(|known| *known == signature);
        let is_kept = known.is_none() && self.counts.len() < Self::MAX_DISTINCT;
        if let Some(at) = known {
            self.counts[at].count = self.counts[at].count.saturating_add(count);
        } else if is_kept {
            self.counts.push(first());
            self.signatures.push(signature);
        }
        is_kept
    }

    pub fn is_empty(&self) -> bool {
        self.counts.is_empty()
    }

    pub fn most_common_first(&self) -> Vec<FailureCount> {
        let mut failures = self.counts.clone();
        failures.sort_by_key(|failure| std::cmp::Reverse(failure.count));
        failures
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_varying_message_leaves_room_for_a_later_one() {
        let mut log = FailureLog::default();
        for message in (0..40).map(|port| format!("port {port} is taken")).chain(["no such user".into()]) {
            log.record(&Failure { error_type: "Error".into(), message });
        }
        let kept: Vec<_> = log.most_common_first().into_iter().map(|kept| (kept.message, kept.count)).collect();
        assert_eq!(kept, [("port 0 is taken".into(), 40), ("no such user".into(), 1)]);
    }
}
