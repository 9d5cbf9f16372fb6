//! Why a test fails: the conditions that it is sensitive to, what its culprit leaves behind, and what to do.

use serde::{Deserialize, Serialize};

use super::{Basis, Cause, ElementState, FailureCount, Kind, Locators, Reproduce, Resource, TestReport, clean};
use crate::outcome::Tally;

/// A condition that is shown to make a test fail.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sensitivity {
    pub cause: Cause,
    /// Such as "leap-day".
    pub condition: String,
    pub description: String,
    pub with: Tally,
    pub without: Tally,
    pub failure: Option<FailureCount>,
    pub reproduce: Reproduce,
    /// For "delays": the least that was found to make it fail every time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub delay_millis: Option<u32>,
    /// For "delays": what is late, such as "shop/events.py:41".
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub line: Option<String>,
    /// The history has a failure of the test with the same signature.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub in_history: bool,
    /// The earlier job that showed it, with the same inputs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub earlier_job: Option<String>,
}

/// What an OD test's culprit leaves behind.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Leak {
    pub changes: Vec<Change>,
    /// Restoring just these undoes the culprit's effect. Otherwise they are only some of what it changed.
    pub confirmed: bool,
}

/// It never has a value, which could be a secret.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Change {
    pub kind: StateKind,
    pub name: String,
    pub how: StateChangeKind,
    /// The module or the class that the name starts with, if it is a path through the program's objects.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub owner: String,
    /// For an object that was changed in place, and not replaced.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shape: Option<Shape>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Shape {
    Map,
    List,
    Set,
    Array,
    /// It holds one value, as an atomic or a thread's local does.
    Cell,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum StateKind {
    File,
    Variable,
    WorkingFolder,
    Attribute,
    /// A function or a class that was replaced.
    Patch,
    /// A system property of the JVM.
    Property,
    /// One part of the state of all mocks: their "calls", "behaviour" or "spies". It is only ever shown by restoring it.
    Mocks,
    /// One that was left running.
    Thread,
    /// Any other state of the process.
    #[serde(other)]
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum StateChangeKind {
    Created,
    Removed,
    #[serde(other)]
    Changed,
}

impl Change {
    pub fn new(kind: StateKind, name: impl Into<String>, how: StateChangeKind) -> Self {
        Self { kind, name: name.into(), how, owner: String::new(), shape: None }
    }

    fn subject(&self) -> String {
        let name = clean(&self.name);
        match self.kind {
            StateKind::File if name.ends_with('/') => format!("the folder {name}"),
            StateKind::File => format!("the file {name}"),
            StateKind::Variable => format!("the environment variable {name}"),
            StateKind::WorkingFolder => "the working folder".into(),
            StateKind::Property => format!("the system property {name}"),
            StateKind::Mocks => format!("the mocks' {name}"),
            StateKind::Thread => format!("the thread {name}"),
            StateKind::Attribute | StateKind::Patch | StateKind::Other => name,
        }
    }

    /// "the file out.db, created".
    pub fn phrase(&self) -> String {
        let how = match (self.kind, self.how) {
            (StateKind::Patch, _) => "left patched",
            (StateKind::Thread, _) => "left running",
            (StateKind::File, StateChangeKind::Created) => "created",
            (_, StateChangeKind::Created) => "set",
            (_, StateChangeKind::Changed) => "changed",
            (_, StateChangeKind::Removed) => "removed",
        };
        format!("{}, {how}", self.subject())
    }

    fn remedy(&self) -> String {
        let subject = self.subject();
        match (self.kind, self.how) {
            (StateKind::File, StateChangeKind::Created) => {
                format!("Have the polluter write in a temporary folder of its own, or remove {subject} when it ends.")
            }
            (StateKind::File, _) => format!("Have the polluter work on a copy of {subject}."),
            (StateKind::Thread, _) => format!("Have the polluter stop {subject}, and wait for its end."),
            (StateKind::Patch, _) => format!("Stop the patch of {subject} when the polluter ends, even if it fails."),
            _ => format!("Restore {subject} in the polluter's teardown, or reset it before every test."),
        }
    }
}

impl Sensitivity {
    /// "7 of 7 runs on 29 February, against 0 of 7 without".
    pub fn rates(&self) -> String {
        let [with, without] = [self.with, self.without].map(|tally| format!("{} of {}", tally.failed, tally.total()));
        let job = self.earlier_job.as_ref().map(|job| format!(", in job {}", clean(job))).unwrap_or_default();
        let real = if self.in_history { ". The history has this very failure" } else { "" };
        format!("{with} runs {}, against {without} without{job}{real}", clean(&self.description))
    }

    /// The least comes first: a failure that has really happened, and then what takes the least disturbance.
    pub fn rank(&self) -> (bool, u32) {
        (!self.in_history, self.delay_millis.unwrap_or(if self.cause == Cause::Timing { u32::MAX } else { 0 }))
    }
}

impl Cause {
    pub fn phrase(self) -> &'static str {
        match self {
            Self::HashSeed => "the hash seed",
            Self::RandomSeed => "the random seed",
            Self::Unordered => "the order of a map or a folder's listing",
            Self::Timing => "timing",
            Self::Clock => "the date or the time of day",
            Self::Timezone => "the time zone",
            Self::Locale => "the locale",
            Self::Network => "the network",
            Self::Locator => "an unstable locator",
            Self::Nio => "its own earlier run",
            Self::Import => "importing a module",
            Self::Infrastructure => "the worker",
            Self::Concurrency => "a test that runs at the same time",
        }
    }

    fn remedy(self) -> &'static str {
        match self {
            Self::HashSeed => "Sort what comes out of a set or a hash map, or compare it without its order.",
            Self::RandomSeed => {
                "Find the value that fails. Then mend the code, assert what holds for every value, or seed the generator."
            }
            Self::Unordered => "Sort what comes out of the map or the folder, or compare it without its order.",
            Self::Timing => "Wait for the event itself, not for a length of time, and lock what threads share.",
            Self::Clock => "Give the code a fixed time, and read the clock only once.",
            Self::Timezone => "Name the time zone wherever a time is made or shown.",
            Self::Locale => "Name the encoding or the locale wherever text is read, written or formatted.",
            Self::Network => "Give the test a server of its own, or a stand-in for the one that it calls.",
            Self::Locator => "Locate the element by its role and name, or by a test id.",
            Self::Nio => "Have it set up the state that it needs, and undo what it changes.",
            Self::Import => "Move what the module does when it is imported into a fixture.",
            Self::Infrastructure => "Compare that worker's packages and resources with the others'.",
            Self::Concurrency => super::ResourceKind::Other.remedy(),
        }
    }
}

impl TestReport {
    /// Whether there is anything to tell of it.
    pub fn is_finding(&self) -> bool {
        self.has_failed() || !self.conditions.is_empty() || self.locators.is_some()
    }

    /// Whether it is sensitive or NIO, and has no failure of its own.
    pub fn is_only_provoked(&self) -> bool {
        !self.conditions.is_empty() && !self.has_failed()
    }

    /// The other kinds of flake are in what the test or the product does, which no rule can mend.
    pub fn may_get_a_patch(&self) -> bool {
        self.kind.is_some() || self.nio || self.cause == Some(Cause::Concurrency)
    }

    /// The commands that end its flake, each with what it does. They take the test's id.
    pub fn next_commands(&self) -> Vec<(&'static str, &'static str)> {
        let is_ours = self.basis == Basis::Confirmed && !self.is_suite_failure();
        let is_flake = is_ours && (self.flaky || !self.conditions.is_empty());
        let fix = (is_flake && self.may_get_a_patch()).then_some(("fix", "proposes a verified patch"));
        fix.into_iter().chain(is_flake.then_some(("verify", "checks an edit of your own"))).collect()
    }

    /// What is known of why it fails, as labels and their lines.
    pub fn reasons(&self) -> Vec<(&'static str, Vec<String>)> {
        let leak = self.leak.iter().map(|leak| {
            let label = match (leak.confirmed, self.kind) {
                (false, _) => "may be",
                (true, Some(Kind::Brittle)) => "relies on",
                (true, _) => "leaked",
            };
            (label, leak.changes.iter().map(Change::phrase).collect())
        });
        // Whether a test uses any seed is not known, so the text does not speak of those.
        let ruled_out = self.ruled_out.iter().filter(|cause| ![Cause::HashSeed, Cause::RandomSeed].contains(cause));
        let ruled_out = ruled_out.map(|cause| cause.phrase()).collect::<Vec<_>>().join(", ");
        let others = [
            ("both use", self.race.iter().flat_map(|race| &race.shared).flat_map(Resource::lines).collect()),
            ("undone by", self.cleaners.iter().map(|id| clean(id)).collect()),
            ("fails", self.conditions.iter().map(Sensitivity::rates).collect()),
            ("ruled out", Vec::from_iter((!ruled_out.is_empty()).then_some(ruled_out))),
        ];
        let locators = self.locators.iter().flat_map(|found| found.reasons());
        let trace = ("trace", self.trace.iter().map(|file| clean(file)).collect());
        leak.chain(others)
            .chain(locators)
            .chain([trace, ("owners", Vec::from_iter(super::owned_by(&self.owners, &self.culprit_owners)))])
            .filter(|(_, lines): &(_, Vec<String>)| !lines.is_empty())
            .collect()
    }

    /// Its own commonest failure, or else the one that was provoked.
    pub fn first_failure(&self) -> Option<&FailureCount> {
        self.failures.first().or(self.conditions.first().and_then(|found| found.failure.as_ref()))
    }

    pub fn fitting_advice(&self) -> Option<String> {
        let leaked = self.leak.as_ref().filter(|leak| leak.confirmed).and_then(|leak| leak.changes.first());
        let locators = self.locators.as_deref();
        let is_gone = |found: &Locators| found.findings.iter().any(|one| one.element == ElementState::Removed);
        if let Some(shared) = self.race.as_ref().and_then(|race| race.shared.first()) {
            return Some(shared.kind.remedy().into());
        }
        Some(match (self.cause, self.kind, leaked, self.cleaners.first()) {
            _ if locators.and_then(Locators::verified).is_some() => {
                "Review the repair. `flakesift heal --apply`, with the test's name, makes it.".into()
            }
            (Some(Cause::Locator), ..) if locators.is_some_and(is_gone) => {
                "Find out why the page lacks the element.".into()
            }
            (Some(Cause::Timing), ..) if locators.is_some() => {
                "Wait for what the element depends on, or allow it more time.".into()
            }
            (Some(cause), ..) => cause.remedy().into(),
            (_, Some(Kind::Brittle), Some(change), _) => format!("Set up {} in its own fixture.", change.subject()),
            (_, Some(Kind::Brittle), ..) => "Give it the set-up that it gets from the other test.".into(),
            (_, Some(Kind::Victim), Some(change), _) => change.remedy(),
            (_, Some(Kind::Victim), _, Some(cleaner)) => {
                format!("See what {cleaner} resets, and do that in the polluter's teardown.")
            }
            (_, Some(Kind::Victim), ..) => "Have the polluter undo what it changes, in a teardown.".into(),
            _ => return None,
        })
    }
}
