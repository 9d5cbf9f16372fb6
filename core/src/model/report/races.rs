//! What is known of a race between two tests, besides the other test.

use serde::{Deserialize, Serialize};

use super::{Score, TestReport, clean};
use crate::{outcome::Tally, score::Prior};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Race {
    /// The project's own command, if the test has failed under that.
    pub command: Option<String>,
    /// The runs of that in which it had an outcome. A retry is no further run.
    pub runs: u32,
    /// What the test and its first partner both use, and at least one of them changes.
    pub shared: Vec<Resource>,
    /// The tests around it in a run in which it failed.
    pub lanes: Vec<Bar>,
}

/// It never has a value, which could be a secret.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Resource {
    pub kind: ResourceKind,
    /// For memory: the two accesses that the race detector saw, each on a line.
    pub name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ResourceKind {
    Memory,
    Port,
    Variable,
    WorkingFolder,
    File,
    #[serde(other)]
    Other,
}

/// One test's turn in a concurrent run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bar {
    pub id: String,
    pub lane: u32,
    /// From the start of the run's first test.
    pub start_micros: u64,
    pub end_micros: u64,
}

impl TestReport {
    /// The outcomes that its score rests on. Runs of one test at a time say nothing of how often a race happens.
    pub fn scored(&self) -> Tally {
        let (all, native) = (self.outcomes.total(), self.outcomes.native);
        if self.race.is_some() && native.failed > 0 && native.failed == all.failed { native } else { all }
    }

    pub fn set_race(&mut self, race: Race, prior: Prior) {
        self.race = Some(race);
        self.score = Score::new(prior, self.scored(), self.score.consecutive_failures, self.score.upper_by_mode);
    }
}

impl Resource {
    pub fn lines(&self) -> Vec<String> {
        let name = clean(&self.name);
        match self.kind {
            ResourceKind::Memory => self.name.lines().map(clean).collect(),
            ResourceKind::Port => vec![format!("port {name}")],
            ResourceKind::Variable => vec![format!("the environment variable {name}")],
            ResourceKind::WorkingFolder => vec!["the working folder".into()],
            ResourceKind::File => vec![format!("the file {name}")],
            ResourceKind::Other => vec![name],
        }
    }
}

impl ResourceKind {
    pub(super) fn remedy(self) -> &'static str {
        match self {
            Self::Port => "Listen on port 0, so that each test gets a free one.",
            Self::Variable => "Pass the value to the code, since a variable is the whole process's.",
            Self::WorkingFolder => "Use full paths, since the working folder is the whole process's.",
            Self::File => "Give each test a temporary folder of its own.",
            Self::Memory | Self::Other => "Give each test its own copy of what they share.",
        }
    }
}
