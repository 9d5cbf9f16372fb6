//! What `flakesift bisect` shows.

use console::style;
use flakesift_core::{
    outcome::Tally,
    report::{counted, percent},
};
use flakesift_proto::v1::{self, BisectState};

use super::{failed_of, short};
use crate::{
    git::Commit,
    output::{
        tables::table,
        text::{clean, failure},
    },
};

const MOST_ROWS: usize = 8;
const LEAST_SHOWN: f64 = 0.001;

pub fn progress(commit: &str, seen: Option<Tally>, error: Option<&String>) -> String {
    let found = match (seen, error) {
        (Some(tally), _) if tally.total() > 0 => format!("failed {}", failed_of(Some(tally.into()))),
        (_, Some(error)) => format!("cannot be tested: {}", failure("", error, 1)),
        (Some(_), None) => "gave no result".into(),
        (None, None) => "does not have the test".into(),
    };
    format!("{}  {found}", short(commit))
}

pub fn summary(answer: &v1::BisectResponse, commits: &[Commit], runs: u64) -> String {
    let subject = |hash: &str| {
        commits
            .iter()
            .find(|commit| commit.hash == hash)
            .map_or(String::new(), |commit| failure("", &commit.subject, 1))
    };
    let (test, chance) = (style(clean(&answer.test)).bold(), percent(answer.probability));
    let [first, last] = [answer.likeliest.first(), answer.likeliest.last()].map(|hash| hash.map_or("", String::as_str));
    let conclusion = match answer.state() {
        BisectState::Found if first == last => {
            let what = if answer.failure_rate > 0.9 { "fails nearly always" } else { "is flaky" };
            let rate = percent(answer.failure_rate);
            format!(
                "{test} {what} since {}, with probability {chance}: {}\nIt fails about {rate} of its runs from there on.",
                short(first),
                subject(first)
            )
        }
        BisectState::Found => format!(
            "{test} is flaky since one of the {} commits from {} to {}, with probability {chance}. Runs cannot tell them apart, as some always fail or do not build.",
            answer.likeliest.len(),
            short(first),
            short(last)
        ),
        BisectState::AlreadyFlaky => format!("{test} is flaky at the good commit too. Give an earlier one."),
        BisectState::NeverFails => format!(
            "{test} is not seen to be flaky at the bad commit, in its original order. `flakesift run --target` tries other orders."
        ),
        _ => format!(
            "The search for {test} reached its limit. The likeliest commit is {}, with probability {chance}.",
            short(last)
        ),
    };
    let mut likely: Vec<_> = answer.posterior.iter().filter(|commit| commit.probability >= LEAST_SHOWN).collect();
    likely.sort_by(|a, b| b.probability.total_cmp(&a.probability));
    let cells = |commit: &&v1::BisectedCommit| {
        [short(&commit.commit), percent(commit.probability), failed_of(commit.ordinary), subject(&commit.commit)]
    };
    let is_telling = answer.state() != BisectState::NeverFails;
    let rows = is_telling
        .then(|| table(["COMMIT", "PROBABILITY", "FAILED", "SUBJECT"], likely.iter().take(MOST_ROWS).map(cells)));
    format!(
        "{}{conclusion}\nThat took {}, among {}.\n",
        rows.unwrap_or_default(),
        counted(runs, "run"),
        counted(commits.len() - 1, "commit")
    )
}
