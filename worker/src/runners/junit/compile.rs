//! Compiles the injected code against each module's own JUnit.

use std::{
    collections::{BTreeSet, HashMap},
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};

use super::{Module, Settings, file_name};
use crate::runners::{BuildContext, context::Build};

macro_rules! java_files {
    ($($name:literal),+) => { &[$(($name, include_str!(concat!("java/flakesift/", $name)))),+] };
}

const COMMON: &[(&str, &str)] = java_files![
    "Main.java",
    "Framework.java",
    "Inspector.java",
    "Node.java",
    "Picture.java",
    "Reporter.java",
    "Seeds.java",
    "Selection.java",
    "Settings.java"
];
const JUNIT_4: &[(&str, &str)] = java_files!["Junit4.java"];
const PLATFORM: &[(&str, &str)] = java_files!["Platform.java"];
const OVERLAPS: &[(&str, &str)] = java_files!["Overlaps.java"];
const LISTENERS: &str = "META-INF/services/org.junit.platform.launcher.TestExecutionListener";

/// The version in the name of the jar `name`.
fn version<'a>(module: &'a Module, name: &str) -> Option<&'a str> {
    let versions = module.class_path.iter().filter_map(|jar| file_name(jar).strip_prefix(name)?.strip_suffix(".jar"));
    versions.filter_map(|rest| rest.strip_prefix('-')).find(|version| version.starts_with(char::is_numeric))
}

/// Puts the injected classes on each module's class path, and gives the versions of JUnit and Java.
pub fn add_launcher(context: &BuildContext, modules: &mut [Module], folder: &Path) -> Result<String> {
    let (mut compiled, mut versions) = (HashMap::<_, PathBuf>::new(), BTreeSet::new());
    for module in modules.iter_mut() {
        let (jupiter, junit_4) = (version(module, "junit-jupiter-engine"), version(module, "junit"));
        let has_platform = version(module, "junit-platform-launcher").is_some();
        let Settings { included_engines: included, excluded_engines: excluded, .. } = &module.settings;
        let names_vintage = |engines: &[String]| engines.iter().any(|engine| engine == "junit-vintage");
        let has_vintage = if included.is_empty() {
            version(module, "junit-vintage-engine").is_some()
        } else {
            names_vintage(included)
        };
        let runs_junit_4 = junit_4.is_some() && (!has_platform || has_vintage && !names_vintage(excluded));
        let has_platform = has_platform && !(names_vintage(included) && included.len() == 1);
        ensure!(
            has_platform || junit_4.is_some_and(|version| !version.starts_with('3')),
            "{} has tests, but neither JUnit 4 nor the JUnit Platform runs them. Leave it out with the build tool's \
             arguments after `--`, or give --test-command",
            if module.name.is_empty() { "the project" } else { &module.name }
        );
        versions.extend(jupiter.into_iter().chain(junit_4.filter(|_| runs_junit_4)).map(str::to_owned));

        let sources =
            [COMMON, if runs_junit_4 { JUNIT_4 } else { &[] }, if has_platform { PLATFORM } else { &[] }].concat();
        let key = (module.launcher.program.clone(), junit_jars(module)?);
        if !compiled.contains_key(&key) {
            let classes = folder.join(compiled.len().to_string());
            compile(context, &key.0, &key.1, &sources, &classes)?;
            compiled.insert(key.clone(), classes);
        }
        // Tests may expect their own folder to come first, and any later would have the JVM open every jar.
        let first_jar = module.class_path.iter().take_while(|entry| entry.is_dir()).count();
        module.class_path.insert(first_jar, compiled[&key].clone());
        let frameworks = [("Platform", has_platform), ("Junit4", runs_junit_4)].into_iter();
        module.settings.frameworks = frameworks.filter(|(_, is_used)| *is_used).map(|(name, _)| name.into()).collect();
    }
    let java = context.ask(&modules.first().context("there is no module")?.launcher.program, &["-version"])?;
    let junit = if versions.is_empty() { "Platform".into() } else { Vec::from_iter(versions).join(" and ") };
    Ok(format!("JUnit {junit} on Java {}", java.split('"').nth(1).unwrap_or_default()))
}

/// Gives a folder for the class path of the project's own command, if that runs tests of the JUnit Platform at once.
pub fn overlap_listener(context: &BuildContext, modules: &[Module], folder: &Path) -> Result<Option<PathBuf>> {
    let is_wanted =
        |module: &&Module| module.runs_tests_at_once() && version(module, "junit-platform-launcher").is_some();
    let Some(module) = modules.iter().find(is_wanted) else { return Ok(None) };
    let (classes, services) = (folder.join("overlaps"), folder.join("overlaps").join(LISTENERS));
    compile(context, &module.launcher.program, &junit_jars(module)?, OVERLAPS, &classes)?;
    services.parent().map(fs::create_dir_all).transpose()?;
    fs::write(services, "flakesift.Overlaps\n")?;
    Ok(Some(classes))
}

fn junit_jars(module: &Module) -> Result<String> {
    let is_needed = |jar: &&PathBuf| {
        ["junit", "hamcrest", "opentest4j", "apiguardian"].iter().any(|name| file_name(jar).starts_with(name))
    };
    Ok(std::env::join_paths(module.class_path.iter().filter(is_needed))?.to_string_lossy().into_owned())
}

fn compile(context: &BuildContext, java: &Path, jars: &str, sources: &[(&str, &str)], classes: &Path) -> Result<()> {
    let beside = fs::canonicalize(java)?
        .ancestors()
        .skip(2)
        .take(2)
        .map(|home| home.join("bin/javac"))
        .find(|javac| javac.exists());
    let javac = beside.with_context(|| format!("{} is not part of a JDK. Point JAVA_HOME at one", java.display()))?;
    fs::create_dir_all(classes)?;
    let mut arguments =
        ["-nowarn", "-proc:none", "-classpath", jars, "-d", &classes.to_string_lossy()].map(String::from).to_vec();
    for (name, source) in sources {
        fs::write(classes.join(name), source)?;
        arguments.push(classes.join(name).display().to_string());
    }
    context
        .build(Build { program: javac, arguments, ..Build::default() })
        .context("cannot compile flakesift's launcher. It needs JUnit 4.8 or later, and a JDK that can read those jars")
}
