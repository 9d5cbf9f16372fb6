//! Listens to each pytest that a command of the user's starts, by a plugin on `PYTHONPATH`.

use std::process::Command;

use anyhow::Result;
use flakesift_core::random::Seeds;
use serde_json::json;

use super::{
    native::{install, search_path_with, through_tox},
    write_plugin,
};
use crate::driver::{AfterRun, GivenRun, Listening};

pub const LISTENING: Listening = Listening {
    programs: &["pytest", "py.test", "python", "python3", "coverage", "tox", "nox", "uv", "poetry", "hatch", "pdm"],
    files: &["pyproject.toml", "setup.py", "setup.cfg", "tox.ini", "pytest.ini", "conftest.py", "requirements.txt"],
    attach,
};

fn attach(run: &GivenRun, seeds: Seeds, command: &mut Command) -> Result<Option<AfterRun>> {
    let plugin = run.folder.join("python");
    write_plugin(&plugin)?;
    install(&plugin, "flakesift_given", include_str!("python/flakesift_given.py"))?;
    let settings = json!({ "root": run.project, "folder": run.folder, "seed": seeds.generator });
    command
        .env("PYTHONPATH", search_path_with([plugin].into_iter())?)
        .env("FLAKESIFT_GIVEN_PYTEST", settings.to_string());
    command.envs([through_tox()]);
    // Python would choose one that no later job could learn.
    command.envs(std::env::var_os("PYTHONHASHSEED").is_none().then(|| ("PYTHONHASHSEED", seeds.hash.to_string())));
    Ok(None)
}
