//! Small pieces of text that several outputs share.

use console::{StyledObject, style};
use flakesift_core::report::{Locators, TestReport, Verdict};
pub use flakesift_core::report::{clean, duration};
pub use flakesift_pages::text::labels;
use flakesift_pages::text::plain;

const LONGEST_LINE: usize = 200;

/// Cleans each line, and indents all but the first.
pub fn indented(text: &str, columns: usize) -> String {
    plain(text).replace('\n', &format!("\n{:columns$}", ""))
}

pub fn note(text: &str) -> String {
    format!("{} {}", style("note:").cyan(), indented(text, 6))
}

pub fn failure(error_type: &str, message: &str, most_lines: usize) -> String {
    let whole = flakesift_pages::text::failure(error_type, message);
    let width = if most_lines == usize::MAX { usize::MAX } else { LONGEST_LINE };
    let lines = whole.lines().filter(|line| !line.trim().is_empty()).take(most_lines);
    lines.map(|line| console::truncate_str(line, width, "…")).collect::<Vec<_>>().join("\n")
}

/// The verdict, and the test's id.
pub fn headline(test: &TestReport) -> String {
    format!("{}  {}", label(test), style(clean(&test.id)).bold())
}

fn label(test: &TestReport) -> StyledObject<&'static str> {
    let label = style(test.label()).bold();
    match test.verdict {
        _ if test.is_only_provoked() => label.blue(),
        Verdict::Od => label.red(),
        Verdict::Broken => label.magenta(),
        Verdict::Undecided if !test.flaky => label.cyan(),
        Verdict::Nod | Verdict::Undecided => label.yellow(),
        Verdict::Skipped => label.dim(),
        Verdict::NonFlaky => label.green(),
    }
}

/// A labelled row of a test's block.
pub fn row(label: &str, text: &str) -> String {
    format!("  {} {}\n", style(format!("{label:<10}")).dim(), text.replace('\n', &format!("\n{:13}", "")))
}

/// As rows of a test's block.
pub fn locators(found: &Locators) -> String {
    found.reasons().into_iter().map(|(label, lines)| row(label, &lines.join("\n"))).chain(repair(found)).collect()
}

pub fn repair(found: &Locators) -> Option<String> {
    Some(row("repair", &diff(&found.diff()?)))
}

pub fn diff(text: &str) -> String {
    let coloured = |line: &str| match line.chars().next() {
        Some('+') => style(line).green().to_string(),
        Some('-') => style(line).red().to_string(),
        _ => line.to_owned(),
    };
    plain(text).lines().map(coloured).collect::<Vec<_>>().join("\n")
}
