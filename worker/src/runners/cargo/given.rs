//! Stands in for `cargo` under a command of the user's, and reads what `cargo test` and nextest print.
//!
//! Other arguments would build other features. So a rerun keeps them, and has cargo start each test binary through us.

use std::{
    fs,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::Result;
use serde::Deserialize;

use super::{
    Binary,
    arguments::Arguments,
    build::{ANY_RUNNER, Target, manifest},
    output::{Reader, binary_at},
};
use crate::{
    driver::{GivenRun, Listening, Rerun},
    runners::{like, recorder::Launcher},
};

pub const LISTENING: Listening = Listening {
    programs: &["cargo"],
    files: &["Cargo.toml"],
    attach: |run, _, command| run.stand_in_for("cargo", command).map(|()| None),
};

/// The name of the stand-in for a test binary, and the variable with the file of what that is to run.
pub const TEST_BINARY: &str = "FLAKESIFT_TEST_BINARY";
/// With these, the output is for a program, or there are no tests to hear.
const NOT_TESTING: [&str; 5] = ["--no-run", "--list", "--message-format", "--format", "--help"];

#[derive(Default, Deserialize)]
struct Workspace {
    packages: Vec<Package>,
}

#[derive(Deserialize)]
struct Package {
    name: String,
    manifest_path: PathBuf,
    targets: Vec<Target>,
}

/// The test binaries that the workspace can have, without building any.
fn binaries(run: &GivenRun, cargo: &Command, words: &[String]) -> Result<Vec<Binary>> {
    let path = words.iter().flat_map(|word| word.splitn(2, '=')).skip_while(|word| *word != "--manifest-path").take(2);
    let mut ask = like(cargo);
    ask.args(words.first().filter(|word| word.starts_with('+'))).args(["metadata", "--no-deps", "--format-version=1"]);
    let workspace: Workspace =
        serde_json::from_slice(&ask.args(path).stderr(Stdio::null()).output()?.stdout).unwrap_or_default();
    let mut binaries = Vec::new();
    for Package { name, manifest_path, targets } in workspace.packages {
        let (manifest, variables) = (manifest(&manifest_path), [("CARGO_PKG_NAME".to_owned(), name)]);
        for target in targets.iter().filter(|target| target.kind != ["custom-build"]) {
            let program = format!("{}-", target.name.replace('-', "_")).into();
            let launcher = Launcher { program, variables: variables.clone().into(), ..Launcher::default() };
            binaries.push(target.binary(&manifest, launcher, |path| run.relative(path), &binaries));
        }
    }
    Ok(binaries)
}

pub fn stand_in(run: &GivenRun, mut cargo: Command) -> Result<i32> {
    let words: Option<Vec<String>> = cargo.get_args().map(|word| word.to_str().map(str::to_owned)).collect();
    let words = words.unwrap_or_default();
    let first = words.iter().position(|word| !word.starts_with(['+', '-'])).unwrap_or(words.len());
    let is_testing = !words.iter().any(|word| NOT_TESTING.iter().any(|flag| word.starts_with(flag)));
    let start = match Vec::from_iter(words[first..].iter().map(String::as_str))[..] {
        ["test" | "t", ..] if is_testing => first + 1,
        ["nextest", "run" | "r", ..] if is_testing => first + 2,
        _ => return Err(cargo.exec().into()),
    };
    let (mut invocation, binaries) = (run.begin(&words)?, binaries(run, &cargo, &words)?);
    let mut test = like(&cargo);
    // nextest may be set to name only the tests that fail.
    test.args(&words[..start]).envs((start > first + 1).then_some(("NEXTEST_STATUS_LEVEL", "pass")));
    if let Some(rerun) = &invocation.rerun {
        let file = run.folder.join(format!("binaries-{}.json", std::process::id()));
        fs::write(&file, serde_json::to_vec(&(&binaries, rerun))?)?;
        test.env(TEST_BINARY, file).arg("--config");
        test.arg(format!("{ANY_RUNNER}={}", toml::Value::from(run.stand_in(TEST_BINARY)?)));
    }
    test.args(&words[start..]);
    let mut reader = Reader::new(&binaries, std::thread::available_parallelism().map_or(1, usize::from), None);
    reader.may_be_serial = true;
    let status = invocation.watch(test, |line, listener| reader.read(&console::strip_ansi_codes(line), listener))?;
    reader.end_section(&mut invocation.listener());
    Ok(status)
}

/// What is left for a test binary to run, as its arguments. Nothing if it need not be started.
fn what_is_left(binary: &Binary, rerun: &Rerun, words: Vec<String>) -> Option<Vec<String>> {
    let name = |id: &String| Some(id.strip_prefix(&binary.module)?.strip_prefix("::")?.to_owned());
    if !binary.has_harness {
        return (!rerun.leaves_out(&binary.module)).then_some(words);
    }
    // nextest starts a process for each test, after one that lists them.
    if std::env::var_os("NEXTEST").is_some() || words.iter().any(|word| word == "--list") {
        return (!words.iter().any(|word| rerun.leaves_out(&format!("{}::{word}", binary.module)))).then_some(words);
    }
    let again = Vec::from_iter(rerun.again.iter().filter_map(name));
    if again.is_empty() {
        return rerun.done.iter().chain(&rerun.skipped).all(|id| name(id).is_none()).then_some(words);
    }
    let parsed = Arguments::parse(&[&["--".to_owned()], &words[..]].concat()).ok()?;
    Some([parsed.ignored(), vec!["--exact".into(), "--test-threads=1".into()], again].concat())
}

pub fn start_test_binary(_: &GivenRun, given: Command) -> Result<i32> {
    let (binaries, rerun): (Vec<Binary>, Rerun) =
        serde_json::from_slice(&fs::read(std::env::var_os(TEST_BINARY).unwrap_or_default())?)?;
    let words = Vec::from_iter(given.get_args().map(|word| word.to_string_lossy().into_owned()));
    let left = match binary_at(&binaries, Path::new(given.get_program())) {
        Some(binary) => what_is_left(binary, &rerun, words),
        None => Some(words),
    };
    left.map_or(Ok(0), |words| Err(like(&given).args(words).exec().into()))
}
