//! What `flakesift history` shows.

use console::style;
use flakesift_core::report::{counted, owned_by};
use flakesift_proto::v1;

use super::{change, failed_of, labelled, listed, name_of, signature, state, words};
use crate::output::{
    tables::{date, table},
    text::clean,
};

const MOST_CHANGES: usize = 10;
const MOST_SIGNATURES: usize = 8;

/// With this many of its latest commits.
pub fn of(test: &v1::TestRecord, commits: usize) -> String {
    let mut text = format!("{}\n", style(clean(&test.id)).bold());
    if !test.reported_as.is_empty() {
        text += &labelled("in reports", &clean(&test.reported_as));
    }
    if let Some(standing) = &test.standing {
        let has_began = standing.since.is_some() && standing.state() != v1::TestState::Gone;
        let since = if has_began { format!(" since {}", name_of(&standing.since)) } else { String::new() };
        text += &labelled("standing", &format!("{}{since}\n{}", state(standing), clean(&standing.sentences())));
        text.extend(owned_by(&standing.owners, &standing.culprit_owners).map(|owners| labelled("owners", &owners)));
    }
    text += &match &test.stability {
        Some(stability) => {
            // Five passes do not make a flaky test stable.
            let grade = if test.flaky { String::new() } else { format!(", {}", words(stability.grade())) };
            let runs = counted(stability.recent.len(), "ordinary run");
            let score = format!("{:.2} over its last {runs} ({}){grade}", stability.score, clean(&stability.recent));
            labelled("stability", &format!("{score}\n{}", clean(&stability.sentence)))
        }
        None => labelled("stability", "unknown, as no ordinary run has passed or failed"),
    };
    text += &labelled("failed", &format!("{} at {}", failed_of(test.ordinary), counted(test.total_commits, "commit")));
    text.extend(test.locators.clone().map(|found| crate::output::text::locators(&found.into())));
    text += &listed("changes", test.changes[test.changes.len().saturating_sub(MOST_CHANGES)..].iter().map(change));
    text += &listed("failures", test.signatures.iter().take(MOST_SIGNATURES).map(signature));

    let shown = &test.commits[test.commits.len().saturating_sub(commits)..];
    let headings = ["COMMIT", "BRANCH", "LAST RUN", "PASSED", "FAILED", "RESULTS", "SHUFFLED OR ALONE"];
    text += &format!("\n{}", table(headings, shown.iter().map(cells)));
    if shown.len() < test.total_commits as usize {
        text += &format!(
            "These are the latest {} of {} commits. --commits N shows more.\n",
            shown.len(),
            test.total_commits
        );
    }
    text
}

fn cells(results: &v1::CommitResults) -> [String; 7] {
    let (ordinary, distinct) = (results.ordinary.unwrap_or_default(), results.distinct.unwrap_or_default());
    let levels = [
        ("outcome", distinct.outcome),
        ("type", distinct.r#type),
        ("signature", distinct.signature),
        ("message", distinct.message),
    ];
    let mut varying: Vec<_> = levels.into_iter().filter(|(_, count)| *count > 1).collect();
    varying.dedup_by_key(|(_, count)| *count);
    let varying: Vec<String> = varying.into_iter().map(|(level, count)| format!("{count} by {level}")).collect();
    let variability = match distinct.outcome {
        0 if results.skipped > 0 => "skipped".to_owned(),
        0 => "-".to_owned(),
        _ if varying.is_empty() => "1".to_owned(),
        _ => varying.join(", "),
    };
    let add = |sum: v1::Tally, more: v1::Tally| v1::Tally {
        passed: sum.passed.saturating_add(more.passed),
        failed: sum.failed.saturating_add(more.failed),
    };
    let apart = [results.shuffled, results.isolated, results.probe].into_iter().flatten().reduce(add);
    let apart =
        apart.filter(|apart| *apart != v1::Tally::default()).map(|apart| format!("failed {}", failed_of(Some(apart))));
    let found = if results.verdict() == v1::Verdict::Od { ", OD" } else { "" };
    let branch = results.revision.as_ref().map(|revision| clean(&revision.branch)).filter(|branch| !branch.is_empty());
    [
        name_of(&results.revision),
        branch.unwrap_or("-".into()),
        date(results.unix_millis),
        ordinary.passed.to_string(),
        ordinary.failed.to_string(),
        variability,
        apart.map_or("-".into(), |apart| apart + found),
    ]
}

pub fn list(project: &v1::Project, tests: &[v1::UnstableTest]) -> String {
    let cells = |test: &v1::UnstableTest| {
        let (standing, stability) = (test.standing.clone().unwrap_or_default(), test.stability.as_ref());
        let stability = stability.map_or("-".into(), |own| clean(&own.recent));
        let owners = owned_by(&standing.owners, &standing.culprit_owners).map(|owners| format!(" Owners: {owners}."));
        [state(&standing), clean(&test.id), stability, clean(&standing.reason) + &owners.unwrap_or_default()]
    };
    let rows = if tests.is_empty() {
        String::new()
    } else {
        table(["STATE", "TEST", "LAST RUNS", "WHY"], tests.iter().map(cells))
    };
    let standings = || tests.iter().filter_map(|test| test.standing.as_ref());
    let [unstable, broken] = [v1::TestState::Unstable, v1::TestState::Broken]
        .map(|state| standings().filter(|own| own.state() == state).count());
    let flaky = counted(standings().filter(|own| own.is_flaky()).count(), "flaky test");
    format!("{rows}{} has {flaky}, {unstable} unstable and {broken} broken.\n", clean(&project.name))
}
