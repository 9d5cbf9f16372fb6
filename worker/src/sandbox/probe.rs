//! Finds out what sandbox this machine allows, by building one.

use std::{
    fs,
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};

use super::{
    Scratch,
    config::{Answer, Guard, GuardMethods, HelperConfig, Layer, Mounts, Namespaces, PROBE_FOLDER},
    process::helper_command,
};
use crate::{exit::Exit, files::remove_tree};

pub(super) struct Support {
    /// Whether namespaces need a user namespace. `None` if there can be none at all.
    pub user: Option<bool>,
    pub pid: bool,
    pub network: bool,
    pub in_memory: bool,
    /// The folders that take an overlay, outer ones first.
    pub layers: Vec<PathBuf>,
    /// Why the project does not.
    pub no_overlay: Option<String>,
    pub methods: GuardMethods,
}

impl Support {
    fn none(reason: String) -> Self {
        let (layers, methods) = Default::default();
        Self { user: None, pid: false, network: false, in_memory: false, layers, no_overlay: Some(reason), methods }
    }
}

/// `wanted` are the folders for overlays, and nothing if the job is to have no namespaces.
pub(super) fn probe(wanted: Option<&[PathBuf]>, project: &Path, scratch: &Scratch) -> Support {
    let support = match wanted {
        Some(wanted) => namespaces(wanted, project, scratch),
        None => Support::none("--sandbox is off".into()),
    };
    let intercepts =
        cfg!(target_os = "linux") && stops_writes(GuardMethods { intercepts: true, confines: false }, scratch);
    let confines =
        support.no_overlay.is_some() && stops_writes(GuardMethods { intercepts: false, confines: true }, scratch);
    Support { methods: GuardMethods { intercepts, confines }, ..support }
}

fn stops_writes(methods: GuardMethods, scratch: &Scratch) -> bool {
    let (allowed, stopped) = (scratch.visible().join("probe"), scratch.hidden().join("stopped"));
    let guard = Guard { methods, writable: vec![scratch.visible()], ..Guard::default() };
    let script = ["/bin/sh".as_ref(), "-c".as_ref(), r#"echo >"$0"; echo >"$1""#.as_ref(), stopped.as_path(), &allowed];
    let has_run =
        ask(&HelperConfig { folder: "/".into(), guard, is_probe: true, ..HelperConfig::default() }, &script).is_ok();
    let [was_allowed, got_through] = [allowed, stopped].map(|file| fs::remove_file(file).is_ok());
    has_run && was_allowed && !got_through
}

pub(super) fn takes_overlay(folder: &Path, support: &Support, scratch: &Scratch) -> bool {
    let unmounted = try_overlays(&[folder.to_owned()], support.user == Some(true), support.in_memory, scratch);
    folder.to_str().is_some() && unmounted.is_ok_and(|unmounted| unmounted.is_empty())
}

/// Gives those that did not mount.
fn try_overlays(folders: &[PathBuf], user: bool, in_memory: bool, scratch: &Scratch) -> Result<Vec<PathBuf>> {
    let (sample, uppers) = (scratch.hidden().join("sample"), scratch.hidden().join("probe"));
    fs::create_dir_all(sample.join(PROBE_FOLDER).join("content"))?;
    fs::create_dir(&uppers)?;
    let layer = |(number, path): (usize, &PathBuf)| Layer { path: path.clone(), number, covers: Vec::new() };
    let mounts = Mounts {
        layers: [&sample].into_iter().chain(folders).enumerate().map(layer).collect(),
        uppers: uppers.clone(),
        in_memory,
        passed: Vec::new(),
        writable: Vec::new(),
        hidden: scratch.hidden(),
        capture: None,
        probing: true,
    };
    let unmounted = attempt(Namespaces { user, pid: false, network: false, mounts: Some(mounts) });
    remove_tree(&uppers);
    unmounted
}

fn namespaces(wanted: &[PathBuf], project: &Path, scratch: &Scratch) -> Support {
    if !cfg!(target_os = "linux") {
        return Support::none("this system has no namespaces".into());
    }
    let bare = |user| Namespaces { user, pid: false, network: false, mounts: None };
    let user = if nix::unistd::geteuid().is_root() && attempt(bare(false)).is_ok() {
        false
    } else if let Err(error) = attempt(bare(true)) {
        return Support::none(format!("{error:#}"));
    } else {
        true
    };
    let pid = attempt(Namespaces { pid: true, ..bare(user) }).is_ok();
    let network = attempt(Namespaces { network: true, ..bare(user) }).is_ok();
    let mut support = Support { user: Some(user), pid, network, ..Support::none(String::new()) };

    for in_memory in [false, true] {
        let layers: Vec<PathBuf> = match try_overlays(wanted, user, in_memory, scratch) {
            Ok(unmounted) => wanted.iter().filter(|path| !unmounted.contains(path)).cloned().collect(),
            Err(error) => {
                support.no_overlay = support.no_overlay.map(|_| format!("{error:#}"));
                continue;
            }
        };
        if !layers.iter().any(|layer| layer == project) {
            support.no_overlay = support
                .no_overlay
                .map(|_| "the project's file system, or a mount inside it, does not take an overlay".into());
        } else if layers.len() > support.layers.len() {
            support = Support { in_memory, layers, no_overlay: None, ..support };
        }
        if support.layers.len() == wanted.len() {
            break;
        }
    }
    support
}

/// Gives the layers that did not mount.
fn attempt(namespaces: Namespaces) -> Result<Vec<PathBuf>> {
    ask(
        &HelperConfig { folder: "/".into(), namespaces: Some(namespaces), is_probe: true, ..HelperConfig::default() },
        &[],
    )
}

fn ask(config: &HelperConfig, command: &[&Path]) -> Result<Vec<PathBuf>> {
    let mut helper = helper_command(config)?.args(command).spawn()?;
    let mut line = String::new();
    // Read first, since waiting closes the helper's input, which stops it.
    helper.stdout.take().context("the helper has no pipes")?.read_to_string(&mut line)?;
    helper.wait()?;
    match serde_json::from_str(&line).context("this machine stops processes that make namespaces")? {
        Answer { exit: Exit::Failed(error), .. } => bail!(error),
        Answer { unmounted, .. } => Ok(unmounted),
    }
}
