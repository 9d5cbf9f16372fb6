//! Sorts the user's arguments, which are those of `cargo test`.

use std::path::Path;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

const TARGETS: [&str; 6] = ["--lib", "--bins", "--tests", "--examples", "--benches", "--all-targets"];
const NAMED_TARGETS: [&str; 4] = ["--bin", "--test", "--example", "--bench"];
const PACKAGES: [&str; 5] = ["-p", "--package", "--workspace", "--all", "--manifest-path"];
const WITH_VALUE: [&str; 14] = [
    "-p",
    "--package",
    "--exclude",
    "-F",
    "--features",
    "--profile",
    "--target",
    "--target-dir",
    "--manifest-path",
    "-j",
    "--jobs",
    "--config",
    "-Z",
    "--color",
];
const HARNESS_WITH_VALUE: [&str; 6] = ["--test-threads", "--format", "--color", "--logfile", "--shuffle-seed", "-Z"];

#[derive(Default, Serialize, Deserialize)]
pub struct Arguments {
    /// Those that decide what is built, and how.
    pub build: Vec<String>,
    pub targets: Vec<String>,
    /// What selects tests by name.
    filter: Vec<String>,
    ignored: Vec<String>,
    /// All that goes to a test binary.
    pub harness: Vec<String>,
}

fn flag(word: &str) -> &str {
    word.split('=').next().unwrap_or(word)
}

impl Arguments {
    pub fn parse(words: &[String]) -> Result<Self> {
        let mut parsed = Self::default();
        let mut words = words.iter().cloned();
        while let Some(word) = words.next().filter(|word| word != "--") {
            ensure!(word != "--doc", "doctests can only be judged as one test. Give --test-command 'cargo test --doc'");
            let takes_value = NAMED_TARGETS.contains(&&*word) || WITH_VALUE.contains(&&*word);
            let list = match flag(&word) {
                "--no-run" | "--no-fail-fast" => continue,
                name if TARGETS.contains(&name) || NAMED_TARGETS.contains(&name) => &mut parsed.targets,
                name if name.starts_with('-') => &mut parsed.build,
                _ => &mut parsed.harness,
            };
            list.push(word);
            list.extend(takes_value.then(|| words.next()).flatten());
        }
        parsed.harness.extend(words);
        let mut words = parsed.harness.iter().cloned();
        while let Some(word) = words.next() {
            match &*word {
                "--ignored" | "--include-ignored" => parsed.ignored.push(word),
                "--skip" => parsed.filter.extend([word].into_iter().chain(words.next())),
                name if HARNESS_WITH_VALUE.contains(&name) => drop(words.next()),
                name if !name.starts_with('-') || ["--exact", "--skip"].contains(&flag(name)) => {
                    parsed.filter.push(word)
                }
                _ => {}
            }
        }
        Ok(parsed)
    }

    /// At the root of a workspace, a user who names no package means all of them, unless the manifest says otherwise.
    pub fn cover_workspace(&mut self, project: &Path) {
        let names_packages = self.build.iter().any(|word| PACKAGES.contains(&flag(word)) || word.starts_with("-p"));
        let manifest = super::build::manifest(&project.join("Cargo.toml"));
        let workspace = manifest.get("workspace").filter(|_| manifest.contains_key("package"));
        if !names_packages && workspace.is_some_and(|workspace| workspace.get("default-members").is_none()) {
            self.build.push("--workspace".into());
        }
    }

    pub fn filter(&self) -> Vec<String> {
        self.filter.clone()
    }

    pub fn ignored(&self) -> Vec<String> {
        self.ignored.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_word_goes_where_cargo_would_send_it() {
        let words = "-p shop --test api cart --features=a --lib -- --skip slow --test-threads 4 --nocapture --ignored";
        let parsed = Arguments::parse(&shlex::split(words).unwrap()).unwrap();
        assert_eq!(parsed.build, ["-p", "shop", "--features=a"]);
        assert_eq!(parsed.targets, ["--test", "api", "--lib"]);
        assert_eq!(parsed.filter, ["cart", "--skip", "slow"]);
        assert_eq!(parsed.ignored, ["--ignored"]);
    }
}
