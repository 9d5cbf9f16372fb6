//! `flakesift submit`.

use std::path::Path;

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use flakesift_client::{Client, Uploaded};
use flakesift_core::report::counted;
use flakesift_proto::v1::{self, JobSpec};

use super::{
    follow::{fetch_replays, follow, overview_for},
    interruption,
    run::{Request, remark_on_resumed_settings, resume_command},
    runtime,
};
use crate::{
    arguments::Submit,
    exit::Exit,
    output::{self, progress::Display},
    prediction::measuring::Place,
};

pub fn submit(Submit { run, remote: remote_flags, cluster, detach, idempotency_key }: Submit) -> Result<Exit> {
    ensure!(run.settings.store.is_none(), "the coordinator keeps a submitted job. Leave out --store");
    let request = Request::new(&run.dir, &run.settings)?;
    let Request { project, settings } = &request;
    if run.settings.slots.is_some() {
        output::remark("-j has no effect here: a job gets its share of the workers' slots.");
    }
    let mut delivery = run.delivery(&request)?;
    let remote = remote_flags.clone().or(settings.remote());
    let cluster = settings.cluster().overridden_by(cluster);
    let mut job = match run.resume {
        None => Ok(run.job_spec(&request, &[])?),
        Some(job) => Err(job),
    };
    if let Ok(spec) = &mut job {
        cluster.apply(spec);
        let place = Place::Cluster { remote: &remote, key: idempotency_key.as_deref() };
        delivery.prediction = run.guidance.steer(spec, &request, place)?;
    }
    runtime()?.block_on(async {
        let mut interrupted = std::pin::pin!(interruption()?);
        let prepare = async {
            let client = remote.client().await?;
            match &mut job {
                Ok(spec) => upload(&client, project, spec).await?,
                Err(_) => remark_on_resumed_settings(&run.settings),
            }
            anyhow::Ok(client)
        };
        let client = tokio::select! {
            prepared = prepare => prepared?,
            () = &mut interrupted => return Ok(Exit::Interrupted),
        };
        let v1::Job { id, .. } = match job {
            Ok(spec) => client.submit(spec, idempotency_key).await?,
            Err(job) => client.resume(&job.to_string(), settings.limits()).await?,
        };
        if detach {
            output::say(&format!("To follow it: {}", shell(remote_flags.command("watch"), &id)));
            output::print(&format!("{id}\n"))?;
            return Ok(Exit::Success);
        }
        let report = follow(&client, &id, Display::remote(), interrupted).await?;
        fetch_replays(&client, &report, project).await;
        let resume = resume_command(remote_flags.command("submit"), &run.dir, &id);
        delivery.deliver(report, overview_for(&delivery, &client, &id).await?, Some(&resume))
    })
}

fn shell(words: Vec<String>, last: &str) -> String {
    shlex::try_join(words.iter().map(String::as_str).chain([last])).unwrap_or_default()
}

pub async fn upload(client: &Client, project: &Path, spec: &mut JobSpec) -> Result<()> {
    let uploaded = client.upload(project).await?;
    output::say(&format!(
        "Uploaded {} of {} ({}) to {}",
        uploaded.files_sent,
        counted(uploaded.files, "file"),
        ByteSize(uploaded.bytes_sent),
        client.connection().address()
    ));
    move_to_workers(spec, project, uploaded);
    Ok(())
}

/// Makes it a job on the snapshot of `project`.
pub fn move_to_workers(spec: &mut JobSpec, project: &Path, uploaded: Uploaded) {
    let execution = spec.execution.get_or_insert_default();
    execution.snapshot = Some(uploaded.snapshot);
    // The project is somewhere else on a worker.
    let paths =
        execution.runner_options.values_mut().chain(&mut execution.shared_paths).chain(&mut execution.runner_args);
    for path in paths {
        if let Ok(inside) = Path::new(path).strip_prefix(project) {
            *path = Path::new(".").join(inside).to_string_lossy().into_owned();
        }
    }
}
