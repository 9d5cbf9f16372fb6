//! A replay file: one run, by the names of its tests, for findings that a runner's own command cannot show.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
};

use flakesift_core::{
    delay::Delay,
    overlap::{Arrangement, Pairing},
    provocation::Provocation,
    run::{Load, RunSpec, Variation},
    suite::{Suite, TestIx},
};
use flakesift_proto::v1::{Execution, JobSpec, Sandbox};
use serde::{Deserialize, Serialize};

/// Format 2 adds `pairing`, `delay` and some conditions. A file without those is written in format 1, so that earlier
/// releases still read it.
const FORMAT: u32 = 2;
const CONDITIONS_OF_FORMAT_2: [Provocation; 4] =
    [Provocation::Delays, Provocation::Second, Provocation::EarlyTimers, Provocation::Unordered];
/// Where in its project a client keeps the replay files of jobs that it submitted.
pub const DOWNLOADS: &str = ".flakesift/replays";

#[derive(Debug, Serialize, Deserialize)]
pub struct Replay {
    kind: Kind,
    format: u32,
    /// The test that is expected to fail, and its module.
    pub test: String,
    pub module: String,
    pub order: Vec<String>,
    /// `None` for the whole suite.
    pub load: Option<Vec<String>>,
    pub hash_seed: u32,
    pub generator_seed: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub condition: Option<Provocation>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub delay: Option<Delay>,
    /// For a race: the two tests of the order run at once, in the project's own framework.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pairing: Option<Pairing>,
    pub overlay: bool,
    pub private_network: bool,
    pub test_timeout_millis: Option<u64>,
    pub project_dir: String,
    pub(crate) runner: String,
    pub(crate) runner_args: Vec<String>,
    pub runner_options: BTreeMap<String, String>,
    pub(crate) shared_paths: Vec<String>,
    pub(crate) before_run: String,
    pub(crate) after_run: String,
    /// The names of the job's variables. Their values may be secret.
    #[serde(default)]
    pub env: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Kind {
    FlakesiftReplay,
}

#[derive(Debug, thiserror::Error)]
pub enum InvalidReplay {
    #[error("it is not a replay file ({0}). Use the path from a report's `reproduce` command")]
    Malformed(#[from] serde_json::Error),
    #[error("it has format {0}, and this flakesift reads up to {FORMAT}. Upgrade flakesift")]
    Newer(u32),
    #[error("its order does not hold its test in its place, or holds one twice")]
    Inconsistent,
}

impl Replay {
    pub(crate) fn of(job: &JobSpec, suite: &Suite, test: TestIx, run: &RunSpec) -> Self {
        let tests = run.order.tests(suite, job.seed);
        let modules =
            || run.load.modules(suite, &tests).into_iter().map(|module| suite.module_name(module).to_owned()).collect();
        let Execution {
            project_dir,
            runner,
            runner_args,
            runner_options,
            shared_paths,
            before_run,
            after_run,
            env,
            secret_digests,
            ..
        } = job.execution.clone().unwrap_or_default();
        let pairing = run.arrangement().and_then(Arrangement::pairing);
        let is_new = pairing.is_some() || run.provocation().is_some_and(|own| CONDITIONS_OF_FORMAT_2.contains(&own));
        Self {
            kind: Kind::FlakesiftReplay,
            format: if is_new { FORMAT } else { 1 },
            delay: run.variation.as_ref().and_then(Variation::delay).cloned(),
            pairing,
            test: suite.id(test).to_owned(),
            module: suite.module_name(suite.module_of(test)).to_owned(),
            order: tests.iter().map(|&test| suite.id(test).to_owned()).collect(),
            load: (run.load != Load::Suite).then(modules),
            hash_seed: run.seeds.hash,
            generator_seed: run.seeds.generator,
            condition: run.provocation(),
            overlay: run.isolation.overlay,
            private_network: run.isolation.private_network,
            test_timeout_millis: job.policy.as_ref().and_then(|policy| policy.test_timeout_millis),
            project_dir,
            runner,
            runner_args,
            runner_options,
            shared_paths,
            before_run,
            after_run,
            env: env.into_keys().chain(secret_digests.into_keys()).collect(),
        }
    }

    pub fn parse(text: &str) -> Result<Self, InvalidReplay> {
        #[derive(Deserialize)]
        struct Header {
            kind: Kind,
            format: u32,
        }
        let Header { kind: Kind::FlakesiftReplay, format } = serde_json::from_str(text)?;
        if format > FORMAT {
            return Err(InvalidReplay::Newer(format));
        }
        let replay: Self = serde_json::from_str(text)?;
        let distinct: std::collections::HashSet<&String> = replay.order.iter().collect();
        let has_its_pair =
            replay.pairing.is_none() || replay.order.get(1..) == Some(std::slice::from_ref(&replay.test));
        if distinct.contains(&replay.test) && distinct.len() == replay.order.len() && has_its_pair {
            Ok(replay)
        } else {
            Err(InvalidReplay::Inconsistent)
        }
    }

    /// `env` has the values that the job's variables have here.
    pub fn execution(&self, env: BTreeMap<String, String>) -> Execution {
        Execution {
            project_dir: self.project_dir.clone(),
            runner: self.runner.clone(),
            runner_args: self.runner_args.clone(),
            runner_options: self.runner_options.clone(),
            sandbox: Sandbox::Unspecified.into(),
            shared_paths: self.shared_paths.clone(),
            before_run: self.before_run.clone(),
            after_run: self.after_run.clone(),
            no_fork: true,
            env,
            ..Execution::default()
        }
    }

    pub(crate) fn write(&self, path: &Path) -> io::Result<()> {
        path.parent().map(fs::create_dir_all).transpose()?;
        fs::write(path, serde_json::to_string_pretty(self)? + "\n")
    }
}

/// A report, or a part of one, and the replay files that its commands read, which have yet to be written.
#[must_use]
pub struct WithReplays<T> {
    pub value: T,
    pub replays: Vec<(PathBuf, Replay)>,
}

impl<T> WithReplays<T> {
    pub fn write_replays(self) -> T {
        for (path, replay) in self.replays {
            if let Err(error) = replay.write(&path) {
                tracing::warn!(path = %path.display(), %error, "cannot write a replay file");
            }
        }
        self.value
    }
}
