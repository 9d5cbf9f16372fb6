//! Findings reach their owners: by CODEOWNERS, as changes, through webhooks, on the test's line, and to an agent.

use std::{
    collections::HashMap,
    fs,
    io::{BufRead, BufReader, Read, Write},
    net::TcpListener,
    sync::mpsc,
    thread,
    time::Duration,
};

use serde_json::{Value, json};

use crate::{
    cluster::harness::Cluster,
    history::{
        ask, bare,
        commits::{commit, git},
        each, report,
    },
    project,
    project::{POLLUTED, Ran},
    python::succeed,
    runners::fixture::Fixture,
    surface::assert_shape,
};

pub struct Posted {
    pub path: String,
    headers: HashMap<String, String>,
    pub body: String,
}

/// A server on loopback. It refuses its first `refusals` requests as busy, and passes on all.
pub fn receiver(refusals: usize) -> (String, mpsc::Receiver<Posted>) {
    let (listener, (sender, received)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::sync_channel(100));
    let address = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for (number, stream) in listener.incoming().enumerate() {
            let mut stream = BufReader::new(stream.unwrap());
            let head = Vec::from_iter((&mut stream).lines().map(Result::unwrap).take_while(|line| !line.is_empty()));
            let headers: HashMap<_, _> = head
                .iter()
                .filter_map(|line| line.split_once(": "))
                .map(|(name, value)| (name.to_lowercase(), value.to_owned()))
                .collect();
            let body = std::io::read_to_string((&mut stream).take(headers["content-length"].parse().unwrap())).unwrap();
            sender.send(Posted { path: head[0].split(' ').nth(1).unwrap().into(), headers, body }).unwrap();
            let status = if number < refusals { 503 } else { 200 };
            write!(stream.get_mut(), "HTTP/1.1 {status} .\r\ncontent-length: 0\r\nconnection: close\r\n\r\n").unwrap();
        }
    });
    (address, received)
}

impl Posted {
    fn kinds(&self) -> Vec<Value> {
        each(&serde_json::from_str::<Value>(&self.body).unwrap()["tests"], "/kind").into_iter().cloned().collect()
    }
}

const POLLUTER: &str = "import state\ndef test_polluter(): state.dirty = True\n";
const CHECK_SIGNATURE: &str = "import base64, hmac, sys
print('v1,' + base64.b64encode(hmac.digest(b'secret', sys.argv[1].encode(), 'sha256')).decode())";

#[test]
fn a_victim_is_new_fixed_and_back_again_and_each_owner_is_told_once() {
    let project = project!("bare")
        .without_pytest()
        .file("test_cart.py", "import state\n\ndef test_victim(): assert not hasattr(state, 'dirty')\n")
        .file("state.py", "")
        .file(".github/CODEOWNERS", "\u{feff}* @shop/cart\r\ntest_settings.py @shop/settings\r\n");
    let (address, received) = receiver(1);
    let night = |polluter: &str, flags: &[&str]| {
        commit(&project, "test_settings.py", polluter);
        let mut command =
            project.run_command(&[&["--markdown", "../night.md", "--annotations", "../night.txt"], flags].concat());
        command.env(
            "FLAKESIFT_WEBHOOK",
            format!("{address}/all @Shop/Settings=slack+{address}/settings\n@other={address}/other"),
        );
        let judged = project.judge(command.env("FLAKESIFT_WEBHOOK_SECRET", "whsec_c2VjcmV0"));
        (judged, Vec::from_iter(received.try_iter()))
    };
    let (found, posted) = night(POLLUTER, &[]);
    let victim = found.test("test_cart.py::test_victim");
    assert_eq!([&victim.owners[..], &victim.culprit_owners], [["@shop/cart"], ["@shop/settings"]]);
    found.assert_says("owners     @shop/cart, and @shop/settings for the test to blame");
    found.assert_says("CODEOWNERS does not have @other,");
    assert_eq!(found.text.matches("CODEOWNERS does not have").count(), 1);
    let annotations = fs::read_to_string(project.beside("night.txt")).unwrap();
    assert!(annotations.starts_with("::error file=test_cart.py,line=3,title=OD victim"), "{annotations}");
    assert_eq!(Vec::from_iter(posted.iter().map(|own| &*own.path)), ["/all", "/all", "/settings"]);
    let Posted { headers, body, .. } = &posted[1];
    assert_eq!((&headers["webhook-id"], posted[1].kinds()), (&posted[0].headers["webhook-id"], vec![json!("new")]));
    let signed = format!("{}.{}.{body}", headers["webhook-id"], headers["webhook-timestamp"]);
    assert_eq!(
        succeed(project.command("python3").args(["-c", CHECK_SIGNATURE, &signed])),
        headers["webhook-signature"]
    );
    assert_shape("webhook", &serde_json::from_str(body).unwrap());
    assert!(posted[2].body.starts_with(r#"{"text":"#) && posted[2].body.contains("*new* `test_cart.py::test_victim`"));

    for (owner, tests) in [("shop/settings", 1), ("@other", 0)] {
        assert_eq!(ask(&project, &["history", "--owner", owner]).1["tests"].as_array().unwrap().len(), tests);
        assert_eq!(project.ask(&["report", "--owner", owner]).status, tests as i32);
    }
    let (same, posted) = night(POLLUTER, &[]);
    same.assert_says("Since job 1: no flaky test is new, fixed or back.");
    assert!(posted.is_empty());
    let (fixed, posted) = night("def test_polluter(): pass\n", &[]);
    fixed.assert_says("Since job 2: 1 fixed.\n  fixed      test_cart.py::test_victim");
    assert_eq!((posted[0].kinds(), &*posted[1].path), (vec![json!("fixed")], "/settings"));
    let (_, posted) = night(POLLUTER, &[]);
    assert_eq!(posted[0].kinds(), ["back"]);
    let markdown = fs::read_to_string(project.beside("night.md")).unwrap();
    assert_eq!(markdown.lines().nth(2), Some("**Since job 3: 1 back again.**"));
    assert!(project.ask(&["report", "3"]).stdout.contains("1 fixed"));
    let since = ask(&project, &["history", "--since", "1d"]).1;
    assert_eq!(each(&since["tests"], "/kind"), ["new"]);
    assert_shape("history-since", &since);
}

#[test]
fn neither_another_branch_nor_an_older_commit_changes_the_owners() {
    let project = bare().file("red.xml", report("", &[("a", Some("no answer"))]));
    let project = project.file("green.xml", report("", &[("a", None)])).file(".gitignore", ".flakesift\n");
    let owners_after_an_import = || {
        assert_eq!(project.ask(&["import", "red.xml", "green.xml"]).status, 0);
        ask(&project, &["history"]).1["tests"][0]["standing"]["owners"].clone()
    };
    commit(&project, "CODEOWNERS", "* @old");
    let amend = "GIT_COMMITTER_DATE=2020-01-01T00:00Z git -c user.name=a -c user.email=a@b.invalid commit --amend -m a";
    project.shell(amend);
    assert_eq!(owners_after_an_import(), json!(["@old"]));
    commit(&project, "CODEOWNERS", "* @new");
    assert_eq!(owners_after_an_import(), json!(["@new"]));
    git(&project, &["reset", "--hard", "HEAD~"]);
    assert_eq!(owners_after_an_import(), json!(["@new"]));
    git(&project, &["checkout", "-b", "stale"]);
    commit(&project, "CODEOWNERS", "* @mine");
    assert_eq!(owners_after_an_import(), json!(["@new"]));
    git(&project, &["checkout", "--detach"]);
    assert_eq!(owners_after_an_import(), json!(["@new"]));
    git(&project, &["branch", "--force", "main"]);
    assert_eq!(owners_after_an_import(), json!(["@mine"]));
}

#[test]
fn a_coordinator_tells_of_a_flake_that_imports_show() {
    let (address, received) = receiver(0);
    let project =
        bare().file("CODEOWNERS", "[Tests] @qa\n*\n").file("red.xml", report("", &[("a", Some("no answer"))]));
    let cluster = Cluster::start(
        project.file("green.xml", report("", &[("a", None)])),
        &["--webhook", &format!("@qa={address}")],
    );
    assert_eq!(cluster.ask(&["import", "red.xml", "green.xml", "--commit", "one"]).status, 0);
    assert_eq!(received.recv_timeout(Duration::from_secs(300)).unwrap().kinds(), ["new"]);
}

#[test]
fn an_agent_lists_explains_reproduces_patches_and_verifies() {
    let Some(python) = crate::python::environment("bare") else { return };
    let Some(fixture) = Fixture::needing(&["node"]) else { return };
    let settings = format!("python = {python:?}\nconfidence = 0.5\nmodes = ['original', 'shuffled']\n");
    let fixture = fixture.file("agent.mjs", include_str!("../fixtures/agent.mjs")).with_node_modules();
    let project = fixture.file("test_a.py", POLLUTED).file("flakesift.toml", settings).project;
    let victim = json!({ "test": "test_victim" });
    let calls = [
        ("find_flaky_tests", json!({}), "OD victim"),
        ("list_flaky_tests", json!({}), "test_a.py::test_victim"),
        ("explain_test", victim.clone(), "test_a.py::test_polluter"),
        ("explain_test", json!({ "test": "--store=/" }), "error: give `test`"),
        ("reproduce_failure", victim.clone(), "The command failed."),
        ("verify_fix", victim.clone(), "not fixed"),
        ("propose_patch", victim, "+++ b/test_a.py"),
    ];
    let asked = json!(Vec::from_iter(calls.iter().map(|(name, given, _)| (name, given)))).to_string();
    let mut agent = project.command("node");
    let Ran { stdout, stderr, .. } =
        agent.args(["agent.mjs", env!("CARGO_BIN_EXE_flakesift"), &asked]).output().unwrap().into();
    let answers = Vec::from_iter(stdout.lines().map(|line| serde_json::from_str::<String>(line).unwrap()));
    assert_eq!(answers.len(), 1 + calls.len(), "{stdout}{stderr}");
    for ((name, _, words), answer) in calls.iter().zip(&answers[1..]) {
        assert!(answers[0].contains(name) && answer.contains(words), "{name}: {answer}");
    }
    assert_eq!(fs::read_to_string(project.path().join("test_a.py")).unwrap(), POLLUTED);
}
