//! The table of `flakesift jobs`.

use flakesift_coordinator::store::StoredJob;
use flakesift_core::report::JobState;

use super::text::{clean, duration};

const HEADINGS: [&str; 10] =
    ["JOB", "STARTED", "STATE", "TESTS", "FLAKY", "BROKEN", "UNDECIDED", "RUNS", "TIME", "PROJECT"];

pub fn table(jobs: &[StoredJob]) -> String {
    let rows: Vec<Vec<String>> =
        [HEADINGS.map(String::from).to_vec()].into_iter().chain(jobs.iter().map(cells)).collect();
    let widths: Vec<usize> =
        (0..HEADINGS.len()).map(|column| rows.iter().map(|row| row[column].len()).max().unwrap_or(0)).collect();
    let line =
        |row: &Vec<String>| row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}  ")).collect::<String>();
    rows.iter().map(|row| line(row).trim_end().to_owned() + "\n").collect()
}

fn cells(job: &StoredJob) -> Vec<String> {
    let state = match job.state {
        JobState::Running => "running",
        JobState::Finished => "finished",
        JobState::Interrupted => "interrupted",
        JobState::Failed => "failed",
    };
    let mut cells =
        vec![job.id.to_string(), humantime::format_rfc3339_seconds(job.created).to_string(), state.to_owned()];
    if let Some(counts) = job.counts {
        cells.extend(
            [counts.tests, counts.flaky, counts.broken, counts.undecided, counts.runs].map(|count| count.to_string()),
        );
        cells.push(duration(counts.wall_seconds));
    }
    cells.resize(HEADINGS.len() - 1, "-".into());
    cells.push(job.spec.execution.as_ref().map(|execution| clean(&execution.project_dir)).unwrap_or_default());
    cells
}
