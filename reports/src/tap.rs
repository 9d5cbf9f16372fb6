//! The Test Anything Protocol. A subtest counts only through its parent.

use crate::{Case, Outcome};

const MOST_MESSAGE_BYTES: usize = 4000;

/// Takes a stream line by line, and passes over whatever else a process prints.
#[derive(Default)]
pub struct Tap {
    cases: Vec<Case>,
    planned: Option<usize>,
    /// The lines that come now explain the last case.
    in_diagnostics: bool,
}

impl Tap {
    pub fn read_line(&mut self, line: &str) {
        let line = console::strip_ansi_codes(line);
        let line = line.trim_end();
        let result = |word| line.strip_prefix(word).filter(|rest: &&str| rest.is_empty() || rest.starts_with(' '));
        if let Some((is_ok, rest)) =
            result("ok").map(|rest| (true, rest)).or(result("not ok").map(|rest| (false, rest)))
        {
            self.cases.push(case(is_ok, rest, self.cases.len() + 1));
            self.in_diagnostics = true;
        } else if let Some(count) =
            line.strip_prefix("1..").and_then(|rest| rest.split([' ', '#']).next()?.parse().ok())
        {
            (self.planned, self.in_diagnostics) = (Some(count), false);
        } else if line.starts_with("# Subtest") || line == "  ..." {
            self.in_diagnostics = false;
        } else if let Some(text) = line.strip_prefix("# ").or(line.strip_prefix("  ")).filter(|text| *text != "---")
            && let Some(Case { outcome: Outcome::Failed { message, .. }, .. }) = self.cases.last_mut()
            && self.in_diagnostics
            && message.len() < MOST_MESSAGE_BYTES
        {
            message.extend([if message.is_empty() { "" } else { "\n" }, text]);
        }
    }

    /// Whether it had a plan, and as many results as that.
    pub fn is_complete(&self) -> bool {
        self.planned.is_some_and(|planned| self.cases.len() >= planned)
    }

    pub fn cases(&self) -> &[Case] {
        &self.cases
    }
}

/// `rest` is what follows "ok" or "not ok".
fn case(is_ok: bool, rest: &str, number: usize) -> Case {
    let rest = rest.trim_start();
    let (first, others) = rest.split_once(' ').unwrap_or((rest, ""));
    let rest = if first.parse::<usize>().is_ok() { others.trim_start() } else { rest };
    let rest = rest.strip_prefix("- ").unwrap_or(rest);
    let directive = |word: &str| {
        let starts = |&at: &usize| {
            let text = rest[at + 1..].trim_start();
            (at == 0 || rest[..at].ends_with(' '))
                && text.get(..4).is_some_and(|start| start.eq_ignore_ascii_case(word))
        };
        rest.match_indices('#').map(|(at, _)| at).find(starts)
    };
    let (end, outcome) = match (directive("skip"), directive("todo")) {
        (Some(at), _) => (at, Outcome::Skipped),
        (_, Some(at)) => (at, Outcome::Passed),
        _ if is_ok => (rest.len(), Outcome::Passed),
        _ => (rest.len(), Outcome::Failed { error_type: String::new(), message: String::new() }),
    };
    let parts: Vec<String> = rest[..end].trim().split("\\\\").map(|part| part.replace("\\#", "#")).collect();
    let name = Some(parts.join("\\")).filter(|name| !name.is_empty()).unwrap_or_else(|| number.to_string());
    Case { name, outcome, ..Case::default() }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Tap {
        let mut tap = Tap::default();
        text.lines().for_each(|line| tap.read_line(line));
        tap
    }

    #[test]
    fn results_directives_and_diagnostics_are_read() {
        let tap = read(
            "TAP version 14\nokay then\nok 1 - a \\# SKIP b\r\n    not ok 1 - inner\nnot ok 2 Cart#total\n  ---\n  got: 1\n  ...\n\
             # later\n\x1b[32mok\x1b[0m 3 - c # skip slow\nnot ok 4 - d # TODO soon\nok\n1..5\n",
        );
        let failed = Outcome::Failed { error_type: String::new(), message: "got: 1".into() };
        let found: Vec<_> = tap.cases().iter().map(|case| (&*case.name, case.outcome.clone())).collect();
        let expected = [
            ("a # SKIP b", Outcome::Passed),
            ("Cart#total", failed),
            ("c", Outcome::Skipped),
            ("d", Outcome::Passed),
            ("5", Outcome::Passed),
        ];
        assert_eq!((found, tap.is_complete()), (expected.to_vec(), true));
    }

    #[test]
    fn a_stream_without_its_plan_or_short_of_it_is_incomplete() {
        assert!(!read("ok  \texample.com/shop\t0.1s\n").is_complete());
        assert!(!read("1..2\nok 1\nBail out!\n").is_complete());
    }
}
