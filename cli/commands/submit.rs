//! `flakesift submit`.

use anyhow::Result;
use clap::Args;

use crate::flags::RunFlags;
use crate::flags::remote::Remote;
use crate::flags::settings::CLUSTER;
use crate::flags::settings::ClusterSettings;
use crate::{
    exit::Exit,
    flags::StoreLocation,
    output::{self, progress::Display},
    session::{
        follow::{complete, fetch_replays, follow},
        measuring::MeasureOn,
        request::Request,
        runtime,
        upload::upload,
    },
    signals::interruption,
};

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    pub run: RunFlags,

    #[command(flatten)]
    pub cluster: ClusterSettings,

    /// Print the job's number, and do not wait for it. `flakesift watch` gives its report
    #[arg(long, help_heading = CLUSTER)]
    pub detach: bool,

    /// A repeat with the same key, files and settings follows the first job instead of starting another
    #[arg(long, value_name = "KEY", help_heading = CLUSTER)]
    pub idempotency_key: Option<String>,

    #[command(flatten)]
    pub remote: Remote,
}

pub fn submit(Arguments { run, remote: remote_flags, cluster, detach, idempotency_key }: Arguments) -> Result<Exit> {
    let location = StoreLocation::from(remote_flags.clone());
    let request = Request::new(&run.dir, &run.settings)?;
    let Request { project, settings } = &request;
    if run.settings.slots.is_some() {
        output::remark("-j has no effect here: a job gets its share of the workers' slots.");
    }
    let mut job_output = run.job_output(&request)?;
    let remote = remote_flags.clone().or(settings.remote());
    let cluster = settings.cluster().overridden_by(cluster);
    let mut job = match run.resume {
        None => Ok(run.job_spec(&request, &[])?),
        Some(job) => Err(job),
    };
    if let Ok(spec) = &mut job {
        cluster.apply(spec);
        let place = MeasureOn::Cluster { remote: &remote, cluster: &cluster, key: idempotency_key.as_deref() };
        job_output.prediction = run.model_flags.steer(spec, &request, place)?;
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
            if job_output.has_files() {
                output::remark("A detached job writes no report here. Give those flags to `flakesift watch`.");
            }
            output::say(&format!("To follow it: {}", location.command("watch", [&*id])));
            output::print(&format!("{id}\n"))?;
            return Ok(Exit::Success);
        }
        let mut report = follow(&client, &id, Display::remote(), interrupted).await?;
        fetch_replays(&client, &report, project).await;
        let resume = location.resume_command("submit", &run.dir, &id);
        let overview = complete(&job_output, &client, &mut report).await?;
        job_output.deliver(report, overview, Some(&resume))
    })
}
