//! A project's flaky tests.

use std::collections::BTreeSet;

use flakesift_core::{
    history::{
        ranking::{Group, Ranked, Ranking, Sort},
        standing::{Condition, Standing, Trend},
    },
    report::{Cause, Kind, Verdict, clean, counted, with_commas},
};
use flakesift_proto::word;
use maud::{Markup, html};
use serde::Serialize;

use super::{Filter, Frame, Page, Viewer, heading};
use crate::{
    charts,
    parts::{self, Tone, badge, command, empty, linked},
};

const COLUMNS: [(Sort, &str); 7] = [
    (Sort::Name, "Test"),
    (Sort::State, "State"),
    (Sort::Harm, "Harm"),
    (Sort::Rate, "Failure rate"),
    (Sort::Stability, "Stability"),
    (Sort::Trend, "Trend"),
    (Sort::LastFailed, "Last failed"),
];

#[derive(Serialize)]
pub struct TestsPage {
    /// With its project filled in, unless the store has none.
    pub filter: Filter,
    pub projects: Vec<String>,
    pub branches: BTreeSet<String>,
    /// Of the project, healthy or not.
    pub all_tests: u32,
    #[serde(flatten)]
    pub ranking: Ranking,
    /// The first healthy tests that the search finds, and how many it finds.
    pub others: Vec<String>,
    pub total_others: usize,
    /// A branch that was asked for, and that the project lacks.
    #[serde(skip)]
    pub dropped_branch: Option<String>,
    /// Newer results are being worked in.
    #[serde(skip)]
    pub is_stale: bool,
}

pub(super) fn state(condition: Condition, kind: Option<Kind>) -> Markup {
    let (tone, label) = match condition {
        Condition::Od => (Tone::Red, Verdict::Od.label(kind)),
        Condition::Nod => (Tone::Amber, Verdict::Nod.label(kind)),
        Condition::Flaky => (Tone::Amber, "flaky"),
        Condition::Unstable => (Tone::Blue, "unstable"),
        Condition::Broken => (Tone::Violet, "broken"),
        Condition::Recovered => (Tone::Green, "recovered"),
        Condition::Healthy => (Tone::Green, "healthy"),
        Condition::Gone => (Tone::Grey, "gone"),
    };
    badge(tone, label)
}

pub(super) fn harm(harm: f64) -> String {
    match harm {
        0.0 => "–".into(),
        ..0.05 => "<0.1".into(),
        ..9.95 => format!("{harm:.1}"),
        _ => format!("{harm:.0}"),
    }
}

pub(super) fn trend(trend: Option<Trend>) -> Markup {
    html! {
        @match trend {
            Some(Trend::Rising) => span.red { "↗ rising" },
            Some(Trend::Steady) => span.quiet { "→ steady" },
            Some(Trend::Falling) => span.green { "↘ falling" },
            None => span.quiet { "too early" },
        }
    }
}

impl Page for TestsPage {
    fn frame(&self) -> Frame<'_> {
        Frame { title: "Flaky tests".into(), section: "/tests", project: &self.filter.project, is_live: self.is_stale }
    }

    fn content(&self, viewer: &Viewer) -> Markup {
        let Self { filter, ranking, .. } = self;
        let lead = match self.all_tests {
            0 => clean(&filter.project),
            tests => format!("{}, with {} on record", clean(&filter.project), counted(tests, "test")),
        };
        html! {
            (heading("Flaky tests", lead, html! {}))
            @if self.all_tests > 0 || self.projects.len() > 1 { (self.search()) }
            div {
                @if self.is_stale { p.notice.blue role="status" { "Newer results are being worked in." } }
                @if let Some(branch) = &self.dropped_branch {
                    p.notice.blue role="status" { "This project has no results on " bdi { (clean(branch)) } ", so all its branches are shown." }
                }
                @if !ranking.states.is_empty() { (self.chips()) }
                @if ranking.total > 0 { (self.table(viewer)) (self.pages()) } @else if self.others.is_empty() { (self.nothing(viewer)) }
                @if !self.others.is_empty() {
                    (parts::card("Other tests that match", self.about_others(), html! {
                        ul.plain { @for id in &self.others { li { (linked(id, Some(filter.test(id)))) } } }
                    }))
                }
            }
        }
    }
}

impl TestsPage {
    fn about_others(&self) -> String {
        match (self.others.len(), with_commas(self.total_others as u64)) {
            (shown, all) if shown < self.total_others => {
                format!("These are the first {shown} of {all}. More words narrow the search.")
            }
            _ => String::new(),
        }
    }

    fn search(&self) -> Markup {
        let filter = &self.filter;
        let options = |names: &mut dyn Iterator<Item = &String>, chosen: &str| {
            html! { @for name in names { option value=(name) selected[name == chosen] { (clean(name)) } } }
        };
        html! {
            form.toolbar role="search" action="/tests" {
                label.grow { "Search" input #search type="search" name="q" value=(filter.q) placeholder="A test, a culprit or an owner" aria-keyshortcuts="/"; }
                @if self.projects.len() > 1 {
                    label { "Project" select name="project" { (options(&mut self.projects.iter(), &filter.project)) } }
                } @else {
                    input type="hidden" name="project" value=(filter.project);
                }
                @if self.branches.len() > 1 || !filter.branch.is_empty() {
                    label { "Branch" select name="branch" { option value="" { "All" } (options(&mut self.branches.iter(), &filter.branch)) } }
                }
                label {
                    "Sort by"
                    select name="sort" { @for (sort, name) in COLUMNS { option value=(word(sort)) selected[sort == filter.sort] { (name) } } }
                }
                @if let Some(state) = filter.state { input type="hidden" name="state" value=(word(state)); }
                @if filter.reverse { input type="hidden" name="reverse" value="true"; }
                button.primary { "Apply" }
            }
        }
    }

    fn chips(&self) -> Markup {
        let counts = &self.ranking.states;
        let is_search = !self.filter.q.trim().is_empty();
        let open: usize =
            counts.iter().filter(|(own, _)| is_search || own.needs_attention()).map(|(_, count)| count).sum();
        let chip = |only: Option<Condition>, name: Markup, count: usize| {
            html! {
                a href=(self.filter.changed(|filter| filter.state = only)) aria-current=[(only == self.filter.state).then_some("true")] {
                    (name) " " b { (with_commas(count as u64)) }
                }
            }
        };
        html! {
            nav.chips aria-label="States" {
                (chip(None, html! { @if is_search { "All that match" } @else { "Needs attention" } }, open))
                @for (&condition, &count) in counts { (chip(Some(condition), state(condition, None), count)) }
            }
        }
    }

    fn table(&self, viewer: &Viewer) -> Markup {
        html! {
            div.card.flush {
                table.ranking {
                    thead { tr { @for (sort, name) in COLUMNS { (self.column(sort, name)) } } }
                    @for group in &self.ranking.groups {
                        tbody.group[group.total > 1] {
                            @if group.total > 1 { (self.polluter(group)) }
                            @for test in &group.tests { (self.row(test, group.total > 1, viewer)) }
                        }
                    }
                }
            }
            p.quiet.footnote {
                "Harm is a low estimate of the false alarms that a test raises in 100 runs, where a failure in another order counts a tenth. A failure rate comes with its 95% interval. "
                "OD tests depend on their order, and no order is shown to explain the failures of NOD tests."
            }
        }
    }

    fn column(&self, sort: Sort, name: &str) -> Markup {
        let is_chosen = sort == self.filter.sort;
        let rises = matches!(sort, Sort::Name | Sort::State | Sort::Stability) != self.filter.reverse;
        let address =
            self.filter.changed(|filter| (filter.sort, filter.reverse) = (sort, is_chosen && !filter.reverse));
        html! { th aria-sort=[is_chosen.then_some(if rises { "ascending" } else { "descending" })] { a href=(address) { (name) } } }
    }

    fn culprit(&self, culprit: &[String]) -> Markup {
        html! { @for (at, id) in culprit.iter().enumerate() { @if at > 0 { ", then " } (linked(id, Some(self.filter.test(id)))) } }
    }

    fn polluter(&self, group: &Group) -> Markup {
        html! {
            tr.polluter {
                th colspan="2" scope="rowgroup" {
                    (self.culprit(&group.polluter))
                    div.aside { "pollutes " (counted(group.total, "test")) }
                }
                td colspan="5" data-label="Harm" { b { (harm(group.harm)) } }
            }
        }
    }

    fn row(&self, Ranked { standing, score }: &Ranked, is_grouped: bool, viewer: &Viewer) -> Markup {
        let Standing { id, culprit, kind, .. } = standing;
        html! {
            tr {
                th scope="row" {
                    (linked(id, Some(self.filter.test(id))))
                    @if let (Some(Cause::Concurrency), Some(partner)) = (standing.cause, culprit.get(..1)) {
                        div.aside { "beside " (self.culprit(partner)) }
                    } @else if !culprit.is_empty() && !is_grouped {
                        div.aside { (if *kind == Some(Kind::Brittle) { "needs " } else { "polluter " }) (self.culprit(culprit)) }
                    } @else if let (Some(cause), false) = (standing.cause.filter(|&cause| cause != Cause::Locator), is_grouped) {
                        div.aside { "caused by " (cause.phrase()) }
                    } @else if !is_grouped {
                        div.aside { (clean(&standing.reason)) }
                    }
                    @if let Some(owners) = flakesift_core::report::owned_by(&standing.owners, &standing.culprit_owners) {
                        div.aside { "owned by " (owners) }
                    }
                    (crate::locators::line(standing.locators.as_deref()))
                }
                td data-label="State" { (state(standing.condition, *kind)) }
                td data-label="Harm" { b { (harm(standing.harm)) } }
                td data-label="Failure rate" {
                    @if standing.scored().total() > 0 { (parts::rate(score.mean, score.lower, score.upper)) } @else { "–" }
                }
                td data-label="Stability" { @if let Some(score) = standing.stability { (format!("{score:.2}")) } @else { "–" } }
                td data-label="Trend" { div.trend { (trend(standing.trend)) @if standing.commits.len() > 1 { (charts::spark(&standing.commits)) } } }
                td data-label="Last failed" { @if let Some(time) = standing.last_failed_unix_millis { (viewer.ago(time)) } @else { "–" } }
            }
        }
    }

    fn pages(&self) -> Markup {
        let Ranking { page, pages, total, .. } = self.ranking;
        let to = |page| self.filter.changed(|filter| filter.page = Some(page));
        html! {
            @if pages > 1 {
                nav.pages aria-label="Pages" {
                    @if page > 1 { a.button rel="prev" href=(to(page - 1)) { "Previous" } }
                    span.quiet { "Page " (page) " of " (with_commas(pages as u64)) ", with " (counted(total, "test")) " in all" }
                    @if page < pages { a.button rel="next" href=(to(page + 1)) { "Next" } }
                }
            }
        }
    }

    fn nothing(&self, viewer: &Viewer) -> Markup {
        if self.all_tests == 0 {
            return empty(
                "No results yet",
                html! {
                    p { "Judge a suite, from its folder:" }
                    (command(viewer.job_command()))
                    p { "Or add the JUnit XML that your CI already writes:" }
                    (command("flakesift import reports/"))
                },
            );
        }
        if self.filter.q.trim().is_empty() && self.filter.state.is_none() {
            return empty("No flaky tests", html! { p { "No test is known to be flaky, unstable or broken today." } });
        }
        let everything = self.filter.changed(|filter| (filter.q, filter.state) = Default::default());
        empty("No test matches", html! { p { a href=(everything) { "Clear the search and the filter" } } })
    }
}
