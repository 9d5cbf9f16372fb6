//! The value of a secret is in nothing that is shown, sent or stored.

use std::{fs, io::Read, path::Path};

use flakesift_core::report::Verdict::*;
use flate2::read::GzDecoder;
use nix::sys::signal::Signal;

use super::contents;
use crate::{
    cluster::harness::{Cluster, assert_refused},
    project,
    project::{Judged, Project, Ran},
};

const GIVEN: &str = "made-up-7f3a9c1e5b2d8046";
const INHERITED: &str = "made-up-inherited-41d8cd98";

const LEAKS: &str = "
import os, pytest
@pytest.mark.parametrize('key', [os.environ['API']])
def test_by_key(key): pass
def test_leaks(): assert [os.environ[name] for name in ('API', 'CI_TOKEN', 'STAGE')] == [], 'a' + os.environ['API']
";

/// It also looks in what is compressed.
fn files_with(value: &str, tree: &Path) -> Vec<String> {
    let has = |bytes: &[u8]| String::from_utf8_lossy(bytes).contains(&value[value.len() - 12..]);
    let has_packed = |bytes: &[u8]| {
        let starts = bytes.windows(3).enumerate().filter(|(_, start)| *start == [0x1f, 0x8b, 8]);
        starts.into_iter().any(|(at, _)| {
            let mut plain = Vec::new();
            GzDecoder::new(&bytes[at..]).read_to_end(&mut plain).ok();
            has(&plain)
        })
    };
    let files = contents(tree).into_iter().filter_map(|(path, (_, file))| Some((path, file?.2)));
    files.filter(|(_, bytes)| has(bytes) || has_packed(bytes)).map(|(path, _)| path.display().to_string()).collect()
}

#[test]
fn no_report_or_store_has_a_secret_and_resuming_needs_it_again() {
    let project = project!("bare").file("test_a.py", LEAKS);
    let (store, hook) = (["--store", "../store"], format!("test $CI_TOKEN = {INHERITED}"));
    let files = ["--html", "../r.html", "--markdown", "../r.md", "--junit", "../r.xml", "--csv", "../r.csv"];
    let mut run = project.run_command(
        &[&store[..], &["--env", "API", "--env", "STAGE=test", "--max-runs", "2", "--before-run", &hook]].concat(),
    );
    let cut: Ran = run.env("API", GIVEN).env("CI_TOKEN", INHERITED).output().unwrap().into();
    let resume = |value: Option<&str>| -> Ran {
        let mut command = project.flakesift(&[&["run", "--resume", "1", "--json", "-"], &store[..], &files].concat());
        command.envs(value.map(|value| ("API", value))).env("CI_TOKEN", INHERITED).output().unwrap().into()
    };
    assert_refused(&resume(None), "the job had --env API, whose value is not stored");
    assert_refused(&resume(Some("another-value-1")), "API has another value");
    let ended = resume(Some(GIVEN));
    let export = project.ask(&[&["export"], &store[..]].concat());
    fs::write(
        project.beside("printed"),
        [&*cut.stdout, &cut.stderr, &ended.stdout, &ended.stderr, &export.stdout].concat(),
    )
    .unwrap();
    for value in [GIVEN, INHERITED] {
        assert_eq!(files_with(value, &project.beside("")), [""; 0]);
    }

    let judged = Judged::from(ended);
    judged.assert_verdicts(2, &[("test_a.py::test_leaks", Broken)]);
    assert_eq!(judged.test("test_a.py::test_by_key[***API***]").verdict, NonFlaky);
    let message = &judged.test("test_a.py::test_leaks").failures[0].message;
    assert!(["a***API***", "'test'"].iter().all(|words| message.contains(words)), "{message}");
}

#[test]
fn a_secret_of_an_env_file_is_masked() {
    let project = project!("bare")
        .file("config/.env.test", format!("\u{feff}API_KEY={INHERITED}\r\nSTAGE=production\r\n"))
        .file("test_a.py", "def test_a(): raise ValueError(open('config/.env.test').read().split()[-2:])");
    let judged = project.run(&["--modes", "original", "--confidence", "0.1"]);
    let message = &judged.test("test_a.py::test_a").failures[0].message;
    assert!(message.contains("API_KEY=***API_KEY***', 'STAGE=production"), "{message}");
}

#[test]
fn a_coordinator_keeps_a_secret_only_until_the_job_ends_and_gets_no_secret_file() {
    let source = format!(
        "import os
def test_value(): assert os.environ['API'][::-1] == {:?}
def test_files(): assert sorted(name for name in os.listdir() if 'env' in name) == os.environ['FILES'].split()
",
        GIVEN.chars().rev().collect::<String>()
    );
    let project =
        project!("bare").without_pytest().file("test_a.py", source).file(".env.test", "").file(".env.example", "");
    project.shell("git init --quiet; git add .env.test");
    let key = "-----BEGIN PRIVATE KEY-----";
    let mut cluster = Cluster::start(project.file(".env.local", INHERITED).file("deploy/robot.json", key), &[]);
    let (store, secret) = (cluster.project.beside("store"), format!("API={GIVEN}"));
    let arguments = ["--env", &secret, "--modes", "original", "--confidence", "0.1", "--env"];

    let submitted = cluster.submit(&[&arguments[..], &["FILES=.env.example .env.test", "--detach"]].concat()).end();
    assert!(
        submitted.stderr.contains("Left out 2 untracked files that may hold secrets: .env.local, deploy/robot.json"),
        "{}",
        submitted.stderr
    );
    cluster.restart(Signal::SIGKILL);
    let _worker = cluster.worker("a");
    Judged::from(cluster.ask(&["watch", "1", "--json", "-"])).assert_verdicts(2, &[]);
    assert_eq!([GIVEN, INHERITED].map(|value| files_with(value, &store)).concat(), [""; 0]);

    let with_all = ["FILES=.env.example .env.local .env.test", "--upload-secrets"];
    cluster.submit(&[&arguments[..], &with_all].concat()).judged().assert_verdicts(2, &[]);
}

#[test]
fn a_store_of_format_1_loses_its_secrets_and_nothing_else() {
    let project: Project = crate::stores::with_store("secrets.redb.gz");
    let store = project.path().join(".flakesift");
    assert_eq!(files_with(GIVEN, &store).len(), 1);
    let judged = Judged::from(project.ask(&["report", "1", "--json", "-"]));
    judged.assert_verdicts(2, &[("leaks", Broken)]);
    judged.assert_says("refused ****");
    assert!(project.ask(&["export"]).stdout.contains("refused ****"));
    assert_eq!(files_with(GIVEN, &store), [""; 0]);
}
