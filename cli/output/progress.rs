//! A job's progress: a live bar on a terminal, and plain lines elsewhere.

use std::time::{Duration, Instant};

use console::style;
use flakesift_client::Update;
use flakesift_core::report::{TestReport, counted};
use flakesift_proto::v1::{Finding, Job, JobState, Lead, finding::Kind};
use indicatif::{ProgressBar, ProgressStyle};

use super::{
    say,
    text::{clean, duration, headline, labels, note},
};

const PLAIN_INTERVAL: Duration = Duration::from_secs(30);
/// An estimate that has doubled is given again if more than this is left.
const LONG_WAIT_SECONDS: f64 = 30.0;
const BAR_STEPS: u64 = 1000;

pub struct Display {
    bar: Option<ProgressBar>,
    began: Instant,
    last_line: Instant,
    introduced: bool,
    /// The seconds in all that it last said the job would take.
    estimate: Option<f64>,
    /// What it last said that the job is held up by.
    hold_up: Option<String>,
    /// This process is also the job's worker, so the job never lacks one for long.
    is_local: bool,
    /// The job makes one run, and has no rounds to tell of.
    only_measures: bool,
}

impl Display {
    pub fn local() -> Self {
        let mut display = Self::remote();
        display.is_local = true;
        display
    }

    pub fn remote() -> Self {
        let bar = Some(ProgressBar::new(BAR_STEPS)).filter(|bar| !bar.is_hidden());
        if let (Some(bar), Ok(style)) =
            (&bar, ProgressStyle::with_template("{spinner:.cyan} {bar:20.cyan/dim} {wide_msg}"))
        {
            bar.set_style(style.progress_chars("━╸─"));
            bar.set_message("building and collecting tests");
            bar.enable_steady_tick(Duration::from_millis(120));
        }
        let now = Instant::now();
        Self {
            bar,
            began: now,
            last_line: now,
            introduced: false,
            estimate: None,
            hold_up: None,
            is_local: false,
            only_measures: false,
        }
    }

    pub fn measuring(mut self) -> Self {
        self.only_measures = true;
        self
    }

    pub fn update(&mut self, update: Update) {
        match update {
            Update::News(job, findings) => self.show(job, findings),
            Update::Disconnected(_) => {
                self.hold_up(Some("Lost the coordinator, and trying again. The job goes on".into()))
            }
            _ => {}
        }
    }

    fn hold_up(&mut self, reason: Option<String>) {
        if let Some(reason) = reason.as_ref().filter(|_| reason != self.hold_up) {
            self.line(&note(&format!("{reason}.")));
        }
        self.hold_up = reason;
    }

    fn show(&mut self, job: &Job, findings: Vec<Finding>) {
        let Some(progress) = &job.progress else { return };
        let is_running = job.state() == JobState::Running;
        let lacks_workers = is_running && !self.is_local && progress.slots == 0 && progress.runs_going == 0;
        let wanted = if job.require.is_empty() { String::new() } else { format!(" with {}", labels(&job.require)) };
        self.hold_up(
            lacks_workers.then(|| format!("Job {} waits for a worker{wanted}. `flakesift workers` lists them", job.id)),
        );
        if progress.description.is_empty() {
            return;
        }
        if self.only_measures {
            if !std::mem::replace(&mut self.introduced, true) {
                self.line(&clean(&format!("Measuring in one run, with {}", progress.description)));
                self.bar.iter().for_each(|bar| bar.set_message("measuring"));
            }
            return;
        }
        if !std::mem::replace(&mut self.introduced, true) {
            let (tests, slots) = (counted(progress.tests, "test"), counted(progress.slots, "run"));
            self.line(&clean(&format!("Job {}: {tests}, {slots} at a time, with {}", job.id, progress.description)));
        }
        let seconds_left = progress.seconds_left;
        let spent = self.began.elapsed().as_secs_f64();
        let is_news =
            |left: &f64| self.estimate.is_none_or(|said| *left > LONG_WAIT_SECONDS && spent + left > 2.0 * said);
        if let Some(seconds) = seconds_left.filter(|_| is_running).filter(is_news) {
            self.estimate = Some(spent + seconds);
            self.line(&estimate(progress, seconds));
        }
        findings.into_iter().filter_map(describe).for_each(|line| self.line(&line));
        let status = flakesift_pages::text::status(progress);
        if let Some(bar) = &self.bar {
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

fn estimate(progress: &flakesift_proto::v1::Progress, seconds: f64) -> String {
    let (rounds, isolated) =
        (counted(progress.rounds_left, "more round"), counted(progress.isolated_left, "isolated run"));
    let runs = match progress.investigating {
        0 => format!("{rounds} and {isolated}"),
        tests => format!("{rounds}, {isolated} and experiments on {}", counted(tests, "test")),
    };
    format!("Estimate: {runs}, in about {}. New failures add experiments", duration(seconds))
}

fn describe(finding: Finding) -> Option<String> {
    Some(match finding.kind? {
        Kind::Lead(Lead { test, context }) => {
            style(clean(&format!("lead: {test} {context}; confirming"))).dim().to_string()
        }
        Kind::Note(text) => note(&text),
        Kind::Concluded(result) => {
            let test = TestReport::try_from(*result).ok()?;
            let blame = test.blame().map(|(label, lines)| format!("  ({label}: {})", lines.join(", ")));
            format!("found {}{}", headline(&test), blame.unwrap_or_default())
        }
        _ => return None,
    })
}
