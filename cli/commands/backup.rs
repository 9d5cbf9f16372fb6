//! `flakesift backup`.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use flakesift_coordinator::store::Store;

use crate::{exit::Exit, output, session::backend::store_path};

#[derive(Args)]
pub struct Arguments {
    /// A new folder, which becomes a store
    #[arg(value_name = "COPY")]
    pub destination: PathBuf,

    /// Where jobs are kept [default: .flakesift, here or in a folder above]
    #[arg(long, value_name = "DIR")]
    pub store: Option<PathBuf>,
}

pub fn back_up(Arguments { destination, store }: &Arguments) -> Result<Exit> {
    Store::open(&store_path(store)?)?.back_up(destination)?;
    output::say(&format!("To use the copy, give it as the --store: {}", destination.display()));
    Ok(Exit::Success)
}
