//! The summary at the end of a job.

use std::collections::BTreeMap;

use console::style;
use flakesift_core::report::{
    Basis, JobState, OrderEffect, Report, StopCode, TestReport, Verdict, counted, percent, with_commas,
};

use super::text::{blame, clean, duration, failure, headline, note, row};

/// The rounds of the usual protocol for these labels: 2,500 in order and 2,500 shuffled.
const REFERENCE_ROUNDS: u64 = 5000;
/// Of tests that are not flaky. The JSON has them all.
const MOST_LISTED: usize = 15;

pub fn of(report: &Report, resume: Option<&str>) -> String {
    let mut flaky: Vec<&TestReport> = report.tests.iter().filter(|test| test.flaky).collect();
    flaky.sort_by_key(|test| (test.verdict, &test.culprits));
    let mut sections: Vec<String> = flaky.into_iter().map(|test| block(test, false)).collect();

    let broken = report.with_verdict(Verdict::Broken).map(|test| {
        let message = test
            .failures
            .first()
            .map(|first| failure(&first.error_type, &first.message, 1))
            .filter(|text| !text.is_empty());
        format!("{}\n{}", headline(test), message.map(|message| row("error", &message)).unwrap_or_default())
    });
    sections.push(limited(broken.collect()));
    sections.push(undecided(report));

    let noted = report.tests.iter().filter(|test| !test.flaky).flat_map(|test| {
        let own = test.notes.iter().filter(|text| !report.notes.contains(text));
        own.map(|text| note(&format!("{}: {text}", test.id)) + "\n")
    });
    sections.push(report.notes.iter().map(|text| note(text) + "\n").collect::<String>() + &limited(noted.collect()));
    if !report.tests.is_empty() {
        sections.push(totals(report));
    }
    let was_cut = |test: &TestReport| matches!(test.stopped.code, StopCode::Budget | StopCode::MaxRuns);
    if let Some(resume) = resume.filter(|_| report.state == JobState::Interrupted || report.tests.iter().any(was_cut)) {
        sections.push(format!("To go on without repeating a run: {}\n", clean(resume)));
    }
    sections.iter().filter(|section| !section.is_empty()).map(|section| format!("\n{section}")).collect()
}

/// What is known of a test. In `full`, without its failures, which the caller shows at length.
pub fn block(test: &TestReport, full: bool) -> String {
    let mut out = headline(test) + "\n";
    if let Some((label, lines)) = blame(test) {
        out += &row(label, &lines.join("\n"));
    }
    let message = test.failures.first().map(|first| failure(&first.error_type, &first.message, 3));
    if let Some(message) = message.filter(|message| !full && !message.is_empty()) {
        out += &row("error", &message);
    }
    let (all, score) = (test.outcomes.total(), test.score);
    let interval =
        format!("{} (95% interval {} to {})", percent(score.failure_rate), percent(score.lower), percent(score.upper));
    // Experiments can settle a test before any round, and the rate is then little more than the prior.
    if full || all.failed > 0 {
        let runs = format!("{} in {}", counted(all.failed, "failure"), counted(all.total(), "run"));
        out += &row("rate", &format!("{interval}, from {runs}"));
    }
    if let Some(reproduce) = &test.reproduce {
        let tried = style(format!("failed {} of {}", reproduce.failures, counted(reproduce.attempts, "attempt"))).dim();
        out += &row("reproduce", &format!("{}\n{tried}", clean(&reproduce.command)));
        out.extend(reproduce.passing_command.iter().map(|command| row("passes in", &clean(command))));
    }
    if test.deterministic == Some(false) {
        out += &row("note", "The order changes how often it fails, but does not decide it.");
    }
    if test.order_effect == Some(OrderEffect::Untested) {
        out += &row("note", "Other orders were not tried.");
    }
    if full || test.verdict == Verdict::Undecided {
        out += &row("stopped", &test.stopped.message);
    }
    out.extend(test.notes.iter().map(|text| row("note", &super::text::indented(text, 0))));
    out
}

/// Many tests that are undecided for one reason get one line.
fn undecided(report: &Report) -> String {
    let mut by_reason: BTreeMap<u8, Vec<&TestReport>> = BTreeMap::new();
    for test in report.with_verdict(Verdict::Undecided).filter(|test| !test.flaky) {
        by_reason.entry(test.stopped.code as u8).or_default().push(test);
    }
    let describe = |tests: Vec<&TestReport>| {
        let others =
            if tests.len() > 1 { format!(", and {}", counted(tests.len() - 1, "other")) } else { String::new() };
        format!("{}{others}\n{}", headline(tests[0]), row("because", &tests[0].stopped.message))
    };
    by_reason.into_values().map(describe).collect()
}

fn limited(mut entries: Vec<String>) -> String {
    if entries.len() > MOST_LISTED + 1 {
        let left_out = entries.split_off(MOST_LISTED).len();
        entries.push(format!("... and {} more, which --json lists\n", with_commas(left_out as u64)));
    }
    entries.concat()
}

fn totals(report: &Report) -> String {
    let cost = &report.cost;
    let is_observed = report.tests.iter().any(|test| test.basis == Basis::Observed);
    let mut out = String::new();
    let healthy = report.with_verdict(Verdict::NonFlaky);
    if let Some(upper) = healthy.clone().map(|test| test.score.upper).reduce(f64::max) {
        let reference = REFERENCE_ROUNDS * report.tests.len() as u64;
        let saved = reference.checked_sub(cost.test_executions).filter(|_| !is_observed).map(|saved| {
            format!(" That saved {} of the test executions of 5,000 rounds.", percent(saved as f64 / reference as f64))
        });
        out += &format!(
            "{}: a failure rate above {} is ruled out for each, averaged over the orders tried.{}\n",
            style(format!("{} non-flaky", with_commas(healthy.count() as u64))).green().bold(),
            percent(upper),
            saved.unwrap_or_default(),
        );
    }
    if let Some(deeper) = &cost.deeper {
        let (rate, time) = (percent(1.0 - deeper.confidence), duration(deeper.wall_seconds));
        out += &format!(
            "Rarer flakes can remain: --confidence {} would rule out {rate}, in about {time}.\n",
            deeper.confidence
        );
    }
    let verdicts = [
        (Verdict::Od, "OD"),
        (Verdict::Nod, "NOD"),
        (Verdict::Broken, "broken"),
        (Verdict::Undecided, "undecided"),
        (Verdict::Skipped, "skipped"),
        (Verdict::NonFlaky, "non-flaky"),
    ];
    let counts = verdicts
        .iter()
        .map(|&(verdict, name)| (report.with_verdict(verdict).count(), name))
        .filter(|(count, _)| *count > 0);
    let counts =
        counts.map(|(count, name)| format!("{} {name}", with_commas(count as u64))).collect::<Vec<_>>().join(", ");
    let source = match &report.seed {
        Some(seed) => format!(
            "Job {}, seed {seed}: {} in {}.",
            report.job,
            counted(cost.runs, "run"),
            duration(cost.wall_seconds)
        ),
        None => format!("Observed in {}, and not replayed.", counted(cost.runs, "run")),
    };
    out + &format!("{} {source}\n", style(format!("{}: {counts}.", counted(report.tests.len(), "test"))).bold())
}
