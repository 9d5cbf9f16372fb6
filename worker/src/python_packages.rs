//! Python packages that flakesift needs for itself. They go in its own cache, and never in the user's environment.

use std::{
    path::PathBuf,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};

use crate::tail::few_last_lines;

const SCRIPT: &str = include_str!("python_packages.py");

pub struct PythonPackages {
    /// What they are for, as the name of their folder.
    pub purpose: &'static str,
    /// Each module, and its requirement for pip.
    pub modules: &'static [(&'static str, &'static str)],
}

impl PythonPackages {
    /// The folder to add to the search path of `python`, unless that has them all. They are fetched on first use.
    ///
    /// `fetching` is called before that begins.
    pub fn provide(&self, python: impl Fn() -> Command, fetching: impl FnOnce()) -> Result<Option<PathBuf>> {
        let ask = |task: &str| {
            let mut command = python();
            command.args(["-B", "-c", SCRIPT, task, self.purpose]).stdin(Stdio::null());
            command.args(self.modules.iter().flat_map(|&(module, requirement)| [module, requirement]));
            let output =
                command.output().with_context(|| format!("cannot start {}", command.get_program().display()))?;
            let requirements: Vec<String> = self.modules.iter().map(|(_, wanted)| format!("'{wanted}'")).collect();
            ensure!(
                output.status.success(),
                "cannot fetch the Python packages for {}. Let pip reach an index, or install them yourself: \
                 pip install {}\n{}",
                self.purpose,
                requirements.join(" "),
                few_last_lines(&String::from_utf8_lossy(&output.stderr)),
            );
            Ok(String::from_utf8_lossy(&output.stdout)
                .lines()
                .last()
                .map(PathBuf::from)
                .filter(|path| path.is_absolute()))
        };
        match ask("find")? {
            Some(folder) if !folder.is_dir() => {
                fetching();
                ask("fetch")
            }
            found => Ok(found),
        }
    }
}
