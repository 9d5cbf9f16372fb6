//! How a test has fared in its last ordinary runs, and whether its failures form a pattern.

use std::collections::HashSet;

use super::{Entry, History};
use crate::{
    comparison::exact_p_value,
    outcome::{Side, Tally},
    report::counted as amount,
};

pub const MOST_WINDOW: u32 = 20;
/// What a pattern leaves of the score. One failure in five runs is then under the default threshold.
const PATTERN_FACTOR: f64 = 0.8;
const MILD: f64 = 0.6;
/// A window is too short to show a worker or a time of day.
const PATTERN_RUNS: usize = 100;
/// How often chance may pass for one of those.
const SIGNIFICANCE: f64 = 0.05;
const SPAN_HOURS: u64 = 4;
const HOUR_MILLIS: u64 = 3_600_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Criteria {
    pub window: u32,
    pub threshold: f64,
}

impl Default for Criteria {
    fn default() -> Self {
        Self { window: 5, threshold: 0.75 }
    }
}

#[derive(Debug, thiserror::Error, PartialEq)]
pub enum InvalidCriteria {
    #[error("the stability window must be from 1 to {MOST_WINDOW} runs, but it is {0}")]
    Window(u32),
    #[error("the stability threshold must be from 0 to 1, such as 0.75, but it is {0}")]
    Threshold(f64),
}

impl Criteria {
    /// With whichever of the two is given in place of its own.
    pub fn with(self, window: Option<u32>, threshold: Option<f64>) -> Result<Self, InvalidCriteria> {
        let (window, threshold) = (window.unwrap_or(self.window), threshold.unwrap_or(self.threshold));
        if !(1..=MOST_WINDOW).contains(&window) {
            return Err(InvalidCriteria::Window(window));
        }
        if (0.0..=1.0).contains(&threshold) {
            Ok(Self { window, threshold })
        } else {
            Err(InvalidCriteria::Threshold(threshold))
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grade {
    Stable,
    MildlyFlaky,
    SignificantlyFlaky,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pattern {
    None,
    Alternating,
    Streak,
    OneWorker,
    TimeOfDay,
}

/// The score, grade and pattern of a test's last ordinary runs.
#[derive(Clone, Debug, PartialEq)]
pub struct Stability {
    pub score: f64,
    pub grade: Grade,
    pub is_unstable: bool,
    /// The window's runs, oldest first.
    pub recent: Vec<Side>,
    pub pattern: Pattern,
    pub sentence: String,
}

impl Stability {
    /// Nothing for a test without an ordinary pass or failure.
    pub fn of(history: &History, Criteria { window, threshold }: Criteria) -> Option<Self> {
        let ordinary = history.entries.iter().rev().filter(|entry| entry.ordinary_side().is_some());
        let mut all = Vec::with_capacity(history.entries.len());
        all.extend(ordinary);
        let newest_first = &all[..all.len().min(PATTERN_RUNS)];
        let mut recent: Vec<Side> =
            newest_first.iter().take(window as usize).filter_map(|entry| entry.ordinary_side()).collect();
        recent.reverse();
        let tally: Tally = recent.iter().copied().collect();
        let (pattern, sentence) = match (tally.total(), tally.failed) {
            (0, _) => return None,
            (runs, 0) => (Pattern::None, format!("It passed its last {}.", amount(runs, "run"))),
            _ => (one_worker(newest_first).or_else(|| streak(&all)))
                .or_else(|| time_of_day(newest_first))
                .or_else(|| alternating(newest_first, recent.len()))
                .unwrap_or((Pattern::None, "Its failures show no pattern.".into())),
        };
        let factor = if pattern == Pattern::None { 1.0 } else { PATTERN_FACTOR };
        // Rounded, so that 3 of 4 with a pattern is 0.6.
        let score = (tally.share(Side::Pass) * factor * 1e6).round() / 1e6;
        let grade = match score {
            1.0 => Grade::Stable,
            MILD.. => Grade::MildlyFlaky,
            _ => Grade::SignificantlyFlaky,
        };
        Some(Self { score, grade, is_unstable: score < threshold, recent, pattern, sentence })
    }
}

fn has_failed(entry: &Entry) -> bool {
    entry.status.is_failure()
}

fn alternating(runs: &[&Entry], window: usize) -> Option<(Pattern, String)> {
    let length = 1 + runs.windows(2).take_while(|pair| has_failed(pair[0]) != has_failed(pair[1])).count();
    (length >= window.clamp(4, 8))
        .then(|| (Pattern::Alternating, format!("It has passed and failed in turn for {length} runs.")))
}

fn streak(runs: &[&Entry]) -> Option<(Pattern, String)> {
    let commits = runs.chunk_by(|a, b| a.run_info.rank == b.run_info.rank);
    let length: usize = commits.take_while(|commit| commit.iter().all(|entry| has_failed(entry))).map(<[_]>::len).sum();
    // A test that fails now and then does so twice in a row by chance.
    let shortest = if runs[length..].iter().take(PATTERN_RUNS).any(|entry| has_failed(entry)) { 3 } else { 2 };
    let since = runs[..length].last().filter(|_| length >= shortest)?.run_info.revision.name();
    Some((Pattern::Streak, format!("It has failed {length} runs in a row, since {since}.")))
}

fn is_nearly_all(failures: usize, of: usize) -> bool {
    failures * 10 >= of * 9
}

/// The tally inside and the p-value, if there was a pass outside after the first failure inside.
/// Otherwise a test that broke would seem to depend on whatever came with its later runs.
fn concentration(runs: &[&Entry], is_inside: impl Fn(&Entry) -> bool) -> Option<(Tally, f64)> {
    let tally = |inside| -> Tally {
        runs.iter().filter(|entry| is_inside(entry) == inside).filter_map(|entry| entry.ordinary_side()).collect()
    };
    let (inside, outside) = (tally(true), tally(false));
    let first = runs.iter().rposition(|entry| has_failed(entry) && is_inside(entry))?;
    let has_recovered = runs[..first].iter().any(|entry| !has_failed(entry) && !is_inside(entry));
    has_recovered.then(|| (inside, exact_p_value(inside, outside)))
}

fn one_worker(runs: &[&Entry]) -> Option<(Pattern, String)> {
    let placed = runs.iter().copied().filter(|entry| !entry.run_info.worker.is_empty());
    let failed_on: Vec<&String> =
        placed.clone().filter(|own| has_failed(own)).map(|own| &own.run_info.worker).collect();
    // A worker that has nine in ten of the failures has one of any few of them.
    let has_nearly_all =
        |worker: &&String| is_nearly_all(failed_on.iter().filter(|own| *own == worker).count(), failed_on.len());
    let worker = failed_on.iter().copied().take(failed_on.len() / 10 + 1).find(has_nearly_all)?;
    let placed: Vec<&Entry> = placed.collect();
    let (inside, p) = concentration(&placed, |entry| entry.run_info.worker == *worker)?;
    let workers = placed.iter().map(|entry| &entry.run_info.worker).collect::<HashSet<_>>().len();
    // Retries share their machine, and their failures.
    let run_infos = placed.iter().filter(|entry| has_failed(entry)).map(|entry| entry.run_info.unix_millis);
    let is_one_report = run_infos.collect::<HashSet<_>>().len() == 1 && workers * 2 > placed.len();
    (p * workers as f64 <= SIGNIFICANCE && !is_one_report).then(|| {
        let sentence = format!(
            "It fails on the worker {worker}, in {} of {} there.",
            inside.failed,
            amount(inside.total(), "run")
        );
        (Pattern::OneWorker, sentence)
    })
}

fn time_of_day(runs: &[&Entry]) -> Option<(Pattern, String)> {
    let hours_after = |start: u64, entry: &Entry| (entry.run_info.unix_millis / HOUR_MILLIS + 24 - start) % 24;
    let failures = || runs.iter().filter(|entry| has_failed(entry));
    let mut by_hour = [0; 24];
    failures().for_each(|entry| by_hour[hours_after(0, entry) as usize] += 1);
    let (all, within) =
        (by_hour.iter().sum(), |start: u64| (start..start + SPAN_HOURS).map(|hour| by_hour[hour as usize % 24]).sum());
    let span = |start| Some((start, concentration(runs, |entry| hours_after(start, entry) < SPAN_HOURS)?));
    let spans =
        (0..24).filter(|&start| by_hour[start as usize] > 0 && is_nearly_all(within(start), all)).filter_map(span);
    let (start, (inside, p)) = spans.min_by(|(_, (_, a)), (_, (_, b))| a.total_cmp(b))?;
    let days: HashSet<u64> =
        failures().map(|entry| (entry.run_info.unix_millis / HOUR_MILLIS + 24 - start) / 24).collect();
    let last = failures().map(|entry| hours_after(start, entry)).filter(|&hours| hours < SPAN_HOURS).max()?;
    (days.len() >= 3 && p * (24 / SPAN_HOURS) as f64 <= SIGNIFICANCE).then(|| {
        let end = (start + last + 1) % 24;
        (
            Pattern::TimeOfDay,
            format!(
                "It fails between {start:02}:00 and {end:02}:00 UTC, {} times on {} days.",
                inside.failed,
                days.len()
            ),
        )
    })
}
