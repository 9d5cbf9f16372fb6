//! Has cargo build the test binaries, and records how it would start each.

use std::{
    collections::HashMap,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::{Binary, Cargo, arguments::Arguments};
use crate::runners::{
    BuildContext,
    context::Build,
    recorder::{Launcher, Recorder},
};

pub const ANY_RUNNER: &str = r#"target."cfg(all())".runner"#;
/// Well after 1.57, the first whose harness shuffles by seed.
const OLDEST_MINOR: u32 = 70;

#[derive(Deserialize)]
struct Artifact {
    manifest_path: PathBuf,
    target: Target,
    profile: BuildProfile,
    executable: PathBuf,
}

#[derive(Deserialize)]
pub struct Target {
    pub name: String,
    pub kind: Vec<String>,
    src_path: PathBuf,
}

impl Target {
    /// `relative` gives a path as ids have it, and `earlier` has the binaries so far.
    pub fn binary(
        &self,
        manifest: &toml::Table,
        launcher: Launcher,
        relative: impl Fn(&Path) -> String,
        earlier: &[Binary],
    ) -> Binary {
        let Self { name, kind, src_path } = self;
        let kind = ["bin", "test", "example", "bench"].into_iter().find(|known| kind.iter().any(|kind| kind == known));
        let mut module = relative(src_path);
        if earlier.iter().any(|known| known.module == module) {
            module = format!("{module}[{name}]");
        }
        let selection = kind.map_or(vec!["--lib".into()], |kind| vec![format!("--{kind}"), name.clone()]);
        Binary { module, selection, has_harness: has_harness(manifest, kind, name), launcher }
    }
}

#[derive(Deserialize)]
struct BuildProfile {
    test: bool,
}

pub fn manifest(path: &Path) -> toml::Table {
    fs::read_to_string(path).ok().and_then(|text| text.trim_start_matches('\u{feff}').parse().ok()).unwrap_or_default()
}

pub fn build(context: &BuildContext, folder: &Path) -> Result<Cargo> {
    let cargo = context.tool("cargo", "Rust")?;
    let versions = context.ask(&cargo, &["--version", "--verbose"])?;
    let field = |name| versions.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_default();
    let (release, host) = (field("release: "), field("host: "));
    let minor = release.split('.').nth(1).and_then(|minor| minor.parse::<u32>().ok());
    ensure!(minor >= Some(OLDEST_MINOR), "flakesift needs Rust 1.{OLDEST_MINOR} or later, and found:\n{versions}");
    let mut arguments = Arguments::parse(&context.execution.runner_args)?;
    arguments.cover_workspace(context.project);

    let recorder = Recorder::create(context.scratch().join("record"), context.scratch().join("records"), "")?;
    let script = recorder.script.display().to_string();
    ensure!(
        !script.contains(char::is_whitespace),
        "cargo cannot start {script}. Point TMPDIR at a path without spaces"
    );
    let test = |more: &[&str]| -> Vec<String> {
        let own = arguments.build.iter().chain(&arguments.targets).map(String::as_str);
        ["test"].into_iter().chain(own).chain(more.iter().copied()).map(str::to_owned).collect()
    };
    // This also builds the examples, which some tests start.
    let (messages, as_json) = (folder.join("messages"), "--message-format=json-render-diagnostics");
    let compile = Build { program: cargo.clone(), arguments: test(&["--no-run", as_json]), ..Build::default() };
    context.build(Build { output_file: Some(&messages), ..compile })?;
    let messages = fs::read_to_string(messages)?;
    let artifacts = messages.lines().filter_map(|line| serde_json::from_str::<Artifact>(line).ok());
    let artifacts: HashMap<PathBuf, Artifact> = artifacts
        .filter(|artifact| artifact.profile.test)
        .map(|artifact| (artifact.executable.clone(), artifact))
        .collect();

    // A project's own runner for the host would win over one for any target.
    let for_host = format!("CARGO_TARGET_{}_RUNNER", host.to_uppercase().replace(['-', '.'], "_"));
    let for_any = format!("{ANY_RUNNER}={}", toml::Value::from(&*script));
    let mut record = test(&["--config", &for_any]);
    record.extend(arguments.targets.is_empty().then(|| "--tests".into()));
    record.extend(["--".to_owned()].into_iter().chain(arguments.harness.iter().cloned()));
    let variables = vec![(for_host.clone(), script)];
    context.build(Build { program: cargo, arguments: record, variables, output_file: None })?;

    let (mut binaries, mut target_folder) = (Vec::<Binary>::new(), context.project.join("target"));
    for record in recorder.records(context)? {
        let Launcher { arguments: words, folder, mut variables, .. } = record.launcher;
        let (program, words) = words.split_first().context("cargo started nothing")?;
        let Some(artifact) = artifacts.get(Path::new(program)) else { continue };
        variables.remove(&for_host);
        let is_target_folder = |folder: &&Path| folder.join("CACHEDIR.TAG").exists();
        target_folder =
            artifact.executable.ancestors().filter(is_target_folder).last().map_or(target_folder, Path::to_owned);
        let launcher = Launcher { program: program.into(), arguments: words.to_vec(), folder, variables };
        let relative = |path: &Path| context.relative(path);
        binaries.push(artifact.target.binary(&manifest(&artifact.manifest_path), launcher, relative, &binaries));
    }
    let in_home = || Some(Path::new(&context.variables.get("HOME")?).join(".cargo"));
    let home = context.variables.get("CARGO_HOME").map(Into::into).or_else(in_home);
    let uses_nextest = context.project.ancestors().any(|folder| folder.join(".config/nextest.toml").is_file())
        && context.variables.find_program("cargo-nextest", context.project).is_some();
    Ok(Cargo { description: format!("cargo {release}"), arguments, target_folder, home, binaries, uses_nextest })
}

/// No `kind` is the library.
fn has_harness(manifest: &toml::Table, kind: Option<&str>, name: &str) -> bool {
    let is_named = |target: &&toml::Value| target.get("name").and_then(toml::Value::as_str) == Some(name);
    let target = match kind {
        Some(kind) => manifest.get(kind).and_then(toml::Value::as_array).and_then(|all| all.iter().find(is_named)),
        None => manifest.get("lib"),
    };
    target.and_then(|target| target.get("harness")?.as_bool()) != Some(false)
}
