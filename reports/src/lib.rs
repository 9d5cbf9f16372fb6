//! Reads the files of other tools: JUnit XML, TAP, tables of outcomes, Playwright's traces and CODEOWNERS.
//!
//! This crate is internal to flakesift, and may change in any release.

#![doc(hidden)]

pub mod code_owners;
pub mod junit;
pub mod matrix;
pub mod table;
pub mod tap;
pub mod text;
pub mod timeline;
pub mod trace;

/// One execution of a test, as a report tells it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Case {
    /// Empty where the format has none.
    pub class: String,
    pub name: String,
    pub outcome: Outcome,
    /// The outcome is a failure, and a later attempt passed.
    pub passed_on_retry: bool,
    pub seconds: Option<f64>,
    /// In seconds since 1970, by its own timestamp or by that of its suite.
    pub start: Option<f64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Outcome {
    #[default]
    Passed,
    Failed {
        error_type: String,
        message: String,
    },
    Skipped,
}

impl Outcome {
    pub fn is_failure(&self) -> bool {
        matches!(self, Self::Failed { .. })
    }

    fn unexplained_failure() -> Self {
        Self::Failed { error_type: String::new(), message: String::new() }
    }
}

impl Case {
    /// `class.name`, or whichever of the two there is.
    pub fn dotted_name(&self) -> String {
        [&*self.class, &self.name].into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(".")
    }
}
