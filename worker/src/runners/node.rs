//! What the runners on Node.js have in common.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use serde_json::Value;
use walkdir::{DirEntry, WalkDir};

use super::{BuildContext, Indicator};

const CONFIG_ENDINGS: [&str; 7] = ["js", "ts", "mjs", "mts", "cjs", "cts", "json"];

pub fn package_json(folder: &Path) -> Value {
    let text = fs::read_to_string(folder.join("package.json")).unwrap_or_default();
    serde_json::from_str(text.trim_start_matches('\u{feff}')).unwrap_or_default()
}

/// The tool's own settings, or the project's mention of its package.
pub fn sign(project: &Path, tool: &str, package: &str) -> Option<Indicator> {
    let (own, configs) = (package_json(project), CONFIG_ENDINGS.map(|ending| format!("{tool}.config.{ending}")));
    let is_named =
        [&own, &own["devDependencies"], &own["dependencies"]].iter().any(|table| table.get(package).is_some());
    Indicator::first_file(project, &configs.each_ref().map(String::as_str))
        .or(is_named.then(|| Indicator::File("package.json".into())))
}

/// The words after the tool's name in the project's `test` script.
pub fn scripted(tool: &str, package: &Value) -> Option<Vec<String>> {
    let words = shlex::split(package["scripts"]["test"].as_str()?)?;
    let is_tool = |word: &String| word.rsplit('/').next().is_some_and(|file| file.trim_end_matches(".js") == tool);
    let rest = words[words.iter().position(is_tool)? + 1..].iter();
    Some(rest.take_while(|word| !["&&", "||", ";", "|"].contains(&word.as_str())).cloned().collect())
}

/// `--config=FILE`, if the words have that option in any spelling.
pub fn config_option(words: &[String]) -> Vec<String> {
    let after = words.windows(2).find(|pair| ["--config", "-c"].contains(&&*pair[0])).map(|pair| &*pair[1]);
    let file = after.or(words.iter().find_map(|word| word.strip_prefix("--config=")));
    file.map(|file| format!("--config={file}")).into_iter().collect()
}

/// For a regular expression.
pub fn escaped(text: &str) -> String {
    text.chars()
        .flat_map(|letter| [r"\^$.|?*+()[]{}".contains(letter).then_some('\\'), Some(letter)])
        .flatten()
        .collect()
}

/// A regular expression for the test's titles, with `separator` between them.
pub fn title_pattern(id: &str, separator: &str) -> Option<String> {
    Some(escaped(id.split_once("::")?.1).replace("::", separator))
}

/// What tells that packages were installed anew in `node_modules`, and the folders of those that are only linked there.
pub fn inputs(node_modules: &Path) -> Vec<PathBuf> {
    let entries = WalkDir::new(node_modules).min_depth(1).max_depth(2).into_iter();
    let is_searched =
        |entry: &DirEntry| !entry.file_type().is_dir() || entry.file_name().as_encoded_bytes().starts_with(b"@");
    let links = entries.filter_entry(is_searched).flatten().filter(DirEntry::path_is_symlink);
    let linked = links
        .filter_map(|link| fs::canonicalize(link.path()).ok())
        .filter(|package| !package.iter().any(|part| part == "node_modules"));
    let records = [".package-lock.json", ".modules.yaml", ".yarn-integrity", ".yarn-state.yml"]
        .map(|name| node_modules.join(name));
    linked.chain(records).chain([node_modules.to_owned()]).collect()
}

/// A package in the project's `node_modules`.
pub struct Installed {
    pub node: PathBuf,
    /// That `node_modules`.
    pub folder: PathBuf,
    pub package: PathBuf,
    pub version: String,
    pub description: String,
}

impl Installed {
    pub fn find(context: &BuildContext, name: &str) -> Result<Self> {
        let node = context.tool("node", "Node.js")?;
        let mut folders = context.project.ancestors().map(|folder| folder.join("node_modules"));
        let folder = folders.find(|folder| folder.join(name).is_dir()).with_context(|| {
            format!(
                "{name} is not in the project's node_modules. Install its packages first, with `npm install` or --setup"
            )
        })?;
        let package = fs::canonicalize(folder.join(name))?;
        let version = package_json(&package)["version"].as_str().unwrap_or_default().to_owned();
        let description =
            format!("{name} {version} on Node.js {}", context.ask(&node, &["--version"])?.trim_start_matches('v'));
        Ok(Self { node, folder: fs::canonicalize(folder)?, package, version, description })
    }
}
