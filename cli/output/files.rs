//! The files that a command is asked to write.

use std::{
    fs::File,
    io::{self, BufWriter, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;

use super::{unless_reader_left, write_json};

pub fn is_standard_output(path: &Path) -> bool {
    path == Path::new("-")
}

/// Takes what each file is for, and its path. It fails now, rather than after an hour of runs.
pub fn check<'a>(files: impl IntoIterator<Item = (&'a str, &'a Path)>) -> Result<()> {
    let mut earlier = Vec::new();
    for (name, path) in files.into_iter().filter(|(_, path)| *path != Path::new("/dev/null")) {
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        ensure!(folder.is_dir(), "cannot write {}: its folder does not exist. Create that first", path.display());
        ensure!(!path.is_dir(), "cannot write {}: it is a folder. Give the name of a file", path.display());
        let place = std::path::absolute(path).ok();
        if let Some((first, _)) = earlier.iter().find(|(_, other)| *other == place) {
            bail!("{first} and {name} would both go to {}. Give each a file of its own", path.display());
        }
        earlier.push((name, place));
    }
    Ok(())
}

/// Writing one of `files` must not destroy what the command reads.
pub fn spare<'a>(
    files: impl IntoIterator<Item = (&'a str, &'a Path)>,
    inputs: impl IntoIterator<Item = impl AsRef<Path>>,
) -> Result<()> {
    let files: Vec<_> = files.into_iter().filter_map(|(name, path)| Some((name, path.canonicalize().ok()?))).collect();
    for input in
        inputs.into_iter().filter_map(|input| input.as_ref().canonicalize().ok()).filter(|input| input.is_file())
    {
        if let Some((name, _)) = files.iter().find(|(_, path)| *path == input) {
            bail!("{name} would overwrite {}, which this command reads. Give it another file", input.display());
        }
    }
    Ok(())
}

pub fn write(path: &Path, content: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let written = open(path).map(BufWriter::new).and_then(|mut out| content(&mut out).and_then(|()| out.flush()));
    unless_reader_left(written.with_context(|| format!("cannot write {}", path.display())))
}

pub fn open(path: &Path) -> io::Result<Box<dyn Write>> {
    // Other commands of the step may have written to it.
    let is_shared = std::env::var_os("GITHUB_STEP_SUMMARY").is_some_and(|summary| summary == path);
    Ok(match is_standard_output(path) {
        true => Box::new(io::stdout().lock()),
        false => Box::new(File::options().create(true).write(true).append(is_shared).truncate(!is_shared).open(path)?),
    })
}

/// The optional files of a command, each with what it is for.
pub struct Outputs<'a, const N: usize>([(&'static str, Option<&'a Path>); N]);

pub type Content<'a> = &'a dyn Fn(&mut dyn Write) -> io::Result<()>;

impl<'a, const N: usize> Outputs<'a, N> {
    pub fn check(files: [(&'static str, Option<&'a Path>); N]) -> Result<Self> {
        check(files.iter().filter_map(|&(name, path)| Some((name, path?)))).map(|()| Self(files))
    }

    pub fn apart_from<'b>(self, inputs: impl IntoIterator<Item = &'b Path>) -> Result<Self> {
        spare(self.0.iter().filter_map(|&(name, path)| Some((name, path?))), inputs).map(|()| self)
    }

    /// One file that cannot be written is no reason to lose the others.
    pub fn deliver(&self, summary: &str, errors: &[String], contents: [Content; N]) -> Result<()> {
        let is_output_taken = self.0.iter().any(|(_, path)| path.is_some_and(is_standard_output));
        let files = self.0.iter().zip(contents).filter_map(|((_, path), content)| Some(((*path)?, content)));
        let shown = super::summarise(summary, errors, is_output_taken);
        files.fold(shown, |outcome, (path, content)| outcome.and(write(path, content)))
    }
}

/// For a command whose only file is its JSON.
pub struct Destination(Option<PathBuf>);

impl Destination {
    pub fn check(json: Option<PathBuf>) -> Result<Self> {
        check(json.as_deref().map(|path| ("JSON", path))).map(|()| Self(json))
    }

    pub fn deliver(&self, summary: &str, errors: &[String], report: &impl Serialize) -> Result<()> {
        Outputs([("JSON", self.0.as_deref())]).deliver(summary, errors, [&|out| write_json(out, report)])
    }
}
