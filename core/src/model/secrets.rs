//! Tells which variables are secrets, and takes their values out of text.
//!
//! A value is replaced by `***NAME***`. In a message that is final, and covers the forms in which frameworks print
//! values: shortened, escaped or encoded. In a test's id or a job's command it is undone before a run.

use std::{
    borrow::Cow,
    collections::{BTreeMap, HashMap},
    ops::Range,
};

use base64::{Engine, engine::general_purpose::STANDARD_NO_PAD};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

/// A name says that its value is a secret if one of its words ends like this, as in `PGPASSWORD`.
const SECRET_ENDINGS: [&str; 8] =
    ["APIKEY", "CREDENTIAL", "CREDENTIALS", "PASSPHRASE", "PASSWD", "PASSWORD", "SECRET", "TOKEN"];
/// These are too short to mean that inside another word.
const SECRET_WORDS: [&str; 12] =
    ["AUTH", "COOKIE", "DSN", "JWT", "KEY", "PASS", "PAT", "PIN", "PW", "PWD", "SECRETS", "WEBHOOK"];
/// A name that ends in one of these says where a secret is, or whose it is.
const POINTER_WORDS: [&str; 13] = [
    "BACKEND", "DIR", "FILE", "HOST", "METHOD", "MODE", "NAME", "PATH", "PROVIDER", "SOCK", "TYPE", "USER", "USERNAME",
];
/// Masking these would garble messages and protect nothing.
const COMMON_VALUES: [&str; 20] = [
    "admin", "changeme", "dummy", "example", "false", "guest", "mysql", "none", "null", "pass", "password", "postgres",
    "redis", "root", "secret", "test", "testing", "token", "true", "user",
];

const SHORTEST_SECRET: usize = 4;
/// Under a name that says nothing, shorter values are settings, as are words and numbers up to [`LONGEST_WORD`].
const SHORTEST_UNNAMED_SECRET: usize = 6;
const LONGEST_WORD: usize = 11;
/// So many bytes of a secret in a row are masked wherever they stand.
const FRAGMENT: usize = 12;
const ELLIPSES: [&str; 2] = ["...", "…"];
const RESERVED_IN_URLS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// Whether a value that was given for a job's tests must be kept out of the store and the reports.
pub fn is_secret(name: &str, value: &str) -> bool {
    let is_word = || {
        let kinds = [char::is_ascii_lowercase, char::is_ascii_uppercase, char::is_ascii_digit];
        value.len() <= LONGEST_WORD && kinds.iter().any(|is_of_kind| value.chars().all(|letter| is_of_kind(&letter)))
    };
    let is_path = ["/", "./", "../", "~/"].iter().any(|start| value.starts_with(start));
    is_plainly_secret(name, value) || !(value.len() < SHORTEST_UNNAMED_SECRET || is_word() || is_path)
}

/// Whether a variable is a secret by its name, even if nobody gave it to flakesift.
fn is_plainly_secret(name: &str, value: &str) -> bool {
    let name = name.to_ascii_uppercase();
    let words: Vec<&str> = name.split(|letter: char| !letter.is_ascii_alphabetic()).collect();
    let says_secret =
        |word: &&str| SECRET_WORDS.contains(word) || SECRET_ENDINGS.iter().any(|ending| word.ends_with(ending));
    // The place to sign in is no secret, unless its address has a query.
    let is_endpoint = (name.ends_with("AUTH_URL") || name.ends_with("TOKEN_URL")) && !value.contains('?');
    name != "PWD"
        && !is_endpoint
        && words.iter().any(says_secret)
        && !words.last().is_some_and(|last| POINTER_WORDS.contains(last))
        && is_worth_masking(value)
}

fn is_worth_masking(value: &str) -> bool {
    value.trim().len() >= SHORTEST_SECRET && !COMMON_VALUES.iter().any(|common| value.eq_ignore_ascii_case(common))
}

/// The password of an address such as `postgres://user:password@host`.
fn password_in(value: &str) -> Option<&str> {
    let authority = value.split_once("://")?.1.split('/').next()?;
    let user = authority.rsplit_once('@')?.0;
    let (user, password) = user.split_once(':')?;
    Some(password).filter(|password| *password != user && is_worth_masking(password))
}

/// Whether the value is so unlike any name that an id or a command which holds it must have got it from the variable.
fn is_distinctive(name: &str, value: &str) -> bool {
    let is_mixed = value.contains(|c: char| c.is_ascii_digit()) && value.contains(char::is_alphabetic);
    match is_plainly_secret(name, value) {
        true => value.len() >= if is_mixed { 8 } else { 12 },
        false => is_mixed && value.len() >= 16,
    }
}

fn placeholder(name: &str) -> String {
    format!("***{name}***")
}

/// The ways in which a program may print `value`.
fn spellings(value: &str) -> Vec<String> {
    let mut all = vec![value.trim().to_owned(), value.escape_default().to_string()];
    all.extend([value.escape_debug().to_string(), utf8_percent_encode(value, RESERVED_IN_URLS).to_string()]);
    all.push(utf8_percent_encode(value, RESERVED_IN_URLS).to_string().replace("%20", "+"));
    let in_json = |unit: u16| {
        u8::try_from(unit).ok().filter(u8::is_ascii).map_or(format!("\\u{unit:04x}"), |byte| char::from(byte).into())
    };
    all.extend([value.as_bytes().escape_ascii().to_string(), value.encode_utf16().map(in_json).collect()]);
    // Base64 depends on where in its input the value starts, and its first and last letters on what is around that.
    let encoded = (0..3_usize).map(|offset| {
        let letters = STANDARD_NO_PAD.encode([&[0; 2][..offset], value.as_bytes()].concat());
        letters[(offset * 4).div_ceil(3)..(offset + value.len()) * 4 / 3].to_owned()
    });
    all.extend(encoded.filter(|letters| letters.len() >= 2 * SHORTEST_SECRET));
    all.sort();
    all.dedup();
    all
}

/// The secrets that a job's processes can see.
#[derive(Default)]
pub struct Secrets {
    /// Each way to print a secret, with the name of its variable.
    spellings: Vec<(String, String)>,
    /// Every [`FRAGMENT`] of those, with its place among them.
    fragments: HashMap<[u8; FRAGMENT], usize>,
    /// The values that are also taken out of ids and commands. The longest is first.
    reversible: Vec<Reversible>,
}

struct Reversible {
    value: String,
    placeholder: String,
    /// Any other could be a word of a test's name, so it is taken only out of the test's parameters.
    is_distinctive: bool,
}

impl Secrets {
    /// `given` are the job's own variables. Of the `inherited` ones, only those that are plainly secrets count.
    pub fn new(given: &BTreeMap<String, String>, inherited: impl IntoIterator<Item = (String, String)>) -> Self {
        let inherited = inherited.into_iter().map(|(name, value)| (is_plainly_secret(&name, &value), name, value));
        let given = given.iter().map(|(name, value)| (is_secret(name, value), name.clone(), value.clone()));
        Self::default().with(given.chain(inherited), true)
    }

    /// Adds what a file or a script sets. Other machines may lack that, so an id loses only a distinctive value.
    #[must_use]
    pub fn with_found(self, found: impl IntoIterator<Item = (String, String)>) -> Self {
        self.with(found.into_iter().map(|(name, value)| (is_plainly_secret(&name, &value), name, value)), false)
    }

    fn with(mut self, variables: impl Iterator<Item = (bool, String, String)>, conceals_words: bool) -> Self {
        for (is_secret, name, value) in variables {
            let parts = is_secret.then_some(&*value).into_iter().chain(password_in(&value));
            self.spellings.extend(parts.flat_map(spellings).map(|spelling| (spelling, name.clone())));
            let own = is_secret && (is_distinctive(&name, &value) || is_plainly_secret(&name, &value));
            let own = own.then(|| (name.clone(), &*value, is_distinctive(&name, &value)));
            let password =
                password_in(&value).map(|part| (format!("{name}.password"), part, is_distinctive("PASSWORD", part)));
            for (name, value, is_distinctive) in own.into_iter().chain(password).filter(|own| conceals_words || own.2) {
                // Two files may give one name two values.
                let names = (1..).map(|number| if number == 1 { name.clone() } else { format!("{name}.{number}") });
                let holder = |own: &String| self.reversible.iter().find(|known| known.placeholder == *own);
                let mut placeholders = names.map(|name| placeholder(&name)).map(|own| (holder(&own), own));
                let found = placeholders.find(|(holder, _)| holder.is_none_or(|known| known.value == value));
                let new = found.and_then(|(holder, own)| holder.is_none().then_some(own));
                self.reversible.extend(new.map(|placeholder| Reversible {
                    value: value.to_owned(),
                    placeholder,
                    is_distinctive,
                }));
            }
        }
        self.spellings.retain(|(spelling, _)| !spelling.is_empty());
        self.reversible.sort_by_key(|secret| std::cmp::Reverse(secret.value.len()));
        for (place, (spelling, _)) in self.spellings.iter().enumerate() {
            for fragment in spelling.as_bytes().windows(FRAGMENT).flat_map(TryInto::try_into) {
                self.fragments.entry(fragment).or_insert(place);
            }
        }
        self
    }

    pub fn is_empty(&self) -> bool {
        self.spellings.is_empty()
    }

    /// Replaces all that shows a secret, or a part of one.
    pub fn mask(&self, text: &mut String) {
        let mut found = if text.len() < SHORTEST_SECRET { Vec::new() } else { self.places_in(text) };
        if found.is_empty() {
            return;
        }
        found.sort_by_key(|(range, _)| (range.start, std::cmp::Reverse(range.end)));
        let (mut masked, mut done) = (String::new(), 0);
        for (range, place) in found {
            let start = text.floor_char_boundary(range.start);
            if start >= done {
                masked.extend([&text[done..start], &placeholder(&self.spellings[place].1)]);
            }
            done = done.max(text.ceil_char_boundary(range.end));
        }
        *text = masked + &text[done..];
    }

    /// The stretches of `text` to mask, each with the place of the spelling that it is from.
    fn places_in(&self, text: &str) -> Vec<(Range<usize>, usize)> {
        let (bytes, mut found) = (text.as_bytes(), Vec::new());
        if !self.fragments.is_empty() {
            let windows = bytes.windows(FRAGMENT).enumerate();
            found.extend(windows.filter_map(|(at, window)| Some((at..at + FRAGMENT, *self.fragments.get(window)?))));
        }
        // A framework shortens a value to its two ends, and a long message is cut off.
        let gaps = ELLIPSES.iter().flat_map(|dots| text.match_indices(dots).map(|(at, dots)| at..at + dots.len()));
        let gaps: Vec<Range<usize>> = gaps.chain(std::iter::once(text.len()..text.len())).collect();
        for (place, (spelling, _)) in self.spellings.iter().enumerate() {
            if spelling.len() < FRAGMENT {
                found.extend(text.match_indices(spelling).map(|(at, whole)| (at..at + whole.len(), place)));
            }
            let (own, lengths) = (spelling.as_bytes(), (SHORTEST_SECRET..FRAGMENT.min(spelling.len())).rev());
            for gap in &gaps {
                let head = lengths.clone().find(|&length| bytes[..gap.start].ends_with(&own[..length]));
                let tail = lengths.clone().find(|&length| bytes[gap.end..].starts_with(&own[own.len() - length..]));
                found.extend(head.map(|length| (gap.start - length..gap.start, place)));
                found.extend(tail.map(|length| (gap.end..gap.end + length, place)));
            }
        }
        found
    }

    /// Takes the secrets out of an id or a command, in a way that [`Self::revealed`] undoes.
    pub fn conceal(&self, text: &mut String) {
        for Reversible { value, placeholder, is_distinctive } in &self.reversible {
            let start = if *is_distinctive { 0 } else { text.find('[').unwrap_or(text.len()) };
            if text[start..].contains(value) {
                *text = format!("{}{}", &text[..start], text[start..].replace(value, placeholder));
            }
        }
    }

    pub fn would_conceal(&self, text: &str) -> bool {
        let mut concealed = text.to_owned();
        self.conceal(&mut concealed);
        concealed != text
    }

    pub fn revealed<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let secrets = self.reversible.iter().rev().filter(|_| text.contains("***"));
        secrets.fold(text.into(), |text, secret| text.replace(&secret.placeholder, &secret.value).into())
    }

    /// Writes stars over the distinctive secrets in encoded data, whose lengths must stay as they are.
    pub fn overwrite(&self, bytes: &mut [u8]) {
        for Reversible { value, .. } in self.reversible.iter().filter(|secret| secret.is_distinctive) {
            let found: Vec<usize> = memchr::memmem::find_iter(bytes, value).collect();
            found.into_iter().for_each(|at| bytes[at..at + value.len()].fill(b'*'));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TOKEN: &str = "made-up-7f3a9c1e5b2d8046";

    fn masked(given: &[(&str, &str)], inherited: &[(&str, &str)], text: &str) -> String {
        let owned = |&(name, value): &(&str, &str)| (name.to_owned(), value.to_owned());
        let mut text = text.to_owned();
        Secrets::new(&given.iter().map(owned).collect(), inherited.iter().map(owned)).mask(&mut text);
        text
    }

    #[test]
    fn settings_are_no_secrets() {
        let settings = [("DEBUG", "1"), ("API_TOKEN", "test"), ("STAGE", "production"), ("LOG", "/var/log/app")];
        for (name, value) in settings.into_iter().chain([("PORT", "54321"), ("KEY_FILE", "/etc/key.pem")]) {
            assert!(!is_secret(name, value), "{name}");
        }
        for (name, value) in [("X", TOKEN), ("X", "hunter2"), ("PGPASSWORD", "swordfish"), ("CARD_PIN", "4821")] {
            assert!(is_secret(name, value), "{name}");
        }
    }

    #[test]
    fn a_secret_is_masked_whole_shortened_cut_off_and_encoded() {
        for (text, expected) in [
            ("got 'made-up-7f3a9c1e5b2d8046', é", "got '***T***', é"),
            ("assert 'made-up-...5b2d8046' == ''", "assert '***T***...***T***' == ''"),
            ("- up-7f3a9c1e5b2d\n", "- ***T***\n"),
            ("the end is made-up-7", "the end is ***T***"),
            ("Basic dXNlcjptYWRlLXVwLTdmM2E5YzFlNWIyZDgwNDY=", "Basic dXNlcjp***T***Y="),
            ("a made-up story", "a made-up story"),
        ] {
            assert_eq!(masked(&[("T", TOKEN)], &[], text), expected);
        }
        assert_eq!(masked(&[("PW", "p@ss\"w")], &[], r#"p%40ss%22w "p@ss\"w""#), r#"***PW*** "***PW***""#);
        let encoded = r"M%C3%BCller+1 M\u00fcller 1 M\xc3\xbcller 1";
        assert_eq!(masked(&[("PW", "Müller 1")], &[], encoded), "***PW*** ***PW*** ***PW***");
    }

    #[test]
    fn of_inherited_variables_only_plain_secrets_are_masked() {
        let inherited = [
            ("GITHUB_TOKEN", TOKEN),
            ("DATABASE_URL", "postgres://app:s3cr3t@localhost/app"),
            ("TOKENIZERS_PARALLELISM", "false"),
            ("PWD", "/home/someone/project"),
            ("SSH_AUTH_SOCK", "/run/user/agent"),
        ];
        let all = inherited.map(|(_, value)| value).join(" ");
        assert_eq!(
            masked(&[], &inherited, &all),
            "***GITHUB_TOKEN*** postgres://app:***DATABASE_URL***@localhost/app false /home/someone/project /run/user/agent"
        );
    }

    #[test]
    fn a_file_garbles_neither_ids_nor_settings_and_may_repeat_a_name() {
        let found = [
            ("DB_PASSWORD", "swordfish"),
            ("AUTH_PROVIDER", "google"),
            ("AUTH_URL", "http://localhost:3000"),
            ("DB", "postgres://shop:shop@db/shop"),
            ("API_KEY", "first-0123"),
            ("API_KEY", "second-0123"),
        ];
        let secrets = Secrets::default().with_found(found.map(|(name, value)| (name.into(), value.into())));
        let mut id = "t[swordfish-first-0123-second-0123]".to_owned();
        let mut message = "google shop http://localhost:3000 swordfish".to_owned();
        secrets.conceal(&mut id);
        secrets.mask(&mut message);
        assert_eq!(id, "t[swordfish-***API_KEY***-***API_KEY.2***]");
        assert_eq!(message, "google shop http://localhost:3000 ***DB_PASSWORD***");
    }

    #[test]
    fn an_id_loses_its_secrets_but_not_its_words_and_gets_them_back() {
        let given = [("T", TOKEN), ("DB_PASSWORD", "swordfish"), ("APP", "checkout_service")];
        let inherited = [("DB".into(), "db://app:s3cr3t@host".into())];
        let secrets = Secrets::new(&given.map(|(name, value)| (name.into(), value.into())).into(), inherited);
        let id = format!("checkout_service/test_swordfish.py::test[{TOKEN}-swordfish-db://app:s3cr3t@host]");
        let mut text = id.clone();
        secrets.conceal(&mut text);
        assert_eq!(
            text,
            "checkout_service/test_swordfish.py::test[***T***-***DB_PASSWORD***-db://app:***DB.password***@host]"
        );
        assert_eq!(secrets.revealed(&text), id);
    }
}
