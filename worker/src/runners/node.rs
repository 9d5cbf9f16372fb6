//! What the runners on Node.js have in common.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};
use walkdir::{DirEntry, WalkDir};

use super::{BuildContext, Indicator, shell_line};
use crate::driver::{DriverFiles, Ended, Listener, NativeRun, PROCESSES_WHEN_WIDE};

const CONFIG_ENDINGS: [&str; 7] = ["js", "ts", "mjs", "mts", "cjs", "cts", "json"];
const FIND_JEST: &str =
    "JSON.stringify([path.dirname(require.resolve('jest/package.json')), require('jest/package.json').version])";
const MOST_NESTED_SCRIPTS: u32 = 4;
const SCRIPT_RUNNERS: [&str; 7] = ["bun", "npm", "npm-run-all", "pnpm", "run-p", "run-s", "yarn"];
/// Each with its lock files. Without any, it is npm.
const MANAGERS: [(&str, &[&str]); 3] =
    [("pnpm", &["pnpm-lock.yaml"]), ("yarn", &["yarn.lock"]), ("bun", &["bun.lock", "bun.lockb"])];
/// These keep a task runner from replaying an earlier result, and npm from asking its registry for news.
const NO_CACHES: [(&str, &str); 4] = [
    ("NX_DAEMON", "false"),
    ("NX_SKIP_NX_CACHE", "true"),
    ("TURBO_FORCE", "true"),
    ("npm_config_update_notifier", "false"),
];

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

/// How the project's `test` script starts a tool.
#[derive(Default, PartialEq, Debug)]
pub struct Scripted {
    pub variables: BTreeMap<String, String>,
    pub node_options: Vec<String>,
    pub arguments: Vec<String>,
}

/// Nothing if neither that script nor one that it runs names the tool.
pub fn scripted(tool: &str, package: &Value) -> Option<Scripted> {
    let (before, arguments) = words_around(tool, package, "test", MOST_NESTED_SCRIPTS)?;
    // Only a shell could tell what these stand for.
    let is_literal = |word: &String| !word.contains(['$', '`']);
    let variables =
        before.iter().filter(|word| is_literal(word) && !word.starts_with('-')).filter_map(|word| word.split_once('='));
    let node_options = before.iter().skip_while(|word| *word != "node").skip(1);
    Some(Scripted {
        variables: variables.map(|(name, value)| (name.into(), value.into())).collect(),
        node_options: node_options.filter(|word| !word.starts_with("--inspect")).cloned().collect(),
        arguments: if arguments.iter().all(is_literal) { arguments } else { config_option(&arguments) },
    })
}

/// The words before and after the tool's name, in its command.
fn words_around(tool: &str, package: &Value, script: &str, depth: u32) -> Option<(Vec<String>, Vec<String>)> {
    let words = shlex::split(package["scripts"][script].as_str().filter(|_| depth > 0)?)?;
    let is_tool = |word: &String| {
        word.rsplit('/').next().and_then(|file| file.split('.').next()) == Some(tool) && !word.contains(".config")
    };
    let mut commands = words.split(|word| ["&&", "||", ";", "|"].contains(&&**word) || word.contains('>'));
    commands.find_map(|command| {
        let runner = command.iter().position(|word| SCRIPT_RUNNERS.contains(&&**word));
        let inner = |at: usize| {
            let (before, after) =
                command[at + 1..].iter().find_map(|name| words_around(tool, package, name, depth - 1))?;
            let passed = command.iter().skip_while(|word| *word != "--").skip(1).cloned();
            Some(([&command[..at], &before].concat(), after.into_iter().chain(passed).collect()))
        };
        let own = || command.iter().position(is_tool).map(|at| (command[..at].to_vec(), command[at + 1..].to_vec()));
        runner.and_then(inner).or_else(own)
    })
}

/// The variables that a package manager gives a script, over those of the job.
pub fn launcher_variables(context: &BuildContext, tool: &str, installed: &Path) -> Result<BTreeMap<String, String>> {
    let programs =
        context.project.ancestors().map(|folder| folder.join("node_modules/.bin")).filter(|own| own.is_dir());
    let path = context.variables.get("PATH").unwrap_or_default();
    let path = std::env::join_paths(programs.chain(std::env::split_paths(&path)))?;
    let package = package_json(context.project);
    let mut variables = BTreeMap::from([
        ("PATH".to_owned(), path.to_string_lossy().into_owned()),
        ("INIT_CWD".to_owned(), context.project.display().to_string()),
        ("npm_lifecycle_event".to_owned(), "test".to_owned()),
    ]);
    for field in ["name", "version"] {
        variables.extend(package[field].as_str().map(|value| (format!("npm_package_{field}"), value.to_owned())));
    }
    // pnpm's script for a program lets that find the packages which are not the project's own.
    let script = fs::read_to_string(installed.join(".bin").join(tool)).unwrap_or_default();
    let node_path = script.split_once("export NODE_PATH=\"").and_then(|(_, rest)| rest.split('"').next());
    variables.extend(node_path.map(|path| ("NODE_PATH".to_owned(), path.to_owned())));
    variables.extend(scripted(tool, &package).unwrap_or_default().variables);
    if let Some(script) = plug_and_play(context.project) {
        let loader = Some(script.with_file_name(".pnp.loader.mjs")).filter(|loader| loader.is_file());
        let loader = loader.map(|loader| format!(" --experimental-loader={}", json!(loader))).unwrap_or_default();
        let of_job = context.variables.get("NODE_OPTIONS").and_then(|options| options.into_string().ok());
        let own = variables.remove("NODE_OPTIONS").or(of_job).unwrap_or_default();
        variables.insert("NODE_OPTIONS".into(), format!("--require={}{loader} {own}", json!(script)));
    }
    Ok(variables)
}

/// The script by which Yarn's Plug'n'Play has Node.js find packages, where there is no `node_modules`.
fn plug_and_play(project: &Path) -> Option<PathBuf> {
    project.ancestors().map(|folder| folder.join(".pnp.cjs")).find(|script| script.is_file())
}

/// What a user types before the name of an installed program.
pub fn program_runner(project: &Path) -> &'static str {
    if plug_and_play(project).is_some() { "yarn" } else { "npx" }
}

/// The words that start the project's own tests of a tool: its `test` script, if that runs the tool or a wrapper of it.
pub fn own_command(context: &BuildContext, tool: &[&str], is_wrapped: bool) -> Vec<String> {
    let package = package_json(context.project);
    let has_lock =
        |files: &[&str]| context.project.ancestors().any(|folder| files.iter().any(|file| folder.join(file).exists()));
    let is_usable = |(name, files): &&(&str, &[&str])| {
        has_lock(files) && context.variables.find_program(name, context.project).is_some()
    };
    let start = match MANAGERS.iter().find(is_usable) {
        _ if !is_wrapped && scripted(tool[0], &package).is_none() => {
            [&[program_runner(context.project)], tool].concat()
        }
        Some(&(name, _)) => vec![name, "run", "test"],
        None => vec!["npm", "test"],
    };
    start.into_iter().map(String::from).collect()
}

/// Runs `start`, and has the preloaded script give the tool `arguments` wherever in that command it is started.
pub fn run_natively(
    NativeNode { tool, is_wrapped, start, typed_start, variables, injected, arguments, listening }: NativeNode,
    run: &NativeRun,
    driver_files: &DriverFiles,
    listener: &mut Listener,
) -> Result<Ended> {
    let separator = (start[0] == "npm" && !arguments.is_empty()).then(|| "--".to_owned());
    let typed =
        [typed_start.map_or_else(|| shell_line(start), Ok)?, shell_line(&[separator.as_slice(), &arguments].concat())?];
    listener.command(typed.join(" ").trim_end().to_owned());
    let mut usual = Command::new(&start[0]);
    usual.args(&start[1..]);
    let added = [if run.chosen().is_some() { Vec::new() } else { arguments }, listening].concat();
    let (mut command, cores) = (run.chosen().unwrap_or(usual), run.is_wide().then_some(PROCESSES_WHEN_WIDE));
    command.envs(variables).env("FLAKESIFT_ROOT", std::env::current_dir()?).env_remove("FLAKESIFT_TESTS");
    preload(&mut command, injected, json!({ "tool": tool, "isWrapped": is_wrapped, "added": added, "cores": cores }))?;
    listener.watch(command, driver_files, |_, _| {})
}

/// Has each Node.js process of the command load `native-preload.cjs`, which reads `settings`.
pub fn preload(command: &mut Command, injected: &Path, mut settings: Value) -> Result<()> {
    let option = format!("--require={}", serde_json::to_string(&injected.join("native-preload.cjs"))?);
    let own = command.get_envs().find(|(name, _)| *name == "NODE_OPTIONS").and_then(|(_, value)| value);
    let others = own.map(ToOwned::to_owned).or(std::env::var_os("NODE_OPTIONS")).unwrap_or_default();
    command.env("NODE_OPTIONS", format!("{} {option}", others.display()).trim()).envs(NO_CACHES);
    settings["preload"] = option.into();
    command.env("FLAKESIFT_NATIVE", settings.to_string());
    Ok(())
}

pub struct NativeNode<'a> {
    pub tool: &'a str,
    /// Another program starts the tool, perhaps as a library.
    pub is_wrapped: bool,
    pub start: &'a [String],
    /// What a user would type in the place of `start`, if that differs.
    pub typed_start: Option<String>,
    pub variables: BTreeMap<String, String>,
    pub injected: &'a Path,
    /// The user's, and the files of a part of the suite.
    pub arguments: Vec<String>,
    pub listening: Vec<String>,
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

/// A package that the project has installed.
pub struct Installed {
    pub node: PathBuf,
    /// Its `node_modules`, or the script of Plug'n'Play.
    pub folder: PathBuf,
    /// With Plug'n'Play it may be inside an archive.
    pub package: PathBuf,
    pub version: String,
    pub description: String,
}

impl Installed {
    pub fn find(context: &BuildContext, name: &str) -> Result<Self> {
        let node = context.tool("node", "Node.js")?;
        let mut folders = context.project.ancestors().map(|folder| folder.join("node_modules"));
        let (folder, package, version) =
            match (folders.find(|folder| folder.join(name).is_dir()), plug_and_play(context.project)) {
                (Some(folder), _) => {
                    let package = fs::canonicalize(folder.join(name))?;
                    let version = package_json(&package)["version"].as_str().unwrap_or_default().to_owned();
                    (fs::canonicalize(folder)?, package, version)
                }
                (None, Some(script)) if name == "jest" => {
                    let answer = context.ask(&node, &["--require", &script.to_string_lossy(), "--print", FIND_JEST])?;
                    let (package, version) = serde_json::from_str(&answer)
                        .context("Yarn's Plug'n'Play does not find jest. Run `yarn install` first, or give --setup")?;
                    (script, package, version)
                }
                (None, Some(_)) => bail!(
                    "flakesift cannot start {name} under Yarn's Plug'n'Play. Set `nodeLinker: node-modules` in \
                     .yarnrc.yml, or give --test-command 'yarn test' to judge the suite as a whole"
                ),
                (None, None) => bail!(
                    "{name} is not in the project's node_modules. Install its packages first, with `npm install` or \
                     --setup"
                ),
            };
        let description =
            format!("{name} {version} on Node.js {}", context.ask(&node, &["--version"])?.trim_start_matches('v'));
        Ok(Self { node, folder, package, version, description })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_script_is_followed_to_the_command_that_starts_the_tool() {
        let scripts = json!({
            "test": "eslint jest.config.js && TZ=UTC npm run unit -- --silent",
            "unit": "cross-env MODE=a node --expose-gc node_modules/.bin/jest --ci src > log",
        });
        let found = scripted("jest", &json!({ "scripts": scripts })).unwrap_or_default();
        assert_eq!(Vec::from_iter(found.variables.keys()), ["MODE", "TZ"]);
        assert_eq!(
            (found.node_options.join(" "), found.arguments.join(" ")),
            ("--expose-gc".into(), "--ci src --silent".into())
        );
        assert_eq!(scripted("jest", &json!({ "scripts": { "test": "npm run test" } })), None);
    }
}
