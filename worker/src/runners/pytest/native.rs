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
    driver::{DriverFiles, Ended, Listener, NativeRun, OwnCommand, PROCESSES_WHEN_WIDE},
    runners::{
        naming::{file_of, without_serial},
        shell_line,
    },
};

/// The variable that gives the driver the interpreter.
pub const PYTHON: &str = "FLAKESIFT_PYTHON";
const PLUGIN: &str = "flakesift_listener";
const OVERLAPS_PLUGIN: &str = "flakesift_overlaps";
/// tox gives its commands only the variables that it is told to.
const THROUGH_TOX: &str = "testenv.pass_env+=FLAKESIFT_*,PYTHONPATH,PYTEST_XDIST_AUTO_NUM_WORKERS";

/// Gives the listener's folder. The other plugin's is beside that, since only it goes to xdist's workers.
pub fn write_listener(plugin: &Path) -> io::Result<PathBuf> {
    install(&plugin.with_file_name(OVERLAPS_PLUGIN), OVERLAPS_PLUGIN, include_str!("python/flakesift_overlaps.py"))?;
    let folder = plugin.with_file_name(PLUGIN);
    install(&folder, PLUGIN, include_str!("python/flakesift_listener.py"))?;
    std::os::unix::fs::symlink(plugin.join("_flakesift"), folder.join("_flakesift"))?;
    Ok(folder)
}

/// A plugin is laid out as an installed one. So pytest finds it under any command, and a command that sets a search
/// path of its own merely runs without it.
pub fn install(folder: &Path, name: &str, source: &str) -> io::Result<()> {
    let metadata = folder.join(format!("{name}-0.dist-info"));
    fs::create_dir_all(&metadata)?;
    fs::write(metadata.join("METADATA"), format!("Metadata-Version: 2.1\nName: {name}\nVersion: 0\n"))?;
    fs::write(metadata.join("entry_points.txt"), format!("[pytest11]\n{name} = {name}\n"))?;
    fs::write(folder.join(format!("{name}.py")), source)
}

/// The user's `PYTHONPATH`, and then `folders`.
pub fn search_path_with(folders: impl Iterator<Item = PathBuf>) -> Result<std::ffi::OsString> {
    let users_path = std::env::var_os("PYTHONPATH").filter(|path| !path.is_empty());
    Ok(std::env::join_paths(users_path.iter().flat_map(std::env::split_paths).chain(folders))?)
}

pub fn through_tox() -> (&'static str, String) {
    let overrides = std::env::var("TOX_OVERRIDE").into_iter().chain([THROUGH_TOX.to_owned()]);
    ("TOX_OVERRIDE", Vec::from_iter(overrides).join(";"))
}

#[derive(Serialize, Deserialize)]
pub struct NativePytest {
    pub typed_python: String,
    pub listener: PathBuf,
    pub arguments: Vec<String>,
}

impl OwnCommand for NativePytest {
    fn run_natively(&self, run: &NativeRun, driver_files: &DriverFiles, listener: &mut Listener) -> Result<Ended> {
        let [options, undoing] = options_in(&run.hints);
        let arguments = if run.pairing().is_some() {
            // A part of the suite cannot meet a threshold of coverage, and a retry would make the command pass.
            let undoing =
                undoing.into_iter().filter(|option| ["--no-cov", "--reruns=0"].contains(&&**option)).collect();
            // The subject comes first, so that it gets the same worker with its partner as without.
            let tests = run.tests.iter().rev().map(|id| as_argument(without_serial(id))).collect();
            [options, undoing, vec!["-n2".into()], tests].concat()
        } else if run.is_whole {
            self.arguments.clone()
        } else {
            [options, run.parts(|id| as_argument(file_of(id)))].concat()
        };
        let start = [&self.typed_python, "-m", "pytest"].map(String::from);
        listener.command(shell_line(&[&start[..], &arguments].concat())?);
        let mut usual = Command::new(std::env::var_os(PYTHON).context("the driver was given no interpreter")?);
        let meeting = run.meeting(driver_files, |id| without_serial(id).to_owned())?;
        let overlapping = meeting.or(run.shuffle_seed().map(|seed| ("FLAKESIFT_SHUFFLE", seed.to_string().into())));
        usual.args(["-m", "pytest", "-p", PLUGIN]).args(overlapping.iter().flat_map(|_| ["-p", OVERLAPS_PLUGIN]));
        usual.args(arguments);

        let mut command = run.chosen().unwrap_or(usual);
        let overlaps = overlapping.iter().map(|_| self.listener.with_file_name(OVERLAPS_PLUGIN));
        command.env("PYTHONPATH", search_path_with([self.listener.clone()].into_iter().chain(overlaps))?);
        command.env("FLAKESIFT_ROOT", std::env::current_dir()?).env_remove(PYTHON);
        command.envs(run.chosen().map(|_| through_tox()));
        command.envs(run.is_wide().then(|| ("PYTEST_XDIST_AUTO_NUM_WORKERS", PROCESSES_WHEN_WIDE.to_string())));
        command.envs(overlapping);
        listener.watch(command, driver_files, |_, _| {})
    }

    fn keeping_apart(&self) -> &'static str {
        "Or mark both with @pytest.mark.xdist_group, and run with --dist loadgroup."
    }
}
