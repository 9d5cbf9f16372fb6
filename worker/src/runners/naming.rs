//! What can be told from a runner's ids without running anything: which file has a test, and how to leave it out.

use std::{collections::BTreeSet, path::Path};

/// The files of a project that were added or edited, by their paths from its folder.
pub struct Changes<'a> {
    pub(crate) project: &'a Path,
    pub(crate) files: BTreeSet<&'a str>,
}

/// A runner's rules for its ids, as functions that need no toolchain.
#[derive(Clone, Copy)]
pub struct Naming {
    /// Yes, where there is no telling.
    pub(crate) is_changed: fn(&str, &Changes) -> bool,
    /// Takes the project's folder, and an id or what a report calls the test. It gives an id that is good for `skip`.
    pub own_id: fn(&Path, &str) -> Option<String>,
    /// Takes the project's folder, and at least one id.
    pub skip: fn(&Path, &[&str]) -> Skip,
    /// Whether leaving out the first test leaves out the second too.
    pub also_skips: fn(&str, &str) -> bool,
}

/// What makes a framework's own command leave some tests out.
#[derive(Default)]
pub struct Skip {
    pub arguments: Vec<String>,
    /// The name and text of a file, whose path must follow the arguments.
    pub file: Option<(&'static str, String)>,
    /// Ids that no argument leaves out.
    pub impossible: Vec<String>,
}

impl Skip {
    pub(super) fn by(arguments: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { arguments: arguments.into_iter().map(Into::into).collect(), ..Self::default() }
    }
}

/// What comes before the first `::`, without a qualifier such as `[lib]`.
pub(super) fn file_of(id: &str) -> &str {
    let file = id.split("::").next().unwrap_or(id);
    file.strip_suffix(']').and_then(|named| Some(named.rsplit_once('[')?.0)).unwrap_or(file)
}

pub(super) fn is_in_changed_file(id: &str, changes: &Changes) -> bool {
    let file = file_of(id);
    changes.files.contains(file.strip_prefix("./").unwrap_or(file))
}

/// Without the ` #2` that tells namesakes apart.
pub(super) fn without_serial(id: &str) -> &str {
    id.rsplit_once(" #").filter(|(_, serial)| serial.parse::<u32>().is_ok()).map_or(id, |(own, _)| own)
}
