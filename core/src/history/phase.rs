//! How far a flake has come from its first failure to its fix. A step between two phases is what owners are told of.

use serde::{Deserialize, Serialize};

use super::{
    History,
    standing::{Condition, as_a_flake},
};
use crate::report::StandingChangeKind;

/// Stores keep these names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Phase {
    #[default]
    NotFlaky,
    Flaky,
    /// A job has found it to be OD or NOD.
    Explained,
    Recovered,
}

impl Phase {
    /// A breakage does not change it, so a flaky test that was broken for a day is not new afterwards.
    pub fn of(history: &History) -> Self {
        match as_a_flake(history) {
            None => Self::NotFlaky,
            Some(Condition::Recovered) => Self::Recovered,
            Some(Condition::Flaky) => Self::Flaky,
            Some(_) => Self::Explained,
        }
    }

    pub fn change_to(self, later: Self) -> Option<StandingChangeKind> {
        Some(match (self, later) {
            (Self::NotFlaky, Self::Flaky | Self::Explained) => StandingChangeKind::New,
            (Self::Recovered, Self::Flaky | Self::Explained) => StandingChangeKind::Back,
            (Self::Flaky, Self::Explained) => StandingChangeKind::Explained,
            (Self::Flaky | Self::Explained, Self::Recovered) => StandingChangeKind::Fixed,
            _ => return None,
        })
    }
}
