//! Runs pytest as the project has it, with a plugin that only listens.

use std::{
    fs, io,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::{as_argument, options_in};
use crate::{
    driver::{DriverFiles, Ended, Listener, NativeRun, OwnCommand},
    runners::{naming::file_of, shell_line},
};

/// The variable that gives the driver the interpreter.
pub const PYTHON: &str = "FLAKESIFT_PYTHON";
const PLUGIN: &str = "flakesift_listener";
/// tox gives its commands only the variables that it is told to.
const THROUGH_TOX: &str = "testenv.pass_env+=FLAKESIFT_*,PYTHONPATH";

/// The plugin is laid out as an installed one. So pytest finds it under any command, and a command that sets a search
/// path of its own merely runs without it.
pub fn write_listener(plugin: &Path) -> io::Result<PathBuf> {
    let folder = plugin.with_file_name("pytest-listener");
    let metadata = folder.join(format!("{PLUGIN}-0.dist-info"));
    fs::create_dir_all(&metadata)?;
    fs::write(metadata.join("METADATA"), format!("Metadata-Version: 2.1\nName: {PLUGIN}\nVersion: 0\n"))?;
    fs::write(metadata.join("entry_points.txt"), format!("[pytest11]\n{PLUGIN} = {PLUGIN}\n"))?;
    fs::write(folder.join(format!("{PLUGIN}.py")), include_str!("python/flakesift_listener.py"))?;
    std::os::unix::fs::symlink(plugin.join("_flakesift"), folder.join("_flakesift"))?;
    Ok(folder)
}

#[derive(Serialize, Deserialize)]
pub struct NativePytest {
    pub typed_python: String,
    pub listener: PathBuf,
    pub arguments: Vec<String>,
}

impl OwnCommand for NativePytest {
    fn run_natively(&self, run: &NativeRun, driver_files: &DriverFiles, listener: &mut Listener) -> Result<Ended> {
        let [options, _] = options_in(&run.hints);
        let arguments = if run.is_whole {
            self.arguments.clone()
        } else {
            [options, run.parts(|id| as_argument(file_of(id)))].concat()
        };
        let start = [&self.typed_python, "-m", "pytest"].map(String::from);
        listener.command(shell_line(&[&start[..], &arguments].concat())?);
        let mut usual = Command::new(std::env::var_os(PYTHON).context("the driver was given no interpreter")?);
        usual.args(["-m", "pytest", "-p", PLUGIN]).args(arguments);

        let mut command = run.chosen().unwrap_or(usual);
        let users_path = std::env::var_os("PYTHONPATH").filter(|path| !path.is_empty());
        let search_path = users_path.iter().flat_map(std::env::split_paths).chain([self.listener.clone()]);
        let overrides = std::env::var("TOX_OVERRIDE").into_iter().chain([THROUGH_TOX.to_owned()]).collect::<Vec<_>>();
        command.env("PYTHONPATH", std::env::join_paths(search_path)?).env_remove(PYTHON);
        command.env("FLAKESIFT_ROOT", std::env::current_dir()?);
        command.envs(run.chosen().map(|_| ("TOX_OVERRIDE", overrides.join(";"))));
        listener.watch(command, driver_files, |_, _| {})
    }
}
