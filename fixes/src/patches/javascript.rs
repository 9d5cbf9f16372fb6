//! Patches for Jest and Vitest.

use flakesift_core::report::{Change, StateChangeKind, StateKind};
use heck::ToUpperCamelCase;

use super::{Located, Scope, Step, gathered, indented};
use crate::source::{Source, Splice, children, descendants, words};

pub(super) fn undo(at: &Located, changes: &[Change]) -> Vec<Step> {
    let undo = |Change { kind, name, how, owner, .. }: &Change| {
        let old = at.source.unused(&format!("original{}", words(name).last()?.to_upper_camel_case()));
        let is_plain = name.split('.').all(|part| words(part).eq([part]));
        let (read, after) = match (kind, &**name) {
            (StateKind::Mocks, "calls") => (None, format!("{owner}.clearAllMocks();")),
            (StateKind::Mocks, "spies") => (None, format!("{owner}.restoreAllMocks();")),
            (StateKind::Mocks, _) => (None, format!("{owner}.resetAllMocks();")),
            (StateKind::Patch, "the timers") => (None, format!("{owner}.useRealTimers();")),
            (StateKind::WorkingFolder, _) => (Some("process.cwd()".into()), format!("process.chdir({old});")),
            (StateKind::Variable, _) if is_plain => {
                let own = format!("process.env.{name}");
                (
                    Some(own.clone()),
                    format!("if ({old} === undefined) {{\n\tdelete {own};\n}} else {{\n\t{own} = {old};\n}}"),
                )
            }
            (StateKind::Attribute, _) if is_plain && *how == StateChangeKind::Created => {
                (None, format!("delete {name};"))
            }
            (StateKind::Patch, _)
                if at.source.text.contains("spyOn(") && at.source.text.contains(words(name).last()?) =>
            {
                (
                    None,
                    format!("{}.restoreAllMocks();", if at.source.text.contains("vi.spyOn(") { "vi" } else { "jest" }),
                )
            }
            (StateKind::Attribute | StateKind::Patch, _) if is_plain => {
                (Some(name.clone()), format!("{name} = {old};"))
            }
            _ => return None,
        };
        Some(Step {
            before: Vec::from_iter(read.map(|read| format!("const {old} = {read};"))),
            after: vec![after],
            ..Step::default()
        })
    };
    changes.iter().filter_map(undo).collect()
}

pub(super) fn render(at: &Located, steps: &[Step], scope: Scope) -> Option<Vec<Splice>> {
    let (source, before, after) =
        (&at.source, gathered(steps, |step| &step.before), gathered(steps, |step| &step.after));
    if scope == Scope::Test {
        return Some(vec![source.at_start_of(at.test()?, &before)?]);
    }
    let top = children(source.root());
    let first = top.iter().find(|own| {
        own.kind() == "expression_statement"
            && ["describe", "test", "it", "beforeEach", "afterEach"]
                .contains(&words(source.of(**own)).next().unwrap_or(""))
    })?;
    let awaits = if after.iter().any(|line| words(line).any(|word| word == "await")) { "async " } else { "" };
    let gap = (!before.is_empty()).then(String::new);
    let mut lines = Vec::from_iter(
        before
            .into_iter()
            .chain(gap)
            .chain([format!("afterEach({awaits}() => {{")])
            .chain(indented(after))
            .chain(["});\n".into()]),
    );
    if top.iter().all(|own| !source.of(*own).ends_with(';')) {
        lines.iter_mut().for_each(|line| *line = line.replace(";\n", "\n").trim_end_matches(';').to_owned());
    }
    Some(
        importing(source, &lines.concat())
            .into_iter()
            .chain([source.lines_at(source.line_start(first.start_byte()), "", &lines)])
            .collect(),
    )
}

/// A file that imports the framework's functions may have no globals.
fn importing(source: &Source, code: &str) -> Option<Splice> {
    let is_framework = |own: &tree_sitter::Node| {
        matches!(source.field(*own, "source").trim_matches(['"', '\'']), "vitest" | "@jest/globals")
    };
    let list = descendants(children(source.root()).into_iter().find(is_framework)?)
        .into_iter()
        .find(|own| own.kind() == "named_imports")?;
    let is_missing =
        |name: &&str| words(code).any(|word| word == *name) && words(source.of(list)).all(|word| word != *name);
    let at = children(list).last()?.end_byte();
    Some((at..at, ["afterEach", "jest", "vi"].into_iter().filter(is_missing).flat_map(|name| [", ", name]).collect()))
}
