//! How an element has changed, in the ways that its locator can depend on.

use super::aria::Names;
use crate::{browser::page::Page, report::ElementChange};

pub(super) const TEXT: &str = "text";
const BY_TEXT: [&str; 9] =
    ["getByText", "getByLabel", "name: ", "hasText", "text=", "text(", "text-is(", "[name=", "contains("];
const BY_PLACE: [&str; 6] = ["/", ">", "nth", "first", "last", "+"];

/// As a whole word, in any case.
fn mentions(locator: &str, word: &str) -> bool {
    let (locator, word) = (locator.to_lowercase(), word.to_lowercase());
    let is_edge = |next: Option<char>| next.is_none_or(|letter| !letter.is_alphanumeric() && !"-_".contains(letter));
    let is_whole = |(at, _): (usize, _)| {
        is_edge(locator[..at].chars().next_back()) && is_edge(locator[at + word.len()..].chars().next())
    };
    !word.is_empty() && locator.match_indices(&word).any(is_whole)
}

pub(super) fn is_by_text(locator: &str) -> bool {
    BY_TEXT.iter().any(|mark| locator.contains(mark))
}

/// What a user would call the element by.
fn wording(page: &Page, at: usize) -> &str {
    Some(Names::of(page).name(at)).filter(|name| !name.is_empty()).unwrap_or(&page.elements()[at].text)
}

fn path(page: &Page, at: usize) -> String {
    let ordinals = page.ordinals();
    let steps =
        [at].into_iter().chain(page.ancestors(at)).map(|at| format!("/{}[{}]", page.elements()[at].tag, ordinals[at]));
    steps.fold(String::new(), |path, step| step + &path)
}

pub(super) fn relevant(
    locator: &str,
    (old_page, old_at): (&Page, usize),
    (new_page, new_at): (&Page, usize),
) -> Vec<ElementChange> {
    let (old, new) = (&old_page.elements()[old_at], &new_page.elements()[new_at]);
    let change = |what: &str, before: &str, after: &str| ElementChange {
        what: what.into(),
        before: before.into(),
        after: after.into(),
    };
    let has_any = |marks: &[&str]| marks.iter().any(|mark| locator.contains(mark));
    // What the locator names of `before`, and `after` lacks.
    let is_lost = |name: &str, before: &str, after: &str| match name {
        "class" => before
            .split_whitespace()
            .any(|class| mentions(locator, class) && after.split_whitespace().all(|own| own != class)),
        _ => before != after && (mentions(locator, before) || has_any(&[&format!("[{name}"), &format!("@{name}")])),
    };
    let lost = old.attributes.iter().filter(|(name, before)| is_lost(name, before, new.attribute(name)));
    let mut changes: Vec<_> = lost.map(|(name, before)| change(name, before, new.attribute(name))).collect();

    let (before, after) = (wording(old_page, old_at), wording(new_page, new_at));
    let is_named = before.split(|letter: char| !letter.is_alphanumeric()).any(|word| mentions(locator, word));
    changes.extend((before != after && is_named && is_by_text(locator)).then(|| change(TEXT, before, after)));
    let is_by_kind = mentions(locator, &old.tag) || locator.contains("getByRole");
    changes.extend((old.tag != new.tag && is_by_kind).then(|| change("tag", &old.tag, &new.tag)));

    let around_now = || new_page.ancestors(new_at).map(|above| &new_page.elements()[above]);
    for (height, above) in old_page.ancestors(old_at).map(|above| &old_page.elements()[above]).enumerate() {
        for (name, before) in &above.attributes {
            if around_now().all(|now| is_lost(name, before, now.attribute(name))) && changes.is_empty() {
                let after = around_now().nth(height).map_or("", |now| now.attribute(name));
                changes.push(change(&format!("{name} of the <{}> around it", above.tag), before, after));
            }
        }
    }
    let (before, after) = (path(old_page, old_at), path(new_page, new_at));
    if changes.is_empty() && before != after && has_any(&BY_PLACE) {
        changes.push(change("place", &before, &after));
    }
    changes
}
