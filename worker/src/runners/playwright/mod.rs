//! Playwright Test. Each of its projects is a module, and each file a group in that.
//!
//! Injected scripts order the tests and report them, and the traces give the pages that their locators met. A repair is
//! tried only in a run's private files.

mod editing;
mod naming;
mod tokens;
mod traces;

use std::{
    collections::BTreeMap,
    fs::{self, File},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Result, bail, ensure};
use flakesift_core::suite::{Abilities, Hosting, Reordering};
use serde::{Deserialize, Serialize};

use crate::{
    conditions::ConditionSupport,
    driver::{
        self, Assignment, DriverFiles, Ended, Framework, Listed, Listener, Lister, NativeRun, OwnCommand, Profile,
        Relay, RequestedTest, list_injected, run_traced,
    },
    event::Event,
    runner::Runner,
    runners::{
        BuildContext, RunnerKind,
        naming::file_of,
        node::{self, Installed, NativeNode, config_option, package_json, scripted, sign},
        shell_line,
    },
    toolchain::ToolchainInfo,
};

const NAME: &str = "playwright";
const PACKAGE: &str = "@playwright/test";
const OLDEST: (u32, u32) = (1, 45);
pub const KIND: RunnerKind = RunnerKind {
    name: NAME,
    recognises: |project, _| sign(project, NAME, PACKAGE),
    open,
    drive: Some(driver::drive::<Playwright>),
    drive_natively: driver::drive_natively::<Playwright>,
    naming: naming::NAMING,
};

const INJECTED: [(&str, &str); 8] = [
    ("programs.cjs", include_str!("../javascript/js/programs.cjs")),
    ("native-preload.cjs", include_str!("../javascript/js/native-preload.cjs")),
    ("playwright-listener.cjs", include_str!("../javascript/js/playwright-listener.cjs")),
    ("inspecting.cjs", include_str!("../javascript/js/inspecting.cjs")),
    ("reporting.cjs", include_str!("../javascript/js/reporting.cjs")),
    ("playwright-order.cjs", include_str!("../javascript/js/playwright-order.cjs")),
    ("playwright-preload.cjs", include_str!("../javascript/js/playwright-preload.cjs")),
    ("playwright-reporter.cjs", include_str!("../javascript/js/playwright-reporter.cjs")),
];
/// A run of so few files names them, so that Playwright does not load the others.
const MOST_NAMED_FILES: usize = 100;
const NO_SERVER: &str = "no server";

#[derive(Serialize, Deserialize)]
struct Playwright {
    description: String,
    node: PathBuf,
    installed: PathBuf,
    package: PathBuf,
    injected: PathBuf,
    /// All runs write to it: transformed files, locks and traces.
    common: PathBuf,
    /// Paths in which an edit would outlast its run.
    shared: Vec<PathBuf>,
    /// What the package manager and the `test` script set.
    variables: BTreeMap<String, String>,
    own_command: Vec<String>,
    /// The user's, with the script's settings file.
    arguments: Vec<String>,
    given: Vec<String>,
}

fn open(context: &BuildContext) -> Result<Box<dyn Runner>> {
    let Installed { node, folder: installed, package, version, description } = Installed::find(context, PACKAGE)?;
    let mut numbers = version.split('.').map(|number| number.parse().unwrap_or(0));
    let (major, minor) = OLDEST;
    ensure!(
        numbers.next().zip(numbers.next()) >= Some(OLDEST),
        "flakesift needs {PACKAGE} {major}.{minor} or later, and the project has {version}"
    );
    // Playwright does not transform what is in a node_modules folder.
    let (injected, common) = (context.scratch().join("node_modules/flakesift"), context.scratch().join("common"));
    [&injected, &common].into_iter().try_for_each(fs::create_dir_all)?;
    INJECTED.iter().try_for_each(|(file, source)| fs::write(injected.join(file), source))?;
    let mut arguments = context.execution.runner_args.clone();
    if config_option(&arguments).is_empty() {
        arguments.extend(config_option(&scripted(NAME, &package_json(context.project)).unwrap_or_default().arguments));
    }
    let shared =
        context.execution.shared_paths.iter().flat_map(|path| fs::canonicalize(context.project.join(path))).collect();
    let (variables, given) =
        (node::launcher_variables(context, NAME, &installed)?, context.execution.runner_args.clone());
    let own_command = node::own_command(context, &[NAME, "test"], false);
    driver::runner(Playwright {
        description,
        node,
        installed,
        package,
        injected,
        common,
        shared,
        variables,
        own_command,
        arguments,
        given,
    })
}

impl OwnCommand for Playwright {
    fn run_natively(&self, run: &NativeRun, driver_files: &DriverFiles, listener: &mut Listener) -> Result<Ended> {
        let ids: Vec<_> = run.tests.iter().map(String::as_str).collect();
        let pair =
            run.pairing().and_then(|_| naming::only(&ids)).map(|only| [only, vec!["--workers=2".into()]].concat());
        let chosen = pair.unwrap_or_else(|| run.parts(|id| naming::file_filter(file_of(id))));
        let arguments = [chosen, self.given.clone()].concat();
        let listening = vec![format!("--reporter={}", self.injected.join("playwright-listener.cjs").display())];
        let (start, injected, variables) = (&self.own_command, &self.injected, BTreeMap::new());
        let native = NativeNode {
            tool: NAME,
            is_wrapped: false,
            start,
            typed_start: None,
            variables,
            injected,
            arguments,
            listening,
        };
        node::run_natively(native, run, driver_files, listener)
    }

    fn keeping_apart(&self) -> &'static str {
        "Or put both in one block with test.describe.configure({ mode: 'default' }), which runs its tests in turn."
    }
}

impl Playwright {
    /// `options` come after `arguments`, and so win.
    fn command(&self, arguments: &[String], options: &[&str], driver_files: &DriverFiles) -> Result<Command> {
        let option = |name: &str, path: &Path| format!("--{name}={}", path.display());
        let mut command = Command::new(&self.node);
        // Playwright's own processes inherit this option, and a project's server does not.
        command.arg(option("require", &self.injected.join("playwright-preload.cjs")));
        command.arg(self.package.join("cli.js")).arg("test").args(arguments).args(options);
        command.args(["--workers=1", "--retries=0", "--repeat-each=1", "--pass-with-no-tests"]);
        command.args([
            option("reporter", &self.injected.join("playwright-reporter.cjs")),
            option("output", &driver_files.path("results")?),
        ]);
        command
            .envs(&self.variables)
            .env("FLAKESIFT_PLAYWRIGHT", &self.package)
            .env("PWTEST_CACHE_DIR", self.common.join("transformed"));
        for variable in ["FLAKESIFT_ROOT", "FLAKESIFT_WATCH", "FLAKESIFT_PATIENT"] {
            command.env_remove(variable);
        }
        Ok(command)
    }

    /// Runs that share a network would share the port of the project's server too, so they take turns.
    fn wait_for_the_port(&self) -> Result<File> {
        let network = fs::read_link("/proc/self/ns/net").unwrap_or_default();
        let turn = File::create(self.common.join(format!("turn {}", network.display())))?;
        turn.lock()?;
        Ok(turn)
    }

    fn trace_option(&self, assignment: &Assignment) -> Option<&'static str> {
        match () {
            () if self.arguments.iter().any(|word| word.starts_with("--trace")) => None,
            () if assignment.wants_snapshots => Some("--trace=on"),
            () => Some("--trace=retain-on-failure"),
        }
    }
}

fn file_filters(tests: &[RequestedTest]) -> Vec<String> {
    let files: std::collections::BTreeSet<&str> = tests.iter().map(|test| file_of(test.id)).collect();
    files.iter().filter(|_| files.len() <= MOST_NAMED_FILES).copied().map(naming::file_filter).collect()
}

impl Framework for Playwright {
    fn profile(&self) -> Profile {
        Profile {
            runner: NAME,
            description: self.description.clone(),
            abilities: Abilities {
                reordering: Reordering::WithinGroups,
                hosting: Hosting::InTurn,
                takes_snapshots: true,
                ..Abilities::default()
            },
            toolchain: ToolchainInfo {
                toolchain: vec![self.installed.clone()],
                inputs: super::node::inputs(&self.installed),
                caches: vec![self.common.clone()],
                litter: &[
                    "node_modules",
                    "node-compile-cache",
                    "playwright",
                    ".org.chromium",
                    ".cache",
                    ".config",
                    ".pki",
                ],
                ..ToolchainInfo::default()
            },
            condition_support: ConditionSupport { starts_slowly: true, ..ConditionSupport::default() },
            ..Profile::default()
        }
    }

    fn list(&self, driver_files: &DriverFiles, lister: &mut Lister) -> Result<()> {
        let listed = list_injected(self.command(&self.arguments, &["--list"], driver_files)?, driver_files)?;
        let Ok(Listed { tests, uncollected, facts }) = listed else {
            bail!("Playwright ended before it had listed the tests")
        };
        uncollected.into_iter().for_each(|(file, message)| lister.uncollected(&file, message));
        tests.into_iter().for_each(|test| lister.grouped_test(&test.module, test.id, &test.groups, test.pin));
        lister.own_timeout(facts["timeout"].as_f64().unwrap_or(0.0) as u64);
        lister.hints(if facts["hasServer"] == false { NO_SERVER.into() } else { String::new() });
        if let Some(projects) = facts["supporting"].as_str().filter(|names| !names.is_empty()) {
            lister.note(format!(
                "These projects set up or tear down others, so they run as ever and are not judged: {projects}."
            ));
        }
        Ok(())
    }

    fn run(&self, assignment: &Assignment, driver_files: &DriverFiles, relay: &mut Relay) -> Result<()> {
        let tests = assignment.tests();
        let mut command = if assignment.is_plain {
            // Its own command runs tests as they are written.
            let ids: Vec<_> = tests.iter().map(|test| test.id).collect();
            let Some(plain) = naming::only(&ids).filter(|_| assignment.is_in_original_order) else { return Ok(()) };
            let plain = [plain, config_option(&self.arguments)].concat();
            relay.command(format!("npx playwright test {} --workers=1 --retries=0", shell_line(&plain)?));
            let mut command = self.command(&plain, &[], driver_files)?;
            command.env("FLAKESIFT_WATCH", "1");
            command
        } else {
            let options: Vec<&str> = self
                .trace_option(assignment)
                .into_iter()
                .chain(["--max-failures=1000000", "--global-timeout=0"])
                .collect();
            self.command(&[file_filters(&tests), self.arguments.clone()].concat(), &options, driver_files)?
        };
        command.envs(assignment.waits_longer.then_some(("FLAKESIFT_PATIENT", "1")));
        if !assignment.replacements.is_empty() {
            let Some(edits) = editing::apply(&assignment.replacements, &std::env::current_dir()?, &self.shared)? else {
                return Ok(());
            };
            relay.attach(&Event::Edited { edits });
            // Playwright would remove the other runs' transformed files.
            command.env("PWTEST_CACHE_DIR", driver_files.path("transformed")?);
        }
        relay.loading(if assignment.hints == NO_SERVER { 0 } else { u32::MAX.into() });
        let _turn = (assignment.hints != NO_SERVER).then(|| self.wait_for_the_port()).transpose()?;
        let is_ordinary =
            !assignment.waits_longer && assignment.replacements.is_empty() && assignment.provocation.is_none();
        let keep_in = is_ordinary.then_some(&*self.common);
        run_traced(command, "Playwright", &tests, driver_files, relay, |file, test, relay| {
            traces::take(file, test.id, keep_in, relay)
        })
        .map(drop)
    }

    fn last_words(_: &str) -> String {
        String::new()
    }
}
