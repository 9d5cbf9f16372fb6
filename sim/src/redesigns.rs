//! How often the healer finds real elements again after their sites were redesigned.

use std::io::Read;

use anyhow::Result;
use flakesift_core::locators::likeness::{Certainty, Description, relocate};
use serde::Deserialize;

use crate::similo::{self, Properties};

#[derive(Deserialize)]
pub struct Site {
    cases: Vec<Case>,
    candidates: Vec<Properties>,
}

#[derive(Deserialize)]
struct Case {
    old: Properties,
    new_xpath: String,
}

/// Of the cases: those with the right element, and those with a wrong one.
#[derive(Clone, Copy, Default)]
pub struct Picks {
    pub right: usize,
    pub wrong: usize,
}

#[derive(Default)]
pub struct Comparison {
    pub cases: usize,
    pub similo: Picks,
    pub always: Picks,
    pub when_sure: Picks,
    /// With the right element taken from the page, and those around it and inside it.
    pub when_removed: Picks,
}

pub fn sites(json_lines: impl Read) -> Result<Vec<Site>> {
    Ok(serde_json::Deserializer::from_reader(std::io::BufReader::new(json_lines))
        .into_iter()
        .collect::<Result<_, _>>()?)
}

fn get<'a>(element: &'a Properties, name: &str) -> &'a str {
    element.get(name).map_or("", |value| value)
}

/// Only what a trace has too, and so no position or size.
fn describe<'a>((element, around): &'a (&Properties, String)) -> Description<'a> {
    let step = |step: &'a str| {
        step.split_once('[').map_or((step, 1), |(tag, place)| (tag, place.trim_end_matches(']').parse().unwrap_or(1)))
    };
    let id_above = get(element, "idxpath").strip_prefix("id(\"").and_then(|rest| rest.split_once("\")/"));
    Description {
        path: get(element, "xpath").split('/').skip(1).map(step).collect(),
        text: similo::text(element),
        id: get(element, "id"),
        name: get(element, "name"),
        classes: get(element, "class"),
        link: get(element, "href"),
        around,
        id_above: id_above.map_or("", |(id, _)| id),
    }
}

impl Picks {
    fn count(&mut self, picked: Option<&Properties>, case: &Case) {
        match picked.map(|element| get(element, "xpath") == case.new_xpath) {
            Some(true) => self.right += 1,
            Some(false) => self.wrong += 1,
            None => {}
        }
    }
}

/// The old page is known only by the elements of its cases.
pub fn compare(sites: &[Site]) -> Comparison {
    let mut all = Comparison::default();
    for Site { cases, candidates } in sites {
        let old: Vec<_> = cases.iter().map(|case| (&case.old, similo::neighbours(&case.old))).collect();
        let old: Vec<Description> = old.iter().map(describe).collect();
        for (target, case) in cases.iter().enumerate() {
            let pick = |is_there: &dyn Fn(&str) -> bool| {
                let page = candidates.iter().filter(|element| is_there(get(element, "xpath")));
                let page: Vec<_> = page.map(|element| (element, similo::neighbours(element))).collect();
                relocate(&old, target, &page.iter().map(describe).collect::<Vec<_>>())
                    .map(|(at, how)| (page[at].0, how))
            };
            let if_sure = |(element, how)| (how == Certainty::Sure).then_some(element);
            let (found, scored) =
                (pick(&|_| true), candidates.iter().map(|element| (element, similo::score(&case.old, element))));
            all.cases += 1;
            all.similo.count(scored.rev().max_by(|one, other| one.1.total_cmp(&other.1)).map(|(best, _)| best), case);
            all.always.count(found.map(|(element, _)| element), case);
            all.when_sure.count(found.and_then(if_sure), case);
            all.when_removed.count(
                pick(&|path| !(path.starts_with(&case.new_xpath) || case.new_xpath.starts_with(path)))
                    .and_then(if_sure),
                case,
            );
        }
    }
    all
}
