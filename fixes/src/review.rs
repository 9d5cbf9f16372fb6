//! Reads an edit for the ways to make a test pass without ending its flake.

use std::{ops::Range, sync::LazyLock};

use regex::Regex;

use crate::source::{Source, descendants, name_in};

/// The files in which a project can retry, skip or excuse its tests.
pub const SETTINGS: [&str; 12] = [
    "pytest.ini",
    "pytest.toml",
    "pyproject.toml",
    "setup.cfg",
    "tox.ini",
    "pom.xml",
    "build.gradle",
    "build.gradle.kts",
    "junit-platform.properties",
    "package.json",
    "nextest.toml",
    "flakesift.toml",
];
const LONGEST_QUOTE: usize = 100;

/// Each with what it does to a test.
static EVASIONS: LazyLock<[(&str, Regex); 4]> = LazyLock::new(|| {
    [
        (
            "is now expected to fail",
            r"\bxfail\b|expectedFailure|should_panic|\b(test|it)\.(failing|fails?)\b|@ExpectedToFail|@Test\(.*expected",
        ),
        (
            "is now retried",
            r"(?i)mark\.flaky|(@|#\[)(\w+[.:]+)*(flaky|retry|repeatedIf)|\breruns\b|retryTimes|\bretr(y|ies)\s*:|rerunFailing|retryRule|test-retry|--retr",
        ),
        (
            "can now be skipped",
            r"\bskip(if|If|Unless|Test)\b|\.[sS]kip(Now|f)?\b|@(Disabled|Ignore)|#\[ignore|\bassume[A-Z]|--deselect",
        ),
        ("now catches its own failure", r"(except|catch|suppress)\b.*Assertion\w*Error"),
    ]
    .map(|(effect, pattern)| (effect, compiled(pattern)))
});
static ASSERTION: LazyLock<Regex> =
    LazyLock::new(|| compiled(r"(?i)\bassert|\b(expect|verify|raises)\(|\bt\.(error|fatal|fail)|\brequire\."));
static SLEEP: LazyLock<Regex> = LazyLock::new(|| compiled(r"(?i)(sleep|\bdelay|setTimeout|waitForTimeout)\("));
static ESCAPE: LazyLock<Regex> =
    LazyLock::new(|| compiled(r"(^|[:;{)] *)return;? *\}?$|^except( (Base)?Exception\b.*)?:|\bcatch\b"));
static NUMBER: LazyLock<Regex> = LazyLock::new(|| compiled(r"\d[\d_]*(\.\d+)?"));

/// The patterns are constants, and all are compiled by this crate's tests.
pub(crate) fn compiled(pattern: &str) -> Regex {
    Regex::new(&format!("(?-u){pattern}").replace(".*", "(?u:.)*")).expect("a pattern")
}

/// A file that is missing on one side is empty there.
pub struct EditedFile {
    pub path: String,
    pub before: String,
    pub after: String,
}

#[derive(Debug, Default, PartialEq)]
pub struct Review {
    /// With any of these, the edit is no fix. Each fits after "The test or its culprit".
    pub evasions: Vec<String>,
    /// What a reviewer should look at.
    pub warnings: Vec<String>,
}

/// A line's number and its text, trimmed.
type Line = (usize, String);

/// `ids` are of a test and its culprits.
pub fn review(files: &[EditedFile], ids: &[&str]) -> Review {
    let mut review = Review::default();
    for EditedFile { path, before, after } in files {
        let (before, after) = (lines_that_bear(path, before, ids), lines_that_bear(path, after, ids));
        let compare = |pattern: &Regex| {
            let [old, new] =
                [&before, &after].map(|all| Vec::from_iter(all.iter().filter(|own| pattern.is_match(&own.1))));
            (without(&old, &new), without(&new, &old))
        };
        let quote = |(number, text): &Line| format!("{path}:{number}: {text:.LONGEST_QUOTE$}");
        for (effect, pattern) in &*EVASIONS {
            let (gone, added) = compare(pattern);
            let is_more = added.len() > gone.len() || sum_of_numbers(&added) > sum_of_numbers(&gone);
            review
                .evasions
                .extend(added.last().filter(|_| is_more).map(|line| format!("{effect}, at {}", quote(line))));
        }
        let (gone, added) = compare(&ASSERTION);
        let verb = if added.len() < gone.len() { "removed" } else { "changed" };
        review.warnings.extend(gone.iter().map(|line| format!("An assertion was {verb}, at {}", quote(line))));
        let (gone, added) = compare(&SLEEP);
        if added.len() > gone.len() || sum_of_numbers(&added) > sum_of_numbers(&gone) {
            review.warnings.extend(added.iter().map(|line| format!("A sleep is new or longer, at {}", quote(line))));
        }
        let (gone, added) = compare(&ESCAPE);
        let escapes = added.iter().filter(|_| added.len() > gone.len());
        review.warnings.extend(escapes.map(|line| format!("A test may now miss a check, at {}", quote(line))));
    }
    review
}

/// Each line of `others` cancels one with its text.
fn without<'a>(lines: &[&'a Line], others: &[&Line]) -> Vec<&'a Line> {
    let mut counts = std::collections::HashMap::<&str, usize>::new();
    others.iter().for_each(|(_, text)| *counts.entry(text).or_default() += 1);
    let is_cancelled = |text: &str, counts: &mut std::collections::HashMap<&str, usize>| {
        counts.get_mut(text).filter(|count| **count > 0).map(|count| *count -= 1).is_some()
    };
    lines.iter().copied().filter(|(_, text)| !is_cancelled(text, &mut counts)).collect()
}

fn sum_of_numbers(lines: &[&Line]) -> f64 {
    let numbers = lines.iter().flat_map(|(_, text)| NUMBER.find_iter(text));
    numbers.filter_map(|number| number.as_str().replace('_', "").parse::<f64>().ok()).sum()
}

/// Those that can bear on the tests: all of a file of settings or of helpers for tests, and of the tests' own files all
/// but the other tests. Comments and imports do nothing by themselves.
fn lines_that_bear(path: &str, text: &str, ids: &[&str]) -> Vec<Line> {
    let name = path.rsplit('/').next().unwrap_or(path);
    let mut left_out: Vec<Range<usize>> = Vec::new();
    if let Some(source) = Source::parse(path, text) {
        let is_named = |own: &str| ids.iter().any(|id| name_in(id, source.language) == own);
        let (own, others): (Vec<_>, Vec<_>) = source.tests().into_iter().partition(|(_, name)| is_named(name));
        let stem = name.split('.').next().unwrap_or(name);
        let is_of_an_id = ids.iter().any(|id| id.starts_with(path) || id.contains(&format!("{stem}#")));
        let is_helper = others.is_empty() && (path.to_lowercase().contains("test") || name.contains(".config."));
        if own.is_empty() && !is_of_an_id && !is_helper {
            return Vec::new();
        }
        // A test whose name is made at run time may be any of them.
        left_out.extend(others.iter().filter(|_| !own.is_empty()).map(|(node, _)| source.whole(*node)));
        let is_idle = |kind: &str| kind.ends_with("comment") || kind.starts_with("import_");
        left_out.extend(
            descendants(source.root()).iter().filter(|node| is_idle(node.kind())).map(|node| node.byte_range()),
        );
    } else if !SETTINGS.contains(&name) && !path.contains("src/test/") {
        return Vec::new();
    }
    let mut bytes = text.as_bytes().to_vec();
    for range in left_out {
        bytes[range].iter_mut().filter(|byte| **byte != b'\n').for_each(|byte| *byte = b' ');
    }
    (1..).zip(String::from_utf8_lossy(&bytes).lines().map(|line| line.trim().to_owned())).collect()
}

/// Where a line has gone, counted from 1. Nothing if it was edited.
pub fn moved_line(EditedFile { before, after, .. }: &EditedFile, line: usize) -> Option<usize> {
    let (patch, mut moved) = (diffy::DiffOptions::new().set_context_len(0).create_patch(before, after), line);
    for hunk in patch.hunks() {
        let (old, new) = (hunk.old_range(), hunk.new_range());
        if old.range().contains(&line) {
            return None;
        }
        if old.start() < line {
            moved = (moved + new.len()).checked_sub(old.len())?;
        }
    }
    Some(moved)
}

#[cfg(test)]
mod tests {
    use super::*;

    const PYTHON: &str = "def test_a():\n    sleep(0.1)\n    assert a\n\ndef test_b():\n    assert b\n";

    fn edited(path: &str, before: &str, (old, new): (&str, &str)) -> EditedFile {
        EditedFile { path: path.into(), before: before.into(), after: before.replacen(old, new, 1) }
    }

    fn of_python(edit: (&str, &str)) -> Review {
        review(&[edited("test_x.py", PYTHON, edit)], &["test_x.py::test_a[1]"])
    }

    #[test]
    fn a_mark_counts_on_the_test_and_its_file_but_not_on_another_test_or_in_a_comment() {
        let marked = of_python(("def test_a", "@pytest.mark.xfail\ndef test_a"));
        assert_eq!(marked.evasions, ["is now expected to fail, at test_x.py:1: @pytest.mark.xfail"]);
        assert_eq!(of_python(("", "pytestmark = pytest.mark.flaky(reruns=3)\n")).evasions.len(), 1);
        assert_eq!(of_python(("def test_b", "@pytest.mark.xfail\ndef test_b")), Review::default());
        assert_eq!(of_python(("", "# No xfail here, é.\n")), Review::default());
    }

    #[test]
    fn every_language_has_its_retries_and_skips() {
        let cases = [
            ("A.java", "class A { @Test void a() {} }", ("@Test", "@RetryingTest(3)"), "p.A#a"),
            ("a.test.ts", "it('a b', () => {})", ("it(", "jest.retryTimes(3)\nit("), "a.test.ts::a b"),
            ("a_test.go", "package a\nfunc TestA(t *T) {}", ("{}", "{ if ci { t.Skip() } }"), "a_test.go::TestA"),
            ("src/a.rs", "#[test]\nfn a() {}", ("fn", "#[should_panic]\nfn"), "src/lib.rs::a::a"),
            ("pytest.ini", "addopts = --reruns 1", ("1", "5"), "test_x.py::test_a"),
        ];
        for (path, text, edit, id) in cases {
            assert_eq!(review(&[edited(path, text, edit)], &[id]).evasions.len(), 1, "{path}");
        }
        let product = edited("shop/client.py", "def get(): pass\n", ("def", "@retry\ndef"));
        assert_eq!(review(&[product], &["test_x.py::test_a"]), Review::default());
    }

    #[test]
    fn a_lost_assertion_and_a_longer_sleep_are_pointed_out() {
        assert_eq!(of_python(("assert a", "pass")).warnings, ["An assertion was removed, at test_x.py:3: assert a"]);
        assert_eq!(of_python(("0.1", "0.5")).warnings, ["A sleep is new or longer, at test_x.py:2: sleep(0.5)"]);
        assert_eq!(of_python(("0.1", "0.01")), Review::default());
        assert_eq!(of_python(("sleep(0.1)", "if not a: return")).warnings.len(), 1);
    }

    #[test]
    fn a_line_is_followed_through_an_edit() {
        let file = edited("a.py", "a\nb\nc\nd\n", ("b\n", "x\ny\n"));
        assert_eq!([1, 2, 3].map(|line| moved_line(&file, line)), [Some(1), None, Some(4)]);
        let file = edited("a.py", "a\nb\n", ("b\n", "x\nb\n"));
        assert_eq!([1, 2].map(|line| moved_line(&file, line)), [Some(1), Some(3)]);
    }
}
