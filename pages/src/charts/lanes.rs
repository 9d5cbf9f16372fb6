//! The picture of a concurrent run: a row for each lane, and a bar for each test.

use flakesift_core::report::{Bar, TestReport, clean};
use maud::{Markup, html};

use super::{axis, canvas};

const WIDTH: f64 = 1000.0;
/// A quick test must still show.
const NARROWEST: f64 = 4.0;

/// It shows the time of the test and its first partner, and as much again around that.
pub fn lanes(test: &TestReport, bars: &[Bar]) -> Markup {
    let role = |bar: &Bar| match () {
        () if bar.id == test.id => "fail",
        () if test.partners.contains(&bar.id) => "reordered",
        () => "skip",
    };
    let pair = || bars.iter().filter(|bar| bar.id == test.id || test.partners.first() == Some(&bar.id));
    let first = pair().map(|bar| bar.start_micros).min().unwrap_or(0) as f64;
    let length = (pair().map(|bar| bar.end_micros).max().unwrap_or(0) as f64 - first).max(1.0);
    let (from, to) = ((first - length / 2.0).max(0.0), first + 1.5 * length);
    let place = |micros: u64| WIDTH * ((micros as f64 - from) / (to - from)).clamp(0.0, 1.0);
    let shown: Vec<&Bar> =
        bars.iter().filter(|bar| bar.end_micros as f64 >= from && bar.start_micros as f64 <= to).collect();
    let rows = shown.chunk_by(|a, b| a.lane == b.lane).map(|lane| {
        let shapes = html! {
            @for bar in lane {
                @let (left, right) = (place(bar.start_micros).min(WIDTH - NARROWEST), place(bar.end_micros));
                path class=(role(bar)) d=(super::bar(left, (right - left - 2.0).max(NARROWEST), 90.0, if role(bar) == "skip" { 40.0 } else { 80.0 })) {
                    title { (clean(&bar.id)) }
                }
            }
        };
        let ids: Vec<String> = lane.iter().map(|bar| clean(&bar.id)).collect();
        canvas("strip", WIDTH as usize, Some(&format!("A lane that ran {}", ids.join(", then "))), shapes)
    });
    html! {
        div.lanes { @for row in rows { (row) } }
        (axis([from, to].map(|micros| format!("{:.1} ms", micros / 1000.0))))
        ul.key {
            li { i.fail {} bdi { (clean(&test.id)) } ", which failed" }
            @for partner in test.partners.iter().filter(|id| shown.iter().any(|bar| bar.id == **id)) { li { i.reordered {} bdi { (clean(partner)) } } }
            @if shown.iter().any(|bar| role(bar) == "skip") { li { i.skip {} "other tests" } }
        }
    }
}
