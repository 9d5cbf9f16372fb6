//! `flakesift drain`.

use anyhow::Result;
use clap::Args;

use crate::session::backend::located;
use crate::{exit::Exit, flags::remote::Remote, output, session::runtime};

#[derive(Args)]
pub struct Arguments {
    /// Its name, as `flakesift workers` shows it
    pub worker: String,

    /// Give it runs again
    #[arg(long)]
    pub undo: bool,

    #[command(flatten)]
    pub remote: Remote,
}

pub fn drain(Arguments { worker, undo, remote }: &Arguments) -> Result<Exit> {
    runtime()?.block_on(async { anyhow::Ok(located(remote)?.client().await?.drain(worker, *undo).await?) })?;
    let worker = output::text::clean(worker);
    output::say(&match undo {
        false => format!("{worker} gets no new runs. `flakesift workers` shows it as drained once its own have ended."),
        true => format!("{worker} gets runs again."),
    });
    Ok(Exit::Success)
}
