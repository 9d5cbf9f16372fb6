//! `Classify` on a large matrix, which is made as it is sent.

use std::{path::Path, time::Instant};

use anyhow::Result;
use flakesift_proto::v1::{ClassifyRequest, Mode, ObservedException, ObservedRun, Status, Verdict};
use rand::{RngExt, SeedableRng, rngs::SmallRng, seq::SliceRandom};

use crate::coordinator::Coordinator;

const TESTS: u32 = 67_006;
const RUNS: u32 = 5000;
/// The first tests. Each fails after the test that stands as far from the end.
const VICTIMS: u32 = 200;
/// The tests after those, which fail at rates from 0.2% to 50%.
const FLAKES: u32 = 800;

fn run(number: u32) -> ClassifyRequest {
    let mut chance = SmallRng::seed_from_u64(number.into());
    let (mut tests, mode): (Vec<u32>, _) =
        ((0..TESTS).collect(), [Mode::Original, Mode::Shuffled][number as usize % 2]);
    if mode == Mode::Shuffled {
        tests.shuffle(&mut chance);
    }
    let mut is_polluted = [false; VICTIMS as usize];
    let fails = |&&test: &&u32| {
        is_polluted.get_mut((TESTS - 1 - test) as usize).into_iter().for_each(|polluted| *polluted = true);
        match test.checked_sub(VICTIMS) {
            None => is_polluted[test as usize],
            Some(flake) => {
                flake < FLAKES && chance.random_bool(0.5 * 0.004_f64.powf(f64::from(flake) / f64::from(FLAKES)))
            }
        }
    };
    let failure =
        |&test| ObservedException { test, status: Status::Failed.into(), message: "expected 1, got 2".into() };
    let exceptions = tests.iter().filter(fails).map(failure).collect();
    ClassifyRequest {
        runs: vec![ObservedRun { name: number.to_string(), mode: mode.into(), tests, exceptions }],
        ..Default::default()
    }
}

pub async fn classify(flakesift: &Path) -> Result<()> {
    let coordinator = Coordinator::start(flakesift).await?;
    let (client, _) = coordinator.client().await?;
    let id = |test| format!("tests/test_module_{}.py::test_case_{test}", test / 25);
    let names = ClassifyRequest { tests: (0..TESTS).map(id).collect(), ..Default::default() };
    let began = Instant::now();
    let report = client.classify(futures::stream::iter([names].into_iter().chain((0..RUNS).map(run)))).await?;
    let seconds = began.elapsed().as_secs_f64();
    let count = |verdict| report.tests.iter().filter(|test| test.verdict() == verdict).count();
    let has_its_polluter = |&test: &u32| report.tests[test as usize].suspects.first() == Some(&id(TESTS - 1 - test));
    println!(
        "| Outcomes | Time | Peak memory | Victims with their polluter as first suspect | `od` | `nod` |\n|---|---|---|---|---|---|"
    );
    println!(
        "| {TESTS} tests by {RUNS} runs | {seconds:.1} s | {} MiB | {} of {VICTIMS} | {} | {} of {FLAKES} |",
        coordinator.peak_bytes()? >> 20,
        (0..VICTIMS).filter(has_its_polluter).count(),
        count(Verdict::Od),
        count(Verdict::Nod)
    );
    Ok(())
}
