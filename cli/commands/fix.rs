//! `flakesift fix`.

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use flakesift_core::{
    report::{Edit, SCHEMA, TestReport},
    verification::Verification,
};
use serde::Serialize;

use crate::{
    exit::Exit,
    output::{
        summary::block,
        text::{self, clean, row},
        verification,
    },
    session::backend::project_folder,
    verifying::{
        Limits,
        files::apply_edits,
        findings::FindingFlags,
        patching::{Mended, mend},
        until_interrupted,
    },
};

const USUAL_BUDGET: Duration = Duration::from_secs(1800);

#[derive(Args)]
pub struct Arguments {
    /// The test's id, or a part of it [default: all findings of the latest job]
    test: Option<String>,

    /// Make the verified change in your files
    #[arg(long)]
    apply: bool,

    #[command(flatten)]
    flags: FindingFlags,
}

#[derive(Serialize)]
struct Answer {
    schema: u32,
    edits: Vec<Edit>,
    applied: bool,
    /// Of the tests that the edits fix.
    #[serde(flatten)]
    verification: Verification,
    unfixed: Vec<Unfixed>,
}

#[derive(Serialize)]
struct Unfixed {
    id: String,
    reason: String,
    #[serde(skip)]
    evidence: Option<TestReport>,
}

pub fn fix(Arguments { test, apply, flags }: &Arguments) -> Result<Exit> {
    let (destination, project) = (flags.destination()?, project_folder()?.canonicalize()?);
    let mut found = flags.find(test.as_slice())?;
    ensure!(!found.is_empty(), "the latest job found no flaky test. Name a test, or give the --job that found one");
    let findings = found.remove(0);
    let limits = Limits::new(flags.budget(), USUAL_BUDGET, findings.setup.spec.seed);
    let Mended { edits, purposes, verification, left } = until_interrupted(mend(&project, findings, &limits))?;
    let (applied, mut ending) =
        (*apply && !edits.is_empty(), String::from("No file was changed. --apply makes the change.\n"));
    if applied {
        apply_edits(&project, &edits)?;
        ending = format!("The change is made. {}", flags.record(&verification, edits.iter().map(|edit| &edit.file))?);
    }
    let unfixed = Vec::from_iter(left.into_iter().map(|(flake, reason)| Unfixed {
        id: flake.id,
        reason,
        evidence: flake.report,
    }));
    let mut summary: String = unfixed.iter().map(without_a_patch).collect();
    if !edits.is_empty() {
        let purposes: String = purposes.iter().map(|purpose| format!("The patch {}.\n", clean(purpose))).collect();
        // In a pipe or a file it must be exact, for `git apply`.
        let shown =
            |edit: &Edit| if console::user_attended() { text::diff(&edit.diff) + "\n" } else { edit.diff.clone() };
        let diffs: String = edits.iter().map(shown).collect();
        summary += &format!("{}\n{purposes}\n{diffs}\n{ending}", verification::summary(&verification));
    }
    let exit = if unfixed.is_empty() { Exit::Success } else { Exit::Undecided };
    destination.deliver(&summary, &[], &Answer { schema: SCHEMA, edits, applied, verification, unfixed })?;
    Ok(exit)
}

fn without_a_patch(Unfixed { id, reason, evidence }: &Unfixed) -> String {
    let known = evidence.as_ref().map_or(format!("{}\n", clean(id)), |test| block(test, false));
    format!("\n{known}{}", row("no patch", &text::indented(reason, 0)))
}
