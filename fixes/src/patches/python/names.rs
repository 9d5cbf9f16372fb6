//! What a Python file has imported, and how it can reach an object by that.

use std::collections::HashSet;

use crate::source::{Source, ancestors, descendants, words};

/// One name that an import binds.
pub(super) struct Binding {
    /// With dots for `import a.b`.
    pub name: String,
    /// What it stands for, with all its packages.
    target: String,
    /// One that binds only this name.
    pub statement: String,
}

/// Those outside any function.
pub(super) fn bindings(source: &Source) -> Vec<Binding> {
    let mut all = Vec::new();
    let imports = descendants(source.root())
        .into_iter()
        .filter(|node| ["import_statement", "import_from_statement"].contains(&node.kind()));
    for import in imports.filter(|node| ancestors(*node).all(|own| !own.kind().ends_with("_definition"))) {
        let from = source.field(import, "module_name");
        for one in import.children_by_field_name("name", &mut import.walk()) {
            let (text, alias) = (source.of(one), source.field(one, "alias"));
            let (own, name) = if alias.is_empty() { (text, text) } else { (source.field(one, "name"), alias) };
            let (target, statement) = match from {
                "" => (own.to_owned(), format!("import {text}")),
                _ => (format!("{from}.{own}"), format!("from {from} import {text}")),
            };
            all.push(Binding { name: name.into(), target, statement });
        }
    }
    all
}

/// The statements by which a file has the names that are `used`.
pub fn imports_for(source: &Source, used: &HashSet<&str>) -> Vec<String> {
    let is_used = |own: &Binding| words(&own.name).next().is_some_and(|first| used.contains(first));
    bindings(source).into_iter().filter(is_used).map(|own| own.statement).collect()
}

/// An object as a file can write it.
pub(super) struct Path {
    /// Empty if `last` is a name of the file's own.
    pub holder: String,
    pub last: String,
    pub imports: Vec<String>,
    pub needs: Vec<String>,
}

impl Path {
    /// Nothing for a name that is no expression. Any alias will do for an object that is changed `in_place`.
    pub fn of(name: &str, owner: &str, source: &Source, in_place: bool) -> Option<Self> {
        let (mut imports, mut needs) = (Vec::new(), Vec::new());
        let whole = match name.strip_prefix("the fixture ") {
            _ if name.contains(['…', '<']) => return None,
            Some(path) => {
                needs.push(words(path).next()?.to_owned());
                Some(path.to_owned()).filter(|path| in_place || path.contains('.'))?
            }
            None => {
                let (rest, bound) = (name.strip_prefix(owner)?.strip_prefix('.')?, bindings(source));
                let first = words(rest).next()?;
                // Its packages may begin below the project's folder, or above that.
                let (file, module) =
                    (format!(".{}", source.path.trim_end_matches(".py").replace('/', ".")), format!(".{owner}"));
                let is_own = file.ends_with(&module) || module.ends_with(&file);
                let is_at_hand = (in_place || rest != first)
                    && bound.iter().any(|own| own.name == first && own.target.ends_with(&format!(".{first}")));
                let is_package = |own: &&Binding| format!("{owner}.").starts_with(&format!("{}.", own.target));
                match bound.iter().filter(is_package).max_by_key(|own| own.target.len()) {
                    _ if is_own || is_at_hand => rest.to_owned(),
                    Some(own) if own.target == owner => format!("{}.{rest}", own.name),
                    _ => {
                        imports.push(format!("import {owner}"));
                        name.to_owned()
                    }
                }
            }
        };
        let is_name = |(_, last): &(&str, &str)| words(last).eq([*last]);
        let (holder, last) = whole.rsplit_once('.').filter(is_name).unwrap_or(("", &whole));
        Some(Self { holder: holder.into(), last: last.into(), imports, needs })
    }
}
