//! The small pieces of markup that several pages share.

use flakesift_core::report::{TestReport, Verdict, clean, percent};
use maud::{DOCTYPE, Markup, PreEscaped, Render, html};

use crate::{
    charts,
    text::{shortened, split_id},
};

const LONGEST_ID: usize = 400;

/// A colour, which only ever repeats what a word or a shape says.
#[derive(Clone, Copy, Debug)]
pub enum Tone {
    Red,
    Amber,
    Violet,
    Blue,
    Green,
    Grey,
}

impl Render for Tone {
    fn render_to(&self, out: &mut String) {
        out.push_str(&flakesift_proto::word(self));
    }
}

impl From<Verdict> for Tone {
    fn from(verdict: Verdict) -> Self {
        match verdict {
            Verdict::Od => Self::Red,
            Verdict::Nod => Self::Amber,
            Verdict::Broken => Self::Violet,
            Verdict::Undecided => Self::Blue,
            Verdict::Skipped => Self::Grey,
            Verdict::NonFlaky => Self::Green,
        }
    }
}

pub fn badge(tone: Tone, label: &str) -> Markup {
    html! { span.badge.(tone) { (label) } }
}

pub fn verdict(test: &TestReport) -> Markup {
    html! {
        (badge(if test.is_only_provoked() { Tone::Blue } else { test.verdict.into() }, test.label()))
        @if let Some(excuse) = &test.excuse { " " (badge(Tone::Grey, &flakesift_proto::word(excuse.code))) }
    }
}

pub fn name(id: &str) -> Markup {
    let id = clean(&shortened(id, LONGEST_ID));
    let (place, own) = split_id(&id);
    html! { bdi.name { @if !place.is_empty() { span.place { (place) } wbr; } (own) } }
}

/// A test's name, which leads to `address` if there is one.
pub fn linked(id: &str, address: Option<String>) -> Markup {
    html! { @if let Some(address) = address { a.test href=(address) { (name(id)) } } @else { (name(id)) } }
}

pub fn range(lower: f64, upper: f64) -> String {
    format!("{}–{}", percent(lower).trim_end_matches('%'), percent(upper))
}

pub fn rate(mean: f64, lower: f64, upper: f64) -> Markup {
    html! { div.rate { b { (percent(mean)) } " " span.quiet { (range(lower, upper)) } (charts::interval(mean, lower, upper)) } }
}

/// One of the figures at the top of a page, in a `dl.figures`.
pub fn figure(label: &str, value: impl Render, detail: impl Render) -> Markup {
    html! { div { dt { (label) } dd.value { (value) } dd.quiet { (detail) } } }
}

pub fn card(heading: &str, lead: impl Render, content: Markup) -> Markup {
    html! { section.card { header { h2 { (heading) } p.quiet { (lead) } } (content) } }
}

/// It stands where a list would, and says how to fill that.
pub fn empty(heading: &str, advice: Markup) -> Markup {
    html! { section.card.empty { (charts::sieve()) h2 { (heading) } (advice) } }
}

/// The dashboard's script adds a button that copies it.
pub fn command(text: &str) -> Markup {
    html! { div.command { pre { code { (clean(text)) } } } }
}

/// A whole page that needs nothing else, and has no script.
pub fn file(title: &str, content: Markup) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "flakesift: " (title) }
                link rel="icon" href="data:,";
                style { (PreEscaped(crate::STYLE)) }
            }
            body {
                header.top { div { span.brand { (charts::sieve()) "flakesift" } } }
                main { (content) }
            }
        }
    };
    page.into_string()
}
