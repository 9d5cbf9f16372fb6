//! The list of workers.

use flakesift_core::report::{clean, counted, with_commas};
use flakesift_proto::{
    v1::{self, WorkerState},
    word,
};
use maud::{Markup, html};
use serde::Serialize;

use super::{Frame, Page, Viewer, heading, seconds};
use crate::{
    parts::{Tone, badge, command, empty},
    text::labels,
};

#[derive(Serialize)]
pub struct WorkersPage {
    pub workers: Vec<v1::Worker>,
    /// Only for the navigation.
    #[serde(skip)]
    pub project: String,
    /// Workers come and go only on a coordinator.
    #[serde(skip)]
    pub is_live: bool,
}

impl Page for WorkersPage {
    fn frame(&self) -> Frame<'_> {
        Frame { title: "Workers".into(), section: "/workers", project: &self.project, is_live: self.is_live }
    }

    fn content(&self, viewer: &Viewer) -> Markup {
        let sum = |of: fn(&v1::Worker) -> u32| self.workers.iter().map(|worker| u64::from(of(worker))).sum::<u64>();
        let (busy, slots) = (with_commas(sum(|worker| worker.busy_slots)), counted(sum(|worker| worker.slots), "slot"));
        let lead = match self.workers.len() {
            0 => String::new(),
            workers => format!("{}, with {busy} of {slots} busy", counted(workers, "worker")),
        };
        html! {
            (heading("Workers", lead, html! {}))
            @if viewer.is_local {
                (empty("A local store has no workers", html! {
                    p { code { "flakesift run" } " brings its own. To share machines among jobs, start a coordinator:" }
                    (command("flakesift coordinator --store DIR --http 127.0.0.1:7434"))
                }))
            } @else if self.workers.is_empty() {
                (empty("No workers", html! { p { "Jobs wait until one joins:" } (command("flakesift worker --coordinator URL")) }))
            } @else {
                div.card.flush {
                    table {
                        thead { tr { th { "Worker" } th { "State" } th { "Busy slots" } th.number { "Runs" } th.number { "Silent for" } th { "Version" } } }
                        tbody { @for worker in &self.workers { (row(worker)) } }
                    }
                }
            }
        }
    }
}

fn row(worker: &v1::Worker) -> Markup {
    let tone = if worker.state() == WorkerState::Ready { Tone::Green } else { Tone::Grey };
    html! {
        tr {
            th scope="row" { bdi.name { (clean(&worker.name)) } div.aside { (labels(&worker.labels)) } }
            td data-label="State" { (badge(tone, &word(worker.state()))) }
            td data-label="Busy slots" {
                div.slots { progress aria-hidden="true" value=(worker.busy_slots) max=(worker.slots) {} (worker.busy_slots) " of " (worker.slots) }
            }
            td.number data-label="Runs" { (with_commas(worker.runs)) }
            td.number data-label="Silent for" { (seconds(worker.silent_millis)) }
            td data-label="Version" { (clean(&worker.version)) }
        }
    }
}
