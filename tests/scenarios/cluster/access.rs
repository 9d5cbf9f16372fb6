//! Tokens, TLS and limits.

use std::{fs, process::Command};

use flakesift_client::{Client, Connection, Error, v1};
use flakesift_proto::MAX_MESSAGE_BYTES;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use tonic::Code;

use super::{
    harness::{Cluster, assert_refused, block_on, coordinator_command, joined},
    puppet::Puppet,
};
use crate::project::{Project, Ran};

pub const TOKENS: [&str; 3] = ["submit-0123456789abcdef", "worker-0123456789abcdef", "reader-0123456789abcdef"];
pub const TOKEN_FLAGS: [&str; 6] =
    ["--submit-token-file", "submit", "--worker-token-file", "worker", "--read-token-file", "read"];

pub fn with_tokens(project: Project) -> Project {
    let [submit, worker, read] = TOKENS;
    let as_windows_saves = format!("\u{feff}{submit}\r\n\r\nsubmit-being-replaced\r\n");
    project.file("submit", as_windows_saves).file("worker", worker).file("read", format!("{read}\n"))
}

fn output(command: &mut Command) -> Ran {
    command.output().unwrap().into()
}

#[test]
fn each_token_allows_only_its_role_and_none_is_logged() {
    let project = with_tokens(Project::on("python3".into()));
    let mut command = coordinator_command(&project, &TOKEN_FLAGS);
    command.env("FLAKESIFT_LOG", "trace");
    let cluster = Cluster::started_by(project, command);
    let [submit, worker, read] = TOKENS;
    let with = |token: &str, arguments: &[&str]| {
        let ran = output(cluster.command(arguments).env("FLAKESIFT_TOKEN", token).env("FLAKESIFT_LOG", "trace"));
        assert!(token.is_empty() || !ran.stderr.contains(token), "{}", ran.stderr);
        ran
    };
    assert_eq!(cluster.ask(&["submit", "--detach", "--token-file", "submit"]).stdout, "1\n");
    for token in [submit, "submit-being-replaced", read] {
        assert!(with(token, &["jobs"]).stdout.contains("running"));
    }
    for command in [&["jobs"][..], &["submit"], &["worker"]] {
        assert_refused(&with("", command), "the coordinator needs its");
        assert_refused(&with("wrong-0123456789abcdef", command), "does not know this token");
    }
    for command in [&["submit"][..], &["cancel", "1"], &["drain", "a"]] {
        assert_refused(&with(read, command), "needs the coordinator's submit token, and the read token was given");
    }
    assert_refused(&with(worker, &["report", "1"]), "and the worker token was given");
    assert_refused(&with(submit, &["worker"]), "needs the coordinator's worker token");
    assert!(with(read, &["jobs"]).stdout.contains("running"), "a refused call changes nothing");
    joined(cluster.worker_command("a").env("FLAKESIFT_TOKEN", worker));

    let status = |path, token| cluster.get(path, token).split(' ').nth(1).unwrap().to_owned();
    assert_eq!(
        [status("/healthz", ""), status("/metrics", ""), status("/metrics", worker), status("/metrics", read)],
        ["200", "401", "403", "200"]
    );
    assert!(!cluster.coordinator.log().contains("0123456789abcdef"));
}

#[test]
fn a_coordinator_does_not_start_open_to_the_network_or_with_weak_tokens() {
    let project = with_tokens(Project::on("python3".into())).file("short", "secret");
    let start = |flags: &[&str]| project.ask(&[&["coordinator", "--store", "store"], flags].concat());
    assert_refused(&start(&["--listen", "0.0.0.0:0"]), "or --insecure");
    assert_refused(&start(&["--listen", "127.0.0.1:0", "--http", "0.0.0.0:0"]), "or --insecure");
    assert_refused(&start(&["--submit-token-file", "short", "--worker-token-file", "worker"]), "at least 16");
    assert_refused(&start(&["--submit-token-file", "worker", "--worker-token-file", "worker"]), "two roles");
    assert!(!project.path().join("store").exists());
}

/// Writes `NAME-ca.pem`, and `NAME.pem` and `NAME.key` for a certificate that it signed.
pub fn with_certificates(project: Project, name: &str) -> Project {
    let mut authority = CertificateParams::new([]).unwrap();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(rcgen::DnType::CommonName, name);
    let (authority, key) =
        (CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap(), KeyPair::generate().unwrap());
    let certificate = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap().signed_by(&key, &authority).unwrap();
    project
        .file(&format!("{name}-ca.pem"), authority.pem())
        .file(&format!("{name}.pem"), certificate.pem())
        .file(&format!("{name}.key"), key.serialize_pem())
}

#[test]
fn tls_and_mutual_tls_admit_only_the_right_certificates() {
    let server = ["--tls-cert", "server.pem", "--tls-key", "server.key"];
    for mutual in [&[][..], &["--tls-client-ca", "client-ca.pem"]] {
        let project =
            ["server", "client", "stranger"].into_iter().fold(Project::on("python3".into()), with_certificates);
        let cluster = Cluster::start(project, &[&server[..], mutual].concat());
        let url = format!("https://{}", cluster.grpc);
        let ask = |command: &str, flags: &str| {
            cluster
                .project
                .ask(&format!("{command} --coordinator {url} {flags}").split_whitespace().collect::<Vec<_>>())
        };
        let known = "--tls-ca server-ca.pem --tls-cert client.pem --tls-key client.key";
        assert_eq!(ask("submit --detach", known).stdout, "1\n");
        assert_refused(&ask("jobs", "--tls-ca stranger-ca.pem"), "certificate");
        assert_refused(&cluster.ask(&["jobs"]), "whether it uses TLS");
        for unknown in
            ["--tls-ca server-ca.pem", "--tls-ca server-ca.pem --tls-cert stranger.pem --tls-key stranger.key"]
        {
            assert_eq!(ask("jobs", unknown).status, if mutual.is_empty() { 0 } else { 2 });
        }
        joined(cluster.project.flakesift(&["worker", "--coordinator", &url]).args(known.split(' ')));
    }
}

#[test]
fn what_is_over_a_limit_is_refused_by_its_name() {
    let cluster =
        Cluster::bare(&["--max-snapshot-size", "1 MiB", "--max-tests", "5", "--max-jobs", "1", "--lease", "10m"]);
    let mut first = cluster.submit(&[]);
    first.says("waits for a worker");
    assert_refused(&cluster.submit(&[]).end(), "raise --max-jobs");
    block_on(async {
        let client = cluster.client();
        Puppet::join(&client, 6).await.finish(&client, "1").await;
        let selection = v1::Selection { order: vec!["x".repeat(MAX_MESSAGE_BYTES)], ..Default::default() };
        let refusal =
            client.submit(v1::JobSpec { selection: Some(selection), ..Default::default() }, None).await.unwrap_err();
        assert!(matches!(refusal, Error::Refused { code: Code::OutOfRange, .. }), "{refusal}");
    });
    assert_refused(&first.end(), "the suite has 6 tests, and the coordinator's limit is 5");

    fs::File::create(cluster.project.path().join("huge")).unwrap().set_len(1 << 40).unwrap();
    assert_refused(&cluster.submit(&[]).end(), "larger than the coordinator's limit of 1.0 MiB");
}

#[test]
fn a_connection_over_the_limit_is_told_so() {
    let cluster = Cluster::bare(&["--max-connections", "2"]);
    block_on(async {
        let clients =
            [(); 3].map(|()| Client::new(Connection::to(&cluster.grpc.to_string(), None, Default::default()).unwrap()));
        for client in &clients[..2] {
            client.limits().await.unwrap();
        }
        assert!(clients[2].limits().await.unwrap_err().to_string().contains("limit of 2 connections"));
        assert_eq!(clients[0].limits().await.unwrap().connections, 2);
    });
}
