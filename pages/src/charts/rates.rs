//! Pictures of what is believed of a failure rate.

use flakesift_core::{
    outcome::{Side, Tally},
    report::{Overview, Row, counted, percent},
    score::{Posterior, Prior},
};
use maud::{Markup, html};

use super::{axis, canvas, points};
use crate::parts::range;

const CURVE_POINTS: u32 = 80;
/// Each takes two quantiles, which are slow.
const NARROWING_POINTS: usize = 24;

/// On a scale from 0 to 100%.
pub fn interval(mean: f64, lower: f64, upper: f64) -> Markup {
    let at = |rate: f64| format!("{:.1}", 100.0 * rate);
    let shapes = html! {
        path.track d="M0 50H100" {}
        path.span d={ "M" (at(lower)) " 50H" (at(upper)) } {}
        path.mean d={ "M" (at(mean)) " 0V100" } {}
    };
    canvas("interval", 100, None, shapes)
}

pub fn posterior(prior: Prior, tally: Tally) -> Markup {
    let belief = prior.posterior(tally);
    let Posterior { mean, lower, upper, .. } = belief;
    let ends = [0.004, 0.02, 0.04, 0.08, 0.2, 0.4, 0.8];
    let end = ends.into_iter().find(|&end| end >= upper + belief.width() / 2.0).unwrap_or(1.0);
    // A narrow peak needs points of its own.
    let spread = |from: f64, to: f64| {
        (0..=CURVE_POINTS).map(move |step| from + (to - from) * f64::from(step) / f64::from(CURVE_POINTS))
    };
    let near = spread((lower - belief.width()).max(0.0), (upper + belief.width()).min(end));
    let mut rates: Vec<f64> = spread(0.0, end).chain(near).chain([lower, mean, upper]).collect();
    rates.sort_by(f64::total_cmp);
    let ln_density = |rate: f64| prior.ln_density(tally, rate.clamp(end / 1e4, 1.0 - 1e-4));
    let peak = rates.iter().map(|&rate| ln_density(rate)).fold(f64::MIN, f64::max);
    let at = |rate: f64| (rate / end, 0.94 * (ln_density(rate) - peak).exp());
    let inside = rates.iter().copied().filter(|rate| (lower..=upper).contains(rate)).map(at);
    let shapes = html! {
        path.grid d="M25 0V100M50 0V100M75 0V100" {}
        polygon.mass points=(points(inside.chain([(upper / end, 0.0), (lower / end, 0.0)]))) {}
        polyline.guide points=(points([(mean / end, 0.0), at(mean)].into_iter())) {}
        polyline.curve points=(points(rates.iter().copied().map(at))) {}
    };
    let label = format!(
        "The failure rate's posterior. Its mean is {}, and its 95% interval is {}",
        percent(mean),
        range(lower, upper)
    );
    html! {
        (canvas("plot tall", 100, Some(&label), shapes))
        (axis((0..=4).map(|quarter| format!("{}%", (end * f64::from(quarter) * 250.0).round() / 10.0))))
    }
}

/// A test's interval after each of its runs.
pub fn narrowing(prior: Prior, Row { test, marks }: &Row) -> Markup {
    let mut tallies = vec![Tally::default()];
    // Later columns are there because of a failure, so they are no sample.
    for mark in marks.chars().take(Overview::FIRST_RUNS).filter(|mark| matches!(mark, 'P' | 'F')) {
        let mut tally = tallies[tallies.len() - 1];
        tally.record(if mark == 'P' { Side::Pass } else { Side::Fail });
        tallies.push(tally);
    }
    let (all, step) = (test.outcomes.total(), tallies.len().div_ceil(NARROWING_POINTS));
    let chosen = tallies
        .into_iter()
        .enumerate()
        .filter(|(at, tally)| (*at < 8 || at % step == 0) && tally.total() < all.total());
    let along = |tally: Tally| f64::from(tally.total()) / f64::from(all.total().max(1));
    let beliefs: Vec<_> =
        chosen.map(|(_, tally)| tally).chain([all]).map(|tally| (along(tally), prior.posterior(tally))).collect();
    let edge = |of: fn(&Posterior) -> f64| beliefs.iter().map(move |(x, belief)| (*x, of(belief)));
    let shapes = html! {
        path.grid d="M0 0H100M0 50H100" {}
        polygon.mass points=(points(edge(|belief| belief.upper).chain(edge(|belief| belief.lower).rev()))) {}
        polyline.curve points=(points(edge(|belief| belief.mean))) {}
    };
    let runs = counted(all.total(), "run");
    let label = format!("Its interval narrowed to {} in {runs}", range(test.score.lower, test.score.upper));
    html! {
        div.scaled { (axis(["100%", "50%", "0%"].map(String::from))) (canvas("plot", 100, Some(&label), shapes)) }
        (axis([String::new(), runs]))
    }
}
