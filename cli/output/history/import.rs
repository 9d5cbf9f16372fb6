//! The summary of `flakesift import`.

use console::style;
use flakesift_core::report::counted;
use flakesift_proto::v1;

use super::{failed_of, name_of};
use crate::output::text::{clean, locators, note};

const MOST_LISTED: usize = 20;

pub fn summary(
    provenance: &v1::Provenance,
    files: &[v1::ImportedFile],
    tests: &[v1::ImportedTest],
    import: u64,
) -> String {
    let read = || files.iter().filter(|file| file.error.is_empty());
    if read().next().is_none() {
        return String::new();
    }
    let tally = |test: &v1::ImportedTest| test.outcomes.and_then(|outcomes| outcomes.imported);
    let mut failing: Vec<_> = tests.iter().filter(|test| tally(test).is_some_and(|tally| tally.failed > 0)).collect();
    failing.sort_by_key(|test| !test.flaky);
    let mut lines = Vec::new();
    for test in failing.iter().take(MOST_LISTED) {
        let label = if test.flaky { style("flaky ").yellow() } else { style("failed").magenta() };
        lines.push(format!("{}  {}  (failed {})", label.bold(), clean(&test.id), failed_of(tally(test))));
        lines.extend(test.locators.clone().map(|found| locators(&found.into()).trim_end().to_owned()));
    }
    lines.extend((failing.len() > MOST_LISTED).then(|| format!("and {} more", failing.len() - MOST_LISTED)));
    let problems =
        files.iter().flat_map(|file| file.problems.iter().map(|problem| note(&format!("{}: {problem}", file.name))));
    lines.extend(problems.take(MOST_LISTED));
    if provenance.revision.as_ref().is_none_or(|revision| revision.commit.is_empty()) {
        lines.push(note(
            "There is no commit here, so only these files are taken to be of the same code. --commit names one.",
        ));
    }

    let (duplicates, new): (Vec<_>, Vec<_>) = read().partition(|file| file.duplicate);
    let place = format!("{} at {}", clean(&provenance.project), name_of(&provenance.revision));
    let cases = counted(new.iter().map(|file| u64::from(file.tests)).sum::<u64>(), "test");
    let flaky = failing.iter().filter(|test| test.flaky).count();
    lines.push(match (new.len(), duplicates.len()) {
        (0, stored) => format!("Nothing new for {place}: {} imported before.", counted(stored, "report")),
        (new, stored) => {
            let before = if stored > 0 {
                format!(" {} had been imported before.", counted(stored, "more report"))
            } else {
                String::new()
            };
            format!(
                "Imported {} with {cases} into {place}: {flaky} flaky, {} failed.{before}",
                counted(new, "report"),
                failing.len() - flaky
            )
        }
    });
    lines.extend((import > 0).then(|| format!("To take it back: flakesift forget --import {import}")));
    lines.join("\n") + "\n"
}
