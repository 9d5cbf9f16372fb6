//! Takes a snapshot of a folder: all that git would not ignore, committed or not.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    ffi::OsStr,
    fs::{self, File, Metadata},
    io::{self, BufRead, BufReader},
    os::unix::{ffi::OsStrExt, fs::PermissionsExt},
    path::{Component, Path, PathBuf},
    process::{Command, Stdio},
};

use flakesift_proto::v1::{Digest, Snapshot, SnapshotEntry, snapshot_entry::Content};
use ignore::{DirEntry, WalkBuilder};
use prost::Message;
use sha2::{Digest as _, Sha256};

use crate::{Error, Limits, Source, at, digest_of, manifest::stays_inside, secret_files::looks_secret};

/// Of no use on another machine.
const LEFT_OUT: [&str; 3] = [".git", ".flakesift", "__pycache__"];

/// Which of a folder's files a snapshot has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// All that git would not ignore, except untracked files that look like secrets.
    WithoutSecrets,
    WithSecrets,
    /// The folder has only what git tracks, to which no ignore rule applies.
    Checkout,
}

pub struct Capture {
    /// Of the snapshot itself.
    pub digest: Digest,
    pub files: u64,
    /// The files that look like secrets, from the project's folder.
    pub left_out: Vec<String>,
    sources: HashMap<String, Source>,
}

impl Capture {
    /// A project over the limits is refused before any file is read.
    pub fn of(project: &Path, limits: Limits, scope: Scope) -> Result<Self, Error> {
        let project = &fs::canonicalize(project).map_err(at(project))?;
        let (mut sources, mut entries, mut files, mut left_out) = (HashMap::new(), Vec::new(), 0, Vec::new());
        let (listed, tracked) = list(project, limits, scope != Scope::Checkout)?;
        for (path, found) in listed {
            let relative = text(path.strip_prefix(project).unwrap_or(&path))?;
            let is_doubtful = scope == Scope::WithoutSecrets && found.is_file() && !tracked.contains(&path);
            if is_doubtful && looks_secret(project, relative.as_ref()) {
                left_out.push(relative);
                continue;
            }
            let content = if found.is_symlink() {
                Some(Content::Link(link_target(project, &path, &relative)?))
            } else if found.is_file() {
                let digest = digest_of_file(&path).map_err(at(&path))?;
                sources.insert(digest.sha256.clone(), Source::File(path));
                files += 1;
                Some(Content::File(digest))
            } else {
                None
            };
            entries.push(SnapshotEntry { path: relative, mode: found.permissions().mode() & 0o777, content });
        }
        if files == 0 {
            return Err(Error::Invalid(format!(
                "{} has no file that git would not ignore. Give the project's folder",
                project.display()
            )));
        }
        let manifest = Snapshot { entries }.encode_to_vec();
        let digest = digest_of(&manifest);
        sources.insert(digest.sha256.clone(), Source::Memory(manifest.into()));
        Ok(Self { digest, files, left_out, sources })
    }

    /// Nothing for a blob that is not of this snapshot.
    pub fn source(&self, digest: &Digest) -> Option<Source> {
        self.sources.get(&digest.sha256).cloned()
    }
}

/// The files, folders and links in `folder` that git would not ignore. What cannot be read is passed over.
///
/// Each comes with whether git tracks it. An `is_generated` folder gives only what git tracks in it.
pub fn source_files<F: Fn(&Path) -> bool + Clone + Send + Sync + 'static>(
    folder: &Path,
    is_left_out: F,
    is_generated: fn(&Path) -> bool,
) -> impl Iterator<Item = (PathBuf, bool)> + use<F> {
    let is_out = is_left_out.clone();
    let (walked, tracked) =
        walk(folder, true, move |entry| is_out(entry.path()) || (!is_file(entry) && is_generated(entry.path())));
    let known: Vec<_> = tracked.iter().filter(|path| !is_left_out(path)).map(|path| (path.clone(), true)).collect();
    known.into_iter().chain(walked.flatten().filter(move |path| !tracked.contains(path)).map(|path| (path, false)))
}

fn is_file(entry: &DirEntry) -> bool {
    entry.file_type().is_none_or(|kind| kind.is_file())
}

/// Also gives those that git tracks, which the walk may lack.
fn walk<F: Fn(&DirEntry) -> bool + Send + Sync + 'static>(
    project: &Path,
    ignores: bool,
    is_left_out: F,
) -> (impl Iterator<Item = Result<PathBuf, ignore::Error>> + use<F>, HashSet<PathBuf>) {
    let is_in_git = ignores && project.ancestors().any(|folder| folder.join(".git").exists());
    let is_wanted = move |entry: &DirEntry| {
        let is_generated =
            || ["pyvenv.cfg", "conda-meta", "store.redb"].iter().any(|mark| entry.path().join(mark).exists());
        !(LEFT_OUT.iter().any(|name| entry.file_name() == *name)
            || (ignores && !is_file(entry) && is_generated())
            || is_left_out(entry))
    };
    let mut walk = WalkBuilder::new(project);
    walk.standard_filters(ignores)
        .hidden(false)
        .ignore(false)
        .parents(is_in_git)
        .require_git(is_in_git)
        .filter_entry(is_wanted);
    // Git passes over a pattern that it cannot use, too.
    let is_inside = |entry: &Result<DirEntry, ignore::Error>| {
        entry.as_ref().map_or_else(ignore::Error::is_io, |entry| entry.depth() > 0)
    };
    let walked = walk.build().filter(is_inside).map(|entry| entry.map(DirEntry::into_path));
    (walked, if is_in_git { tracked(project) } else { HashSet::new() })
}

/// Also gives those that git tracks.
fn list(
    project: &Path,
    limits: Limits,
    ignores: bool,
) -> Result<(BTreeMap<PathBuf, Metadata>, HashSet<PathBuf>), Error> {
    let (mut listed, mut bytes, (walked, tracked)) = (BTreeMap::new(), 0_u64, walk(project, ignores, |_| false));
    for path in walked.chain(tracked.iter().cloned().map(Ok)) {
        let path = path.map_err(|error| Error::Io(project.to_owned(), io::Error::other(error)))?;
        let found = path.symlink_metadata().map_err(at(&path))?;
        // Sockets, pipes and devices have no content.
        if !(found.is_file() || found.is_dir() || found.is_symlink()) || listed.contains_key(&path) {
            continue;
        }
        bytes += if found.is_file() { found.len() } else { 0 };
        listed.insert(path, found);
        if let Err(excess) = limits.check(bytes, listed.len() as u64) {
            let largest = listed.iter().max_by_key(|(_, found)| found.len()).map_or(project, |(path, _)| path);
            return Err(Error::Invalid(format!(
                "{excess}. Add what the tests do not need to .gitignore; the largest file so far is {}",
                largest.display()
            )));
        }
    }
    Ok((listed, tracked))
}

/// No rule leaves out what git tracks. Without git there is no telling.
fn tracked(project: &Path) -> HashSet<PathBuf> {
    let mut git = Command::new("git");
    git.args(["ls-files", "-z", "--cached"]).current_dir(project).stdin(Stdio::null());
    let names = git.output().map(|output| output.stdout).unwrap_or_default();
    let paths = names
        .split(|&byte| byte == 0)
        .filter(|name| !name.is_empty())
        .map(|name| project.join(OsStr::from_bytes(name)));
    // A folder may have become a link since.
    let is_there = |path: &PathBuf| {
        path.symlink_metadata().is_ok()
            && path.parent().is_some_and(|folder| fs::canonicalize(folder).is_ok_and(|real| real == folder))
    };
    paths.filter(is_there).collect()
}

pub fn digest_of_file(path: &Path) -> io::Result<Digest> {
    let (mut file, mut hash, mut size) = (BufReader::with_capacity(1 << 16, File::open(path)?), Sha256::new(), 0);
    while let data @ [_, ..] = file.fill_buf()? {
        let length = data.len();
        hash.update(data);
        file.consume(length);
        size += length as u64;
    }
    Ok(Digest { sha256: hex::encode(hash.finalize()), size })
}

/// A target that is absolute or roundabout, and in the project, is made plain.
fn link_target(project: &Path, link: &Path, relative: &str) -> Result<String, Error> {
    let target = text(&fs::read_link(link).map_err(at(link))?)?;
    if stays_inside(relative, &target) {
        return Ok(target);
    }
    let resolved = fs::canonicalize(link).unwrap_or_else(|_| PathBuf::from(&target));
    let inside = resolved
        .strip_prefix(project)
        .ok()
        .filter(|inside| inside.components().all(|part| part != Component::ParentDir));
    match inside {
        Some(inside) => Ok(format!("./{}{}", "../".repeat(relative.matches('/').count()), text(inside)?)),
        None => Err(Error::Invalid(format!(
            "the link {relative} leads out of the project, to {target}. Submit a folder that holds both, or add the link \
             to .gitignore and make it in --setup"
        ))),
    }
}

fn text(path: &Path) -> Result<String, Error> {
    let invalid = || {
        Error::Invalid(format!("the name {} is not valid UTF-8. Rename it, or add it to .gitignore", path.display()))
    };
    path.to_str().map(str::to_owned).ok_or_else(invalid)
}
