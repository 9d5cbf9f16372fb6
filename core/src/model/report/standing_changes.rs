//! What is new, fixed and back again among a project's flaky tests, and whose they are.

use serde::{Deserialize, Serialize};

use super::clean;

/// The worst news is first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum StandingChangeKind {
    New,
    /// It had recovered, and is flaky again.
    Back,
    /// It was known to be flaky, and a job has now found of which kind.
    Explained,
    Fixed,
}

impl StandingChangeKind {
    pub const ALL: [Self; 4] = [Self::New, Self::Back, Self::Explained, Self::Fixed];

    pub fn label(self) -> &'static str {
        match self {
            Self::New => "new",
            Self::Back => "back again",
            Self::Explained => "explained",
            Self::Fixed => "fixed",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StandingChange {
    pub id: String,
    pub kind: StandingChangeKind,
    pub owners: Vec<String>,
    pub culprit_owners: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StandingChanges {
    /// Such as "job 7".
    pub since: String,
    /// By kind.
    pub tests: Vec<StandingChange>,
}

impl StandingChanges {
    /// "Since job 7: 2 new, 1 fixed."
    pub fn headline(&self) -> String {
        let count = |kind: StandingChangeKind| match self.tests.iter().filter(|test| test.kind == kind).count() {
            0 => None,
            tests => Some(format!("{tests} {}", kind.label())),
        };
        let counts = Vec::from_iter(StandingChangeKind::ALL.into_iter().filter_map(count)).join(", ");
        let counts = if counts.is_empty() { "no flaky test is new, fixed or back" } else { &counts };
        format!("Since {}: {counts}.", clean(&self.since))
    }

    pub fn keep_those_of(&mut self, owner: &str) {
        self.tests.retain(|test| is_owned_by(owner, &test.owners, &test.culprit_owners));
    }
}

/// Both services ignore the case of a name, and users often leave out its `@`.
pub fn is_owned_by(owner: &str, owners: &[String], culprit_owners: &[String]) -> bool {
    let is_same = |other: &String| other.trim_start_matches('@').eq_ignore_ascii_case(owner.trim_start_matches('@'));
    owners.iter().chain(culprit_owners).any(is_same)
}

/// "@shop/cart, and @shop/settings for the test to blame". Nothing if nobody owns either.
pub fn owned_by(owners: &[String], culprit_owners: &[String]) -> Option<String> {
    let other = (!culprit_owners.is_empty()).then(|| format!("{} for the test to blame", culprit_owners.join(" ")));
    let parts = Vec::from_iter((!owners.is_empty()).then(|| owners.join(" ")).into_iter().chain(other));
    (!parts.is_empty()).then(|| clean(&parts.join(", and ")))
}
