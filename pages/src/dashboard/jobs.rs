//! The list of jobs.

use flakesift_core::report::{clean, duration, with_commas};
use flakesift_proto::{decode_state, v1};
use maud::{Markup, html};
use serde::Serialize;

use super::{Frame, Page, Viewer, heading};
use crate::{
    job,
    parts::{command, empty},
};

const COUNTS: [&str; 5] = ["Tests", "Flaky", "Broken", "Undecided", "Runs"];

#[derive(Serialize)]
pub struct JobsPage {
    /// Newest first.
    pub jobs: Vec<v1::Job>,
    /// The `before` of the next page.
    pub next: Option<String>,
    /// Only for the navigation.
    #[serde(skip)]
    pub project: String,
}

impl Page for JobsPage {
    fn frame(&self) -> Frame<'_> {
        Frame { title: "Jobs".into(), section: "/jobs", project: &self.project, is_live: true }
    }

    fn content(&self, viewer: &Viewer) -> Markup {
        html! {
            (heading("Jobs", "Of all projects, newest first", html! {}))
            @if self.jobs.is_empty() {
                (empty("No jobs yet", html! { p { "Start one from a project's folder:" } (command(viewer.job_command())) }))
            } @else {
                div.card.flush {
                    table {
                        thead { tr { th { "Job" } th { "State" } th { "Started" } @for name in COUNTS { th.number { (name) } } th.number { "Time" } } }
                        tbody { @for job in &self.jobs { (row(job, viewer)) } }
                    }
                }
            }
            @if let Some(next) = &self.next { nav.pages aria-label="Pages" { a.button rel="next" href={ "/jobs?before=" (next) } { "Older jobs" } } }
        }
    }
}

fn row(job: &v1::Job, viewer: &Viewer) -> Markup {
    html! {
        tr {
            th scope="row" {
                a href={ "/jobs/" (job.id) } { b { "Job " (job.id) } }
                div.aside {
                    (clean(job.project_name()))
                    @if let Some(revision) = job.revision.as_ref().filter(|revision| !revision.commit.is_empty()) { " at " (clean(&revision.name())) }
                }
            }
            td data-label="State" { @if let Ok(state) = decode_state(job.state) { (job::state(state)) } }
            td data-label="Started" { (viewer.ago(job.create_unix_millis)) }
            @for (name, count) in COUNTS.into_iter().zip(job.numbers()) { td.number data-label=(name) { (count.map_or("–".into(), with_commas)) } }
            td.number data-label="Time" { (job.counts.map_or("–".into(), |counts| duration(counts.wall_seconds))) }
        }
    }
}
