//! The public API, from Rust, Python and grpcurl.

use std::process::Command;

use flakesift_client::{
    Error,
    v1::{self, Mode, Status, job_service_client::JobServiceClient},
};
use tonic::Code;

use super::{
    harness::{Cluster, block_on},
    puppet::Puppet,
};
use crate::{
    project::Judged,
    python::{environment, missing, succeed},
};

const TESTS: [&str; 4] = ["victim", "polluter", "flake", "skipped"];

/// The tests of a run in their order, each with its status.
fn run(number: u32) -> (Mode, Vec<(u32, Status)>) {
    let (mode, is_polluted) =
        if number < 60 { (Mode::Original, false) } else { (Mode::Shuffled, number.is_multiple_of(2)) };
    let failed_if = |fails| if fails { Status::Failed } else { Status::Passed };
    let mut outcomes = vec![
        (0, failed_if(is_polluted)),
        (1, Status::Passed),
        (2, failed_if(number.is_multiple_of(7))),
        (3, Status::Skipped),
    ];
    if is_polluted {
        outcomes.swap(0, 1);
    }
    (mode, outcomes)
}

#[test]
fn classify_gives_what_the_command_does_from_rows_and_from_runs() {
    let cluster = Cluster::bare(&[]);
    let (mut csv, mut rows) = ("test,run,mode,outcome,position,message\n".to_owned(), Vec::new());
    let mut runs = vec![v1::ClassifyRequest { tests: TESTS.map(Into::into).into(), ..Default::default() }];
    for (number, (mode, outcomes)) in (0..160).map(|number| (number.to_string(), run(number))) {
        for (position, &(test, status)) in (0..).zip(&outcomes) {
            let (test, run) = (TESTS[test as usize].to_owned(), number.clone());
            csv += &format!("{test},{run},{mode:?},{status:?},{position},why\n");
            let outcome = v1::Outcome {
                test,
                run,
                mode: mode.into(),
                status: status.into(),
                position: Some(position),
                message: "why".into(),
            };
            rows.push(v1::ClassifyRequest { outcomes: vec![outcome], ..Default::default() });
        }
        let exception = |&(test, status): &(u32, Status)| {
            (status != Status::Passed).then(|| v1::ObservedException {
                test,
                status: status.into(),
                message: "why".into(),
            })
        };
        let (tests, exceptions) =
            (outcomes.iter().map(|(test, _)| *test).collect(), outcomes.iter().filter_map(exception).collect());
        runs.push(v1::ClassifyRequest {
            runs: vec![v1::ObservedRun { name: number, mode: mode.into(), tests, exceptions }],
            ..Default::default()
        });
    }
    std::fs::write(cluster.project.path().join("matrix.csv"), csv).unwrap();
    let expected = Judged::from(cluster.project.ask(&["classify", "matrix.csv", "--json", "-"])).report;
    assert_eq!(expected.tests[0].suspects, ["polluter"]);
    block_on(async {
        let client = cluster.client();
        let unnamed = runs[1..].to_vec();
        for matrix in [rows, runs] {
            let answer = client.classify(tokio_stream::iter(matrix)).await.unwrap();
            let mut report = answer.summary.into_report(expected.job.clone(), expected.state).unwrap();
            report.tests = answer.tests.into_iter().map(|test| test.try_into().unwrap()).collect();
            assert_eq!(report, expected);
        }
        let modeless = v1::ClassifyRequest {
            outcomes: vec![v1::Outcome { test: "a".into(), ..Default::default() }],
            ..Default::default()
        };
        for (matrix, words) in
            [(vec![], "no outcomes"), (unnamed, "was not sent"), (vec![modeless], "the mode is missing")]
        {
            let refusal = client.classify(tokio_stream::iter(matrix)).await.unwrap_err();
            assert!(
                matches!(&refusal, Error::Refused { code: Code::InvalidArgument, message } if message.contains(words)),
                "{refusal}"
            );
        }
    });
}

#[test]
fn jobs_and_results_come_in_pages() {
    let cluster = Cluster::bare(&["--lease", "10m"]);
    block_on(async {
        let (client, project) = (cluster.client(), cluster.project.path());
        let mut stub = JobServiceClient::new(client.connection().channel());
        let mut spec = v1::JobSpec {
            execution: Some(Default::default()),
            policy: Some(v1::Policy { confidence: Some(0.1), ..Default::default() }),
            ..Default::default()
        };
        assert!(client.submit(spec.clone(), None).await.unwrap_err().to_string().contains("no snapshot"));
        spec.execution.as_mut().unwrap().snapshot = Some(v1::Digest { sha256: "0".repeat(64), size: 1 });
        assert!(matches!(
            client.submit(spec.clone(), None).await,
            Err(Error::Refused { code: Code::FailedPrecondition, .. })
        ));

        // As a task of its own, which a client's futures must allow.
        let own = client.clone();
        let submit = async move {
            spec.execution.as_mut().unwrap().snapshot = Some(own.upload(&project).await?.snapshot);
            own.submit(spec.clone(), None).await?;
            spec.require.insert("gpu".into(), String::new());
            own.submit(spec.clone(), None).await.and(own.submit(spec, None).await).and(own.report("3").await)
        };
        tokio::spawn(submit).await.unwrap().unwrap();
        Puppet::join(&client, 5).await.finish(&client, "1").await;

        let first =
            stub.list_jobs(v1::ListJobsRequest { page_size: 2, page_token: String::new() }).await.unwrap().into_inner();
        let second = stub
            .list_jobs(v1::ListJobsRequest { page_size: 2, page_token: first.next_page_token })
            .await
            .unwrap()
            .into_inner();
        let ids: Vec<_> = first.jobs.iter().chain(&second.jobs).map(|job| job.id.as_str()).collect();
        assert_eq!((ids, &*second.next_page_token), (vec!["3", "2", "1"], ""));

        let mut page = async |token: &str, verdict: v1::Verdict| {
            let request = v1::ListResultsRequest {
                job: "1".into(),
                page_size: 3,
                page_token: token.into(),
                verdicts: vec![verdict.into()],
            };
            let page = stub.list_results(request).await.map_err(|status| status.code())?.into_inner();
            Ok((page.results.into_iter().map(|result| result.id).collect::<String>(), page.next_page_token))
        };
        let (ids, token) = page("", v1::Verdict::NonFlaky).await.unwrap();
        assert_eq!((&*ids, page(&token, v1::Verdict::NonFlaky).await), ("t0t1t2", Ok(("t3t4".into(), String::new()))));
        assert_eq!(page("", v1::Verdict::Od).await, Ok((String::new(), token)));
        assert_eq!(page("next", v1::Verdict::Od).await, Err(Code::InvalidArgument));
        assert!(matches!(
            client.replay("1", "1-/../../format").await,
            Err(Error::Refused { code: Code::NotFound, .. })
        ));
    });
}

#[test]
fn a_repeated_submit_gives_the_same_job_after_its_projects_settings_changed() {
    let cluster = Cluster::bare(&[]);
    block_on(async {
        let client = cluster.client();
        let mut spec = v1::JobSpec::default();
        spec.execution.get_or_insert_default().snapshot =
            Some(client.upload(&cluster.project.path()).await.unwrap().snapshot);
        spec.provenance.get_or_insert_default().project = "shop".into();
        for key in ["first", "second"] {
            let job = client.submit(spec.clone(), Some(key.into())).await.unwrap();
            let auto_heal = Some(key == "second");
            client
                .update_project(v1::UpdateProjectRequest { project: "shop".into(), auto_heal, ..Default::default() })
                .await
                .unwrap();
            assert_eq!(client.submit(spec.clone(), Some(key.into())).await.unwrap().id, job.id);
        }
        spec.policy.get_or_insert_default().heal = Some(true);
        let refusal = client.submit(spec, Some("second".into())).await;
        assert!(matches!(refusal, Err(Error::Refused { code: Code::AlreadyExists, .. })));
    });
}

#[test]
fn the_python_example_works_with_stock_grpcio() {
    let Some(python) = environment("grpc") else { return };
    let cluster = Cluster::bare(&[]);
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/example/api/classify.py");
    let printed =
        succeed(Command::new(python).args(["-B", example, &cluster.grpc.to_string()]).env("no_proxy", "127.0.0.1"));
    assert_eq!(
        printed,
        "test_total VERDICT_OD ['test_currency']\ntest_currency VERDICT_NON_FLAKY []\ntest_login fails 25% of the time (6% to 52%)"
    );
}

#[test]
fn grpcurl_needs_no_proto_files() {
    let Ok(grpcurl) = which::which("grpcurl") else { return missing("grpcurl").unwrap_or_default() };
    let cluster = Cluster::bare(&[]);
    let call = |flags: &[&str], words: &[&str]| {
        succeed(Command::new(&grpcurl).arg("-plaintext").args(flags).arg(cluster.grpc.to_string()).args(words))
    };
    assert!(call(&[], &["list"]).contains("flakesift.v1.JobService"));
    assert!(call(&[], &["describe", "flakesift.v1.JobService.SubmitJob"]).contains("SubmitJobRequest"));
    assert!(call(&[], &["grpc.health.v1.Health/Check"]).contains("\"SERVING\""));
    let history = r#"{"tests": [{"id": "a", "outcomes": ["STATUS_PASSED", "STATUS_SKIPPED", "STATUS_FAILED"]}]}"#;
    assert!(call(&["-d", history], &["flakesift.v1.AnalysisService/Score"]).contains("\"failureRate\": 0.5"));
}
