//! Puts annotations on the lines of their tests, and writes them for GitHub or for GitLab.

use std::path::Path;

use anyhow::Result;
use flakesift_core::locating::TestFiles;
use flakesift_fixes::patches::line_of;
use flakesift_pages::reports::annotations::{Annotation, for_github, for_gitlab};

use super::files;
use crate::{git::Repository, input, owners::test_files};

pub fn write(path: &Path, project: &Path, mut annotations: Vec<Annotation>) -> Result<()> {
    let repository = Repository::of(project).ok().filter(|_| !annotations.is_empty());
    let known: TestFiles = test_files(repository.as_ref()).collect();
    let folder = repository.map(|repository| repository.prefix).unwrap_or_default();
    for annotation in &mut annotations {
        annotation.place = known.file_of(&annotation.id).filter(|file| project.join(file).is_file()).map(|file| {
            let text = input::read_text(&project.join(&file)).unwrap_or_default();
            (format!("{folder}{file}"), line_of(&annotation.id, &file, &text).unwrap_or(1))
        });
    }
    let write = if path.extension().is_some_and(|ending| ending == "json") { for_gitlab } else { for_github };
    files::write(path, |out| out.write_all(write(&annotations).as_bytes()))
}
