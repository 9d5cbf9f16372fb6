//! Small pieces of text that several outputs share.

use std::collections::BTreeMap;

use console::{StyledObject, style};
use flakesift_core::report::{Cause, Kind, TestReport, Verdict};

const LONGEST_LINE: usize = 200;

/// Users' text with its control characters made visible, so that it cannot steer the terminal.
pub fn clean(text: &str) -> String {
    let is_steering =
        |letter: char| letter.is_control() || matches!(letter, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars().fold(String::new(), |mut cleaned, letter| {
        if is_steering(letter) {
            cleaned.extend(letter.escape_default())
        } else {
            cleaned.push(letter)
        }
        cleaned
    })
}

/// Cleans each line, and indents all but the first.
pub fn indented(text: &str, columns: usize) -> String {
    let lines = console::strip_ansi_codes(text)
        .trim_end()
        .lines()
        .map(|line| clean(&line.replace('\t', "    ")))
        .collect::<Vec<_>>();
    lines.join(&format!("\n{:columns$}", ""))
}

pub fn note(text: &str) -> String {
    format!("{} {}", style("note:").cyan(), indented(text, 6))
}

pub fn failure(error_type: &str, message: &str, most_lines: usize) -> String {
    let whole = [error_type, message].into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(": ");
    let width = if most_lines == usize::MAX { usize::MAX } else { LONGEST_LINE };
    let lines = whole.lines().filter(|line| !line.trim().is_empty()).take(most_lines);
    indented(&lines.map(|line| console::truncate_str(line, width, "…")).collect::<Vec<_>>().join("\n"), 0)
}

/// "45 s", "12 min", "2 h 5 min".
pub fn duration(seconds: f64) -> String {
    match seconds.round() as u64 {
        0..10 => format!("{seconds:.1} s"),
        whole @ 10..120 => format!("{whole} s"),
        whole @ 120..7200 => format!("{} min", (whole + 30) / 60),
        whole => format!("{} h {} min", whole / 3600, whole % 3600 / 60),
    }
}

/// "gpu, os=linux".
pub fn labels(labels: &BTreeMap<String, String>) -> String {
    let label =
        |(name, value): (&String, &String)| if value.is_empty() { name.clone() } else { format!("{name}={value}") };
    clean(&labels.iter().map(label).collect::<Vec<_>>().join(", "))
}

/// The verdict, and the test's id.
pub fn headline(test: &TestReport) -> String {
    format!("{}  {}", label(test), style(clean(&test.id)).bold())
}

fn label(test: &TestReport) -> StyledObject<&'static str> {
    match (test.verdict, test.kind) {
        (Verdict::Od, Some(Kind::Victim)) => style("OD victim").red(),
        (Verdict::Od, Some(Kind::Brittle)) => style("OD brittle").red(),
        (Verdict::Od, None) => style("OD").red(),
        (Verdict::Nod, _) => style("NOD").yellow(),
        (Verdict::Broken, _) => style("broken").magenta(),
        (Verdict::Undecided, _) if test.flaky => style("flaky, undecided").yellow(),
        (Verdict::Undecided, _) => style("undecided").cyan(),
        (Verdict::Skipped, _) => style("skipped").dim(),
        (Verdict::NonFlaky, _) => style("non-flaky").green(),
    }
    .bold()
}

/// What is to blame, as a label and its lines.
pub fn blame(test: &TestReport) -> Option<(&'static str, Vec<String>)> {
    let in_order = |ids: &[String]| {
        ids.iter().enumerate().map(|(at, id)| format!("{}{}", if at > 0 { "then " } else { "" }, clean(id))).collect()
    };
    match (test.cause, test.culprits.first(), test.kind) {
        (Some(Cause::HashSeed), ..) => Some(("cause", vec!["the hash seed, which decides the order of sets".into()])),
        (Some(Cause::RandomSeed), ..) => Some(("cause", vec!["the seed of the global random generator".into()])),
        (Some(Cause::Infrastructure), ..) => {
            let workers =
                format!("the worker{} {}", if test.workers.len() == 1 { "" } else { "s" }, test.workers.join(", "));
            let environment = test.environment.iter().map(|environment| format!("with {environment}"));
            Some(("cause", [workers].into_iter().chain(environment).map(|line| clean(&line)).collect()))
        }
        (_, Some(culprit), kind) => {
            let mut lines: Vec<String> = in_order(culprit);
            if !test.imports.is_empty() {
                let imports = format!("importing {}", clean(&test.imports.join(" and ")));
                lines = if culprit.len() > test.imports.len() {
                    [lines, vec![format!("with {imports}")]].concat()
                } else {
                    vec![imports]
                };
            }
            Some((if kind == Some(Kind::Brittle) { "needs" } else { "polluter" }, lines))
        }
        _ => test.suspects.first().map(|suspect| ("suspect", vec![clean(suspect)])),
    }
}

/// A labelled row of a test's block.
pub fn row(label: &str, text: &str) -> String {
    format!("  {} {}\n", style(format!("{label:<10}")).dim(), text.replace('\n', &format!("\n{:13}", "")))
}
