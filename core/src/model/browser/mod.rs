//! What a run of a browser test records: the pages that its locators met, and how they failed.
//!
//! Workers and imported traces make these values, and [`crate::locators`] reads them.

pub mod failure;
pub mod page;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use self::{failure::LocatorError, page::Page};
use crate::suite::TestIx;

/// Of a test's failing runs, so many keep their page.
pub const MOST_FAILING: usize = 8;
/// Of one run of a test.
pub const MOST_SNAPSHOTS: usize = 60;

/// A page as a locator met it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    pub locator: String,
    /// How often the test had used the locator before.
    pub serial: u32,
    pub usage: Usage,
    /// Empty if enough others are kept.
    pub page: Arc<Page>,
    /// The elements that it matched.
    pub targets: Vec<u32>,
    /// Set if the test failed of it. The others are from runs that passed.
    pub error: Option<LocatorError>,
    pub waited_millis: u32,
    /// The element was not there yet when the wait began.
    pub was_awaited: bool,
    /// The page is that of the wait's start, since the test ran out of time and left no later one.
    pub is_early: bool,
    /// The calls that led to it, the innermost first.
    pub stack: Vec<Line>,
}

impl Snapshot {
    pub fn has_page(&self) -> bool {
        !self.page.elements().is_empty()
    }

    /// The one element that it matched.
    pub fn target(&self) -> Option<usize> {
        if let [only] = self.targets[..] {
            Some(only as usize).filter(|&at| at < self.page.elements().len())
        } else {
            None
        }
    }
}

/// What a test wants of an element.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Usage {
    #[default]
    Action,
    /// It checks that the element is there, or its state.
    Presence,
    /// It reads or checks the element's text.
    Reading,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Line {
    /// As it was named where the test ran.
    pub file: String,
    pub line: u32,
}

/// What to write in the place of a locator.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Replacement {
    pub locator: String,
    pub code: String,
    /// The same as one string, for where the source has only that. It is empty if there is no such form.
    pub selector: String,
    /// The start of the old locator leads into a frame, and so must stay.
    pub is_in_frame: bool,
    /// The stack of each use that failed.
    pub stacks: Vec<Vec<Line>>,
}

impl Replacement {
    /// Whether Playwright could be showing it as `locator`.
    pub fn wrote(&self, locator: &str) -> bool {
        let last = self.selector.rsplit(" >> ").next().filter(|last| !last.is_empty());
        locator.ends_with(&self.code)
            || last.is_some_and(|last| locator.replace('\\', "").contains(&last.replace('\\', "")))
    }
}

/// The snapshots of one test.
#[derive(Clone, Debug, PartialEq)]
pub struct TestSnapshots {
    pub test: TestIx,
    /// They are from the project's history, and not from the run that has them.
    pub is_recalled: bool,
    pub snapshots: Vec<Snapshot>,
}
