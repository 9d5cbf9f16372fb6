//! For a pull request or a step summary. Users' text is only ever code, so it can neither link nor mention anyone.

use flakesift_core::report::{
    NativeRuns, Report, StandingChange, StandingChanges, TestReport, Verdict, clean, counted, owned_by,
};

use super::{findings, headline};
use crate::{
    finding::meaning,
    text::{capitalised, of_failure, plain, shortened},
};

/// A comment on GitHub takes 65,536 characters.
const MOST_BYTES: usize = 60_000;
const LONGEST_SPAN: usize = 500;
const LONGEST_BLOCK: usize = 2000;
const MOST_CHANGES: usize = 20;
const MOST_ERROR_LINES: usize = 12;

pub fn of(report: &Report) -> String {
    let mut start = format!("## flakesift: {}\n\n", headline(report));
    start.extend(report.standing_changes.as_ref().map(standing_changes));
    if !report.tests.is_empty() {
        start += &format!("**{}:** {}. ", counted(report.tests.len(), "test"), report.verdict_counts());
    }
    start += &format!("{}\n", report.source());
    if !report.errors.is_empty() {
        start += &format!(
            "\n### Errors\n\n{}",
            block("text", &shortened(&plain(&report.errors.join("\n\n")), LONGEST_BLOCK))
        );
    }

    let mut end = String::new();
    let mut undecided = report.with_verdict(Verdict::Undecided).filter(|test| !test.has_failed());
    if let Some(first) = undecided.next() {
        let (tests, reason) = (counted(undecided.count() + 1, "test"), span(&first.stopped.message));
        end += &format!("\n**Undecided without a failure:** {tests}, such as {}: {reason}\n", span(&first.id));
    }
    let bounds = [report.unfinished_bound(), report.bound(), report.recent_bound()];
    end.extend(bounds.into_iter().flatten().map(|bound| format!("\n{bound}\n")));
    if let Some(NativeRuns { command, runs, .. }) = &report.native {
        end += &format!("\n**The project's own command:** {}, in {}\n", span(command), counted(*runs, "run"));
    }
    if !report.notes.is_empty() {
        end += &folded("Notes", &block("text", &shortened(&plain(&report.notes.join("\n")), LONGEST_BLOCK)));
    }

    let found = findings(report);
    let mut room = MOST_BYTES.saturating_sub(start.len() + end.len());
    let fitting = found
        .iter()
        .map(|test| (test.excuse.is_some(), if test.excuse.is_some() { line(test) } else { section(test) }));
    let fitting = fitting.take_while(|(_, text)| room.checked_sub(text.len()).inspect(|left| room = *left).is_some());
    let (excused, counting): (Vec<_>, Vec<_>) = fitting.partition(|(is_excused, _)| *is_excused);
    let left_out = found.len() - excused.len() - counting.len();
    start.extend(counting.into_iter().map(|(_, text)| text));
    if !excused.is_empty() {
        let summary = format!("{} excused", counted(excused.len(), "finding"));
        start += &folded(&summary, &excused.into_iter().map(|(_, text)| text).collect::<String>());
    }
    if left_out > 0 {
        start += &format!("\nThe other reports have {}.\n", counted(left_out, "more finding"));
    }
    start + &end
}

fn standing_changes(changes: &StandingChanges) -> String {
    let line = |test: &StandingChange| {
        let owners = owned_by(&test.owners, &test.culprit_owners).map(|owners| format!(", of {}", span(&owners)));
        format!("- {}: {}{}\n", capitalised(test.kind.label()), span(&test.id), owners.unwrap_or_default())
    };
    let lines: String = changes.tests.iter().take(MOST_CHANGES).map(line).collect();
    format!("**{}**\n\n{lines}{}", changes.headline(), if lines.is_empty() { "" } else { "\n" })
}

fn section(test: &TestReport) -> String {
    let mut text = format!("\n### {}: {}\n\n{}\n\n", capitalised(test.label()), span(&test.id), meaning(test));
    let advice = test.advice.clone().map(|advice| ("advice", vec![advice]));
    for (label, lines) in test.blame().into_iter().chain(test.reasons()).chain(advice) {
        text += &format!("- **{}:** {}\n", capitalised(label), span(&lines.join("; ")));
    }
    if test.outcomes.total().failed > 0 {
        text += &format!("- **Failure rate:** {}\n", test.rate());
    }
    if let Some(error) = test.first_failure().map(of_failure).filter(|error| !error.is_empty()) {
        let error = error.lines().take(MOST_ERROR_LINES).collect::<Vec<_>>().join("\n");
        text += &format!("\n{}", block("text", &shortened(&error, LONGEST_BLOCK)));
    }
    if let Some(diff) =
        test.locators.as_ref().and_then(|found| found.diff()).filter(|diff| diff.len() <= 4 * LONGEST_BLOCK)
    {
        text += &format!("\n{}", block("diff", &plain(&diff)));
    }
    // A command that is cut short would do something else.
    if let Some(reproduce) = test.reproduce.as_ref().filter(|reproduce| reproduce.command.len() <= 4 * LONGEST_BLOCK) {
        text += &format!("\nTo reproduce it:\n\n{}", block("sh", &clean(&reproduce.command)));
    }
    text
}

fn line(test: &TestReport) -> String {
    let excuse = test.excuse.as_ref().map(|excuse| flakesift_proto::word(excuse.code)).unwrap_or_default();
    format!("- {}: {}, {excuse}\n", span(&test.id), test.label())
}

fn folded(summary: &str, content: &str) -> String {
    format!("\n<details><summary>{summary}</summary>\n\n{content}\n</details>\n")
}

/// More backticks than `text` has in a row.
fn fence(text: &str, fewest: usize) -> String {
    "`".repeat(text.split(|letter| letter != '`').map(|run| run.len() + 1).fold(fewest, usize::max))
}

pub(super) fn span(text: &str) -> String {
    let text = clean(&shortened(text, LONGEST_SPAN));
    let fence = fence(&text, 1);
    let padding = if fence.len() > 1 || text.is_empty() { " " } else { "" };
    format!("{fence}{padding}{text}{padding}{fence}")
}

fn block(language: &str, text: &str) -> String {
    let fence = fence(text, 3);
    format!("{fence}{language}\n{text}\n{fence}\n")
}
