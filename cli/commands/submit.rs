//! `flakesift submit`.

use anyhow::Result;

use super::{
    follow::{fetch_replays, follow, overview_for},
    runtime,
};
use crate::{
    arguments::{StoreLocation, Submit},
    exit::Exit,
    output::{self, progress::Display},
    prediction::measuring::Place,
    request::Request,
    signals::interruption,
    upload::upload,
};

pub fn submit(Submit { run, remote: remote_flags, cluster, detach, idempotency_key }: Submit) -> Result<Exit> {
    let location = StoreLocation::from(remote_flags.clone());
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
        let place = Place::Cluster { remote: &remote, cluster: &cluster, key: idempotency_key.as_deref() };
        delivery.prediction = run.guidance.steer(spec, &request, place)?;
    }
    runtime()?.block_on(async {
        let mut interrupted = std::pin::pin!(interruption()?);
        let prepare = async {
            let client = remote.client().await?;
            let job = match job {
                Ok(mut spec) => {
                    upload(&client, project, &cluster, &mut spec).await?;
                    client.submit(spec, idempotency_key).await?
                }
                Err(job) => request.resume(&client, job, &run.settings).await?,
            };
            anyhow::Ok((client, job.id))
        };
        let (client, id) = tokio::select! {
            prepared = prepare => prepared?,
            () = &mut interrupted => return Ok(Exit::Interrupted),
        };
        if detach {
            if delivery.has_files() {
                output::remark("A detached job writes no report here. Give those flags to `flakesift watch`.");
            }
            output::say(&format!("To follow it: {}", location.command("watch", [&*id])));
            output::print(&format!("{id}\n"))?;
            return Ok(Exit::Success);
        }
        let report = follow(&client, &id, Display::remote(), interrupted).await?;
        fetch_replays(&client, &report, project).await;
        let resume = location.resume_command("submit", &run.dir, &id);
        delivery.deliver(report, overview_for(&delivery, &client, &id).await?, Some(&resume))
    })
}
