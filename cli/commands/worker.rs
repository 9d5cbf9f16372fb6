//! `flakesift worker`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use bytesize::ByteSize;
use clap::Args;
use flakesift_worker::{Options, Stop, Workspaces};

use crate::{
    exit::Exit,
    flags::{
        Logs,
        remote::Remote,
        settings::slots_or_cores,
        values::{Label, Span},
    },
    session::{embedded::host_name, runtime},
    signals::interruption,
};

#[derive(Args)]
pub struct Arguments {
    /// Runs at once [default: the number of cores]
    #[arg(short = 'j', long, value_name = "N")]
    slots: Option<u32>,

    /// Where snapshots are kept and set up [default: flakesift in the user's cache folder]
    #[arg(long, value_name = "DIR")]
    work_dir: Option<PathBuf>,

    /// The most disk space for --work-dir. A project can take a third of it
    #[arg(long, value_name = "SIZE", default_value = "20 GiB")]
    cache_size: ByteSize,

    /// Its name in reports and `flakesift workers` [default: the host's]
    #[arg(long)]
    name: Option<String>,

    /// What jobs can --require, beside os and arch
    #[arg(long, value_name = "NAME[=VALUE]")]
    label: Vec<Label>,

    /// At SIGTERM, how long to wait for the runs that are going
    #[arg(long, value_name = "DURATION", default_value = "5m")]
    drain_timeout: Span,

    /// Rewrite this file at every heartbeat, with "connected" or "disconnected"
    #[arg(long, value_name = "FILE")]
    status_file: Option<PathBuf>,

    #[command(flatten)]
    pub logs: Logs,

    #[command(flatten)]
    remote: Remote,
}

pub fn worker(arguments: Arguments) -> Result<Exit> {
    let Arguments { slots, work_dir, cache_size, name, label, drain_timeout, status_file, remote, .. } = arguments;
    let cache =
        || std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(".cache")));
    let work_dir =
        work_dir.or_else(|| Some(cache()?.join("flakesift"))).context("there is no home folder. Give --work-dir")?;
    let platform = [("os", std::env::consts::OS), ("arch", std::env::consts::ARCH)]
        .map(|(name, value)| (name.into(), value.into()));
    runtime()?.block_on(async {
        let (stopping, stop, connection) = (interruption()?, Stop::default(), remote.connection()?);
        let workspaces = Workspaces::open(&work_dir, cache_size.0)
            .with_context(|| format!("cannot use {}. Give another --work-dir", work_dir.display()))?;
        let options = Options {
            name: name.unwrap_or_else(host_name),
            slots: slots_or_cores(slots)?,
            labels: platform.into_iter().chain(label.into_iter().map(Into::into)).collect(),
            workspaces: Some(workspaces),
            status_file,
        };
        let drain = async {
            stopping.await;
            tracing::info!("stopping once the runs that are going have ended");
            stop.gently.cancel();
            tokio::time::timeout(drain_timeout.0, interruption()?).await.ok();
            stop.at_once.cancel();
            std::future::pending().await
        };
        tokio::select! {
            served = flakesift_worker::serve(connection, options, stop.clone()) => served,
            failed = drain => failed,
        }
    })?;
    tracing::info!("stopped");
    Ok(Exit::Success)
}
