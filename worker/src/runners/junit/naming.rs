//! An id is a module's folder, if it has one, then a class and a method.

use std::path::Path;

use super::BUILD_FILES;
use crate::runners::naming::{Changes, Naming, Skip, file_of};

pub const NAMING: Naming =
    Naming { is_changed, own_id, skip, also_skips: |skipped, other| parts(skipped).1 == parts(other).1 };

/// A module may end in a qualifier in brackets. A parameter's name may hold anything, but only after the class.
pub(super) fn split_module(id: &str) -> (&str, &str) {
    let is_module = |start: &str| !start.contains(['#', '(']) && (!start.contains('[') || start.ends_with(']'));
    id.split_once("::").filter(|(start, _)| is_module(start)).unwrap_or(("", id))
}

/// The module's folder, and the class and method without any parameters.
pub(super) fn parts(id: &str) -> (&str, (&str, &str)) {
    let (module, own) = split_module(id);
    let (module, own) = (file_of(module), own.split(['[', '(']).next().unwrap_or(own));
    let (class, method) = own.split_once('#').unwrap_or((own, "*"));
    // A suite's class comes before that of its member.
    (module, (class.rsplit('/').next().unwrap_or(class), method))
}

/// A report has a dot before the method.
fn own_id(_: &Path, id: &str) -> Option<String> {
    let bare = id.split(['[', '(']).next().filter(|bare| !bare.contains('#') && !id.contains("::"));
    let is_method = |(_, method): &(&str, &str)| !method.starts_with(char::is_uppercase);
    Some(
        bare.and_then(|bare| bare.rsplit_once('.'))
            .filter(is_method)
            .map_or(id.to_owned(), |(class, method)| format!("{class}#{method}")),
    )
}

/// Kotlin needs no folders for a package, so only the names of the file and the class are compared.
fn is_changed(id: &str, changes: &Changes) -> bool {
    let (module, (class, _)) = parts(id);
    let outer = class.split('$').next().and_then(|outer| outer.rsplit('.').next());
    let declares = |file: &Path| file.starts_with(module) && file.file_stem().and_then(|stem| stem.to_str()) == outer;
    changes.files.iter().map(Path::new).any(declares)
}

fn skip(project: &Path, ids: &[&str]) -> Skip {
    let tests = ids.iter().map(|id| parts(id).1);
    if project.join(BUILD_FILES[0]).is_file() {
        let excluded: Vec<String> = tests.map(|(class, method)| format!("!{class}#{method}")).collect();
        return Skip::by([format!("-Dtest={}", excluded.join(",")), "-Dsurefire.failIfNoSpecifiedTests=false".into()]);
    }
    Skip { file: Some(("quarantine.gradle", gradle_exclusions("true", tests))), ..Skip::by(["--init-script"]) }
}

/// Gradle's command line can only include tests. This is a script that leaves out these classes' methods, in
/// the tasks for which `condition` holds.
pub(super) fn gradle_exclusions<'a>(condition: &str, tests: impl Iterator<Item = (&'a str, &'a str)>) -> String {
    let exclusion = |(class, method)| {
        let pattern = format!("{class}.{method}").replace('\\', "\\\\").replace('\'', "\\'").replace('\n', "\\n");
        format!("    filter.excludeTestsMatching('{pattern}')\n")
    };
    format!(
        "allprojects {{\n  tasks.withType(Test).configureEach {{\n    if (!({condition})) return\n    filter.failOnNoMatchingTests = false\n{}  }}\n}}\n",
        tests.map(exclusion).collect::<String>()
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_test_is_in_the_file_of_its_outer_class_in_its_module() {
        let changes = Changes { project: Path::new(""), files: ["shop/src/test/java/acme/CartTest.java"].into() };
        let is_changed = |id| is_changed(id, &changes);
        assert!(
            ["shop[it]::acme.CartTest#total", "shop::acme.CartTest$Empty#named[a::b.c]"].into_iter().all(is_changed)
        );
        assert!(!["bank::acme.CartTest#total", "shop::acme.OldCartTest#total"].into_iter().any(is_changed));
    }
}
