//! Puts steps into a Python file: in the test, in `setUp`, or in a fixture.

use heck::ToSnakeCase;
use tree_sitter::Node;

use super::{MONKEYPATCH, names::bindings};
use crate::{
    patches::{Files, Located, Scope, Step, distinct, gathered, indented, subject_of},
    source::{Source, Splice, ancestors, body_of, children, statements, words},
};

pub(super) fn conftest_of(file: &str) -> String {
    format!("{}conftest.py", &file[..file.rfind('/').map_or(0, |slash| slash + 1)])
}

/// Gives the file that it edits, and its new text.
pub fn render(at: &Located, files: &Files, steps: &[Step], scope: Scope) -> Option<(String, String)> {
    let path = if scope == Scope::Folder { conftest_of(at.source.path) } else { at.source.path.to_owned() };
    let shared =
        (scope == Scope::Folder).then(|| Source::parse(&path, files.get(&path).map_or("", |text| text))).flatten();
    let (source, mut imports) = (shared.as_ref().unwrap_or(&at.source), distinct(steps, |step| &step.imports));
    let (test, mut splices) = (at.test(), Vec::from_iter(steps.iter().filter_map(|step| step.splice.clone())));
    let class = test.and_then(|test| ancestors(test).find(|own| own.kind() == "class_definition"));
    let (before, needs) = (gathered(steps, |step| &step.before), distinct(steps, |step| &step.needs));
    let has_teardown = steps.iter().any(|step| !step.after.is_empty());
    match (scope, class.filter(|class| is_of_unittest(source, *class))) {
        (Scope::Test, _) if before.first().is_some_and(|line| line.starts_with('@')) => {
            splices.push(source.lines_at(source.line_start(test?.start_byte()), source.indent_of(test?), &before));
        }
        _ if steps.iter().all(|step| step.splice.is_some() && step.needs.is_empty()) => {}
        (Scope::Test | Scope::Class, Some(_)) if !splices.is_empty() => return None,
        (Scope::Test, Some(_)) => splices.push(source.at_start_of(test?, &with_cleanups(steps)?)?),
        (Scope::Class, Some(class)) => splices.push(in_set_up(source, class, with_cleanups(steps)?)?),
        (Scope::Test, None) if !has_teardown => {
            splices.extend(taking(source, test?, &needs));
            if !before.is_empty() {
                splices.push(source.at_start_of(test?, &before)?);
            }
        }
        _ => {
            let usual = format!("restore_{}", subject_of(steps).to_snake_case());
            // An earlier part of the patch may have added this very fixture, for another polluter.
            let is_there = scope == Scope::Test
                && source.text.replace('\r', "").contains(&source.lines_at(0, "", &fixture(&usual, steps, scope)?).1);
            let name = if is_there { usual } else { source.unused(&usual) };
            imports.push("import pytest".into());
            splices.extend(match scope {
                Scope::Class => {
                    let first = *statements(body_of(class?)?).iter().find(|own| own.kind().ends_with("_definition"))?;
                    let lines = [fixture(&name, steps, scope)?, vec![String::new()]].concat();
                    vec![source.lines_at(source.line_start(first.start_byte()), source.indent_of(first), &lines)]
                }
                Scope::Test => {
                    let top =
                        [test?].into_iter().chain(ancestors(test?)).find(|own| own.parent() == Some(source.root()));
                    let line = source.line_start(test?.start_byte());
                    let mark = source.lines_at(
                        line,
                        source.indent_of(test?),
                        &[format!("@pytest.mark.usefixtures(\"{name}\")")],
                    );
                    let definition = at_top_level(source, top, fixture(&name, steps, scope)?);
                    (!is_there).then_some(definition).into_iter().chain([mark]).collect()
                }
                _ => {
                    let first = children(source.root()).into_iter().find(|own| own.kind().ends_with("_definition"));
                    vec![at_top_level(source, first, fixture(&name, steps, scope)?)]
                }
            });
        }
    }
    splices.splice(..0, importing(source, imports));
    Some((path.clone(), source.spliced(splices)?))
}

/// pytest gives its methods no fixtures.
fn is_of_unittest(source: &Source, class: Node) -> bool {
    let has_bases = !["", "()", "(object)"].contains(&source.field(class, "superclasses"));
    has_bases
        && (source.text.contains("TestCase")
            || words(source.of(class))
                .any(|word| word.starts_with("assert") && word != "assert" && !word.contains('_')))
}

/// Nothing if a step needs a fixture.
fn with_cleanups(steps: &[Step]) -> Option<Vec<String>> {
    let (brief, others): (Vec<Step>, Vec<Step>) = steps.iter().cloned().partition(|step| !step.cleanups.is_empty());
    let needs_fixture = brief.iter().flat_map(|step| &step.needs).any(|name| name != MONKEYPATCH)
        || others.iter().any(|step| !step.needs.is_empty());
    let mut lines = [gathered(&brief, |step| &step.cleanups), gathered(&others, |step| &step.before)].concat();
    match &gathered(&others, |step| &step.after)[..] {
        [] => {}
        [call] if call.ends_with("()") && !call.contains([' ', '\n']) => {
            lines.push(format!("self.addCleanup({})", &call[..call.len() - 2]))
        }
        after => {
            lines.extend(
                (!lines.is_empty()).then(String::new).into_iter().chain(["@self.addCleanup\ndef restore():".into()]),
            );
            lines.extend(indented(after.to_vec()).chain([String::new()]));
        }
    }
    (!needs_fixture).then_some(lines)
}

fn in_set_up(source: &Source, class: Node, lines: Vec<String>) -> Option<Splice> {
    let methods =
        Vec::from_iter(statements(body_of(class)?).into_iter().filter(|own| own.kind().ends_with("_definition")));
    if let Some(set_up) = methods.iter().find(|own| source.field(**own, "name") == "setUp") {
        return source.at_start_of(*set_up, &lines);
    }
    let head = ["def setUp(self):".to_owned(), "\tsuper().setUp()".into()];
    let lines = Vec::from_iter(head.into_iter().chain(indented(lines)).chain([String::new()]));
    Some(source.lines_at(source.line_start(methods.first()?.start_byte()), source.indent_of(methods[0]), &lines))
}

/// Adds the fixtures that a test does not take yet, after those that it does.
fn taking(source: &Source, test: Node, fixtures: &[String]) -> Option<Splice> {
    let parameters = test.child_by_field_name("parameters")?;
    let missing = fixtures.iter().filter(|name| words(source.of(parameters)).all(|own| own != *name));
    let (missing, all) = (Vec::from_iter(missing.map(String::as_str)).join(", "), children(parameters));
    let last = all.iter().take_while(|own| ["identifier", "typed_parameter"].contains(&own.kind())).last();
    let (at, text) = match last {
        Some(last) => (last.end_byte(), format!(", {missing}")),
        None => (parameters.start_byte() + 1, format!("{missing}{}", if all.is_empty() { "" } else { ", " })),
    };
    (!missing.is_empty()).then_some((at..at, text))
}

fn fixture(name: &str, steps: &[Step], scope: Scope) -> Option<Vec<String>> {
    let (mut needs, mut body, after) =
        (distinct(steps, |own| &own.needs), gathered(steps, |own| &own.before), gathered(steps, |own| &own.after));
    body.extend((!after.is_empty() || scope == Scope::WholeFile).then(|| "yield".into()).into_iter().chain(after));
    if scope == Scope::WholeFile && !needs.is_empty() {
        // pytest's own `monkeypatch` lasts for one test.
        needs.pop_if(|name| name == MONKEYPATCH).filter(|_| needs.is_empty())?;
        body = [format!("with pytest.MonkeyPatch.context() as {MONKEYPATCH}:")]
            .into_iter()
            .chain(indented(body))
            .collect();
    }
    needs.splice(..0, (scope == Scope::Class).then(|| "self".into()));
    let options = match scope {
        Scope::Test => "",
        Scope::WholeFile => "(autouse=True, scope=\"module\")",
        _ => "(autouse=True)",
    };
    Some(
        [format!("@pytest.fixture{options}"), format!("def {name}({}):", needs.join(", "))]
            .into_iter()
            .chain(indented(body))
            .collect(),
    )
}

/// Before a definition and the comments above it, or else at the end of the file.
fn at_top_level(source: &Source, next: Option<Node>, lines: Vec<String>) -> Splice {
    let gap = vec![String::new(); 2];
    let Some(mut first) = next else { return source.lines_at(source.text.len(), "", &[gap, lines].concat()) };
    while let Some(comment) = first
        .prev_sibling()
        .filter(|own| own.kind() == "comment" && own.end_position().row + 1 == first.start_position().row)
    {
        first = comment;
    }
    source.lines_at(source.line_start(first.start_byte()), "", &[lines, gap].concat())
}

/// The imports that the file lacks go beside the others of their kind, as early as their alphabetical order allows.
fn importing(source: &Source, mut statements: Vec<String>) -> Vec<Splice> {
    let present = Vec::from_iter(bindings(source).into_iter().map(|own| own.statement));
    statements.retain(|own| !present.contains(own));
    statements.sort();
    statements.dedup();
    let top =
        Vec::from_iter(children(source.root()).into_iter().take_while(|own| !own.kind().ends_with("_definition")));
    let imports = Vec::from_iter(top.iter().filter(|own| own.kind().contains("import")));
    let docstring = top.first().filter(|own| source.of(**own).starts_with(['"', '\'']));
    let place = |statement: &String| {
        let alike = imports.iter().filter(|own| source.of(***own).split(' ').next() == statement.split(' ').next());
        let is_of_project =
            statement.contains('.') && statement.starts_with("import ") || statement.starts_with("from ");
        match alike
            .clone()
            .find(|own| source.of(***own) > statement.as_str() && own.kind() != "future_import_statement")
        {
            Some(next) if !is_of_project => source.line_start(next.start_byte()),
            _ => {
                let last =
                    alike.clone().next_back().filter(|_| !is_of_project).or(imports.last()).copied().or(docstring);
                last.map_or(
                    source.line_start(top.first().or(children(source.root()).first()).map_or(0, Node::start_byte)),
                    |last| source.next_line(last.end_byte()),
                )
            }
        }
    };
    let mut splices =
        Vec::from_iter(statements.iter().map(|own| source.lines_at(place(own), "", std::slice::from_ref(own))));
    if let Some((at, text)) = splices.last_mut().filter(|_| imports.is_empty() && top.is_empty()) {
        text.push_str(if at.start < source.text.len() { "\n\n" } else { "" });
    }
    splices
}
