//! One instrumented run.

use std::{collections::BTreeMap, path::Path, process::Command};

use flakesift_core::{features::Feature, report::Verdict};
use serde_json::Value;

use super::json;
use crate::{
    cluster::harness::{Cluster, joined},
    project,
    project::{POLLUTED, Project},
    python,
};

/// It has one forest, which gives the greater risk to tests that take over an eighth of a second.
const MODEL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/predict/tests/format-1.json");

const TESTS: &str = "
import os, threading
import iniconfig, shop

def test_plain():
    pass

def test_source():
    assert shop.total(2) > 0

def test_files(tmp_path):
    file = os.open(tmp_path / 'file', os.O_RDWR | os.O_CREAT)
    for _ in range(500):
        os.write(file, b'x')
    for _ in range(2000):
        os.read(file, 1)

def test_threads():
    all_there = threading.Barrier(6)
    threads = [threading.Thread(target=all_there.wait) for _ in range(5)]
    for thread in threads:
        thread.start()
    all_there.wait()

def test_crashes():
    os._exit(1)

class TestShape:
    def test_nested(self):
        for number in (1, 2):
            if number > 1:
                assert iniconfig.IniConfig
        assert True

kept = []
def test_memory():
    kept.append(b'x' * 50_000_000)
";

/// The instruments are fetched once for all scenarios.
fn with_cache(mut command: Command) -> Command {
    command.env("XDG_CACHE_HOME", Path::new(env!("CARGO_TARGET_TMPDIR")).join("cache"));
    // pip may need the user's settings to reach an index.
    command.envs(std::env::home_dir().map(|home| ("XDG_CONFIG_HOME", home.join(".config"))));
    command
}

fn measured(project: &Project, command: Command) -> BTreeMap<String, Value> {
    let answer = json(with_cache(command).args(["--json", "-"]).args(project.runner_flags()).output().unwrap().into());
    let by_name =
        |test: &Value| (test["id"].as_str().unwrap().rsplit("::").next().unwrap().into(), test["features"].clone());
    answer["tests"].as_array().unwrap().iter().map(by_name).collect()
}

fn assert_measures_everything(project: Project) {
    let shop = |price| format!("def total(count):\n    price = {price}\n    return count * price\n");
    let mut project = project.file("test_a.py", TESTS);
    for price in 1..=3 {
        project = project.file("shop.py", shop(price));
        let commit = "git init -q && git add . && git -c user.name=a -c user.email=a@example.com commit -qm change";
        assert_eq!(project.shell(commit).status, 0);
    }
    let tests = measured(&project, project.flakesift(&["features"]));
    let value =
        |test: &str, feature: &str| tests[test][feature].as_f64().unwrap_or_else(|| panic!("{test}: {tests:#?}"));
    assert!(Feature::ALL.iter().all(|feature| value("test_plain", feature.name()) >= 0.0));
    for (test, feature, expected) in [
        ("test_plain", "covered_lines", 1.0),
        ("test_plain", "source_covered_lines", 0.0),
        ("test_plain", "max_threads", 0.0),
        ("test_plain", "external_modules", 0.0),
        ("test_source", "covered_lines", 3.0),
        ("test_source", "source_covered_lines", 2.0),
        // Its own line and the `return` were written once, and the price three times.
        ("test_source", "covered_changes", 5.0),
        ("test_source", "external_modules", 0.0),
        ("test_threads", "max_threads", 5.0),
        ("test_nested", "ast_depth", 3.0),
        ("test_nested", "assertions", 2.0),
        ("test_nested", "external_modules", 1.0),
        ("test_nested", "test_lines_of_code", 4.0),
    ] {
        assert_eq!(value(test, feature), expected, "{feature} of {test}");
    }
    for (test, feature, least) in [
        ("test_files", "write_count", 500.0),
        ("test_files", "read_count", 2000.0),
        ("test_memory", "max_memory", 40e6),
        ("test_nested", "halstead_volume", 1.0),
        ("test_nested", "cyclomatic_complexity", 3.0),
    ] {
        assert!(value(test, feature) >= least && value("test_plain", feature) < least, "{feature}: {tests:#?}");
    }
    assert_eq!(tests["test_crashes"]["covered_lines"], Value::Null);
    assert_eq!(project.shell("git status --porcelain --ignored").stdout, "");
    assert!(!Command::new(&project.python).args(["-c", "import radon"]).output().unwrap().status.success());
}

#[test]
fn pytest_gives_all_sixteen_and_nothing_is_installed() {
    assert_measures_everything(project!("bare"));
}

#[test]
fn so_does_the_oldest_pytest() {
    python::oldest().map(Project::on).into_iter().for_each(assert_measures_everything);
}

#[test]
fn a_worker_measures_too_and_changes_are_missing_without_git() {
    let cluster = Cluster::start(project!("bare").file("test_a.py", POLLUTED), &[]);
    let _worker = joined(&mut with_cache(cluster.worker_command("a")));
    let victim = &measured(&cluster.project, cluster.command(&["features"]))["test_victim"];
    assert_eq!((victim["assertions"].as_f64(), &victim["covered_changes"]), (Some(1.0), &Value::Null));
}

#[test]
fn another_runner_gives_the_time_and_empty_cells() {
    let project = project!("bare").without_pytest().file("test_a.py", POLLUTED);
    let output = project.flakesift(&["features"]).args(project.runner_flags()).output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    let rows: Vec<Vec<&str>> = text.lines().map(|line| line.split(',').collect()).collect();
    let filled: Vec<_> =
        rows[0].iter().zip(&rows[1]).filter(|(_, cell)| !cell.is_empty()).map(|(name, _)| *name).collect();
    assert_eq!((rows.len(), rows[0].len(), filled), (4, 17, vec!["test", "execution_time"]));
}

#[test]
#[ignore = "slow: add `-- --ignored`"]
fn a_job_with_a_model_measures_first_and_reaches_the_same_verdicts() {
    let project = project!("bare").file("test_a.py", POLLUTED);
    let judged = project.judge(&mut with_cache(project.run_command(&["--model", MODEL, "--html", "../report.html"])));
    judged.assert_verdicts(3, &[("test_a.py::test_victim", Verdict::Od)]);
    assert!(std::fs::read_to_string(project.beside("report.html")).unwrap().contains("SHAP"));
}

#[test]
fn predict_can_be_stopped_after_it_has_measured() {
    let stops_its_caller = "#!/bin/sh\nkill -TERM $PPID\nexec timeout 120 tail --pid=$PPID -f /dev/null\n";
    let project = project!("bare").without_pytest().file("test_a.py", POLLUTED).file("python", stops_its_caller);
    project.shell("chmod +x python");
    let mut predict = project.flakesift(&["predict", "--model", MODEL, "--explain", "test_victim"]);
    let output = predict.args(["--runner", "command", "--python", "./python"]).args(project.runner_flags()).output();
    assert_eq!(output.as_ref().unwrap().status.code(), Some(130), "{output:?}");
}
