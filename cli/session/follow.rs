//! Following a job to its report, the same way whether its coordinator is in this process or not.

use std::{
    collections::BTreeSet,
    fs,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use flakesift_client::{Client, Error};
use flakesift_coordinator::replay::DOWNLOADS;
use flakesift_core::report::{Overview, Report};

use super::{answers, job_output::JobOutput};
use crate::{
    output::{self, progress::Display},
    signals::interruption,
};

/// Shows the job's progress until it ends. `interrupted` cancels it, and a second interruption stops waiting for that.
pub async fn follow(
    client: &Client,
    job: &str,
    display: Display,
    interrupted: impl Future<Output = ()>,
) -> Result<Report> {
    let cancel = async {
        interrupted.await;
        tokio::select! {
            cancelled = client.cancel(job) => drop(cancelled?),
            () = interruption()? => bail!("job {job} was not cancelled, since the coordinator cannot be reached. `flakesift cancel {job} --coordinator {}` does that", client.connection().address()),
        }
        std::future::pending().await
    };
    tokio::select! {
        report = watch(client, job, display) => report,
        failed = cancel => failed,
    }
}

pub async fn watch(client: &Client, job: &str, mut display: Display) -> Result<Report> {
    let watched = client.watch(job, |update| display.update(update)).await;
    drop(display);
    if let Err(error @ Error::Unreachable { .. }) = watched {
        bail!(
            "{error}. The job goes on without this command, and `flakesift watch {job} --coordinator {}` follows it again",
            client.connection().address()
        );
    }
    watched?;
    answers::report(client, job).await
}

/// Adds what the history says to the report, and gives the overview if the output needs one.
pub async fn complete(job_output: &JobOutput, client: &Client, report: &mut Report) -> Result<Option<Overview>> {
    answers::add_standing_changes(client, report, job_output.since_unix_millis).await;
    Ok(if job_output.needs_overview() { Some(answers::overview(client, &report.job).await?) } else { None })
}

/// One that git and other users do not see.
pub fn make_private_folder(folder: PathBuf) -> Result<PathBuf> {
    // A trace has cookies, and a store may come to share the folder.
    (fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder))
        .and_then(|()| fs::write(folder.join(".gitignore"), "*\n"))
        .with_context(|| format!("cannot write to {}", folder.display()))?;
    Ok(folder)
}

/// Puts the report's traces, and the files that its `flakesift replay` commands read, where it says that they are.
pub async fn fetch_replays(client: &Client, report: &Report, project: &Path) {
    let commands = report
        .tests
        .iter()
        .flat_map(|test| test.reproduce.iter().chain(test.conditions.iter().map(|found| &found.reproduce)));
    let files: BTreeSet<&str> = commands.filter_map(|command| command.replay_file.as_deref()).collect();
    let fetch = async |files: BTreeSet<&str>, are_traces: bool| {
        // Only a name is taken from the coordinator, so it cannot choose where this command writes.
        for name in files.iter().filter_map(|file| Path::new(file).strip_prefix(DOWNLOADS).ok()?.file_name()?.to_str())
        {
            let bytes = if are_traces {
                client.trace(&report.job, name).await?
            } else {
                client.replay(&report.job, name).await?.into()
            };
            let path = make_private_folder(project.join(DOWNLOADS))?.join(name);
            fs::write(&path, bytes).with_context(|| format!("cannot write {}", path.display()))?;
        }
        anyhow::Ok(())
    };
    if let Err(error) = fetch(files, false).await {
        output::remark(&format!("The files of the `flakesift replay` commands are missing: {error:#}."));
    }
    if let Err(error) = fetch(report.tests.iter().filter_map(|test| test.trace.as_deref()).collect(), true).await {
        output::remark(&format!("The traces are missing: {error:#}."));
    }
}
