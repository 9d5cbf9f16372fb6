//! pytest, through a plugin that is injected from outside the project.
//!
//! The plugin in `python/` takes a run's order, and sends the worker's events itself, so this runner needs no driver.

mod given;
mod interpreter;
mod last_words;
mod naming;
mod native;

use std::{
    collections::BTreeMap,
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use flakesift_core::{
    provocation::Provocation,
    run::{Launch, Variation},
    suite::Abilities,
};
use flakesift_proto::v1::{Execution, Measuring};
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use walkdir::{DirEntry, WalkDir};

pub use self::given::LISTENING;
use self::{interpreter::Interpreter, native::NativePytest};
use crate::{
    conditions::{ASCII, ConditionSupport, Preloading, Settings},
    driver,
    files::is_foreign,
    python_packages::PythonPackages,
    runner::{Plan, RunLocation, Runner},
    runners::{BuildContext, Indicator, RunnerKind},
    toolchain::{Command, ToolchainInfo, Variables},
};

pub const KIND: RunnerKind = RunnerKind {
    name: "pytest",
    recognises,
    open,
    drive: None,
    drive_natively: driver::drive_natively::<NativePytest>,
    naming: naming::NAMING,
};

macro_rules! python_files {
    ($($path:literal),+ $(,)?) => { &[$(($path, include_str!(concat!("python/", $path)))),+] };
}

const PLUGIN_FILES: &[(&str, &str)] = python_files![
    "flakesift_plugin.py",
    "_flakesift/__init__.py",
    "_flakesift/channel.py",
    "_flakesift/delaying.py",
    "_flakesift/forking.py",
    "_flakesift/given.py",
    "_flakesift/holders.py",
    "_flakesift/inspecting.py",
    "_flakesift/listening.py",
    "_flakesift/listing.py",
    "_flakesift/marks.py",
    "_flakesift/measuring.py",
    "_flakesift/memory.py",
    "_flakesift/observer.py",
    "_flakesift/options.py",
    "_flakesift/outcomes.py",
    "_flakesift/plugin.py",
    "_flakesift/process.py",
    "_flakesift/provoking.py",
    "_flakesift/relocate.py",
    "_flakesift/seeds.py",
    "_flakesift/source_metrics.py",
];
const CONDITIONS: &[(Provocation, Settings)] = &[
    (Provocation::HashSeed, &[]),
    (Provocation::RandomSeed, &[]),
    (Provocation::Delays, &[]),
    (Provocation::LateThreads, &[]),
    (Provocation::Switching, &[]),
    (Provocation::Twice, &[]),
    ASCII,
];
const INSTRUMENTS: PythonPackages = PythonPackages {
    purpose: "features",
    modules: &[("coverage", "coverage>=7.4,<8"), ("psutil", "psutil>=6,<8"), ("radon", "radon>=6,<7")],
};

fn recognises(project: &Path, execution: &Execution) -> Option<Indicator> {
    if execution.runner_options.contains_key("python") {
        return Some(Indicator::RequestedTest);
    }
    let is_own = |entry: &DirEntry| entry.depth() == 0 || !is_foreign(entry.path());
    let entries = WalkDir::new(project).max_depth(4).sort_by_file_name().into_iter().filter_entry(is_own);
    let sign = |entry: DirEntry| {
        let name = entry.file_name().to_string_lossy();
        let is_test = (name.starts_with("test_") && name.ends_with(".py")) || name.ends_with("_test.py");
        if is_test || ["conftest.py", "pytest.ini", "pytest.toml"].contains(&&*name) {
            return Some(Indicator::File(entry.path().strip_prefix(project).ok()?.to_owned()));
        }
        (name.ends_with(".py") || ["pyproject.toml", "tox.ini", "setup.cfg"].contains(&&*name))
            .then_some(Indicator::Faint)
    };
    entries.flatten().take(100_000).filter_map(sign).min()
}

fn write_plugin(folder: &Path) -> Result<()> {
    fs::create_dir_all(folder.join("_flakesift"))?;
    let written = PLUGIN_FILES.iter().try_for_each(|(path, source)| fs::write(folder.join(path), source));
    written.context("cannot write the pytest plugin to the temporary folder")
}

fn open(context: &BuildContext) -> Result<Box<dyn Runner>> {
    let BuildContext { execution, project, .. } = *context;
    let plugin = context.scratch().join("pytest");
    write_plugin(&plugin)?;
    let (python, variables) = (execution.runner_options.get("python").map(Path::new), Variables::of(execution));
    let work_tree = context.work_tree().filter(|_| !interpreter::has_environment(project)).map(Path::to_owned);
    let interpreter = Interpreter::find(python, work_tree.as_deref().unwrap_or(project), &plugin, &variables)?;
    // Without a `src` folder, the checkout's own files come first on the search path.
    ensure!(
        !work_tree.as_ref().is_some_and(|folder| project.join("src").is_dir() && interpreter.has_copy_of(folder)),
        "the project is installed in its environment as a copy, which every commit would test. Install it with \
         `pip install -e`, or give a --setup that makes an environment"
    );
    let typed_python = interpreter.as_typed_in(project, execution.snapshot.is_some());
    let instruments = |measuring: &Measuring| {
        let packages = INSTRUMENTS.provide(|| variables.command(&interpreter.executable, project), || ())?;
        let edits: BTreeMap<_, _> = measuring.edits.iter().map(|file| (&file.path, &file.counts)).collect();
        anyhow::Ok(json!({ "packages": packages, "edits": measuring.has_history.then_some(edits) }))
    };
    Ok(Box::new(Pytest {
        listener: native::write_listener(&plugin).context("cannot write the pytest plugin to the temporary folder")?,
        instruments: execution.measuring.as_ref().map(instruments).transpose()?,
        interpreter,
        typed_python,
        plugin,
        work_tree,
        variables,
        arguments: execution.runner_args.clone(),
    }))
}

struct Pytest {
    /// What the plugin needs for a measured run.
    instruments: Option<Value>,
    interpreter: Interpreter,
    typed_python: String,
    plugin: PathBuf,
    /// The folder of the plugin that only listens.
    listener: PathBuf,
    /// Where an editable install leads, if not to the project.
    work_tree: Option<PathBuf>,
    variables: Variables,
    arguments: Vec<String>,
}

impl Pytest {
    /// It is then part of how the project runs its tests.
    fn has_fixed_hash_seed(&self) -> bool {
        self.variables.get("PYTHONHASHSEED").is_some_and(|seed| seed.to_string_lossy().parse::<u32>().is_ok())
    }

    /// The user's options without their paths, what undoes the project's own, and then the tests.
    fn plain_arguments(plan: &Plan) -> Vec<String> {
        options_in(plan.hints).concat().into_iter().chain(plan.tests.iter().copied().map(as_argument)).collect()
    }

    /// What activating its environment would set, since tests may start its programs by name.
    fn activation(&self) -> Result<Vec<(&'static str, Option<OsString>)>> {
        let (Some(environment), Some(programs)) = (&self.interpreter.environment, self.interpreter.executable.parent())
        else {
            return Ok(Vec::new());
        };
        let path = self.variables.get("PATH").unwrap_or_default();
        let path = std::env::join_paths(std::iter::once(programs.to_owned()).chain(std::env::split_paths(&path)))?;
        let name = if environment.join("pyvenv.cfg").exists() { "VIRTUAL_ENV" } else { "CONDA_PREFIX" };
        Ok(vec![("PATH", Some(path)), (name, Some(environment.into()))])
    }
}

/// The listing's hints: the user's options without their paths, and then the options that undo the project's own.
fn options_in(hints: &str) -> [Vec<String>; 2] {
    let all: Vec<String> = serde_json::from_str(hints).unwrap_or_default();
    let mut parts = all.split(|word| word == "\0").map(<[_]>::to_vec);
    [(); 2].map(|()| parts.next().unwrap_or_default())
}

fn as_argument(id: &str) -> String {
    if id.starts_with(['-', '@']) { format!("./{id}") } else { id.to_owned() }
}

impl Runner for Pytest {
    fn describe(&self) -> String {
        let Interpreter { version, pytest, .. } = &self.interpreter;
        format!("pytest {pytest} on Python {version} ({})", self.typed_python)
    }

    fn abilities(&self) -> Abilities {
        Abilities { forks: true, inspects_memory: true, sees_activity: true, ..Abilities::default() }
    }

    fn toolchain(&self) -> ToolchainInfo {
        let toolchain = self.interpreter.environment.iter().cloned().collect();
        let litter = &[".pytest_cache", "pytest-of-", ".hypothesis"];
        let compiled_folder_variable = (!self.interpreter.is_compiled).then_some("PYTHONPYCACHEPREFIX");
        let inputs = self.interpreter.inputs.clone();
        ToolchainInfo {
            toolchain,
            cache_folder: Some("__pycache__"),
            compiled_folder_variable,
            inputs,
            litter,
            ..ToolchainInfo::default()
        }
    }

    fn condition_support(&self) -> ConditionSupport {
        let own = &CONDITIONS[usize::from(self.has_fixed_hash_seed())..];
        ConditionSupport { own, preloading: Preloading::ToldOfTests, starts_slowly: true }
    }

    fn invocation(&self, location: &RunLocation, plan: Option<&Plan>) -> Result<(Command, String)> {
        let original = self.work_tree.as_deref().unwrap_or(location.project);
        let copy_of = Some(original).filter(|&original| original != location.folder);
        if let Some(plan) = plan.filter(|plan| plan.launch == Launch::Native) {
            let own = NativePytest {
                typed_python: self.typed_python.clone(),
                listener: self.listener.clone(),
                arguments: self.arguments.clone(),
            };
            let (mut command, instructions) =
                driver::native_invocation(KIND.name, &serde_json::to_string(&own)?, location, plan)?;
            // In the instructions, these two paths would be made to lead into a copy.
            command.environment = self.activation()?;
            command.environment.push((native::PYTHON, Some(self.interpreter.executable.clone().into())));
            command.environment.push(("FLAKESIFT_COPY_OF", copy_of.map(Into::into)));
            return Ok((command, instructions));
        }
        let is_plain = plan.is_some_and(|plan| matches!(plan.launch, Launch::Plain { .. }));
        let own = plan.filter(|_| is_plain).map_or_else(|| self.arguments.clone(), Self::plain_arguments);
        let in_folder = |argument: String| match Path::new(&argument).strip_prefix(location.project) {
            Ok(inside) => location.folder.join(inside).into_os_string(),
            Err(_) => argument.into(),
        };
        let mut arguments = vec![self.interpreter.executable.clone().into_os_string()];
        arguments.extend(["-m", "pytest", "-p", "flakesift_plugin"].map(OsString::from));
        arguments.extend(own.into_iter().map(in_folder));

        let users_path = self.variables.get("PYTHONPATH").filter(|path| !path.is_empty());
        let search_path = std::iter::once(self.plugin.clone()).chain(users_path.iter().flat_map(std::env::split_paths));
        let mut environment = self.activation()?;
        environment.push(("PYTHONPATH", Some(std::env::join_paths(search_path)?)));
        match plan {
            Some(plan) if !self.has_fixed_hash_seed() => {
                environment.push(("PYTHONHASHSEED", Some(plan.seeds.hash.to_string().into())))
            }
            Some(_) => {}
            // What the listing compiles is kept for the runs, outside the project.
            None => environment.push(("PYTHONDONTWRITEBYTECODE", None)),
        }
        let task = plan.map_or("list", |plan| match plan.launch {
            Launch::Fresh => "run",
            Launch::Forked => "serve",
            Launch::Plain { .. } | Launch::Native => "watch",
        });
        let variation = plan.and_then(|plan| plan.variation);
        let instructions = json!({
            "task": task,
            "tests": plan.map_or(&[][..], |plan| &plan.tests),
            "modules": plan.and_then(|plan| plan.modules.as_ref()),
            "seed": plan.map(|plan| plan.seeds.generator),
            "gated": plan.is_some_and(|plan| plan.gated),
            "slot": location.slot,
            "condition": variation.and_then(Variation::provocation),
            "inspection": match variation {
                Some(Variation::Inspected { tests, restore, .. }) => json!({ "tests": tests, "restore": restore }),
                _ => json!(null),
            },
            "instruments": self.instruments.as_ref().filter(|_| variation == Some(&Variation::Measured)),
            "copy_of": copy_of,
        });
        Ok((
            Command { arguments, environment, stack_signal: Some(Signal::SIGUSR2), is_driver: false },
            instructions.to_string(),
        ))
    }

    fn plain_command(&self, plan: &Plan, with_hash_seed: bool) -> Option<String> {
        let start = [self.typed_python.clone(), "-m".into(), "pytest".into()];
        let words: Vec<String> = start.into_iter().chain(Self::plain_arguments(plan)).collect();
        let command = super::shell_line(&words).ok()?;
        Some(if with_hash_seed { format!("PYTHONHASHSEED={} {command}", plan.seeds.hash) } else { command })
    }

    fn last_words(&self, output: &str) -> String {
        last_words::of(output)
    }
}
