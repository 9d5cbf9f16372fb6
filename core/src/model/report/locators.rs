//! What became of the elements that a test's locators failed to find, and the repair.

use serde::{Deserialize, Serialize};

use super::{Cause, clean, counted};
use crate::browser::failure::LocatorError;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Locators {
    /// The flag: a change to an element lines up with the failures.
    pub unstable: bool,
    /// One for each locator, that with the most failures first.
    pub findings: Vec<LocatorFinding>,
    pub heal: Option<Heal>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LocatorFinding {
    pub locator: String,
    pub error: LocatorError,
    pub element: ElementState,
    pub failures: u32,
    /// Failing pages that were compared with the stable one, and those of them that show `element`.
    pub examined: u32,
    pub agreeing: u32,
    /// The element in the stable run, and in a failing one.
    pub before: Option<String>,
    pub after: Option<String>,
    pub changes: Vec<ElementChange>,
    pub replacement: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ElementState {
    Changed,
    /// Others match the locator too.
    Ambiguous,
    Removed,
    Slow,
    /// The test checks a text that the page does not have.
    Content,
    OtherPage,
    /// It may be removed or slow.
    Absent,
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ElementChange {
    /// An attribute's name, or such as "text".
    pub what: String,
    pub before: String,
    pub after: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Heal {
    pub state: HealState,
    pub message: String,
    /// Runs of the test with the edits.
    pub passed: u32,
    pub failed: u32,
    /// Empty unless they are verified.
    pub edits: Vec<Edit>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum HealState {
    Verified,
    Abstained,
    /// The test did not pass with the replacement.
    Failed,
    #[serde(other)]
    Unfinished,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Edit {
    /// From the project's folder.
    pub file: String,
    /// Unified, for `patch -p1`.
    pub diff: String,
}

impl Edit {
    /// There is no text `before` for a new file.
    pub fn between(file: &str, before: Option<&str>, after: &str) -> Self {
        let mut options = diffy::DiffOptions::new();
        let old_name = before.map_or("/dev/null".into(), |_| format!("a/{file}"));
        options.set_original_filename(old_name).set_modified_filename(format!("b/{file}"));
        Self { file: file.into(), diff: options.create_patch(before.unwrap_or_default(), after).to_string() }
    }
}

impl ElementState {
    pub fn raises_flag(self) -> bool {
        matches!(self, Self::Changed | Self::Ambiguous | Self::Removed)
    }

    fn phrase(self) -> &'static str {
        match self {
            Self::Changed => "its element has changed",
            Self::Ambiguous => "other elements now match it too",
            Self::Removed => "its element is gone, and waiting does not bring it",
            Self::Slow => "its element is slow to appear",
            Self::Content => "the page lacks the text that the test expects",
            Self::OtherPage => "the test was on another page",
            Self::Absent => "its element is not there, and no rerun has told whether it is slow or gone",
            Self::Unknown => "no change to its element is shown",
        }
    }
}

impl ElementChange {
    /// `id "buy" became "buy-2"`.
    pub fn phrase(&self) -> String {
        let after = if self.after.is_empty() { "is gone".into() } else { format!("became \"{}\"", self.after) };
        clean(&format!("{} \"{}\" {after}", self.what, self.before))
    }
}

impl LocatorFinding {
    fn sentence(&self) -> String {
        let support = match (self.examined, self.agreeing) {
            (0, _) => " (no stable run has a snapshot of it)".into(),
            (_, 0) => String::new(),
            (examined, agreeing) => format!(" (in {agreeing} of {})", counted(examined, "failing page")),
        };
        format!("{}: {}{support}", clean(&self.locator), self.element.phrase())
    }
}

impl Locators {
    pub fn new(findings: Vec<LocatorFinding>) -> Self {
        Self { unstable: findings.iter().any(|finding| finding.element.raises_flag()), findings, heal: None }
    }

    /// What a job's reruns have shown stands, unless later snapshots alone show a change that it does not know.
    pub fn best_of(earlier: Option<Self>, from_snapshots: Option<Self>) -> Option<Self> {
        let Some((earlier, later)) = earlier.clone().zip(from_snapshots.clone()) else {
            return from_snapshots.or(earlier);
        };
        let is_known = |new: &LocatorFinding| {
            let is_same = |old: &LocatorFinding| match new.element {
                ElementState::Absent | ElementState::Unknown => {
                    [ElementState::Slow, ElementState::Removed].contains(&old.element)
                }
                _ => earlier.heal.is_some() && (old.element, &old.replacement) == (new.element, &new.replacement),
            };
            earlier.findings.iter().any(|old| old.locator == new.locator && is_same(old))
        };
        Some(if later.findings.iter().all(is_known) { earlier } else { later })
    }

    pub fn verified(&self) -> Option<&Heal> {
        self.heal.as_ref().filter(|heal| heal.state == HealState::Verified)
    }

    /// If it accounts for at least half of so many failures.
    pub fn cause(&self, failures: u32) -> Option<Cause> {
        let explains = |is_kind: fn(ElementState) -> bool| {
            let own: u32 =
                self.findings.iter().filter(|found| is_kind(found.element)).map(|found| found.failures).sum();
            failures > 0 && 2 * own >= failures
        };
        let timing = || explains(|state| state == ElementState::Slow).then_some(Cause::Timing);
        explains(ElementState::raises_flag).then_some(Cause::Locator).or_else(timing)
    }

    /// For a row of a list. Nothing without the flag.
    pub fn headline(&self) -> Option<String> {
        let found = self.findings.iter().find(|finding| finding.element.raises_flag())?;
        let change = found.changes.first().map_or(found.element.phrase().into(), ElementChange::phrase);
        let checked = if self.verified().is_some() { "verified" } else { "unverified" };
        let proposal = found.replacement.iter().map(|code| format!("; use {} ({checked})", clean(code)));
        Some(format!("{} is unstable: {change}{}", clean(&found.locator), proposal.collect::<String>()))
    }

    /// As labels and their lines.
    pub fn reasons(&self) -> Vec<(&'static str, Vec<String>)> {
        let mut rows = Vec::new();
        for found in &self.findings {
            let flag = if found.element.raises_flag() { "unstable: " } else { "" };
            rows.push(("locator", vec![format!("{flag}{}", found.sentence())]));
            rows.push(("change", found.changes.iter().map(ElementChange::phrase).collect()));
            if found.element.raises_flag() || found.after.is_some() {
                rows.push(("was", found.before.iter().map(|element| clean(element)).collect()));
                rows.push(("is", found.after.iter().map(|element| clean(element)).collect()));
            }
            rows.push(("proposal", found.replacement.iter().map(|code| clean(code)).collect()));
        }
        let untried = self.unstable.then_some("Not tried. `flakesift heal` does that.".into());
        rows.push(("healer", self.heal.as_ref().map(|heal| clean(&heal.message)).or(untried).into_iter().collect()));
        rows.retain(|(_, lines)| !lines.is_empty());
        rows
    }

    /// Of all the files, if the repair is verified.
    pub fn diff(&self) -> Option<String> {
        Some(self.verified()?.edits.iter().map(|edit| &*edit.diff).collect())
    }
}
