//! A `test` script may leave the tool to another program, such as react-scripts, which gives it its settings in code.
//!
//! Those are learnt by running the script as far as the start of the tool, once on each machine.

use std::{collections::BTreeMap, fs, path::Path, process::Command};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Node, fit_for_our_runs};
use crate::{
    driver::DriverFiles,
    runners::node::{self, config_option, package_json},
};

/// It stands for the project's folder, since each run may have its own copy.
const PROJECT: &str = "<flakesift project>";

/// How a wrapper starts the tool. It stays out of the store, as a wrapper may load secrets from a `.env` file.
#[derive(Default, Serialize, Deserialize)]
struct Start {
    arguments: Vec<String>,
    variables: BTreeMap<String, String>,
}

/// Whether the `test` script runs a program whose package names the tool, or a file of the project that does.
pub fn is_wrapped(tool: &str, project: &Path) -> bool {
    let script = package_json(project)["scripts"]["test"].as_str().and_then(shlex::split).unwrap_or_default();
    let manifest_of = |program: &str| {
        let link = project
            .ancestors()
            .map(|folder| folder.join("node_modules/.bin").join(program))
            .find(|own| own.exists())?;
        // pnpm has a script there, and a program is as a rule named for its package.
        let real = fs::canonicalize(&link).ok().filter(|_| link.is_symlink());
        let inside = real.unwrap_or(link.parent()?.with_file_name(program));
        inside.ancestors().map(|folder| folder.join("package.json")).find(|file| file.is_file())
    };
    let files = script.iter().enumerate().filter_map(|(at, word)| match at.checked_sub(1) {
        Some(before) if script[before] == "node" => Some(project.join(word)),
        _ => manifest_of(word).filter(|file| file.parent() != Some(project)),
    });
    let names_tool = |text: String| [format!("\"{tool}\""), format!("'{tool}'")].iter().any(|name| text.contains(name));
    files.filter_map(|file| fs::read_to_string(file).ok()).any(names_tool)
}

impl Node {
    /// With the arguments and variables that the wrapper gives, if there is one.
    pub(super) fn as_wrapped(&self, driver_files: &DriverFiles) -> Result<Self> {
        let Start { arguments, mut variables } =
            if self.is_wrapped { self.start(driver_files)? } else { Start::default() };
        let of_wrapper = fit_for_our_runs(arguments, !config_option(&self.given).is_empty());
        let mut node = Self { arguments: [of_wrapper, self.arguments.clone()].concat(), ..self.clone() };
        node.variables.append(&mut variables);
        Ok(node)
    }

    fn start(&self, driver_files: &DriverFiles) -> Result<Start> {
        let (kept, project) = (self.cache.join("wrapper.json"), json!(std::env::current_dir()?).to_string());
        let project = project.trim_matches('"');
        if !kept.exists() {
            let (mut command, recorded) = (Command::new(&self.own_command[0]), driver_files.path("start")?);
            command.args(&self.own_command[1..]);
            node::preload(
                &mut command,
                &self.injected,
                json!({ "tool": self.tool.name(), "isWrapped": true, "recordTo": recorded }),
            )?;
            let ended = driver_files.watch(command, |_| {})?;
            let Ok(text) = fs::read_to_string(recorded) else {
                anyhow::bail!(
                    "`{}` did not start {}: {}\nMend that script, or give --test-command",
                    self.own_command.join(" "),
                    self.tool.name(),
                    ended.explanation()
                );
            };
            let mut start: Start = serde_json::from_str(&text)?;
            let is_inherited = |name: &str, value: &String| std::env::var(name).is_ok_and(|own| own == *value);
            let is_launchers = |name: &str| name.starts_with("npm_") || name.starts_with("FLAKESIFT_");
            start.variables.retain(|name, value| !is_inherited(name, value) && !is_launchers(name));
            let unfinished = tempfile::NamedTempFile::new_in(&self.cache)?;
            fs::write(&unfinished, serde_json::to_string(&start)?.replace(project, PROJECT))?;
            unfinished.persist(&kept)?;
        }
        Ok(serde_json::from_str(&fs::read_to_string(kept)?.replace(PROJECT, project))?)
    }
}
