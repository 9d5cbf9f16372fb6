//! The dashboard and the HTML report, in Chromium.

use std::{path::Path, process::Command};

use crate::{
    cluster::{
        access::{TOKEN_FLAGS, TOKENS, with_tokens},
        harness::{Cluster, Gate, gated, joined},
    },
    project::Project,
    python::{environment, succeed},
    runners::fixture::Fixture,
};

const SUITE: &str = "
import pytest
state = {}
@pytest.mark.parametrize('name', ['<script>', 'plain'])
def test_victim(name): assert not state, '</pre><script>alert(1)</script>'
def test_bystander(): pass
def test_polluter(): state['dirty'] = True
";
const CI_RUN: &str = "<testsuite><testcase name='&lt;script&gt;'>
<flakyFailure type='Oops' message='&lt;img src=x onerror=alert(1)&gt;'/></testcase></testsuite>";

#[test]
fn every_page_works_and_shows_users_text_as_text() {
    let (Some(tools), Some(python)) = (Fixture::needing(&["chromium", "node", "npm"]), environment("bare")) else {
        return;
    };
    let (tools, [submit, worker, read]) = (tools.with_node_modules(), TOKENS);
    let project = gated(with_tokens(Project::on(python))).file("test_a.py", SUITE).file("ci.xml", CI_RUN);
    let cluster = Cluster::start(project, &TOKEN_FLAGS);
    let report = cluster.project.beside("report.html");
    let browse = |part: &str| {
        let mut node = Command::new("node");
        node.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/browser/dashboard.mjs")).arg(part);
        node.env("CHROMIUM", which::which("chromium").unwrap()).env("SITE", format!("http://{}", cluster.http));
        node.env("SUBMIT_TOKEN", submit).env("READ_TOKEN", read).env("REPORT", &report);
        succeed(node.current_dir(tools.project.path()));
    };
    browse("empty");

    for commit in 0..8 {
        succeed(&mut cluster.command(&[
            "import",
            "ci.xml",
            "--token-file",
            "submit",
            "--commit",
            &format!("c{commit}"),
        ]));
    }
    let _worker = joined(cluster.worker_command("<b>one").env("FLAKESIFT_TOKEN", worker));
    let judged = cluster.submit(&["--token-file", "submit", "--html", report.to_str().unwrap()]).judged();
    assert_eq!(judged.status, 1, "{}", judged.text);

    let gate = Gate::of(&cluster);
    let mut second = cluster.submit(&["--token-file", "submit"]);
    let _held = gate.hold_in(2, &cluster);
    browse("full");
    assert_eq!(second.end().status, 130);
}
