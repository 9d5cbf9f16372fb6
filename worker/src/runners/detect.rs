//! Chooses a project's runner.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use flakesift_proto::v1::Execution;

use super::{KINDS, RunnerKind, runner_names};
use crate::files::is_foreign;

const MOST_FOLDERS: usize = 200;

/// Why a runner may be meant, strongest first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Indicator {
    /// The job has a setting that only this runner takes.
    RequestedTest,
    /// Relative to the project.
    File(PathBuf),
    /// It would do if no other has a sign.
    Faint,
}

impl Indicator {
    pub fn first_file(project: &Path, names: &[&str]) -> Option<Self> {
        names.iter().find(|name| project.join(name).is_file()).map(|name| Self::File(name.into()))
    }
}

/// Also gives a note on the projects that the chosen runner leaves out.
pub fn choose(project: &Path, execution: &Execution) -> Result<(&'static RunnerKind, Vec<String>)> {
    let known = runner_names().collect::<Vec<_>>().join(", ");
    if !execution.runner.is_empty() {
        let named = KINDS.iter().find(|kind| kind.name == execution.runner);
        let unknown = || format!("there is no runner called {:?}. The runners are: {known}", execution.runner);
        return Ok((named.with_context(unknown)?, Vec::new()));
    }
    let mut found = signs(project, execution);
    found.sort_by(|a, b| a.1.cmp(&b.1));
    match &found[..] {
        [(_, Indicator::File(_)), (_, Indicator::File(_)), ..] => bail!(
            "{} has tests for several runners: {}. Choose one with --runner, or with `runner` in flakesift.toml.",
            project.display(),
            described(&found, Path::new("")).join(", ")
        ),
        [(kind, Indicator::RequestedTest), ..] => Ok((kind, Vec::new())),
        [(kind, _), ..] => {
            let others = below(project, Some(kind));
            let note = format!("Left out, as another runner is needed: {others}. Give its folder to judge it.");
            Ok((kind, Some(note).filter(|_| !others.is_empty()).into_iter().collect()))
        }
        [] => {
            let others = below(project, None);
            bail!(
                "no tests were collected, because {} does not look like a project for any runner ({known}). {}\
                 Give the project's folder, or choose a runner with --runner, or give --test-command.",
                project.display(),
                if others.is_empty() { others } else { format!("In its folders are: {others}. ") }
            )
        }
    }
}

fn signs(folder: &Path, execution: &Execution) -> Vec<(&'static RunnerKind, Indicator)> {
    KINDS.iter().filter_map(|kind| Some((kind, (kind.recognises)(folder, execution)?))).collect()
}

/// "cargo (Cargo.toml)".
fn described(found: &[(&RunnerKind, Indicator)], folder: &Path) -> Vec<String> {
    let describe = |(kind, sign): &(&RunnerKind, Indicator)| match sign {
        Indicator::File(file) => Some(format!("{} ({})", kind.name, folder.join(file).display())),
        Indicator::RequestedTest | Indicator::Faint => None,
    };
    found.iter().filter_map(describe).collect()
}

/// The projects directly inside `project` that are not for the `chosen` runner.
fn below(project: &Path, chosen: Option<&RunnerKind>) -> String {
    let entries = std::fs::read_dir(project).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut folders: Vec<PathBuf> =
        entries.filter(|path| path.is_dir() && !is_foreign(path)).take(MOST_FOLDERS).collect();
    folders.sort();
    let inside = |folder: &PathBuf| {
        let mut found = signs(folder, &Execution::default());
        found.retain(|(kind, _)| chosen.is_none_or(|chosen| chosen.name != kind.name));
        described(&found, folder.strip_prefix(project).unwrap_or(folder))
    };
    folders.iter().flat_map(inside).collect::<Vec<_>>().join(", ")
}
