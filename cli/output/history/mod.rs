//! What the commands about history print.
//!
//! The history service's answers go in, and text or rows come out. Nothing here judges a test.

pub mod bisect;
pub mod forget;
pub mod import;
pub mod record;
pub mod rows;
pub mod sweep;
pub mod triage;

use flakesift_core::report::{Verdict, counted, with_commas};
use flakesift_proto::{decode_kind, v1, word};

use crate::output::text::{clean, failure};

fn name_of(revision: &Option<v1::Revision>) -> String {
    clean(&revision.clone().unwrap_or_default().name())
}

fn short(commit: &str) -> String {
    clean(&v1::Revision { commit: commit.to_owned(), ..v1::Revision::default() }.name())
}

/// "flakiness introduced".
fn words(value: impl std::fmt::Debug) -> String {
    word(value).replace('-', " ")
}

fn state(standing: &v1::Standing) -> String {
    match standing.state() {
        v1::TestState::Od => Verdict::Od.label(decode_kind(standing.kind).ok()).into(),
        v1::TestState::Nod => Verdict::Nod.label(None).into(),
        state => word(state),
    }
}

/// "3 of 30 runs".
fn failed_of(tally: Option<v1::Tally>) -> String {
    let v1::Tally { passed, failed } = tally.unwrap_or_default();
    format!("{} of {}", with_commas(failed.into()), counted(u64::from(passed) + u64::from(failed), "run"))
}

/// A line with a label. Further lines of `text` stand under its first.
fn labelled(label: &str, text: &str) -> String {
    format!("  {label:<11}{}\n", text.replace('\n', "\n             "))
}

/// The label comes only before the first.
fn listed(label: &str, items: impl Iterator<Item = String>) -> String {
    items.enumerate().map(|(at, item)| labelled(if at == 0 { label } else { "" }, &item)).collect()
}

fn change(change: &v1::BehaviourChange) -> String {
    let (before, after) = (failed_of(change.before), failed_of(change.after));
    format!("{}  {}: it failed {before} before, and {after} after", name_of(&change.revision), words(change.kind()))
}

fn signature(signature: &v1::Signature) -> String {
    let text = Some(failure(&signature.r#type, &signature.pattern, 1)).filter(|text| !text.is_empty());
    let counts = [
        (signature.ordinary_failures > 0).then(|| counted(signature.ordinary_failures, "time")),
        (signature.other_failures > 0)
            .then(|| format!("{} in other orders and experiments", counted(signature.other_failures, "time"))),
        (signature.distinct_messages > 1).then(|| format!("with {} messages", signature.distinct_messages)),
    ];
    format!(
        "{}  ({})",
        text.as_deref().unwrap_or("no message"),
        counts.into_iter().flatten().collect::<Vec<_>>().join(", ")
    )
}
