//! Asks a coordinator for each page of its dashboard, with a large suite behind it.

use std::{
    fs,
    path::Path,
    process::Stdio,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use flakesift_core::{outcome::Mode, policy::Policy, report::with_commas};
use flakesift_proto::v1::{Execution, JobSpec};
use rand::{SeedableRng, rngs::StdRng};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    process::Command,
    task::JoinSet,
};

use crate::{
    coordinator::Coordinator,
    history::{FLAKY_EVERY, name, report},
    workers::{Suite, work},
};

const TESTS: usize = 100_000;
const COMMITS: usize = 50;
const WORKERS: usize = 8;
const TURNS: usize = 15;
/// A page that is open asks this often.
const POLLING: Duration = Duration::from_secs(1);

pub async fn dashboard(flakesift: &Path) -> Result<()> {
    let coordinator = Coordinator::start(flakesift).await?;
    println!(
        "| Page, with {} tests | First | Median | Slowest | Size |\n|---|---|---|---|---|",
        with_commas(TESTS as u64)
    );
    let time = async |label: &str, path: &str, pause| time(&coordinator, label, path, pause).await;
    time("The style sheet, as a baseline", "/assets/style.css", Duration::ZERO).await?;
    for (project, flaky_every) in [("usual", FLAKY_EVERY), ("dire", 1)] {
        import(flakesift, &coordinator, project, flaky_every).await?;
        let (flaky, test) = (with_commas((TESTS / flaky_every) as u64), name(TESTS / 2).join("."));
        for (label, path) in [
            ("Flaky tests", "/tests?"),
            ("Sorted by name, a late page", "/tests?sort=name&page=30&"),
            ("A search", "/tests?q=checkouttest77+case&"),
            ("A test", &format!("/test?id={test}&")),
        ] {
            time(&format!("{label}, {flaky} flaky"), &format!("{path}project={project}"), Duration::ZERO).await?;
        }
    }

    let (client, snapshot) = coordinator.client().await?;
    let suite = Arc::new(Suite { tests: TESTS as u32, run_time: POLLING * 3, runs: Default::default() });
    let mut pool = JoinSet::new();
    for _ in 0..WORKERS {
        pool.spawn(work(coordinator.connect()?, suite.clone()));
    }
    let policy = Policy { modes: vec![Mode::Original, Mode::Shuffled], ..Policy::default() };
    let execution = Execution { snapshot: Some(snapshot), ..Execution::default() };
    let spec = JobSpec { seed: 1, execution: Some(execution), policy: Some((&policy).into()), ..JobSpec::default() };
    let job = client.submit(spec, None).await?.id;
    time("A job as it runs", &format!("/jobs/{job}"), POLLING).await?;
    client.watch(&job, |_| {}).await?;
    time("A job that has ended", &format!("/jobs/{job}"), Duration::ZERO).await?;
    for (label, path) in [("Jobs", "/jobs"), ("Workers", "/workers"), ("Settings", "/settings")] {
        time(label, path, Duration::ZERO).await?;
    }
    Ok(())
}

async fn import(flakesift: &Path, coordinator: &Coordinator, project: &str, flaky_every: usize) -> Result<()> {
    let (folder, mut random) = (tempfile::tempdir()?, StdRng::seed_from_u64(1));
    for commit in 0..COMMITS {
        fs::write(folder.path().join("ci.xml"), report(0..TESTS, flaky_every, commit, &mut random)?)?;
        let mut command = Command::new(flakesift);
        command.args(["import", "ci.xml", "--project", project, "--commit", &format!("{commit:040x}")]);
        command.args(["--coordinator", &coordinator.address]).current_dir(folder.path()).stdout(Stdio::null());
        ensure!(command.status().await?.success(), "flakesift import failed");
    }
    Ok(())
}

/// Prints a row. Each time is from connecting until the last byte.
async fn time(coordinator: &Coordinator, label: &str, path: &str, pause: Duration) -> Result<()> {
    let (mut times, mut page) = (Vec::new(), Vec::new());
    for _ in 0..=TURNS {
        tokio::time::sleep(pause).await;
        let (began, mut connection) = (Instant::now(), TcpStream::connect(&coordinator.http).await?);
        connection.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await?;
        page.clear();
        connection.read_to_end(&mut page).await?;
        times.push(began.elapsed().as_secs_f64() * 1000.0);
        ensure!(page.starts_with(b"HTTP/1.0 200"), "{path} gave {:.2000}", String::from_utf8_lossy(&page));
    }
    let first = times.remove(0);
    times.sort_by(f64::total_cmp);
    let (median, slowest, size) = (times[TURNS / 2], times[TURNS - 1], page.len() / 1000);
    println!("| {label} | {first:.0} ms | {median:.0} ms | {slowest:.0} ms | {size} kB |");
    Ok(())
}
