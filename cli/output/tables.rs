//! Tables of jobs, workers and projects.

use std::time::{Duration, UNIX_EPOCH};

use console::{Alignment, measure_text_width, pad_str};
use flakesift_proto::{
    v1::{Job, Project, Worker},
    word,
};

use super::text::{clean, duration, labels};

/// A longer cell pushes the rest of its own row aside.
const WIDEST_COLUMN: usize = 100;
/// The last moment that has a date of four digits.
const END_OF_TIME: Duration = Duration::from_secs(253_402_300_799);

pub(super) fn date(unix_millis: u64) -> String {
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_millis(unix_millis).min(END_OF_TIME)).to_string()
}

pub fn table<const N: usize>(headings: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let rows: Vec<[String; N]> = [headings.map(String::from)].into_iter().chain(rows).collect();
    let width =
        |column: usize| rows.iter().map(|row| measure_text_width(&row[column])).max().unwrap_or(0).min(WIDEST_COLUMN);
    let widths: [usize; N] = std::array::from_fn(width);
    let line = |row: &[String; N]| -> String {
        row.iter()
            .zip(widths)
            .map(|(cell, width)| pad_str(cell, width, Alignment::Left, None).into_owned() + "  ")
            .collect()
    };
    rows.iter().map(|row| line(row).trim_end().to_owned() + "\n").collect()
}

/// They are given newest first, and shown newest last.
pub fn jobs(jobs: &[Job]) -> String {
    let cells = |job: &Job| {
        let [tests, flaky, broken, undecided, runs] =
            job.numbers().map(|count| count.map_or("-".into(), |count| count.to_string()));
        let time = job.counts.map_or("-".into(), |counts| duration(counts.wall_seconds));
        let (started, state) = (date(job.create_unix_millis), word(job.state()));
        let commit = job
            .revision
            .as_ref()
            .filter(|revision| !revision.commit.is_empty())
            .map_or("-".into(), |revision| clean(&revision.name()));
        [clean(&job.id), started, state, tests, flaky, broken, undecided, runs, time, commit, clean(job.project_name())]
    };
    table(
        ["JOB", "STARTED", "STATE", "TESTS", "FLAKY", "BROKEN", "UNDECIDED", "RUNS", "TIME", "COMMIT", "PROJECT"],
        jobs.iter().rev().map(cells),
    )
}

pub fn workers(workers: &[Worker]) -> String {
    let cells = |worker: &Worker| {
        [
            clean(&worker.name),
            word(worker.state()),
            format!("{}/{}", worker.busy_slots, worker.slots),
            worker.runs.to_string(),
            duration(worker.silent_millis as f64 / 1000.0),
            clean(&worker.version),
            labels(&worker.labels),
        ]
    };
    table(["WORKER", "STATE", "BUSY", "RUNS", "SILENT", "VERSION", "LABELS"], workers.iter().map(cells))
}

pub fn projects(projects: &[Project]) -> String {
    let cells = |project: &Project| {
        [
            clean(&project.name),
            project.stability_window.to_string(),
            project.stability_threshold.to_string(),
            project.auto_heal.to_string(),
            clean(&project.url),
        ]
    };
    table(["PROJECT", "STABILITY WINDOW", "THRESHOLD", "AUTO-HEAL", "URL"], projects.iter().map(cells))
}
