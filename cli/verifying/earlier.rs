//! The code at which a flake was found. git has what was committed, and a file in the store the rest.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io::{Read, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use zip::{ZipArchive, ZipWriter, write::SimpleFileOptions};

use super::files::{Differences, is_source, source_files};
use crate::git::Repository;

const FORMAT: &str = "flakesift sources 1";
const ENDING: &str = "-sources.zip";
const MOST_BYTES: u64 = 64 << 20;
const MOST_JOBS: usize = 10;

pub fn file_of(source_folder: &Path, job: &str) -> PathBuf {
    source_folder.join(format!("{job}{ENDING}"))
}

/// Keeps the source files that git could not give back, for the latest jobs.
pub fn keep(project: &Path, source_folder: &Path, job: &str) -> Result<()> {
    let files: Vec<String> = match Repository::of(project).ok().filter(Repository::tracks_project) {
        Some(repository) => {
            repository.files_changed_since("HEAD")?.into_iter().filter(|file| is_source(file)).collect()
        }
        None => source_files(project).collect(),
    };
    let sizes = files.iter().filter_map(|file| Some(project.join(file).metadata().ok()?.len()));
    if files.is_empty() || sizes.sum::<u64>() > MOST_BYTES {
        return Ok(());
    }
    fs::create_dir_all(source_folder)?;
    let mut zip = ZipWriter::new(tempfile::NamedTempFile::new_in(source_folder)?);
    zip.set_comment(FORMAT)?;
    for (file, bytes) in files.iter().filter_map(|file| Some((file, fs::read(project.join(file)).ok()?))) {
        zip.start_file(file, SimpleFileOptions::default().compression_level(Some(1)))?;
        zip.write_all(&bytes)?;
    }
    zip.finish()?.persist(file_of(source_folder, job))?;
    let job_of = |name: std::ffi::OsString| name.to_str()?.strip_suffix(ENDING)?.parse::<u64>().ok();
    let jobs = BTreeSet::from_iter(fs::read_dir(source_folder)?.flatten().filter_map(|file| job_of(file.file_name())));
    Ok(jobs
        .iter()
        .rev()
        .skip(MOST_JOBS)
        .try_for_each(|job| fs::remove_file(file_of(source_folder, &job.to_string())))?)
}

fn read(path: &Path) -> Result<BTreeMap<String, Vec<u8>>> {
    let (mut zip, mut files, mut room) = (ZipArchive::new(File::open(path)?)?, BTreeMap::new(), MOST_BYTES);
    ensure!(zip.comment() == FORMAT.as_bytes(), "it is of a later format. Upgrade flakesift");
    for number in 0..zip.len() {
        let (mut file, mut bytes) = (zip.by_index(number)?, Vec::new());
        room -= (&mut file).take(room).read_to_end(&mut bytes)? as u64;
        files.insert(String::from_utf8_lossy(file.name_raw()).into_owned(), bytes);
    }
    Ok(files)
}

/// Nothing if neither git nor the `kept` file has it.
pub fn version(project: &Path, commit: &str, kept: Option<&Path>) -> Result<Option<Differences>> {
    let kept = kept.filter(|path| path.exists());
    let kept = kept.map(|path| read(path).with_context(|| format!("cannot use {}", path.display()))).transpose()?;
    let repository = Repository::of(project).ok().filter(|repository| repository.resolve(commit).is_ok());
    let mut version: Differences = match (repository, &kept) {
        (Some(repository), _) => {
            // Untracked reports and data were probably there before.
            let untracked = BTreeSet::from_iter(repository.untracked_files()?);
            let files = repository.files_changed_since(commit)?.into_iter();
            let files = files.filter(|file| is_source(file) || !untracked.contains(file));
            let files = files.filter(|file| !project.join(file).is_symlink() && !project.join(file).is_dir());
            files.map(|file| (file.clone(), repository.file_at(commit, &file))).collect()
        }
        (None, Some(_)) if commit.is_empty() => source_files(project).map(|file| (file, None)).collect(),
        (None, _) => return Ok(None),
    };
    version.extend(kept.into_iter().flatten().map(|(file, bytes)| (file, Some(bytes))));
    version.retain(|file, content| *content != fs::read(project.join(file)).ok());
    Ok(Some(version))
}
