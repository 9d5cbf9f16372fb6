//! The commands that import reports and ask about a history.

pub mod commits;
mod importing;
mod standing;

use serde_json::Value;

use crate::project::{Project, Ran};

/// A project for scenarios that need no Python.
pub fn bare() -> Project {
    Project::on("python3".into())
}

/// The exit status and the JSON of a command.
#[track_caller]
fn answer(Ran { status, stdout, stderr }: Ran) -> (i32, Value) {
    (status, serde_json::from_str(&stdout).unwrap_or_else(|error| panic!("{error} in the JSON of:\n{stderr}")))
}

#[track_caller]
pub fn ask(project: &Project, arguments: &[&str]) -> (i32, Value) {
    answer(project.ask(&[arguments, &["--json", "-"]].concat()))
}

/// A report of the class `C`. Each case is a name, and the message of its failure.
pub fn report(attributes: &str, cases: &[(&str, Option<&str>)]) -> String {
    let case = |(name, message): &(&str, Option<&str>)| {
        let failure = message.map(|message| format!("<failure message='{message}'/>")).unwrap_or_default();
        format!("<testcase classname='C' name='{name}'>{failure}</testcase>")
    };
    format!("<testsuite {attributes}>{}</testsuite>", cases.iter().map(case).collect::<String>())
}

pub fn each<'a>(list: &'a Value, pointer: &str) -> Vec<&'a Value> {
    list.as_array().unwrap().iter().map(|item| item.pointer(pointer).unwrap_or(&Value::Null)).collect()
}
