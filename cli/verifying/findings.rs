//! Finds the flakes that a user names, with the job that found them and how that ran its tests.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use anyhow::{Result, bail};
use clap::Args;
use flakesift_client::Client;
use flakesift_coordinator::store::JobId;
use flakesift_core::{
    outcome::Failure,
    policy::FIRST_TIMEOUT,
    report::{Cost, FailureCount, Report, TestReport, Verdict},
    select::named,
    verification::{FixState, Verification},
};
use flakesift_proto::v1::{self, Execution, JobSpec};

use super::{
    earlier,
    flake::Flake,
    version::{Setup, replay_of},
};
use crate::{
    flags::{StoreLocation, hiding, provenance::ProjectFlag, remote::Remote, settings::Settings},
    output::{self, Destination},
    quarantine::QuarantineFile,
    session::{
        backend::{IfMissing, project_folder},
        fixes,
        history::{CurrentProject, recorded},
        request::Request,
        runtime,
        source::Source,
    },
};

const MOST_JOBS: usize = 50;
const LEAST_TIMEOUT: Duration = Duration::from_secs(30);
const OTHER_FLAGS: [&str; 3] = ["max_runs", "no_fork", "slots"];

/// The flags that `verify` and `fix` share. The job's own settings hold wherever these say nothing.
#[derive(Args)]
#[command(mut_args = hiding(&Settings::SEARCH_FLAGS), mut_args = hiding(&Settings::VERDICT_FLAGS), mut_args = hiding(&OTHER_FLAGS))]
pub struct FindingFlags {
    /// The job that found it [default: the latest that did]
    #[arg(long)]
    job: Option<JobId>,

    #[command(flatten)]
    settings: Settings,

    #[command(flatten)]
    project: ProjectFlag,

    #[command(flatten)]
    remote: Remote,
}

/// Flakes that were found at one version of the code.
pub struct Findings {
    pub flakes: Vec<Flake>,
    /// The job's other tests that fail whatever their order.
    pub known: Vec<String>,
    /// Empty if it is not known.
    pub commit: String,
    /// The file with the job's uncommitted code, if there is one.
    pub kept: Option<PathBuf>,
    pub setup: Setup,
}

impl FindingFlags {
    pub fn destination(&self) -> Result<Destination> {
        Destination::check(self.settings.json.clone())
    }

    pub fn budget(&self) -> Option<Duration> {
        self.settings.limits().budget
    }

    fn location(&self) -> StoreLocation {
        StoreLocation { store: self.settings.store.clone(), remote: self.remote.clone() }
    }

    fn ask<T>(&self, question: impl AsyncFnOnce(&Client, v1::Provenance) -> Result<T>) -> Result<T> {
        let CurrentProject { backend, provenance, .. } =
            CurrentProject::find(&self.location(), &self.project, IfMissing::Refuse)?;
        runtime()?.block_on(backend.with_client(None, async |client| question(client, provenance).await))
    }

    /// Without a pattern, these are all findings of the latest job.
    pub fn find(&self, patterns: &[String]) -> Result<Vec<Findings>> {
        let (source, project) = (Source::find(&self.location())?, project_folder()?);
        let (mut left, mut found, mut latest) = (patterns.to_vec(), Vec::new(), None);
        let jobs = if self.job.is_none() && !patterns.is_empty() {
            source.own_jobs()?
        } else {
            source.own_newest_first(self.job)?
        };
        for job in jobs.into_iter().take(if patterns.is_empty() { 1 } else { MOST_JOBS }) {
            let (report, store) =
                (source.report(job)?, if let Source::Store(store) = &source { Some(store) } else { None });
            let spec = store.map(|store| store.spec(job)).transpose()?;
            latest = latest.or(spec.clone());
            let tests = take_named(&report, &mut left, patterns.is_empty());
            if !tests.is_empty() {
                source.fetch_replays(&report);
                let is_unordered = |test: &&TestReport| test.verdict == Verdict::Nod && test.flaky;
                found.push(Findings {
                    flakes: tests
                        .into_iter()
                        .map(|test| Flake::of(test, |command| replay_of(&project, command)))
                        .collect(),
                    known: report.tests.iter().filter(is_unordered).map(|test| test.id.clone()).collect(),
                    commit: source.job(job)?.revision.unwrap_or_default().commit,
                    kept: store.map(|store| earlier::file_of(&store.source_folder(), &report.job)),
                    setup: self.setup(spec, Some(&report.cost))?,
                });
            }
            if left.is_empty() {
                break;
            }
        }
        drop(source);
        for pattern in left {
            found.push(self.imported(&pattern, latest.clone())?);
        }
        Ok(found)
    }

    fn imported(&self, pattern: &str, latest: Option<JobSpec>) -> Result<Findings> {
        let record = self.ask(async |client, provenance| recorded(client, &provenance.project, pattern).await)?;
        let Some(record) = record.filter(|record| !record.signatures.is_empty()) else {
            bail!(
                "no test that matches {pattern:?} is known to have failed. Run `flakesift run` on the code before the \
                 edit, or import the report of a failure"
            );
        };
        let failure = |own: &v1::Signature| {
            FailureCount::new(Failure { error_type: own.r#type.clone(), message: own.latest_message.clone() }, 1)
        };
        let last = record.signatures.iter().filter_map(|own| own.last.clone()).max_by_key(|own| own.commit_unix_millis);
        let failures = record.signatures.iter().map(failure).collect();
        Ok(Findings {
            flakes: vec![Flake { id: record.id, report: None, failures, causes: Vec::new() }],
            known: Vec::new(),
            commit: last.unwrap_or_default().commit,
            kept: None,
            setup: self.setup(latest, None)?,
        })
    }

    fn setup(&self, of_job: Option<JobSpec>, cost: Option<&Cost>) -> Result<Setup> {
        let Request { project, settings } = Request::new(&project_folder()?, &self.settings)?;
        let mut spec = settings.job_spec(&project)?;
        if let Some(JobSpec { execution: Some(old), selection, policy, .. }) = of_job {
            let given = self.settings.clone().relative_to(&std::env::current_dir()?).job_spec(&project)?;
            let new = spec.execution.take().unwrap_or_default();
            spec.execution = Some(over(given.execution.unwrap_or_default(), old, new));
            spec.selection = selection;
            let timeout = &mut spec.policy.get_or_insert_default().test_timeout_millis;
            *timeout = timeout.or(policy.and_then(|policy| policy.test_timeout_millis));
        }
        let chosen = spec.policy.as_ref().and_then(|policy| policy.test_timeout_millis).map(Duration::from_millis);
        let wall = cost.and_then(|cost| Duration::try_from_secs_f64(cost.wall_seconds).ok());
        // No test that passed can have taken longer than its job.
        let test_timeout = chosen.or(wall.map(|wall| wall.max(LEAST_TIMEOUT))).unwrap_or(FIRST_TIMEOUT);
        let round_time =
            wall.zip(cost).map(|(wall, cost)| wall.div_f64((cost.rounds as f64).max(1.0))).unwrap_or_default();
        Ok(Setup { spec, slots: settings.slots()?, round_time, test_timeout })
    }

    /// Tells the history of the tests that are fixed in the work tree, and gives what the user should know of that.
    pub fn record<'a>(&self, verified: &Verification, edited: impl Iterator<Item = &'a String>) -> Result<String> {
        let fixed = verified.tests.iter().filter(|test| test.state == FixState::Fixed);
        let passes = fixed.map(|test| (test.id.clone(), test.trials.iter().map(|trial| trial.after.passed).sum()));
        let (passes, project) = (BTreeMap::from_iter(passes), project_folder()?);
        if passes.is_empty() {
            return Ok(String::new());
        }
        let quarantine = QuarantineFile::of(&project)?;
        let is_quarantined = passes.keys().any(|id| quarantine.entry_of(id).is_some());
        let recorded =
            self.ask(async |client, provenance| fixes::record(client, &project, provenance, passes, edited).await);
        Ok(match recorded {
            Ok(is_recorded) => output::verification::next_steps(is_recorded, is_quarantined),
            Err(error) => format!("The history has not heard of the fix: {error:#}.\n"),
        })
    }
}

/// The findings that the patterns name. Those that name any are taken out.
fn take_named(report: &Report, patterns: &mut Vec<String>, wants_all: bool) -> Vec<TestReport> {
    let is_finding = |test: &&TestReport| test.has_failed() || !test.conditions.is_empty();
    let mut wanted = vec![wants_all; report.tests.len()];
    patterns.retain(|pattern| {
        let found = named(report.tests.iter().map(|test| test.id.as_str()), pattern);
        found.iter().for_each(|&at| wanted[at] = true);
        !found.iter().any(|&at| is_finding(&&report.tests[at]))
    });
    let tests = report.tests.iter().zip(wanted).filter_map(|(test, is_wanted)| is_wanted.then_some(test));
    tests.filter(is_finding).filter(|test| !wants_all || test.verdict != Verdict::Broken).cloned().collect()
}

/// The flags that were `given`, over the job's settings. `here` has those of the project's file too.
fn over(given: Execution, job: Execution, here: Execution) -> Execution {
    fn first<T: Default + PartialEq>(given: T, job: T) -> T {
        if given == T::default() { job } else { given }
    }
    // The job may have been on another machine.
    let is_here =
        |name: &String, value: &mut String| name != "python" || !value.contains('/') || PathBuf::from(&*value).exists();
    let (mut options, secrets) = (job.runner_options, job.secret_digests.into_keys());
    options.retain(is_here);
    let secrets = secrets.filter_map(|name| Some((name.clone(), std::env::var(name).ok()?)));
    Execution {
        runner: first(given.runner, job.runner),
        runner_args: first(given.runner_args, job.runner_args),
        runner_options: here.runner_options.into_iter().chain(options).chain(given.runner_options).collect(),
        sandbox: first(given.sandbox, job.sandbox),
        shared_paths: first(given.shared_paths, job.shared_paths),
        before_run: first(given.before_run, job.before_run),
        after_run: first(given.after_run, job.after_run),
        env: here.env.into_iter().chain(job.env).chain(secrets).chain(given.env).collect(),
        ..here
    }
}
