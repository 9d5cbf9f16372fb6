//! Imports reports, and asks about them, with the real commands on a local store.

use std::{
    fmt::Write,
    fs,
    path::Path,
    process::{Command, Stdio},
    time::Instant,
};

use anyhow::{Result, ensure};
use flakesift_core::report::with_commas;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use tempfile::TempDir;
use walkdir::WalkDir;

/// Tests, commits and files for each commit, which make 5 million results.
const SHAPES: [[usize; 3]; 4] = [[100_000, 50, 1], [5000, 1000, 1], [10_000, 500, 500], [1000, 5000, 1]];
/// One test in this many is flaky, and fails a fifth of its runs, each time with another message.
pub const FLAKY_EVERY: usize = 50;
const TURNS: usize = 7;

pub fn history(flakesift: &Path) -> Result<()> {
    println!(
        "| Tests | Commits | Files for each | Imported, a second | Time against parsing alone | \
         One test's history | Unstable tests | Stored, for a result |"
    );
    println!("|{}", "---|".repeat(8));
    for [tests, commits, files] in SHAPES {
        let (folder, mut random) = (TempDir::new()?, StdRng::seed_from_u64(1));
        let run = |arguments: &[&str]| {
            let mut command = Command::new(flakesift);
            let began = Instant::now();
            let status = command
                .args(arguments)
                .current_dir(folder.path())
                .env_remove("FLAKESIFT_COORDINATOR")
                .stdout(Stdio::null())
                .status()?;
            ensure!(status.success(), "flakesift {} failed", arguments[0]);
            Ok(began.elapsed().as_secs_f64())
        };
        fs::create_dir(folder.path().join("reports"))?;
        let (mut importing, mut parsing) = (0.0, 0.0);
        for commit in 0..commits {
            for file in 0..files {
                let xml = report(file * tests / files..(file + 1) * tests / files, FLAKY_EVERY, commit, &mut random)?;
                let began = Instant::now();
                flakesift_reports::junit::read(xml.as_bytes())?;
                parsing += began.elapsed().as_secs_f64();
                fs::write(folder.path().join(format!("reports/{file}.xml")), xml)?;
            }
            importing += run(&["import", "reports", "--commit", &format!("{commit:040x}")])?;
        }
        let median = |arguments: &[&str]| {
            let mut turns = (0..TURNS).map(|_| run(arguments)).collect::<Result<Vec<_>>>()?;
            turns.sort_by(f64::total_cmp);
            anyhow::Ok(turns[TURNS / 2] * 1000.0)
        };
        let (one, unstable) = (median(&["history", &name(tests / 2).join(".")])?, median(&["history"])?);
        let stored = WalkDir::new(folder.path().join(".flakesift")).into_iter().flatten();
        let bytes: u64 = stored
            .filter_map(|entry| Some(std::os::unix::fs::MetadataExt::blocks(&entry.metadata().ok()?) * 512))
            .sum();
        let results = (tests * commits) as f64;
        let [tests, commits, rate] =
            [tests as u64, commits as u64, (results / importing / 1000.0) as u64 * 1000].map(with_commas);
        let (ratio, each) = (importing / parsing, bytes as f64 / results);
        println!(
            "| {tests} | {commits} | {files} | {rate} | {ratio:.1} times | {one:.0} ms | {unstable:.0} ms | {each:.1} bytes |"
        );
    }
    Ok(())
}

pub fn name(test: usize) -> [String; 2] {
    [format!("com.example.shop.module{}.CheckoutTest{}", test / 1000, test / 20), format!("totalIsRightInCase{test}")]
}

pub fn report(tests: std::ops::Range<usize>, flaky_every: usize, commit: usize, random: &mut StdRng) -> Result<String> {
    let (year, day, hour) = (2001 + commit / (28 * 24), 1 + commit / 24 % 28, commit % 24);
    let mut xml =
        format!("<testsuite hostname=\"ci-{}\" timestamp=\"{year}-01-{day:02}T{hour:02}:00:00\">\n", commit % 7);
    for test in tests {
        let ([class, name], time) = (name(test), random.random::<f32>());
        write!(xml, "  <testcase classname=\"{class}\" name=\"{name}\" time=\"{time:.3}\"")?;
        match test % flaky_every == 0 && random.random_bool(0.2) {
            true => writeln!(
                xml,
                "><failure type=\"Timeout\" message=\"no answer after {time} s\">at {class}</failure></testcase>"
            )?,
            false => xml.push_str("/>\n"),
        }
    }
    Ok(xml + "</testsuite>\n")
}
