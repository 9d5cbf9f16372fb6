//! The pages that a browser test's locators met in the job's ordinary runs.

use std::collections::BTreeMap;

use flakesift_core::browser::{MOST_FAILING, Snapshot, TestSnapshots};

const MOST_LOCATORS: usize = 8;

/// The snapshots of one test.
#[derive(Clone, Default)]
pub(crate) struct PageSamples {
    /// From a run that passed.
    pub stable: Vec<Snapshot>,
    pub failing: Vec<Snapshot>,
    /// Failures from the history, which has the test flagged.
    pub recalled: Vec<Snapshot>,
    /// How often each locator has failed.
    pub failures: BTreeMap<String, u32>,
}

impl PageSamples {
    fn is_worth_examining(&self) -> bool {
        !(self.failing.is_empty() && self.recalled.is_empty())
    }

    /// Takes the snapshots of one run, and says whether they are the first to show a failure.
    pub(super) fn add(&mut self, new: &TestSnapshots) -> bool {
        let was_worth_examining = self.is_worth_examining();
        let (failing, passing): (Vec<_>, Vec<_>) = new.snapshots.iter().cloned().partition(|one| one.error.is_some());
        if passing.iter().any(Snapshot::has_page) && (self.stable.is_empty() || !new.is_recalled) {
            self.stable = passing;
        }
        match new.is_recalled {
            true if !failing.is_empty() => self.recalled = failing,
            _ => failing.iter().for_each(|snapshot| self.add_failing(snapshot)),
        }
        self.is_worth_examining() && !was_worth_examining
    }

    fn add_failing(&mut self, snapshot: &Snapshot) {
        let is_new = !self.failures.contains_key(&snapshot.locator);
        if is_new && self.failures.len() == MOST_LOCATORS {
            return;
        }
        *self.failures.entry(snapshot.locator.clone()).or_default() += 1;
        if is_new || (snapshot.has_page() && self.failing.len() < MOST_FAILING) {
            self.failing.push(snapshot.clone());
        }
    }
}
