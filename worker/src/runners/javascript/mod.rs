//! Jest and Vitest. One process runs the files in turn, and each file is a module.
//!
//! The scripts in `js/` order the tests and report them, and a driver relays that as events. They are injected from
//! outside the project.

mod given;
mod naming;
mod native;
mod wrapper;

use std::{
    collections::{BTreeMap, BTreeSet},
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

pub use self::given::LISTENING;
use crate::{
    conditions::{ConditionSupport, Settings},
    driver::{self, Assignment, DriverFiles, Framework, Lister, Profile, Relay, list_injected, run_injected},
    runner::Runner,
    runners::{
        BuildContext, Indicator, RunnerKind,
        naming::file_of,
        node::{self, Installed, Scripted, config_option, package_json, scripted, sign, title_pattern},
        shell_line,
    },
    toolchain::ToolchainInfo,
};

pub const JEST: RunnerKind = RunnerKind {
    name: "jest",
    recognises: |project, _| Tool::Jest.recognises(project),
    open: |context| Tool::Jest.open(context),
    drive: Some(driver::drive::<Node>),
    drive_natively: driver::drive_natively::<Node>,
    naming: naming::NAMING,
};
pub const VITEST: RunnerKind = RunnerKind {
    name: "vitest",
    recognises: |project, _| Tool::Vitest.recognises(project),
    open: |context| Tool::Vitest.open(context),
    drive: Some(driver::drive::<Node>),
    drive_natively: driver::drive_natively::<Node>,
    naming: naming::NAMING,
};

macro_rules! js_files {
    ($($name:literal),+) => { &[$(($name, include_str!(concat!("js/", $name)))),+] };
}

const INJECTED: &[(&str, &str)] = js_files![
    "conditions.cjs",
    "inspecting.cjs",
    "reporting.cjs",
    "jest-adapter.cjs",
    "jest-filler.cjs",
    "jest-listener.cjs",
    "jest-meeting.cjs",
    "jest-reporter.cjs",
    "jest-shuffler.cjs",
    "meeting.cjs",
    "native-preload.cjs",
    "programs.cjs",
    "vitest-2.mjs",
    "vitest-listener.mjs",
    "jest-sequencer.cjs",
    "vitest-main.mjs",
    "vitest-meeting.mjs",
    "vitest-runner.mjs"
];
/// What `flakesift test` needs besides.
const GIVEN: &[(&str, &str)] = js_files![
    "given.cjs",
    "given-preload.cjs",
    "jest-given.cjs",
    "playwright-given.cjs",
    "playwright-listener.cjs",
    "playwright-order.cjs",
    "playwright-reporter.cjs",
    "vitest-given.mjs"
];
const COMPILE_CACHE: &str = "NODE_COMPILE_CACHE";
/// Jest has no way to repeat a test.
const CONDITIONS: &[(Provocation, Settings)] = &[
    (Provocation::Twice, &[]),
    (Provocation::Turkish, &[("LC_ALL", "tr_TR.UTF-8")]),
    (Provocation::RandomSeed, &[]),
    (Provocation::Delays, &[]),
    (Provocation::Second, &[]),
    (Provocation::EarlyTimers, &[]),
];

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
            Self::Vitest => 1,
        }
    }

    fn scripted(self, package: &Value) -> Option<Scripted> {
        scripted(self.name(), package)
    }

    fn is_wrapped(self, project: &Path) -> bool {
        let is_installed = project.ancestors().any(|folder| folder.join("node_modules").join(self.name()).is_dir());
        is_installed && self.scripted(&package_json(project)).is_none() && wrapper::is_wrapped(self.name(), project)
    }

    fn recognises(self, project: &Path) -> Option<Indicator> {
        let (package, name) = (package_json(project), self.name());
        let other = if self == Self::Jest { Self::Vitest } else { Self::Jest };
        let is_scripted = self.scripted(&package).is_some();
        if !is_scripted && other.scripted(&package).is_some() {
            return None;
        }
        // A wrapper may know both tools, and then the project names the one that it uses.
        let is_wrapped = || sign(project, other.name(), other.name()).is_none() && self.is_wrapped(project);
        sign(project, name, name).or((is_scripted || is_wrapped()).then(|| Indicator::File("package.json".into())))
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

        let Scripted { variables, node_options, arguments } =
            self.scripted(&package_json(context.project)).unwrap_or_default();
        let given = context.execution.runner_args.clone();
        let of_script = fit_for_our_runs(arguments, !config_option(&given).is_empty());
        let options = (!node_options.is_empty()).then(|| ("NODE_OPTIONS".to_owned(), node_options.join(" ")));
        let typed = |(name, value): (String, String)| anyhow::Ok(format!("{name}={} ", shell_line(&[value])?));
        let start = if self == Self::Jest { &[name][..] } else { &[name, "run"] };
        let is_wrapped = self.is_wrapped(context.project);
        driver::runner(Node {
            tool: self,
            is_wrapped,
            description,
            node,
            node_options,
            variables: node::launcher_variables(context, name, &installed)?,
            typed_start: variables.into_iter().chain(options).map(typed).collect::<Result<String>>()?
                + node::program_runner(context.project),
            own_command: node::own_command(context, start, is_wrapped),
            installed,
            package,
            injected,
            cache,
            arguments: [of_script, given.clone()].concat(),
            given,
        })
    }
}

/// The options of a script that we set ourselves, and whether each can take the next word as its value.
const OVERRIDDEN: [(&str, bool); 17] = [
    ("--bail", false),
    ("--coverage", false),
    ("--detectOpenHandles", false),
    ("--maxWorkers", true),
    ("--minWorkers", true),
    ("--onlyChanged", false),
    ("--outputFile", true),
    ("--reporter", true),
    ("--reporters", true),
    ("--retry", true),
    ("--runInBand", false),
    ("--testResultsProcessor", true),
    ("--ui", false),
    ("--watch", false),
    ("--watchAll", false),
    ("-i", false),
    ("-w", true),
];

/// A script's arguments, without those that would undo our own.
fn fit_for_our_runs(arguments: Vec<String>, has_other_config: bool) -> Vec<String> {
    let configs = [("--config", true), ("-c", true)].into_iter().filter(|_| has_other_config);
    let overridden: BTreeMap<&str, bool> = OVERRIDDEN.into_iter().chain(configs).collect();
    let (mut words, mut kept) = (arguments.into_iter().peekable(), Vec::new());
    words.next_if(|first| ["run", "watch", "dev"].contains(&&**first));
    while let Some(word) = words.next() {
        match overridden.get(word.split(['=', '.']).next().unwrap_or_default()) {
            Some(&takes_value) => {
                let is_value = |next: &String| {
                    !next.starts_with('-') && (takes_value || word.contains('.') || next.parse::<u32>().is_ok())
                };
                words.next_if(|next| !word.contains('=') && is_value(next));
            }
            None => kept.push(word),
        }
    }
    kept
}

/// The options among `arguments` that say how tests run, and not which.
fn without_filters(arguments: &[String]) -> Vec<String> {
    const FILTERS: [&str; 6] =
        ["-t", "--changed", "--runTestsByPath", "--shard", "--testNamePattern", "--testPathPattern"];
    const WITH_PATH: [&str; 6] = ["-c", "-r", "--config", "--dir", "--root", "--rootDir"];
    let arguments = fit_for_our_runs(arguments.to_vec(), false);
    let is_kept = |option: &str| !FILTERS.contains(&option.split('=').next().unwrap_or(option).trim_end_matches('s'));
    let stays = |&(at, word): &(usize, &String)| match at.checked_sub(1).map(|before| &*arguments[before]) {
        _ if word.starts_with('-') => is_kept(word),
        // After a switch comes a path of tests, and after any other option its value.
        Some(option) if option.starts_with('-') && !option.contains('=') && is_kept(option) => {
            WITH_PATH.contains(&option) || !Path::new(word).exists()
        }
        _ => false,
    };
    arguments.iter().enumerate().filter(stays).map(|(_, word)| word.clone()).collect()
}

#[derive(Clone, Serialize, Deserialize)]
struct Node {
    tool: Tool,
    is_wrapped: bool,
    description: String,
    node: PathBuf,
    node_options: Vec<String>,
    /// What the package manager and the `test` script set.
    variables: BTreeMap<String, String>,
    /// What comes before the tool's name in a printed command.
    typed_start: String,
    own_command: Vec<String>,
    installed: PathBuf,
    package: PathBuf,
    injected: PathBuf,
    /// Jest's transformed files, which it names by their content.
    cache: PathBuf,
    /// Those of the script, and then the user's.
    arguments: Vec<String>,
    given: Vec<String>,
}

impl Node {
    fn command(&self, arguments: &[String], is_plain: bool) -> Command {
        let mut command = Command::new(&self.node);
        command.args(&self.node_options).envs(&self.variables).env_remove("FLAKESIFT_ROOT");
        // From version 22, Node.js loads what the listing has compiled.
        if std::env::var_os(COMPILE_CACHE).is_none() {
            command.env(COMPILE_CACHE, self.cache.join("node"));
        }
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

    /// The tool's arguments that run these tests, and any namesakes of theirs in their files.
    fn only(&self, ids: &[&str]) -> Option<Vec<String>> {
        // Vitest 5 joins titles with an arrow.
        let separator = if self.tool == Tool::Jest { " " } else { " (?:> )?" };
        let titles = ids.iter().map(|id| title_pattern(id, separator)).collect::<Option<Vec<_>>>()?.join("|");
        let files: BTreeSet<String> = ids.iter().map(|id| file_of(id).to_owned()).collect();
        let first = if self.tool == Tool::Jest { "--runTestsByPath" } else { "run" };
        let words = [first.into()].into_iter().chain(files).chain(["-t".into(), format!("^({titles})$")]);
        Some(words.chain(without_filters(&self.arguments)).collect())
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
                sees_activity: true,
                inspects_in_process: true,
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
        let node = self.as_wrapped(driver_files)?;
        let listed = match list_injected(node.command(&node.arguments, false), driver_files)? {
            Ok(listed) => listed,
            Err(_) => bail!("{} ended before it had listed the tests", self.tool.name()),
        };
        listed.uncollected.into_iter().for_each(|(file, message)| lister.uncollected(&file, message));
        listed.tests.into_iter().for_each(|test| lister.grouped_test(&test.module, test.id, &test.groups, None));
        Ok(())
    }

    fn run(&self, assignment: &Assignment, driver_files: &DriverFiles, relay: &mut Relay) -> Result<()> {
        let node = self.as_wrapped(driver_files)?;
        let (tests, mut arguments) = (assignment.tests(), node.arguments.clone());
        if assignment.is_plain {
            // Their own commands run a file's tests as they are written.
            let ids: Vec<_> = tests.iter().map(|test| test.id).collect();
            let is_one_module = ids.windows(2).all(|pair| pair[0].split("::").next() == pair[1].split("::").next());
            // Without its wrapper, the tool would lack its settings.
            let can_be_typed = is_one_module && assignment.is_in_original_order && !self.is_wrapped;
            let Some(plain) = self.only(&ids).filter(|_| can_be_typed) else { return Ok(()) };
            relay.command(format!("{} {} {}", self.typed_start, self.tool.name(), shell_line(&plain)?));
            arguments = plain;
        }
        run_injected(node.command(&arguments, assignment.is_plain), self.tool.name(), &tests, driver_files, relay)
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

#[cfg(test)]
mod tests {
    #[test]
    fn a_command_for_some_tests_keeps_the_options_that_are_no_filters() {
        let words =
            shlex::split("--globals src --environment jsdom -t cart --shard=1/2 -c Cargo.toml --maxWorkers 4 lib");
        assert_eq!(super::without_filters(&words.unwrap()).join(" "), "--globals --environment jsdom -c Cargo.toml");
    }
}
