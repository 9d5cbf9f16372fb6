//! One version of a project, built and listed, on which runs can be made.

use std::{
    cell::Cell,
    collections::{BTreeSet, HashSet},
    path::Path,
    time::Duration,
};

use anyhow::{Context, Result};
use flakesift_coordinator::{replay::Replay, store::Store};
use flakesift_core::{
    order::{Draw, Pattern},
    outcome::Mode,
    random::Seeds,
    report::{Change, Reproduce},
    run::{Launch, Variation},
    suite::{Hosting, Reordering, Suite, Test},
};
use flakesift_proto::v1::{self, Execution, JobSpec};
use flakesift_worker::Executor;
use tempfile::TempDir;

use super::flake::{FailingRun, Flake};
use crate::{
    flags::settings::text_of,
    session::{
        answers,
        embedded::with_cluster,
        replaying::{NamedRun, Outcomes, cause},
    },
};

/// How a project's tests are run, whatever its version.
pub struct Setup {
    /// Of the work tree.
    pub spec: JobSpec,
    pub slots: u32,
    /// About how long the whole suite takes, or zero if that is not known.
    pub round_time: Duration,
    pub test_timeout: Duration,
}

pub struct Version {
    executor: Executor,
    hints: String,
    suite: Suite,
    ids: HashSet<String>,
    /// The modules that could not be loaded, each with its error.
    pub uncollected: Vec<(String, String)>,
    test_timeout: Duration,
    serial: Cell<u64>,
}

/// What a job on one test is to look for.
pub enum Search {
    /// A failure of it alone, with or without a condition.
    Conditions,
    /// What makes it fail in this order.
    Culprit(Vec<String>),
    Anything,
}

impl Setup {
    fn execution_in(&self, folder: &Path) -> Result<Execution> {
        let mut execution = self.spec.execution.clone().unwrap_or_default();
        if folder != Path::new(&execution.project_dir) {
            execution.move_to_checkout(&text_of(folder)?);
        }
        Ok(execution)
    }

    pub async fn open(&self, folder: &Path) -> Result<Version> {
        let executor = Executor::prepare(self.execution_in(folder)?, None).await.map_err(cause)?;
        let listing = executor.listing().await.map_err(cause)?;
        let pins = self.spec.selection.clone().unwrap_or_default().pins;
        let selection = flakesift_core::select::Selection { pins, may_be_absent: true, ..Default::default() };
        let suite = selection.apply(listing.suite()?)?.suite;
        Ok(Version {
            executor,
            ids: suite.tests().iter().map(|test| test.id.clone()).collect(),
            suite,
            hints: listing.hints,
            uncollected: listing.uncollected.into_iter().map(|own| (own.subject, own.message)).collect(),
            test_timeout: self.test_timeout,
            serial: Cell::new(0),
        })
    }

    /// Runs a job on one test, which no history hears of. Nothing if the suite lacks the test.
    pub async fn search(&self, folder: &Path, test: &str, search: Search, budget: Duration) -> Result<Option<Flake>> {
        let mut policy = v1::Policy {
            test_timeout_millis: self.spec.policy.as_ref().and_then(|policy| policy.test_timeout_millis),
            budget_millis: Some(flakesift_proto::millis(budget).max(1)),
            heal: Some(false),
            ..v1::Policy::default()
        };
        let pins = self.spec.selection.clone().unwrap_or_default().pins;
        let mut selection =
            v1::Selection { targets: vec![test.into()], pins, may_be_absent: true, ..Default::default() };
        match search {
            Search::Conditions => (policy.provoke, policy.modes) = (true, vec![v1::Mode::Isolated.into()]),
            Search::Culprit(order) => (policy.no_provoke, selection.order) = (true, order),
            Search::Anything => (policy.provoke, policy.twice) = (true, true),
        }
        let (execution, seed) = (Some(self.execution_in(folder)?), self.spec.seed);
        let spec = JobSpec { seed, execution, selection: Some(selection), policy: Some(policy), ..JobSpec::default() };
        let store = TempDir::with_prefix("flakesift-search-")?;
        let report = with_cluster(Store::open_or_create(store.path())?, self.slots, async |client| {
            let job = client.submit(spec, Some(String::new())).await?.id;
            client.watch(&job, |_| {}).await?;
            answers::report(client, &job).await
        });
        let found = report.await.context("a job on the test failed")?.tests.into_iter().next();
        Ok(found.map(|test| Flake::of(test, |command| replay_of(folder, command))))
    }
}

pub fn replay_of(project: &Path, command: &Reproduce) -> Option<Replay> {
    Replay::parse(&crate::input::read_text(&project.join(command.replay_file.as_ref()?)).ok()?).ok()
}

impl Version {
    pub fn has(&self, test: &str) -> bool {
        self.ids.contains(test)
    }

    pub fn ids(&self) -> impl Iterator<Item = &str> {
        self.suite.tests().iter().map(|test| &*test.id)
    }

    /// What `culprit` leaves behind, as far as the runner can see that.
    pub async fn changes_by(&self, culprit: &[String], next: &str, seeds: Seeds) -> Result<Vec<Change>> {
        // They are compared as a further test begins, and a test cannot follow itself.
        let module = self.suite.tests().iter().find(|test| test.id == next).map(|test| test.module);
        let others = self.suite.tests().iter().filter(|test| !culprit.contains(&test.id));
        let Some(next) = others.min_by_key(|test| (test.id != next, Some(test.module) != module)) else {
            return Ok(Vec::new());
        };
        let (tests, is_in_process) = (culprit.len() as u32, self.suite.abilities().inspects_in_process);
        let mut run = FailingRun::of("", [culprit, std::slice::from_ref(&next.id)].concat(), Default::default()).run;
        run.variation = Some(Variation::Inspected { tests, restore: Vec::new(), is_in_process });
        Ok(self.make(&run, seeds).await?.changes)
    }

    /// Successive numbers give a shuffle and its reverse, starting with the reverse of the original order.
    pub fn whole(&self, mode: Mode, number: u32, seed: u64) -> NamedRun {
        let pattern = match (number, self.suite.abilities().reordering) {
            (_, Reordering::Fixed) => None,
            _ if mode != Mode::Shuffled => None,
            (0, _) => Some(Pattern::Original),
            (_, Reordering::WithinGroups) => Some(Pattern::Grouped),
            _ => Some(if number.div_ceil(2).is_multiple_of(2) { Pattern::Grouped } else { Pattern::Flat }),
        };
        let draw = |pattern| Draw { pattern, number: number.div_ceil(2), reversed: number.is_multiple_of(2) };
        let order = pattern.map_or(Draw::ORIGINAL, draw).tests(&self.suite, seed);
        let order = order.into_iter().map(|test| self.suite.id(test).to_owned()).collect();
        let launch = if mode == Mode::Native { Launch::Native } else { Launch::Fresh };
        NamedRun { load: None, launch, is_whole: true, ..FailingRun::of("", order, Default::default()).run }
    }

    /// A run of each module by itself that has one of the `tests` or is one of the `files`. None where a run of the
    /// whole suite keeps the modules apart too.
    pub fn modules_alone(&self, tests: &[&str], files: &[&str]) -> Vec<NamedRun> {
        let suite = &self.suite;
        if suite.abilities().hosting != Hosting::LoadedFirst || suite.modules().len() == 1 {
            return Vec::new();
        }
        let is_wanted = |test: &&Test| tests.contains(&&*test.id) || files.contains(&suite.module_name(test.module));
        let modules = BTreeSet::from_iter(suite.tests().iter().filter(is_wanted).map(|test| test.module));
        let ids_in =
            |module| suite.tests().iter().filter(move |test| test.module == module).map(|test| test.id.clone());
        modules.into_iter().map(|module| FailingRun::of("", ids_in(module).collect(), Default::default()).run).collect()
    }

    /// It leaves out the tests that this version lacks.
    pub async fn make(&self, run: &NamedRun, seeds: Seeds) -> Result<Outcomes> {
        let mut run = NamedRun { test_timeout: self.test_timeout, ..run.clone() };
        run.order.retain(|id| self.has(id));
        if let Some(modules) = &mut run.load {
            let own = |id: &String| self.suite.tests().iter().find(|test| test.id == *id).map(|test| test.module);
            modules.retain(|module| self.suite.modules().contains(module));
            for module in run.order.iter().filter_map(own).map(|module| self.suite.module_name(module).to_owned()) {
                modules.extend((!modules.contains(&module)).then_some(module));
            }
        }
        run.is_whole &= run.order.len() == self.suite.len();
        run.isolation.overlay = self.suite.abilities().overlay;
        run.isolation.private_network &= self.suite.abilities().private_network;
        self.serial.update(|serial| serial + 1);
        run.make(&self.executor, &self.hints, seeds, self.serial.get()).await
    }
}
