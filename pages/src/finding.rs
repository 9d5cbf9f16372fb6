//! What a job found of one test, for its page and for the HTML report.

use flakesift_core::{
    outcome::Mode,
    report::{Cause, FailureCount, Kind, Orders, Sketch, TestReport, Verdict, clean, counted, with_commas},
    signature::Signature,
};
use maud::{Markup, html};

use crate::{
    charts, locators,
    parts::{command, linked},
    text::{capitalised, of_failure, plain},
};

/// Gives the address of a test's page, if it has one.
pub type Link<'a> = &'a dyn Fn(&str) -> Option<String>;

/// In a sentence, for a reader who does not know the abbreviations.
pub fn meaning(test: &TestReport) -> &'static str {
    match (test.verdict, test.kind) {
        _ if test.sensitive && !test.partners.is_empty() => {
            "It passed every ordinary run, and fails beside another test, as it can on a machine with more cores."
        }
        _ if !test.partners.is_empty() => "It passes by itself, and fails when another test runs at the same time.",
        _ if test.sensitive => "It passed every ordinary run, and fails when it is provoked.",
        _ if test.is_only_provoked() => "It passes once, and fails when it is repeated in the same process.",
        (Verdict::Od, Some(Kind::Victim)) => "It passes alone, and fails after its polluter.",
        (Verdict::Od, Some(Kind::Brittle)) => "It fails alone, and passes after the test that it needs.",
        (Verdict::Od, None) => "The tests that run before it change its outcome.",
        (Verdict::Nod, _) => "It both passes and fails, and no order is shown to explain that.",
        (Verdict::Broken, _) => "It fails every time, in every order that was tried.",
        (Verdict::Undecided, _) => "There is too little evidence for a verdict.",
        (Verdict::Skipped, _) => "It never passed or failed.",
        (Verdict::NonFlaky, _) => "It never failed.",
    }
}

/// "polluter test_a", for a row of a list.
pub fn blame_line(test: &TestReport) -> Markup {
    html! {
        @if let Some((label, lines)) = test.blame().filter(|_| test.cause != Some(Cause::Locator)) { div.aside { (label) " " bdi { (lines.join(", ")) } } }
        (locators::line(test.locators.as_deref()))
    }
}

pub fn facts(test: &TestReport, link: Link) -> Markup {
    let culprit = test.culprits.first().filter(|_| test.cause.is_none());
    html! {
        dl.facts {
            @if let Some((label, lines)) = test.blame() {
                dt { (capitalised(label)) }
                dd {
                    @if let Some(culprit) = culprit {
                        @for (at, id) in culprit.iter().enumerate() { div { @if at > 0 { "then " } (linked(id, link(id))) } }
                    } @else if !test.partners.is_empty() {
                        @for (at, id) in test.partners.iter().enumerate() { div { @if at > 0 { "or " } (linked(id, link(id))) } }
                    } @else {
                        @for line in lines { div { (line) } }
                    }
                }
            }
            @for (label, lines) in test.reasons() { dt { (capitalised(label)) } dd { @for line in lines { div { bdi { (line) } } } } }
            @if let Some(found) = &test.locators { (locators::repair(found, &test.id)) }
            @if let Some(advice) = &test.advice { dt { "Advice" } dd { (clean(advice)) } }
            @for (name, effect) in test.next_commands() {
                dt { (capitalised(name)) }
                dd { code { "flakesift " (name) " " (clean(&shlex::try_quote(&test.id).unwrap_or_default())) } " " (effect) "." }
            }
            dt { "Failed" }
            dd {
                @for (mode, context) in Mode::SCORED.into_iter().zip(["in the original order", "shuffled", "alone", "of the project's own command"]) {
                    @let tally = test.outcomes.of(mode);
                    @if tally.total() > 0 { div { (tally.failed) " of " (counted(tally.total(), "run")) " " (context) } }
                }
                @if test.outcomes.total().total() == 0 { "in no run that is scored" }
            }
            @for experiment in test.experiments.iter().filter(|experiment| experiment.shown && test.conditions.is_empty()) {
                dt { "Compared" }
                dd {
                    @for arm in [&experiment.treatment, &experiment.control] {
                        div { "failed " (arm.outcomes.failed) " of " (arm.outcomes.total()) " " (clean(&arm.description)) }
                    }
                }
            }
            @if let Some(reproduce) = &test.reproduce {
                dt { "Reproduce" }
                dd {
                    (command(&reproduce.command))
                    span.quiet { "From the project's folder. It " (reproduce.record()) "." }
                }
                @if let Some(passing) = &reproduce.passing_command { dt { "Passes in" } dd { (command(passing)) } }
            }
            @if test.verdict == Verdict::Undecided { dt { "Stopped" } dd { (plain(&test.stopped.message)) } }
            @if let Some(excuse) = &test.excuse { dt { "Excused" } dd { (plain(&excuse.message)) } }
            @for note in test.caveats().chain(test.notes.iter().map(String::as_str)) { dt { "Note" } dd.lines { (plain(note)) } }
        }
    }
}

/// Of those that have one signature, the most common stands for all.
pub fn failures(test: &TestReport) -> Markup {
    let mut groups = Vec::<(Signature, &FailureCount, u32, usize)>::new();
    for seen in &test.failures {
        let signature = Signature::of_counted(seen);
        match groups.iter_mut().find(|(known, ..)| *known == signature) {
            Some((.., times, messages)) => (*times, *messages) = (times.saturating_add(seen.count), *messages + 1),
            None => groups.push((signature, seen, seen.count, 1)),
        }
    }
    html! {
        @for (_, seen, times, messages) in groups {
            @let others = if messages > 1 { format!(", with {messages} messages that differ in numbers, addresses or the like") } else { String::new() };
            (failure(&format!("Seen {}{others}", counted(times, "time")), &of_failure(seen)))
        }
    }
}

pub fn provoked_failures(test: &TestReport) -> Markup {
    html! {
        @for found in &test.conditions {
            @if let Some(seen) = &found.failure { (failure(&capitalised(&clean(&found.description)), &of_failure(seen))) }
            @if test.reproduce.as_ref() != Some(&found.reproduce) { (command(&found.reproduce.command)) }
        }
    }
}

pub fn failure(how_often: &str, text: &str) -> Markup {
    html! { div.failure { p.quiet { (how_often) } pre tabindex="0" { @if text.is_empty() { "no message" } @else { (text) } } } }
}

/// For a race: the lanes of a run in which it failed.
pub fn lanes(test: &TestReport) -> Option<Markup> {
    let bars = test.race.as_ref().map(|race| &race.lanes).filter(|bars| !bars.is_empty())?;
    Some(charts::lanes(test, bars))
}

/// The failing order beside the passing one.
pub fn orders(test: &TestReport, Orders { failing, passing }: &Orders, link: Link) -> Markup {
    html! { div.pair { (order(test, failing, false, link)) (order(test, passing, true, link)) } }
}

fn order(test: &TestReport, sketch: &Sketch, has_passed: bool, link: Link) -> Markup {
    let culprit = test.culprits.first().map_or(&[][..], Vec::as_slice);
    let role = if test.kind == Some(Kind::Brittle) { "needed" } else { "polluter" };
    let how = match sketch.mode {
        _ if sketch.tests == 1 => "alone",
        Mode::Original => "in the original order",
        Mode::Shuffled => "in a shuffled order",
        Mode::Isolated | Mode::Native | Mode::Probe => "in an experiment",
    };
    let gap =
        |from: u32, to: u32| html! { @if to > from { li.gap { span { "⋮" } (counted(to - from, "other test")) } } };
    let ends = [0].into_iter().chain(sketch.landmarks.iter().map(|landmark| landmark.position + 1));
    let (tone, outcome, mark) =
        if has_passed { ("green", "Passed", "✓ passed") } else { ("red", "Failed", "✕ failed") };
    html! {
        div.order {
            h3 { (outcome) " " (how) }
            ol {
                @for (landmark, from) in sketch.landmarks.iter().zip(ends.clone()) {
                    (gap(from, landmark.position))
                    @let (is_own, is_culprit) = (landmark.id == test.id, culprit.contains(&landmark.id));
                    li.marked[is_own || is_culprit] {
                        span { (with_commas((landmark.position + 1).into())) }
                        (linked(&landmark.id, link(&landmark.id).filter(|_| is_culprit)))
                        @if is_own { b.badge.(tone) { (mark) } } @else if is_culprit { b.badge.amber { (role) } }
                    }
                }
                (gap(ends.last().unwrap_or(0), sketch.tests))
            }
        }
    }
}
