//! Finds out what sandbox this machine allows, by building one.

use std::{
    fs,
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};

use super::{
    Scratch,
    blueprint::{Answer, Blueprint, Exit, Layer, Mounts, Namespaces, PROBE_FOLDER},
    process::helper_command,
    scratch::remove_tree,
};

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
}

impl Support {
    pub fn none(reason: String) -> Self {
        Self { user: None, pid: false, network: false, in_memory: false, layers: Vec::new(), no_overlay: Some(reason) }
    }
}

pub(super) fn probe(wanted: &[PathBuf], project: &Path, scratch: &Scratch) -> Result<Support> {
    if !cfg!(target_os = "linux") {
        return Ok(Support::none("this system has no namespaces".into()));
    }
    let bare = |user| Namespaces { user, pid: false, network: false, mounts: None };
    let user = if nix::unistd::geteuid().is_root() && attempt(bare(false)).is_ok() {
        false
    } else if let Err(error) = attempt(bare(true)) {
        return Ok(Support::none(format!("{error:#}")));
    } else {
        true
    };
    let pid = attempt(Namespaces { pid: true, ..bare(user) }).is_ok();
    let network = attempt(Namespaces { network: true, ..bare(user) }).is_ok();
    let mut support = Support { user: Some(user), pid, network, ..Support::none(String::new()) };

    let sample = scratch.hidden().join("sample");
    fs::create_dir_all(sample.join(PROBE_FOLDER).join("content"))?;
    for in_memory in [false, true] {
        let uppers = scratch.hidden().join("probe");
        fs::create_dir(&uppers)?;
        let layers =
            [&sample].into_iter().chain(wanted).map(|path| Layer { path: path.clone(), warm: Vec::new() }).collect();
        let mounts = Mounts {
            layers,
            uppers: uppers.clone(),
            in_memory,
            passed: Vec::new(),
            hidden: scratch.hidden(),
            harvest: None,
            probing: true,
        };
        let unmounted = attempt(Namespaces { mounts: Some(mounts), ..bare(user) });
        remove_tree(&uppers);
        let layers: Vec<PathBuf> = match unmounted {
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
    Ok(support)
}

/// Gives the layers that did not mount.
fn attempt(namespaces: Namespaces) -> Result<Vec<PathBuf>> {
    let blueprint = Blueprint { folder: "/".into(), namespaces: Some(namespaces), ..Blueprint::default() };
    let mut helper = helper_command(&blueprint)?.spawn()?;
    let mut line = String::new();
    // Read first, since waiting closes the helper's input, which stops it.
    helper.stdout.take().context("the helper has no pipes")?.read_to_string(&mut line)?;
    helper.wait()?;
    match serde_json::from_str(&line).context("this machine stops processes that make namespaces")? {
        Answer { exit: Exit::Failed(error), .. } => bail!(error),
        Answer { unmounted, .. } => Ok(unmounted),
    }
}
