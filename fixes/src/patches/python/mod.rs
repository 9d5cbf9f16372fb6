//! Patches for pytest and `unittest`.

mod names;
mod rendering;

use std::collections::HashSet;

use flakesift_core::report::{Change, Resource, ResourceKind, Shape, StateChangeKind, StateKind};
use heck::ToSnakeCase;
use tree_sitter::Node;

use self::names::Path;
pub(super) use self::{names::imports_for, rendering::render};
use super::{Files, Located, Proposal, Scope, Step, quoted};
use crate::source::{Source, ancestors, body_of, children, descendants, statements, words};

const SEEDS: u32 = 8;
const MONKEYPATCH: &str = "monkeypatch";
/// Each with its module, what reads it, and the start of the call that sets it.
const SETTINGS: [(&str, &str, &str, &str); 6] = [
    ("the recursion limit", "sys", "sys.getrecursionlimit()", "sys.setrecursionlimit("),
    ("the default timeout of sockets", "socket", "socket.getdefaulttimeout()", "socket.setdefaulttimeout("),
    ("the state of the generator `random`", "random", "random.getstate()", "random.setstate("),
    ("the state of the generator `numpy.random`", "numpy", "numpy.random.get_state()", "numpy.random.set_state("),
    ("the context of `decimal`", "decimal", "decimal.getcontext().copy()", "decimal.setcontext("),
    ("the locale", "locale", "locale.setlocale(locale.LC_ALL)", "locale.setlocale(locale.LC_ALL, "),
];

fn saved(subject: &str) -> String {
    let all = Vec::from_iter(words(subject));
    format!("saved_{}", all[all.len().saturating_sub(2)..].join("_").to_snake_case())
}

fn step(subject: &str, modules: &[&str], before: &[String], after: &[String], cleanups: &[String]) -> Step {
    Step {
        subject: subject.into(),
        imports: modules.iter().map(|module| format!("import {module}")).collect(),
        needs: Vec::from_iter(before.iter().any(|line| line.starts_with(MONKEYPATCH)).then(|| MONKEYPATCH.into())),
        before: before.into(),
        after: after.into(),
        cleanups: cleanups.iter().map(|arguments| format!("self.addCleanup({arguments})")).collect(),
        splice: None,
    }
}

fn in_place(object: &str, shape: Shape) -> Step {
    let (old, clear) = (saved(object), format!("{object}.clear"));
    let (copy, refill) = match shape {
        Shape::Map => (format!("dict({object})"), format!("{object}.update")),
        Shape::Set => (format!("set({object})"), format!("{object}.update")),
        Shape::List => (format!("list({object})"), format!("{object}.extend")),
        Shape::Array | Shape::Cell => {
            return step(object, &[], &[format!("{old} = {object}.copy()")], &[format!("{object}[...] = {old}")], &[]);
        }
    };
    let after = [format!("{clear}()"), format!("{refill}({old})")];
    step(object, &[], &[format!("{old} = {copy}")], &after, &[format!("{refill}, {copy}"), clear])
}

/// Gives the test a copy of a map's item, which may be there only if some other file has been imported.
fn copied_item(object: &str, shape: Shape) -> Option<Step> {
    let (map, key) = object.strip_suffix("']")?.rsplit_once("['")?;
    let copy = match shape {
        Shape::Map => "dict",
        Shape::Set => "set",
        Shape::List => "list",
        Shape::Array | Shape::Cell => return None,
    };
    let patch = format!("{MONKEYPATCH}.setitem({map}, '{key}', {copy}({map}.get('{key}', ())))");
    Some(step(object, &[], &[patch], &[], &[]))
}

/// `holder` is empty for a global of the file itself.
fn replaced(holder: &str, name: &str) -> Step {
    let (patch, cleanup) = match holder {
        "" => (format!("setitem(globals(), \"{name}\", {name})"), format!("globals().update, {name}={name}")),
        _ => (
            format!("setattr({holder}, \"{name}\", {holder}.{name})"),
            format!("setattr, {holder}, \"{name}\", {holder}.{name}"),
        ),
    };
    step(name, &[], &[format!("{MONKEYPATCH}.{patch}")], &[], &[cleanup])
}

fn created(holder: &str, name: &str) -> Step {
    let after = match holder {
        "" => format!("globals().pop(\"{name}\", None)"),
        _ => format!("if \"{name}\" in vars({holder}):\n\tdelattr({holder}, \"{name}\")"),
    };
    step(name, &[], &[], &[after], &[])
}

fn of_a_file(change: &Change) -> Option<Step> {
    let (name, home) =
        (change.name.trim_end_matches('/'), if change.name.starts_with('~') { ".expanduser()" } else { "" });
    let path = format!("{}_path", words(name).last()?.to_snake_case()).replace(|own: char| own.is_ascii_digit(), "");
    let (located, old) = (format!("{path} = pathlib.Path({}){home}", quoted(name)?), saved(&path));
    // What was there before the test is never removed.
    let (before, after, modules) = match (change.how, change.name.ends_with('/')) {
        (StateChangeKind::Created, is_folder) => {
            let removal = if is_folder { format!("shutil.rmtree({path})") } else { format!("{path}.unlink()") };
            let after = format!("if {path}.exists() and not had_{path}:\n\t{removal}");
            (format!("had_{path} = {path}.exists()"), after, &["pathlib", "shutil"][..=usize::from(is_folder)])
        }
        (_, false) => (format!("{old} = {path}.read_bytes()"), format!("{path}.write_bytes({old})"), &["pathlib"][..]),
        (_, true) => return None,
    };
    Some(step("files", modules, &[located, before], &[after], &[]))
}

/// Gives the test a folder of its own for the file.
fn private_folder(file: &str) -> Option<Step> {
    let patch = match file.chars().next()? {
        '/' => return None,
        '~' => "setenv(\"HOME\", str(tmp_path))",
        _ => "chdir(tmp_path)",
    };
    let own = step("files", &[], &[format!("{MONKEYPATCH}.{patch}")], &[], &[]);
    Some(Step { needs: vec![MONKEYPATCH.into(), "tmp_path".into()], ..own })
}

fn of_the_process(name: &str) -> Option<Step> {
    if let Some(&(_, module, read, write)) = SETTINGS.iter().find(|(own, ..)| *own == name) {
        let (old, cleanup) = (saved(name), format!("{}{read}", write.replacen('(', ", ", 1)));
        return Some(step(name, &[module], &[format!("{old} = {read}")], &[format!("{write}{old})")], &[cleanup]));
    }
    if let Some(signal) = name.strip_prefix("the handler of ") {
        let (old, read) = (saved(signal), format!("signal.getsignal(signal.{signal})"));
        let (after, cleanup) =
            (format!("signal.signal(signal.{signal}, {old})"), format!("signal.signal, signal.{signal}, {read}"));
        return Some(step(signal, &["signal"], &[format!("{old} = {read}")], &[after], &[cleanup]));
    }
    if let Some(key) = name.strip_prefix("sys.modules[").and_then(|rest| rest.strip_suffix(']')) {
        let after =
            format!("sys.modules.pop({key}, None)\nif {0} is not None:\n\tsys.modules[{key}] = {0}", saved(key));
        return Some(step("module", &["sys"], &[format!("{} = sys.modules.get({key})", saved(key))], &[after], &[]));
    }
    let parts = "logger.handlers, logger.filters, logger.propagate, logger.disabled";
    let before = [
        format!("logger = {name}"),
        format!("level, saved_logger = logger.level, ({})", parts.replacen("s,", "s[:],", 2)),
    ];
    let after = [format!("{parts} = saved_logger"), "logger.setLevel(level)".into()];
    name.starts_with("logging.getLogger(").then(|| step("logger", &["logging"], &before, &after, &[]))
}

/// With `is_second`, the other way for a change that has two.
fn undo(change: &Change, source: &Source, is_second: bool) -> Option<Step> {
    let name = change.name.strip_prefix("the cache of ").unwrap_or(&change.name);
    match change.kind {
        StateKind::Variable => {
            return Some(Step { imports: vec!["import os".into()], ..in_place("os.environ", Shape::Map) });
        }
        StateKind::WorkingFolder => {
            return Some(step(
                "folder",
                &["os"],
                &[format!("{MONKEYPATCH}.chdir(os.getcwd())")],
                &[],
                &["os.chdir, os.getcwd()".into()],
            ));
        }
        StateKind::File if is_second => return of_a_file(change),
        StateKind::File => return private_folder(&change.name),
        StateKind::Attribute | StateKind::Patch => {}
        _ => return of_the_process(name),
    }
    let Path { holder, last, imports, needs } = Path::of(name, &change.owner, source, change.shape.is_some())?;
    let object = if holder.is_empty() { last.clone() } else { format!("{holder}.{last}") };
    let own = match change.shape {
        _ if name != change.name => {
            step("cache", &[], &[], &[format!("{object}.cache_clear()")], &[format!("{object}.cache_clear")])
        }
        Some(shape) => copied_item(&object, shape).filter(|_| is_second).unwrap_or_else(|| in_place(&object, shape)),
        // It may hide an inherited attribute, which is then the one to put back.
        None if is_second && change.how == StateChangeKind::Created => created(&holder, &last),
        None => replaced(&holder, &last),
    };
    Some(Step { imports, needs: [needs, own.needs].concat(), ..own })
}

pub(super) fn ways_to_undo(at: &Located, files: &Files, changes: &[Change], scope: Scope) -> Vec<Vec<Step>> {
    let path = rendering::conftest_of(at.source.path);
    let shared =
        (scope == Scope::Folder).then(|| Source::parse(&path, files.get(&path).map_or("", |text| text))).flatten();
    let way = |is_second| {
        let mut steps = Vec::from_iter(
            changes.iter().filter_map(|own| undo(own, shared.as_ref().unwrap_or(&at.source), is_second)),
        );
        steps.dedup();
        steps
    };
    let rewritten = if scope == Scope::Test { through_monkeypatch(at, changes) } else { Vec::new() };
    vec![rewritten, way(false), way(true)]
}

/// Has the test's own statements make these changes through the fixture that undoes them.
fn through_monkeypatch(at: &Located, changes: &[Change]) -> Vec<Step> {
    let source = &at.source;
    let has =
        |kind, name: &str| changes.iter().any(|own| own.kind == kind && words(&own.name).last() == words(name).last());
    let rewritten = |node: Node| {
        let (left, right) = (node.child_by_field_name("left"), source.field(node, "right"));
        let call = match (node.kind(), left.map(|left| (left, left.kind()))) {
            ("assignment", Some((left, "attribute"))) => {
                let (holder, name) = (source.field(left, "object"), source.field(left, "attribute"));
                let is_new = changes.iter().any(|own| own.how == StateChangeKind::Created);
                let is_leak = has(StateKind::Attribute, name) || has(StateKind::Patch, name);
                is_leak.then(|| {
                    format!("setattr({holder}, \"{name}\", {right}{})", if is_new { ", raising=False" } else { "" })
                })
            }
            ("assignment", Some((left, "subscript"))) => {
                match (source.field(left, "value"), source.field(left, "subscript")) {
                    ("os.environ", key) => has(StateKind::Variable, key).then(|| format!("setenv({key}, {right})")),
                    (map, key) => (has(StateKind::Attribute, map)
                        && changes.iter().all(|own| own.shape == Some(Shape::Map)))
                    .then(|| format!("setitem({map}, {key}, {right})")),
                }
            }
            ("call", _) if source.field(node, "function") == "os.chdir" => {
                has(StateKind::WorkingFolder, "cwd").then(|| format!("chdir{}", source.field(node, "arguments")))
            }
            _ => None,
        }?;
        let splice = Some((node.byte_range(), format!("{MONKEYPATCH}.{call}")));
        Some(Step { needs: vec![MONKEYPATCH.into()], splice, ..Step::default() })
    };
    at.test().into_iter().flat_map(descendants).filter_map(rewritten).collect()
}

/// The modules that it reloads, the patches that it starts, and the attributes of imported names that it sets.
pub(super) fn evident_leaks(at: &Located) -> Vec<Step> {
    let source = &at.source;
    let is_imported =
        |path: &str| words(path).next().is_some_and(|first| !imports_for(source, &[first].into()).is_empty());
    let leak = |node: Node| {
        let (function, left) = (source.field(node, "function"), node.child_by_field_name("left"));
        if let Some(left) = left.filter(|left| left.kind() == "attribute" && is_imported(source.of(*left))) {
            return Some(replaced(source.field(left, "object"), source.field(left, "attribute")));
        }
        if let Some((patch, _)) = function.split_once("patch").filter(|_| function.ends_with(").start")) {
            return Some(step(
                "patches",
                &[],
                &[],
                &[format!("{patch}patch.stopall()")],
                &[format!("{patch}patch.stopall")],
            ));
        }
        let module = source.of(*children(node.child_by_field_name("arguments")?).first()?);
        let (old, names) = (saved(module), format!("vars({module})"));
        let (before, after) = ([format!("{old} = dict({names})")], [format!("{names}.update({old})")]);
        (words(function).last() == Some("reload"))
            .then(|| step("modules", &[], &before, &after, &[format!("{names}.update, dict({names})")]))
    };
    let mut steps = Vec::new();
    for own in at.test().into_iter().flat_map(descendants).filter_map(leak) {
        steps.extend((!steps.contains(&own)).then_some(own));
    }
    steps
}

/// For a test that depends on what others have drawn from a global generator: some seeds, each as its own set-up.
pub(super) fn seeds(changes: &[Change]) -> Vec<Step> {
    let [only] = changes else { return Vec::new() };
    let generator = only.name.strip_prefix("the state of the generator `").map(|rest| rest.trim_end_matches('`'));
    let seeded =
        |own: &str, seed| step("seed", &Vec::from_iter(words(own).take(1)), &[format!("{own}.seed({seed})")], &[], &[]);
    generator.into_iter().flat_map(|own| (0..SEEDS).map(move |seed| seeded(own, seed))).collect()
}

/// Those of a test's parameters that are `used`.
pub(super) fn fixtures_of(test: &Located, used: &HashSet<&str>) -> Vec<String> {
    let parameters = test.test().map_or("", |node| test.source.field(node, "parameters"));
    words(parameters).filter(|name| *name != "self" && used.contains(name)).map(str::to_owned).collect()
}

/// A `setUp` that hides its base class's leaves that class's `tearDown` to undo what was never done.
pub(super) fn inherited_set_up(at: &Located) -> Option<Proposal> {
    let (source, class) = (&at.source, ancestors(at.test()?).find(|own| own.kind() == "class_definition")?);
    let is_hiding =
        |own: &Node| source.field(*own, "name") == "setUp" && !source.field(*own, "body").contains(".setUp(");
    let splice =
        source.at_start_of(statements(body_of(class)?).into_iter().find(is_hiding)?, &["super().setUp()".into()]);
    let purpose = format!("has the class of {} call the `setUp` that it inherits", at.id);
    Some(at.proposal(purpose, Scope::Class, vec![Step { splice: Some(splice?), ..Step::default() }]))
}

pub(super) fn apart(at: &Located, shared: &[Resource]) -> Vec<Step> {
    let file = shared.iter().find(|own| own.kind == ResourceKind::File).map(|own| &*own.name);
    let mut steps = Vec::from_iter(file.and_then(private_folder));
    // The file's path is often a constant of the module.
    if let Some(name) = file.and_then(|file| file.rsplit('/').next()) {
        let constants = children(at.source.root()).into_iter().filter_map(|own| own.named_child(0));
        let constant = constants.filter(|own| own.kind() == "assignment").find(|own| at.source.of(*own).contains(name));
        if let Some((constant, name)) = constant.map(|own| at.source.field(own, "left")).zip(quoted(name)) {
            steps.extend([format!("tmp_path / {name}"), format!("str(tmp_path / {name})")].map(|path| Step {
                needs: vec![MONKEYPATCH.into(), "tmp_path".into()],
                before: vec![format!("{MONKEYPATCH}.setitem(globals(), \"{constant}\", {path})")],
                ..Step::default()
            }));
        }
    }
    let name = shared.first().and_then(|own| quoted(&own.name)).unwrap_or("\"shared\"".into());
    steps.push(step("group", &["pytest"], &[format!("@pytest.mark.xdist_group({name})")], &[], &[]));
    steps
}
