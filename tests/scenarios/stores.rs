//! Stores that earlier versions wrote, which every later one must open. No file in `tests/stores` may ever change.

use std::{fs, path::Path};

use flakesift_coordinator::store::{JobId, Store, StoreError};
use flate2::read::GzDecoder;
use serde_json::Value;

use crate::project::Project;

/// Fields may have been added since.
#[track_caller]
fn assert_holds(now: &Value, then: &Value, path: &str) {
    match (now, then) {
        (Value::Object(now), Value::Object(then)) => {
            then.iter().for_each(|(name, then)| {
                assert_holds(now.get(name).unwrap_or(&Value::Null), then, &format!("{path}/{name}"))
            });
        }
        (Value::Array(now), Value::Array(then)) if now.len() == then.len() => {
            now.iter().zip(then).for_each(|(now, then)| assert_holds(now, then, path));
        }
        _ => assert_eq!(now, then, "{path}"),
    }
}

#[test]
fn a_store_of_format_1_opens_whole() {
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stores/format-1");
    let mut database = Vec::new();
    std::io::copy(&mut GzDecoder::new(fs::File::open(fixture.join("store.redb.gz")).unwrap()), &mut database).unwrap();
    let project =
        Project::on("python3".into()).file(".flakesift/format", "1\n").file(".flakesift/store.redb", database);
    let report =
        |job: &str| serde_json::from_str::<Value>(&project.ask(&["report", job, "--json", "-"]).stdout).unwrap();

    let finished: Value = serde_json::from_slice(&fs::read(fixture.join("report-1.json")).unwrap()).unwrap();
    assert_holds(&report("1"), &finished, "");
    // Its coordinator was killed, so its report is made from its runs.
    let killed = report("2");
    assert_eq!(
        (&killed["state"], killed["tests"].as_array().map(Vec::len)),
        (&"interrupted".into(), finished["tests"].as_array().map(Vec::len))
    );

    let store = Store::open(&project.path().join(".flakesift")).unwrap();
    for (job, report) in [(1, finished), (2, killed)] {
        let mut processes = 0;
        let count = |run: flakesift_core::run::RunRecord| {
            processes += run.spec.company.processes();
            Ok::<_, StoreError>(())
        };
        store.each_run(JobId(job), count).unwrap();
        assert!(processes > 0 && report["cost"]["runs"] == processes);
        assert_eq!(store.spec(JobId(job)).unwrap().execution.unwrap().env["CURRENCY"], "USD");
    }
}
