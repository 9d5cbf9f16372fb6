//! Pictures, as inline SVG. They stretch to their box, so their labels are HTML and keep their size.
//!
//! A failure differs from a pass in its shape as well as its colour.

mod lanes;
mod outcomes;
mod rates;
mod shares;

use maud::{Markup, PreEscaped, html};

pub use self::{
    lanes::lanes,
    outcomes::{commits, key, recent, spark, strip, verdicts},
    rates::{interval, narrowing, posterior},
    shares::{magnitude, push},
};

/// It is 100 high. Without a `label` it only repeats text that stands beside it.
fn canvas(class: &str, width: usize, label: Option<&str>, shapes: Markup) -> Markup {
    html! {
        svg class=(class) viewBox={ "0 0 " (width.max(1)) " 100" } preserveAspectRatio="none"
            role=[label.map(|_| "img")] aria-label=[label] aria-hidden=[label.is_none().then_some("true")] { (shapes) }
    }
}

/// A path's data for a bar that stands on `floor`.
fn bar(left: f64, width: f64, floor: f64, height: f64) -> String {
    format!("M{left:.1} {floor}h{width:.1}v-{height:.0}h-{width:.1}z")
}

/// The points of a polyline or a polygon, from pairs that run from 0 to 1, rightwards and upwards.
fn points(pairs: impl Iterator<Item = (f64, f64)>) -> String {
    pairs.map(|(x, y)| format!("{:.2},{:.1} ", 100.0 * x, 100.0 * (1.0 - y))).collect()
}

fn axis(labels: impl IntoIterator<Item = String>) -> Markup {
    html! { div.axis aria-hidden="true" { @for label in labels { span { (label) } } } }
}

pub fn sieve() -> Markup {
    html! { span.sieve aria-hidden="true" { (PreEscaped(crate::ICON)) } }
}
