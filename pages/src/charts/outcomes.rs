//! Pictures of passes and failures.

use std::collections::BTreeMap;

use flakesift_core::{
    outcome::{Mode, Side, Tally},
    report::{Column, Verdict, counted, with_commas},
};
use maud::{Markup, html};

use super::{axis, bar, canvas};
use crate::parts::Tone;

/// So that a few runs do not become a few slabs.
const FEWEST_COLUMNS: usize = 48;
const FEWEST_COMMITS: usize = 12;
/// Even one failure in a thousand must stand above a pass.
const LEAST_FAILURE: f64 = 22.0;
const PASS: f64 = 8.0;

/// One row of the outcome matrix.
pub fn strip(marks: &str, columns: &[Column]) -> Markup {
    let bars = |wanted: char, floor: f64, height: f64| -> String {
        marks.match_indices(wanted).map(|(at, _)| bar(at as f64 + 0.1, 0.8, floor, height)).collect()
    };
    let behind = |mode: Mode, height: f64| -> String {
        let own = columns.iter().enumerate().filter(|(_, column)| column.mode == mode);
        own.map(|(at, _)| bar(at as f64, 1.0, 100.0, height)).collect()
    };
    let shapes = html! {
        path.original d=(behind(Mode::Original, 100.0)) {}
        path.native d=(behind(Mode::Native, 7.0)) {}
        path.pass d=(bars('P', 88.0, 18.0)) {}
        path.fail d=(bars('F', 88.0, 76.0)) {}
        path.skip d=(bars('S', 53.0, 6.0)) {}
    };
    let [failed, passed] = ['F', 'P'].map(|mark| marks.matches(mark).count());
    canvas(
        "strip",
        columns.len().max(FEWEST_COLUMNS),
        Some(&format!("Failed {failed} and passed {passed} of these runs")),
        shapes,
    )
}

/// What the marks mean: each one's class, and its words.
pub fn key(marks: &[(&str, &str)]) -> Markup {
    html! { ul.key { @for (class, meaning) in marks { li { i class=(class) {} (meaning) } } } }
}

fn share(class: &str, tally: Tally, left: f64, width: f64) -> Markup {
    let height = LEAST_FAILURE.max(100.0 * tally.share(Side::Fail));
    html! {
        @if tally.failed > 0 { path class=(class) d=(bar(left, width, 100.0, height)) {} }
        @else if tally.passed > 0 { path.pass d=(bar(left, width, 100.0, PASS * 1.5)) {} }
    }
}

/// The share of failures at each commit, oldest first.
pub fn spark(commits: &[Tally]) -> Markup {
    let failing = commits.iter().filter(|tally| tally.failed > 0).count();
    let label = format!("It failed at {failing} of its latest {}", counted(commits.len(), "commit"));
    let shapes = html! { @for (at, &tally) in commits.iter().enumerate() { (share("fail", tally, at as f64, 0.7)) } };
    canvas("spark", flakesift_core::history::standing::SPARK_COMMITS, Some(&label), shapes)
}

/// Takes each commit's name, with its ordinary runs and its reordered ones.
pub fn commits(commits: &[(String, Tally, Tally)]) -> Markup {
    let width = commits.len().max(FEWEST_COMMITS);
    let is_split = commits.iter().any(|(_, _, reordered)| reordered.total() > 0);
    let shapes = html! {
        path.grid d={ "M0 0H" (width) "M0 50H" (width) } {}
        @for (at, (name, ordinary, reordered)) in (width - commits.len()..).zip(commits) {
            g {
                title { (name) ": failed " (ordinary.failed) " of " (counted(ordinary.total(), "ordinary run")) }
                @for (class, tally, left) in [("fail", ordinary, 0.1), ("reordered", reordered, 0.5)] {
                    @let height = if tally.failed > 0 { PASS.max(100.0 * tally.share(Side::Fail)) } else { PASS / 3.0 };
                    @let outline = bar(at as f64 + left, if is_split { 0.3 } else { 0.7 }, 100.0, height);
                    @if tally.total() > 0 { path class=(if tally.failed > 0 { class } else { "pass" }) d=(outline) {} }
                }
            }
        }
    };
    html! {
        div.scaled {
            (axis(["100%", "50%", "0%"].map(String::from)))
            (canvas("plot", width, Some("The share of runs that failed at each commit. The table has the numbers"), shapes))
        }
        (axis([String::new(), commits.last().map(|(name, ..)| name.clone()).unwrap_or_default()]))
    }
}

/// A window of runs: P for a pass and F for a failure.
pub fn recent(marks: &str) -> Markup {
    let words: Vec<&str> = marks.chars().map(|mark| if mark == 'P' { "pass" } else { "failure" }).collect();
    html! {
        span.recent role="img" aria-label={ "Its last runs: " (words.join(", ")) } {
            @for mark in marks.chars() { @if mark == 'P' { span.green { "✓" } } @else { span.red { "✕" } } }
        }
    }
}

pub fn verdicts(counts: &BTreeMap<Verdict, u64>) -> Markup {
    // One flaky test among thousands must still show.
    let least = counts.values().sum::<u64>() as f64 / 100.0;
    let weight = |count: &u64| (*count as f64).max(least);
    let (whole, mut left) = (counts.values().map(weight).sum::<f64>(), 0.0);
    let mut part = |count| {
        let width = 1000.0 * weight(count) / whole;
        left += width;
        bar(left - width, width - 2.0, 100.0, 100.0)
    };
    html! {
        (canvas("shares", 1000, None, html! { @for (&verdict, count) in counts { path.(Tone::from(verdict)) d=(part(count)) {} } }))
        ul.key {
            @for (&verdict, &count) in counts { li { i.dot.(Tone::from(verdict)) {} b { (with_commas(count)) } " " (verdict.label(None)) } }
        }
    }
}
