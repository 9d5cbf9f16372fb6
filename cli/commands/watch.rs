//! `flakesift watch`.

use anyhow::Result;
use clap::Args;
use flakesift_coordinator::store::JobId;

use crate::flags::Output;
use crate::session::backend::located;
use crate::{
    exit::Exit,
    flags::{StoreLocation, remote::Remote},
    output::{self, progress::Display},
    session::{backend::project_folder, follow, job_output::JobOutput, runtime},
    signals::interruption,
};

#[derive(Args)]
pub struct Arguments {
    /// The job's number
    pub job: JobId,

    #[command(flatten)]
    pub output: Output,

    #[command(flatten)]
    pub remote: Remote,
}

pub fn watch(Arguments { job, remote, output: wanted }: &Arguments) -> Result<Exit> {
    let (job_output, job) = (JobOutput::of(wanted)?, job.to_string());
    let location = StoreLocation::from(remote.clone());
    runtime()?.block_on(async {
        let interrupted = interruption()?;
        let watch = async {
            let client = located(remote)?.client().await?;
            let mut report = follow::watch(&client, &job, Display::remote()).await?;
            follow::fetch_replays(&client, &report, &project_folder()?).await;
            let resume = location.resume_command("submit", ".".as_ref(), &job);
            let overview = follow::complete(&job_output, &client, &mut report).await?;
            job_output.deliver(report, overview, Some(&resume))
        };
        tokio::select! {
            exit = watch => exit,
            () = interrupted => {
                output::say(&format!("Job {job} goes on. `{}` ends it.", location.command("cancel", [&*job])));
                Ok(Exit::Interrupted)
            }
        }
    })
}
