//! What `flakesift triage` shows.

use console::style;
use flakesift_core::report::{counted, percent};
use flakesift_proto::v1::{self, Judgement};

use super::{labelled, name_of};
use crate::output::text::{clean, failure, note};

const MOST_LISTED: usize = 50;

/// Those of tests that are not quarantined.
pub fn counting(failures: &[v1::TriagedFailure]) -> impl Iterator<Item = &v1::TriagedFailure> {
    failures.iter().filter(|failure| failure.quarantined_as.is_empty())
}

pub fn summary(
    head: &v1::Revision,
    tests: u32,
    failures: &[v1::TriagedFailure],
    notes: &[String],
    has_rerun: bool,
) -> String {
    let mut text: String = failures.iter().take(MOST_LISTED).map(|failure| of_failure(failure) + "\n").collect();
    if failures.len() > MOST_LISTED {
        text += &format!(
            "{} are not shown. --json has them all.\n\n",
            counted(failures.len() - MOST_LISTED, "more failure")
        );
    }
    let count = |judgement| counting(failures).filter(|failure| failure.judgement() == judgement).count();
    text.extend(notes.iter().map(|text| note(text) + "\n"));
    if count(Judgement::Unknown) > 0 && !has_rerun {
        text += &(note("--rerun settles unknown failures, by running their tests here and at the base.") + "\n");
    }
    let found = match failures.len() {
        0 => "none failed".into(),
        _ => format!(
            "{}, {} unknown, {}",
            counted(count(Judgement::Regression), "regression"),
            count(Judgement::Unknown),
            counted(count(Judgement::KnownFlake), "known flake")
        ),
    };
    let quarantined = match failures.len() - counting(failures).count() {
        0 => String::new(),
        tests => format!(", {tests} quarantined"),
    };
    text + &format!("{} at {}: {found}{quarantined}.\n", counted(tests, "test"), clean(&head.name()))
}

fn of_failure(triaged: &v1::TriagedFailure) -> String {
    // No history makes either certain.
    let chance = |chance: f64| if chance > 0.999 { "over 99.9%".into() } else { percent(chance.max(0.001)) };
    let flake = triaged.flake_probability;
    let (label, odds) = match triaged.judgement() {
        Judgement::KnownFlake => (style("known flake").yellow(), format!("{} that it is a flake", chance(flake))),
        Judgement::Regression if triaged.before.unwrap_or_default() == v1::Tally::default() => (
            style("regression").red(),
            format!("{} that {} or an earlier commit caused it", chance(1.0 - flake), name_of(&triaged.since)),
        ),
        Judgement::Regression => {
            (style("regression").red(), format!("{} that {} caused it", chance(1.0 - flake), name_of(&triaged.since)))
        }
        _ => (style("unknown").cyan(), format!("{} that it is a flake", chance(flake))),
    };
    let error = Some(failure(&triaged.r#type, &triaged.message, 2)).filter(|error| !error.is_empty());
    [
        format!("{}  {}\n", label.bold(), style(clean(&triaged.id)).bold()),
        error.map(|error| labelled("error", &error)).unwrap_or_default(),
        labelled("chance", &odds),
        labelled("reason", &clean(&triaged.reason)),
        if triaged.quarantined_as.is_empty() { String::new() } else { labelled("excused", "It is quarantined.") },
    ]
    .concat()
}
