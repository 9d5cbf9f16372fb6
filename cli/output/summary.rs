//! The summary at the end of a job.

use std::collections::BTreeMap;

use console::style;
use flakesift_core::report::{
    JobState, Kind, Report, Sensitivity, StandingChange, StandingChanges, StopCode, TestReport, Verdict, counted,
    owned_by, with_commas,
};

use super::text::{clean, failure, headline, indented, note, repair, row};

/// Of tests that are not flaky. The JSON has them all.
const MOST_LISTED: usize = 15;
const FEWEST_GROUPED: usize = 2;

pub fn of(report: &Report, resume: Option<&str>) -> String {
    let has_block = |test: &TestReport| {
        test.flaky || !test.conditions.is_empty() || test.locators.is_some() || test.is_suite_failure()
    };
    let mut found: Vec<&TestReport> = report.entries().filter(|test| has_block(test)).collect();
    // Those that count come last, where the eye is.
    let rank = |test: &TestReport| test.conditions.first().filter(|_| !test.flaky).map(Sensitivity::rank);
    found.sort_by_key(|test| {
        (test.excuse.is_none(), test.flaky, test.verdict, rank(test), &test.culprits, &test.advice)
    });
    let mut sections = Vec::from_iter(report.standing_changes.as_ref().map(standing_changes));
    sections.extend(found.chunk_by(|a, b| share_polluter(a, b)).map(victims));

    let failing = report.tests.iter().filter(|test| test.verdict == Verdict::Broken || is_failing_so_far(test));
    let broken = failing.filter(|test| !has_block(test)).map(|test| {
        let message = test
            .failures
            .first()
            .map(|first| failure(&first.error_type, &first.message, 1))
            .filter(|text| !text.is_empty());
        format!(
            "{}\n{}{}{}",
            headline(test),
            message.map(|message| row("error", &message)).unwrap_or_default(),
            if is_failing_so_far(test) { row("so far", &so_far(test)) } else { String::new() },
            excuse(test)
        )
    });
    sections.push(limited(broken.collect()));
    let next = BTreeMap::from_iter(found.iter().flat_map(|test| test.next_commands()));
    sections.push(next.iter().map(|(name, effect)| format!("`flakesift {name} TEST` {effect}.\n")).collect());
    sections.push(undecided(report));

    let noted = report.tests.iter().filter(|test| !has_block(test)).flat_map(|test| {
        let own = test.notes.iter().filter(|text| !report.notes.contains(text));
        own.map(|text| note(&format!("{}: {text}", test.id)) + "\n")
    });
    sections.push(report.notes.iter().map(|text| note(text) + "\n").collect::<String>() + &limited(noted.collect()));
    if !report.tests.is_empty() {
        sections.push(totals(report));
    }
    if report.state == JobState::Running {
        sections.push(format!("Job {} is still running, and this is what is known so far.\n", clean(&report.job)));
    }
    let was_cut = |test: &TestReport| matches!(test.stopped.code, StopCode::Budget | StopCode::MaxRuns);
    if let Some(resume) = resume.filter(|_| report.state == JobState::Interrupted || report.tests.iter().any(was_cut)) {
        sections.push(format!("To go on without repeating a run: {}\n", clean(resume)));
    }
    sections.iter().filter(|section| !section.is_empty()).map(|section| format!("\n{section}")).collect()
}

pub fn standing_changes(changes: &StandingChanges) -> String {
    let line = |test: &StandingChange| {
        let owners = owned_by(&test.owners, &test.culprit_owners).map(|owners| format!("  ({owners})"));
        row(test.kind.label(), &(clean(&test.id) + &owners.unwrap_or_default()))
    };
    format!("{}\n{}", style(changes.headline()).bold(), limited(changes.tests.iter().map(line).collect()))
}

fn is_failing_so_far(test: &TestReport) -> bool {
    test.verdict == Verdict::Undecided && test.has_failed() && test.stopped.code != StopCode::WriteStopped
}

fn so_far(test: &TestReport) -> String {
    format!(
        "It failed {}, and never passed. {}",
        counted(test.outcomes.total().failed.max(1), "time"),
        test.stopped.message
    )
}

/// Victims that suffer from different changes need different fixes.
fn share_polluter(one: &TestReport, other: &TestReport) -> bool {
    let is_plain_victim = |test: &TestReport| test.kind == Some(Kind::Victim) && !test.culprits.is_empty();
    is_plain_victim(one)
        && is_plain_victim(other)
        && (&one.culprits, &one.leak, &one.excuse) == (&other.culprits, &other.leak, &other.excuse)
}

/// Of many victims of one polluter, the first is shown in full.
fn victims(group: &[&TestReport]) -> String {
    match group {
        [first, others @ ..] if others.len() >= FEWEST_GROUPED => {
            let ids = limited(others.iter().map(|test| clean(&test.id) + "\n").collect());
            let lead =
                format!("{} of this polluter, which `flakesift explain` shows:", counted(others.len(), "more victim"));
            block(first, false) + &row("also", &format!("{lead}\n{}", ids.trim_end()))
        }
        _ => group.iter().map(|test| block(test, false)).collect::<Vec<_>>().join("\n"),
    }
}

/// What is known of a test. In `full`, without its failures, which the caller shows at length.
pub fn block(test: &TestReport, full: bool) -> String {
    let mut out = headline(test) + "\n";
    if let Some((label, lines)) = test.blame() {
        out += &row(label, &lines.join("\n"));
    }
    out.extend(test.reasons().into_iter().map(|(label, lines)| row(label, &lines.join("\n"))));
    // Of a failure outside any test, there is often only the end of the output.
    let lines = if test.is_suite_failure() { 10 } else { 3 };
    let message = test.first_failure().map(|first| failure(&first.error_type, &first.message, lines));
    if let Some(message) = message.filter(|message| !full && !message.is_empty()) {
        out += &row("error", &message);
    }
    // Experiments can settle a test before any round, and the rate is then little more than the prior.
    if full || test.outcomes.total().failed > 0 {
        out += &row("rate", &test.rate());
    }
    if let Some(reproduce) = &test.reproduce {
        let tried = style(reproduce.record()).dim();
        out += &row("reproduce", &format!("{}\n{tried}", clean(&reproduce.command)));
        out.extend(reproduce.passing_command.iter().map(|command| row("passes in", &clean(command))));
    }
    out.extend(test.locators.as_deref().and_then(repair));
    out.extend(test.advice.iter().map(|advice| row("advice", &clean(advice))));
    out.extend(test.caveats().map(|caveat| row("note", caveat)));
    if full || test.verdict == Verdict::Undecided {
        out += &row("stopped", &test.stopped.message);
    }
    out.extend(test.notes.iter().map(|text| row("note", &indented(text, 0))));
    out + &excuse(test)
}

fn excuse(test: &TestReport) -> String {
    test.excuse.as_ref().map(|excuse| row("excused", &indented(&excuse.message, 0))).unwrap_or_default()
}

/// Many tests that are undecided for one reason get one line.
fn undecided(report: &Report) -> String {
    let mut by_reason: BTreeMap<u8, Vec<&TestReport>> = BTreeMap::new();
    for test in report.with_verdict(Verdict::Undecided).filter(|test| !test.flaky && !is_failing_so_far(test)) {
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
    let mut out = String::new();
    if let Some((count, bound)) = report.bound().as_deref().and_then(|bound| bound.split_once(':')) {
        out += &format!("{}:{bound}\n", style(count).green().bold());
    }
    let bounds = [report.recent_bound(), report.unfinished_bound(), report.native_bound(), report.cost.advice()];
    out.extend(bounds.into_iter().flatten().map(|sentence| sentence + "\n"));
    let excused = match report.entries().filter(|test| test.excuse.is_some()).count() {
        0 => String::new(),
        tests => format!(" ({tests} excused)"),
    };
    let counts = format!("{}: {}{excused}.", counted(report.tests.len(), "test"), report.verdict_counts());
    out + &format!("{} {}\n", style(counts).bold(), report.source())
}
