//! `flakesift jobs`.

use anyhow::Result;

use crate::{exit::Exit, flags::StoreLocation, output, session::source::Source};

pub fn jobs(location: &StoreLocation) -> Result<Exit> {
    output::print(&output::tables::jobs(&Source::find(location)?.jobs()?))?;
    Ok(Exit::Success)
}
