//! A prediction as HTML, with its SHAP values as charts.

use std::collections::HashMap;

use flakesift_core::report::counted;
use flakesift_predict::{
    model::Share,
    prediction::{Drivers, Importance, Prediction, Risk},
};
use maud::{Markup, html};

use super::{NO_VERDICT, origin, value};
use crate::{charts, finding::Link, parts};

const BESIDE_VERDICTS: usize = 10;
const MOST_DRIVERS: usize = 8;

/// It lists the first `top` tests.
pub fn page(prediction: &Prediction, top: usize) -> String {
    let explained: Vec<&Risk> = prediction.tests.iter().filter(|test| !test.drivers.is_empty()).collect();
    let anchors: HashMap<&str, usize> = explained.iter().map(|test| &*test.id).zip(1..).collect();
    let link = |id: &str| Some(format!("#risk-{}", anchors.get(id)?));
    let title = format!("{} ranked by risk", counted(prediction.tests.len(), "test"));
    let content = html! {
        header.heading { div { h1 { (title) } p.quiet { (NO_VERDICT) } } }
        @for note in &prediction.notes { p.notice.grey { (note) } }
        (parts::card("The riskiest tests", "Each risk is from 0 to 1.", ranking(prediction, top, &link)))
        (importance(prediction))
        @for (number, test) in (1..).zip(explained) {
            section.card.finding id={ "risk-" (number) } {
                header { h2 { (parts::name(&test.id)) } p.quiet { "The SHAP values that drove this prediction most." } }
                div.pair { @for of_verdict in &test.drivers { (drivers(test, of_verdict)) } }
            }
        }
    };
    parts::file(&title, content)
}

/// For the report of a job that a model has ordered.
pub(crate) fn beside_verdicts(prediction: &Prediction, link: Link) -> Markup {
    html! {
        (parts::card("Where the model pointed", NO_VERDICT, ranking(prediction, BESIDE_VERDICTS, link)))
        (importance(prediction))
    }
}

fn ranking(prediction: &Prediction, top: usize, link: Link) -> Markup {
    let kinds =
        |test: &Risk| [("NOD", test.nod), ("OD", test.od)].into_iter().filter_map(|(kind, risk)| Some((kind, risk?)));
    html! {
        table.ranking {
            thead { tr {
                th scope="col" { "Test" }
                th scope="col" { "Risk" }
                @for forest in &prediction.model { th.number scope="col" { (forest.origin.recipe.verdict.label()) } }
            } }
            tbody { @for test in prediction.tests.iter().take(top) { tr {
                th scope="row" { (parts::linked(&test.id, link(&test.id))) }
                td data-label="Risk" { div.rate { b { (format!("{:.2}", test.risk)) } (charts::magnitude(test.risk, 1.0)) } }
                @for (kind, risk) in kinds(test) { td.number data-label=(kind) { (format!("{risk:.2}")) } }
            } } }
        }
    }
}

fn largest(shares: &[Share]) -> f64 {
    shares.first().map_or(0.0, |share| share.shap.abs())
}

fn importance(prediction: &Prediction) -> Markup {
    let content = html! {
        div.pair { @for Importance { origin: learnt, importance } in &prediction.model { div {
            h3 { (learnt.recipe.verdict.label()) " " span.aside { (origin(learnt)) } }
            div.bars { @for Share { feature, shap } in importance {
                span { (feature.title()) } (charts::magnitude(*shap, largest(importance))) span.number { (format!("{shap:.3}")) }
            } }
        } } }
    };
    parts::card("What the model goes by", "Mean absolute SHAP values, over the tests that it learnt from.", content)
}

fn drivers(test: &Risk, Drivers { verdict, base, risk, shares }: &Drivers) -> Markup {
    html! {
        div {
            h3 { (verdict.label()) (format!(" risk {risk:.2} ")) span.aside { (format!("from a base of {base:.2}")) } }
            div.bars { @for &Share { feature, shap } in shares.iter().take(MOST_DRIVERS) {
                span { (feature.title()) " " span.quiet { (value(feature, test.features[feature])) } }
                (charts::push(shap, largest(shares)))
                span.number { (format!("{shap:+.3}")) }
            } }
        }
    }
}
