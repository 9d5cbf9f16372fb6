//! Learns how a build tool starts its tests, by having it start a script in their place.

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::BuildContext;

/// These belong to the shell, or the sandbox sets them for each run.
const NOT_THE_TOOLS: [&str; 5] = ["_", "OLDPWD", "PWD", "SHLVL", "CARGO_MAKEFLAGS"];

/// How to start a test process.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Launcher {
    pub program: PathBuf,
    pub arguments: Vec<String>,
    pub folder: PathBuf,
    /// Beyond those of the job.
    pub variables: BTreeMap<String, String>,
}

impl Launcher {
    /// Without its arguments.
    pub fn program(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.current_dir(&self.folder).envs(&self.variables).env("PWD", &self.folder);
        command
    }
}

/// Keeps the variables that a build tool has set or changed.
pub fn added_variables(
    context: &BuildContext,
    all: impl Iterator<Item = (String, String)>,
) -> BTreeMap<String, String> {
    let is_added = |(name, value): &(String, String)| {
        !NOT_THE_TOOLS.contains(&&**name) && context.variables.get(name).is_none_or(|known| known != **value)
    };
    all.filter(is_added).collect()
}

pub struct Recorder {
    pub script: PathBuf,
    records: PathBuf,
}

/// One start of the script.
pub struct Record {
    /// Its program is the script.
    pub launcher: Launcher,
    /// What the script's own lines saved.
    pub files: PathBuf,
}

impl Recorder {
    /// `more` is shell code that the script ends with. It may save files in `$files`.
    pub fn create(script: PathBuf, records: PathBuf, more: &str) -> Result<Self> {
        let quoted = shlex::try_quote(records.to_str().context("the temporary folder's path is not UTF-8")?)?;
        let text = format!(
            "#!/bin/sh\nset -e\nfiles=$(mktemp -d {quoted}/XXXXXX)\nprintf '%s\\0' \"$(pwd -P)\" \"$@\" >\"$files/words\"\n\
             env -0 >\"$files/variables\"\necho \"${{files##*/}}\" >>{quoted}/order\n{more}\n"
        );
        fs::create_dir_all(&records)?;
        script.parent().map(fs::create_dir_all).transpose()?;
        fs::write(&script, text)?;
        fs::set_permissions(&script, fs::Permissions::from_mode(0o700))?;
        Ok(Self { script, records })
    }

    /// In the order that they were made.
    pub fn records(&self, context: &BuildContext) -> Result<Vec<Record>> {
        let read = |name: &str| {
            let files = self.records.join(name);
            let mut words = take_words(&files.join("words"))?.into_iter();
            let variables = take_words(&files.join("variables"))?;
            let variables = variables.iter().filter_map(|entry| entry.split_once('='));
            let launcher = Launcher {
                program: self.script.clone(),
                folder: words.next().unwrap_or_default().into(),
                arguments: words.collect(),
                variables: added_variables(context, variables.map(|(name, value)| (name.into(), value.into()))),
            };
            Ok(Record { launcher, files })
        };
        fs::read_to_string(self.records.join("order")).unwrap_or_default().lines().map(read).collect()
    }
}

/// The file is removed, since it may hold secrets.
fn take_words(path: &Path) -> Result<Vec<String>> {
    let bytes = fs::read(path)?;
    fs::remove_file(path)?;
    let words = bytes.strip_suffix(&[0]).unwrap_or(&bytes).split(|&byte| byte == 0);
    Ok(words.filter_map(|word| String::from_utf8(word.to_vec()).ok()).collect())
}
