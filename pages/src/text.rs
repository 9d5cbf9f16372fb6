//! Users' text and times, made fit to show.

use std::{borrow::Cow, collections::BTreeMap};

use flakesift_core::report::{FailureCount, clean, counted, duration};
use flakesift_proto::v1::Progress;

/// Several lines without colours, each [`clean`].
pub fn plain(text: &str) -> String {
    let text = console::strip_ansi_codes(text);
    text.trim_end().lines().map(|line| clean(&line.replace('\t', "    "))).collect::<Vec<_>>().join("\n")
}

pub fn failure(error_type: &str, message: &str) -> String {
    plain(&[error_type, message].into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(": "))
}

pub(crate) fn of_failure(seen: &FailureCount) -> String {
    failure(&seen.error_type, &seen.message)
}

pub(crate) fn shortened(text: &str, most_letters: usize) -> Cow<'_, str> {
    text.char_indices().nth(most_letters).map_or(text.into(), |(end, _)| format!("{}…", &text[..end]).into())
}

pub(crate) fn capitalised(text: &str) -> String {
    let mut letters = text.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
}

/// "gpu, os=linux".
pub fn labels(labels: &BTreeMap<String, String>) -> String {
    let label =
        |(name, value): (&String, &String)| if value.is_empty() { name.clone() } else { format!("{name}={value}") };
    clean(&labels.iter().map(label).collect::<Vec<_>>().join(", "))
}

/// "round 3/71, 12 runs, 1 found, about 2 min left".
pub fn status(progress: &Progress) -> String {
    let runs = counted(progress.runs, "run");
    let Some(seconds) = progress.seconds_left else { return format!("first rounds, {runs} done") };
    let rounds = progress.rounds + progress.rounds_left;
    let mut parts = Vec::from_iter((rounds > 0).then(|| format!("round {}/{rounds}", progress.rounds)));
    parts.push(runs);
    parts.extend((progress.concluded > 0).then(|| format!("{} found", progress.concluded)));
    parts.extend((progress.investigating > 0).then(|| format!("{} open", counted(progress.investigating, "lead"))));
    let has_work = progress.rounds_left + progress.isolated_left > 0;
    parts.extend(has_work.then(|| format!("about {} left", duration(seconds))));
    parts.join(", ")
}

/// Where a test is, with the separator, and its own name. Parameters may have separators of their own.
pub(crate) fn split_id(id: &str) -> (&str, &str) {
    let bare = |from: usize| id[from..].find(['[', '(', ' ']).map_or(id.len(), |at| from + at);
    let first = id.find("::").map_or(0, |at| at + 2);
    let last = ["::", "#"].into_iter().filter_map(|mark| Some(id[..bare(first)].rfind(mark)? + mark.len())).max();
    id.split_at(last.filter(|&at| at < id.len()).unwrap_or(0))
}

/// As one word of a shell's command.
pub(crate) fn quoted(text: &str) -> String {
    shlex::try_quote(&text.replace('\0', "")).unwrap_or_default().into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_without_rounds_shows_none() {
        let of = |rounds| status(&Progress { runs: 5, rounds, seconds_left: Some(0.0), ..Progress::default() });
        assert_eq!([of(0), of(3)], ["5 runs", "round 3/3, 5 runs"]);
    }

    #[test]
    fn an_id_splits_before_the_name_of_the_test() {
        for parts in [
            ("tests/a.py::Cart::", "test_total[a::b#c]"),
            ("shop::acme.CartTest#", "total[1]"),
            ("src/lib.rs[shop]::cart::", "total"),
            ("my tests/a.test.js::", "adds two::numbers #2"),
            ("", "acme.CartTest.total"),
            ("", "odd::"),
        ] {
            assert_eq!(split_id(&[parts.0, parts.1].concat()), parts);
        }
    }
}
