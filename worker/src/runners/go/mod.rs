//! Go's `testing`. Each package is a module, and a test is named by its file.
//!
//! Each package's test binary is built once, with a file of ours that orders its tests. A driver starts the binaries,
//! and turns their output into events. The project's files are not changed.

mod build;
mod given;
mod hooks;
mod native;
mod pairs;
mod printing;
pub(crate) mod stream;

use std::{
    collections::{BTreeMap, HashSet},
    path::Path,
    process::Command,
};

use anyhow::Result;
use flakesift_core::{
    names::without_subtest,
    provocation::Provocation,
    suite::{Abilities, Hosting, Reordering},
};
use flakesift_proto::v1::Execution;
use nix::sys::signal::Signal;
use serde::{Deserialize, Serialize};

pub use self::given::{LISTENING, stand_in};
use self::stream::Stream;
use crate::{
    conditions::{ConditionSupport, Preloading, Settings},
    driver::{self, Assignment, DriverFiles, Framework, Lister, Profile, Relay, RequestedTest, by_module},
    runner::Runner,
    runners::{
        BuildContext, Indicator, RunnerKind,
        naming::{Naming, Skip, is_in_changed_file},
        recorder::Launcher,
        shell_line,
    },
    toolchain::ToolchainInfo,
};

pub const KIND: RunnerKind = RunnerKind {
    name: "go",
    recognises,
    open,
    drive: Some(driver::drive::<Go>),
    drive_natively: driver::drive_natively::<Go>,
    naming: NAMING,
};

const NAMING: Naming = Naming {
    is_changed: is_in_changed_file,
    // A report has the package, a dot and the name.
    own_id: |_, id| {
        if id.contains("::") { Some(id) } else { without_subtest(id).rsplit('.').next() }.map(str::to_owned)
    },
    skip: |_, ids| {
        Skip::by(["-skip".into(), format!("^({})$", ids.iter().map(|id| name(id)).collect::<Vec<_>>().join("|"))])
    },
    also_skips: |skipped, other| name(skipped) == name(other),
};

/// The first needs the hooks in the standard library.
const CONDITIONS: &[(Provocation, Settings)] = &[
    (Provocation::Delays, &[]),
    (Provocation::Switching, &[("GOMAXPROCS", "32")]),
    (Provocation::RandomSeed, &[]),
    (Provocation::Twice, &[]),
];

/// The injected code's own lines start with this.
const SAID: &str = "\u{16}flakesift ";
const ROOT: &str = ".";
const GINKGO: &str = "onsi/ginkgo";

fn recognises(project: &Path, _: &Execution) -> Option<Indicator> {
    Indicator::first_file(project, &["go.mod", "go.work"])
}

fn open(context: &BuildContext) -> Result<Box<dyn Runner>> {
    driver::runner(context.build_once(KIND.name, |folder| build::build(context, folder))?)
}

#[derive(Serialize, Deserialize)]
struct Go {
    description: String,
    /// The user's, without packages or what selects tests.
    flags: Vec<String>,
    /// With their folders, from the project's.
    packages: Vec<(String, Launcher)>,
    native: native::NativeGo,
    /// Libraries that some test binary has, and that call for a note or a setting.
    libraries: Vec<String>,
    #[serde(default)]
    has_hooks: bool,
}

/// "cart/cart_test.go::TestTotal" is "cart_test.go::TestTotal" in the package "cart".
fn split(id: &str) -> (&str, &str) {
    id.rsplit_once('/').unwrap_or((ROOT, id))
}

fn name(id: &str) -> &str {
    id.rsplit("::").next().unwrap_or(id)
}

fn as_argument(package: &str) -> String {
    if package.starts_with('.') { package.to_owned() } else { format!("./{package}") }
}

impl Framework for Go {
    fn profile(&self) -> Profile {
        Profile {
            runner: KIND.name,
            description: self.description.clone(),
            abilities: Abilities {
                reordering: Reordering::WithinGroups,
                hosting: Hosting::Apart,
                sees_activity: self.has_hooks,
                inspects_in_process: true,
                ..Abilities::default()
            },
            condition_support: ConditionSupport {
                own: &CONDITIONS[usize::from(!self.has_hooks)..],
                preloading: if self.has_hooks { Preloading::BuiltIn } else { Preloading::Nothing },
                starts_slowly: false,
            },
            stack_signal: Some(Signal::SIGQUIT),
            toolchain: ToolchainInfo {
                built: self.packages.iter().map(|(name, launcher)| (name.clone(), launcher.program.clone())).collect(),
                compiled_endings: &[".go"],
                ..ToolchainInfo::default()
            },
            ..Profile::default()
        }
    }

    fn list(&self, driver_files: &DriverFiles, lister: &mut Lister) -> Result<()> {
        for (package, launcher) in &self.packages {
            let (mut command, mut ids) = (launcher.program(), Vec::new());
            command.args(&launcher.arguments).env("FLAKESIFT_GO", "list");
            lister.loading(0);
            let ended = driver_files.watch(command, |line| ids.extend(said(line, "test ").map(str::to_owned)))?;
            // Its examples print nothing when they are listed, so it may well fail.
            if ids.is_empty() && !ended.succeeded() {
                lister.uncollected(package, ended.explanation());
            }
            // A TestMain may run the tests more than once.
            let mut seen = HashSet::new();
            for id in ids.into_iter().filter(|id| seen.insert(id.clone())) {
                lister.test(package, if package == ROOT { id } else { format!("{package}/{id}") });
            }
        }
        let suites =
            [("testify/suite", "the methods of a testify suite"), (GINKGO, "Ginkgo's specs, whose seed is held")];
        for (_, parts) in suites.iter().filter(|(library, _)| self.libraries.iter().any(|own| own == library)) {
            lister.note(format!(
                "Subtests, such as {parts}, are judged as a part of their test. Their order was not examined."
            ));
        }
        Ok(())
    }

    fn run(&self, assignment: &Assignment, driver_files: &DriverFiles, relay: &mut Relay) -> Result<()> {
        let launchers: BTreeMap<&str, &Launcher> =
            self.packages.iter().map(|(name, launcher)| (&**name, launcher)).collect();
        let mut typed = Vec::new();
        for (package, tests) in by_module(&assignment.tests(), |id| Some(*launchers.get_key_value(split(id).0)?.0)) {
            let mut command = launchers[package].program();
            command.env("FLAKESIFT_TESTS", driver_files.file("tests", tests.iter().map(|test| split(test.id).1))?);
            if assignment.is_plain {
                let Some(words) = self.plain_words(package, &tests, command, driver_files)? else { break };
                typed.push(shell_line(&words)?);
                relay.command(typed.join("; "));
                command = Command::new("go");
                command.args(&words[1..2]).arg("-v").args(&words[2..]);
            } else {
                command.env("FLAKESIFT_GO_PACKAGE", package);
                command.env("FLAKESIFT_GO", "run").args(&launchers[package].arguments).arg("-test.v=test2json");
            }
            relay.loading(0);
            let mut stream = Stream::new(&tests, assignment.is_plain);
            let ended = driver_files.watch(command, |line| stream.read(line, relay))?;
            if !stream.finish(package, ended, relay) {
                break;
            }
        }
        Ok(())
    }

    fn last_words(output: &str) -> String {
        stream::last_words(output)
    }
}

fn said<'a>(line: &'a str, what: &str) -> Option<&'a str> {
    line.split_once(SAID)?.1.strip_prefix(what)
}

impl Go {
    /// Nothing if no seed was found for the order.
    fn plain_words(
        &self,
        package: &str,
        tests: &[RequestedTest],
        mut binary: Command,
        driver_files: &DriverFiles,
    ) -> Result<Option<Vec<String>>> {
        let mut seed = None;
        binary.env("FLAKESIFT_GO", "seed");
        driver_files.watch(binary, |line| seed = said(line, "seed ").map(str::to_owned).or(seed.take()))?;
        let Some(seed) = seed else { return Ok(None) };
        let names = tests.iter().map(|test| name(test.id)).collect::<Vec<_>>().join("|");
        let mut words = vec![
            "go".into(),
            "test".into(),
            as_argument(package),
            "-count=1".into(),
            "-run".into(),
            format!("^({names})$"),
        ];
        words.extend((seed != "off").then(|| format!("-shuffle={seed}")));
        Ok(Some([words, self.flags.clone()].concat()))
    }
}
