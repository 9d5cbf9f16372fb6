//! `flakesift run`.

use std::{
    path::Path,
    time::{Duration, UNIX_EPOCH},
};

use anyhow::{Result, bail, ensure};
use clap::Args;
use flakesift_coordinator::{
    store::Store,
    webhooks::{Delivery, Webhook, announce},
};
use flakesift_core::report::{TestReport, counted};
use flakesift_proto::v1::{Job, JobSpec};
use flakesift_worker::file_newer_than;

use crate::{
    exit::Exit,
    flags::{RunFlags, StoreLocation, settings::DEFAULT_STORE, webhooks::WebhookFlags},
    git::Repository,
    output::{self, progress::Display},
    session::{
        embedded::with_cluster,
        fixes,
        follow::{complete, follow},
        measuring::MeasureOn,
        request::Request,
        runtime,
    },
    signals::interruption,
    verifying::earlier,
};

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    run: RunFlags,

    #[command(flatten)]
    webhook_flags: WebhookFlags,
}

pub fn run(Arguments { run, webhook_flags }: &Arguments) -> Result<Exit> {
    let webhooks = webhook_flags.webhooks()?;
    let request = Request::new(&run.dir, &run.settings)?;
    let Request { project, settings } = &request;
    let (slots, mut job_output) = (settings.slots()?, run.job_output(&request)?);
    let store_path = settings.store.clone().unwrap_or_else(|| project.join(DEFAULT_STORE));
    let (spec, store) = match run.resume {
        None => {
            // Settings that are refused leave no store behind.
            let known = Store::open(&store_path).and_then(|store| store.projects()).unwrap_or_default();
            let mut spec = run.job_spec(&request, &known)?;
            spec.execution.get_or_insert_default().outputs.extend(job_output.paths());
            job_output.prediction = run.model_flags.steer(&mut spec, &request, MeasureOn::Here)?;
            (spec, Store::open_or_create(&store_path)?)
        }
        Some(job) => {
            let store = Store::open(&store_path)?;
            let spec = store.spec(job)?;
            if !store.has_source_digests(job)? {
                let outputs = settings.outputs(project).into_iter().chain(job_output.paths());
                check_unchanged(&store.job(job)?, &spec, outputs)?;
            }
            (spec, store)
        }
    };
    let source_folder = store.source_folder();
    let (report, overview, name) = runtime()?.block_on(async {
        let interrupted = interruption()?;
        with_cluster(store, slots, async |client| {
            fixes::record_committed(client, project).await;
            let job = match run.resume {
                None => client.submit(spec, Some(String::new())).await?,
                Some(job) => request.resume(client, job, &run.settings).await?,
            };
            let mut report = follow(client, &job.id, Display::local(), interrupted).await?;
            let overview = complete(&job_output, client, &mut report).await?;
            Ok((report, overview, job.project))
        })
        .await
    })?;
    if report.tests.iter().any(TestReport::is_finding)
        && let Err(error) = earlier::keep(project, &source_folder, &report.job)
    {
        output::remark(&format!("`flakesift verify` will lack the code as it is now: {error:#}."));
    }
    let location = StoreLocation { store: run.settings.store.clone(), remote: Default::default() };
    let resume = location.resume_command("run", &run.dir, &report.job);
    let exit = job_output.deliver(report, overview, Some(&resume));
    if !webhooks.is_empty() && !matches!(exit, Ok(Exit::Interrupted)) {
        tell(&store_path, &name, &webhooks)
            .unwrap_or_else(|error| output::remark(&format!("No webhook was told: {error:#}.")));
    }
    exit
}

fn tell(store: &Path, project: &str, webhooks: &[Webhook]) -> Result<()> {
    let Delivery { sent, failures, unknown_owners } = announce(&Store::open(store)?, project, webhooks)?;
    failures.iter().for_each(|failure| output::remark(failure));
    for owner in unknown_owners {
        output::remark(&format!("CODEOWNERS does not have {owner}, so that webhook hears of no test. Check the name."));
    }
    output::say(&format!("Sent {} to webhooks.", counted(sent, "change")));
    Ok(())
}

/// For a job that does not know its files' digests. `outputs` are this command's.
fn check_unchanged(job: &Job, spec: &JobSpec, outputs: impl Iterator<Item = String>) -> Result<()> {
    const NEXT: &str = "and a job is about one version of the code. Start a new job";
    let (project, execution) = (Path::new(&job.project_dir), spec.execution.clone().unwrap_or_default());
    let repository = Repository::of(project).ok().filter(Repository::tracks_project);
    let commit = job.revision.as_ref().and_then(|revision| repository.as_ref()?.resolve(&revision.commit).ok());
    if let Some((then, now)) = commit.zip(repository.and_then(|repository| repository.resolve("HEAD").ok())) {
        ensure!(then == now, "job {} began at commit {then:.10}, the project is now at {now:.10}, {NEXT}", job.id);
    }
    let left_out: Vec<_> =
        outputs.chain(execution.outputs).chain(execution.shared_paths).map(|path| project.join(path)).collect();
    match file_newer_than(project, UNIX_EPOCH + Duration::from_millis(job.create_unix_millis), &left_out) {
        Some(file) => bail!("{} has changed since job {} began, {NEXT}", file.display(), job.id),
        None => Ok(()),
    }
}
