//! Finds the tests that a user's words name: targets, pins and an order from CI.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use wildmatch::WildMatch;

use crate::{
    carried::Carried,
    names::{Reported, pairs, without_subtest},
    random::Seeds,
    report::{FailureCount, counted},
    suite::{Anchor, Pin, Suite, TestIx},
};

/// The user's words, before the suite is known.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Selection {
    pub targets: Vec<String>,
    pub pins: Vec<String>,
    /// Ids, or the dotted names that JUnit XML has for them.
    pub order: Vec<String>,
    /// A target or a pin may match nothing, as at a commit before its test was written.
    pub may_be_absent: bool,
    /// Ids, the likeliest to be flaky first. Those that the suite lacks are left out.
    pub riskiest: Vec<String>,
    /// Tests that failed in a concurrent run elsewhere, each with those that ran beside it. They are named as in `order`.
    pub overlaps: Vec<(String, Vec<String>)>,
}

/// A suite with a [`Selection`] applied.
#[derive(Clone, Debug)]
pub struct SelectedSuite {
    pub suite: Suite,
    /// The tests to judge, in their original order.
    pub targets: Vec<TestIx>,
    /// Other tests, which are watched for being their victims, and judged only if they fail. In the same order.
    pub watched: Vec<TestIx>,
    /// Of the targets: those that a change can affect, but has not edited. They need fewer passes. In the same order.
    pub affected: Vec<TestIx>,
    /// Tests that were flaky before that change, and that it has not edited. They must only pass once. In the same order.
    pub known_flakes: Vec<TestIx>,
    pub carried: Carried,
    /// An order to try first. May be empty.
    pub order: Vec<TestIx>,
    /// The tests to settle first. May be empty.
    pub riskiest: Vec<TestIx>,
    /// Tests that failed in a concurrent run elsewhere, each with those that ran beside it.
    pub overlaps: Vec<(TestIx, Vec<TestIx>)>,
    /// The orders in which tests are known to have failed.
    pub known_orders: Vec<KnownOrder>,
    /// How tests have failed lately, in jobs or in imported reports.
    pub known_failures: BTreeMap<TestIx, Vec<FailureCount>>,
    pub notes: Vec<String>,
}

/// What made a test fail in an earlier job. An OD test has recovered if that now passes.
#[derive(Clone, Debug)]
pub struct KnownOrder {
    pub test: TestIx,
    /// Its polluters, or none for a brittle test.
    pub before: Vec<TestIx>,
    /// How often it must pass. It is 0 if this job's arguments leave a polluter out.
    pub replays: u32,
    /// It is from an ordinary test job, and `before` is all that ran before the test there. Its passes show no recovery.
    pub is_heard: bool,
    /// Those of that run.
    pub seeds: Option<Seeds>,
}

impl SelectedSuite {
    /// Keeps the targets that are `edited` or `affected`, which both rise, and only watches all other tests.
    pub fn narrow_to(&mut self, edited: &[TestIx], affected: &[TestIx]) {
        let is_edited = |test: &TestIx| edited.binary_search(test).is_ok();
        self.targets.retain(|test| is_edited(test) || affected.binary_search(test).is_ok());
        if self.targets.is_empty() {
            return self.notes.push("The change affects no test, so none was run.".into());
        }
        self.affected = self.targets.iter().copied().filter(|test| !is_edited(test)).collect();
        self.watched = self.suite.indices().filter(|test| self.targets.binary_search(test).is_err()).collect();
        self.notes.push(format!(
            "Judging {} that the change has added or edited, and {} more that it can affect. Watching {} for victims.",
            counted(self.targets.len() - self.affected.len(), "test"),
            self.affected.len(),
            counted(self.watched.len(), "other"),
        ));
    }
}

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
pub enum SelectionError {
    #[error("the {role} {pattern:?} matches no test. Ids look like {example:?}")]
    NoMatch { role: &'static str, pattern: String, example: String },
    #[error(
        "no name in the order file is a test of this suite. It starts with {first:?}, and ids look like {example:?}"
    )]
    ForeignOrder { first: String, example: String },
}

impl Selection {
    pub fn apply(&self, suite: Suite) -> Result<SelectedSuite, SelectionError> {
        let find = |role, pattern: &String| {
            let ids = suite.tests().iter().map(|test| test.id.as_str());
            let mut found = matching(ids.clone(), pattern);
            if found.is_empty() && !self.may_be_absent {
                found = ending_in(&ids, pattern);
            }
            if found.is_empty() && !self.may_be_absent {
                return Err(SelectionError::NoMatch {
                    role,
                    pattern: pattern.clone(),
                    example: closest(&suite, pattern),
                });
            }
            Ok(found.into_iter().map(|index| TestIx(index as u32)).collect::<Vec<_>>())
        };
        let mut targets = Vec::new();
        for pattern in &self.targets {
            targets.extend(find("target", pattern)?);
        }
        if self.targets.is_empty() {
            targets.extend(suite.indices());
        }
        targets.sort_unstable();
        targets.dedup();
        let pins = self.pins.iter().map(|pattern| Ok(Pin { tests: find("pin", pattern)?, anchor: Anchor::Anywhere }));
        let pins = pins.collect::<Result<_, _>>()?;
        let (order, notes) = self.resolve_order(&suite)?;
        let by_id: HashMap<&str, TestIx> =
            suite.indices().filter(|_| !self.riskiest.is_empty()).map(|test| (suite.id(test), test)).collect();
        let riskiest = self.riskiest.iter().filter_map(|id| by_id.get(id.as_str()).copied()).collect();
        let (overlaps, suite) = (self.resolve_overlaps(&suite), suite.with_pins(pins));
        Ok(SelectedSuite {
            suite,
            targets,
            watched: Vec::new(),
            affected: Vec::new(),
            known_flakes: Vec::new(),
            carried: Carried::default(),
            order,
            riskiest,
            overlaps,
            known_orders: Vec::new(),
            known_failures: BTreeMap::new(),
            notes,
        })
    }

    fn resolve_overlaps(&self, suite: &Suite) -> Vec<(TestIx, Vec<TestIx>)> {
        if self.overlaps.is_empty() {
            return Vec::new();
        }
        let names = self.overlaps.iter().flat_map(|(failed, beside)| [failed].into_iter().chain(beside));
        let mut tests = tests_named(suite, &names.map(String::as_str).collect::<Vec<_>>()).into_iter();
        let resolve = |(_, beside): &(String, Vec<String>)| {
            let (failed, beside) = (tests.next()?, tests.by_ref().take(beside.len()).flatten().collect());
            Some((failed?, beside))
        };
        self.overlaps.iter().filter_map(resolve).collect()
    }

    fn resolve_order(&self, suite: &Suite) -> Result<(Vec<TestIx>, Vec<String>), SelectionError> {
        let Some(first) = self.order.first() else { return Ok((Vec::new(), Vec::new())) };
        let names: Vec<&str> = self.order.iter().map(String::as_str).collect();
        let (mut order, mut seen, mut unknown) = (Vec::new(), HashSet::new(), Vec::new());
        for (name, test) in names.iter().zip(tests_named(suite, &names)) {
            match test {
                Some(test) if seen.insert(test) => order.push(test),
                Some(_) => {}
                None => unknown.push(name),
            }
        }
        if order.is_empty() {
            return Err(SelectionError::ForeignOrder { first: first.clone(), example: closest(suite, first) });
        }
        let note = unknown.first().map(|example| {
            format!("Left out of the given order, as no test has that name: {example:?} ({} in all).", unknown.len())
        });
        Ok((order, note.into_iter().collect()))
    }
}

/// The positions of the ids that `pattern` names: an id, a file, folder or class that holds some, a glob, or the name
/// that a report has for a test.
pub fn matching<'a>(ids: impl Iterator<Item = &'a str> + Clone, pattern: &str) -> Vec<usize> {
    let found = matching_as_written(ids.clone(), pattern);
    if found.is_empty() {
        positions(&ids.collect::<Vec<_>>(), &[pattern]).into_iter().flatten().collect()
    } else {
        found
    }
}

fn matching_as_written<'a>(ids: impl Iterator<Item = &'a str> + Clone, pattern: &str) -> Vec<usize> {
    let pattern = pattern.strip_prefix("./").unwrap_or(pattern);
    let container = pattern.trim_end_matches('/');
    let glob = WildMatch::new(pattern);
    let exact = |id: &str| id == pattern;
    let inside = |id: &str| {
        id.strip_prefix(container)
            .is_some_and(|rest| ["::", "/", "[", "#", "$"].iter().any(|start| rest.starts_with(start)))
    };
    let like = |id: &str| glob.matches(id);
    // In this order, because an id may itself hold `*` or `?`.
    let rules: [&dyn Fn(&str) -> bool; 3] = [&exact, &inside, &like];
    let found = |rule: &dyn Fn(&str) -> bool| -> Vec<usize> {
        ids.clone().enumerate().filter(|(_, id)| rule(id)).map(|(index, _)| index).collect()
    };
    rules.into_iter().map(found).find(|found| !found.is_empty()).unwrap_or_default()
}

fn ending_in<'a>(ids: &(impl Iterator<Item = &'a str> + Clone), pattern: &str) -> Vec<usize> {
    let after = |separator| matching_as_written(ids.clone(), &format!("*{separator}{pattern}"));
    Vec::from_iter(BTreeSet::from_iter([':', '.', '#'].into_iter().flat_map(after)))
}

/// As [`matching`], but before a report's name it tries the ids that end in `pattern`, and those that have it as a part.
pub fn named<'a>(ids: impl Iterator<Item = &'a str> + Clone, pattern: &str) -> Vec<usize> {
    let any = |found: Vec<usize>| (!found.is_empty()).then_some(found);
    any(matching_as_written(ids.clone(), pattern))
        .or_else(|| any(ending_in(&ids, pattern)))
        .or_else(|| any(matching_as_written(ids.clone(), &format!("*{pattern}*"))))
        .unwrap_or_else(|| matching(ids.clone(), pattern))
}

/// For a pattern that should have named fewer tests.
pub fn too_many(pattern: &str, tests: usize, example: &str) -> String {
    format!("{pattern:.200?} matches {tests} tests, such as {example:.200?}. Give more of the id")
}

/// An id to show beside a pattern that matched nothing.
fn closest(suite: &Suite, pattern: &str) -> String {
    let name = pattern.rsplit([':', '/', '.']).next().unwrap_or(pattern);
    let shared_start = |id: &str| id.bytes().zip(pattern.bytes()).take_while(|(a, b)| a == b).count();
    let ids = suite.tests().iter().rev().map(|test| test.id.as_str());
    ids.max_by_key(|id| (id.contains(name), shared_start(id))).unwrap_or_default().to_owned()
}

/// Finds the test of each name, which is an id or what another tool's report calls a test or a subtest of Go.
pub fn positions(ids: &[&str], names: &[&str]) -> Vec<Option<usize>> {
    let mut found: HashMap<&str, usize> = ids.iter().copied().zip(0..).collect();
    let others = names.iter().filter(|name| !found.contains_key(**name));
    let others: BTreeSet<&str> = others.flat_map(|name| [*name, without_subtest(name)]).collect();
    if !others.is_empty() {
        let others: Vec<_> = others.into_iter().map(|id| Reported { id, file: "" }).collect();
        found.extend(pairs(ids, &others).into_iter().map(|(test, name)| (others[name].id, test)));
    }
    names.iter().map(|name| found.get(name).or(found.get(without_subtest(name))).copied()).collect()
}

fn tests_named(suite: &Suite, names: &[&str]) -> Vec<Option<TestIx>> {
    let ids: Vec<&str> = suite.tests().iter().map(|test| &*test.id).collect();
    positions(&ids, names).into_iter().map(|at| Some(TestIx(at? as u32))).collect()
}
