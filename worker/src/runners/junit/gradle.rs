//! Has Gradle build the tests, and records how each test task would start its JVM.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use anyhow::Result;
use serde::Deserialize;

use super::{Module, Settings};
use crate::runners::{
    BuildContext,
    context::Build,
    recorder::{Launcher, added_variables},
};

/// Options of Gradle's that are commonly given their value as the next word.
const WITH_VALUE: [&str; 8] =
    ["--tests", "-x", "--exclude-task", "-I", "--init-script", "-g", "--gradle-user-home", "-p"];

#[derive(Deserialize)]
struct Task {
    folder: PathBuf,
    task: String,
    java: PathBuf,
    options: Vec<String>,
    working_folder: PathBuf,
    variables: BTreeMap<String, String>,
    class_path: Vec<PathBuf>,
    forks_each_class: bool,
    is_parallel: bool,
    classes: Vec<String>,
    included: Vec<Vec<String>>,
    excluded: Vec<String>,
    included_groups: Vec<String>,
    excluded_groups: Vec<String>,
    included_engines: Vec<String>,
    excluded_engines: Vec<String>,
}

/// The user's arguments, with the usual task if they name none.
pub fn with_task(given: &[String]) -> Vec<String> {
    let is_task =
        |at: usize| !given[at].starts_with('-') && !WITH_VALUE.iter().any(|flag| at > 0 && given[at - 1] == *flag);
    (!(0..given.len()).any(is_task)).then(|| "test".to_owned()).into_iter().chain(given.iter().cloned()).collect()
}

pub fn build(context: &BuildContext, gradle: &Path) -> Result<Vec<Module>> {
    let (script, records) = (context.scratch().join("record.gradle"), context.scratch().join("records"));
    fs::write(&script, include_str!("record.gradle"))?;
    fs::create_dir(&records)?;
    let mut arguments =
        ["--quiet", "--no-daemon", "--no-configuration-cache", "--init-script"].map(String::from).to_vec();
    arguments.extend([script.display().to_string(), format!("-Dflakesift.records={}", records.display())]);
    arguments.extend(with_task(&context.execution.runner_args));
    context.build(Build { program: gradle.into(), arguments, ..Build::default() })?;

    let mut modules = Vec::new();
    for record in fs::read_dir(&records)?.flatten() {
        modules.push(module(context, serde_json::from_slice(&fs::read(record.path())?)?));
        // It has every variable, secret or not.
        fs::remove_file(record.path())?;
    }
    modules.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(modules)
}

fn module(context: &BuildContext, task: Task) -> Module {
    let Task { folder, java, options, working_folder, variables, class_path, classes, included, excluded, .. } = task;
    let Task { included_groups, excluded_groups, included_engines, excluded_engines, .. } = task;
    let Task { forks_each_class, is_parallel, task: name, .. } = task;
    let variables = added_variables(context, variables.into_iter());
    Module {
        name: context.relative(&folder) + &if name == "test" { String::new() } else { format!("[{name}]") },
        launcher: Launcher { program: java, arguments: options, folder: working_folder, variables },
        class_path,
        forks_each_class,
        is_parallel,
        included,
        excluded,
        settings: Settings {
            classes,
            included_groups,
            excluded_groups,
            included_engines,
            excluded_engines,
            ..Settings::default()
        },
    }
}
