//! `flakesift completions`.

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;

use super::Arguments;
use crate::{exit::Exit, output};

pub fn completions(shell: Shell) -> Result<Exit> {
    // The generator panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "flakesift", &mut script);
    output::print(&String::from_utf8_lossy(&script))?;
    Ok(Exit::Success)
}
