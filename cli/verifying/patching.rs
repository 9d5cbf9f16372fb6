//! Tries proposed patches in a scratch copy, and keeps those that are verified.
//!
//! The flakes are mended one after another, each on top of the patch so far. That often mends the later ones too.

use std::path::Path;

use anyhow::{Context, Result};
use flakesift_core::{
    outcome::Status,
    report::{Cause, Edit, Kind, TestReport},
    verification::{FixState, Verification, VerifiedTest},
};
use flakesift_fixes::patches::{Files, Proposal, propose};

use super::{
    Limits, Verifier,
    files::{Differences, ScratchCopy, edited_between, source_files},
    findings::Findings,
    flake::{FailingRun, Flake},
    unexamined,
    version::{Search, Setup, Version},
};
use crate::{
    output::{self, text::clean},
    session::replaying::NamedRun,
};

/// For one culprit.
const MOST_PROPOSALS: usize = 60;
/// Of those that pass the failing run, and are then run with the whole suite.
const MOST_VERIFIED: usize = 6;
/// A victim can have several.
const MOST_CULPRITS: usize = 4;
const LARGEST_SOURCE_BYTES: u64 = 2 << 20;

pub struct Mended {
    pub edits: Vec<Edit>,
    /// What each part of the patch does.
    pub purposes: Vec<String>,
    pub verification: Verification,
    /// The flakes that the patch does not end, each with why.
    pub left: Vec<(Flake, String)>,
}

struct Patcher<'a> {
    project: &'a Path,
    setup: &'a Setup,
    known: &'a [String],
    limits: &'a Limits,
    before: Version,
    copy: ScratchCopy,
    sources: Files,
    /// So far.
    patch: Patch,
}

#[derive(Clone, Default)]
struct Patch {
    files: Files,
    purposes: Vec<String>,
}

/// What came of the proposals for one culprit.
enum Attempt {
    Mended(Patch),
    /// It ends the known failure, and the test still fails in this order.
    Partly(Patch, Vec<String>),
    Failed(String),
}

fn differences(files: &Files) -> Differences {
    files.iter().map(|(file, text)| (file.clone(), Some(text.clone().into_bytes()))).collect()
}

/// The other kinds of flake are in what the test or the product does, which no rule can mend.
pub fn can_be_mended(test: &TestReport) -> bool {
    test.kind.is_some() || test.nio || test.cause == Some(Cause::Concurrency)
}

pub async fn mend(
    project: &Path,
    Findings { mut flakes, known, setup, .. }: Findings,
    limits: &Limits,
) -> Result<Mended> {
    let is_small = |file: &String| project.join(file).metadata().is_ok_and(|own| own.len() <= LARGEST_SOURCE_BYTES);
    let read = |file: String| Some((file.clone(), std::fs::read_to_string(project.join(file)).ok()?));
    let (sources, before) =
        (source_files(project).filter(is_small).filter_map(read).collect(), setup.open(project).await?);
    let (copy, patch) = (ScratchCopy::of(project)?, Patch::default());
    let mut patcher = Patcher { project, setup: &setup, known: &known, limits, before, copy, sources, patch };
    // A chain of culprits often begins with one that has a victim of its own.
    flakes.sort_by_key(|flake| flake.tests().len());
    let (mut mended, mut left) = (Vec::new(), Vec::new());
    for flake in flakes {
        match patcher.mend(&flake).await? {
            Ok(()) => mended.push(flake),
            Err(reason) => left.push((flake, reason)),
        }
    }
    // A later part of the patch may have mended what an earlier one could not.
    for (flake, reason) in std::mem::take(&mut left) {
        match !patcher.patch.files.is_empty() && patcher.passes(&patcher.patch.files.clone(), &flake, &[]).await? {
            true => mended.push(flake),
            false => left.push((flake, reason)),
        }
    }
    let Patch { files, purposes } = patcher.patch.clone();
    let mut verification = Verification { tests: Vec::new(), other_tests: Default::default() };
    if !mended.is_empty() {
        output::say("Verifying the whole patch.");
        verification = patcher.verify(&files, &mended).await?;
    }
    for (flake, test) in mended.into_iter().zip(&verification.tests).filter(|(_, test)| test.state != FixState::Fixed) {
        left.push((flake, test.reason.clone()));
    }
    verification.tests.retain(|test| test.state == FixState::Fixed);
    let edit =
        |(file, text): (&String, &String)| Edit::between(file, patcher.sources.get(file).map(|old| &**old), text);
    let edits = files.iter().filter(|_| !verification.tests.is_empty()).map(edit).collect();
    Ok(Mended { edits, purposes, verification, left })
}

impl Patcher<'_> {
    async fn open(&mut self, files: &Files) -> Result<Version> {
        self.copy.switch_to(&differences(files))?;
        self.setup.open(&self.copy.folder).await
    }

    async fn verify(&mut self, files: &Files, flakes: &[Flake]) -> Result<Verification> {
        let after = self.open(files).await.context("cannot run a copy of the project")?;
        let edited = edited_between(self.project, &Differences::new(), &differences(files));
        let Self { setup, before, limits, copy, known, .. } = &*self;
        Verifier { setup, before, after: &after, after_folder: &copy.folder, edited: &edited, limits }
            .verify(flakes, known)
            .await
    }

    /// A quick look: whether it passes its failing run, and the `others`. A patch that does not build does not pass.
    async fn passes(&mut self, files: &Files, flake: &Flake, others: &[NamedRun]) -> Result<bool> {
        let Some((failing, version)) =
            flake.causes.first().and_then(|own| own.first()).zip(self.open(files).await.ok())
        else {
            return Ok(false);
        };
        for run in [&failing.run].into_iter().chain(others).filter(|run| !run.order.is_empty()) {
            let outcomes = version.make(run, self.limits.new_seeds()).await?;
            let culprit_fails =
                flake.tests().len() == 2 && outcomes.of(flake.tests()[1]).0.is_failure() && run.order.len() == 2;
            if outcomes.of(&flake.id).0 != Status::Passed
                || culprit_fails && self.passes_alone(flake.tests()[1]).await?
            {
                return Ok(false);
            }
        }
        Ok(failing.mode.is_none())
    }

    async fn passes_alone(&self, test: &str) -> Result<bool> {
        let run = FailingRun::of("", vec![test.to_owned()], Default::default()).run;
        Ok(self.before.make(&run, self.limits.new_seeds()).await?.of(test).0 == Status::Passed)
    }

    /// Adds to the patch, or says why it cannot.
    async fn mend(&mut self, flake: &Flake) -> Result<Result<(), String>> {
        if !flake.report.as_ref().is_some_and(can_be_mended) {
            return Ok(Err("Its cause is not one that a patch to the tests can be made for.".into()));
        }
        let (mut patch, mut present) = (self.patch.clone(), flake.clone());
        if self.passes(&patch.files, flake, &[]).await? {
            let test = if patch.files.is_empty() { self.still_fails(flake).await? } else { return Ok(Ok(())) };
            if test.state != FixState::NotFixed {
                return Ok(Err(
                    "It no longer fails as it did. `flakesift verify` says whether an edit has fixed it.".into()
                ));
            }
        }
        output::say(&format!("Looking for a patch for {}.", clean(&flake.id)));
        for _ in 0..MOST_CULPRITS {
            let order = match self.attempt(&patch, &present, flake).await? {
                Attempt::Mended(whole) => {
                    self.patch = whole;
                    return Ok(Ok(()));
                }
                Attempt::Failed(reason) => return Ok(Err(reason)),
                Attempt::Partly(more, order) => {
                    patch = more;
                    order
                }
            };
            output::say("It has another culprit.");
            self.copy.switch_to(&differences(&patch.files))?;
            let found =
                self.setup.search(&self.copy.folder, &flake.id, Search::Culprit(order), self.limits.left() / 2).await?;
            match found.filter(|found| found.report.as_ref().is_some_and(|own| own.kind.is_some())) {
                Some(found) => present = found,
                None => return Ok(Err("With its known culprit mended, it failed for another reason.".into())),
            }
        }
        Ok(Err(format!("It has more than {MOST_CULPRITS} culprits.")))
    }

    /// One pass says little of a test that fails only at times.
    async fn still_fails(&self, flake: &Flake) -> Result<VerifiedTest> {
        let Self { setup, before, limits, project, .. } = self;
        Verifier { setup, before, after: before, after_folder: project, edited: &[], limits }.own_runs(flake).await
    }

    /// `present` is what makes the test fail with `base`, and `flake` what did without any patch.
    async fn attempt(&mut self, base: &Patch, present: &Flake, flake: &Flake) -> Result<Attempt> {
        let Some(report) = &present.report else { return Ok(Attempt::Failed(String::new())) };
        let sources = Files::from_iter(self.sources.clone().into_iter().chain(base.files.clone()));
        let culprit = if report.kind.is_some() { report.blamed_tests() } else { std::slice::from_ref(&report.id) };
        let seen = match report.kind == Some(Kind::Victim) && !culprit.is_empty() || report.nio {
            true => self.open(&base.files).await?.changes_by(culprit, &report.id, self.limits.new_seeds()).await?,
            false => Vec::new(),
        };
        let with = |proposal: &Proposal| {
            Some(Files::from_iter(base.files.clone().into_iter().chain(proposal.render(&sources)?)))
        };
        let (proposals, mut others, mut verified) = (propose(report, &seen, &sources), Vec::new(), 0);
        let mut outcome = Attempt::Failed(match proposals.len() {
            0 => "There is no way to undo or to set up that state from the tests' code.".into(),
            all => format!("None of the {} patches that were tried made it pass.", all.min(MOST_PROPOSALS)),
        });
        for mut proposal in proposals.into_iter().take(MOST_PROPOSALS) {
            if self.limits.left().is_zero() {
                return Ok(Attempt::Failed("The budget ended. Raise --budget.".into()));
            }
            let Some(mut files) = with(&proposal).filter(|_| verified < MOST_VERIFIED) else { continue };
            if !self.passes(&files, present, &others).await? {
                continue;
            }
            for left_out in (0..proposal.steps.len()).rev().filter(|_| proposal.is_padded).collect::<Vec<_>>() {
                let mut smaller = proposal.clone();
                smaller.steps.remove(left_out);
                if let Some(fewer) = with(&smaller).filter(|_| !smaller.steps.is_empty())
                    && self.passes(&fewer, present, &others).await?
                {
                    (proposal, files) = (smaller, fewer);
                }
            }
            verified += 1;
            let test = self.verify(&files, std::slice::from_ref(flake)).await?.tests.pop();
            let test = test.unwrap_or_else(|| unexamined(&flake.id, (FixState::Unknown, String::new())));
            let patch = Patch { files, purposes: [base.purposes.clone(), vec![proposal.purpose]].concat() };
            match (test.state, &outcome) {
                (FixState::Fixed, _) => return Ok(Attempt::Mended(patch)),
                (FixState::Unknown, _) => return Ok(Attempt::Failed(test.reason)),
                (_, Attempt::Partly(..)) if test.other_order.is_empty() => {}
                _ if test.other_order.is_empty() => {
                    outcome = Attempt::Failed(format!("A patch was not good enough. {}", test.reason))
                }
                _ => {
                    let end = test.other_order.iter().position(|id| *id == flake.id).map_or(0, |at| at + 1);
                    others.push(NamedRun {
                        load: None,
                        ..FailingRun::of("", test.other_order[..end].to_vec(), Default::default()).run
                    });
                    outcome = Attempt::Partly(patch, test.other_order);
                }
            }
        }
        Ok(outcome)
    }
}
