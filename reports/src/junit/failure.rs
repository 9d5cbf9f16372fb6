//! What the elements inside a test case say of its attempts. A failure gets the type and message that a runner gives it.

use flakesift_core::browser::failure::recognise;

use super::{kinds::Producer, shortened};
use crate::Outcome;

/// What tools put for a message when the real one is in the text.
const PLACEHOLDERS: [&str; 7] = ["", "failed", "failure", "error", "test failure", "build error", "collection failure"];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Failure,
    /// An attempt before one that passed.
    Flaky,
    /// A further attempt of a test that never passed.
    Rerun,
    Skip,
}

impl Role {
    pub fn of(tag: &str) -> Option<Self> {
        Some(match tag {
            "failure" | "error" => Self::Failure,
            "flakyFailure" | "flakyError" => Self::Flaky,
            "rerunFailure" | "rerunError" => Self::Rerun,
            "skipped" => Self::Skip,
            _ => return None,
        })
    }
}

pub(super) struct FailureElement {
    pub role: Role,
    pub error_type: String,
    pub message: String,
    pub text: String,
}

/// Oldest first, and never none. `status` is the case's own attribute.
pub(super) fn attempts_of(results: Vec<FailureElement>, status: &str, producer: Producer) -> Vec<Outcome> {
    if results.is_empty() {
        return vec![by_status(status)];
    }
    let with_role = |role| results.iter().filter(move |told| told.role == role);
    let outcome = |told: &FailureElement| told.failure(producer);
    let mut attempts: Vec<Outcome> = with_role(Role::Flaky).map(outcome).collect();
    let says_something = |told: &&FailureElement| !(told.message.is_empty() && told.text.trim().is_empty());
    match with_role(Role::Failure).find(says_something).or(with_role(Role::Failure).next()) {
        // nextest can be told to fail a test because it passed only on a retry.
        Some(told) if told.error_type == "flaky failure" && !attempts.is_empty() => attempts.push(Outcome::Passed),
        // Vitest has an element for each attempt, and for each soft assertion, which is in another place.
        Some(first) if producer == Producer::Vitest => {
            let place = |told: &FailureElement| told.text.lines().find(|line| line.contains('❯')).map(str::to_owned);
            attempts.extend(with_role(Role::Failure).filter(|told| place(told) == place(first)).map(outcome));
        }
        Some(told) => attempts.push(outcome(told)),
        None if with_role(Role::Rerun).next().is_some() => {}
        None => attempts.push(with_role(Role::Skip).next().map_or(Outcome::Passed, FailureElement::skip)),
    }
    attempts.extend(with_role(Role::Rerun).map(outcome));
    attempts
}

fn by_status(status: &str) -> Outcome {
    match status {
        "disabled" | "notrun" | "skipped" | "suppressed" | "ignored" | "pending" => Outcome::Skipped,
        "fail" | "failed" | "failure" | "error" | "errored" => Outcome::unexplained_failure(),
        _ => Outcome::Passed,
    }
}

impl FailureElement {
    /// An expected failure that fails is a pass.
    fn skip(&self) -> Outcome {
        let is_expected = self.error_type.to_ascii_lowercase().ends_with("xfail");
        if is_expected && !self.message.starts_with("[NOTRUN]") { Outcome::Passed } else { Outcome::Skipped }
    }

    fn failure(&self, producer: Producer) -> Outcome {
        let text = uncoloured(&self.text);
        let message = with_call_log(uncoloured(&self.message), &text);
        let is_of_nextest = self.error_type.starts_with("test failure");
        let is_rust = message.is_empty() || message.starts_with("thread '") || is_of_nextest;
        let (error_type, message) = match rust_panic(&text).filter(|_| is_rust) {
            Some(panic) => ("panic".to_owned(), panic),
            None if is_of_nextest => (String::new(), if message.is_empty() { text } else { message }),
            None if producer == Producer::Go && message == "Failed" => (String::new(), logged_by_go(&text)),
            None if PLACEHOLDERS.contains(&&*message.to_ascii_lowercase()) && !text.is_empty() => {
                typed(&self.error_type, past_traceback(&text), producer)
            }
            None if producer == Producer::Pytest && message.contains("\nE   ") => {
                typed("", &marked_by_pytest(&message), producer)
            }
            None => match in_phase(&message) {
                Some((phase, inner)) => {
                    let (error_type, inner) = typed(&self.error_type, inner, Producer::Pytest);
                    (error_type, format!("in {phase}: {inner}"))
                }
                None => typed(&self.error_type, &message, producer),
            },
        };
        Outcome::Failed { error_type: shortened(error_type), message: shortened(message) }
    }
}

/// A browser tool's message goes on in the text, where it names the locator. The source or the stack comes after that.
fn with_call_log(message: String, text: &str) -> String {
    let names_locator = |text: &str| recognise("", text).is_some_and(|found| found.locator.is_some());
    let has_log = |text: &str| text.contains("Call log:") || text.contains("= logs =");
    if message.is_empty()
        || message.contains('\n')
        || !(has_log(text) || (names_locator(text) && !names_locator(&message)))
    {
        return message;
    }
    // Some versions give the test's name as the message.
    let after_heading = || text.find("Error: ").map(|at| text[..at].rfind([' ', '\n']).map_or(0, |space| space + 1));
    let is_heading = |at: usize| text[at..].lines().next().is_some_and(|line| line.ends_with('─'));
    let Some(start) = text.find(&message).filter(|&at| !is_heading(at)).or_else(after_heading) else { return message };
    let is_source = |line: &str| {
        line.trim_start_matches(['>', ' ']).split_once(" |").is_some_and(|(number, _)| number.parse::<u32>().is_ok())
    };
    let is_end = |line: &str| {
        is_source(line)
            || ["at ", "Retry #", "attachment #", "Error Context:"].iter().any(|end| line.trim_start().starts_with(end))
    };
    let start_of_line = &text[text[..start].rfind('\n').map_or(0, |end| end + 1)..];
    let margin = &start_of_line[..start_of_line.len() - start_of_line.trim_start().len()];
    let lines = text[start..].lines().map(|line| line.strip_prefix(margin).unwrap_or(line));
    lines.take_while(|line| !is_end(line)).collect::<Vec<_>>().join("\n").trim_end().to_owned()
}

/// pytest spells out the escape character.
fn uncoloured(text: &str) -> String {
    console::strip_ansi_codes(&text.replace("#x1B[", "\x1b[")).replace("\r\n", "\n").trim().to_owned()
}

/// The message of the last panic in what a Rust test printed, and then its place.
pub fn rust_panic(output: &str) -> Option<String> {
    let (place, rest) = output.rsplit_once(" panicked at ")?.1.split_once('\n')?;
    let is_message = |line: &&str| {
        !["note: run with `RUST_BACKTRACE", "stack backtrace:"].iter().any(|end| line.trim_start().starts_with(end))
    };
    let message = rest.lines().take_while(is_message).collect::<Vec<_>>().join("\n");
    Some(format!("{}\nat {}", message.trim(), place.trim_end_matches(':')))
}

fn logged_by_go(output: &str) -> String {
    let lines = output.lines().map(str::trim);
    if let Some(panic) = lines.clone().find(|line| line.starts_with("panic: ")) {
        return panic.split(" [recovered").next().unwrap_or(panic).to_owned();
    }
    let is_logged = |line: &&str| !line.is_empty() && !["=== ", "--- "].iter().any(|start| line.starts_with(start));
    lines.filter(is_logged).collect::<Vec<_>>().join("\n")
}

/// Python names the exception last.
fn past_traceback(text: &str) -> &str {
    let Some((_, mut rest)) = text.rsplit_once("Traceback (most recent call last):\n") else { return text };
    while let Some((_, after)) = rest.split_once('\n').filter(|_| rest.starts_with(' ')) {
        rest = after;
    }
    rest.trim()
}

/// Early versions give the whole traceback as the message.
fn marked_by_pytest(traceback: &str) -> String {
    let marked = traceback.lines().filter_map(|line| line.strip_prefix("E   "));
    marked.map(|line| line.strip_prefix("    ").unwrap_or(line)).collect::<Vec<_>>().join("\n")
}

/// pytest's words for an error in a fixture.
fn in_phase(message: &str) -> Option<(&str, &str)> {
    let (phase, quoted) = message.strip_prefix("failed on ")?.split_once(" with \"")?;
    Some((phase, quoted.strip_suffix('"')?))
}

/// Moves a type that starts the message out of it.
fn typed(given: &str, message: &str, producer: Producer) -> (String, String) {
    let end = message.find(|letter: char| !letter.is_alphanumeric() && !"._$".contains(letter));
    let (start, rest) = message.split_at(end.unwrap_or(message.len()));
    let is_class = start.rsplit('.').next().is_some_and(|simple| simple.starts_with(char::is_uppercase));
    let is_error = producer == Producer::Pytest || ["Error", "Exception"].iter().any(|word| start.contains(word));
    let is_type = !start.is_empty() && (start == given || (given.is_empty() && is_class && is_error));
    match rest.strip_prefix([':', '\n']) {
        Some(rest) if is_type => (start.to_owned(), rest.trim().to_owned()),
        None if is_type && rest.is_empty() => (start.to_owned(), message.to_owned()),
        _ if given.is_empty() && start == "assert" => ("AssertionError".to_owned(), message.to_owned()),
        _ => (given.to_owned(), message.to_owned()),
    }
}
