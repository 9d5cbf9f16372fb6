//! What `flakesift test` has made of a run, as its JSON, as Markdown and as annotations.

use flakesift_core::report::{counted, owned_by};
use flakesift_proto::v1::{self, Judgement};
use serde::Serialize;

use super::{
    annotations::{self, Annotation},
    markdown::span,
};
use crate::text::{capitalised, failure};

/// With a job's Markdown, this still fits into one comment.
const MOST_MARKDOWN_BYTES: usize = 4500;

#[derive(Serialize)]
pub struct JudgedFailure {
    #[serde(flatten)]
    pub triaged: v1::TriagedFailure,
    /// The reruns that it was in, and whether it passed the last.
    pub reruns: u32,
    pub passed_again: bool,
    /// It does not make the command fail.
    pub excused: bool,
}

#[derive(Default, Serialize)]
pub struct JudgedRun {
    pub schema: u32,
    pub project: String,
    pub revision: Option<v1::Revision>,
    /// That of the command's first run, and that of `flakesift test`.
    pub command_status: i32,
    pub status: i32,
    pub runs: u32,
    pub total_tests: usize,
    /// Its number for `flakesift forget --import`, if it was recorded.
    pub import: Option<u64>,
    /// What went wrong outside any test.
    pub problems: Vec<String>,
    pub notes: Vec<String>,
    /// Those that count come first.
    pub tests: Vec<JudgedFailure>,
}

impl JudgedFailure {
    pub fn label(&self) -> &'static str {
        match self.triaged.judgement() {
            _ if !self.triaged.quarantined_as.is_empty() => "quarantined",
            _ if self.passed_again && self.reruns == 0 => "retried",
            _ if self.excused => "known flake",
            _ if self.reruns > 0 => "still failing",
            Judgement::Regression => "regression",
            _ => "new failure",
        }
    }

    /// Why it counts or does not.
    pub fn sentences(&self) -> String {
        let rerun = match (self.reruns, self.passed_again) {
            (0, true) => "It passed on the project's own retry.".into(),
            (0, false) => String::new(),
            (1, true) => "It passed when it was run again.".into(),
            (reruns, true) => format!("It passed the last of {reruns} reruns."),
            (reruns, false) => format!("It failed {} too.", counted(reruns, "rerun")),
        };
        format!("{} {rerun}", self.triaged.reason).trim().to_owned()
    }

    pub fn owners(&self) -> Option<String> {
        self.triaged.standing.as_ref().and_then(|standing| owned_by(&standing.owners, &standing.culprit_owners))
    }
}

impl JudgedRun {
    /// "passed: 40 tests, 1 excused failure".
    pub fn headline(&self) -> String {
        let mut parts = vec![counted(self.total_tests, "test")];
        let (excused, counting): (Vec<_>, Vec<_>) = self.tests.iter().partition(|test| test.excused);
        parts.extend((!counting.is_empty()).then(|| counted(counting.len(), "real failure")));
        parts.extend((!excused.is_empty()).then(|| counted(excused.len(), "excused failure")));
        format!("{}: {}", if self.status == 0 { "passed" } else { "failed" }, parts.join(", "))
    }

    pub fn markdown(&self) -> String {
        let line = |test: &JudgedFailure| {
            let owners = test.owners().map(|owners| format!(" Owners: {}", span(&owners))).unwrap_or_default();
            format!(
                "- **{}:** {} {}{owners}\n",
                capitalised(test.label()),
                span(&test.triaged.id),
                span(&test.sentences())
            )
        };
        let others = self.problems.iter().chain(&self.notes).map(|text| format!("- {}\n", span(text)));
        let mut text = format!("## flakesift test {}\n\n", self.headline());
        for line in self.tests.iter().map(line).chain(others) {
            if text.len() + line.len() > MOST_MARKDOWN_BYTES {
                return text + "- The job's log has the rest.\n\n";
            }
            text += &line;
        }
        text + "\n"
    }

    pub fn annotations(&self) -> Vec<Annotation> {
        let annotation = |test: &JudgedFailure| Annotation {
            id: test.triaged.id.clone(),
            label: test.label().into(),
            message: format!("{}\n{}", test.sentences(), failure(&test.triaged.r#type, &test.triaged.message)),
            counts: !test.excused,
            place: None,
        };
        self.tests.iter().take(annotations::MOST).map(annotation).collect()
    }
}
