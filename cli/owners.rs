//! Finds a project's CODEOWNERS file, and the files that its tests are in.

use std::path::Path;

use anyhow::{Result, ensure};
use flakesift_core::locating::may_hold_tests;
use flakesift_proto::v1::{CodeOwners, Revision};
use flakesift_reports::code_owners::has_sections;

use crate::{ci, git::Repository, input};

/// Each service takes the first that exists of those that it knows.
const ON_GITHUB: [&str; 4] = [".github/CODEOWNERS", "CODEOWNERS", "docs/CODEOWNERS", ".gitlab/CODEOWNERS"];
const ON_GITLAB: [&str; 4] = ["CODEOWNERS", "docs/CODEOWNERS", ".gitlab/CODEOWNERS", ".github/CODEOWNERS"];
/// For a checkout that does not know which it is.
const MAIN_BRANCHES: [&str; 4] = ["main", "master", "trunk", "develop"];
/// GitHub reads no larger file. With the names of the files, it must fit into one request.
const MOST_BYTES: usize = 3_000_000;
const MOST_BYTES_WITH_NAMES: usize = 3_500_000;

pub fn is_on_gitlab(top: &Path) -> bool {
    top.join(".gitlab-ci.yml").exists() && !top.join(".github").exists() || std::env::var_os("GITLAB_CI").is_some()
}

pub fn is_off_the_main_branch(revision: &Revision, repository: Option<&Repository>) -> bool {
    let has_left = |main: &str| {
        let forks = [format!("origin/{main}"), main.to_owned()]
            .map(|name| repository?.merge_base(&name, &revision.commit).ok());
        forks.into_iter().flatten().next().is_some_and(|fork| fork != revision.commit)
    };
    ci::is_pull_request()
        || match (ci::main_branch().or_else(|| repository?.main_branch()), &*revision.branch) {
            (main, "") => main.is_some_and(|main| has_left(&main)),
            (Some(main), branch) => branch != main,
            (None, branch) => !MAIN_BRANCHES.contains(&branch),
        }
}

pub fn test_files(repository: Option<&Repository>) -> impl Iterator<Item = String> {
    let files = repository.and_then(|repository| repository.all_files().ok());
    files.into_iter().flatten().filter(|file| may_hold_tests(file))
}

/// Its text is empty if there is no such file. Outside a repository and without one, nothing is known.
pub fn of(project: &Path, repository: Option<&Repository>) -> Result<Option<CodeOwners>> {
    let top = repository.map_or(project, |repository| &repository.top);
    let places = if is_on_gitlab(top) { ON_GITLAB } else { ON_GITHUB };
    let Some(place) = places.into_iter().find(|place| top.join(place).is_file()) else {
        return Ok(repository.map(|_| CodeOwners::default()));
    };
    ensure!(top.join(place).metadata()?.len() <= MOST_BYTES as u64, "{place} has over 3 MB. Join some of its rules");
    let text = input::read_text(&top.join(place))?;
    let gitlab =
        !place.starts_with(".github") && (is_on_gitlab(top) || place.starts_with(".gitlab") || has_sections(&text));
    let mut room = MOST_BYTES_WITH_NAMES.saturating_sub(text.len());
    let fits = |file: &String| room.checked_sub(file.len() + 4).inspect(|left| room = *left).is_some();
    let folder = repository.map(|repository| repository.prefix.clone()).unwrap_or_default();
    Ok(Some(CodeOwners {
        files: test_files(repository).take_while(fits).collect(),
        text,
        gitlab,
        folder,
        ..CodeOwners::default()
    }))
}
