//! Patches for Go's `testing`.

use flakesift_core::report::{Change, StateKind};
use heck::ToUpperCamelCase;
use tree_sitter::Node;

use super::{Located, Proposal, Scope, Step, gathered, indented, quoted};
use crate::source::{Splice, body_of, children, descendants, statements, words};

/// What the test calls its `*testing.T`.
fn tester<'a>(at: &Located<'a>) -> Option<&'a str> {
    words(at.source.field(at.test()?, "parameters")).next().filter(|name| !["_", "testing"].contains(name))
}

fn step(before: String, after: Option<String>, needs_os: bool) -> Step {
    Step {
        before: vec![before],
        after: Vec::from_iter(after),
        imports: Vec::from_iter(needs_os.then(|| "\"os\"".into())),
        ..Step::default()
    }
}

pub(super) fn ways_to_undo(at: &Located, changes: &[Change]) -> Vec<Vec<Step>> {
    let (Some(t), source) = (tester(at), &at.source) else { return Vec::new() };
    let rewritten = |node: Node| {
        let is_leak = changes.iter().any(|own| own.kind == StateKind::Variable && source.of(node).contains(&own.name));
        let is_it = node.kind() == "expression_statement" && source.of(node).starts_with("os.Setenv(") && is_leak;
        is_it.then(|| Step {
            splice: Some((node.start_byte()..node.start_byte() + "os".len(), t.into())),
            ..Step::default()
        })
    };
    let undo = |change: &Change| match change.kind {
        StateKind::Variable => {
            Some(step(format!("{t}.Setenv({0}, os.Getenv({0}))", quoted(&change.name)?), None, true))
        }
        StateKind::WorkingFolder => {
            let before =
                format!("originalDir, getwdErr := os.Getwd()\nif getwdErr != nil {{\n\t{t}.Fatal(getwdErr)\n}}");
            Some(step(before, Some("_ = os.Chdir(originalDir)".into()), true))
        }
        _ => None,
    };
    vec![
        at.test().into_iter().flat_map(descendants).filter_map(rewritten).collect(),
        changes.iter().filter_map(undo).collect(),
    ]
}

/// The variables that it assigns to, and has not declared.
pub(super) fn evident_leaks(at: &Located) -> Vec<Step> {
    let (source, all) = (&at.source, Vec::from_iter(at.test().into_iter().flat_map(descendants)));
    let declared = |node: &Node| match node.kind() {
        "short_var_declaration" | "range_clause" => source.field(*node, "left"),
        "var_spec" | "parameter_declaration" => source.of(*node),
        _ => "",
    };
    let own = Vec::from_iter(all.iter().map(declared).flat_map(words).chain(["_"]));
    let assigned = all.iter().filter_map(|node| match node.kind() {
        "assignment_statement" => node.child_by_field_name("left").map(children),
        "inc_statement" | "dec_statement" => Some(children(*node)),
        _ => None,
    });
    let mut names = Vec::from_iter(assigned.flatten().map(|node| source.of(node)));
    names.retain(|name| !name.contains('[') && words(name).next().is_some_and(|first| !own.contains(&first)));
    names.sort_unstable();
    names.dedup();
    let undo = |name: &str| {
        let old = format!("original{}", name.to_upper_camel_case());
        step(format!("{old} := {name}"), Some(format!("{name} = {old}")), false)
    };
    names.into_iter().map(undo).collect()
}

/// A test that does not call `Parallel` runs beside no other.
pub(super) fn apart(at: &Located) -> Proposal {
    let (source, body) = (&at.source, at.test().and_then(body_of).map(statements).unwrap_or_default());
    let removal = |call: &Node| {
        let line = source.line_start(call.start_byte())..source.next_line(call.end_byte());
        (source.text[line.clone()].trim() == source.of(*call))
            .then(|| Step { splice: Some((line, String::new())), ..Step::default() })
    };
    let steps = body.iter().filter(|own| source.of(**own).ends_with(".Parallel()")).filter_map(removal).collect();
    at.proposal(format!("has {} run by itself", at.id), Scope::Test, steps)
}

pub(super) fn render(at: &Located, steps: &[Step]) -> Option<Vec<Splice>> {
    let (source, mut lines, after) =
        (&at.source, gathered(steps, |step| &step.before), gathered(steps, |step| &step.after));
    match &after[..] {
        [] => {}
        [one] if !one.contains('\n') => lines.push(format!("{}.Cleanup(func() {{ {one} }})", tester(at)?)),
        _ => lines.extend(
            [format!("{}.Cleanup(func() {{", tester(at)?)].into_iter().chain(indented(after)).chain(["})".into()]),
        ),
    }
    let mut splices = if lines.is_empty() { Vec::new() } else { vec![source.at_start_of(at.test()?, &lines)?] };
    let imports = Vec::from_iter(descendants(source.root()).into_iter().filter(|own| own.kind() == "import_spec"));
    if let Some(wanted) =
        gathered(steps, |step| &step.imports).pop().filter(|wanted| imports.iter().all(|own| source.of(*own) != wanted))
    {
        let next = imports.iter().find(|own| source.of(**own) > wanted.as_str()).or(imports.last())?;
        let line = if next.parent()?.kind() == "import_spec_list" { wanted } else { format!("import {wanted}") };
        splices.push(source.lines_at(source.line_start(next.start_byte()), source.indent_of(*next), &[line]));
    }
    Some(splices)
}

/// Go refuses an import that is not used.
pub(super) fn without_unused_os(text: String) -> String {
    let is_used = text.match_indices("os.").any(|(at, _)| !text[..at].ends_with(char::is_alphanumeric));
    text.split_inclusive('\n').filter(|line| is_used || !["\"os\"", "import \"os\""].contains(&line.trim())).collect()
}
