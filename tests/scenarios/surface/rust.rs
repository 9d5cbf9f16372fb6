//! A program that uses every public Rust item of the first release. It has to compile as it stands.

use std::time::Duration;

use flakesift_client::{Answers, Client, Code, Connection, Error, Report, Tls, Update, Uploaded, v1};
use flakesift_core::{BayesianDetector, FlakinessScore, InvalidPrior, Prior, Status};
use futures::{TryStreamExt, stream::empty};

use crate::cluster::harness::{Cluster, block_on};

#[test]
fn the_detector_and_the_api_give_one_score() -> Result<(), InvalidPrior> {
    let prior = Prior::new(Prior::UNIFORM.alpha(), Prior::default().beta())?;
    let detector = BayesianDetector::new(0.1).with_prior(prior);
    let runs = [
        Status::Passed,
        Status::Skipped,
        Status::NotRun,
        Status::Failed,
        Status::Panicked,
        Status::TimedOut,
        Status::Crashed,
    ];
    let score = detector.calculate_flakiness_score("test", &runs);
    assert!(detector.is_flaky(&score) && runs[3].is_failure() && prior.passes_needed(0.95) == 71);
    let FlakinessScore {
        test_name: id,
        probability_flaky,
        variance,
        lower,
        upper,
        confidence,
        consecutive_failures,
        failures,
        passes,
        ..
    } = score;

    let mut request = v1::ScoreRequest::default();
    let outcomes = [v1::Status::Passed, v1::Status::Failed, v1::Status::Failed, v1::Status::Failed, v1::Status::Failed];
    request.tests.push(v1::TestOutcomes { id, outcomes: outcomes.map(Into::into).into() });
    let cluster = Cluster::bare(&[]);
    let scored = block_on(async { cluster.client().score(request).await }).unwrap().remove(0);
    assert_eq!((scored.passed, scored.failed), (passes, failures));
    let expected =
        v1::Score { failure_rate: probability_flaky, variance, lower, upper, confidence, consecutive_failures };
    assert_eq!(scored.score, Some(expected));
    Ok(())
}

#[test]
fn a_client_says_what_is_wrong_with_its_address() {
    let outcome = block_on(every_call("ftp://127.0.0.1"));
    let cause = match outcome.unwrap_err() {
        Error::Setting(cause) => cause,
        Error::Snapshot(other)
        | Error::Unreachable { address: _, cause: other }
        | Error::Refused { code: Code::NotFound, message: other } => panic!("{other}"),
        other => panic!("{other}"),
    };
    assert!(cause.contains("http://host:7433"), "{cause}");
}

async fn all<T>(answers: impl Answers<T>) -> Result<Vec<T>, Error> {
    answers.try_collect().await
}

async fn every_call(address: &str) -> Result<(), Error> {
    let mut tls = Tls::default();
    (tls.authority, tls.identity) = (None::<Vec<u8>>, None::<(Vec<u8>, Vec<u8>)>);
    let connection = Connection::to(address, Some("token"), tls)?;
    let _: &str = connection.address();
    let client = Client::new(connection).with_patience(Duration::ZERO).clone();

    let _: v1::GetLimitsResponse = client.limits().await?;
    let _: Vec<v1::Worker> = client.workers().await?;
    let (): () = client.drain("worker", true).await?;

    let Uploaded { snapshot, files, files_sent, bytes_sent, .. } = client.upload(".".as_ref()).await?;
    let _: (v1::Digest, [u64; 3]) = (snapshot, [files, files_sent, bytes_sent]);
    let _: Uploaded = client.upload_checkout(".".as_ref()).await?;
    let _: v1::Job = client.submit(v1::JobSpec::default(), Some(String::new())).await?;
    let _: v1::Job = client.resume(v1::ResumeJobRequest::default()).await?;
    let _: [v1::Job; 2] = [client.cancel("1").await?, client.job("1").await?];
    let _: Vec<v1::Job> = client.jobs(10).await?;
    let hear = |update: Update| match update {
        Update::News(job, findings) => drop::<(&v1::Job, Vec<v1::Finding>)>((job, findings)),
        Update::Disconnected(error) => drop::<Error>(error),
        _ => {}
    };
    let _: v1::Job = client.watch("1", hear).await?;
    let _: v1::Summary = client.summary("1").await?;
    let Report { job, summary, tests, .. } = client.report("1").await?;
    let _: (Option<v1::Job>, v1::Summary, Vec<v1::TestResult>) = (job, summary, tests);
    let _: v1::Overview = client.overview("1").await?;
    let _: Vec<v1::TestFeatures> = client.features("1").await?;
    let _: (Vec<u8>, String) = (client.trace("1", "file").await?, client.replay("1", "file").await?);
    let _: Report = client.classify(empty::<v1::ClassifyRequest>()).await?;

    let _: v1::ImportResponse = client.import(empty::<v1::ImportRequest>()).await?;
    let _: v1::TriageResponse = client.triage(empty::<v1::TriageRequest>()).await?;
    let _: v1::ImportPageSnapshotsResponse = client.import_page_snapshots(Default::default()).await?;
    let _: v1::BisectResponse = client.bisect(Default::default()).await?;
    let _: Vec<v1::Project> = client.projects().await?;
    let _: v1::Project = client.update_project(Default::default()).await?;
    all::<v1::GetHistoryResponse>(client.get_history(Default::default()).await?).await?;
    all::<v1::ListUnstableTestsResponse>(client.list_unstable_tests(Default::default()).await?).await?;
    all::<v1::CompareCommitsResponse>(client.compare_commits(Default::default()).await?).await?;
    all::<v1::ExportResultsResponse>(client.export_results(Default::default()).await?).await?;
    all::<v1::SampleHistoriesResponse>(client.sample_histories(Default::default()).await?).await?;
    all::<v1::ListFlakyTestsResponse>(client.list_flaky_tests(Default::default()).await?).await.map(drop)
}
