//! A runner knows one test framework. Everything else about running tests is common to all of them.
//!
//! A project and a job's settings go in, and a [`Runner`] comes out, which gives the command for each listing and run.
//! No runner imports another. To add one, give it a folder and a line in [`KINDS`].

pub(crate) mod cargo;
mod command;
mod context;
mod detect;
pub(crate) mod go;
mod javascript;
mod junit;
mod naming;
mod node;
mod playwright;
mod pytest;
mod recorder;

use std::path::Path;

use anyhow::Result;
use flakesift_proto::v1::Execution;

use self::detect::Indicator;
use crate::driver::{Drive, Listening, StandIn};
use crate::runner::Runner;

pub use self::{
    context::{BuildContext, NEWLY_BUILT},
    naming::{Changes, Naming, Skip},
};

/// Every runner. Adding one means adding its folder and a line here.
const KINDS: &[RunnerKind] = &[
    pytest::KIND,
    cargo::KIND,
    go::KIND,
    junit::KIND,
    javascript::JEST,
    javascript::VITEST,
    playwright::KIND,
    command::KIND,
];

/// The toolchains whose tests `flakesift test` can hear.
pub const LISTENING: &[Listening] =
    &[pytest::LISTENING, cargo::LISTENING, go::LISTENING, junit::LISTENING, javascript::LISTENING];

pub fn stand_in_of(name: &str) -> Option<StandIn> {
    let all: [(&str, StandIn); 3] =
        [("go", go::stand_in), ("cargo", cargo::stand_in), (cargo::TEST_BINARY, cargo::start_test_binary)];
    all.into_iter().find_map(|(own, stand_in)| (own == name).then_some(stand_in))
}

/// One runner's entry in [`KINDS`]: how to recognise its projects, open it, and read its ids.
pub struct RunnerKind {
    name: &'static str,
    /// What makes a folder look like a project for this runner.
    recognises: fn(&Path, &Execution) -> Option<Indicator>,
    /// Finds the toolchain, and builds the tests.
    open: fn(&BuildContext) -> Result<Box<dyn Runner>>,
    /// Its part in a [driver](crate::driver), if it has one.
    drive: Option<Drive>,
    /// Its part in the driver of the project's own command.
    drive_natively: Drive,
    naming: Naming,
}

/// The words as a user would type them.
fn shell_line(words: &[String]) -> Result<String> {
    let is_plain =
        |word: &str| !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "_-./:=,+@".contains(c));
    let quoted = words.iter().map(|word| if is_plain(word) { Ok(word.into()) } else { shlex::try_quote(word) });
    Ok(quoted.collect::<Result<Vec<_>, _>>()?.join(" "))
}

/// The same program with the same variables, and no arguments.
fn like(command: &std::process::Command) -> std::process::Command {
    let mut other = std::process::Command::new(command.get_program());
    other.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    other
}

pub fn runner_names() -> impl Iterator<Item = &'static str> {
    KINDS.iter().map(|kind| kind.name)
}

pub fn drive_of(name: &str, is_native: bool) -> Option<Drive> {
    let kind = KINDS.iter().find(|kind| kind.name == name)?;
    if is_native { Some(kind.drive_natively) } else { kind.drive }
}

/// Whether `project` has tests for the runner of that name, whatever others it has.
pub fn has_tests_for(name: &str, project: &Path) -> bool {
    KINDS.iter().any(|kind| kind.name == name && (kind.recognises)(project, &Execution::default()).is_some())
}

/// Of the runner that a job on `project` would get.
pub fn naming_of(project: &Path, execution: &Execution) -> Result<Naming> {
    Ok(detect::choose(project, execution)?.0.naming)
}

/// Its name.
pub fn runner_of(project: &Path, execution: &Execution) -> Result<&'static str> {
    Ok(detect::choose(project, execution)?.0.name)
}

/// Also gives notes for the user.
pub fn open(context: &BuildContext) -> Result<(Box<dyn Runner>, Naming, Vec<String>)> {
    let (kind, notes) = detect::choose(context.project, context.execution)?;
    Ok(((kind.open)(context)?, kind.naming, notes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reports_name_is_skipped_as_the_runners_id_is() {
        let project = tempfile::tempdir().unwrap();
        std::fs::create_dir(project.path().join("tests")).unwrap();
        ["tests/test_a.py", "tests/cart.rs"]
            .iter()
            .for_each(|file| std::fs::write(project.path().join(file), "").unwrap());
        std::fs::write(project.path().join("pom.xml"), "").unwrap();
        for (runner, id, reported) in [
            ("pytest", "tests/test_a.py::TestA::test_p[a.b]", "tests.test_a.TestA.test_p[a.b]"),
            ("go", "cart/a_test.go::TestNew", "example.com/shop/cart.TestNew/with.dots"),
            ("cargo", "src/lib.rs::tests::total", "shop::tests::total"),
            ("cargo", "tests/cart.rs::total", "shop::cart::total"),
            ("cargo", "src/main.rs::tests::total", "shop::bin/shop::tests::total"),
            ("junit", "core::com.acme.CartTest$Empty#total", "com.acme.CartTest$Empty.total()"),
            ("jest", "a.test.js::adds up", "adds up"),
            ("vitest", "a.test.js::cart::adds", "a.test.js::cart > adds"),
            ("playwright", "e2e/a.spec.js[one]::cart::adds", "a.spec.js[one]::cart › adds"),
        ] {
            let naming = KINDS.iter().find(|kind| kind.name == runner).unwrap().naming;
            let skip =
                |name| (naming.skip)(project.path(), &[&(naming.own_id)(project.path(), name).unwrap()]).arguments;
            assert_eq!(skip(reported), skip(id));
            assert_eq!(skip(id), (naming.skip)(project.path(), &[id]).arguments);
        }
    }
}
