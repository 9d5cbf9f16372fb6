//! The commands that only a coordinator answers: `watch`, `cancel`, `workers` and `drain`.

use anyhow::Result;
use flakesift_proto::v1::JobState;

use super::{follow, runtime};
use crate::{
    arguments::{Cancel, Drain, StoreLocation, Watch},
    delivery::Delivery,
    exit::Exit,
    output::{self, progress::Display},
    remote::Remote,
    settings::Settings,
    signals::interruption,
    venue::project_folder,
};

/// The flags, over the settings of the project that this folder is in.
fn located(flags: &Remote) -> Result<Remote> {
    Ok(flags.clone().or(Settings::nearest()?.remote()))
}

pub fn watch(Watch { job, remote, output: wanted }: &Watch) -> Result<Exit> {
    let (delivery, job) = (Delivery::of(wanted)?, job.to_string());
    let location = StoreLocation::from(remote.clone());
    runtime()?.block_on(async {
        let interrupted = interruption()?;
        let watch = async {
            let client = located(remote)?.client().await?;
            let report = follow::watch(&client, &job, Display::remote()).await?;
            follow::fetch_replays(&client, &report, &project_folder()?).await;
            let resume = location.resume_command("submit", ".".as_ref(), &job);
            delivery.deliver(report, follow::overview_for(&delivery, &client, &job).await?, Some(&resume))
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

pub fn cancel(Cancel { job, remote }: &Cancel) -> Result<Exit> {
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

pub fn workers(remote: &Remote) -> Result<Exit> {
    let workers = runtime()?.block_on(async { anyhow::Ok(located(remote)?.client().await?.workers().await?) })?;
    output::print(&output::tables::workers(&workers))?;
    Ok(Exit::Success)
}

pub fn drain(Drain { worker, undo, remote }: &Drain) -> Result<Exit> {
    runtime()?.block_on(async { anyhow::Ok(located(remote)?.client().await?.drain(worker, *undo).await?) })?;
    let worker = output::text::clean(worker);
    output::say(&match undo {
        false => format!("{worker} gets no new runs. `flakesift workers` shows it as drained once its own have ended."),
        true => format!("{worker} gets runs again."),
    });
    Ok(Exit::Success)
}
