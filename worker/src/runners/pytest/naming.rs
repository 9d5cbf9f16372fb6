//! An id is pytest's node id.

use crate::runners::naming::{Changes, Naming, Skip, file_of, is_in_changed_file, without_serial};

pub const NAMING: Naming = Naming {
    is_changed,
    skip: |_, ids| Skip::by(ids.iter().map(|id| format!("--deselect={}", without_serial(id)))),
    // pytest compares only the starts of ids.
    also_skips: |skipped, other| other.starts_with(without_serial(skipped)),
};

/// A `conftest.py` is part of every test below it.
fn is_changed(id: &str, changes: &Changes) -> bool {
    let file = file_of(id);
    let mut folders = [""].into_iter().chain(file.match_indices('/').map(|(at, _)| &file[..=at]));
    is_in_changed_file(id, changes) || folders.any(|folder| changes.files.contains(&*format!("{folder}conftest.py")))
}
