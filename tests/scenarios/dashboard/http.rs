//! Who may do what over HTTP, the JSON, and `flakesift ui`.

use std::{net::SocketAddr, os::unix::net::UnixListener};

use nix::sys::signal::Signal;
use serde_json::json;

use super::request;
use crate::{
    cluster::{
        access::{TOKEN_FLAGS, TOKENS, with_tokens},
        harness::{Cluster, Process, assert_refused, gated},
    },
    history::{bare, each, report},
    project,
    project::POLLUTED,
};

fn import(cluster: &Cluster, commit: &str, cases: &[(&str, Option<&str>)], flags: &[&str]) {
    std::fs::write(cluster.project.path().join("ci.xml"), report("", cases)).unwrap();
    assert_eq!(cluster.ask(&[&["import", "ci.xml", "--commit", commit], flags].concat()).status, 0);
}

#[test]
fn each_role_gets_only_its_part_of_the_dashboard() {
    let cluster = Cluster::start(with_tokens(bare()), &TOKEN_FLAGS);
    import(&cluster, "c1", &[("pay", None)], &["--token-file", "submit"]);
    cluster.ask(&["submit", "--detach", "--token-file", "submit"]);
    let [submit, worker, read] = TOKENS;
    let sign_in =
        |token: &str, next: &str| request(cluster.http, "POST /sign-in", &[], &format!("token={token}&next={next}"));
    let bearer = |token| format!("Authorization: Bearer {token}");
    let status = |line: &str, header: &str| request(cluster.http, line, &[header], "").status;

    let reading = ["/tests", "/test?id=C.pay", "/jobs", "/jobs/1", "/jobs/1/report.csv", "/workers", "/settings"];
    let (reader, submitter) = (sign_in(read, "/jobs").cookie(), sign_in(submit, "/jobs").cookie());
    for prefix in ["", "/api/v1"] {
        for line in reading.map(|path| format!("GET {prefix}{path}")) {
            let headers = ["Cookie: a=b", &bearer("wrong-0123456789abcdef"), &bearer(worker), &bearer(read), &reader];
            assert_eq!(headers.map(|header| status(&line, header)), [401, 401, 403, 200, 200], "{line}");
        }
        for line in ["/jobs/1/cancel", "/settings"].map(|path| format!("POST {prefix}{path}")) {
            assert_eq!(["Cookie: a=b", &bearer(read), &reader].map(|header| status(&line, header)), [401, 403, 403]);
            for foreign in ["Sec-Fetch-Site: same-site", "Origin: http://other.invalid", "Origin: null"] {
                assert_eq!(request(cluster.http, &line, &[&submitter, "Host: localhost", foreign], "").status, 403);
            }
        }
    }
    assert_eq!(request(cluster.http, "GET /api/v1/jobs/1", &[&reader], "").json(200)["job"]["state"], "running");
    let own = [&submitter, "Host: localhost", "Origin: http://localhost"];
    assert_eq!(request(cluster.http, "POST /api/v1/jobs/1/cancel", &own, "").json(200)["job"]["state"], "interrupted");

    assert_eq!(status("GET /metrics", &submitter), 401, "a cookie is for the dashboard alone");
    assert_eq!((sign_in(worker, "/").status, status(&format!("GET /sign-in?token={read}"), "A: b")), (401, 200));
    assert!(sign_in(read, "/").header("set-cookie").contains("HttpOnly; SameSite=Lax"));
    for (next, target) in
        [("/jobs", "/jobs"), ("//other.invalid", "/"), ("/%5Cother.invalid", "/"), ("/%09/a", "/"), ("http:a", "/")]
    {
        assert_eq!(sign_in(read, next).header("location"), target);
    }
    assert_eq!((status("POST /sign-out", &reader), status("GET /jobs", &reader)), (303, 401));
}

#[test]
fn a_form_keeps_its_edits_through_an_expired_sign_in() {
    let mut cluster = Cluster::start(with_tokens(bare()), &TOKEN_FLAGS);
    import(&cluster, "c1", &[("pay", None)], &["--token-file", "submit"]);
    let sign_in = |site, next: &str| request(site, "POST /sign-in", &[], &format!("token={}&next={next}", TOKENS[0]));
    let expired = sign_in(cluster.http, "/").cookie();
    cluster.restart(Signal::SIGTERM);
    // A cookie is named for its port, which a restart here changes.
    let expired = format!("Cookie: flakesift-{}={}", cluster.http.port(), expired.rsplit('=').next().unwrap());
    let refused = request(cluster.http, "POST /settings", &[&expired], "stability_window=9");
    let next = refused.body.split_once("name=\"next\" value=\"").unwrap().1.split('"').next().unwrap();
    let signed_in = sign_in(cluster.http, next);
    let get = |path: &str| request(cluster.http, &format!("GET {path}"), &[&signed_in.cookie()], "");
    let form = get(signed_in.header("location")).body;
    assert!(refused.status == 401 && form.contains("value=\"9\"") && form.contains("not saved yet"), "{form}");
    assert_eq!(get("/api/v1/settings").json(200)["projects"][0]["stability_window"], 5);
}

#[test]
fn the_list_drops_a_branch_that_the_project_lacks_keeps_its_order_and_counts_what_it_leaves_out() {
    let (cluster, names) = (Cluster::bare(&[]), Vec::from_iter((0..25).map(|test| format!("sum{test}"))));
    let cases = names.iter().map(|name| (&**name, None)).chain([("pay", Some("no")), ("pay", None)]);
    import(&cluster, "c1", &Vec::from_iter(cases), &["--branch", "main"]);
    let page = request(cluster.http, "GET /tests?branch=other&reverse=true&q=c.", &[], "").body;
    for words in ["It failed 1 of 2 runs", "has no results on", r#"name="reverse" value="true""#, "first 20 of 25"] {
        assert!(page.contains(words), "{words}: {page}");
    }
}

#[test]
fn the_json_has_what_the_pages_have_and_bad_requests_are_explained() {
    let cluster = Cluster::bare(&[]);
    let ask = |line: &str, body: &str| request(cluster.http, line, &[], body);
    import(&cluster, "c1", &[("pay", None), ("sum", None)], &[]);
    import(&cluster, "c1", &[("pay", Some("no answer"))], &[]);
    let ranking = ask("GET /api/v1/tests", "").json(200);
    assert_eq!(
        (&ranking["schema"], &ranking["all_tests"], &ranking["states"]),
        (&json!(1), &json!(2), &json!({"flaky": 1}))
    );
    import(&cluster, "c2", &[("pay", None), ("sum", Some("wrong"))], &[]);
    assert_eq!(each(&ask("GET /api/v1/tests?sort=name", "").json(200)["groups"], "/tests/0/id"), ["C.pay", "C.sum"]);
    ask("POST /api/v1/settings", r#"{"stability_threshold": 0.4}"#).json(200);
    let found = ask("GET /api/v1/tests?q=c.&state=&page=9", "").json(200);
    assert_eq!((&found["total"], &found["others"]), (&json!(1), &json!(["C.sum"])));
    let test = ask("GET /api/v1/test?id=C.pay", "").json(200);
    assert_eq!(
        (&test["standing"]["state"], &test["history"]["signatures"][0]["pattern"]),
        (&json!("flaky"), &json!("no answer"))
    );

    for (name, answer) in [("tests", ranking), ("test", test), ("settings", ask("GET /api/v1/settings", "").json(200))]
    {
        crate::surface::assert_shape(&format!("dashboard-{name}"), &answer);
    }

    let matrix = "\u{feff}test;run;mode;outcome\r\na;1;original;passed\r\na;2;original;failed\r\n";
    let piped =
        cluster.project.shell(&format!("printf '{matrix}' | {} classify - --json -", env!("CARGO_BIN_EXE_flakesift")));
    assert_eq!(ask("POST /api/v1/classify", matrix).body, piped.stdout);

    for (line, body, status, words) in [
        ("GET /api/v1/tests?sort=size", "", 400, "expected one of `harm`"),
        ("GET /api/v1/tests?project=other", "", 404, "has no history"),
        ("GET /api/v1/test?id=C.gone", "", 404, "no test \"C.gone\""),
        ("GET /api/v1/jobs/x", "", 404, "number"),
        ("GET /api/v1/nothing", "", 404, "nothing at this address"),
        ("POST /api/v1/settings", "stability_window=99", 400, "from 1 to 20"),
        ("POST /api/v1/settings", r#"{"window": 3}"#, 400, "unknown field"),
        ("POST /api/v1/settings", "project=typo&stability_window=3", 404, "has no history"),
        ("POST /api/v1/classify?confidence=7", "", 400, "confidence"),
        ("POST /api/v1/classify", "test,run,mode,outcome\na,1,original,maybe", 400, "line 2"),
    ] {
        let error = ask(line, body).json(status)["error"].as_str().unwrap().to_owned();
        assert!(error.contains(words), "{line}: {error}");
    }
    let status_at = |host: &str| request(cluster.http, "GET /tests", &[&format!("Host: {host}")], "").status;
    assert_eq!(
        ["localhost:80", "[::1]:80", "rebound.invalid", "localhost.invalid"].map(status_at),
        [200, 200, 403, 403]
    );
}

#[test]
fn the_local_dashboard_needs_its_link_and_cancels_the_job_of_another_process() {
    let project = gated(project!("bare")).file("test_a.py", POLLUTED);
    assert_refused(&project.ask(&["ui"]), "there is no store");
    let gate = UnixListener::bind(project.beside("gate")).unwrap();
    let mut run = Process::start(project.run_command(&[]).env("GATE", project.beside("gate")).env("WORKER", "local"));
    let _held = gate.accept().unwrap();

    let mut ui = Process::start(&mut project.flakesift(&["ui", "--http", "127.0.0.1:0"]));
    let link = ui.says("http://");
    let (site, path) = link.split_once("http://").unwrap().1.split_once('/').unwrap();
    let site: SocketAddr = site.parse().unwrap();
    assert_eq!(request(site, "GET /jobs/1", &[], "").status, 401);
    let cookie = request(site, &format!("GET /{path}"), &[], "").cookie();
    let job = request(site, "GET /api/v1/jobs/1", &[&cookie], "").json(200);
    assert_eq!((&job["job"]["state"], &job["job"]["progress"]["tests"]), (&json!("running"), &json!(3)));

    assert_eq!(request(site, "POST /jobs/1/cancel", &[&cookie], "").header("location"), "/jobs/1");
    assert_eq!(run.end().status, 130);
    assert!(request(site, "GET /jobs/1", &[&cookie], "").body.contains(">interrupted<"));
    ui.signal(Signal::SIGINT);
    assert_eq!(ui.end().status, 0);
}

#[test]
fn a_sensitive_test_is_shown_with_its_condition_and_is_not_ranked_as_flaky() {
    let cluster = Cluster::bare(&[]);
    let _worker = cluster.worker("one");
    let script = r#"[ "$TZ" != Pacific/Chatham ] || { echo '<b>too far east'; false; }"#;
    let ran = cluster.ask(&["submit", "--provoke", "--confidence", "0.6", "--test-command", script]);
    assert_eq!(ran.status, 0, "{}", ran.stderr);
    let get = |path: &str| request(cluster.http, &format!("GET {path}"), &[], "");

    let (job, test) = (get("/jobs/1").body, get("/test?id=(whole+suite)").body);
    assert!([&job, &test].iter().all(|page| page.contains(">sensitive<") && page.contains("time zone")));
    let (_, card) = test.split_once("When provoked").unwrap();
    assert_eq!(card.matches("&lt;b&gt;too far east").count(), 1, "{card}");
    let finding = &get("/api/v1/test?id=(whole+suite)").json(200)["finding"];
    assert_eq!((&finding["verdict"], &finding["cause"]), (&json!("non-flaky"), &json!("timezone")));
    assert_eq!(get("/api/v1/tests").json(200)["total"], 0);
    for (name, path) in [("jobs", "jobs"), ("job", "jobs/1"), ("workers", "workers")] {
        let mut answer = get(&format!("/api/v1/{path}")).json(200);
        // These are as in a report, and vary with the run.
        ["/summary", "/overview/rows/0/test"]
            .iter()
            .for_each(|part| drop(answer.pointer_mut(part).map(serde_json::Value::take)));
        crate::surface::assert_shape(&format!("dashboard-{name}"), &answer);
    }
}
