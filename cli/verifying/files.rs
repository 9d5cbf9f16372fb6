//! A project's own files, other versions of them, and a scratch copy that has one such version.

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::symlink,
    path::{Component, Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use flakesift_core::report::Edit;
use flakesift_fixes::review::{EditedFile, SETTINGS};
use tempfile::TempDir;
use walkdir::{DirEntry, WalkDir};

use crate::git::{Repository, SOURCE_ENDINGS};

const MOST_COPIED_BYTES: u64 = 4 << 30;
const PACKAGES: &str = "node_modules";

/// The files in which a version differs from the work tree, from the project's folder. It lacks those without content.
pub type Differences = BTreeMap<String, Option<Vec<u8>>>;

pub fn is_source(file: &str) -> bool {
    let name = file.rsplit('/').next().unwrap_or(file);
    SETTINGS.contains(&name) || name.rsplit_once('.').is_some_and(|(_, ending)| SOURCE_ENDINGS.contains(&ending))
}

/// Stores, caches, virtualenvs and what a build makes.
fn is_made_by_a_tool(entry: &DirEntry) -> bool {
    let (path, name) = (entry.path(), entry.file_name());
    let is_built = |folder, by: &[&str]| name == folder && by.iter().any(|file| path.with_file_name(file).exists());
    entry.depth() > 0
        && ([".git", ".flakesift", ".gradle", ".tox", "__pycache__"].iter().any(|own| name == *own)
            || is_built("target", &["pom.xml", "Cargo.toml"])
            || is_built("build", &["build.gradle", "build.gradle.kts"])
            || entry.file_type().is_dir()
                && ["pyvenv.cfg", "conda-meta", "CACHEDIR.TAG"].iter().any(|sign| path.join(sign).exists()))
}

/// Folders come before what is in them, and installed packages as their folder alone.
fn entries(project: &Path) -> impl Iterator<Item = (PathBuf, DirEntry)> {
    let is_wanted = |entry: &DirEntry| {
        let is_package = entry.depth() > 1 && entry.path().parent().is_some_and(|folder| folder.ends_with(PACKAGES));
        !is_package && !is_made_by_a_tool(entry)
    };
    let all = WalkDir::new(project).sort_by_file_name().into_iter().filter_entry(is_wanted).flatten();
    all.filter_map(move |entry| Some((entry.path().strip_prefix(project).ok()?.to_owned(), entry)))
}

pub fn source_files(project: &Path) -> impl Iterator<Item = String> {
    let files = entries(project).filter(|(_, entry)| entry.file_type().is_file());
    files.filter_map(|(path, _)| path.into_os_string().into_string().ok()).filter(|file| is_source(file))
}

/// Each file that either version has changed.
pub fn edited_between(project: &Path, before: &Differences, after: &Differences) -> Vec<EditedFile> {
    let text = |version: &Differences, file: &String| {
        let bytes = version.get(file).cloned().unwrap_or_else(|| fs::read(project.join(file)).ok());
        String::from_utf8_lossy(&bytes.unwrap_or_default()).into_owned()
    };
    let files = before.keys().chain(after.keys().filter(|file| !before.contains_key(*file)));
    files.map(|file| EditedFile { path: file.clone(), before: text(before, file), after: text(after, file) }).collect()
}

/// The name may come from a worker or a store, which must not choose where this command writes.
fn path_inside(folder: &Path, file: &str) -> Result<PathBuf> {
    let path = folder.join(file);
    let is_plain = Path::new(file).components().all(|part| matches!(part, Component::Normal(name) if name != ".git"));
    let nearest = path.ancestors().find(|own| own.symlink_metadata().is_ok()).map(Path::canonicalize);
    ensure!(
        is_plain && nearest.is_some_and(|real| real.is_ok_and(|real| real.starts_with(folder))),
        "{file:?} is not in the project's folder, or a link leads out of that. Make the change by hand"
    );
    Ok(path)
}

/// Each file, and what its text would be. One that is missing is taken to be empty.
pub fn edited_by(project: &Path, edits: &[Edit]) -> Result<Vec<(PathBuf, String)>> {
    let edit = |Edit { file, diff }: &Edit| {
        let path = path_inside(project, file)?;
        let old = if path.exists() { fs::read_to_string(&path)? } else { String::new() };
        let text = diffy::apply(&old, &diffy::Patch::from_str(diff)?);
        Ok((path, text.with_context(|| format!("{file} has changed since the change was verified. Run this again"))?))
    };
    edits.iter().map(edit).collect()
}

/// It changes no file unless every edit fits.
pub fn apply_edits(project: &Path, edits: &[Edit]) -> Result<()> {
    for (path, text) in edited_by(project, edits)? {
        fs::write(&path, text).with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}

/// It is removed when it is dropped.
pub struct ScratchCopy {
    _holder: TempDir,
    pub folder: PathBuf,
    project: PathBuf,
    present: Differences,
}

impl ScratchCopy {
    pub fn of(project: &Path) -> Result<Self> {
        let holder = TempDir::with_prefix("flakesift-copy-")?;
        let top = Repository::of(project).map_or(project.to_owned(), |repository| repository.top);
        let (mut original, mut folder) = (top.clone(), holder.path().canonicalize()?);
        folder.push(top.file_name().unwrap_or("project".as_ref()));
        // A project may refer to the files around it in its repository.
        for step in project.strip_prefix(&top).unwrap_or("".as_ref()) {
            fs::create_dir(&folder)?;
            for beside in
                fs::read_dir(&original)?.flatten().filter(|own| own.file_name() != step && own.file_name() != ".git")
            {
                symlink(beside.path(), folder.join(beside.file_name()))?;
            }
            original.push(step);
            folder.push(step);
        }
        let mut bytes = 0;
        for (inside, entry) in entries(project).filter(|(_, entry)| !entry.path().starts_with(holder.path())) {
            let (from, to) = (entry.path(), folder.join(inside));
            let copied = match entry.file_type() {
                _ if entry.file_name() == PACKAGES => symlink(from, to),
                kind if kind.is_dir() => fs::create_dir_all(to),
                kind if kind.is_symlink() => fs::read_link(from).and_then(|target| {
                    let inside = from.canonicalize().ok().filter(|real| real.starts_with(project));
                    let copied = inside.and_then(|real| Some(folder.join(real.strip_prefix(project).ok()?)));
                    symlink(copied.unwrap_or_else(|| from.with_file_name(target)), to)
                }),
                kind if kind.is_file() => fs::copy(from, to).map(|length| bytes += length),
                _ => Ok(()),
            };
            copied.with_context(|| format!("cannot copy {}", from.display()))?;
            ensure!(
                bytes <= MOST_COPIED_BYTES,
                "the project has over 4 GiB to copy. Move its large files out of its folder"
            );
        }
        Ok(Self { _holder: holder, folder, project: project.to_owned(), present: Differences::new() })
    }

    /// What a build has left stays, so the next one has less to do.
    pub fn switch_to(&mut self, version: &Differences) -> Result<()> {
        let mut wanted = Differences::from_iter(
            self.present.keys().map(|file| (file.clone(), fs::read(self.project.join(file)).ok())),
        );
        wanted.extend(version.clone());
        for (file, content) in wanted.into_iter().filter(|(file, content)| self.present.get(file) != Some(content)) {
            let path = path_inside(&self.folder, &file)?;
            match content {
                Some(bytes) => fs::create_dir_all(path.with_file_name("")).and_then(|()| fs::write(&path, bytes))?,
                None => drop(fs::remove_file(path)),
            }
        }
        self.present.clone_from(version);
        Ok(())
    }
}
