//! A job's progress: a live bar on a terminal, and plain lines elsewhere.

use std::time::{Duration, Instant};

use console::style;
use flakesift_coordinator::{JobView, News, store::JobId};
use flakesift_core::{plan::Progress, report::counted};
use indicatif::{ProgressBar, ProgressStyle};

use super::{
    say,
    text::{blame, clean, duration, headline, note},
};

const PLAIN_INTERVAL: Duration = Duration::from_secs(30);
const BAR_STEPS: u64 = 1000;

pub struct Display {
    job: JobId,
    slots: u32,
    bar: Option<ProgressBar>,
    began: Instant,
    last_line: Instant,
    introduced: bool,
    estimated: bool,
    news_shown: usize,
}

impl Display {
    pub fn new(job: JobId, slots: u32) -> Self {
        let bar = Some(ProgressBar::new(BAR_STEPS)).filter(|bar| !bar.is_hidden());
        if let (Some(bar), Ok(style)) =
            (&bar, ProgressStyle::with_template("{spinner:.cyan} {bar:20.cyan/dim} {wide_msg}"))
        {
            bar.set_style(style.progress_chars("━╸─"));
            bar.set_message("collecting tests");
            bar.enable_steady_tick(Duration::from_millis(120));
        }
        let now = Instant::now();
        Self { job, slots, bar, began: now, last_line: now, introduced: false, estimated: false, news_shown: 0 }
    }

    pub fn update(&mut self, view: &JobView) {
        let Some(description) = &view.description else { return };
        let progress = &view.progress;
        if !std::mem::replace(&mut self.introduced, true) {
            let tests = counted(progress.targets, "test");
            self.line(&format!(
                "Job {}: {tests}, {} at a time, with {}",
                self.job,
                counted(self.slots, "run"),
                clean(description)
            ));
        }
        let slots = if progress.serial { 1 } else { self.slots };
        let seconds_left = progress.seconds_left.map(|seconds| seconds / f64::from(slots));
        if let Some(seconds) =
            seconds_left.filter(|_| view.report.is_none() && !std::mem::replace(&mut self.estimated, true))
        {
            let (rounds, isolated) =
                (counted(progress.rounds_left, "more round"), counted(progress.isolated_left, "isolated run"));
            self.line(&format!(
                "Estimate: {rounds} and {isolated}, in about {}, plus experiments on failures",
                duration(seconds)
            ));
        }
        for news in &view.news[std::mem::replace(&mut self.news_shown, view.news.len())..] {
            self.line(&match news {
                News::Suspected { test, context } => {
                    style(clean(&format!("lead: {test} {context}; confirming"))).dim().to_string()
                }
                News::Note(text) => note(text),
                News::Concluded(test) => {
                    let blame = blame(test).map(|(label, lines)| format!("  ({label}: {})", lines.join(", ")));
                    format!("found {}{}", headline(test), blame.unwrap_or_default())
                }
            });
        }
        let status = status(progress, seconds_left);
        if let Some(bar) = &self.bar {
            let spent = self.began.elapsed().as_secs_f64();
            let done = seconds_left.map_or(0.0, |left| spent / (spent + left));
            bar.set_position(bar.position().max((done.min(0.99) * BAR_STEPS as f64) as u64));
            bar.set_message(status);
        } else if self.last_line.elapsed() >= PLAIN_INTERVAL {
            self.line(&status);
        }
    }

    fn line(&mut self, text: &str) {
        self.last_line = Instant::now();
        match &self.bar {
            Some(bar) => bar.suspend(|| say(text)),
            None => say(text),
        }
    }
}

impl Drop for Display {
    fn drop(&mut self) {
        self.bar.iter().for_each(ProgressBar::finish_and_clear);
    }
}

fn status(progress: &Progress, seconds_left: Option<f64>) -> String {
    let Some(seconds) = seconds_left else { return format!("first rounds, {} done", counted(progress.runs, "run")) };
    let mut parts = vec![
        format!("round {}/{}", progress.rounds, progress.rounds + progress.rounds_left),
        counted(progress.runs, "run"),
    ];
    parts.extend((progress.concluded > 0).then(|| format!("{} found", progress.concluded)));
    parts.extend((progress.investigating > 0).then(|| format!("{} open", counted(progress.investigating, "lead"))));
    parts.extend(
        (progress.rounds_left + progress.isolated_left > 0).then(|| format!("about {} left", duration(seconds))),
    );
    parts.join(", ")
}
