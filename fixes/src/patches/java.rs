//! Patches for JUnit 3, 4 and 5.

use std::collections::HashSet;

use flakesift_core::report::{Change, Resource, Shape, StateKind};
use heck::{ToLowerCamelCase, ToUpperCamelCase};
use tree_sitter::Node;

use super::{Files, Located, Scope, Step, distinct, gathered, indented, quoted, subject_of};
use crate::source::{Source, Splice, ancestors, body_of, children, descendants, words};

/// Each with its type, what reads it, and what sets it.
const SETTINGS: [(&str, &str, &str, &str); 5] = [
    ("the default locale", "java.util.Locale", "Locale.getDefault()", "Locale.setDefault"),
    ("the default time zone", "java.util.TimeZone", "TimeZone.getDefault()", "TimeZone.setDefault"),
    ("System.out", "java.io.PrintStream", "System.out", "System.setOut"),
    ("System.err", "java.io.PrintStream", "System.err", "System.setErr"),
    ("System.in", "java.io.InputStream", "System.in", "System.setIn"),
];
const FIELD_HELPER: &str = "
private static Field accessibleField(Class<?> type, String name) throws NoSuchFieldException {
\tField field = type.getDeclaredField(name);
\tfield.setAccessible(true);
\treturn field;
}";

pub(super) fn file_of<'a>(files: &'a Files, id: &str) -> Option<(&'a String, &'a String)> {
    let (module, own) = id.split_once("::").filter(|(start, _)| !start.contains('#')).unwrap_or(("", id));
    let class = own.split(['#', '$', '[']).next()?.rsplit('/').next()?;
    let (module, ending) = (module.split('[').next()?, format!("/{}.java", class.replace('.', "/")));
    files.iter().find(|(path, _)| path.starts_with(module) && path.ends_with(&ending))
}

fn package_of<'a>(source: &Source<'a>) -> &'a str {
    let declaration = children(source.root()).into_iter().find(|node| node.kind() == "package_declaration");
    declaration.and_then(|own| children(own).pop()).map_or("", |name| source.of(name))
}

fn import(class: &str) -> String {
    format!("import {class};")
}

/// What `target` needs for the names that are `used` in `source`.
pub(super) fn imports_for(source: &Source, target: &Source, used: &HashSet<&str>) -> Vec<String> {
    let imports = children(source.root())
        .into_iter()
        .filter(|node| node.kind() == "import_declaration")
        .map(|node| source.of(node));
    let is_used = |own: &&str| {
        own.ends_with("*;") && !own.contains(" static ") || words(own).last().is_some_and(|name| used.contains(name))
    };
    let neighbours = (package_of(source) != package_of(target)).then(|| import(&format!("{}.*", package_of(source))));
    imports.filter(is_used).map(str::to_owned).chain(neighbours).collect()
}

/// JUnit makes an instance for each test, so a field's first value is from before the test.
fn saving(subject: &str, kind: &str, value: &str, after: impl Fn(&str) -> String, imports: &[&str]) -> Step {
    let old = format!("saved{}", words(subject).last().unwrap_or("state").to_upper_camel_case());
    let (needs, after) = (vec![format!("private final {kind} {old} = {value};")], vec![after(&old)]);
    Step {
        subject: subject.into(),
        imports: imports.iter().map(|class| import(class)).collect(),
        needs,
        after,
        ..Step::default()
    }
}

fn calling(subject: &str, statement: String) -> Step {
    Step { subject: subject.into(), after: vec![statement], ..Step::default() }
}

/// The interface, the class of a copy, and the method that adds all of one.
fn container(shape: Shape) -> Option<(&'static str, &'static str, &'static str)> {
    match shape {
        Shape::Map => Some(("Map", "LinkedHashMap", "putAll")),
        Shape::List | Shape::Set => Some(("Collection", "ArrayList", "addAll")),
        Shape::Array | Shape::Cell => None,
    }
}

/// A static field, with the file that declares it.
struct Field<'a> {
    source: Source<'a>,
    change: &'a Change,
    /// As a file that has imported it writes it.
    class: String,
    /// From the class to what has changed.
    path: Vec<&'a str>,
}

impl<'a> Field<'a> {
    fn of(change: &'a Change, files: &'a Files) -> Option<Self> {
        let (file, text) = file_of(files, &change.owner)?;
        let path = change.name.strip_prefix(&change.owner)?.strip_prefix('.')?.split('.').collect();
        Some(Self {
            source: Source::parse(file, text)?,
            change,
            class: change.owner.rsplit('.').next()?.replace('$', "."),
            path,
        })
    }

    fn members(&self, kind: &str) -> Vec<Node<'_>> {
        let is_of_class = |node: &Node| {
            ancestors(*node)
                .nth(1)
                .is_some_and(|class| Some(self.source.field(class, "name")) == words(&self.class).last())
        };
        descendants(self.source.root()).into_iter().filter(|node| node.kind() == kind && is_of_class(node)).collect()
    }

    fn is_open(&self, member: Node, at: &Located) -> bool {
        let modifiers =
            children(member).into_iter().find(|own| own.kind() == "modifiers").map_or("", |own| self.source.of(own));
        let has = |word| words(modifiers).any(|own| own == word);
        has("static") && (has("public") || !has("private") && package_of(&self.source) == package_of(&at.source))
    }

    /// By its name, or by its getter and setter.
    fn directly(&self, at: &Located) -> Option<Step> {
        let (Self { source, class, .. }, &[name]) = (self, &self.path[..]) else { return None };
        let declares = |own: &Node| {
            children(*own)
                .into_iter()
                .any(|one| one.kind() == "variable_declarator" && source.field(one, "name") == name)
        };
        let field = self.members("field_declaration").into_iter().find(declares)?;
        let method = |verb: &str| {
            let wanted = format!("{verb}{}", name.to_upper_camel_case());
            let is_it = |own: &Node| source.field(*own, "name") == wanted && self.is_open(*own, at);
            self.members("method_declaration").into_iter().find(is_it).map(|_| format!("{class}.{wanted}"))
        };
        let (kind, is_open) = (source.field(field, "type"), self.is_open(field, at));
        let value = if is_open { format!("{class}.{name}") } else { method("get").or(method("is"))? + "()" };
        let arguments = kind.find('<').map_or("", |at| &kind[at..]);
        let mut step = match (self.change.shape, self.change.shape.and_then(container)) {
            (_, Some((interface, copy, add))) => {
                let (refill, imports) = (
                    |old: &str| format!("{value}.clear();\n{value}.{add}({old});"),
                    [interface, copy].map(|own| format!("java.util.{own}")),
                );
                saving(
                    name,
                    &format!("{interface}{arguments}"),
                    &format!("new {copy}<>({value})"),
                    refill,
                    &[&imports[0], &imports[1]],
                )
            }
            (Some(Shape::Array), _) => saving(
                name,
                kind,
                &format!("{value}.clone()"),
                |old| format!("System.arraycopy({old}, 0, {value}, 0, {old}.length);"),
                &[],
            ),
            (Some(_), _) => {
                let held = kind
                    .strip_prefix("Atomic")
                    .filter(|_| arguments.is_empty())
                    .or(arguments.get(1..arguments.len().max(1) - 1))?;
                saving(name, held, &format!("{value}.get()"), |old| format!("{value}.set({old});"), &[])
            }
            (None, _) if is_open => saving(name, kind, &value, |old| format!("{value} = {old};"), &[]),
            (None, _) => method("set").map(|set| saving(name, kind, &value, |old| format!("{set}({old});"), &[]))?,
        };
        let used = HashSet::from_iter(words(&step.needs[0]));
        step.imports.extend(imports_for(source, &at.source, &used).into_iter().filter(|own| !own.ends_with("*;")));
        Some(step)
    }

    /// By a method of its class that is there to reset it.
    fn by_reset(&self, at: &Located) -> Option<Step> {
        let source = &self.source;
        let is_reset = |own: &Node| {
            let is_named_so =
                ["reset", "clear", "clean", "restore"].iter().any(|verb| source.field(*own, "name").starts_with(verb));
            is_named_so && source.field(*own, "parameters") == "()" && self.is_open(*own, at)
        };
        let resets = self.members("method_declaration").into_iter().filter(is_reset);
        let reset = resets.min_by_key(|own| !words(source.of(*own)).any(|word| word == self.path[0]))?;
        Some(calling(self.path[0], format!("{}.{}();", self.class, source.field(reset, "name"))))
    }

    fn by_reflection(&self) -> Option<Step> {
        let name = *self.path.last().filter(|_| !self.change.name.contains(['[', '(']))?;
        let (mut holder, mut field) = ("null".to_owned(), String::new());
        for (depth, step) in self.path.iter().enumerate() {
            holder = if depth == 0 { holder } else { format!("{field}.get({holder})") };
            field = format!(
                "accessibleField({}, \"{step}\")",
                if depth == 0 { format!("{}.class", self.class) } else { format!("{holder}.getClass()") }
            );
        }
        let (own, old) = (name.to_lower_camel_case(), format!("saved{}", name.to_upper_camel_case()));
        let mut imports = vec![import("java.lang.reflect.Field")];
        let (member, before, after) = match self.change.shape {
            None => (
                format!("private Object {old};"),
                format!("{old} = {field}.get({holder});"),
                format!("{field}.set({holder}, {old});"),
            ),
            Some(shape) => {
                let (interface, copy, add) = container(shape)?;
                let kind = format!("{interface}<Object{}>", if shape == Shape::Map { ", Object" } else { "" });
                imports.extend([interface, copy].map(|class| import(&format!("java.util.{class}"))));
                (
                    format!("private {kind} {own};\nprivate {kind} {old};"),
                    format!("{own} = ({kind}) {field}.get({holder});\n{old} = new {copy}<>({own});"),
                    format!("{own}.clear();\n{own}.{add}({old});"),
                )
            }
        };
        Some(Step { imports, needs: vec![member, FIELD_HELPER.into()], before: vec![before], ..calling(name, after) })
    }
}

fn of_the_jvm(change: &Change) -> Option<Step> {
    if change.kind == StateKind::Property {
        let name = quoted(&change.name)?;
        let restore = |old: &str| {
            format!(
                "if ({old} == null) {{\n\tSystem.clearProperty({name});\n}} else {{\n\tSystem.setProperty({name}, {old});\n}}"
            )
        };
        return Some(saving(&change.name, "String", &format!("System.getProperty({name})"), restore, &[]));
    }
    if change.name == "the thread's interruption" {
        return Some(calling("interruption", "Thread.interrupted();".into()));
    }
    let &(name, class, read, write) = SETTINGS.iter().find(|(name, ..)| *name == change.name)?;
    Some(saving(name, class.rsplit('.').next()?, read, |old| format!("{write}({old});"), &[class]))
}

/// Maintainers would rather have anything else.
pub(super) fn uses_reflection(step: &Step) -> bool {
    step.needs.iter().any(|member| member == FIELD_HELPER)
}

pub(super) fn ways_to_undo(at: &Located, files: &Files, changes: &[Change]) -> Vec<Vec<Step>> {
    let way = |skipped: usize| {
        let undo = |change| {
            let Some(field) = Field::of(change, files) else { return of_the_jvm(change) };
            let mut step = [field.directly(at), field.by_reset(at), field.by_reflection()]
                .into_iter()
                .skip(skipped)
                .flatten()
                .next()?;
            let is_elsewhere = package_of(&field.source) != package_of(&at.source);
            step.imports.extend(change.owner.split('$').next().filter(|_| is_elsewhere).map(import));
            Some(step)
        };
        let mut steps = Vec::from_iter(changes.iter().filter_map(undo));
        steps.dedup_by(|a, b| a.after == b.after);
        steps
    };
    (0..3).map(way).collect()
}

pub(super) fn apart(at: &Located, shared: &[Resource]) -> Vec<Step> {
    let name = shared.first().and_then(|own| quoted(&own.name)).unwrap_or("\"shared state\"".into());
    let (imports, before) =
        (vec![import("org.junit.jupiter.api.parallel.ResourceLock")], vec![format!("@ResourceLock({name})")]);
    Vec::from_iter(at.source.text.contains("org.junit.jupiter").then(|| Step { imports, before, ..Step::default() }))
}

pub(super) fn render(at: &Located, steps: &[Step], scope: Scope) -> Option<Vec<Splice>> {
    let (source, test, mut imports) = (&at.source, at.test(), distinct(steps, |step| &step.imports));
    let (before, after) = (gathered(steps, |step| &step.before), gathered(steps, |step| &step.after));
    let mut splices = Vec::new();
    if before.first().is_some_and(|line| line.starts_with('@')) {
        splices.push(source.lines_at(source.line_start(test?.start_byte()), source.indent_of(test?), &before));
    } else if scope == Scope::Test {
        splices.push(source.at_start_of(test?, &before)?);
    } else {
        // A test may be inherited.
        let class = test
            .and_then(|test| test.parent())
            .or_else(|| descendants(source.root()).into_iter().find(|own| own.kind() == "class_body"))?;
        let method = children(class).into_iter().find(|own| own.kind() == "method_declaration")?;
        let mut members = distinct(steps, |step| &step.needs);
        members.retain(|member| member != FIELD_HELPER || !source.text.contains("Field accessibleField("));
        members.sort_by_key(|member| member.starts_with('\n'));
        let is_of_junit_3 = !source.text.contains("org.junit.");
        for (lines, verb, mark, hook) in [(before, "save", "Before", "setUp"), (after, "restore", "After", "tearDown")]
        {
            let own = children(class).into_iter().find(|own| is_of_junit_3 && source.field(*own, "name") == hook);
            if lines.is_empty() {
                continue;
            } else if let Some(own) = own.filter(|own| body_of(*own).is_some()) {
                splices.push(source.at_start_of(own, &lines)?);
                continue;
            }
            let name = source.unused(&format!("{verb}{}", subject_of(steps).to_upper_camel_case()));
            let throws = if steps.iter().any(|step| step.subject.is_empty() || uses_reflection(step)) {
                " throws Exception"
            } else {
                ""
            };
            let head = match source.text.contains("org.junit.jupiter") {
                _ if is_of_junit_3 => {
                    format!("@Override\nprotected void {hook}() throws Exception {{\n\tsuper.{hook}();")
                }
                true => format!("@{mark}Each\nvoid {name}(){throws} {{"),
                false => format!("@{mark}\npublic void {name}(){throws} {{"),
            };
            imports.extend(words(&head).next().filter(|_| !is_of_junit_3).map(|mark| {
                import(&format!("org.junit{}.{mark}", if mark.ends_with("Each") { ".jupiter.api" } else { "" }))
            }));
            members.extend(
                [if members.is_empty() { head } else { format!("\n{head}") }]
                    .into_iter()
                    .chain(indented(lines))
                    .chain(["}".into()]),
            );
        }
        members.push(String::new());
        let first = method.prev_sibling().filter(|own| own.kind() == "block_comment").unwrap_or(method);
        splices.push(source.lines_at(source.line_start(first.start_byte()), source.indent_of(method), &members));
    }
    splices.extend(importing(source, imports));
    Some(splices)
}

/// Those that the file lacks, each in its alphabetical place.
fn importing(source: &Source, mut imports: Vec<String>) -> Vec<Splice> {
    let is_there = |own: &String| {
        source.text.contains(own)
            || own.rsplit_once('.').is_some_and(|(package, _)| source.text.contains(&format!("{package}.*;")))
    };
    imports.retain(|own| !is_there(own));
    imports.sort();
    imports.dedup();
    let head = Vec::from_iter(
        children(source.root())
            .into_iter()
            .filter(|own| ["package_declaration", "import_declaration"].contains(&own.kind())),
    );
    let place = |import: &String| {
        let is_alike = |own: &&Node| {
            own.kind() == "import_declaration" && source.of(**own).contains(" static ") == import.contains(" static ")
        };
        let next = head.iter().filter(is_alike).find(|own| source.of(**own) > import.as_str());
        let end = head.iter().rfind(is_alike).or(head.last()).map_or(0, |last| source.next_line(last.end_byte()));
        next.map_or(end, |next| source.line_start(next.start_byte()))
    };
    imports.iter().map(|own| source.lines_at(place(own), "", std::slice::from_ref(own))).collect()
}
