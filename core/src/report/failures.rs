//! A test's distinct failures, and how often each was seen.

use serde::{Deserialize, Serialize};

use crate::{
    locators::failure::{LocatorError, recognise},
    outcome::Failure,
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
    pub fn new(Failure { error_type, message }: Failure, count: u32) -> Self {
        let found = recognise(&error_type, &message);
        let (locator, locator_error) =
            (found.and_then(|found| found.locator).map(str::to_owned), found.map(|found| found.error));
        Self { error_type, message, count, locator, locator_error }
    }
}

/// Counts a test's distinct failures, up to a number that keeps it small.
#[derive(Clone, Debug, Default)]
pub(crate) struct FailureLog(Vec<FailureCount>);

impl FailureLog {
    const MAX_DISTINCT: usize = 8;

    /// Says whether the failure is now kept, and was not before.
    pub(crate) fn record(&mut self, failure: &Failure) -> bool {
        let kept = self.0.len();
        let same = |known: &FailureCount| known.error_type == failure.error_type && known.message == failure.message;
        if let Some(known) = self.0.iter_mut().find(|known| same(known)) {
            known.count = known.count.saturating_add(1);
        } else if self.0.len() < Self::MAX_DISTINCT {
            self.0.push(FailureCount::new(failure.clone(), 1));
        }
        self.0.len() > kept
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn most_common_first(&self) -> Vec<FailureCount> {
        let mut failures = self.0.clone();
        failures.sort_by_key(|failure| std::cmp::Reverse(failure.count));
        failures
    }
}
