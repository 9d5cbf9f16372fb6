//! The dashboard's pages. Each is a struct, which is also its JSON.

mod address;
mod job;
mod jobs;
mod settings;
mod status;
mod test;
mod tests;
mod workers;

use flakesift_core::report::{counted, duration};
use maud::{DOCTYPE, Markup, html};
use serde::Serialize;

pub use self::{
    address::{Filter, TestAddress},
    job::JobPage,
    jobs::JobsPage,
    settings::SettingsPage,
    status::{Problem, SignIn},
    test::{Finding, TestPage},
    tests::TestsPage,
    workers::WorkersPage,
};
use crate::charts;

const SECTIONS: [(&str, &str); 4] =
    [("/tests", "Flaky tests"), ("/jobs", "Jobs"), ("/workers", "Workers"), ("/settings", "Settings")];

/// Who is looking, and when.
#[derive(Clone, Copy, Debug, Default)]
pub struct Viewer {
    pub may_read: bool,
    pub may_change: bool,
    pub may_sign_out: bool,
    /// The dashboard is that of `flakesift ui`.
    pub is_local: bool,
    pub now_unix_millis: u64,
}

/// What the layout needs to know of a page.
#[derive(Default)]
pub struct Frame<'a> {
    title: String,
    /// Its path in the navigation.
    section: &'static str,
    /// The navigation stays with it.
    project: &'a str,
    /// It is fetched again every few seconds.
    is_live: bool,
}

pub trait Page: Serialize {
    fn frame(&self) -> Frame<'_>;

    fn content(&self, viewer: &Viewer) -> Markup;

    fn html(&self, viewer: &Viewer) -> String {
        let Frame { title, section, project, is_live } = self.frame();
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { (title) " · flakesift" }
                    link rel="icon" href="/assets/icon.svg";
                    link rel="stylesheet" href="/assets/style.css";
                    script type="module" src="/assets/dashboard.js" {}
                }
                body {
                    a.skip href="#content" { "Skip to the content" }
                    header.top { div {
                        a.brand href="/" { (charts::sieve()) "flakesift" }
                        @if viewer.may_read {
                            nav aria-label="Sections" {
                                @for (path, name) in SECTIONS {
                                    a href=(address::of_section(path, project)) aria-current=[(path == section).then_some("page")] { (name) }
                                }
                            }
                        }
                        div.session {
                            @if is_live { button #pause type="button" hidden { "Pause updates" } }
                            @if viewer.may_sign_out {
                                @if !viewer.may_change { span.quiet { "Read only" } }
                                form method="post" action="/sign-out" { button { "Sign out" } }
                            }
                        }
                    } }
                    main #content tabindex="-1" data-live[is_live] { (self.content(viewer)) }
                }
            }
        };
        page.into_string()
    }
}

impl Viewer {
    /// "3 days ago", with the exact time behind it.
    fn ago(&self, unix_millis: u64) -> Markup {
        let Some(time) = unix_millis.try_into().ok().and_then(|millis| jiff::Timestamp::from_millisecond(millis).ok())
        else {
            return html! { "–" };
        };
        let text =
            match self.now_unix_millis.saturating_add(60_000).checked_sub(unix_millis).map(|millis| millis / 60_000) {
                Some(0..=1) => "just now".into(),
                Some(minutes @ ..=60) => format!("{} min ago", minutes - 1),
                Some(minutes @ ..=1440) => format!("{} ago", counted(minutes / 60, "hour")),
                Some(minutes @ ..=43_200) => format!("{} ago", counted(minutes / 1440, "day")),
                _ => time.strftime("%Y-%m-%d").to_string(),
            };
        html! { time datetime=(time) title=(time.strftime("%Y-%m-%d %H:%M UTC")) { (text) } }
    }

    /// The command that starts a job which this dashboard shows.
    fn job_command(&self) -> &'static str {
        if self.is_local { "flakesift run" } else { "flakesift submit" }
    }
}

fn heading(title: impl maud::Render, lead: impl maud::Render, actions: Markup) -> Markup {
    html! { header.heading { div { h1 { (title) } p.quiet { (lead) } } (actions) } }
}

fn seconds(millis: u64) -> String {
    duration(millis as f64 / 1000.0)
}
