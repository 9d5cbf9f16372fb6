//! `flakesift cancel`.

use anyhow::Result;
use clap::Args;
use flakesift_coordinator::store::JobId;
use flakesift_proto::v1::JobState;

use crate::session::backend::located;
use crate::{
    exit::Exit,
    flags::{StoreLocation, remote::Remote},
    output,
    session::runtime,
};

#[derive(Args)]
pub struct Arguments {
    /// The job's number
    pub job: JobId,

    #[command(flatten)]
    pub remote: Remote,
}

pub fn cancel(Arguments { job, remote }: &Arguments) -> Result<Exit> {
    let ended =
        runtime()?.block_on(async { anyhow::Ok(located(remote)?.client().await?.cancel(&job.to_string()).await?) })?;
    output::say(&match ended.state() {
        JobState::Interrupted => format!(
            "Job {job} is interrupted. `{}` shows what is known.",
            StoreLocation::from(remote.clone()).command("report", [&*job.to_string()])
        ),
        _ => format!("Job {job} was not running here, and is left as it is."),
    });
    Ok(Exit::Success)
}
