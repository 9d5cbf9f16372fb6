//! Chooses the files of a project that are frozen, and those that make up its version.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use flakesift_snapshot::source_files;
use walkdir::{DirEntry, WalkDir};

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
    /// A change to one of these does too, but not its coming or going: what git ignores, and untracked files at the top.
    pub disposable: BTreeSet<PathBuf>,
    /// Code in ignored folders, which follows from the others.
    pub built: Vec<PathBuf>,
    /// The outermost files and folders that git ignores, without installed packages and caches.
    pub ignored: Vec<PathBuf>,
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
        let (packages, ignored): (Vec<_>, Vec<_>) = ignored.partition(|path| has_packages(path));
        // Behind a link to the original, a workspace's package would be the original too, and so be loaded twice.
        for link in packages.iter().flat_map(|folder| links_into(project, folder)) {
            add_folders_above(&link, project, &mut layout);
        }
        let mut built = Vec::new();
        for path in ignored.iter().filter(|path| !toolchain.contains(path)) {
            if path.is_file() && is_code_or_settings(path) {
                layout.add_file(path, &mut code);
                own.insert(path.clone());
                continue;
            }
            let build = build_in(path, &left_out);
            // Every build rewrites the other files in its folder.
            if build.is_empty() && !toolchain.iter().any(|folder| folder.starts_with(path)) {
                let is_data =
                    |file: &PathBuf| file.is_file() && !is_incidental(file.strip_prefix(project).unwrap_or(file));
                disposable.extend(entries_in(path, &left_out).take(MOST_IGNORED).filter(is_data));
            }
            built.extend(build);
        }
        for file in &built {
            add_folders_above(file, project, &mut layout);
            layout.add_file(file, if is_code(file) { &mut code } else { &mut data });
        }
        built.retain(|file| is_code(file) || layout.node(file) == Some(&Node::File));
        let (foreign, ignored): (_, Vec<_>) =
            ignored.into_iter().partition(|path| is_foreign(path) || toolchain.contains(path));
        layout.add_small(foreign, 2, &mut { CopyBudget::SMALL });
        // A link in the place of a folder cannot be removed or walked like one.
        layout.add_trees(ignored.clone(), MOST_IGNORED, &mut { IGNORED });

        disposable.extend(built.iter().filter(|file| is_code(file)).cloned());
        let links = listed.iter().filter(|(_, found)| found.is_symlink());
        let outside =
            links.filter_map(|(link, _)| fs::canonicalize(link).ok()).filter(|target| !target.starts_with(project));
        Self { layout, own, disposable, built, ignored, folders, outside: outside.collect() }
    }
}

fn add_folders_above(path: &Path, project: &Path, layout: &mut Layout) {
    let above: Vec<_> = path.ancestors().skip(1).take_while(|folder| *folder != project).collect();
    above.into_iter().rev().for_each(|folder| layout.add_folder(folder, usize::MAX));
}

/// The packages in a `node_modules` that are only links to folders of the project.
fn links_into(project: &Path, packages: &Path) -> Vec<PathBuf> {
    let is_searched = |entry: &DirEntry| match entry.depth() {
        0 => entry.file_name() == "node_modules",
        _ => entry.path_is_symlink() || entry.file_name().as_encoded_bytes().starts_with(b"@"),
    };
    let is_own =
        |target: PathBuf| target.strip_prefix(project).is_ok_and(|own| own.iter().all(|part| part != "node_modules"));
    let entries =
        WalkDir::new(packages).follow_root_links(false).max_depth(2).into_iter().filter_entry(is_searched).flatten();
    entries.map(DirEntry::into_path).filter(|link| fs::canonicalize(link).is_ok_and(is_own)).collect()
}

/// The files and folders of an ignored tree, without installed packages and caches.
pub fn entries_in<'a>(top: &Path, left_out: &'a [PathBuf]) -> impl Iterator<Item = PathBuf> + use<'a> {
    let is_searched = |entry: &DirEntry| {
        !(left_out.iter().any(|out| out == entry.path()) || (entry.file_type().is_dir() && is_foreign(entry.path())))
    };
    WalkDir::new(top).same_file_system(true).into_iter().filter_entry(is_searched).flatten().map(DirEntry::into_path)
}

/// The code in an ignored folder, and the small files among it, such as the resources on a class path.
fn build_in(folder: &Path, left_out: &[PathBuf]) -> Vec<PathBuf> {
    let entries: Vec<_> = entries_in(folder, left_out).take(LARGEST_BUILD + 1).collect();
    if entries.len() > LARGEST_BUILD {
        return Vec::new();
    }
    let has_classes = entries.iter().any(|path| path.extension().is_some_and(|ending| ending == "class"));
    let is_built = |path: &PathBuf| {
        let size = path.symlink_metadata().ok().filter(fs::Metadata::is_file).map(|found| found.len());
        size.is_some_and(|size| is_code(path) || (has_classes && size <= CopyBudget::SMALL.largest_file))
    };
    entries.into_iter().filter(is_built).collect()
}
