//! `flakesift workers`.

use anyhow::Result;

use crate::session::backend::located;
use crate::{exit::Exit, flags::remote::Remote, output, session::runtime};

pub fn workers(remote: &Remote) -> Result<Exit> {
    let workers = runtime()?.block_on(async { anyhow::Ok(located(remote)?.client().await?.workers().await?) })?;
    output::print(&output::tables::workers(&workers))?;
    Ok(Exit::Success)
}
