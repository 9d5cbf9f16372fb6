//! Listens to each Jest, Vitest and Playwright that a command of the user's starts, by a script that Node.js preloads.

use std::{fs, process::Command};

use anyhow::Result;
use flakesift_core::random::Seeds;

use super::{GIVEN, INJECTED};
use crate::{
    driver::{AfterRun, GivenRun, Listening},
    project_secrets::of_processes_with,
};

pub const LISTENING: Listening = Listening {
    programs: &["npm", "npx", "pnpm", "yarn", "bun", "node", "jest", "vitest", "playwright", "turbo", "nx"],
    files: &["package.json"],
    attach,
};

fn attach(run: &GivenRun, _: Seeds, command: &mut Command) -> Result<Option<AfterRun>> {
    // No tool transforms what is in a node_modules folder.
    let folder = tempfile::Builder::new().prefix("flakesift-").tempdir()?;
    let injected = folder.path().join("node_modules/flakesift");
    fs::create_dir_all(&injected)?;
    INJECTED.iter().chain(GIVEN).try_for_each(|(file, source)| fs::write(injected.join(file), source))?;
    // A task runner may withhold any variable but that of the options.
    fs::write(injected.join("run.json"), serde_json::to_vec(run)?)?;
    let (preload, others) = (injected.join("given-preload.cjs"), std::env::var_os("NODE_OPTIONS").unwrap_or_default());
    command.env("NODE_OPTIONS", format!("{} --require={}", others.display(), serde_json::to_string(&preload)?).trim());
    Ok(Some(Box::new(move || {
        // A daemon that the command has started, such as that of Nx, could start no Node.js without the file.
        if of_processes_with(&preload.to_string_lossy()).next().is_some() {
            fs::remove_dir_all(&injected).and_then(|()| fs::create_dir(injected))?;
            fs::write(preload, "")?;
            drop(folder.keep());
        }
        Ok(())
    })))
}
