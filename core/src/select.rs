//! Finds the tests that a user's words name: targets, pins and an order from CI.

use std::{
    collections::{HashMap, HashSet},
    path::Path,
};

use wildmatch::WildMatch;

use crate::{
    report::counted,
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
}

/// A suite with a [`Selection`] applied.
#[derive(Clone, Debug)]
pub struct Question {
    pub suite: Suite,
    /// The tests to judge, in their original order.
    pub targets: Vec<TestIx>,
    /// Other tests, which are watched for being their victims, and judged only if they fail. In the same order.
    pub(crate) bystanders: Vec<TestIx>,
    /// An order to try first. May be empty.
    pub order: Vec<TestIx>,
    /// The tests to settle first. May be empty.
    pub(crate) riskiest: Vec<TestIx>,
    pub notes: Vec<String>,
}

impl Question {
    /// Keeps the targets that are among `changed`, which rise, and makes all other tests bystanders.
    pub fn narrow_to(&mut self, changed: &[TestIx]) {
        self.targets.retain(|test| changed.binary_search(test).is_ok());
        if self.targets.is_empty() {
            return self.notes.push("No test is new or in a changed file, so none was run.".into());
        }
        self.bystanders = self.suite.indices().filter(|test| self.targets.binary_search(test).is_err()).collect();
        self.notes.extend((!self.bystanders.is_empty()).then(|| {
            let (targets, others) = (counted(self.targets.len(), "test"), counted(self.bystanders.len(), "other"));
            format!("Judging {targets} of the change. The first rounds also watch {others} for victims.")
        }));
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
    pub fn apply(&self, suite: Suite) -> Result<Question, SelectionError> {
        let names = std::cell::LazyCell::new(|| Names::new(&suite));
        let find = |role, pattern: &String| {
            let mut found = matching(suite.tests().iter().map(|test| test.id.as_str()), pattern);
            if found.is_empty() && self.may_be_absent {
                // History may know the test only by the name that reports give it.
                found
                    .extend(names.find(pattern).or_else(|| names.find(pattern.rsplit_once('(')?.0)).map(TestIx::index));
            } else if found.is_empty() {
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
        let riskiest = self.riskiest.iter().filter_map(|id| names.by_id.get(id.as_str()).copied()).collect();
        drop(names);
        Ok(Question { suite: suite.with_pins(pins), targets, bystanders: Vec::new(), order, riskiest, notes })
    }

    fn resolve_order(&self, suite: &Suite) -> Result<(Vec<TestIx>, Vec<String>), SelectionError> {
        let Some(first) = self.order.first() else { return Ok((Vec::new(), Vec::new())) };
        let names = Names::new(suite);
        let (mut order, mut seen, mut unknown) = (Vec::new(), HashSet::new(), Vec::new());
        for name in &self.order {
            match names.find(name) {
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

/// The positions of the ids that `pattern` names: an id, a file, folder or class that holds some, or a glob.
pub fn matching<'a>(ids: impl Iterator<Item = &'a str> + Clone, pattern: &str) -> Vec<usize> {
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

/// As [`matching`], or else those with that name, or else with that part.
pub fn named<'a>(ids: impl Iterator<Item = &'a str> + Clone, pattern: &str) -> Vec<usize> {
    let ways = [pattern.to_owned(), format!("*::{pattern}"), format!("*#{pattern}"), format!("*{pattern}*")];
    ways.iter().map(|pattern| matching(ids.clone(), pattern)).find(|found| !found.is_empty()).unwrap_or_default()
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

/// Looks tests up by id, or by the dotted form that JUnit XML gives it.
struct Names<'a> {
    by_id: HashMap<&'a str, TestIx>,
    /// `None` where two ids have the same dotted form.
    by_dotted: HashMap<String, Option<TestIx>>,
    /// By the words of an id that follow its file. Reporters differ in how they spell the rest.
    by_words: HashMap<Vec<&'a str>, Vec<TestIx>>,
    suite: &'a Suite,
}

fn words(text: &str) -> Vec<&str> {
    text.split(|letter: char| !letter.is_alphanumeric() && letter != '_').filter(|word| !word.is_empty()).collect()
}

impl<'a> Names<'a> {
    fn new(suite: &'a Suite) -> Self {
        let (mut by_dotted, mut by_words) = (HashMap::new(), HashMap::<_, Vec<_>>::new());
        for test in suite.indices() {
            let id = suite.id(test);
            by_words.entry(words(id.split_once("::").map_or(id, |(_, name)| name))).or_default().push(test);
            let module = suite.module_name(suite.module_of(test));
            let stem = module.rsplit_once('.').map_or(module, |(stem, _)| stem);
            let Some(rest) = suite.id(test).strip_prefix(module) else { continue };
            let (path, parameters) = rest.split_at(rest.find('[').unwrap_or(rest.len()));
            for file in HashSet::from([stem, module]) {
                let dotted = format!("{}{}{parameters}", file.replace('/', "."), path.replace("::", "."));
                by_dotted.entry(dotted).and_modify(|found| *found = None).or_insert(Some(test));
            }
        }
        Self { by_id: suite.indices().map(|test| (suite.id(test), test)).collect(), by_dotted, by_words, suite }
    }

    fn find(&self, name: &str) -> Option<TestIx> {
        // A report may name tests from a folder further up, or with a prefix of its own.
        let tails = |separator| name.match_indices(separator).map(|(at, _)| &name[at + 1..]);
        let by_id = std::iter::once(name).chain(tails('/')).find_map(|tail| self.by_id.get(tail).copied());
        by_id
            .or_else(|| std::iter::once(name).chain(tails('.')).find_map(|tail| *self.by_dotted.get(tail)?))
            .or_else(|| self.find_by_words(name))
    }

    /// Of the tests whose words end `name`, the one whose file shares the most words with the start of it.
    fn find_by_words(&self, name: &str) -> Option<TestIx> {
        let all = words(name);
        let (start, tests) = (0..all.len()).find_map(|at| Some((&all[..at], self.by_words.get(&all[at..])?)))?;
        let shared = |&test: &TestIx| words(self.suite.id(test)).iter().filter(|word| start.contains(word)).count();
        let most = tests.iter().map(shared).max()?;
        let mut best = tests.iter().filter(|test| shared(test) == most);
        best.next().copied().filter(|&test| best.next().is_none() && !are_other_files(name, self.suite.id(test)))
    }
}

/// Whether both are ids, and start with different files of one kind.
fn are_other_files(name: &str, id: &str) -> bool {
    let file = |id| str::split_once(id, "::").map(|(file, _)| Path::new(file));
    let are_others = |(a, b): (&Path, &Path)| {
        a.extension().is_some() && a.extension() == b.extension() && !a.ends_with(b) && !b.ends_with(a)
    };
    file(name).zip(file(id)).is_some_and(are_others)
}
