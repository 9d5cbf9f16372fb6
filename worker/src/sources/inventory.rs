//! Chooses the files of a project that are frozen, and those that make up its version.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use flakesift_snapshot::source_files;
use walkdir::WalkDir;

use super::kinds::{has_packages, is_code, is_code_or_settings, is_foreign, is_incidental};
use crate::layout::{CopyBudget, Layout, Node};

const MOST_ENTRIES: usize = 500_000;
const CODE: CopyBudget = CopyBudget { entries: MOST_ENTRIES, bytes: 1 << 30, largest_file: 256 << 20 };
const DATA: CopyBudget = CopyBudget { entries: MOST_ENTRIES, bytes: 64 << 20, largest_file: 64 << 20 };
const IGNORED: CopyBudget = CopyBudget { entries: 5000, bytes: 8 << 20, largest_file: 1 << 20 };
/// The most entries of ignored folders that a copy has, if only as links.
const MOST_IGNORED: usize = 30_000;
/// An ignored folder with more entries is not searched for what a build has made.
const LARGEST_BUILD: usize = 20_000;
/// Of a folder outside the project. Each is looked at after every run.
const MOST_OUTSIDE: usize = 5000;

pub struct Inventory {
    /// Its files are those to freeze.
    pub layout: Layout,
    /// A change to one of these makes another version.
    pub own: BTreeSet<PathBuf>,
    /// A change to one of these does too, but not its coming or going: built code, and untracked files at the top.
    pub disposable: BTreeSet<PathBuf>,
    /// Code in ignored folders, which follows from the others.
    pub built: Vec<PathBuf>,
    /// The folders that git does not ignore.
    pub folders: Vec<PathBuf>,
    /// Where the project's links lead, if that is out of it.
    pub outside: Vec<PathBuf>,
}

/// What git would not ignore, without what is in `left_out` and without installed packages. Each comes with
/// whether git tracks it.
pub fn listed(folder: &Path, left_out: &[PathBuf]) -> impl Iterator<Item = (PathBuf, bool)> + use<> {
    let left_out: Vec<_> = left_out.iter().filter(|out| !folder.starts_with(out)).cloned().collect();
    let is_left_out = move |path: &Path| left_out.iter().any(|out| path.starts_with(out));
    source_files(folder, is_left_out, is_foreign).take(MOST_ENTRIES)
}

/// The code in a folder outside the project.
pub fn code_in(folder: &Path, left_out: &[PathBuf]) -> Vec<PathBuf> {
    listed(folder, left_out)
        .map(|(path, _)| path)
        .take(10 * MOST_OUTSIDE)
        .filter(|path| is_code(path))
        .take(MOST_OUTSIDE)
        .collect()
}

impl Inventory {
    /// `layout` says what is never copied. The `toolchain` is not searched for code.
    pub fn of(project: &Path, mut layout: Layout, toolchain: &[PathBuf]) -> Self {
        let left_out = [&layout.linked, toolchain].concat();
        let tracked: BTreeMap<_, _> = listed(project, &left_out).collect();
        let found = |path: &PathBuf| Some((path.clone(), path.symlink_metadata().ok()?));
        let listed: BTreeMap<_, _> = tracked.keys().filter_map(found).collect();
        let inner = listed.iter().filter(|(_, found)| found.is_dir()).map(|(path, _)| path.clone());
        let folders: Vec<_> = [project.to_owned()].into_iter().chain(inner).collect();
        folders.iter().for_each(|folder| layout.add_folder(folder, usize::MAX));

        let (mut code, mut data, mut own, mut disposable) = (CODE, DATA, BTreeSet::new(), BTreeSet::new());
        let mut files: Vec<_> = listed.iter().filter(|(_, found)| found.is_file()).collect();
        files.sort_by_key(|(_, found)| found.len());
        for (path, found) in files {
            let is_needed = is_code_or_settings(path);
            layout.add_file(path, if is_needed { &mut code } else { &mut data });
            let inside = path.strip_prefix(project).unwrap_or(path);
            // The shell makes the file that a command's output goes to before the command starts.
            if is_needed || tracked[path] || (found.len() > 0 && !is_incidental(inside)) {
                own.insert(path.clone());
                disposable.extend((!is_needed && !tracked[path] && inside.iter().count() == 1).then(|| path.clone()));
            }
        }

        let ignored = folders.iter().flat_map(|folder| layout.originals_in(folder));
        let ignored = ignored.filter(|path| !listed.contains_key(path) && !layout.is_linked(path));
        let (ignored, mut built): (Vec<_>, _) = (ignored.filter(|path| !has_packages(path)).collect(), Vec::new());
        for path in ignored.iter().filter(|path| !toolchain.contains(path)) {
            if path.is_dir() {
                built.extend(build_in(path, &left_out));
            } else if is_code_or_settings(path) {
                layout.add_file(path, &mut code);
                own.insert(path.clone());
            }
        }
        for file in &built {
            file.ancestors()
                .skip(1)
                .take_while(|folder| *folder != project)
                .collect::<Vec<_>>()
                .into_iter()
                .rev()
                .for_each(|folder| layout.add_folder(folder, usize::MAX));
            layout.add_file(file, if is_code(file) { &mut code } else { &mut data });
        }
        built.retain(|file| is_code(file) || layout.node(file) == Some(&Node::File));
        let (foreign, ignored) = ignored.into_iter().partition(|path| is_foreign(path) || toolchain.contains(path));
        layout.add_small(foreign, 2, &mut { CopyBudget::SMALL });
        // A link in the place of a folder cannot be removed or walked like one.
        layout.add_trees(ignored, MOST_IGNORED, &mut { IGNORED });

        disposable.extend(built.iter().filter(|file| is_code(file)).cloned());
        let links = listed.iter().filter(|(_, found)| found.is_symlink());
        let outside =
            links.filter_map(|(link, _)| fs::canonicalize(link).ok()).filter(|target| !target.starts_with(project));
        Self { layout, own, disposable, built, folders, outside: outside.collect() }
    }
}

/// The code in an ignored folder, and the small files among it, such as the resources on a class path.
fn build_in(folder: &Path, left_out: &[PathBuf]) -> Vec<PathBuf> {
    let is_searched = |entry: &walkdir::DirEntry| {
        !(left_out.iter().any(|out| out == entry.path()) || (entry.file_type().is_dir() && is_foreign(entry.path())))
    };
    let entries = WalkDir::new(folder).same_file_system(true).into_iter().filter_entry(is_searched).flatten();
    let mut entries: Vec<_> = entries.take(LARGEST_BUILD + 1).collect();
    let has_classes = entries.iter().any(|entry| entry.path().extension().is_some_and(|ending| ending == "class"));
    let is_resource = |entry: &walkdir::DirEntry| {
        has_classes && entry.metadata().is_ok_and(|found| found.len() <= CopyBudget::SMALL.largest_file)
    };
    if entries.len() > LARGEST_BUILD {
        entries.clear();
    }
    let files = entries
        .into_iter()
        .filter(|entry| entry.file_type().is_file() && (is_code(entry.path()) || is_resource(entry)));
    files.map(walkdir::DirEntry::into_path).collect()
}
