//! Stores that earlier versions wrote, which every later one must open. No file in `tests/stores` may ever change.

use std::{fs, path::Path, time::Duration};

use flakesift_coordinator::store::{JobId, Store, StoreError};
use flate2::read::GzDecoder;
use serde_json::Value;

use crate::{history::ask, project::Project};

const STORES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stores");

pub fn with_store(file: &str) -> Project {
    with_store_of_format(1, file)
}

fn with_store_of_format(format: u32, file: &str) -> Project {
    let (mut database, path) = (Vec::new(), format!("{STORES}/format-{format}/{file}"));
    std::io::copy(&mut GzDecoder::new(fs::File::open(path).unwrap()), &mut database).unwrap();
    let project = Project::on("python3".into()).file(".flakesift/format", format!("{format}\n"));
    project.file(".flakesift/store.redb", database)
}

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
    let (fixture, project) = (Path::new(STORES).join("format-1"), with_store("store.redb.gz"));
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
            processes += run.spec.parallelism.processes();
            Ok::<_, StoreError>(())
        };
        store.each_run(JobId(job), count).unwrap();
        assert!(processes > 0 && report["cost"]["runs"] == processes);
        assert_eq!(store.spec(JobId(job)).unwrap().execution.unwrap().env["CURRENCY"], "USD");
    }
}

#[test]
fn a_history_a_replay_file_and_a_quarantine_of_format_1_open_whole() {
    let kept = |name: &str| fs::read(format!("{STORES}/format-1/shop/{name}")).unwrap();
    let mut project = with_store("shop/store.redb.gz");
    for name in ["suite", "trace.zip", "replay.json", "flakesift-quarantine.toml"] {
        project = project.file(name, kept(name));
    }
    let [report, mut history] =
        ["report.json", "history.json"].map(|name| serde_json::from_slice::<Value>(&kept(name)).unwrap());
    assert_holds(&ask(&project, &["report", "1"]).1, &report, "report");
    // That release went by ordinary runs alone, and a job's finding now counts too.
    let is_victim =
        |test: &&mut Value| test["commits"].as_array().unwrap().iter().any(|commit| commit["verdict"] == "od");
    history["tests"].as_array_mut().unwrap().iter_mut().find(is_victim).unwrap()["flaky"] = true.into();
    assert_holds(&ask(&project, &["history", "*"]).1, &history, "history");
    let (now, then) = (project.ask(&["export"]).stdout, String::from_utf8(kept("export.csv")).unwrap());
    assert!(
        now.lines().count() == then.lines().count()
            && now.lines().zip(then.lines()).all(|(now, then)| now.starts_with(then)),
        "{now}"
    );
    assert!(project.ask(&["report", "1", "--html", "-"]).stdout.contains("<svg"));
    assert_eq!(project.ask(&["replay", "replay.json"]).status, 1);
    // Only the stored page of a run that passed can show that.
    let imported = ask(&project, &["import", "trace.zip", "--commit", "four"]).1;
    assert_eq!(imported["tests"][0]["locators"]["findings"][0]["element"], "changed");
}

#[test]
fn the_stores_of_later_formats_open_whole() {
    for format in 2..=4 {
        let project = with_store_of_format(format, "store.redb.gz");
        let then = serde_json::from_slice(&fs::read(format!("{STORES}/format-{format}/report.json")).unwrap()).unwrap();
        assert_holds(&ask(&project, &["report", "1"]).1, &then, "");
        assert!(project.ask(&["export"]).stdout.contains("it is dirty"));
        assert_eq!(project.ask(&["history", "--owner", "@shop"]).stdout.contains("test_victim"), format >= 4);
        let store = Store::open(&project.path().join(".flakesift")).unwrap();
        assert_eq!(store.spec(JobId(1)).unwrap().execution.unwrap().env["CURRENCY"], "USD");
    }
}

#[test]
fn the_history_of_an_expired_job_is_merged_once() {
    let [expired, kept] = [(); 2].map(|()| with_store_of_format(2, "store.redb.gz"));
    let [expired_store, kept_store] = [&expired, &kept].map(|project| project.path().join(".flakesift"));
    assert_eq!(Store::open(&expired_store).unwrap().remove_jobs_older_than(Duration::ZERO).unwrap(), 1);
    let (project, history) = (Project::on("python3".into()), kept.ask(&["export"]).stdout);
    for source in [&expired_store, &expired_store, &kept_store] {
        assert_eq!(project.ask(&["merge", source.to_str().unwrap()]).status, 0);
        assert_eq!(project.ask(&["export"]).stdout, history);
    }
}
