//! Gives the tests in files of features their verdicts, from other files, or from jobs and the history.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use clap::Args;
use flakesift_client::{Client, Code, Error};
use flakesift_coordinator::store::{JobId, Store};
use flakesift_core::report::{Verdict, counted};
use flakesift_predict::{
    dataset::{Dataset, Example, is_label},
    tables,
};
use flakesift_proto::v1;
use futures::TryStreamExt;

use super::{models::read_examples, source::Source};
use crate::{
    flags::{StoreLocation, settings::DEFAULT_STORE},
    input, output,
};

/// Of each project. Older ones are about other code.
const LATEST_JOBS: usize = 20;

type Verdicts = HashMap<String, Verdict>;

#[derive(Args)]
pub struct Labelling {
    /// Files from `flakesift features`. Each is one project, unless it has a column `project`
    #[arg(required = true, value_name = "FEATURES")]
    files: Vec<PathBuf>,

    /// CSV with the columns test and verdict, as from `run --csv`. Give one for all, or one for each in the same order
    /// [default: a column `verdict`, or else the store's latest jobs and its history]
    #[arg(long, value_name = "FILE", conflicts_with_all = ["job", "store"])]
    verdicts: Vec<PathBuf>,

    /// Take verdicts only from this job
    #[arg(long)]
    job: Vec<JobId>,

    #[command(flatten)]
    location: StoreLocation,
}

impl Labelling {
    pub fn inputs(&self) -> impl Iterator<Item = &Path> {
        self.files.iter().chain(&self.verdicts).map(PathBuf::as_path)
    }

    pub fn dataset(&self) -> Result<Dataset> {
        let (files, given) = (self.files.len(), self.verdicts.len());
        ensure!(
            given <= 1 || given == files,
            "there are {given} --verdicts for {}. Give one for all, or one for each",
            counted(files, "file")
        );
        let (mut all, mut known, mut seen) = (Vec::new(), HashMap::new(), HashSet::new());
        let tables: Vec<Vec<Example>> = self.verdicts.iter().map(|file| read_verdicts(file)).collect::<Result<_>>()?;
        for (at, file) in self.files.iter().enumerate() {
            let mut examples = read_examples(file)?;
            examples.sort_by(|one, other| one.project.cmp(&other.project));
            let has_own = examples.iter().any(|example| example.verdict.is_some());
            let candidates = match tables.get(at).or(tables.first()) {
                Some(table) => Some(&by_project(table)),
                None if has_own && self.job.is_empty() && self.location.store.is_none() => None,
                None => {
                    let store = self.store_beside(file);
                    if !known.contains_key(&store) {
                        let verdicts = self.of_jobs(store.as_deref()).with_context(|| {
                            format!("{} has no verdicts, so give --verdicts or a store with them", file.display())
                        })?;
                        known.insert(store.clone(), verdicts);
                    }
                    known.get(&store)
                }
            };
            for tests in examples.chunk_by_mut(|one, next| one.project == next.project) {
                candidates.into_iter().for_each(|candidates| label(tests, candidates));
            }
            ensure!(
                examples.iter().any(|example| example.verdict.is_some_and(is_label)),
                "no test of {} has the verdict non-flaky, nod or od. Let `flakesift run` finish on its project first",
                file.display()
            );
            for mut example in examples {
                if example.project.is_empty() {
                    example.project = file.display().to_string();
                }
                let is_new = seen.insert((example.project.clone(), example.id.clone()));
                ensure!(
                    is_new,
                    "{} repeats the test {:?} of an earlier file. Give each test once",
                    file.display(),
                    example.id
                );
                all.push(example);
            }
        }
        let data = Dataset::new(all);
        if data.left_out > 0 {
            output::remark(&format!(
                "Left out {} that lack features, or the verdict non-flaky, nod or od.",
                counted(data.left_out, "test")
            ));
        }
        Ok(data)
    }

    /// A file in a project's folder goes with that project's store, unless a flag names another place.
    fn store_beside(&self, file: &Path) -> Option<PathBuf> {
        let is_named = self.location.store.is_some() || self.location.remote.coordinator.is_some();
        let file = file.canonicalize().ok().filter(|_| !is_named)?;
        file.ancestors().map(|folder| folder.join(DEFAULT_STORE)).find(|store| Store::is_at(store))
    }

    fn of_jobs(&self, store: Option<&Path>) -> Result<BTreeMap<String, Verdicts>> {
        let source = match store {
            Some(store) => Source::Store(Store::open(store)?),
            None => Source::find(&self.location)?,
        };
        let jobs = match &self.job[..] {
            [] => source.jobs()?,
            chosen => chosen.iter().map(|&job| source.job(job)).collect::<Result<_>>()?,
        };
        let (mut projects, mut read, mut names) = (BTreeMap::<_, Verdicts>::new(), HashMap::new(), HashMap::new());
        for job in jobs {
            let read = read.entry(job.project_dir.clone()).or_insert(0);
            *read += 1;
            let Some(id) = job.id.parse().ok().filter(|_| *read <= LATEST_JOBS) else { continue };
            names.entry(job.project_dir.clone()).or_insert(job.project);
            let verdicts = projects.entry(job.project_dir).or_default();
            for test in source.report(id)?.tests.into_iter().filter(|test| is_label(test.verdict)) {
                // A job in the original order alone, such as a sweep's, cannot tell that a test is not OD.
                if test.flaky || test.outcomes.shuffled.total() > 0 || !self.job.is_empty() {
                    verdicts.entry(test.id).or_insert(test.verdict);
                }
            }
        }
        source.with_client(async |client| {
            for (folder, verdicts) in projects.iter_mut().filter(|_| self.job.is_empty()) {
                verdicts.extend(flakes_in_history(client, &names[folder]).await?);
            }
            Ok(())
        })?;
        Ok(projects)
    }
}

/// Most flakes are too rare for one job to see. One that no job has explained is NOD, as it fails in the usual order.
async fn flakes_in_history(client: &Client, project: &str) -> Result<Verdicts> {
    let scope = Some(v1::Scope { project: project.to_owned(), ..v1::Scope::default() });
    let request = v1::ListUnstableTestsRequest { scope, criteria: None, all_failing: false };
    let pages: Vec<_> = match async { client.list_unstable_tests(request).await?.try_collect().await }.await {
        Err(Error::Refused { code: Code::NotFound, .. }) => Vec::new(),
        pages => pages?,
    };
    let label = |test: v1::UnstableTest| {
        let is_od = test.standing.filter(v1::Standing::is_flaky)?.state() == v1::TestState::Od;
        Some((test.id, if is_od { Verdict::Od } else { Verdict::Nod }))
    };
    Ok(pages.into_iter().flat_map(|page| page.tests).filter_map(label).collect())
}

fn read_verdicts(file: &Path) -> Result<Vec<Example>> {
    tables::verdicts(input::open(file)?).with_context(|| format!("cannot use {}", file.display()))
}

fn by_project(table: &[Example]) -> BTreeMap<String, Verdicts> {
    let mut projects = BTreeMap::<_, Verdicts>::new();
    for Example { project, id, verdict, .. } in table {
        projects.entry(project.clone()).or_default().extend(verdict.map(|verdict| (id.clone(), verdict)));
    }
    projects
}

/// Ids recur among projects, so the verdicts come from one: that of the same name, or with the most ids in common.
fn label(tests: &mut [Example], projects: &BTreeMap<String, Verdicts>) {
    let in_common = |verdicts: &&Verdicts| tests.iter().filter(|test| verdicts.contains_key(&test.id)).count();
    let namesake = tests.first().and_then(|test| projects.get(&test.project));
    let verdicts = namesake.or_else(|| projects.values().max_by_key(in_common));
    for test in tests {
        test.verdict = verdicts.and_then(|verdicts| verdicts.get(&test.id)).copied();
    }
}
