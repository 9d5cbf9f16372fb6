//! Whole jobs, each on a new coordinator.

use std::{
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, bail, ensure};
use flakesift_core::{outcome::Mode, policy::Policy, report::with_commas};
use flakesift_proto::v1::{Cost, Execution, JobSpec, Verdict};
use tokio::task::JoinSet;

use crate::{
    coordinator::Coordinator,
    workers::{Suite, locked, work},
};

const WORKERS: usize = 200;
const LONGEST_JOB: Duration = Duration::from_secs(600);
/// Runs for each slot, in a measurement of how busy they are.
const RUNS_PER_SLOT: usize = 20;

struct Measured {
    seconds: f64,
    runs: u64,
    outcomes: u64,
    peak_bytes: u64,
    store_bytes: u64,
    suite: Arc<Suite>,
}

/// From submitting the job until its report is stored.
async fn measure(flakesift: &Path, workers: usize, tests: u32, run_time: Duration, policy: Policy) -> Result<Measured> {
    let coordinator = Coordinator::start(flakesift).await?;
    let (client, snapshot) = coordinator.client().await?;
    let (suite, mut pool) = (Arc::new(Suite { tests, run_time, runs: Default::default() }), JoinSet::new());
    for _ in 0..workers {
        pool.spawn(work(coordinator.connect()?, suite.clone()));
    }
    let execution = Execution { snapshot: Some(snapshot), ..Execution::default() };
    let spec = JobSpec { seed: 1, execution: Some(execution), policy: Some((&policy).into()), ..JobSpec::default() };
    let job = async {
        while client.workers().await?.len() < workers {}
        let (began, job) = (Instant::now(), client.submit(spec, None).await?);
        client.watch(&job.id, |_| {}).await?;
        anyhow::Ok((began.elapsed().as_secs_f64(), client.report(&job.id).await?))
    };
    let (seconds, report) = tokio::select! {
        ended = tokio::time::timeout(LONGEST_JOB, job) => ended??,
        Some(failed) = pool.join_next() => bail!("a worker failed: {failed:?}"),
    };
    let healthy = report.tests.iter().filter(|test| test.verdict() == Verdict::NonFlaky).count();
    ensure!(healthy == tests as usize, "only {healthy} of {tests} tests were settled: {:?}", report.summary.errors);
    let Cost { runs, test_executions: outcomes, .. } = report.summary.cost.unwrap_or_default();
    Ok(Measured {
        seconds,
        runs,
        outcomes,
        peak_bytes: coordinator.peak_bytes()?,
        store_bytes: coordinator.store_bytes(),
        suite,
    })
}

pub async fn throughput(flakesift: &Path) -> Result<()> {
    println!(
        "| Job, on {WORKERS} workers | Runs | Outcomes | Time | Runs a second | Outcomes a second | Peak memory | Stored, for an outcome |"
    );
    println!("|---|---|---|---|---|---|---|---|");
    let with = |modes: &[Mode], shard_time| Policy { modes: modes.to_vec(), shard_time, ..Policy::default() };
    let (rounds, minute) = (&Mode::SCORED[..2], Some(Duration::from_secs(60)));
    let kinds = [
        ("rounds only", with(rounds, None)),
        ("rounds in shards of a minute", with(rounds, minute)),
        ("rounds, and each test alone", with(&Mode::SCORED, None)),
    ];
    for (name, policy) in kinds {
        let mut sizes = Vec::new();
        for tests in [10_000, 100_000] {
            let job = measure(flakesift, WORKERS, tests, Duration::ZERO, policy.clone()).await?;
            let [runs, outcomes] = [job.runs, job.outcomes].map(with_commas);
            let [run_rate, outcome_rate] =
                [job.runs, job.outcomes].map(|count| with_commas((count as f64 / job.seconds) as u64));
            println!(
                "| {} tests, {name} | {runs} | {outcomes} | {:.1} s | {run_rate} | {outcome_rate} | {} MiB | {:.2} bytes |",
                with_commas(tests.into()),
                job.seconds,
                job.peak_bytes >> 20,
                job.store_bytes as f64 / job.outcomes as f64
            );
            sizes.push((job.seconds, job.peak_bytes as f64));
        }
        println!(
            "| Ten times the tests | | | {:.1} times | | | {:.1} times | |",
            sizes[1].0 / sizes[0].0,
            sizes[1].1 / sizes[0].1
        );
    }
    Ok(())
}

pub async fn busy_slots(flakesift: &Path) -> Result<()> {
    println!("| Workers | Runs | Busy while runs wait | Busy over the whole job |\n|---|---|---|---|");
    for workers in [1, 10, 50, WORKERS] {
        // Half of the runs are rounds, of which a confidence takes about 3.7 / (1 - confidence).
        let half = workers * RUNS_PER_SLOT / 2;
        let policy = Policy { confidence: 1.0 - 3.7 / half as f64, modes: Mode::SCORED.to_vec(), ..Policy::default() };
        let job = measure(flakesift, workers, half as u32, Duration::from_secs(1), policy).await?;
        let runs = locked(&job.suite.runs);
        let baseline_end = runs.iter().filter(|(.., is_baseline)| *is_baseline).map(|(_, ended, _)| *ended).max();
        let Some((from, to)) = baseline_end.zip(runs.iter().map(|(began, ..)| *began).max()) else {
            bail!("the job made no runs")
        };
        let within: Duration =
            runs.iter().map(|&(began, ended, _)| ended.min(to).saturating_duration_since(began.max(from))).sum();
        let all: Duration = runs.iter().map(|&(began, ended, _)| ended - began).sum();
        let shares = [within.div_duration_f64(to - from), all.as_secs_f64() / job.seconds]
            .map(|slots| slots * 100.0 / workers as f64);
        println!("| {workers} | {} | {:.1}% | {:.1}% |", with_commas(job.runs), shares[0], shares[1]);
    }
    Ok(())
}
