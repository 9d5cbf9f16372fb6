//! What `verify` and `fix` say of an edit.

use console::style;
use flakesift_core::{
    outcome::Tally,
    report::{FailureCount, counted, percent},
    verification::{FixState, Harm, OtherTests, Trial, Verification, VerifiedTest},
};

use super::text::{clean, failure, indented, row};

pub fn summary(Verification { tests, other_tests }: &Verification) -> String {
    let blocks = tests.iter().map(of_test).chain(other_tests.harmed.iter().map(of_harm));
    blocks.chain(of_others(other_tests)).map(|block| format!("\n{block}")).collect()
}

fn error_row(seen: &FailureCount) -> String {
    row("error", &failure(&seen.error_type, &seen.message, 3))
}

fn failed(tally: Tally) -> String {
    format!("failed {} of {}", tally.failed, counted(tally.total(), "run"))
}

pub fn of_test(test: &VerifiedTest) -> String {
    let label = match test.state {
        FixState::Fixed => style("fixed").green(),
        FixState::NotFixed => style("not fixed").red(),
        FixState::Unknown => style("unknown").yellow(),
    };
    let mut out = format!("{}  {}\n", label.bold(), style(clean(&test.id)).bold());
    if test.state != FixState::Fixed {
        out += &row("because", &indented(&test.reason, 0));
    }
    for trial @ Trial { description, before, after, .. } in &test.trials {
        if before.total() == 0 {
            out.extend((after.total() > 0).then(|| row("now", &format!("{} {}", failed(*after), clean(description)))));
            continue;
        }
        let has_passed = after.failed == 0 && after.passed >= trial.passes_needed();
        let is_enough = before.failed > 0 && has_passed && test.state != FixState::NotFixed;
        let bound =
            is_enough.then(|| format!(", which rules out its old rate of {} or more", percent(trial.old_rate())));
        out += &row("before", &format!("{} {}", failed(*before), clean(description)));
        out += &row("now", &format!("{} like those{}", failed(*after), bound.unwrap_or_default()));
    }
    out.extend(test.failure.iter().map(error_row));
    out.extend(test.warnings.iter().map(|warning| row("look at", &clean(warning))));
    out
}

fn of_harm(Harm { id, before, after, failure, .. }: &Harm) -> String {
    let head = format!("{}  {}\n", style("harmed").red().bold(), style(clean(id)).bold());
    head + &row("before", &failed(*before)) + &row("now", &failed(*after)) + &error_row(failure)
}

fn of_others(OtherTests { runs, only_nearby, harmed, unsettled }: &OtherTests) -> Option<String> {
    let head = format!("No other test failed because of the edit, in {}", counted(*runs, "run"));
    Some(match (unsettled.first(), only_nearby) {
        _ if *runs == 0 || !harmed.is_empty() => return None,
        (Some(id), _) => format!("{} failed with the edit and not without, and was not checked further.\n", clean(id)),
        (None, Some(tests)) => {
            format!("{head} of the {} near it. A larger --budget runs the whole suite.\n", counted(*tests, "test"))
        }
        (None, None) => format!("{head} of the whole suite.\n"),
    })
}

pub fn next_steps(is_recorded: bool, is_quarantined: bool) -> String {
    let history = match is_recorded {
        true => "The history has the fix.",
        false => "The history will have the fix once it is committed.",
    };
    let release = if is_quarantined { " `flakesift quarantine release` then ends the quarantine." } else { "" };
    format!("{history}{release}\n")
}
