//! `flakesift run`.

use std::{
    path::Path,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use anyhow::Result;
use flakesift_coordinator::store::Store;
use walkdir::{DirEntry, WalkDir};

use super::{
    follow::{follow, overview_for},
    interruption, runtime,
};
use crate::{
    arguments::{Run, StoreLocation},
    embedded::with_cluster,
    exit::Exit,
    output::{self, progress::Display},
    prediction::measuring::Place,
    request::{Request, remark_on_resumed_settings},
    settings::DEFAULT_STORE,
};

/// The job's own build writes in these.
const BUILD_FOLDERS: [&str; 4] = ["__pycache__", "build", "node_modules", "target"];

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
            warn_of_changes(
                Path::new(&stored.project_dir),
                UNIX_EPOCH + Duration::from_millis(stored.create_unix_millis),
            );
            (store.spec(job)?, store)
        }
    };
    let (report, overview) = runtime()?.block_on(async {
        let interrupted = interruption()?;
        with_cluster(store, slots, async |client| {
            let job = match run.resume {
                None => client.submit(spec, Some(String::new())).await?,
                Some(job) => client.resume(run.settings.resumption(job)).await?,
            };
            let report = follow(client, &job.id, Display::local(), interrupted).await?;
            Ok((report, overview_for(&delivery, client, &job.id).await?))
        })
        .await
    })?;
    let location = StoreLocation { store: run.settings.store.clone(), remote: Default::default() };
    let resume = location.resume_command("run", &run.dir, &report.job);
    delivery.deliver(report, overview, Some(&resume))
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
