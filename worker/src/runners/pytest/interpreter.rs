//! Finds the Python that a project's tests are meant to run on.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;

use crate::toolchain::Variables;

const OLDEST_PYTHON: (u32, u32) = (3, 9);
const OLDEST_PYTEST: u32 = 7;
const USUAL_NAMES: [&str; 4] = [".venv", "venv", "env", ".env"];
/// How far above the project a shared virtualenv is looked for.
const PARENT_LEVELS: usize = 3;
/// Tools that keep their environments outside the project: the file that marks each, and how to ask it.
const MANAGERS: [(&str, &[&str]); 2] =
    [("poetry.lock", &["poetry", "env", "info", "--executable"]), ("Pipfile", &["pipenv", "--py"])];

/// Compiles the plugin, so that no run has to, and describes the interpreter. Any Python can parse it.
const PROBE: &str = include_str!("python/probe.py");

pub struct Interpreter {
    pub executable: PathBuf,
    pub version: String,
    pub pytest: String,
    /// The virtualenv or conda environment, if it is in one.
    pub environment: Option<PathBuf>,
    /// Its folders of packages, and the other folders that it imports from.
    pub inputs: Vec<PathBuf>,
    /// Some installers leave it to the first run to compile the packages.
    pub is_compiled: bool,
}

#[derive(Deserialize)]
struct Probed {
    executable: PathBuf,
    version: (u32, u32, u32),
    pytest: Option<String>,
    environment: Option<PathBuf>,
    inputs: Vec<PathBuf>,
    is_compiled: bool,
}

impl Interpreter {
    pub fn find(chosen: Option<&Path>, project: &Path, plugin: &Path, variables: &Variables) -> Result<Self> {
        if let Some(chosen) = chosen {
            let path = project.join(chosen);
            let python = match chosen.components().count() {
                _ if path.is_dir() && (chosen.is_absolute() || path.join("bin").is_dir()) => path.join("bin/python"),
                1 => chosen.to_owned(),
                _ => path,
            };
            return Self::probe(&python, project, plugin, variables);
        }
        // If the project has an environment, another Python would only fail later on a missing package.
        let mut own = environments_in(project);
        own.extend(variables.get("VIRTUAL_ENV").map(|active| Path::new(&active).join("bin/python")));
        if own.is_empty() {
            own.extend(managed(project, variables));
        }
        let candidates = if own.is_empty() { elsewhere(project, variables) } else { own };
        let mut first_error = None;
        for candidate in candidates {
            match Self::probe(&candidate, project, plugin, variables) {
                Ok(found) => return Ok(found),
                Err(error) => drop(first_error.get_or_insert(error)),
            }
        }
        Err(first_error.unwrap_or_else(|| {
            anyhow!(
                "no Python was found in the project or on PATH. Install Python 3.9 or later, or name one with --python"
            )
        }))
    }

    fn probe(python: &Path, project: &Path, plugin: &Path, variables: &Variables) -> Result<Self> {
        let name = python.display();
        let output = variables.command(python, project).args(["-B", "-c", PROBE]).arg(plugin).output();
        let output = output.with_context(|| {
            format!("cannot start the Python interpreter {name}. Name one that exists with --python")
        })?;
        let answer = String::from_utf8_lossy(&output.stdout);
        let Some(probed) = answer.lines().rev().find_map(|line| serde_json::from_str::<Probed>(line).ok()) else {
            let said = String::from_utf8_lossy(&output.stderr);
            bail!("{name} does not work as a Python interpreter. Name another with --python.\n{}", said.trim());
        };
        let Probed { executable, version: (major, minor, patch), pytest, environment, inputs, is_compiled } = probed;
        let (name, version) = (executable.display(), format!("{major}.{minor}.{patch}"));
        ensure!(
            (major, minor) >= OLDEST_PYTHON,
            "{name} is Python {version}, and flakesift needs 3.9 or later. Name another with --python"
        );
        let Some(pytest) = pytest else {
            bail!(
                "pytest is not installed for {name}. Install it with `{name} -m pip install pytest`, or name the project's Python with --python"
            );
        };
        let is_old = pytest
            .split('.')
            .next()
            .and_then(|major| major.parse().ok())
            .is_some_and(|major: u32| major < OLDEST_PYTEST);
        ensure!(
            !is_old,
            "{name} has pytest {pytest}, and flakesift needs 7 or later. Upgrade it with `{name} -m pip install -U pytest`"
        );
        Ok(Self { executable, version, pytest, environment, inputs, is_compiled })
    }

    /// Whether its environment has a copy of the package in `folder`, rather than a link to it.
    pub fn has_copy_of(&self, folder: &Path) -> bool {
        let entries = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
        let versions = self.environment.iter().flat_map(|environment| entries(environment.join("lib")));
        let packages = versions.flat_map(|version| entries(version.join("site-packages")));
        let origin = |package: PathBuf| serde_json::from_slice(&fs::read(package.join("direct_url.json")).ok()?).ok();
        packages.filter_map(origin).any(|origin: serde_json::Value| {
            let source = origin["url"].as_str().and_then(|url| url.strip_prefix("file://"));
            source.is_some_and(|source| Path::new(&source.replace("%20", " ")) == folder)
                && origin["dir_info"]["editable"] != true
        })
    }

    /// Its path as a user would type it in `project`. On another machine, only its name can be of use.
    pub fn as_typed_in(&self, project: &Path, is_remote: bool) -> String {
        let inside = self.executable.strip_prefix(project).ok().filter(|path| path.components().count() > 1);
        let name = self.executable.file_name().filter(|_| is_remote).map(Path::new);
        inside.or(name).unwrap_or(&self.executable).to_string_lossy().into_owned()
    }
}

pub fn has_environment(folder: &Path) -> bool {
    !environments_in(folder).is_empty()
}

/// The interpreters of the environments directly in `folder`, those with the usual names first.
fn environments_in(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut found: Vec<PathBuf> =
        entries.filter(|path| path.join("pyvenv.cfg").is_file() || path.join("conda-meta").is_dir()).collect();
    found.sort_by_key(|path| {
        (USUAL_NAMES.iter().position(|name| path.ends_with(name)).unwrap_or(usize::MAX), path.clone())
    });
    found.into_iter().map(|path| path.join("bin/python")).collect()
}

fn managed(project: &Path, variables: &Variables) -> Option<PathBuf> {
    MANAGERS.iter().filter(|(marker, _)| project.join(marker).is_file()).find_map(|(_, command)| {
        let output = variables.command(command[0], project).args(&command[1..]).output().ok()?;
        Some(PathBuf::from(String::from_utf8(output.stdout).ok()?.trim())).filter(|python| python.is_file())
    })
}

fn elsewhere(project: &Path, variables: &Variables) -> Vec<PathBuf> {
    // Only the user's own: anyone can put a "virtualenv" in a folder like /tmp.
    let is_ours = |path: &Path| fs::metadata(path).is_ok_and(|found| found.uid() == nix::unistd::geteuid().as_raw());
    let is_shared = |path: &Path| fs::metadata(path).is_ok_and(|found| found.mode() & 0o002 != 0);
    let parents = project.ancestors().skip(1).take(PARENT_LEVELS).take_while(|parent| !is_shared(parent));
    let above = parents.flat_map(|parent| USUAL_NAMES[..2].iter().map(|name| parent.join(name)));
    let above =
        above.filter(|path| path.join("pyvenv.cfg").is_file() && is_ours(path)).map(|path| path.join("bin/python"));
    let on_path = ["python3", "python"].into_iter().filter_map(|name| variables.find_program(name, project));
    above
        .chain(on_path)
        .chain(variables.find_program("pytest", project).and_then(|pytest| behind_script(&pytest)))
        .collect()
}

/// The interpreter of a `pytest` that was installed as a tool of its own.
fn behind_script(pytest: &Path) -> Option<PathBuf> {
    let script = fs::read_to_string(pytest).ok()?;
    let interpreter = Path::new(script.lines().next()?.strip_prefix("#!")?.split_whitespace().next()?);
    interpreter.file_name()?.to_str()?.starts_with("python").then(|| interpreter.to_owned())
}
