//! Finds which test of a runner is which test of a report.
//!
//! A runner's id is a place, such as a file, then `::` and a title. A report ends its name with the same title, in its
//! own punctuation, and starts it with the same place, with the package that holds it, or with nothing.

use std::{
    cmp::Reverse,
    collections::{HashMap, HashSet},
};

/// A test as a report has it.
#[derive(Clone, Copy)]
pub struct Reported<'a> {
    pub id: &'a str,
    /// May be empty.
    pub file: &'a str,
}

/// A title with more words than this is found only if the report has nothing before it.
const MOST_TITLE_WORDS: usize = 40;
/// Of one title. Comparing more would take too long.
const MOST_NAMESAKES: usize = 1000;

/// Higher is surer: how well the places agree, whether the titles do to the letter, and how little is unexplained.
type Fit = (usize, bool, Reverse<usize>);

/// Pairs of positions. Each of a pair fits the other better than any other does, so a test in doubt stays unpaired.
pub fn pairs(ids: &[&str], reported: &[Reported]) -> Vec<(usize, usize)> {
    let mut by_title: HashMap<Vec<&str>, Vec<usize>> = HashMap::new();
    for (at, id) in ids.iter().enumerate() {
        by_title.entry(words(split(id).1)).or_default().push(at);
    }
    let mut candidates = Vec::new();
    for (report, Reported { id: whole, file }) in reported.iter().enumerate() {
        // Java's reporters may add the types of a method's parameters.
        let bare = whole.strip_suffix(')').and_then(|rest| Some(rest.rsplit_once('(')?.0));
        for name in [Some(*whole), bare.filter(|bare| !bare.ends_with(' '))].into_iter().flatten() {
            let all = words(name);
            for start in [0].into_iter().chain(all.len().saturating_sub(MOST_TITLE_WORDS).max(1)..all.len()) {
                for &id in by_title.get(&all[start..]).filter(|all| all.len() <= MOST_NAMESAKES).into_iter().flatten() {
                    let (place, title) = split(ids[id]);
                    // jest-junit gives the title as the class too, which tells nothing of the place.
                    let before = if all[..start] == all[start..] { &[] } else { &all[..start] };
                    let Some(agreement) = agreement(place, before, file) else { continue };
                    let last = title.rsplit_once("::").or(title.rsplit_once('#')).map_or(title, |(_, last)| last);
                    candidates.push((id, report, (agreement, whole.ends_with(last), Reverse(start))));
                }
            }
        }
    }
    let mut pairs = mutual_best(&candidates, ids.len(), reported.len());
    // Those that are taken no longer put another in doubt.
    let (taken_ids, taken_reports): (HashSet<_>, HashSet<_>) = pairs.iter().copied().unzip();
    candidates.retain(|(id, report, _)| !taken_ids.contains(id) && !taken_reports.contains(report));
    pairs.extend(mutual_best(&candidates, ids.len(), reported.len()));
    pairs.sort_unstable();
    pairs
}

fn mutual_best(candidates: &[(usize, usize, Fit)], ids: usize, reports: usize) -> Vec<(usize, usize)> {
    let (mut of_id, mut of_report) = (vec![Best::default(); ids], vec![Best::default(); reports]);
    for &(id, report, fit) in candidates {
        of_id[id].consider(report, fit);
        of_report[report].consider(id, fit);
    }
    let pair = |(id, best): (usize, &Best)| Some((id, best.only.filter(|&report| of_report[report].only == Some(id))?));
    of_id.iter().enumerate().filter_map(pair).collect()
}

#[derive(Clone, Copy, Default)]
struct Best {
    fit: Option<Fit>,
    only: Option<usize>,
}

impl Best {
    fn consider(&mut self, candidate: usize, fit: Fit) {
        if Some(fit) > self.fit {
            *self = Self { fit: Some(fit), only: Some(candidate) };
        } else if Some(fit) == self.fit && self.only != Some(candidate) {
            self.only = None;
        }
    }
}

/// Go's reporters have a case for each subtest, as in `example.com/shop.TestPay/twice`. Any other name stays as it is.
pub fn without_subtest(name: &str) -> &str {
    let test = [".Test", ".Fuzz"].iter().filter_map(|start| name.find(start)).min();
    let slash = test.and_then(|test| Some(test + name[test..].find(['/', '[', ' ', ':'])?));
    slash.filter(|&at| name[at..].starts_with('/')).map_or(name, |at| &name[..at])
}

/// The place, which may be empty, and the title.
fn split(id: &str) -> (&str, &str) {
    id.split_once("::").filter(|(place, _)| !place.contains('#')).unwrap_or(("", id))
}

fn words(text: &str) -> Vec<&str> {
    let is_separator = |letter: char| letter.is_whitespace() || ":.#$/\\>›".contains(letter);
    text.split(is_separator).filter(|word| !word.is_empty()).collect()
}

/// One may name the other from a folder further up.
fn overlap(first: &[&str], second: &[&str]) -> Option<usize> {
    (first.ends_with(second) || second.ends_with(first)).then(|| first.len().min(second.len())).filter(|&same| same > 0)
}

/// How much of a runner's `place` a report confirms by the words before its title. Nothing if it names another.
fn agreement(place: &str, before: &[&str], file: &str) -> Option<usize> {
    let path = place.strip_suffix(']').and_then(|named| named.rsplit_once('[')).map_or(place, |(path, _)| path);
    let (stem, ending) = path.rsplit_once('.').unwrap_or((path, ""));
    let folder = words(path.rsplit_once('/').map_or("", |(folder, _)| folder));
    if before.is_empty() {
        let can_tell = !file.is_empty() && !ending.is_empty();
        return if can_tell { overlap(&words(path), &words(file)) } else { Some(0) };
    }
    let named = [place, path, stem].into_iter().filter_map(|spelling| overlap(&words(spelling), before)).max();
    named.or_else(|| match ending {
        // The package, by its import path.
        "go" if folder.is_empty() => Some(0),
        "go" => overlap(&folder, before),
        // The package, and then the binary unless that is the library.
        "rs" => {
            let parts = |text: &str| text.split(['-', '_', '/']).map(str::to_owned).collect::<Vec<_>>();
            let binary = stem.strip_suffix("/main").unwrap_or(stem).rsplit('/').next().unwrap_or(stem);
            let is_same = match binary {
                "lib" => before.len() == 1,
                "src" => before.get(1) == Some(&"bin"),
                _ => before.len() > 1 && before.last().is_some_and(|last| parts(last) == parts(binary)),
            };
            let in_path = parts(stem);
            let shared = parts(before[0]).iter().filter(|part| in_path.contains(part)).count();
            // A package that no folder is named for is most likely the one at the top.
            is_same.then(|| 2 * shared + usize::from(folder.first().is_some_and(|top| ["src", "tests"].contains(top))))
        }
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn paired<'a>(ids: &[&'a str], names: &[&'a str]) -> Vec<(&'a str, &'a str)> {
        let reported: Vec<_> = names.iter().map(|id| Reported { id, file: "" }).collect();
        pairs(ids, &reported).into_iter().map(|(id, name)| (ids[id], names[name])).collect()
    }

    #[test]
    fn each_runners_ids_meet_its_reporters_names() {
        let projects: [&[(&str, &str)]; 6] = [
            &[
                ("tests/test_a.py::test_x", "tests.test_a.test_x"),
                ("tests/test_b.py::test_x", "tests.test_b.test_x"),
                ("tests/test_a.py::TestA::test_p[a.b]", "tests.test_a.TestA.test_p[a.b]"),
                ("tests/test_a.py::TestA::test_p[a/b]", "tests.test_a.TestA.test_p[a/b]"),
            ],
            &[
                ("core::com.acme.CartTest$Empty#total", "com.acme.CartTest$Empty.total"),
                ("com.acme.PayTest#refund", "com.acme.PayTest.refund()"),
                ("com.acme.PayTest#named[a::b]", "com.acme.PayTest.named[a::b]"),
            ],
            &[
                ("new_test.go::TestNew", "example.com/shop.TestNew"),
                ("cart/new_test.go::TestNew", "example.com/shop/cart.TestNew"),
                ("old/cart/cart_test.go::TestNew", "example.com/shop/old/cart.TestNew"),
            ],
            &[
                ("src/lib.rs::tests::total", "shop::tests::total"),
                ("pay/src/lib.rs::tests::total", "shop-pay::tests::total"),
                ("src/main.rs::tests::total", "shop::bin/shop::tests::total"),
                ("tests/all/main.rs::total", "shop::all::total"),
                ("tests/cart.rs::total", "shop::cart::total"),
            ],
            &[("src/a.test.ts::Cart::adds 1 + 1", "Cart adds 1 + 1"), ("src/a.test.ts::adds 1 + 1", "adds 1 + 1")],
            &[
                ("a.test.js::cart::twice #2", "a.test.js::cart > twice #2"),
                ("b.test.js::cart::twice", "b.test.js::cart > twice"),
            ],
        ];
        for project in projects {
            let (ids, names): (Vec<_>, Vec<_>) = project.iter().copied().unzip();
            assert_eq!(paired(&ids, &names), project);
        }
    }

    #[test]
    fn a_namesake_from_elsewhere_or_in_doubt_stays_apart() {
        let cases: [(&[&str], &str); 5] = [
            (&["tests/test_a.py::test_x"], "tests.test_b.test_x"),
            (&["cart/new_test.go::TestNew"], "example.com/shop/pay.TestNew"),
            (&["tests/cart.rs::total"], "shop::pay::total"),
            (&["a.test.js::Cart::adds", "b.test.js::Cart::adds"], "Cart adds"),
            (&["a.test.js::adds"], "Cart adds"),
        ];
        for (ids, name) in cases {
            assert_eq!(paired(ids, &[name]), []);
        }
    }
}
