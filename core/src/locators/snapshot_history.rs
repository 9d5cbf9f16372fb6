//! What a project's history keeps of a browser test.

use super::diagnosis::{LocatorEvidence, WaitEffect, by_locator};
use crate::{
    browser::{MOST_FAILING, MOST_SNAPSHOTS, Snapshot},
    report::Locators,
};

/// The snapshots of its last stable run, and of its latest failing ones. Each has the time of its run.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SnapshotHistory(pub Vec<(u64, Snapshot)>);

impl SnapshotHistory {
    /// Takes the snapshots of one run, at any time. A run that it has had changes nothing.
    pub fn add(&mut self, unix_millis: u64, snapshots: Vec<Snapshot>) {
        let is_failing = |(_, snapshot): &(u64, Snapshot)| snapshot.error.is_some();
        let (mut failing, mut stable): (Vec<_>, Vec<_>) = std::mem::take(&mut self.0).into_iter().partition(is_failing);
        let (failed, passed): (Vec<_>, Vec<_>) =
            snapshots.into_iter().map(|snapshot| (unix_millis, snapshot)).partition(is_failing);
        if !passed.is_empty() && stable.iter().all(|(time, _)| *time < unix_millis) {
            stable = passed;
            // The test has stopped using the others.
            failing
                .retain(|(time, old)| *time > unix_millis || stable.iter().any(|(_, own)| own.locator == old.locator));
        }
        failing.extend(failed.into_iter().take(usize::from(failing.iter().all(|(time, _)| *time != unix_millis))));
        failing.sort_by_key(|(time, _)| *time);
        stable.truncate(MOST_SNAPSHOTS - MOST_FAILING);
        self.0 = stable.into_iter().chain(failing.split_off(failing.len().saturating_sub(MOST_FAILING))).collect();
    }

    pub fn stable(&self) -> Vec<Snapshot> {
        self.0.iter().map(|(_, snapshot)| snapshot).filter(|snapshot| snapshot.error.is_none()).cloned().collect()
    }

    /// What the snapshots alone show. Nothing if none is of a failure.
    pub fn diagnose(&self) -> Option<Locators> {
        let (stable, failing) =
            (self.stable(), self.0.iter().rev().map(|(_, own)| own).filter(|own| own.error.is_some()));
        let latest = |has_failed: bool| {
            self.0.iter().filter(|(_, own)| own.error.is_some() == has_failed).map(|(time, _)| time).max()
        };
        let finding = |failing: &Vec<&Snapshot>| {
            let still_passes = latest(false) > latest(true);
            Some(
                LocatorEvidence { stable: &stable, failing, patience: WaitEffect::Untried, still_passes }
                    .diagnose()?
                    .finding,
            )
        };
        Some(Locators::new(by_locator(failing).iter().filter_map(finding).collect()))
            .filter(|found| !found.findings.is_empty())
    }
}
