//! One test: its present finding, and its history.

use flakesift_core::{
    history::ranking::Ranked,
    outcome::Tally,
    report::{TestReport, clean, counted, percent},
    score::Prior,
};
use flakesift_proto::{decode_verdict, v1, word};
use maud::{Markup, html};
use serde::Serialize;

use super::{
    Frame, Page, TestAddress, Viewer, heading,
    tests::{harm, state, trend},
};
use crate::{
    charts, finding, locators,
    parts::{self, badge, card, command, figure, range},
    text::{capitalised, failure, shortened, split_id},
};

const UNFOLDED_COMMITS: usize = 6;

#[derive(Serialize)]
pub struct TestPage {
    #[serde(skip)]
    pub address: TestAddress,
    /// These two are missing until a job that has the test has ended, or it is imported.
    pub standing: Option<Ranked>,
    pub history: Option<v1::TestRecord>,
    pub finding: Option<Finding>,
    /// The first of the tests that it pollutes, and how many there are.
    pub victims: Vec<String>,
    pub total_victims: usize,
}

#[derive(Serialize)]
pub struct Finding {
    pub job: String,
    #[serde(skip)]
    pub prior: Prior,
    #[serde(flatten)]
    pub test: TestReport,
}

fn tally(wire: Option<v1::Tally>) -> Tally {
    wire.map(|v1::Tally { passed, failed }| Tally { passed, failed }).unwrap_or_default()
}

fn name_of(revision: &Option<v1::Revision>) -> String {
    clean(&revision.clone().unwrap_or_default().name())
}

fn day(unix_millis: u64) -> String {
    jiff::Timestamp::from_millisecond(unix_millis as i64)
        .map(|time| time.strftime("%Y-%m-%d").to_string())
        .unwrap_or_default()
}

fn failed_of(tally: Tally) -> String {
    format!("{} of {}", tally.failed, tally.total())
}

impl Page for TestPage {
    fn frame(&self) -> Frame<'_> {
        let title = clean(&shortened(split_id(&self.address.id).1, 100));
        Frame { title, section: "/tests", project: &self.address.project, is_live: false }
    }

    fn content(&self, viewer: &Viewer) -> Markup {
        let link = |id: &str| Some(TestAddress { job: None, ..self.address.clone() }.of(id));
        let found = self.finding.as_ref();
        let badge = match (&self.standing, found) {
            (_, Some(found)) if found.test.is_only_provoked() => parts::verdict(&found.test),
            (Some(Ranked { standing, .. }), _) => state(standing.condition, standing.kind),
            (None, found) => html! { @if let Some(found) = found { (parts::verdict(&found.test)) } },
        };
        let scope = [&self.address.project, &self.address.branch].into_iter().filter(|name| !name.is_empty());
        html! {
            (heading(html! { (parts::name(&self.address.id)) " " (badge) }, scope.map(|name| clean(name)).collect::<Vec<_>>().join(", on "), html! {}))
            @if let Some(Ranked { standing, .. }) = &self.standing { p.standing { (clean(&standing.reason)) " " (clean(&standing.needs)) } }
            (self.figures(viewer))
            @if !self.victims.is_empty() {
                (card("Victims", format!("It pollutes {}.", counted(self.total_victims, "test")), html! {
                    ul.plain { @for id in &self.victims { li { (parts::linked(id, link(id))) } } }
                }))
            }
            div.pair.uneven { (self.finding(viewer, &link)) (self.posterior()) }
            @if let Some(own) = self.standing.as_ref().and_then(|ranked| ranked.standing.locators.as_deref()).filter(|&own| found.is_none_or(|found| found.test.locators.as_deref() != Some(own))) {
                (card("Locators", "Its failing pages, against that of its last stable run.", html! { dl.facts { (locators::facts(own)) (locators::repair(own, &self.address.id)) } }))
            }
            @if let Some((test, orders)) = found.and_then(|found| Some((&found.test, found.test.orders.as_ref()?))) {
                (card("Orders", "One run in which it failed, and one in which it passed.", finding::orders(test, orders, &link)))
            }
            @if let Some(lanes) = found.and_then(|found| finding::lanes(&found.test)) {
                (card("Lanes", "The tests around it, in a run in which it failed.", lanes))
            }
            @if let Some(failures) = found.map(|found| finding::provoked_failures(&found.test)).filter(|own| !own.0.is_empty()) {
                (card("When provoked", "These failures count in no rate.", failures))
            }
            @match (&self.history, found) {
                (Some(history), _) => { (commits(history, viewer)) (signatures(history)) }
                (None, Some(found)) if !found.test.failures.is_empty() => (card("Failures", "", finding::failures(&found.test))),
                _ => {}
            }
        }
    }
}

impl TestPage {
    fn figures(&self, viewer: &Viewer) -> Markup {
        let Some(Ranked { standing, score }) = &self.standing else { return html! {} };
        let stability = self.history.as_ref().and_then(|history| history.stability.as_ref());
        html! {
            dl.figures {
                @match standing.scored() {
                    Tally { passed: 0, failed: 0 } => (figure("Failure rate", "–", "no run that is scored")),
                    Tally { failed: 0, .. } => (figure("Failure rate", format!("under {}", percent(score.upper)), "with 95% credibility")),
                    _ => (figure("Failure rate", percent(score.mean), format!("95% interval {}", range(score.lower, score.upper)))),
                }
                (figure("Harm", harm(standing.harm), "false alarms in 100 runs, as a low estimate"))
                @match stability {
                    Some(stability) => (figure("Stability", format!("{:.2}", stability.score), charts::recent(&stability.recent))),
                    None => (figure("Stability", "–", "no ordinary run")),
                }
                @match standing.last_failed_unix_millis {
                    Some(time) => (figure("Last failed", viewer.ago(time), html! { "trend: " (trend(standing.trend)) })),
                    None => (figure("Last failed", "never", "")),
                }
            }
        }
    }

    fn finding(&self, viewer: &Viewer, link: finding::Link) -> Markup {
        if let Some(Finding { job, test, .. }) = &self.finding {
            let lead = html! { a href={ "/jobs/" (job) } { "Job " (job) } ": " b { (test.label()) } ". " (finding::meaning(test)) };
            return card("Finding", lead, finding::facts(test, link));
        }
        let is_removed = self.standing.as_ref().is_some_and(|ranked| ranked.standing.found_by.is_some());
        let lead = if is_removed { "The job that judged it has been removed." } else { "No job's finding stands." };
        let quoted = crate::text::quoted(&self.address.id);
        card(
            "Finding",
            lead,
            html! {
                p { "A job gives it a verdict, with any culprit and a command that reproduces a failure:" }
                (command(&format!("{} --target={quoted}", viewer.job_command())))
            },
        )
    }

    fn posterior(&self) -> Markup {
        let (prior, tally) = match (&self.standing, &self.finding) {
            (Some(ranked), _) => (Prior::UNIFORM, ranked.standing.scored()),
            (None, Some(found)) => (found.prior, found.test.outcomes.total()),
            (None, None) => Default::default(),
        };
        let (failures, runs) = (counted(tally.failed, "failure"), counted(tally.total(), "recent run"));
        let lead = format!("What {failures} in {runs} say of its failure rate. The shaded part is the 95% interval.");
        card("Posterior", lead, charts::posterior(prior, tally))
    }
}

fn commits(history: &v1::TestRecord, viewer: &Viewer) -> Markup {
    let reordered = |commit: &v1::CommitResults| tally(commit.shuffled) + tally(commit.isolated);
    let bars: Vec<_> = history
        .commits
        .iter()
        .map(|commit| (name_of(&commit.revision), tally(commit.ordinary), reordered(commit)))
        .collect();
    let table = |commits: &[v1::CommitResults]| {
        html! {
            table.commits {
                thead { tr { th { "Commit" } th { "Date" } th { "Branch" } th { "Last run" } th { "Failed in ordinary runs" } th { "Failed shuffled or alone" } th { "A job found" } } }
                tbody {
                    @for commit in commits.iter().rev() {
                        tr {
                            th scope="row" { bdi.name { (name_of(&commit.revision)) } }
                            // A commit that git does not know has only the time of its runs.
                            td data-label="Date" { (day(commit.revision.as_ref().and_then(|own| own.commit_unix_millis).unwrap_or(commit.unix_millis))) }
                            td data-label="Branch" { (commit.revision.as_ref().map(|revision| clean(&revision.branch)).unwrap_or_default()) }
                            td data-label="Last run" { (viewer.ago(commit.unix_millis)) }
                            @for (label, tally) in [("Failed in ordinary runs", tally(commit.ordinary)), ("Failed shuffled or alone", reordered(commit))] {
                                td data-label=(label) { @if tally.failed > 0 { b { (failed_of(tally)) } } @else if tally.passed > 0 { (failed_of(tally)) } }
                            }
                            td data-label="A job found" { @if let Ok(found) = decode_verdict(commit.verdict) { (badge(found.into(), found.label(None))) } }
                        }
                    }
                }
            }
        }
    };
    let (older, latest) = history.commits.split_at(history.commits.len().saturating_sub(UNFOLDED_COMMITS));
    let sentence = history.stability.as_ref().map(|stability| clean(&stability.sentence)).unwrap_or_default();
    let content = html! {
        @if bars.len() > 1 {
            (charts::commits(&bars))
            (charts::key(&[("fail", "failed in ordinary runs"), ("reordered", "failed shuffled or alone"), ("pass", "no failure")]))
        }
        @for change in history.changes.iter().rev().take(UNFOLDED_COMMITS) {
            p.change {
                b { (capitalised(&word(change.kind()).replace('-', " "))) } " at " bdi.name { (name_of(&change.revision)) }
                ": it failed " (failed_of(tally(change.before))) " runs before, and " (failed_of(tally(change.after))) " after."
            }
        }
        (table(latest))
        @if !older.is_empty() { details { summary { (counted(older.len(), "earlier commit")) } (table(older)) } }
    };
    html! { @if !bars.is_empty() { (card("History", sentence, content)) } }
}

fn signatures(history: &v1::TestRecord) -> Markup {
    let list = html! {
        @for signature in &history.signatures {
            @let times = counted(u64::from(signature.ordinary_failures) + u64::from(signature.other_failures), "time");
            @let (first, last) = (name_of(&signature.first), name_of(&signature.last));
            @let commits = if first == last { format!("at {first}") } else { format!("from {first} to {last}") };
            (finding::failure(&format!("Seen {times}, {commits}"), &failure(&signature.r#type, &signature.pattern)))
            @if signature.latest_message != signature.pattern {
                details {
                    summary { @if signature.distinct_messages > 1 { "The latest of " (counted(signature.distinct_messages, "message")) } @else { "Its message" } }
                    pre tabindex="0" { (failure("", &signature.latest_message)) }
                }
            }
        }
    };
    let lead = "Failures that differ only in numbers, addresses, times or temporary paths count as one.";
    html! { @if !history.signatures.is_empty() { (card("Failure signatures", lead, list)) } }
}
