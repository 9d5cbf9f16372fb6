//! JUnit 4, 5 and 6, as Maven or Gradle would start them. A module is one of theirs, and runs in one JVM.
//!
//! The build tool runs once, to learn each module's class path and flags. A driver then starts the classes in `java/`,
//! which order the tests and report them.

mod compile;
mod given;
mod gradle;
mod maven;
mod naming;
mod native;
mod reports;

use std::{
    collections::BTreeMap,
    io::Write,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Result, ensure};
use flakesift_core::{
    provocation::Provocation,
    suite::{Abilities, Hosting, Reordering},
};
use flakesift_proto::v1::Execution;
use nix::sys::signal::Signal;
use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

pub use self::given::LISTENING;
use crate::{
    conditions::{ASCII, ConditionSupport, Preloading},
    driver::{
        self, Assignment, DriverFiles, Framework, Lister, Profile, Relay, by_module, list_injected, run_injected,
    },
    runner::Runner,
    runners::{BuildContext, Indicator, RunnerKind, recorder::Launcher},
    toolchain::ToolchainInfo,
};

pub const KIND: RunnerKind = RunnerKind {
    name: "junit",
    recognises,
    open,
    drive: Some(driver::drive::<Junit>),
    drive_natively: driver::drive_natively::<Junit>,
    naming: naming::NAMING,
};

const BUILD_FILES: [&str; 5] =
    ["pom.xml", "settings.gradle.kts", "settings.gradle", "build.gradle.kts", "build.gradle"];
const ROOT: &str = ".";
/// Linux allows an argument 128 KiB.
const LONGEST_ARGUMENT: usize = 100_000;
const MOST_FRAMES: usize = 6;
const CONDITION_SUPPORT: ConditionSupport = ConditionSupport {
    own: &[ASCII, (Provocation::Turkish, &[]), (Provocation::RandomSeed, &[]), (Provocation::Twice, &[])],
    preloading: Preloading::Jvm,
    starts_slowly: true,
};

fn recognises(project: &Path, _: &Execution) -> Option<Indicator> {
    Indicator::first_file(project, &BUILD_FILES)
}

fn open(context: &BuildContext) -> Result<Box<dyn Runner>> {
    let build = |folder: &Path| {
        let is_maven = context.project.join(BUILD_FILES[0]).is_file();
        let (tool, program) = match is_maven {
            true => ("Maven", build_tool(context, "mvnw", "mvn", "Maven")?),
            false => ("Gradle", build_tool(context, "gradlew", "gradle", "Gradle")?),
        };
        let mut modules = if is_maven { maven::build(context, &program)? } else { gradle::build(context, &program)? };
        modules.retain(|module| !module.settings.classes.is_empty());
        ensure!(!modules.is_empty(), "no tests were collected, because {tool} has no test classes to run");
        if modules.len() > 1 && builds_modules_at_once(context) {
            modules.iter_mut().for_each(|module| module.is_parallel = true);
        }
        let description = format!("{}, by {tool}", compile::add_launcher(context, &mut modules, folder)?);
        let given = &context.execution.runner_args;
        let arguments = if is_maven { [&given[..], &["test".into()]].concat() } else { gradle::with_task(given) };
        let notes = maven::integration_tests_note(context.project, &modules).filter(|_| is_maven);
        let notes =
            notes.filter(|_| !context.execution.runner_options.contains_key("native-command")).into_iter().collect();
        let overlap_listener = compile::overlap_listener(context, &modules, folder)?;
        Ok(Junit { description, modules, is_maven, program, arguments, overlap_listener, notes })
    };
    driver::runner(context.build_once(KIND.name, build)?)
}

fn builds_modules_at_once(context: &BuildContext) -> bool {
    let settings =
        [".mvn/maven.config", "gradle.properties"].map(|file| std::fs::read_to_string(context.project.join(file)));
    let in_settings = settings.iter().flatten().flat_map(|text| text.lines()).filter(|line| !line.starts_with('#'));
    let mut words =
        in_settings.flat_map(str::split_whitespace).chain(context.execution.runner_args.iter().map(String::as_str));
    words.any(|word| {
        ["-T", "--threads", "--parallel", "org.gradle.parallel=true"].iter().any(|flag| word.starts_with(flag))
    })
}

/// The project's own wrapper if it has one.
fn build_tool(context: &BuildContext, wrapper: &str, name: &str, install: &str) -> Result<PathBuf> {
    context
        .variables
        .find_program(&format!("./{wrapper}"), context.project)
        .map_or_else(|| context.tool(name, install), Ok)
}

fn file_name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

#[derive(Serialize, Deserialize)]
struct Junit {
    description: String,
    modules: Vec<Module>,
    is_maven: bool,
    /// The build tool, and what has it run the tests.
    program: PathBuf,
    arguments: Vec<String>,
    /// A folder for the class path, with the listener that times tests.
    overlap_listener: Option<PathBuf>,
    notes: Vec<String>,
}

#[derive(Default, Serialize, Deserialize)]
struct Module {
    /// Its folder, from the project's. Empty for that itself.
    name: String,
    /// The JVM and its options.
    launcher: Launcher,
    class_path: Vec<PathBuf>,
    /// The build starts a JVM for each class.
    forks_each_class: bool,
    /// The build runs its tests in several JVMs or threads at once.
    is_parallel: bool,
    /// Patterns of Gradle's, over a test's class and method. A test must match in each list that is not empty.
    included: Vec<Vec<String>>,
    excluded: Vec<String>,
    settings: Settings,
}

/// What the injected code is told.
#[derive(Default, Serialize, Deserialize)]
struct Settings {
    /// The injected classes that run its tests.
    frameworks: Vec<String>,
    classes: Vec<String>,
    /// Tags or categories.
    included_groups: Vec<String>,
    excluded_groups: Vec<String>,
    included_engines: Vec<String>,
    excluded_engines: Vec<String>,
    /// Surefire's patterns if they name methods, and the jars of the code that reads those.
    method_patterns: String,
    surefire_jars: Vec<String>,
    system_properties: BTreeMap<String, String>,
    platform_parameters: BTreeMap<String, String>,
    enables_assertions: bool,
}

impl Settings {
    fn as_properties(&self) -> String {
        let mut properties = BTreeMap::from([
            ("frameworks".to_owned(), self.frameworks.join("\n")),
            ("classes".to_owned(), self.classes.join("\n")),
            ("includedGroups".to_owned(), self.included_groups.join("\n")),
            ("excludedGroups".to_owned(), self.excluded_groups.join("\n")),
            ("includedEngines".to_owned(), self.included_engines.join("\n")),
            ("excludedEngines".to_owned(), self.excluded_engines.join("\n")),
            ("methodPatterns".to_owned(), self.method_patterns.clone()),
            ("surefireJars".to_owned(), self.surefire_jars.join("\n")),
            ("enablesAssertions".to_owned(), self.enables_assertions.to_string()),
        ]);
        for (prefix, entries) in [("system", &self.system_properties), ("platform", &self.platform_parameters)] {
            properties.extend(entries.iter().map(|(name, value)| (format!("{prefix}.{name}"), value.clone())));
        }
        let escaped = |text: &str| -> String {
            let escape = |unit: u16| match char::from_u32(unit.into()).filter(char::is_ascii_alphanumeric) {
                Some(plain) => plain.to_string(),
                None => format!("\\u{unit:04x}"),
            };
            text.encode_utf16().map(escape).collect()
        };
        properties.iter().map(|(name, value)| format!("{}={}\n", escaped(name), escaped(value))).collect()
    }
}

impl Module {
    fn label(&self) -> &str {
        if self.name.is_empty() { ROOT } else { &self.name }
    }

    /// What the injected code calls the test with this id, if it is of this module.
    fn own<'a>(&self, id: &'a str) -> Option<&'a str> {
        let own = if self.name.is_empty() { id } else { id.strip_prefix(&*self.name)?.strip_prefix("::")? };
        naming::split_module(own).0.is_empty().then_some(own)
    }

    fn selects(&self, id: &str) -> bool {
        let bare = id.split(['[', '(']).next().unwrap_or(id);
        let whole = bare.replace('#', ".");
        let simple = bare.split(['#', '$']).next().and_then(|class| class.rfind('.')).map_or(0, |dot| dot + 1);
        let matches = |pattern: &String| {
            let name = if pattern.starts_with(char::is_uppercase) { &whole[simple..] } else { &whole };
            ["", ".*", "$*"].iter().any(|rest| WildMatch::new(&format!("{pattern}{rest}")).matches(name))
        };
        self.included.iter().all(|list| list.is_empty() || list.iter().any(matches))
            && !self.excluded.iter().any(matches)
    }

    fn command(&self, driver_files: &DriverFiles, provocation: Option<Provocation>) -> Result<Command> {
        let class_path = std::env::join_paths(&self.class_path)?.to_string_lossy().into_owned();
        let mut command = self.launcher.program();
        // First, so that a locale which the build fixes is kept.
        if provocation == Some(Provocation::Turkish) {
            command.args(["-Duser.language=tr", "-Duser.country=TR"]);
        }
        if provocation == Some(Provocation::RandomSeed) {
            command.arg(format!(
                "-javaagent:{}={}",
                seeding_agent(driver_files)?.display(),
                std::env::var("FLAKESIFT_SEED")?
            ));
        }
        // The JVM reads neither variable.
        for (property, variable) in [("java.io.tmpdir", "TMPDIR"), ("user.home", "HOME")] {
            command.args(driver_files.stand_in(variable).map(|folder| format!("-D{property}={}", folder.display())));
        }
        command.args(&self.launcher.arguments).arg("-classpath");
        if class_path.len() > LONGEST_ARGUMENT {
            let quoted = format!("\"{}\"", class_path.replace('\\', "\\\\").replace('"', "\\\""));
            command.arg(format!("@{}", driver_files.file("class-path", [&*quoted])?.display()));
        } else {
            command.arg(class_path);
        }
        command.arg("flakesift.Main").arg(driver_files.file("settings", [&*self.settings.as_properties()])?);
        Ok(command)
    }
}

/// Its class is on the class path already.
fn seeding_agent(driver_files: &DriverFiles) -> Result<PathBuf> {
    let path = driver_files.path("seeds.jar")?;
    let mut jar = zip::ZipWriter::new(std::fs::File::create(&path)?);
    jar.start_file("META-INF/MANIFEST.MF", zip::write::SimpleFileOptions::default())?;
    jar.write_all(b"Manifest-Version: 1.0\nPremain-Class: flakesift.Seeds\nCan-Redefine-Classes: true\n")?;
    jar.finish()?;
    Ok(path)
}

impl Framework for Junit {
    fn profile(&self) -> Profile {
        let (reordering, hosting) = (Reordering::WithinGroups, Hosting::Apart);
        Profile {
            runner: KIND.name,
            description: self.description.clone(),
            abilities: Abilities {
                reordering,
                hosting,
                replay_only: true,
                inspects_in_process: true,
                ..Abilities::default()
            },
            toolchain: ToolchainInfo {
                inputs: self.modules.iter().flat_map(|module| module.class_path.clone()).collect(),
                litter: &["hsperfdata_"],
                compiled_endings: &[".groovy", ".java", ".kt", ".scala"],
                ..ToolchainInfo::default()
            },
            condition_support: CONDITION_SUPPORT,
            stack_signal: Some(Signal::SIGQUIT),
            ..Profile::default()
        }
    }

    fn list(&self, driver_files: &DriverFiles, lister: &mut Lister) -> Result<()> {
        self.notes.iter().for_each(|note| lister.note(note.clone()));
        for module in &self.modules {
            lister.loading(0);
            let listed = match list_injected(module.command(driver_files, None)?, driver_files)? {
                Ok(listed) => listed,
                Err(ended) => {
                    lister.uncollected(module.label(), ended.explanation());
                    continue;
                }
            };
            if listed.tests.is_empty() {
                let place = if module.name.is_empty() { "The project" } else { &module.name };
                lister.note(format!(
                    "{place} has test classes, but JUnit finds no test in them. Check that its build runs any."
                ));
            }
            listed.uncollected.into_iter().for_each(|(class, message)| lister.uncollected(&class, message));
            for test in listed.tests.into_iter().filter(|test| module.selects(&test.id)) {
                let id = if module.name.is_empty() { test.id } else { format!("{}::{}", module.name, test.id) };
                lister.grouped_test(module.label(), id, &test.groups, test.pin);
            }
        }
        Ok(())
    }

    fn run(&self, assignment: &Assignment, driver_files: &DriverFiles, relay: &mut Relay) -> Result<()> {
        let module_of = |id| self.modules.iter().position(|module| module.own(id).is_some());
        for (module, mut tests) in by_module(&assignment.tests(), module_of) {
            let module = &self.modules[module];
            tests.iter_mut().for_each(|test| test.id = module.own(test.id).unwrap_or(test.id));
            let jvm_of = |id| Some(str::split(id, ['#', '$', '/']).next().filter(|_| module.forks_each_class));
            for (_, tests) in by_module(&tests, jvm_of) {
                if !run_injected(
                    module.command(driver_files, assignment.provocation)?,
                    module.label(),
                    &tests,
                    driver_files,
                    relay,
                )? {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    /// The main thread's own frames in a thread dump.
    fn last_words(output: &str) -> String {
        let Some((_, dump)) = output.rsplit_once("\"main\" #") else { return String::new() };
        let frames =
            dump.lines().take_while(|line| !line.is_empty()).map(str::trim).filter(|line| line.starts_with("at "));
        frames.take_while(|frame| !frame.contains(".reflect.")).take(MOST_FRAMES).collect::<Vec<_>>().join("\n")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gradles_patterns_select_by_package_class_or_method() {
        let selects = |pattern: &str| {
            Module { included: vec![vec![pattern.into()], vec![], vec!["com.*".into()]], ..Module::default() }
                .selects("com.acme.CartTest$Empty#total[1.5]")
        };
        assert!(["com.acme", "CartTest", "*Test", "com.*.CartTest$Empty.total", "*.tot*"].into_iter().all(selects));
        assert!(!["com.ac", "Cart", "acme", "*.other"].into_iter().any(selects));
        let runner = Module { included: vec![vec!["RunTest".into()], vec!["acme".into()]], ..Module::default() };
        assert!(!runner.selects("acme.OtherTest/Checkout (v1.2)#pay"));
    }

    #[test]
    fn a_test_belongs_to_one_module_whatever_its_name_has() {
        let modules = ["", "[it]", "app", "app[it]"].map(|name| Module { name: name.into(), ..Module::default() });
        for (at, start) in ["", "[it]::", "app::", "app[it]::"].into_iter().enumerate() {
            for own in ["a.B#c[x::y]", "a.B[x::y]#c", "a.B[x::y]"] {
                let id = format!("{start}{own}");
                let owners: Vec<_> =
                    (0..).zip(&modules).filter_map(|(at, module)| Some((at, module.own(&id)?))).collect();
                assert_eq!(owners, [(at, own)], "{id}");
            }
        }
    }
}
