//! `flakesift run`.

use std::{
    path::{Path, PathBuf},
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use anyhow::{Context, Result, bail};
use flakesift_coordinator::store::Store;
use flakesift_proto::v1::{JobSpec, Project};
use walkdir::{DirEntry, WalkDir};

use super::{
    follow::{follow, overview_for},
    interruption, runtime,
};
use crate::{
    arguments::Run,
    delivery::Delivery,
    embedded::with_cluster,
    exit::Exit,
    git::Repository,
    output::{self, progress::Display},
    prediction::measuring::Place,
    settings::{DEFAULT_STORE, Settings},
};

/// The job's own build writes in these.
const BUILD_FOLDERS: [&str; 4] = ["__pycache__", "build", "node_modules", "target"];

/// A project, and its settings with the flags over them.
pub struct Request {
    pub project: PathBuf,
    pub settings: Settings,
}

impl Request {
    pub fn new(dir: &Path, flags: &Settings) -> Result<Self> {
        let project =
            dir.canonicalize().with_context(|| format!("cannot open the project folder {}", dir.display()))?;
        if !project.is_dir() {
            bail!(
                "{0} is not a folder. To run only that file, pass it to the test framework: flakesift run -- {0}",
                dir.display()
            );
        }
        let settings = flags.clone().relative_to(&std::env::current_dir()?).or(Settings::of_project(&project)?);
        Ok(Self { project, settings })
    }
}

impl Run {
    pub fn delivery(&self, Request { project, settings }: &Request) -> Result<Delivery> {
        let files = self.files.clone().or(settings.files());
        Delivery::new(project, settings.json.clone(), files, settings.fail_on.clone(), self.honouring)
    }

    /// `local` has the projects of a local store.
    pub fn job_spec(&self, Request { project, settings }: &Request, local: &[Project]) -> Result<JobSpec> {
        let base = self.changed_since.as_ref().or(settings.changed_since.as_ref());
        let change = base.map(|base| Repository::of(project)?.change_since(base).context("cannot use --changed-since"));
        Ok(JobSpec {
            change: change.transpose()?,
            provenance: Some(self.stamp.of_job(settings.project.as_deref(), project, local)?),
            ..settings.job_spec(project)?
        })
    }
}

pub fn run(run: &Run) -> Result<Exit> {
    let request = Request::new(&run.dir, &run.settings)?;
    let Request { project, settings } = &request;
    let (slots, mut delivery) = (settings.slots()?, run.delivery(&request)?);
    let store_path = settings.store.clone().unwrap_or_else(|| project.join(DEFAULT_STORE));
    let (spec, store) = match run.resume {
        None => {
            // Settings that are refused leave no store behind.
            let known = Store::open(&store_path).and_then(|store| store.projects()).unwrap_or_default();
            let mut spec = run.job_spec(&request, &known)?;
            delivery.prediction = run.guidance.steer(&mut spec, &request, Place::Here)?;
            (spec, Store::open_or_create(&store_path)?)
        }
        Some(job) => {
            let store = Store::open(&store_path)?;
            let stored = store.job(job)?;
            remark_on_resumed_settings(&run.settings);
            warn_of_changes(Path::new(&stored.project), UNIX_EPOCH + Duration::from_millis(stored.create_unix_millis));
            (store.spec(job)?, store)
        }
    };
    let (report, overview) = runtime()?.block_on(async {
        let interrupted = interruption()?;
        with_cluster(store, slots, async |client| {
            let job = match run.resume {
                None => client.submit(spec, Some(String::new())).await?,
                Some(job) => client.resume(&job.to_string(), settings.limits()).await?,
            };
            let report = follow(client, &job.id, Display::local(), interrupted).await?;
            Ok((report, overview_for(&delivery, client, &job.id).await?))
        })
        .await
    })?;
    let store_flag = run.settings.store.iter().flat_map(|store| ["--store".to_owned(), store.display().to_string()]);
    let command = ["flakesift", "run"].map(String::from).into_iter().chain(store_flag).collect();
    let resume = resume_command(command, &run.dir, &report.job);
    delivery.deliver(report, overview, Some(&resume))
}

pub fn remark_on_resumed_settings(flags: &Settings) {
    if flags.defines_a_job() {
        output::remark("A resumed job keeps its own settings. Only -j, --max-runs, --budget and the output's apply.");
    }
}

pub fn resume_command(mut command: Vec<String>, dir: &Path, job: &str) -> String {
    command.extend((dir != Path::new(".")).then(|| dir.display().to_string()));
    shlex::try_join(command.iter().map(String::as_str).chain(["--resume", job])).unwrap_or_default()
}

/// Runs from before and after an edit would be judged as one.
fn warn_of_changes(project: &Path, since: SystemTime) {
    let is_generated = |entry: &DirEntry| {
        let name = entry.file_name().to_string_lossy();
        let is_built = entry.file_type().is_dir() && BUILD_FOLDERS.contains(&&*name);
        entry.depth() > 0 && (name.starts_with('.') || is_built || entry.path().join("store.redb").exists())
    };
    let mut files =
        WalkDir::new(project).into_iter().filter_entry(|entry| !is_generated(entry)).flatten().take(200_000);
    let is_newer = |file: &DirEntry| {
        file.file_type().is_file() && file.metadata().ok().and_then(|found| found.modified().ok()) > Some(since)
    };
    if let Some(file) = files.find(is_newer) {
        let file = file.path().strip_prefix(project).unwrap_or(file.path());
        output::remark(&format!(
            "{} has changed since this job began. If that affects any test, start a new job instead.",
            file.display()
        ));
    }
}
