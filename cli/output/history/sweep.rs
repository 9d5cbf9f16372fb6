//! What `flakesift sweep` shows.

use std::collections::HashMap;

use console::style;
use flakesift_core::report::counted;
use flakesift_proto::v1;
use serde::Serialize;

use super::{change, labelled, listed, name_of, short, signature, words};
use crate::output::{
    tables::table,
    text::{clean, failure, note},
};

const MOST_TESTS: usize = 50;
const MOST_SIGNATURES: usize = 4;
const STRIP_WIDTH: usize = 80;

pub fn introduction(commits: usize, reused: usize, repeats: Option<u32>) -> String {
    let runs = repeats.map_or("until its tests are settled".into(), |repeats| counted(repeats, "time"));
    let others = if reused > 0 {
        format!(". {} had enough runs already", counted(reused, "more commit"))
    } else {
        String::new()
    };
    format!("Running the suite {runs} at each of {}{others}", counted(commits - reused, "commit"))
}

pub fn progress(commit: &SweptCommit, counts: &v1::Counts) -> String {
    let found = match commit.state {
        State::DoesNotBuild => "does not build".to_owned(),
        _ => format!(
            "{}, {} flaky, {} not passing",
            counted(counts.tests, "test"),
            counts.flaky,
            counts.broken + counts.undecided
        ),
    };
    format!("{}  {found}  {}", short(&commit.commit), style(failure("", &commit.subject, 1)).dim())
}

pub fn summary(commits: &[SweptCommit], summary: &v1::SweepSummary, tests: &[v1::SweptTest]) -> String {
    let mut failing: Vec<_> = tests.iter().filter(|test| !test.commits.is_empty()).collect();
    failing.sort_by_key(|test| test.changes.is_empty());
    let mut text: String = failing.iter().take(MOST_TESTS).map(|test| of_test(test, commits) + "\n").collect();
    if failing.len() > MOST_TESTS {
        text += &format!("{} failed too. --json has them all.\n\n", counted(failing.len() - MOST_TESTS, "more test"));
    }
    if !failing.is_empty() {
        text += &format!(
            "{}\n\n",
            style("Commits are oldest first: . passes, ~ is flaky, X always fails, ? has no result.").dim()
        );
    }
    for commit in commits.iter().filter(|commit| !commit.errors.is_empty()) {
        let what = if commit.state == State::DoesNotBuild {
            "does not build, and was passed over"
        } else {
            "was tested in part"
        };
        text +=
            &format!("{}\n", note(&format!("{} {what}: {}", short(&commit.commit), failure("", &commit.errors[0], 3))));
    }
    if let unreached @ 1.. = commits.iter().filter(|commit| commit.state == State::NotReached).count() {
        text += &format!(
            "{}\n",
            note(&format!("A limit left {} untested. --reuse goes on from here.", counted(unreached, "commit")))
        );
    }
    let cells = |level: &v1::LevelSummary| {
        [
            words(level.level()),
            level.flaky_tests.to_string(),
            level.consistently_failing_tests.to_string(),
            large(&level.distinct_histories),
        ]
    };
    text += &table(
        ["RESULTS BY", "FLAKY TESTS", "WITH CONSISTENT FAILURES", "DISTINCT HISTORIES"],
        summary.levels.iter().map(cells),
    );
    let depending = tests.iter().filter(|test| test.depends_on_commit).count();
    text + &format!(
        "{} at {}, {:.1} commits for a test on average: {} flaky, {} with consistent failures, {depending} depending on the commit.\n",
        counted(summary.total_tests, "test"),
        counted(summary.total_commits, "commit"),
        summary.mean_commits_per_test,
        summary.flaky_tests,
        summary.consistently_failing_tests
    )
}

/// A whole number of any size.
fn large(digits: &str) -> String {
    let mut all = digits.chars().filter(char::is_ascii_digit);
    match digits.parse() {
        Ok(number @ ..1_000_000_000_000_000) => flakesift_core::report::with_commas(number),
        _ => format!(
            "{}.{}e{}",
            all.next().unwrap_or('0'),
            all.take(2).collect::<String>(),
            digits.len().saturating_sub(1)
        ),
    }
}

fn of_test(test: &v1::SweptTest, commits: &[SweptCommit]) -> String {
    let hash =
        |revision: &Option<v1::Revision>| revision.as_ref().map(|revision| revision.commit.clone()).unwrap_or_default();
    let tallies: HashMap<String, v1::Tally> =
        test.commits.iter().map(|at| (hash(&at.revision), at.ordinary.unwrap_or_default())).collect();
    let mark = |commit: &SweptCommit| match tallies.get(&commit.commit) {
        None => '?',
        Some(v1::Tally { failed: 0, .. }) => '.',
        Some(v1::Tally { passed: 0, .. }) => 'X',
        Some(_) => '~',
    };
    let position = |revision: &Option<v1::Revision>| {
        commits.iter().position(|commit| commit.commit == hash(revision)).unwrap_or(0)
    };
    let described = |found: &v1::BehaviourChange| {
        let [first, last] = [position(&found.certainly_after) + 1, position(&found.at_the_latest)];
        let doubt = commits.get(first).filter(|_| first < last).map(|first| {
            format!("\nor at any commit from {} to {}", short(&first.commit), name_of(&found.at_the_latest))
        });
        let subject = style(failure("", &commits[position(&found.revision)].subject, 1)).dim();
        format!("{}  {subject}{}", change(found), doubt.unwrap_or_default())
    };
    let p = match test.corrected_p_value {
        p @ 0.001.. => format!("p = {p:.3}"),
        p => format!("p {} {p:.1e}", if test.p_value_method() == v1::PValueMethod::Bound { '<' } else { '=' }),
    };
    let dependence = if test.depends_on_commit { "depend" } else { "are not shown to depend" };
    [
        format!("{}\n", style(clean(&test.id)).bold()),
        listed("commits", commits.chunks(STRIP_WIDTH).map(|row| row.iter().map(mark).collect())),
        labelled("results", &format!("{dependence} on the commit ({p}, corrected)")),
        listed("changes", test.changes.iter().map(described)),
        listed("failures", test.signatures.iter().take(MOST_SIGNATURES).map(signature)),
    ]
    .concat()
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    Tested,
    Reused,
    DoesNotBuild,
    /// A limit ended the sweep first.
    NotReached,
}

#[derive(Serialize)]
pub struct SweptCommit {
    pub commit: String,
    pub subject: String,
    pub state: State,
    pub job: Option<String>,
    pub runs: u64,
    /// For a commit that was tested: the parts of the suite that could not be collected.
    pub errors: Vec<String>,
}
