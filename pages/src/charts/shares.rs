//! Bars for SHAP values. Each is drawn against the largest that it stands with.

use maud::{Markup, html};

use super::{bar, canvas};

fn length(value: f64, largest: f64) -> f64 {
    if largest > 0.0 { (value / largest).abs().min(1.0) } else { 0.0 }
}

pub fn magnitude(value: f64, largest: f64) -> Markup {
    canvas("bar", 100, None, html! { path.size d=(bar(0.0, 100.0 * length(value, largest), 100.0, 100.0)) {} })
}

/// Rightwards from the middle if it raises the risk.
pub fn push(value: f64, largest: f64) -> Markup {
    let width = 50.0 * length(value, largest);
    let (class, left) = if value > 0.0 { ("fail", 50.0) } else { ("pass", 50.0 - width) };
    canvas(
        "bar",
        100,
        None,
        html! { path class=(class) d=(bar(left, width, 100.0, 100.0)) {} path.zero d="M50 -40V140" {} },
    )
}
