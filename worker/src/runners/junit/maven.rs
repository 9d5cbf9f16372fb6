//! Has Maven build the tests, and records how Surefire would start each module's JVM.

use std::{
    collections::{BTreeMap, HashMap},
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use walkdir::WalkDir;

use super::{Module, Settings, file_name};
use crate::{
    files::is_foreign,
    runners::{
        BuildContext,
        context::Build,
        recorder::{Launcher, Record, Recorder},
    },
};

/// Surefire removes its files once the JVM has ended, and fails unless that says goodbye, in its version's words.
/// Most versions then answer, and fail if nobody listens. Some also start a JVM for a question of their own.
const AS_SUREFIRE: &str = r#"
case $* in *surefire*tmp*) ;; *) exec "$java" "$@" ;; esac
for word in "$@"; do
  for file in "$word" "$folder/$word"; do
    case $file in */surefire*tmp) [ ! -f "$file" ] || cp "$file" "$files/" ;; esac
  done
  [ ! -d "$word" ] || folder=$word
done
printf 'Z,0,BYE!\n:maven-surefire-event:bye:\n:maven-surefire-event:\003:bye:\n'
exec 9<&0
while answer=$(dd bs=4096 count=1 <&9 2>/dev/null | tr '\000\005' '.!') && [ -n "$answer" ]; do
  case $answer in *bye-ack* | *...!*) break ;; esac
done >/dev/null 2>&1 &
reader=$!
(sleep 2 && kill "$reader") </dev/null >/dev/null 2>&1 &
timer=$!
wait "$reader" || :
kill "$timer" 2>/dev/null || :
"#;
/// What Surefire adds to a project's libraries that the tests need too.
const FROM_SUREFIRE: [&str; 5] = ["junit-", "opentest4j-", "apiguardian-", "hamcrest-", "jspecify-"];

type Properties = HashMap<String, String>;

pub fn build(context: &BuildContext, maven: &Path) -> Result<Vec<Module>> {
    refuse_tests_inside_maven(context.project)?;
    let in_home =
        context.variables.get("JAVA_HOME").map(|home| Path::new(&home).join("bin/java")).filter(|java| java.exists());
    let java = in_home.map_or_else(|| context.tool("java", "a JDK"), Ok)?;
    let script = format!("java={}{AS_SUREFIRE}", shlex::try_quote(&java.to_string_lossy())?);
    let recorder =
        Recorder::create(context.scratch().join("jdk/bin/java"), context.scratch().join("records"), &script)?;
    let jvm = format!("-Djvm={}", recorder.script.display());
    let ours = [
        "--batch-mode",
        "--quiet",
        "-Dstyle.color=never",
        &jvm,
        "-Dsurefire.useModulePath=false",
        "-DfailIfNoTests=false",
        "-Dsurefire.failIfNoSpecifiedTests=false",
        "-Djacoco.skip=true",
        "test",
    ];
    let arguments = [&context.execution.runner_args[..], &ours.map(String::from)].concat();
    context.build(Build { program: maven.into(), arguments, ..Build::default() })?;

    let mut modules: Vec<Module> = Vec::new();
    for record in recorder.records(context)? {
        let Some(mut module) = module(context, record, &java)? else { continue };
        // Surefire may start several JVMs for a module, or have several executions in it.
        let same_folder = || modules.iter().filter(|known| known.launcher.folder == module.launcher.folder);
        if same_folder().all(|known| known.settings.classes != module.settings.classes) {
            let earlier = modules.iter().filter(|known| known.name.split('[').next() == Some(&module.name)).count();
            module.name.extend((earlier > 0).then(|| format!("[{}]", earlier + 1)));
            modules.push(module);
        } else if let Some(known) = modules.iter_mut().rfind(|known| known.launcher.folder == module.launcher.folder) {
            known.is_parallel |= module.is_parallel;
        }
    }
    Ok(modules)
}

/// Failsafe's tests are by default those with these names, and `mvn test` does not run them.
pub fn integration_tests_note(project: &Path, modules: &[Module]) -> Option<String> {
    let is_failsafes = |class: &&str| class.starts_with("IT") || class.ends_with("IT") || class.ends_with("ITCase");
    let left_out = |module: &Module| {
        let folder = module.class_path.first().filter(|folder| folder.starts_with(project))?;
        WalkDir::new(folder).sort_by_file_name().into_iter().flatten().find_map(|file| {
            let class = file_name(file.path()).strip_suffix(".class").filter(is_failsafes)?;
            let is_run = module.settings.classes.iter().any(|own| own.rsplit('.').next() == Some(class));
            (!is_run).then(|| class.to_owned())
        })
    };
    Some(format!(
        "Integration tests such as {} are left out, since `mvn test` does not run Failsafe. To judge them too, give \
         --native-command 'mvn verify'.",
        modules.iter().find_map(left_out)?
    ))
}

/// They would run during the build, outside any sandbox.
fn refuse_tests_inside_maven(project: &Path) -> Result<()> {
    let files = WalkDir::new(project)
        .into_iter()
        .filter_entry(|entry| entry.depth() == 0 || !(is_foreign(entry.path()) || entry.file_name() == "src"));
    for pom in files.flatten().filter(|file| file.file_name() == "pom.xml") {
        let text: String = String::from_utf8_lossy(&fs::read(pom.path())?).split_whitespace().collect();
        let live: String =
            text.split("<!--").map(|part| part.split_once("-->").map_or(part, |(_, after)| after)).collect();
        if let Some(setting) =
            ["<forkCount>0<", "<forkMode>never<", "<jvm>"].iter().find(|setting| live.contains(**setting))
        {
            bail!(
                "{} sets {}, which keeps flakesift from starting the tests itself. Leave it out, or give \
                 --test-command 'mvn test' to judge the suite as a whole",
                pom.path().display(),
                setting.trim_end_matches('<')
            );
        }
    }
    Ok(())
}

/// Nothing for a JVM that was not for tests.
fn module(context: &BuildContext, Record { launcher, files }: Record, java: &Path) -> Result<Option<Module>> {
    let (mut booter, mut system_properties) = (Properties::new(), BTreeMap::new());
    for file in fs::read_dir(files)?.flatten() {
        let properties =
            java_properties::read(fs::File::open(file.path())?).context("cannot read Surefire's settings")?;
        if properties.contains_key("classPathUrl.0") {
            booter = properties;
        } else {
            system_properties.extend(properties);
        }
    }
    if booter.is_empty() && system_properties.is_empty() {
        return Ok(None);
    }
    let numbered = |prefix: &str| -> Vec<String> {
        (0..).map_while(|at| booter.get(&format!("{prefix}.{at}")).cloned()).collect()
    };
    let get = |name: &str| booter.get(name).map_or("", String::as_str);
    let groups =
        |name| get(name).split(',').map(str::trim).filter(|group| !group.is_empty()).map(str::to_owned).collect();

    let mut class_path: Vec<PathBuf> = numbered("classPathUrl").into_iter().map(Into::into).collect();
    if class_path.is_empty() {
        bail!("this version of Surefire is not supported. Use 2.12 or later");
    }
    let is_wanted = |jar: &PathBuf| FROM_SUREFIRE.iter().any(|start| file_name(jar).starts_with(start));
    class_path.extend(numbered("surefireClassPathUrl").into_iter().map(Into::into).filter(is_wanted));
    let mut classes = numbered("tc");
    classes.sort();
    let settings = Settings {
        classes,
        included_groups: groups("groups"),
        excluded_groups: groups("excludegroups"),
        included_engines: groups("includejunit5engines"),
        excluded_engines: groups("excludejunit5engines"),
        method_patterns: Some(get("requestedTest")).filter(|own| own.contains('#')).unwrap_or_default().to_owned(),
        surefire_jars: numbered("surefireClassPathUrl"),
        platform_parameters: java_properties::read(get("configurationParameters").as_bytes())?.into_iter().collect(),
        enables_assertions: get("enableAssertions") != "false",
        system_properties,
        ..Settings::default()
    };
    let base = settings.system_properties.get("basedir").map_or(launcher.folder.clone(), Into::into);
    let is_option = |word: &String| word != "-jar" && !word.ends_with("ForkedBooter");
    let Launcher { arguments, folder, mut variables, .. } = launcher;
    variables.retain(|name, _| name != "CLASSPATH");
    Ok(Some(Module {
        name: context.relative(&base),
        launcher: Launcher {
            program: java.into(),
            arguments: arguments.into_iter().take_while(is_option).collect(),
            folder,
            variables,
        },
        class_path,
        forks_each_class: !get("forkTestSet").is_empty(),
        is_parallel: !matches!(get("parallel"), "" | "none")
            || get("preferTestsFromInStream") == "true"
            || !matches!(get("forkNumber"), "" | "1"),
        settings,
        ..Module::default()
    }))
}
