//! Gets a project's features from a job that makes one instrumented run.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Result, bail, ensure};
use clap::Args;
use flakesift_client::Client;
use flakesift_coordinator::store::Store;
use flakesift_core::{
    features::{Feature, Features, TestFeatures},
    report::{JobState, counted},
};
use flakesift_proto::v1::{self, FileEdits, JobSpec};
use tempfile::TempDir;

use super::{embedded::with_cluster, follow::follow, request::Request, runtime, upload::upload};
use crate::{
    exit::Interruption,
    flags::{
        hiding,
        remote::Remote,
        settings::{ClusterSettings, Settings},
    },
    git::Repository,
    output::{self, progress::Display},
    signals::interruption,
};

/// Those of `run` that mean nothing for one run.
const OTHER_FLAGS: [&str; 7] = ["confidence", "prior", "fail_on", "max_runs", "slots", "store", "no_fork"];

/// The flags that say what to measure, and where.
#[derive(Args)]
#[command(mut_args = hiding(&Settings::SEARCH_FLAGS), mut_args = hiding(&OTHER_FLAGS))]
pub struct Subject {
    /// The project's folder
    #[arg(default_value = ".")]
    pub dir: PathBuf,

    #[command(flatten)]
    pub settings: Settings,

    #[command(flatten)]
    cluster: ClusterSettings,

    #[command(flatten)]
    remote: Remote,
}

pub enum MeasureOn<'a> {
    Here,
    /// `key` is the idempotency key of the job that the features are for.
    Cluster {
        remote: &'a Remote,
        cluster: &'a ClusterSettings,
        key: Option<&'a str>,
    },
}

#[derive(Default)]
pub struct Measured {
    pub tests: Vec<TestFeatures>,
    /// What kept a part of the suite from running.
    pub errors: Vec<String>,
    pub time: Duration,
}

impl Subject {
    pub fn request(&self) -> Result<Request> {
        Request::new(&self.dir, &self.settings)
    }

    pub fn measure(&self, Request { project, settings }: &Request) -> Result<Measured> {
        let mut spec = settings.job_spec(project)?;
        if self.remote.coordinator.is_none() {
            return measure(spec, project, MeasureOn::Here);
        }
        let cluster = &settings.cluster().overridden_by(self.cluster.clone());
        cluster.apply(&mut spec);
        measure(
            spec,
            project,
            MeasureOn::Cluster { remote: &self.remote.clone().or(settings.remote()), cluster, key: None },
        )
    }
}

/// Measures the tests that `spec` would judge.
pub fn measure(mut spec: JobSpec, project: &Path, place: MeasureOn) -> Result<Measured> {
    let edits = Repository::of(project).ok().map(|repository| repository.edits());
    let no_history = match &edits {
        None => Some("the project is not in a git repository".into()),
        Some(edits) => edits.as_ref().err().map(|error| format!("{error:#}")),
    };
    let edits = edits.and_then(Result::ok).unwrap_or_default().0.into_iter();
    let edits = edits.map(|(path, counts)| FileEdits { path, counts }).collect();
    spec.execution.get_or_insert_default().measuring = Some(v1::Measuring { has_history: no_history.is_none(), edits });
    spec.selection.get_or_insert_default().order.clear();
    spec.policy.get_or_insert_default().max_runs = None;
    (spec.change, spec.provenance) = (None, None);
    let scratch = TempDir::with_prefix("flakesift-features-")?;
    let measured = runtime()?.block_on(async {
        let mut interrupted = std::pin::pin!(interruption()?);
        let MeasureOn::Cluster { remote, cluster, key } = place else {
            let work =
                async |client: &Client| of_job(client, spec, Some(String::new()), Display::local(), interrupted).await;
            return with_cluster(Store::open_or_create(&scratch.path().join("store"))?, 1, work).await;
        };
        let prepare = async {
            let client = remote.client().await?;
            upload(&client, project, cluster, &mut spec).await.map(|()| client)
        };
        let client = tokio::select! {
            prepared = prepare => prepared?,
            () = &mut interrupted => bail!(Interruption),
        };
        of_job(&client, spec, key.map(|key| format!("{key}-features")), Display::remote(), interrupted).await
    })?;
    remark_on_gaps(&measured.tests, no_history);
    Ok(measured)
}

async fn of_job(
    client: &Client,
    spec: JobSpec,
    key: Option<String>,
    display: Display,
    interrupted: impl Future<Output = ()>,
) -> Result<Measured> {
    let job = client.submit(spec, key).await?.id;
    let report = follow(client, &job, display.measuring(), interrupted).await?;
    ensure!(report.state != JobState::Interrupted, Interruption);
    let tests: Vec<TestFeatures> = client.features(&job).await?.into_iter().map(Into::into).collect();
    let errors = report.errors;
    if tests.iter().all(|test| test.features == Features::default()) {
        ensure!(errors.is_empty(), "{}", errors.join("\n"));
        bail!("no test was measured. If the --budget ended the run, give a longer one");
    }
    Ok(Measured { tests, errors, time: Duration::try_from_secs_f64(report.cost.wall_seconds).unwrap_or_default() })
}

fn remark_on_gaps(tests: &[TestFeatures], no_history: Option<String>) {
    if tests.iter().all(|test| test.features[Feature::CoveredLines].is_none()) {
        return output::remark("This runner gives only execution_time. The other features need pytest.");
    }
    no_history.iter().for_each(|why| output::remark(&format!("covered_changes is missing: {why}.")));
    if let unmeasured @ 1.. = tests
        .iter()
        .filter(|test| test.features[Feature::ReadCount].or(test.features[Feature::MaxMemory]).is_none())
        .count()
    {
        output::remark(&format!(
            "{} crashed, hung or did not run, and so lacks features.",
            counted(unmeasured, "test")
        ));
    }
}
