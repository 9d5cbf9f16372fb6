//! Enough of JavaScript's and TypeScript's tokens to find a locator in the source, whatever its quotes and layout.

use std::ops::Range;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Kind {
    Word(String),
    /// By its value.
    Text(String),
    /// A regular expression, or a template with a substitution.
    Opaque(String),
    Mark(char),
}

pub struct Token {
    pub kind: Kind,
    pub bytes: Range<usize>,
    /// From 1.
    pub line: u32,
}

/// The length of what starts with `quote`, and its value.
fn quoted(text: &str, quote: char) -> Option<(usize, String)> {
    let (mut letters, mut value, mut is_in_class) = (text.char_indices().skip(1), String::new(), false);
    loop {
        match letters.next()? {
            (at, letter) if letter == quote && !is_in_class => return Some((at + 1, value)),
            (_, '\n') if quote != '`' => return None,
            (_, '\\') => value.push(letters.next().map(|(_, letter)| if letter == 'n' { '\n' } else { letter })?),
            (_, letter) => {
                is_in_class = quote == '/' && (letter == '[' || (is_in_class && letter != ']'));
                value.push(letter);
            }
        }
    }
}

/// Without comments, and without the commas before closing brackets.
pub fn tokens(source: &str) -> Vec<Token> {
    let (mut all, mut at, mut line) = (Vec::<Token>::new(), 0, 1);
    while let Some(first) = source[at..].chars().next() {
        let rest = &source[at..];
        let is_wordy = |letter: char| letter.is_alphanumeric() || "_$".contains(letter);
        let may_be_pattern =
            all.last().is_none_or(|last| matches!(last.kind, Kind::Mark(mark) if !")]}<".contains(mark)));
        let literal =
            ("'\"`".contains(first) || (first == '/' && may_be_pattern)).then(|| quoted(rest, first)).flatten();
        let (length, kind) = match literal {
            _ if first.is_whitespace() => (first.len_utf8(), None),
            _ if rest.starts_with("//") => (rest.find('\n').unwrap_or(rest.len()), None),
            _ if rest.starts_with("/*") => (rest[2..].find("*/").map_or(rest.len(), |end| end + 4), None),
            Some((length, value)) if first == '/' || (first == '`' && value.contains("${")) => {
                (length, Some(Kind::Opaque(value)))
            }
            Some((length, value)) => (length, Some(Kind::Text(value))),
            None if is_wordy(first) => {
                let length = rest.find(|letter| !is_wordy(letter)).unwrap_or(rest.len());
                (length, Some(Kind::Word(rest[..length].to_owned())))
            }
            None => (first.len_utf8(), Some(Kind::Mark(first))),
        };
        if matches!(kind, Some(Kind::Mark(')' | '}' | ']'))) {
            all.pop_if(|last| last.kind == Kind::Mark(','));
        }
        all.extend(kind.map(|kind| Token { kind, bytes: at..at + length, line }));
        line += rest[..length].matches('\n').count() as u32;
        at += length;
    }
    all
}
