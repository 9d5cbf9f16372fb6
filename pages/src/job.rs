//! A job at a glance, for its page and for the HTML report. Of the report, all but the tests is used.

use flakesift_core::report::{JobState, Overview, Report, Row, Verdict, counted, duration, percent, with_commas};
use maud::{Markup, html};

use crate::{
    charts,
    finding::{Link, blame_line},
    parts::{self, Tone, badge, card, figure, linked, range},
    text::plain,
};

const MOST_NARROWINGS: usize = 6;

pub fn state(state: JobState) -> Markup {
    let tone = match state {
        JobState::Running => Tone::Blue,
        JobState::Finished => Tone::Green,
        JobState::Interrupted => Tone::Grey,
        JobState::Failed => Tone::Red,
    };
    badge(tone, &flakesift_proto::word(state))
}

pub fn errors(report: &Report) -> Markup {
    html! { @for error in &report.errors { div.notice.red { b { "Error" } pre tabindex="0" { (plain(error)) } } } }
}

pub fn figures(report: &Report, overview: &Overview) -> Markup {
    let count = |verdict| overview.verdicts.get(&verdict).copied().unwrap_or(0);
    let (od, nod, cost) = (count(Verdict::Od), count(Verdict::Nod), &report.cost);
    let open =
        overview.rows.iter().filter(|row| row.test.flaky && row.test.verdict == Verdict::Undecided).count() as u64;
    let may_be_more = count(Verdict::Undecided) > open && overview.failing > overview.rows.len() as u64;
    let flaky = with_commas(od + nod + open) + if may_be_more { "+" } else { "" };
    html! {
        dl.figures {
            (figure("Tests", with_commas(overview.tests()), format!("{} failed at least once", with_commas(overview.failing))))
            (figure("Flaky", flaky, html! { (od) " OD, " (nod) " NOD" @if open > 0 { ", " (open) " undecided" } }))
            (figure("Runs", with_commas(cost.runs), match cost.wall_seconds {
                0.0 => counted(cost.test_executions, "test execution"),
                seconds => format!("{} in {}", counted(cost.rounds, "round"), duration(seconds)),
            }))
        }
    }
}

pub fn matrix(overview: &Overview, link: Link) -> Markup {
    let Overview { columns, rows, .. } = overview;
    let shown = match overview.tests() {
        all if all == rows.len() as u64 => String::new(),
        all => format!(" These are {} of {}, those that failed first.", rows.len(), counted(all, "test")),
    };
    let lead = match columns.len() {
        0 => format!("The verdicts.{shown}"),
        runs => format!("A row for each test, and a column for each of {}.{shown}", counted(runs, "run")),
    };
    let content = html! {
        (charts::verdicts(&overview.verdicts))
        table.matrix {
            thead { tr { th { "Test" } th { "Verdict" } @if !columns.is_empty() { th.wide { "Runs, oldest first" } } th { "Failure rate" } } }
            tbody {
                @for Row { test, marks } in rows {
                    tr {
                        th scope="row" { (linked(&test.id, link(&test.id))) (blame_line(test)) }
                        td { (parts::verdict(test)) }
                        @if !columns.is_empty() { td.whole { (charts::strip(marks, columns)) } }
                        td.second {
                            @let (score, all) = (test.score, test.outcomes.total());
                            @if all.failed > 0 { (parts::rate(score.failure_rate, score.lower, score.upper)) }
                            @else if all.passed > 0 { span.quiet { "under " (percent(score.upper)) } }
                        }
                    }
                }
            }
        }
        @if !columns.is_empty() {
            (charts::key(&[("fail", "failed"), ("pass", "passed"), ("skip", "skipped"), ("native", "the project's own command"), ("original", "original order; the others are shuffled")]))
        }
    };
    html! { @if !rows.is_empty() { (card("Outcome matrix", lead, content)) } }
}

pub fn narrowing(report: &Report, overview: &Overview) -> Markup {
    let is_measured = |row: &&Row| row.marks.contains(['P', 'F']) && row.test.scored() == row.test.outcomes.total();
    let measured = overview.rows.iter().filter(is_measured);
    let (failing, quiet): (Vec<&Row>, Vec<&Row>) = measured.partition(|row| row.test.has_failed());
    let rows: Vec<&Row> = failing.into_iter().take(MOST_NARROWINGS - 1).chain(quiet.into_iter().take(1)).collect();
    let lead = format!(
        "Each run narrows the 95% interval of a test's failure rate. A test without a failure is settled after {}.",
        counted(report.policy.passes_needed, "run")
    );
    let content = html! {
        div.multiples {
            @for row in &rows {
                figure {
                    figcaption { (parts::name(&row.test.id)) span.quiet { (range(row.test.score.lower, row.test.score.upper)) } }
                    (charts::narrowing(report.policy.prior, row))
                }
            }
        }
    };
    html! { @if !rows.is_empty() { (card("Intervals narrowing", lead, content)) } }
}

pub fn notes(report: &Report) -> Markup {
    let notes = report.notes.iter().map(|note| plain(note));
    let notes: Vec<String> = notes.chain(report.native_bound()).chain(report.cost.advice()).collect();
    html! { @if !notes.is_empty() { (card("Notes", "", html! { ul.notes { @for note in notes { li.lines { (note) } } } })) } }
}
