//! What `flakesift test` says after the command's own output.

use console::style;
use flakesift_core::report::counted;
use flakesift_pages::reports::test_run::{JudgedFailure, JudgedRun};

use super::text::{clean, failure, indented, note, row};

const MOST_LISTED: usize = 20;

fn block(test: &JudgedFailure) -> String {
    let label = if test.excused { style(test.label()).yellow() } else { style(test.label()).red() };
    let error = Some(failure(&test.triaged.r#type, &test.triaged.message, 1)).filter(|error| !error.is_empty());
    let rows = [("error", error), ("reason", Some(clean(&test.sentences()))), ("owners", test.owners())];
    let rows: String = rows.into_iter().filter_map(|(label, text)| Some(row(label, &text?))).collect();
    format!("{}  {}\n{rows}\n", label.bold(), style(clean(&test.triaged.id)).bold())
}

pub fn summary(run: &JudgedRun) -> String {
    let mut text = String::from("\n");
    text.extend(run.tests.iter().take(MOST_LISTED).map(block));
    if let Some(more @ 1..) = run.tests.len().checked_sub(MOST_LISTED) {
        text += &format!("{} not shown, which --json has.\n\n", counted(more, "more failure"));
    }
    text.extend(run.problems.iter().map(|own| format!("{} {}\n", style("not excused:").red(), indented(own, 2))));
    text.extend(run.notes.iter().map(|own| note(own) + "\n"));
    if run.tests.iter().any(|test| !test.excused && test.reruns == 0) {
        text += "If a failure may be a flake, `flakesift run --target TEST` starts from this run and finds out.\n";
    }
    let recorded = run.revision.as_ref().filter(|_| run.import.is_some());
    let recorded = recorded.map(|revision| format!(" Recorded at {}.", clean(&revision.name()))).unwrap_or_default();
    text + &format!("{}.{recorded}\n", style(format!("flakesift test {}", run.headline())).bold())
}
