//! The list of a project's flaky tests: searched, filtered, sorted, grouped by polluter and cut into pages.

use std::{cmp::Ordering, collections::BTreeMap};

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::standing::{Condition, Standing};
use crate::{
    report::Kind,
    score::{Posterior, Prior},
};

pub const PAGE_ROWS: usize = 50;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Sort {
    #[default]
    Harm,
    Name,
    State,
    Rate,
    Stability,
    Trend,
    LastFailed,
}

#[derive(Clone, Copy, Default)]
pub struct Query<'a> {
    /// Words that must all be in the id or the culprit, in any case.
    pub search: &'a str,
    /// Without, those that need attention, or all that a search finds.
    pub condition: Option<Condition>,
    /// Puts the worst first, unless it is reversed.
    pub sort: Sort,
    pub reversed: bool,
    /// From 1.
    pub page: usize,
}

#[derive(Debug, Serialize)]
pub struct Ranking {
    /// Of the tests that the search finds.
    pub states: BTreeMap<Condition, usize>,
    /// Those that the filter leaves, on all pages.
    pub total: usize,
    pub page: usize,
    pub pages: usize,
    pub groups: Vec<Group>,
}

/// The victims of one polluter, or any other test by itself.
#[derive(Debug, Serialize)]
pub struct Group {
    pub polluter: Vec<String>,
    /// These two take in its tests on other pages.
    pub total: usize,
    pub harm: f64,
    pub tests: Vec<Ranked>,
}

#[derive(Debug, Serialize)]
pub struct Ranked {
    #[serde(flatten)]
    pub standing: Standing,
    pub score: Posterior,
}

impl From<Standing> for Ranked {
    fn from(standing: Standing) -> Self {
        Self { score: Prior::UNIFORM.posterior(standing.scored()), standing }
    }
}

/// Tells whether texts have all the words of a search.
pub struct Search(Vec<String>);

impl Search {
    pub fn new(words: &str) -> Self {
        Self(words.split_whitespace().map(str::to_lowercase).collect())
    }

    pub fn finds<'a>(&self, texts: impl Iterator<Item = &'a str> + Clone) -> bool {
        self.0.iter().all(|word| texts.clone().any(|text| text.to_lowercase().contains(word)))
    }
}

impl Sort {
    fn compare(self, a: &Standing, b: &Standing) -> Ordering {
        let rate = |test: &Standing| (f64::from(test.scored().failed) + 1.0) / (f64::from(test.scored().total()) + 2.0);
        let stability = |test: &Standing| test.stability.unwrap_or(f64::MAX);
        let order = match self {
            Self::Harm => b.harm.total_cmp(&a.harm),
            Self::Name => a.id.cmp(&b.id),
            Self::State => a.condition.cmp(&b.condition),
            Self::Rate => rate(b).total_cmp(&rate(a)),
            Self::Stability => stability(a).total_cmp(&stability(b)),
            Self::Trend => (a.trend.is_none(), a.trend).cmp(&(b.trend.is_none(), b.trend)),
            Self::LastFailed => b.last_failed_unix_millis.cmp(&a.last_failed_unix_millis),
        };
        order.then(b.harm.total_cmp(&a.harm)).then(a.condition.cmp(&b.condition))
    }
}

fn polluter(test: &Standing) -> &[String] {
    if test.kind == Some(Kind::Victim) { &test.culprit } else { &[] }
}

pub fn rank(tests: &[Standing], query: Query) -> Ranking {
    let (search, mut states) = (Search::new(query.search), BTreeMap::new());
    let mut found: Vec<&Standing> = tests
        .iter()
        .filter(|test| {
            search.finds(
                [&test.id]
                    .into_iter()
                    .chain(&test.culprit)
                    .chain(&test.owners)
                    .chain(&test.culprit_owners)
                    .map(String::as_str),
            )
        })
        .inspect(|test| *states.entry(test.condition).or_default() += 1)
        .filter(|test| {
            query
                .condition
                .map_or(test.condition.needs_attention() || !search.0.is_empty(), |only| test.condition == only)
        })
        .collect();
    let directed = |order: Ordering| if query.reversed { order.reverse() } else { order };
    found.sort_by(|a, b| directed(query.sort.compare(a, b)));

    // A group stands where its first test does, or by the harm that one fix would end.
    let (mut groups, mut positions) = (Vec::<(f64, Vec<&Standing>)>::new(), FxHashMap::default());
    for &test in &found {
        let next = groups.len();
        let at = if polluter(test).is_empty() { next } else { *positions.entry(polluter(test)).or_insert(next) };
        groups.extend((at == next).then(Default::default));
        groups[at].0 += test.harm;
        groups[at].1.push(test);
    }
    if query.sort == Sort::Harm {
        groups.sort_by(|a, b| directed(b.0.total_cmp(&a.0)));
    }

    let pages = found.len().div_ceil(PAGE_ROWS).max(1);
    let page = query.page.clamp(1, pages);
    let rows = groups.iter().enumerate().flat_map(|(at, (_, tests))| tests.iter().map(move |&test| (at, test)));
    let rows: Vec<_> = rows.skip((page - 1) * PAGE_ROWS).take(PAGE_ROWS).collect();
    let group = |rows: &[(usize, &Standing)]| Group {
        polluter: polluter(rows[0].1).to_vec(),
        total: groups[rows[0].0].1.len(),
        harm: groups[rows[0].0].0,
        tests: rows.iter().map(|&(_, test)| test.clone().into()).collect(),
    };
    Ranking { states, total: found.len(), page, pages, groups: rows.chunk_by(|a, b| a.0 == b.0).map(group).collect() }
}
