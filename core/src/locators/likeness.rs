//! Finds an element again in a page that has changed, or declines to.
//!
//! Each trait is a set of words or of trigrams. What many of the page's elements share counts for little.

use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::aria::Names;
use crate::browser::page::{Page, TEST_ID_ATTRIBUTES};

/// Of the tag, the text, the id, the name, the classes, the link, the text around it, the nearest id above it, and all
/// its words together, since a word can move from one to another.
const WEIGHTS: [f64; 9] = [1.0, 3.0, 2.0, 2.0, 1.0, 1.0, 0.5, 0.5, 1.0];
const PATH_WEIGHT: f64 = 1.5;
/// The traits that say which element it is, and not only of what kind.
const TELLING: [usize; 4] = [1, 2, 3, 5];
const LEAST_TELLING: f64 = 0.3;
const LEAST_LIKENESS: f64 = 0.5;
/// Over any other candidate, and over any other old element's claim to this one.
const LEAST_LEAD: f64 = 0.2;
/// Of the end of a path.
const COMPARED_STEPS: usize = 24;

/// What is known of an element. Any part but the path may be empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Description<'a> {
    /// Each tag from the top, with its place among those of its kind.
    pub path: Vec<(&'a str, u32)>,
    /// Or its label.
    pub text: &'a str,
    pub id: &'a str,
    /// Its test id, or its name in a form.
    pub name: &'a str,
    pub classes: &'a str,
    pub link: &'a str,
    pub around: &'a str,
    pub id_above: &'a str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Certainty {
    Sure,
    /// Something is like it, but not clearly.
    Unsure,
    /// Nothing is like it, or only what was there before.
    Gone,
}

/// Of each of the page's elements.
pub(crate) fn describe(page: &Page) -> Vec<Description<'_>> {
    let (elements, ordinals, names) = (page.elements(), page.ordinals(), Names::of(page));
    let describe = |at: usize| {
        let (element, above) = (&elements[at], || page.ancestors(at).map(|above| &elements[above]));
        let mut path: Vec<_> =
            [at].into_iter().chain(page.ancestors(at)).map(|at| (&*elements[at].tag, ordinals[at])).collect();
        path.reverse();
        let naming = [&*page.test_id_attribute].into_iter().chain(TEST_ID_ATTRIBUTES).chain(["name"]);
        Description {
            path,
            text: if element.text.is_empty() { names.name(at) } else { &element.text },
            id: element.attribute("id"),
            name: naming.map(|name| element.attribute(name)).find(|name| !name.is_empty()).unwrap_or_default(),
            classes: element.attribute("class"),
            link: element.attribute("href"),
            around: above().map(|above| &*above.text).find(|&text| text != element.text).unwrap_or_default(),
            id_above: above().map(|above| above.attribute("id")).find(|id| !id.is_empty()).unwrap_or_default(),
        }
    };
    (0..elements.len()).map(describe).collect()
}

/// In lower case. A capital after a small letter starts one too.
fn words(text: &str) -> Vec<String> {
    let (mut spaced, mut was_small) = (String::new(), false);
    for letter in text.chars() {
        spaced.extend((was_small && letter.is_uppercase()).then_some(' '));
        spaced.extend(letter.to_lowercase());
        was_small = letter.is_lowercase();
    }
    spaced.split(|letter: char| !letter.is_alphanumeric()).filter(|word| !word.is_empty()).map(str::to_owned).collect()
}

/// Hashed, sorted and distinct.
type Tokens = Vec<u64>;

fn tokens(all: impl IntoIterator<Item = impl std::hash::Hash>) -> Tokens {
    let mut tokens: Tokens = all.into_iter().map(|token| FxBuildHasher.hash_one(token)).collect();
    tokens.sort_unstable();
    tokens.dedup();
    tokens
}

fn trigrams(text: &str) -> Tokens {
    tokens(format!(" {} ", words(text).join(" ")).chars().collect::<Vec<_>>().windows(3))
}

struct Traits<'a> {
    sets: [Tokens; 9],
    path: &'a [(&'a str, u32)],
}

impl<'a> Traits<'a> {
    fn of(Description { path, text, id, name, classes, link, around, id_above }: &'a Description) -> Self {
        let link = link.split_once("://").map_or(*link, |(_, rest)| rest.split_once('/').map_or("", |(_, path)| path));
        let [own_classes, link, around, above] =
            [classes, link.split('?').next().unwrap_or(link), around, id_above].map(|text| tokens(words(text)));
        let all = tokens([text, id, name, classes, id_above].into_iter().flat_map(|text| words(text)));
        let tag = tokens(path.last().map(|(tag, _)| tag));
        Self { sets: [tag, trigrams(text), trigrams(id), trigrams(name), own_classes, link, around, above, all], path }
    }

    fn is_nested_with(&self, other: &Self) -> bool {
        self.path.starts_with(other.path) || other.path.starts_with(self.path)
    }
}

/// One minus the edit distance over the length. Another place among the same kind is half an edit.
fn path_likeness(paths: [&[(&str, u32)]; 2]) -> f64 {
    let [one, other] = paths.map(|path| &path[path.len().saturating_sub(COMPARED_STEPS)..]);
    let mut row: Vec<usize> = (0..=other.len()).map(|steps| 2 * steps).collect();
    for step in one {
        let mut diagonal = row[0];
        row[0] += 2;
        for (at, theirs) in other.iter().enumerate() {
            let swapped = diagonal + if step.0 == theirs.0 { usize::from(step.1 != theirs.1) } else { 2 };
            diagonal = row[at + 1];
            row[at + 1] = swapped.min(row[at].min(diagonal) + 2);
        }
    }
    1.0 - row[other.len()] as f64 / (2 * one.len().max(other.len()).max(1)) as f64
}

/// How many of a page's elements have each token of each trait.
struct TokenCounts {
    elements: f64,
    counts: FxHashMap<(usize, u64), u32>,
}

impl TokenCounts {
    fn of(page: &[Traits]) -> Self {
        let mut counts = FxHashMap::default();
        for (which, set) in page.iter().flat_map(|traits| traits.sets.iter().enumerate()) {
            set.iter().for_each(|&token| *counts.entry((which, token)).or_default() += 1);
        }
        Self { elements: page.len() as f64, counts }
    }

    /// Dice's coefficient, with each token weighed by its rarity.
    fn overlap(&self, which: usize, old: &Traits, new: &Traits) -> f64 {
        let rarity =
            |token: &u64| (self.elements / f64::from(*self.counts.get(&(which, *token)).unwrap_or(&1))).ln_1p();
        let (old, new) = (&old.sets[which], &new.sets[which]);
        let shared: f64 = old.iter().filter(|token| new.binary_search(token).is_ok()).map(rarity).sum();
        if shared > 0.0 { 2.0 * shared / old.iter().chain(new).map(rarity).sum::<f64>() } else { 0.0 }
    }

    /// From 0 to 1, over the traits that the old element has.
    fn likeness(&self, old: &Traits, new: &Traits) -> f64 {
        let had = || WEIGHTS.into_iter().enumerate().filter(|&(which, _)| !old.sets[which].is_empty());
        let sum: f64 = had().map(|(which, weight)| weight * self.overlap(which, old, new)).sum();
        let weights: f64 = had().map(|(_, weight)| weight).sum();
        (sum + PATH_WEIGHT * path_likeness([old.path, new.path])) / (weights + PATH_WEIGHT)
    }
}

/// The element of `new` that is most like `old[target]`. Nothing if `new` has none.
pub fn relocate(old: &[Description], target: usize, new: &[Description]) -> Option<(usize, Certainty)> {
    let (wanted, candidates) = (Traits::of(old.get(target)?), new.iter().map(Traits::of).collect::<Vec<_>>());
    // One of several that are alike, such as a row's button, may have moved up into the place of another.
    let has_no_twin =
        |page: &[Description]| page.iter().filter(|one| itself(one).1 == itself(&old[target]).1).count() == 1;
    let is_unchanged = |one: &Description| {
        *one == old[target] || (itself(one) == itself(&old[target]) && has_no_twin(old) && has_no_twin(new))
    };
    if let Some(unchanged) = new.iter().position(is_unchanged) {
        return Some((unchanged, Certainty::Sure));
    }
    let counts = TokenCounts::of(&candidates);
    let scores: Vec<f64> = candidates.iter().map(|candidate| counts.likeness(&wanted, candidate)).collect();
    // Another element that has not changed is accounted for, and so is no rival.
    let [before, after] = [old, new].map(|page| page.iter().map(itself).collect::<FxHashSet<_>>());
    let is_accounted = |one: &Description| {
        let own = itself(one);
        own != itself(&old[target]) && before.contains(&own) && after.contains(&own)
    };
    let open = || (0..new.len()).filter(|&at| !is_accounted(&new[at]));
    let Some(best) = open().rev().max_by(|&one, &other| scores[one].total_cmp(&scores[other])) else {
        return (!new.is_empty()).then_some((0, Certainty::Gone));
    };
    let found = &candidates[best];
    let second = open().filter(|&at| !candidates[at].is_nested_with(found)).map(|at| scores[at]).fold(0.0, f64::max);
    let others =
        old.iter().filter(|other| !is_accounted(other)).map(Traits::of).filter(|other| !other.is_nested_with(&wanted));
    let rival = others.map(|other| counts.likeness(&other, found)).fold(0.0, f64::max);
    let mut telling = TELLING.into_iter().filter(|&which| !wanted.sets[which].is_empty()).peekable();
    let is_told =
        telling.peek().is_none() || telling.any(|which| counts.overlap(which, &wanted, found) >= LEAST_TELLING);
    let certainty = match scores[best] {
        score if score < LEAST_LIKENESS || score <= rival => Certainty::Gone,
        score if is_told && score - second.max(rival) >= LEAST_LEAD => Certainty::Sure,
        _ => Certainty::Unsure,
    };
    Some((best, certainty))
}

/// Without its surroundings, which change with its neighbours.
fn itself<'a>(one: &'a Description) -> (&'a [(&'a str, u32)], [&'a str; 5]) {
    (&one.path, [one.text, one.id, one.name, one.classes, one.link])
}
