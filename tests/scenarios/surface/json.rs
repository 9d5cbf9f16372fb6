//! The names, types and words in JSON.

use std::collections::BTreeSet;

use flakesift_core::report::Report;
use flakesift_proto::v1;
use serde_json::Value;

use super::assert_recorded;

/// Their keys are data.
const MAPS: [&str; 3] = ["runs_by_commit", "states", "verdicts"];

fn add_paths(value: &Value, path: &str, paths: &mut BTreeSet<String>) {
    let kind = match value {
        Value::Object(fields) if !fields.is_empty() => {
            let is_map = MAPS.iter().any(|name| path.ends_with(name));
            let name = |name: &str| format!("{path}.{}", if is_map { "*" } else { name });
            return fields.iter().for_each(|(key, value)| add_paths(value, &name(key), paths));
        }
        Value::Array(items) if !items.is_empty() => {
            return items.iter().for_each(|item| add_paths(item, &format!("{path}[]"), paths));
        }
        Value::Object(_) => "object",
        Value::Array(_) => "array",
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
    };
    paths.insert(format!("{path}: {kind}\n"));
}

/// For the scenario that has this answer anyway.
#[track_caller]
pub fn assert_shape(name: &str, answer: &Value) {
    let mut paths = BTreeSet::new();
    add_paths(answer, "", &mut paths);
    assert_recorded(&format!("json/{name}.txt"), &String::from_iter(paths));
}

/// As a client gets it from a coordinator, and writes it.
fn relayed(json: &Value) -> Value {
    let report: Report = serde_json::from_value(json.clone()).unwrap();
    let mut received = v1::Summary::from(&report).into_report(report.job, report.state).unwrap();
    received.tests = report.tests.into_iter().map(|test| v1::TestResult::from(test).try_into().unwrap()).collect();
    serde_json::to_value(received).unwrap()
}

#[test]
fn a_report_keeps_every_recorded_field_and_word() {
    let report: Value = serde_json::from_str(include_str!("../../surface/report.json")).unwrap();
    assert_eq!(relayed(&report), report);
    for (pointer, words) in
        include_str!("../../surface/report-words.txt").lines().map(|line| line.split_once(": ").unwrap())
    {
        for word in words.split(' ') {
            let mut report = report.clone();
            *report.pointer_mut(pointer).unwrap() = word.into();
            assert_eq!(relayed(&report).pointer(pointer).unwrap(), word, "{pointer}");
        }
    }
}
