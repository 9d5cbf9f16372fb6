//! One job, live while it runs.

use flakesift_core::report::{JobState, Overview, Report, clean};
use flakesift_proto::v1;
use maud::{Markup, html};
use serde::{Serialize, Serializer, ser::Error};

use super::{Frame, Page, TestAddress, Viewer, heading};
use crate::{
    job,
    reports::Format,
    text::{capitalised, labels, status},
};

#[derive(Serialize)]
pub struct JobPage {
    pub job: v1::Job,
    /// Whose history its results go to.
    pub project: String,
    /// Its report, without the tests.
    #[serde(serialize_with = "without_tests")]
    pub summary: Report,
    pub overview: Overview,
}

fn without_tests<S: Serializer>(report: &Report, serializer: S) -> Result<S::Ok, S::Error> {
    let mut fields = serde_json::to_value(report).map_err(S::Error::custom)?;
    fields.as_object_mut().and_then(|fields| fields.remove("tests"));
    fields.serialize(serializer)
}

impl Page for JobPage {
    fn frame(&self) -> Frame<'_> {
        let is_live = self.summary.state == JobState::Running;
        Frame { title: format!("Job {}", self.job.id), section: "/jobs", project: &self.project, is_live }
    }

    fn content(&self, viewer: &Viewer) -> Markup {
        let Self { job, summary, overview, .. } = self;
        let is_running = summary.state == JobState::Running;
        let tests = TestAddress { project: self.project.clone(), job: job.id.parse().ok(), ..TestAddress::default() };
        let lead = html! {
            (clean(&self.project))
            @if let Some(revision) = job.revision.as_ref().filter(|revision| !revision.commit.is_empty()) {
                " at " (clean(&revision.name())) @if !revision.branch.is_empty() { " on " (clean(&revision.branch)) }
            }
            ", started " (viewer.ago(job.create_unix_millis))
            @if let Some(seed) = &summary.seed { ", seed " (seed) }
        };
        let actions = html! {
            @if !is_running {
                nav.actions aria-label="Reports" {
                    @for [name, ending, _] in Format::ALL.map(Format::names) { a.button href={ "/jobs/" (job.id) "/report." (ending) } { (name) } }
                }
            } @else if viewer.may_change {
                form.actions method="post" action={ "/jobs/" (job.id) "/cancel" } { button #cancel.danger { "Cancel job" } }
            }
        };
        html! {
            (heading(html! { "Job " (job.id) " " (job::state(summary.state)) }, lead, actions))
            div { @if is_running { (self.progress(viewer)) } (job::errors(summary)) }
            div { @if overview.tests() > 0 { (job::figures(summary, overview)) } }
            div { (job::matrix(overview, &|id| Some(tests.of(id)))) }
            div { (job::narrowing(summary, overview)) }
            div { (job::notes(summary)) }
        }
    }
}

impl JobPage {
    fn progress(&self, viewer: &Viewer) -> Markup {
        let mut progress = self.job.progress.clone().unwrap_or_default();
        let done = progress.seconds_left.map(|_| (progress.rounds, progress.rounds + progress.rounds_left + 1));
        let wanted =
            if self.job.require.is_empty() { String::new() } else { format!(" with {}", labels(&self.job.require)) };
        let text = if progress.slots == 0 && progress.runs_going == 0 && !viewer.is_local {
            format!("waiting for a worker{wanted}")
        } else if progress.tests == 0 {
            "building and collecting tests".into()
        } else {
            // Another process's slots are not known, but its pace is.
            let pace = self.summary.cost.wall_seconds / f64::from(progress.rounds.max(1));
            let by_pace = |by_one_slot: f64| by_one_slot.min(pace * f64::from(progress.rounds_left + 1));
            progress.seconds_left =
                progress.seconds_left.map(|left| if viewer.is_local { by_pace(left) } else { left });
            status(&progress)
        };
        html! {
            div.card.progress {
                p { (capitalised(&text)) }
                progress aria-label="Rounds" value=[done.map(|(done, _)| done)] max=[done.map(|(_, all)| all)] {}
            }
        }
    }
}
