//! The pages that stand in for another: a refusal, and the form that asks for a token.

use maud::{Markup, html};
use serde::Serialize;

use super::{Frame, Page, Viewer};
use crate::{
    charts,
    text::{capitalised, plain},
};

#[derive(Serialize)]
pub struct Problem {
    /// The status, in words.
    #[serde(skip)]
    pub title: &'static str,
    pub error: String,
}

#[derive(Serialize)]
pub struct SignIn {
    /// Where the viewer wanted to go.
    pub next: String,
    /// Why the last try failed.
    pub error: Option<String>,
}

/// Errors are worded for a terminal, with commands in backticks.
fn sentence(text: &str) -> Markup {
    let text = format!("{}.", capitalised(plain(text).trim_end_matches('.')));
    html! { @for (at, part) in text.split('`').enumerate() { @if at % 2 == 1 { code { (part) } } @else { (part) } } }
}

impl Page for Problem {
    fn frame(&self) -> Frame<'_> {
        Frame { title: self.title.into(), ..Frame::default() }
    }

    fn content(&self, _: &Viewer) -> Markup {
        html! { section.card.empty { (charts::sieve()) h1 { (self.title) } p { (sentence(&self.error)) } p { a href="/" { "Go to the flaky tests" } } } }
    }
}

impl Page for SignIn {
    fn frame(&self) -> Frame<'_> {
        Frame { title: "Sign in".into(), ..Frame::default() }
    }

    fn content(&self, viewer: &Viewer) -> Markup {
        html! {
            section.card.sign-in {
                h1 { "Sign in" }
                p.quiet {
                    @if viewer.is_local { "Open the address that " code { "flakesift ui" } " printed, or paste the token at its end." }
                    @else { "The coordinator's read token shows everything. Its submit token can also cancel jobs and change settings." }
                }
                @if let Some(error) = &self.error { p.notice.red role="alert" { (sentence(error)) } }
                form.fields method="post" action="/sign-in" {
                    input type="hidden" name="next" value=(self.next);
                    div { label for="token" { "Token" } input #token type="password" name="token" required autofocus autocomplete="current-password"; }
                    button.primary { "Sign in" }
                }
            }
        }
    }
}
