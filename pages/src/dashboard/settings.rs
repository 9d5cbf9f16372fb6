//! Each project's settings.

use flakesift_core::{history::stability::MOST_WINDOW, report::clean};
use flakesift_proto::v1;
use maud::{Markup, html};
use serde::Serialize;

use super::{Frame, Page, Viewer, address::of_section, heading};
use crate::parts::{card, command, empty};

#[derive(Serialize)]
pub struct SettingsPage {
    pub projects: Vec<v1::Project>,
    /// The one that is shown.
    #[serde(skip)]
    pub project: String,
    #[serde(skip)]
    pub was_saved: bool,
    /// The shown project has the values of a form that was sent after its sign-in had expired.
    #[serde(skip)]
    pub is_unsaved: bool,
}

impl SettingsPage {
    /// Where to look once a project's settings are saved.
    pub fn after_saving(project: &str) -> String {
        of_section("/settings", project) + "&saved=true"
    }
}

impl Page for SettingsPage {
    fn frame(&self) -> Frame<'_> {
        Frame { title: "Settings".into(), section: "/settings", project: &self.project, is_live: false }
    }

    fn content(&self, viewer: &Viewer) -> Markup {
        html! {
            (heading("Settings", clean(&self.project), html! {}))
            @if self.projects.len() > 1 {
                nav.chips aria-label="Projects" {
                    @for v1::Project { name, .. } in &self.projects {
                        a href=(of_section("/settings", name)) aria-current=[(*name == self.project).then_some("true")] { (clean(name)) }
                    }
                }
            }
            @if self.was_saved { p.notice.green role="status" { "Saved." } }
            @if self.is_unsaved { p.notice.blue role="status" { "Your edits are below, and are not saved yet." } }
            @match self.projects.iter().find(|project| project.name == self.project) {
                Some(project) => (card("Stability and healing", "A test's stability is its share of passes in its last ordinary runs, and less if its failures form a pattern.", form(project, viewer))),
                None => (empty("No projects yet", html! { p { "A project gets its settings with its first results:" } (command(viewer.job_command())) })),
            }
        }
    }
}

fn form(project: &v1::Project, viewer: &Viewer) -> Markup {
    html! {
        form.fields method="post" action="/settings" {
            input type="hidden" name="project" value=(project.name);
            div {
                label for="window" { "Stability window" }
                input #window type="number" name="stability_window" min="1" max=(MOST_WINDOW) required value=(project.stability_window)
                    disabled[!viewer.may_change] aria-describedby="about-window";
                p #about-window.quiet { "How many of its last runs count, from 1 to " (MOST_WINDOW) "." }
            }
            div {
                label for="threshold" { "Stability threshold" }
                input #threshold type="number" name="stability_threshold" min="0" max="1" step="any" required value=(project.stability_threshold)
                    disabled[!viewer.may_change] aria-describedby="about-threshold";
                p #about-threshold.quiet { "A test is unstable below this, from 0 to 1." }
            }
            div {
                label for="heal" { "Unstable locators" }
                select #heal name="auto_heal" disabled[!viewer.may_change] aria-describedby="about-heal" {
                    option value="true" selected[project.auto_heal] { "Heal in each job" }
                    option value="false" selected[!project.auto_heal] { "Only flag" }
                }
                p #about-heal.quiet { "The healer proposes and verifies a new locator. It changes none of your files." }
            }
            @if viewer.may_change { button.primary { "Save" } } @else { p { "Changing these needs the submit token." } }
        }
    }
}
