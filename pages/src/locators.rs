//! What became of a browser test's elements, and the repair.

use flakesift_core::report::{Locators, clean};
use maud::{Markup, html};

use crate::{
    parts::command,
    text::{capitalised, plain},
};

/// For a row of a list.
pub fn line(found: Option<&Locators>) -> Markup {
    html! { @if let Some(headline) = found.and_then(Locators::headline) { div.aside { bdi { (headline) } } } }
}

/// As rows of a list of facts.
pub fn facts(found: &Locators) -> Markup {
    html! { @for (label, lines) in found.reasons() { dt { (capitalised(label)) } dd { @for line in lines { div { bdi { (line) } } } } } }
}

/// As a row of such a list, if it is verified.
pub fn repair(found: &Locators, test: &str) -> Markup {
    html! {
        @if let Some(diff) = found.diff() {
            dt { "Repair" }
            dd {
                pre tabindex="0" {
                    @for line in plain(&diff).lines() {
                        span.green[line.starts_with('+')].red[line.starts_with('-')] { (line) "\n" }
                    }
                }
                (command(&format!("flakesift heal --apply {}", crate::text::quoted(&clean(test)))))
            }
        }
    }
}
