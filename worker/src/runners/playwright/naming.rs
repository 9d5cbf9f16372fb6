//! An id is a file with its project in brackets, and then the titles of the blocks and of the test.

use std::{collections::BTreeSet, path::Path};

use crate::runners::{
    naming::{Naming, Skip, file_of, is_in_changed_file},
    node::{escaped, title_pattern},
};

pub const NAMING: Naming = Naming {
    is_changed: is_in_changed_file,
    own_id: |_, id| Some(id.replace(" › ", "::")),
    skip,
    // Playwright ignores the case of a pattern.
    also_skips: |skipped, other| whole_title(skipped).to_lowercase() == whole_title(other).to_lowercase(),
};

/// Playwright puts a block's or a test's tags after its title.
const TAGS: &str = r"( @\S+)*";

fn project_of(id: &str) -> Option<&str> {
    id[file_of(id).len()..].split("::").next()?.strip_prefix('[')?.strip_suffix(']')
}

/// Playwright matches the project, the file from its folder of tests, and the titles, with spaces between them.
fn whole_title(id: &str) -> String {
    let (project, file) =
        (escaped(project_of(id).unwrap_or_default()), escaped(file_of(id).rsplit('/').next().unwrap_or_default()));
    let titles = title_pattern(id, &format!("{TAGS}( |::)")).unwrap_or_default();
    format!("^ *{project} (.*/)?{file}{TAGS} {titles}{TAGS}$")
}

fn skip(_: &Path, ids: &[&str]) -> Skip {
    Skip::by(["--grep-invert".into(), ids.iter().map(|id| whole_title(id)).collect::<Vec<_>>().join("|")])
}

/// Playwright takes it for a regular expression. A dot that matches more does no harm, and is easier to read.
pub fn file_filter(file: &str) -> String {
    escaped(file.trim_start_matches("../")).replace(r"\.", ".")
}

/// The arguments that run these tests, and as a rule no others.
pub fn only(ids: &[&str]) -> Option<Vec<String>> {
    let files: BTreeSet<&str> = ids.iter().map(|id| file_of(id)).collect();
    let projects: BTreeSet<&str> = ids.iter().filter_map(|id| project_of(id)).collect();
    let titles = ids.iter().map(|id| title_pattern(id, " ")).collect::<Option<Vec<_>>>()?.join("|");
    let filters = files.into_iter().map(file_filter).chain(["-g".into(), format!(" ({titles})( @|$)")]);
    Some(filters.chain(projects.into_iter().map(|project| format!("--project={project}"))).collect())
}
