//! Searches for one patch that ends some flakes, in a scratch copy.
//!
//! Each flake gets the first proposal that passes a few quick checks, on top of the patch so far. The whole patch is then
//! verified. A run that fails there becomes a further check, and the search starts again.

use std::{collections::HashMap, path::Path};

use anyhow::{Context, Result};
use flakesift_core::{
    outcome::Status,
    report::{Edit, Kind, TestReport},
    verification::{FixState, Verification},
};
use flakesift_fixes::patches::{Files, Patch, Proposal, likely_polluters, propose};

use super::{
    Limits, Verifier,
    files::{Differences, ScratchCopy, edited_between, source_files},
    findings::Findings,
    flake::{FailingRun, Flake},
    version::{Search, Setup, Version},
};
use crate::{
    output::{self, text::clean},
    session::replaying::NamedRun,
};

const MOST_SEARCHES: usize = 6;
/// For one culprit.
const MOST_PROPOSALS: usize = 60;
/// A victim can have several that leak different things.
const MOST_CULPRITS: usize = 4;
/// Of other tests that may leak the same thing.
const MOST_SUSPECTS: usize = 8;
/// Of a quick check, for a test that fails only at times.
const MOST_REPEATS: u32 = 8;
const LARGEST_SOURCE_BYTES: u64 = 2 << 20;

#[derive(Default)]
pub struct Mended {
    pub edits: Vec<Edit>,
    /// What each part of the patch does.
    pub purposes: Vec<String>,
    /// Of the flakes that it ends.
    pub verification: Verification,
    /// The others, each with why.
    pub left: Vec<(Flake, String)>,
}

#[derive(Clone, Default)]
struct Rendered {
    patch: Patch,
    /// The new text of those that it edits.
    files: Files,
}

/// A run that a test must pass.
#[derive(Clone)]
struct Check {
    test: String,
    run: NamedRun,
    repeats: u32,
}

struct Patcher<'a> {
    project: &'a Path,
    setup: &'a Setup,
    limits: &'a Limits,
    sources: Files,
    before: Version,
    copy: ScratchCopy,
    /// What the copy holds. There is no version if that does not build.
    opened: Option<(Files, Option<Version>)>,
    /// By patch, test and order.
    passed: HashMap<(Files, String, Vec<String>), bool>,
    /// By flake: the other runs in which it is known to fail.
    further: HashMap<String, Vec<Check>>,
    /// The runs in which an earlier patch made a healthy test fail.
    harmed: Vec<Check>,
}

fn differences(files: &Files) -> Differences {
    files.iter().map(|(file, text)| (file.clone(), Some(text.clone().into_bytes()))).collect()
}

impl Check {
    fn of_flake(flake: &Flake) -> Option<Self> {
        let FailingRun { run, found, .. } = flake.causes.first()?.first().filter(|own| own.mode.is_none())?;
        let repeats = if found.passed == 0 { 1 } else { (2 * found.total() / found.failed.max(1)).min(MOST_REPEATS) };
        Some(Self { test: flake.id.clone(), run: run.clone(), repeats })
    }

    /// With the tests of the order up to `test`. It loads the whole suite if the order was of that.
    fn in_order(test: &str, order: &[String], is_of_suite: bool) -> Self {
        let end = order.iter().position(|id| id == test).map_or(0, |at| at + 1);
        let run = FailingRun::of("", order[..end].to_vec(), Default::default()).run;
        Self { test: test.into(), run: NamedRun { load: run.load.clone().filter(|_| !is_of_suite), ..run }, repeats: 1 }
    }

    async fn passes_on(&self, version: &Version, limits: &Limits) -> Result<bool> {
        for _ in 0..self.repeats {
            if version.make(&self.run, limits.new_seeds()).await?.of(&self.test).0 != Status::Passed {
                return Ok(false);
            }
        }
        Ok(true)
    }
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
    let (copy, (opened, passed, further, harmed)) = (ScratchCopy::of(project)?, Default::default());
    let mut patcher =
        Patcher { project, setup: &setup, limits, sources, before, copy, opened, passed, further, harmed };
    // A chain of culprits often begins with one that has a victim of its own.
    flakes.sort_by_key(|flake| flake.tests().len());
    let mut left = Vec::new();
    for _ in 0..MOST_SEARCHES {
        let patch = patcher.search(&mut flakes, &mut left).await?;
        if flakes.is_empty() {
            break;
        }
        output::say("Verifying the patch.");
        let verification = patcher.verify(&patch.files, &flakes, &known).await?;
        if verification.state() == FixState::Fixed {
            let edit = |(file, text): (&String, &String)| {
                Edit::between(file, patcher.sources.get(file).map(|old| &**old), text)
            };
            return Ok(Mended {
                edits: patch.files.iter().map(edit).collect(),
                purposes: patch.patch.purposes(),
                verification,
                left,
            });
        }
        let harms = verification.other_tests.harmed.iter().filter(|harm| !harm.order.is_empty());
        let harms = Vec::from_iter(harms.map(|harm| Check::in_order(&harm.id, &harm.order, !harm.loads_less)));
        for (flake, test) in std::mem::take(&mut flakes).into_iter().zip(verification.tests) {
            let check = Check::in_order(&flake.id, &test.other_order, true);
            // An order that fails only by chance is no guide to a better patch.
            if !check.run.order.is_empty() && !patcher.passes(&patch.files, &check).await? {
                patcher.further.entry(flake.id.clone()).or_default().push(check);
            } else if test.state != FixState::Fixed && (harms.is_empty() || !check.run.order.is_empty()) {
                left.push((flake, format!("The best patch was not good enough. {}", test.reason)));
                continue;
            }
            flakes.push(flake);
        }
        patcher.harmed.extend(harms);
    }
    left.extend(
        flakes
            .into_iter()
            .map(|flake| (flake, format!("None of {MOST_SEARCHES} patches stood up to the whole suite."))),
    );
    Ok(Mended { left, ..Mended::default() })
}

impl Patcher<'_> {
    /// Nothing if it does not build.
    async fn open(&mut self, files: &Files) -> Result<Option<&Version>> {
        if self.opened.as_ref().is_none_or(|(present, _)| present != files) {
            self.opened = None;
            self.copy.switch_to(&differences(files))?;
            let version = self.setup.open(&self.copy.folder).await;
            let version = if files.is_empty() {
                Some(version.context("cannot run a copy of the project")?)
            } else {
                version.ok()
            };
            self.opened = Some((files.clone(), version));
        }
        Ok(self.opened.as_ref().and_then(|(_, version)| version.as_ref()))
    }

    async fn verify(&mut self, files: &Files, flakes: &[Flake], known: &[String]) -> Result<Verification> {
        self.open(files).await?;
        let Self { project, setup, before, limits, copy, opened, .. } = &*self;
        let after =
            opened.as_ref().and_then(|(_, version)| version.as_ref()).context("the patched copy no longer builds")?;
        let edited = edited_between(project, &Differences::new(), &differences(files));
        Verifier { setup, before, after, after_folder: &copy.folder, edited: &edited, limits }
            .verify(flakes, known)
            .await
    }

    async fn passes(&mut self, files: &Files, check: &Check) -> Result<bool> {
        let (key, limits) = ((files.clone(), check.test.clone(), check.run.order.clone()), self.limits);
        if let Some(&known) = self.passed.get(&key) {
            return Ok(known);
        }
        let passes = match files.is_empty() {
            true => check.passes_on(&self.before, limits).await?,
            false => match self.open(files).await? {
                Some(version) => check.passes_on(version, limits).await?,
                None => false,
            },
        };
        self.passed.insert(key, passes);
        Ok(passes)
    }

    /// The first that fails.
    async fn failing<'c>(&mut self, files: &Files, checks: &'c [Check]) -> Result<Option<&'c Check>> {
        for check in checks {
            if !self.passes(files, check).await? {
                return Ok(Some(check));
            }
        }
        Ok(None)
    }

    /// Moves the flakes for which it finds nothing to `left`.
    async fn search(&mut self, flakes: &mut Vec<Flake>, left: &mut Vec<(Flake, String)>) -> Result<Rendered> {
        let (mut patch, mut given_up) = (Rendered::default(), Vec::new());
        for flake in std::mem::take(flakes) {
            match self.extend(&patch, &flake).await? {
                Ok(wider) => {
                    patch = wider;
                    flakes.push(flake);
                }
                Err(reason) => given_up.push((flake, reason)),
            }
        }
        // A later part of the patch may have mended what an earlier one could not.
        for (flake, reason) in given_up {
            let checks = self.checks_of(&flake);
            let was_failing = self.failing(&Files::new(), &checks).await?.is_some();
            match was_failing && self.failing(&patch.files, &checks).await?.is_none() {
                true => flakes.push(flake),
                false => left.push((flake, reason)),
            }
        }
        Ok(patch)
    }

    fn checks_of(&self, flake: &Flake) -> Vec<Check> {
        let own = Check::of_flake(flake).filter(|_| flake.report.as_ref().is_some_and(TestReport::may_get_a_patch));
        own.into_iter().chain(self.further.get(&flake.id).cloned().unwrap_or_default()).collect()
    }

    /// Gives the patch with what the flake needs too, or says why it cannot.
    async fn extend(&mut self, base: &Rendered, flake: &Flake) -> Result<Result<Rendered, String>> {
        let (Some(own), Some(mut report)) = (self.checks_of(flake).into_iter().next(), flake.report.clone()) else {
            return Ok(Err(
                "flakesift has no patch for this cause. After an edit of your own, `flakesift verify` checks it."
                    .into(),
            ));
        };
        if self.passes(&Files::new(), &own).await?
            && (Check { repeats: MOST_REPEATS, ..own.clone() }).passes_on(&self.before, self.limits).await?
        {
            return Ok(Err(
                "It no longer fails as it did. `flakesift verify` says whether an edit has fixed it.".into()
            ));
        }
        self.passed.insert((Files::new(), own.test, own.run.order), false);
        let mut patch = base.clone();
        for culprits in 0..=MOST_CULPRITS {
            let checks = self.checks_of(flake);
            let Some(failing) = self.failing(&patch.files, &checks).await?.cloned() else { return Ok(Ok(patch)) };
            if culprits == MOST_CULPRITS {
                break;
            }
            if failing.run.order != checks[0].run.order {
                output::say(&format!("Looking for another culprit of {}.", clean(&flake.id)));
                self.open(&patch.files).await?;
                let search = Search::Culprit(failing.run.order.clone());
                let found = self.setup.search(&self.copy.folder, &flake.id, search, self.limits.left() / 2).await?;
                match found.and_then(|found| found.report).filter(|found| found.kind.is_some()) {
                    Some(found) => report = found,
                    None => return Ok(Err("With its known culprit mended, it failed for another reason.".into())),
                }
            }
            output::say(&format!("Looking for a patch for {}.", clean(&flake.id)));
            self.add_suspects(&report, &patch.files).await?;
            match self.best_proposal(&patch, &report, &failing, &self.checks_of(flake)).await? {
                Ok(wider) => patch = wider,
                Err(reason) => return Ok(Err(reason)),
            }
        }
        Ok(Err(format!("It has more than {MOST_CULPRITS} culprits.")))
    }

    /// Shuffles can miss a second polluter, so the likely ones are tried directly before the victim.
    async fn add_suspects(&mut self, victim: &TestReport, files: &Files) -> Result<()> {
        if victim.kind != Some(Kind::Victim) || self.further.contains_key(&victim.id) {
            return Ok(());
        }
        let suspects = likely_polluters(victim, self.before.ids(), &self.sources).into_iter().take(MOST_SUSPECTS);
        let checks =
            Vec::from_iter(suspects.map(|id| Check::in_order(&victim.id, &[id.into(), victim.id.clone()], false)));
        let mut failing = Vec::new();
        for check in checks {
            failing.extend((!self.passes(files, &check).await?).then_some(check));
        }
        self.further.insert(victim.id.clone(), failing);
        Ok(())
    }

    /// The first proposal that passes the check that is `needed` and all that are `wanted`, or else only the former.
    async fn best_proposal(
        &mut self,
        base: &Rendered,
        report: &TestReport,
        needed: &Check,
        wanted: &[Check],
    ) -> Result<Result<Rendered, String>> {
        let (sources, seeds) =
            (Files::from_iter(self.sources.clone().into_iter().chain(base.files.clone())), self.limits.new_seeds());
        let culprit = if report.kind.is_some() { report.blamed_tests() } else { std::slice::from_ref(&report.id) };
        let leaves_state = report.kind == Some(Kind::Victim) && !culprit.is_empty() || report.nio;
        let version = if base.files.is_empty() { Some(&self.before) } else { self.open(&base.files).await? };
        let seen = match version.filter(|_| leaves_state) {
            Some(version) => version.changes_by(culprit, &report.id, seeds).await?,
            None => Vec::new(),
        };
        let with = |own: &Self, proposal: &Proposal| base.patch.with(proposal).render(&own.sources);
        let needed = [std::slice::from_ref(needed), &self.harmed].concat();
        let (proposals, mut partial) = (propose(report, &seen, &sources), None);
        let tried = proposals.len().min(MOST_PROPOSALS);
        for mut proposal in proposals.into_iter().take(MOST_PROPOSALS) {
            if self.limits.left().is_zero() {
                return Ok(Err("The budget ended. Raise --budget.".into()));
            }
            let Some(mut files) = with(self, &proposal) else { continue };
            if self.failing(&files, &needed).await?.is_some() {
                continue;
            }
            let is_whole = self.failing(&files, wanted).await?.is_none();
            let kept = [&needed[..], if is_whole { wanted } else { &[] }].concat();
            let droppable =
                if proposal.is_padded && (is_whole || partial.is_none()) { proposal.steps.len() } else { 0 };
            for left_out in (0..droppable).rev() {
                let mut smaller = proposal.clone();
                smaller.steps.remove(left_out);
                if let Some(fewer) = with(self, &smaller).filter(|_| !smaller.steps.is_empty())
                    && self.failing(&fewer, &kept).await?.is_none()
                {
                    (proposal, files) = (smaller, fewer);
                }
            }
            let patch = Rendered { files, patch: base.patch.with(&proposal) };
            if is_whole {
                return Ok(Ok(patch));
            }
            partial.get_or_insert(patch);
        }
        Ok(partial.ok_or_else(|| match tried {
            0 => "No way was found to undo or to set up that state from the tests' code.".into(),
            _ => format!("No patch made it pass and left the other tests passing, of {tried} that were tried."),
        }))
    }
}
