//! An id is pytest's node id, with its path from the project's folder.

use std::path::Path;

use crate::runners::naming::{Changes, Naming, Skip, file_of, is_in_changed_file, without_serial};

pub const NAMING: Naming = Naming {
    is_changed,
    own_id,
    skip: |project, ids| {
        Skip::by(ids.iter().flat_map(|id| node_ids(project, without_serial(id))).map(|id| format!("--deselect={id}")))
    },
    // pytest compares only the starts of ids.
    also_skips: |skipped, other| other.starts_with(without_serial(skipped)),
};

/// A folder with one of these may be pytest's `rootdir`.
const ROOT_FILES: [&str; 8] =
    ["pytest.toml", ".pytest.toml", "pytest.ini", ".pytest.ini", "pyproject.toml", "tox.ini", "setup.cfg", "setup.py"];

/// A `conftest.py` is part of every test below it.
fn is_changed(id: &str, changes: &Changes) -> bool {
    let file = file_of(id);
    let mut folders = [""].into_iter().chain(file.match_indices('/').map(|(at, _)| &file[..=at]));
    is_in_changed_file(id, changes) || folders.any(|folder| changes.files.contains(&*format!("{folder}conftest.py")))
}

/// A report has dots for the folders and between the classes, so only the project's files tell which are which. Its
/// names start at pytest's `rootdir`, which may be above the project or in one of its folders.
fn own_id(project: &Path, name: &str) -> Option<String> {
    let (dotted, parameters) = name.split_at(name.find('[').unwrap_or(name.len()));
    if dotted.contains([':', '/']) || dotted.ends_with(".py") {
        return Some(name.to_owned());
    }
    let parts: Vec<&str> = dotted.split('.').collect();
    let folders = std::fs::read_dir(project).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut roots = project.ancestors().map(Path::to_owned).chain(folders);
    roots.find_map(|root| {
        let file_of = |length: usize| root.join(parts[..length].join("/") + ".py");
        let length = (1..parts.len()).rfind(|&length| file_of(length).is_file())?;
        let file = file_of(length).strip_prefix(project).ok()?.to_str()?.to_owned();
        Some(format!("{file}::{}{parameters}", parts[length..].join("::")))
    })
}

/// pytest's own ids start at its `rootdir`, which depends on its other arguments. So this gives each that it could be.
fn node_ids(project: &Path, id: &str) -> Vec<String> {
    let (file, rest) = id.split_at(id.find("::").unwrap_or(id.len()));
    let path = project.join(file);
    let is_other_root =
        |folder: &&Path| *folder != project && ROOT_FILES.iter().any(|name| folder.join(name).is_file());
    let from = |root: &Path| Some(format!("{}{rest}", path.strip_prefix(root).ok()?.to_str()?));
    [id.to_owned()].into_iter().chain(path.ancestors().skip(1).filter(is_other_root).filter_map(from)).collect()
}
