//! A job's report as one page.

use std::collections::HashMap;

use flakesift_core::report::{Overview, Report, TestReport, Verdict, counted};
use flakesift_predict::prediction::Prediction;
use maud::{Markup, html};

use super::{findings, headline};
use crate::{
    charts,
    finding::{self, Link},
    job, parts, prediction,
    text::{capitalised, plain},
};

const MOST_FINDINGS: usize = 500;
const MOST_LISTED: usize = 1000;

pub fn of(report: &Report, overview: &Overview, prediction: Option<&Prediction>) -> String {
    let found = findings(report);
    let shown = &found[..found.len().min(MOST_FINDINGS)];
    let anchors: HashMap<&str, usize> = shown.iter().map(|test| &*test.id).zip(1..).collect();
    let link = |id: &str| Some(format!("#finding-{}", anchors.get(id)?));
    let content = html! {
        header.heading { div { h1 { (capitalised(&headline(report))) " " (job::state(report.state)) } p.quiet { @if !overview.origin.is_empty() { bdi { (plain(&overview.origin)) } ". " } (report.source()) } } }
        (job::errors(report))
        (job::figures(report, overview))
        (job::matrix(overview, &link))
        @for (number, test) in (1..).zip(shown) { (details(report, number, test, &link)) }
        (left_out(found.len() - shown.len()))
        (job::narrowing(report, overview))
        @if let Some(prediction) = prediction { (prediction::beside_verdicts(prediction, &link)) }
        (others(report))
        (job::notes(report))
    };
    parts::file(&headline(report), content)
}

fn details(report: &Report, number: usize, test: &TestReport, link: Link) -> Markup {
    html! {
        section.card.finding id={ "finding-" (number) } {
            header { h2 { (parts::name(&test.id)) " " (parts::verdict(test)) } p.quiet { (finding::meaning(test)) } }
            div.pair.uneven {
                (finding::facts(test, link))
                @if test.outcomes.total().failed > 0 {
                    figure { (charts::posterior(report.policy.prior, test.scored())) figcaption.quiet { "Failure rate " (test.rate()) } }
                }
            }
            @if let Some(orders) = &test.orders { (finding::orders(test, orders, link)) }
            @if let Some(lanes) = finding::lanes(test) { h3 { "The lanes of a run in which it failed" } (lanes) }
            (finding::failures(test))
            (finding::provoked_failures(test))
        }
    }
}

fn others(report: &Report) -> Markup {
    let lists = html! {
        @for verdict in [Verdict::Undecided, Verdict::Skipped, Verdict::NonFlaky] {
            @let tests = report.with_verdict(verdict).filter(|test| !test.is_finding());
            @if let count @ 1.. = tests.clone().count() {
                details {
                    summary { (counted(count, &format!("{} test", verdict.label(None)))) }
                    ul.plain {
                        @for test in tests.take(MOST_LISTED) {
                            li { (parts::name(&test.id)) @if verdict == Verdict::Undecided { div.aside { (plain(&test.stopped.message)) } } }
                        }
                    }
                    (left_out(count.saturating_sub(MOST_LISTED)))
                }
            }
        }
    };
    html! { @if !lists.0.is_empty() { (parts::card("Tests without a failure", report.bound().unwrap_or_default(), lists)) } }
}

fn left_out(tests: usize) -> Markup {
    html! { @if tests > 0 { p.quiet { "The JSON and CSV reports have " (counted(tests, "more test")) "." } } }
}
