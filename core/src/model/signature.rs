//! What is left of a failure without the parts that differ from one run to the next.

use std::{borrow::Cow, sync::LazyLock};

use regex::{Captures, Regex};

use crate::{outcome::Failure, report::FailureCount};

const MASK: &str = "<*>";
const MOST_LINES: usize = 5;
/// Of a line. Tools cut long values short at different lengths.
const MOST_LINE_BYTES: usize = 1000;
const MOST_MASKED_BYTES: usize = 200;

/// In the order that they are tried. Without Unicode's classes, they compile in no time.
const VARYING: [&str; 8] = [
    // Temporary paths.
    r#"(?:/private)?(?:/tmp|/var/tmp|/var/folders|/dev/shm)/[!#-&*+\--9=@-Z^-z~]*|[A-Za-z]:\\[!-~]*\\Te?mp\\[!#-&*+\--9=@-Z\\^-z~]*"#,
    // The folders of a file, which differ between machines.
    r"(?<folders>\B(?:/[\w.@+~-]+){2,}/)(?<file>[\w-]+\.[A-Za-z])",
    // Dates that have words.
    r"\b(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*,? +)?(?:\d{1,2}[ -])?(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*[ ,-]+\d[\d ,:-]*\d",
    r"\b[[:xdigit:]]{8}(?:-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}\b",
    // Addresses of objects, networks and cards, and hashes.
    r"\b0[xX][[:xdigit:]]+|\b@[0-9a-f]{5,8}\b|\b[[:xdigit:]]{1,4}(?:::?[[:xdigit:]]{1,4}){2,}\b|\b[0-9a-f]{8,}\b",
    // Dates and times.
    r"\b\d{4}-\d\d-\d\d(?:[T ][\d:.]+(?:Z|[+-]\d\d:?\d\d)?)?",
    // Numbers, with their units of time.
    r"(?<number>(?:\B-)?\b\d+(?:\.\d+)*(?:[eE][+-]?\d+)?(?:(?: ?(?:[num]?s|(?u:µ)s|[mh]|(?:milli)?seconds?|minutes?)\d*(?:\.\d+)?)+\b|\b))",
    r"(?<word>[A-Za-z0-9]*\d[A-Za-z0-9]*)",
];

struct Patterns {
    varying: Regex,
    /// Masks that follow each other, as in a list of any length.
    repeated: Regex,
}

#[expect(clippy::expect_used, reason = "the patterns are constant, and tested")]
static PATTERNS: LazyLock<Patterns> = LazyLock::new(|| {
    let compile = |pattern: &str| Regex::new(&format!("(?-u){pattern}")).expect("a pattern");
    Patterns { varying: compile(&VARYING.join("|")), repeated: compile(r"<\*>(?:(?:, ?|[-:._])<\*>)+") }
});

/// Two failures with equal signatures are taken for the same failure.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Signature {
    /// Without its package.
    pub error_type: String,
    /// The start of the message, masked.
    pub pattern: String,
}

impl Signature {
    /// Whether they start alike. What follows often has the values of one run.
    pub fn resembles(&self, other: &Self) -> bool {
        self.error_type == other.error_type && self.pattern.lines().next() == other.pattern.lines().next()
    }

    pub fn of_counted(counted: &FailureCount) -> Self {
        Self::of(&counted.failure())
    }

    /// Whether they are equal, but for a type that one road to it has lost.
    pub fn matches(&self, other: &Self) -> bool {
        let lacks_type = !self.pattern.is_empty() && (self.error_type.is_empty() || other.error_type.is_empty());
        self.pattern == other.pattern && (self.error_type == other.error_type || lacks_type)
    }

    pub fn of(failure: &Failure) -> Self {
        let failure = &with_type(failure);
        let pattern = telling_lines(failure).map(masked).collect::<Vec<_>>().join("\n");
        Self { error_type: simple_type(&failure.error_type).to_owned(), pattern }
    }
}

/// A part that a signature masks: its text if it is a number, and nothing for any other.
pub type Slot = Option<String>;

/// The parts that the failure's signature masks. The number of a line is left out, since any edit moves it.
pub fn numbers(failure: &Failure) -> Vec<Slot> {
    let of_line = |line: &str| -> Vec<Slot> {
        let line = tidy(line);
        let is_of_source = |before: &str| {
            before.ends_with("line ")
                || (before.ends_with(':') && before.rsplit(' ').take(1).any(|word| word.contains('.')))
        };
        let slot = |found: Captures| {
            Some(found.name("number").filter(|own| !is_of_source(&line[..own.start()]))?.as_str().to_owned())
        };
        PATTERNS.varying.captures_iter(&line).map(slot).collect()
    };
    telling_lines(&with_type(failure)).flat_map(of_line).collect()
}

/// Some roads leave the type at the start of the message, after any word of where the test failed.
fn with_type(failure: &Failure) -> Cow<'_, Failure> {
    let phase =
        ["in setup: ", "in teardown: "].into_iter().find(|phase| failure.message.starts_with(phase)).unwrap_or("");
    let is_type = |(name, _): &(&str, &str)| {
        simple_type(name).starts_with(char::is_uppercase)
            && name.chars().all(|letter| letter.is_alphanumeric() || "._$".contains(letter))
    };
    match failure.message[phase.len()..].split_once(": ").filter(|_| failure.error_type.is_empty()).filter(is_type) {
        Some((name, rest)) => Cow::Owned(Failure { error_type: name.into(), message: format!("{phase}{rest}") }),
        None => Cow::Borrowed(failure),
    }
}

fn telling_lines(Failure { error_type, message }: &Failure) -> impl Iterator<Item = &str> {
    let mut lines = message.lines().filter(|line| !line.trim().is_empty()).take_while(|line| !is_frame(line));
    let first = lines.next().filter(|line| simple_type(line) != simple_type(error_type) || line.contains(' '));
    first.into_iter().chain(lines.filter(|line| !is_detail(line))).take(MOST_LINES)
}

pub fn simple_type(error_type: &str) -> &str {
    error_type.rsplit(['.', ':', '\\']).next().unwrap_or(error_type)
}

fn is_frame(line: &str) -> bool {
    let line = line.trim_start();
    let is_place = |rest: &str| rest.contains([':', '(']) || !rest.contains(' ');
    line.strip_prefix("at ").is_some_and(is_place)
        || ["Caused by", "❯ ", "goroutine "].iter().any(|start| line.starts_with(start))
}

/// How much of a difference a tool shows depends on its settings. A line such as `  left: 1` is always there.
fn is_detail(line: &str) -> bool {
    let is_label = |label: &str| label.split(' ').count() <= 2 && label.chars().all(|c| c.is_alphabetic() || c == ' ');
    let is_labelled =
        line.trim().split_once(':').is_some_and(|(label, value)| is_label(label.trim()) && !value.is_empty());
    line.starts_with([' ', '\t', '+', '-', '?']) && !is_labelled
}

fn tidy(line: &str) -> String {
    line[..line.floor_char_boundary(MOST_LINE_BYTES)].split_whitespace().collect::<Vec<_>>().join(" ")
}

fn masked(line: &str) -> String {
    let line = tidy(line);
    let mask = |found: &Captures| match (found.name("file"), found.name("word")) {
        (Some(file), _) => format!("{MASK}/{}", masked(file.as_str())),
        (_, Some(word)) => masked_word(word.as_str()),
        _ => MASK.to_owned(),
    };
    let mut masked = PATTERNS.repeated.replace_all(&PATTERNS.varying.replace_all(&line, mask), MASK).into_owned();
    masked.truncate(masked.floor_char_boundary(MOST_MASKED_BYTES));
    masked
}

/// A word with a digit is an id, unless it is a name with a number after it.
fn masked_word(word: &str) -> String {
    let name = word.trim_end_matches(|letter: char| letter.is_ascii_digit());
    let is_hex = word.len() >= 6 && word.bytes().all(|byte| byte.is_ascii_hexdigit());
    let is_name =
        !is_hex && name.bytes().skip(1).all(|byte| byte.is_ascii_lowercase()) && name.starts_with(char::is_alphabetic);
    format!("{}{MASK}", if is_name { name } else { "" })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(error_type: &str, message: &str) -> Signature {
        Signature::of(&Failure { error_type: error_type.into(), message: message.into() })
    }

    #[test]
    fn what_varies_between_runs_is_masked() {
        let same = [
            ["assert 3 == -4.5e-3", "assert 1000 == 7"],
            ["got [1, 2, 3]", "got [4]"],
            ["<A at 0x7f3a2c>, B@1b6d3586", "<A at 0xdeadbeef>, B@fabcd"],
            ["no order 550e8400-e29b-41d4-a716-446655440000", "no order abcdefab-aaaa-4bbb-8ccc-abcdefabcdef"],
            ["no key a8Xk2Lq9 or 3f9a1c7", "no key Z0Z0pq or abcdef1"],
            ["user12 left", "user7 left"],
            ["refused by 10.0.0.1:5432", "refused by fe80::1ff:fe23:4567"],
            ["took 1.5s", "took 900 ms"],
            ["took 1m2.5s", "took 12µs"],
            ["due 2024-05-01T12:00:00Z", "due 2025-12-31 23:59:59.5+02:00"],
            ["due Wed, 01 May 2024 12:00:00 GMT", "due Sat Dec 26 09:45:00 GMT"],
            ["lost '/tmp/tmpab_xy/out.txt'", "lost '/private/var/folders/zz/T/q'"],
            [r"lost C:\Users\a\AppData\Local\Temp\xyz", "lost /var/tmp/pytest-of-b/x"],
            ["no /home/ci/work/app/data.json", "no /srv/app/data.json"],
            ["differs\n  At index 0 diff: a != b\n  Use -v", "differs\n  Full diff:\n  - a\n  + b"],
            ["no\nat Cart.java:12", "no\n\tat com.acme.Cart.total(Cart.java:40)\n\tat more"],
        ];
        for [first, second] in same {
            assert_eq!(of("a.b.Oops", first), of("Oops", second));
        }
        assert_eq!(of("Oops", "Oops"), of("Oops", ""));
        assert_eq!(of("", "in setup: shop.Oops: no db"), of("Oops", "in setup: no db"));
        assert!(of("", "assert 1 == 2").matches(&of("AssertionError", "assert 1 == 2")));
        assert_eq!(of("E", "größe 12 of user3").pattern, "größe <*> of user<*>");
    }

    #[test]
    fn a_failures_numbers_leave_out_its_line_and_its_addresses() {
        let message = "pay_test.go:12: got 503 from <A at 0x7f3a2c> on line 7".into();
        assert_eq!(numbers(&Failure { error_type: String::new(), message }), [None, Some("503".into()), None, None]);
    }

    #[test]
    fn what_tells_failures_apart_is_kept() {
        let different = [
            ["connection refused", "connection reset"],
            ["assert 'USD' == 'EUR'", "assert None == 'EUR'"],
            ["GET /api/v/users failed", "GET /api/v/orders failed"],
            ["no /srv/app/data.json", "no /srv/app/keys.json"],
            ["invalid\nname is missing", "invalid\nage is missing"],
            ["not equal\n  left: None", "not equal\n  left: Some(1)"],
            ["at least one is bad", "at most one is bad"],
        ];
        for [first, second] in different {
            assert_ne!(of("E", first), of("E", second));
        }
        assert_ne!(of("KeyError", "x"), of("OSError", "x"));
    }
}
