//! Proposes patches for a finding, the smallest first. Each edits only the code of tests.
//!
//! A language's module makes steps, and renders them. Until a proposal is rendered, any of its steps can be left out.

mod borrowed;
mod go;
mod java;
mod javascript;
mod python;
mod rust;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashSet};

use flakesift_core::report::{Cause, Change, Kind, TestReport};
use tree_sitter::Node;

use crate::source::{Language, Source, Splice, ancestors, name_in, words};

/// Of changes that are not shown to matter: so many are tried one by one, and so many together.
const MOST_ALONE: usize = 6;
const MOST_TOGETHER: usize = 20;

/// The text of source files, by their paths from the project's folder.
pub type Files = BTreeMap<String, String>;

/// One thing that a patch does. Its lines are those of the file's language.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Step {
    /// A word for what it restores, from which names are made.
    subject: String,
    imports: Vec<String>,
    /// The fixtures that it takes in Python, and the members that it adds to a class in Java.
    needs: Vec<String>,
    /// These run before the test, and those after it, even if it fails.
    before: Vec<String>,
    after: Vec<String>,
    /// The same as both, for the start of a test of `unittest`.
    cleanups: Vec<String>,
    /// In place of all that, a change to the text.
    splice: Option<Splice>,
}

/// The tests around which a proposal's steps run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Scope {
    Test,
    Class,
    File,
    /// Once around all the file's tests, for what their shared set-up leaves.
    WholeFile,
    Folder,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Proposal {
    purposes: Vec<String>,
    pub steps: Vec<Step>,
    /// Some of its steps are probably needless.
    pub is_padded: bool,
    scope: Scope,
    /// The ids of the tests that it edits, or whose class, file or folder it edits.
    tests: Vec<String>,
}

/// A test's file, and its definition there if that can be told.
struct Located<'a> {
    id: &'a str,
    source: Source<'a>,
}

impl<'a> Located<'a> {
    fn find(files: &'a Files, id: &'a str) -> Option<Self> {
        let parsed = |(path, text): (&'a String, &'a String)| Some(Self { id, source: Source::parse(path, text)? });
        let file = id.split("::").next()?;
        let named =
            files.get_key_value(file.strip_suffix(']').and_then(|own| own.rsplit_once('[')).map_or(file, |own| own.0));
        let named = named.or_else(|| java::file_of(files, id)).and_then(parsed)?;
        if named.source.language != Language::Rust {
            return Some(named);
        }
        // The id has only the root of the crate, and then modules that may or may not be files.
        let (folder, modules) =
            (file.rsplit_once('/').map_or("", |(folder, _)| folder), Vec::from_iter(id.split("::")));
        let others =
            files.iter().filter(|(path, text)| path.starts_with(folder) && text.contains(name_in(id, Language::Rust)));
        let depth = |own: &Self| {
            (own.source.path.split(['/', '.']).filter(|part| modules.contains(part)).count(), own.source.path == file)
        };
        others
            .filter_map(parsed)
            .filter(|own| own.source.language == Language::Rust && own.test().is_some())
            .max_by_key(depth)
    }

    /// Of namesakes, the one inside the most classes and blocks of the id.
    fn test(&self) -> Option<Node<'_>> {
        let (source, name) = (&self.source, name_in(self.id, self.source.language));
        let is_in_id = |node: &Node| {
            let own = source.title(*node, &["describe"]).unwrap_or(source.field(*node, "name"));
            self.id.split([':', '#', '$', '.']).any(|part| !own.is_empty() && part == own)
                || self.id.contains(&format!("::{own}::"))
        };
        let namesakes = source.tests().into_iter().filter(|(_, own)| *own == name).map(|(node, _)| node);
        namesakes.max_by_key(|node| ancestors(*node).filter(is_in_id).count())
    }

    fn proposal(&self, purpose: String, scope: Scope, steps: Vec<Step>) -> Proposal {
        Proposal { purposes: vec![purpose], steps, is_padded: false, scope, tests: vec![self.id.to_owned()] }
    }

    fn undoing(&self, scope: Scope, steps: Vec<Step>) -> Proposal {
        let purpose = match scope {
            Scope::Test => format!("undoes what {} leaves behind", self.id),
            _ => format!("undoes what {} and the tests beside it leave behind", self.id),
        };
        self.proposal(purpose, scope, steps)
    }

    /// The ways to undo these changes around the tests of a scope. A way has a step for each change that it can undo.
    fn ways_to_undo(&self, files: &Files, changes: &[Change], scope: Scope) -> Vec<Vec<Step>> {
        match self.source.language {
            Language::Python => python::ways_to_undo(self, files, changes, scope),
            Language::Java => java::ways_to_undo(self, files, changes),
            Language::JavaScript => vec![javascript::undo(self, changes)],
            Language::Go => go::ways_to_undo(self, changes),
            Language::Rust => vec![rust::undo(self, changes)],
        }
    }

    fn scopes(&self) -> &'static [Scope] {
        match self.source.language {
            Language::Python => &[Scope::Test, Scope::Class, Scope::File, Scope::WholeFile, Scope::Folder],
            Language::Java => &[Scope::Class],
            Language::JavaScript => &[Scope::File],
            Language::Go | Language::Rust => &[Scope::Test],
        }
    }

    /// What its own text shows it to leave behind.
    fn evident_leaks(&self, scope: Scope) -> Vec<Step> {
        match self.source.language {
            Language::Python if scope != Scope::Folder => python::evident_leaks(self),
            Language::Go => go::evident_leaks(self),
            _ => Vec::new(),
        }
    }
}

fn confirmed_leak(finding: &TestReport) -> &[Change] {
    finding.leak.as_ref().filter(|leak| leak.confirmed).map_or(&[], |leak| &leak.changes)
}

/// The line on which a test of this file starts, from 1.
pub fn line_of(id: &str, path: &str, text: &str) -> Option<usize> {
    let located = Located { id, source: Source::parse(path, text)? };
    let test = located.test()?;
    Some(test.child_by_field_name("name").unwrap_or(test).start_position().row + 1)
}

/// `seen` is all that its culprit was seen to change, the likeliest to matter first.
pub fn propose(finding: &TestReport, seen: &[Change], files: &Files) -> Vec<Proposal> {
    let (own, blamed) = (Located::find(files, &finding.id), finding.blamed_tests());
    let others = Vec::from_iter(blamed.iter().filter_map(|id| Located::find(files, id)));
    let seeds = python::seeds(confirmed_leak(finding));
    let mut all = match (finding.kind, finding.cause, &own) {
        // Drawing as many numbers as another test did would pass too, and is no fix.
        (.., Some(own)) if !seeds.is_empty() => {
            let purpose = format!("gives {} a seed of its own", own.id);
            seeds.into_iter().map(|seed| own.proposal(purpose.clone(), Scope::Test, vec![seed])).collect()
        }
        (Some(Kind::Victim), ..) => for_a_victim(finding, own.as_ref(), &others, seen, files),
        (Some(Kind::Brittle), _, Some(own)) => borrowed::set_ups(own, &others),
        (_, Some(Cause::Concurrency), Some(own)) => {
            others.first().map_or(Vec::new(), |other| apart(finding, own, other))
        }
        (.., Some(own)) if finding.nio => for_a_victim(finding, None, std::slice::from_ref(own), seen, files),
        _ => Vec::new(),
    };
    if let (Some(Kind::Brittle), Some(Language::Python)) = (finding.kind, own.as_ref().map(|own| own.source.language))
        && finding.first_failure().is_some_and(|failure| failure.message.starts_with("in setup"))
    {
        // The start of the test would be too late.
        all.iter_mut().for_each(|proposal| proposal.scope = Scope::File);
    }
    let lacking = if finding.kind == Some(Kind::Brittle) { own.as_slice() } else { &others[..] };
    all.extend(lacking.iter().filter(|_| finding.kind.is_some()).filter_map(python::inherited_set_up));
    all.retain(|proposal| !proposal.steps.is_empty());
    let mut seen = HashSet::new();
    all.retain(|own| own.render_for(&own.tests[0], files).is_some_and(|edited| seen.insert(edited)));
    all
}

/// Of the suite's `ids`, those whose text suggests that they leak what the finding's polluter does.
pub fn likely_polluters<'a>(finding: &TestReport, ids: impl Iterator<Item = &'a str>, files: &Files) -> Vec<&'a str> {
    let polluters = Vec::from_iter(finding.blamed_tests().iter().filter_map(|id| Located::find(files, id)));
    let evident = polluters.iter().flat_map(|polluter| polluter.evident_leaks(Scope::Test));
    let evident = evident.map(|step| step.subject.replace("modules", "reload"));
    let names = confirmed_leak(finding).iter().map(|change| change.name.clone()).chain(evident);
    let signs = Vec::from_iter(names.filter_map(|name| Some(words(&name).last()?.to_owned())));
    let has_a_sign = |text: &str| words(text).any(|word| signs.iter().any(|sign| sign == word));
    let sources =
        files.iter().filter(|(_, text)| has_a_sign(text)).filter_map(|(path, text)| Source::parse(path, text));
    // Each with its language, its name, and its rank: those that assign to the state and are near come first.
    let mut tests = Vec::new();
    for source in sources {
        let is_far = polluters.iter().all(|own| own.source.path != source.path);
        let assigns = |text: &str| signs.iter().any(|sign| text.contains(&format!("{sign} = ")));
        let own =
            source.tests().into_iter().map(|(node, name)| (source.of(node), name)).filter(|(text, _)| has_a_sign(text));
        tests.extend(own.map(|(text, name)| (source.language, name, (!assigns(text), is_far))));
    }
    let others = ids.filter(|id| *id != finding.id && finding.blamed_tests().iter().all(|own| own != id));
    let found =
        |id: &'a str| tests.iter().find(|(language, name, _)| name_in(id, *language) == *name).map(|own| (own.2, id));
    let mut found = Vec::from_iter(others.filter_map(found));
    found.sort_by_key(|(rank, _)| *rank);
    found.into_iter().map(|(_, id)| id).collect()
}

fn for_a_victim(
    finding: &TestReport,
    victim: Option<&Located>,
    polluters: &[Located],
    seen: &[Change],
    files: &Files,
) -> Vec<Proposal> {
    let cleaners = Vec::from_iter(finding.cleaners.iter().filter_map(|id| Located::find(files, id)));
    let (mut first, mut second, mut last) = (Vec::new(), Vec::new(), Vec::new());
    for polluter in polluters {
        for &scope in polluter.scopes() {
            let ways = |changes| {
                polluter.ways_to_undo(files, changes, scope).into_iter().map(|steps| polluter.undoing(scope, steps))
            };
            let padded = |proposal: Proposal| Proposal { is_padded: proposal.steps.len() > 1, ..proposal };
            first.extend(ways(confirmed_leak(finding)));
            first.push(padded(polluter.undoing(scope, polluter.evident_leaks(scope))));
            second.extend(cleaners.iter().flat_map(|cleaner| borrowed::teardowns(polluter, scope, cleaner)));
            let is_narrow = scope == polluter.scopes()[0];
            last.extend(seen.chunks(1).take(if is_narrow { MOST_ALONE } else { 0 }).flat_map(ways));
            last.extend(ways(&seen[..seen.len().min(MOST_TOGETHER)]).map(padded));
        }
    }
    // Of a chain, the test that begins it is often all that needs a change.
    first.sort_by_key(|proposal| proposal.scope);
    let of_the_victim = victim.filter(|_| !cleaners.is_empty()).map(|victim| borrowed::set_ups(victim, &cleaners));
    let mut all = [first, second, last, of_the_victim.unwrap_or_default()].concat();
    all.sort_by_key(|proposal| proposal.steps.iter().any(java::uses_reflection));
    all
}

/// Keeps two tests that race from sharing what they do, or else from running at once.
fn apart(finding: &TestReport, own: &Located, other: &Located) -> Vec<Proposal> {
    let shared = finding.race.as_ref().map_or(&[][..], |race| &race.shared);
    let steps = match own.source.language {
        Language::Python => python::apart(own, shared),
        Language::Java => java::apart(own, shared),
        Language::Go => return [other, own].map(go::apart).into(),
        Language::Rust if own.source.path == other.source.path => return vec![rust::apart(own, other)],
        _ => Vec::new(),
    };
    let of_both = |step| Proposal {
        tests: vec![own.id.to_owned(), other.id.to_owned()],
        ..own.proposal(format!("keeps it apart from {}", other.id), Scope::Test, vec![step])
    };
    steps.into_iter().map(of_both).collect()
}

/// Proposals that apply one after another.
#[derive(Clone, Default)]
pub struct Patch(Vec<Proposal>);

impl Patch {
    /// `next` is for the files with this patch. It joins an earlier proposal for the same place, if it can.
    pub fn with(&self, next: &Proposal) -> Self {
        let mut all = self.0.clone();
        // A splice fits only the text that it was made for.
        let is_movable = |own: &Proposal| own.steps.iter().all(|step| step.splice.is_none());
        let mut movable = all.iter_mut().rev().take_while(|own| is_movable(own) && is_movable(next));
        match movable.find(|own| own.scope == next.scope && own.place() == next.place()) {
            Some(earlier) => {
                let more = Vec::from_iter(next.steps.iter().filter(|step| !earlier.steps.contains(step)).cloned());
                earlier.steps.extend(more);
                earlier.purposes.extend(next.purposes.iter().cloned());
            }
            None => all.push(next.clone()),
        }
        Self(all)
    }

    /// The new text of each file that it edits.
    pub fn render(&self, files: &Files) -> Option<Files> {
        let (mut present, mut edited) = (files.clone(), Files::new());
        for (proposal, id) in self.0.iter().flat_map(|own| own.tests.iter().map(move |id| (own, id))) {
            let (path, text) = proposal.render_for(id, &present)?;
            present.insert(path.clone(), text.clone());
            edited.insert(path, text);
        }
        Some(edited)
    }

    /// What it does, such as "undoes what test_a leaves behind".
    pub fn purposes(&self) -> Vec<String> {
        let mut all = Vec::from_iter(self.0.iter().flat_map(|own| own.purposes.clone()));
        all.dedup();
        all
    }
}

impl Proposal {
    /// What the ids of the tests in its scope start with.
    fn place(&self) -> Vec<&str> {
        let start = |id| match self.scope {
            Scope::Test => id,
            Scope::Class => str::split_once(id, '#').or(id.rsplit_once("::")).map_or(id, |(class, _)| class),
            _ => id.split("::").next().unwrap_or(id),
        };
        self.tests.iter().map(String::as_str).map(start).collect()
    }

    /// The file that it edits for one of its tests, and the new text.
    fn render_for(&self, id: &str, files: &Files) -> Option<(String, String)> {
        let (at, steps) = (Located::find(files, id)?, &self.steps[..]);
        let mut splices = match at.source.language {
            Language::Python => return python::render(&at, files, steps, self.scope),
            Language::Java => java::render(&at, steps, self.scope)?,
            Language::JavaScript => javascript::render(&at, steps, self.scope)?,
            Language::Go => go::render(&at, steps)?,
            Language::Rust => rust::render(&at, steps)?,
        };
        splices.extend(steps.iter().filter_map(|step| step.splice.clone()));
        let text = at.source.spliced(splices)?;
        Some((
            at.source.path.to_owned(),
            if at.source.language == Language::Go { go::without_unused_os(text) } else { text },
        ))
    }
}

/// One part of each step, in their order.
fn gathered(steps: &[Step], part: fn(&Step) -> &Vec<String>) -> Vec<String> {
    steps.iter().flat_map(part).cloned().collect()
}

/// The same, and each line only once.
fn distinct(steps: &[Step], part: fn(&Step) -> &Vec<String>) -> Vec<String> {
    let mut lines = gathered(steps, part);
    let mut seen = HashSet::new();
    lines.retain(|line| seen.insert(line.clone()));
    lines
}

fn indented(lines: Vec<String>) -> impl Iterator<Item = String> {
    lines.into_iter().map(|line| format!("\t{}", line.replace('\n', "\n\t")))
}

/// A literal that all these languages read alike. Nothing for a text that would need an escape.
fn quoted(text: &str) -> Option<String> {
    (!text.contains(|letter: char| letter.is_control() || "\"'\\".contains(letter))).then(|| format!("\"{text}\""))
}

/// The last word of the steps' subjects, if they have only one.
fn subject_of(steps: &[Step]) -> &str {
    let first = steps.first().map_or("", |step| &step.subject);
    let word = words(first).last().filter(|_| steps.iter().all(|step| step.subject == first));
    word.map(|word| word.trim_matches('_')).filter(|word| !word.is_empty()).unwrap_or("state")
}
