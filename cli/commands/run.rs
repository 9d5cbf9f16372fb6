//! `flakesift run`.

use std::{path::Path, sync::Arc, time::SystemTime};

use anyhow::{Context, Result, anyhow, bail, ensure};
use flakesift_coordinator::{
    Started,
    store::{JobId, Store},
};
use flakesift_core::report::Report;
use flakesift_proto::v1::JobSpec;
use walkdir::{DirEntry, WalkDir};

use super::{interruption, runtime};
use crate::{
    arguments::Run,
    embedded::Embedded,
    exit::Exit,
    output::{self, Destination, progress::Display},
    settings::{DEFAULT_STORE, Settings},
};

enum Request {
    New(Box<JobSpec>),
    Resume(JobId),
}

pub fn run(Run { dir, resume, settings: flags }: Run) -> Result<Exit> {
    let project = dir.canonicalize().with_context(|| format!("cannot open the project folder {}", dir.display()))?;
    if !project.is_dir() {
        bail!(
            "{0} is not a folder. To run only that file, pass it to the test framework: flakesift run -- {0}",
            dir.display()
        );
    }
    let settings = flags.clone().relative_to(&std::env::current_dir()?).or(Settings::of_project(&project)?);
    let slots = settings.slots()?;
    let destination = Destination::check(settings.json.clone())?;
    let store_path = settings.store.clone().unwrap_or_else(|| project.join(DEFAULT_STORE));

    let (store, request) = match resume {
        None => {
            let spec = settings.job_spec(&project)?;
            (Store::open_or_create(&store_path)?, Request::New(spec.into()))
        }
        Some(job) => {
            let store = Store::open(&store_path)?;
            let stored = store.job(job)?;
            if flags.defines_a_job() {
                output::remark(
                    "A resumed job keeps its own settings. Only -j, --max-runs, --budget and the output's apply.",
                );
            }
            warn_of_changes(Path::new(&stored.spec.execution.unwrap_or_default().project_dir), stored.created);
            (store, Request::Resume(job))
        }
    };

    let runtime = runtime()?;
    let (report, engine) = runtime.block_on(async {
        let interrupted = interruption()?;
        let (mut embedded, engine) = Embedded::start(store, slots).await?;
        let started = match request {
            Request::Resume(job) => embedded.coordinator.resume(job, settings.limits()).await,
            Request::New(spec) => embedded.coordinator.submit(*spec).await,
        };
        let report = follow(&mut embedded, started?, slots, interrupted).await;
        embedded.stop().await;
        anyhow::Ok((report, engine))
    })?;
    drop(runtime);
    engine.join().map_err(|_| {
        anyhow!("the coordinator crashed. The job's finished runs are kept, and --resume goes on from them")
    })?;

    let report = report?;
    let mut resume = vec!["flakesift".to_owned(), "run".to_owned()];
    resume.extend((dir != Path::new(".")).then(|| dir.display().to_string()));
    resume.extend(flags.store.iter().flat_map(|store| ["--store".to_owned(), store.display().to_string()]));
    let resume = shlex::try_join(resume.iter().map(String::as_str)).unwrap_or_default();
    destination.deliver(&report, Some(&format!("{resume} --resume {}", report.job)))?;
    Ok(Exit::of(&report, &settings.fail_on))
}

/// Shows the job's progress until it has a report.
async fn follow(
    embedded: &mut Embedded,
    Started { id, mut view }: Started,
    slots: u32,
    interrupted: impl Future<Output = ()>,
) -> Result<Arc<Report>> {
    let mut display = Display::new(id, slots);
    let mut interrupted = std::pin::pin!(interrupted);
    let mut is_stopping = false;
    loop {
        {
            let view = view.borrow_and_update();
            display.update(&view);
            if let Some(report) = &view.report {
                return Ok(report.clone());
            }
        }
        tokio::select! {
            changed = view.changed() => ensure!(changed.is_ok(), "the coordinator stopped"),
            () = &mut interrupted, if !is_stopping => {
                is_stopping = true;
                embedded.coordinator.interrupt(id).await?;
            }
            failed = &mut embedded.worker => {
                embedded.coordinator.interrupt(id).await?;
                failed??;
                bail!("the worker stopped");
            }
        }
    }
}

/// Runs from before and after an edit would be judged as one.
fn warn_of_changes(project: &Path, since: SystemTime) {
    let is_generated = |entry: &DirEntry| {
        let name = entry.file_name().to_string_lossy();
        entry.depth() > 0
            && (name.starts_with('.') || name == "__pycache__" || entry.path().join("store.redb").exists())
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
