//! Jest and Vitest. One process runs the files in turn, and each file is a module.
//!
//! The scripts in `js/` order the tests and report them, and a driver relays that as events. They are injected from
//! outside the project.

mod naming;

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Result, bail, ensure};
use flakesift_core::{
    provocation::Provocation,
    suite::{Abilities, Hosting, Reordering},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    conditions::{ConditionSupport, Settings},
    driver::{
        self, Assignment, DriverFiles, Framework, Lister, Profile, Relay, RequestedTest, list_injected, run_injected,
    },
    runner::Runner,
    runners::{
        BuildContext, Indicator, RunnerKind,
        naming::file_of,
        node::{Installed, config_option, package_json, scripted, sign, title_pattern},
        shell_line,
    },
    toolchain::ToolchainInfo,
};

pub const JEST: RunnerKind = RunnerKind {
    name: "jest",
    recognises: |project, _| Tool::Jest.recognises(project),
    open: |context| Tool::Jest.open(context),
    drive: Some(driver::drive::<Node>),
    naming: naming::NAMING,
};
pub const VITEST: RunnerKind = RunnerKind {
    name: "vitest",
    recognises: |project, _| Tool::Vitest.recognises(project),
    open: |context| Tool::Vitest.open(context),
    drive: Some(driver::drive::<Node>),
    naming: naming::NAMING,
};

macro_rules! js_files {
    ($($name:literal),+) => { &[$(($name, include_str!(concat!("js/", $name)))),+] };
}

const INJECTED: &[(&str, &str)] = js_files![
    "conditions.cjs",
    "reporting.cjs",
    "jest-adapter.cjs",
    "jest-reporter.cjs",
    "jest-sequencer.cjs",
    "vitest-main.mjs",
    "vitest-runner.mjs"
];
/// Jest has no way to repeat a test.
const CONDITIONS: &[(Provocation, Settings)] =
    &[(Provocation::Twice, &[]), (Provocation::Turkish, &[("LC_ALL", "tr_TR.UTF-8")]), (Provocation::RandomSeed, &[])];

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Tool {
    Jest,
    Vitest,
}

impl Tool {
    fn name(self) -> &'static str {
        match self {
            Self::Jest => "jest",
            Self::Vitest => "vitest",
        }
    }

    fn oldest_major(self) -> u32 {
        match self {
            Self::Jest => 27,
            Self::Vitest => 3,
        }
    }

    /// The words after its name in the project's `test` script.
    fn scripted(self, package: &Value) -> Option<Vec<String>> {
        scripted(self.name(), package)
    }

    fn recognises(self, project: &Path) -> Option<Indicator> {
        let (package, name) = (package_json(project), self.name());
        let other = if self == Self::Jest { Self::Vitest } else { Self::Jest };
        let is_scripted = self.scripted(&package).is_some();
        if !is_scripted && other.scripted(&package).is_some() {
            return None;
        }
        sign(project, name, name).or(is_scripted.then(|| Indicator::File("package.json".into())))
    }

    fn open(self, context: &BuildContext) -> Result<Box<dyn Runner>> {
        let name = self.name();
        let Installed { node, folder: installed, package, version, description } = Installed::find(context, name)?;
        let (major, oldest) = (version.split('.').next().and_then(|major| major.parse().ok()), self.oldest_major());
        ensure!(major >= Some(oldest), "flakesift needs {name} {oldest} or later, and the project has {version}");

        // Neither tool transforms what is in a node_modules folder, and the link lets that code import the tool.
        let injected = context.scratch().join("node_modules/flakesift");
        fs::create_dir_all(&injected)?;
        INJECTED.iter().try_for_each(|(file, source)| fs::write(injected.join(file), source))?;
        std::os::unix::fs::symlink(&package, injected.with_file_name(name))?;
        let cache = context.scratch().join("cache");
        fs::create_dir(&cache)?;

        let project = package_json(context.project);
        let mut arguments = context.execution.runner_args.clone();
        if config_option(&arguments).is_empty() {
            // A flag with its value joined on takes none of the user's words for its own.
            arguments.extend(config_option(&self.scripted(&project).unwrap_or_default()));
        }
        let needs_modules = project["scripts"]["test"].as_str().is_some_and(|script| script.contains(VM_MODULES));
        driver::runner(Node {
            tool: self,
            description,
            node,
            needs_modules,
            installed,
            package,
            injected,
            cache,
            arguments,
        })
    }
}

const VM_MODULES: &str = "--experimental-vm-modules";

#[derive(Serialize, Deserialize)]
struct Node {
    tool: Tool,
    description: String,
    node: PathBuf,
    /// The project runs Jest with native ES modules.
    needs_modules: bool,
    installed: PathBuf,
    package: PathBuf,
    injected: PathBuf,
    /// Jest's transformed files, which it names by their content.
    cache: PathBuf,
    arguments: Vec<String>,
}

impl Node {
    fn command(&self, arguments: &[String], is_plain: bool) -> Command {
        let mut command = Command::new(&self.node);
        command.args(self.needs_modules.then_some(VM_MODULES)).env_remove("FLAKESIFT_ROOT");
        command.env("FLAKESIFT_WATCH", if is_plain { "1" } else { "" });
        if self.tool == Tool::Vitest {
            command.arg(self.injected.join("vitest-main.mjs")).args(arguments);
            return command;
        }
        let option = |name: &str, path: PathBuf| format!("--{name}={}", path.display());
        command.arg(self.package.join("bin/jest.js")).args(arguments);
        command.args(["--watchman=false", "--forceExit", "--passWithNoTests"]).args([
            option("testRunner", self.injected.join("jest-adapter.cjs")),
            option("reporters", self.injected.join("jest-reporter.cjs")),
            option("cacheDirectory", self.cache.clone()),
        ]);
        if !is_plain {
            command.args(["--runInBand", "--coverage=false", "--bail=0"]);
            command.arg(option("testSequencer", self.injected.join("jest-sequencer.cjs")));
        }
        command
    }

    /// Nothing unless the tests are of one file.
    fn plain_arguments(&self, tests: &[RequestedTest]) -> Option<Vec<String>> {
        let (file, _) = tests.first()?.id.split_once("::")?;
        let pattern = |test: &RequestedTest| {
            test.id.strip_prefix(file).filter(|rest| rest.starts_with("::")).and_then(|rest| title_pattern(rest, " "))
        };
        let (titles, file) = (tests.iter().map(pattern).collect::<Option<Vec<_>>>()?.join("|"), file_of(file));
        let first = if self.tool == Tool::Jest { "--runTestsByPath" } else { "run" };
        let words = vec![first.into(), file.into(), "-t".into(), format!("^({titles})$")];
        Some([words, config_option(&self.arguments)].concat())
    }
}

impl Framework for Node {
    fn profile(&self) -> Profile {
        Profile {
            runner: self.tool.name(),
            description: self.description.clone(),
            abilities: Abilities {
                reordering: Reordering::WithinGroups,
                hosting: Hosting::InTurn,
                ..Abilities::default()
            },
            toolchain: ToolchainInfo {
                toolchain: vec![self.installed.clone()],
                inputs: super::node::inputs(&self.installed),
                caches: vec![self.cache.clone()],
                litter: &["node_modules", "node-compile-cache"],
                ..ToolchainInfo::default()
            },
            condition_support: ConditionSupport {
                own: &CONDITIONS[usize::from(self.tool == Tool::Jest)..],
                starts_slowly: true,
                ..ConditionSupport::default()
            },
            ..Profile::default()
        }
    }

    fn list(&self, driver_files: &DriverFiles, lister: &mut Lister) -> Result<()> {
        let listed = match list_injected(self.command(&self.arguments, false), driver_files)? {
            Ok(listed) => listed,
            Err(_) => bail!("{} ended before it had listed the tests", self.tool.name()),
        };
        listed.uncollected.into_iter().for_each(|(file, message)| lister.uncollected(&file, message));
        listed.tests.into_iter().for_each(|test| lister.grouped_test(&test.module, test.id, &test.groups, None));
        Ok(())
    }

    fn run(&self, assignment: &Assignment, driver_files: &DriverFiles, relay: &mut Relay) -> Result<()> {
        let (tests, mut arguments) = (assignment.tests(), self.arguments.clone());
        if assignment.is_plain {
            // Their own commands run a file's tests as they are written.
            let Some(plain) = self.plain_arguments(&tests).filter(|_| assignment.is_in_original_order) else {
                return Ok(());
            };
            let start = if self.needs_modules { format!("NODE_OPTIONS={VM_MODULES} ") } else { String::new() };
            relay.command(format!("{start}npx {} {}", self.tool.name(), shell_line(&plain)?));
            arguments = plain;
        }
        run_injected(self.command(&arguments, assignment.is_plain), self.tool.name(), &tests, driver_files, relay)
            .map(drop)
    }

    fn last_words(output: &str) -> String {
        output
            .lines()
            .rfind(|line| line.contains("FATAL ERROR") || line.contains("process.exit called"))
            .unwrap_or_default()
            .trim()
            .to_owned()
    }
}
