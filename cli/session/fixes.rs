//! Tells the history of verified fixes. One that is not committed yet waits in a file of the project until it is.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use flakesift_client::Client;
use flakesift_proto::v1::{Provenance, RecordFixesRequest};
use serde::{Deserialize, Serialize};

use super::follow::make_private_folder;
use crate::{git::Repository, input, output};

/// From the project's own.
pub const FOLDER: &str = ".flakesift/fixes";
const FORMAT: u32 = 1;
const FILE: &str = "verified.json";
const MOST_WAITING: usize = 100;
/// A fix is looked for in so many of the commits that follow the one at which it was verified.
const MOST_COMMITS: usize = 1000;

#[derive(Default, Serialize, Deserialize)]
struct Waiting {
    format: u32,
    #[serde(default)]
    fixes: Vec<Fix>,
}

#[derive(Serialize, Deserialize)]
struct Fix {
    project: String,
    /// By id.
    passes: BTreeMap<String, u32>,
    /// The commit that the work tree was at.
    base: String,
    /// The files that differed from it, with git's names for their content. One that was removed has none.
    blobs: BTreeMap<String, Option<String>>,
}

fn path_in(project: &Path) -> PathBuf {
    project.join(FOLDER).join(FILE)
}

impl Waiting {
    fn read(project: &Path) -> Result<Self> {
        let path = path_in(project);
        if !path.exists() {
            return Ok(Self::default());
        }
        let next = || format!("cannot use {}. Upgrade flakesift, or remove it and verify again", path.display());
        let waiting: Self = serde_json::from_str(&input::read_text(&path)?).with_context(next)?;
        ensure!(waiting.format <= FORMAT, next());
        Ok(waiting)
    }

    fn write(mut self, project: &Path) -> Result<()> {
        self.fixes.drain(..self.fixes.len().saturating_sub(MOST_WAITING));
        let new = tempfile::NamedTempFile::new_in(make_private_folder(project.join(FOLDER))?)?;
        serde_json::to_writer(&new, &Self { format: FORMAT, ..self })?;
        Ok(new.persist(path_in(project)).map(drop)?)
    }
}

/// Says whether the history has it now. `edited` are the files that the fix is in.
pub async fn record(
    client: &Client,
    project: &Path,
    provenance: Provenance,
    passes: BTreeMap<String, u32>,
    edited: impl Iterator<Item = &String>,
) -> Result<bool> {
    let repository = Repository::of(project).ok().filter(Repository::tracks_project);
    let mut revision = None;
    if let Some(repository) = repository {
        let base = repository.resolve("HEAD")?;
        let blobs = edited.map(|file| (file.clone(), repository.present_blob(file)));
        let blobs = BTreeMap::from_iter(blobs.filter(|(file, blob)| repository.blob_at(&base, file) != *blob));
        if !blobs.is_empty() {
            let mut waiting = Waiting::read(project)?;
            waiting.fixes.push(Fix { project: provenance.project, passes, base, blobs });
            return waiting.write(project).map(|()| false);
        }
        revision = Some(repository.present()?);
    }
    let provenance = Some(Provenance { revision, ..provenance });
    client.record_fixes(RecordFixesRequest { provenance, passes: passes.into_iter().collect() }).await?;
    Ok(true)
}

/// A failure here is no reason to fail the command that the user has asked for.
pub async fn record_committed(client: &Client, project: &Path) {
    let record = async {
        let (waiting, mut left) = (Waiting::read(project)?, Waiting::default());
        if waiting.fixes.is_empty() {
            return Ok(());
        }
        let repository = Repository::of(project)?;
        for fix in waiting.fixes {
            let later = repository.commits(&format!("{}..HEAD", fix.base), MOST_COMMITS).unwrap_or_default();
            let has_it = |commit: &&str| fix.blobs.iter().all(|(file, blob)| repository.blob_at(commit, file) == *blob);
            // The first few are the likeliest, and each takes a process.
            let hashes = later.iter().take(10).chain(later.last()).map(|commit| &*commit.hash);
            let Some(commit) = { hashes }.find(has_it) else {
                left.fixes.push(fix);
                continue;
            };
            let revision =
                flakesift_proto::v1::Revision { branch: repository.branch("HEAD"), ..repository.revision(commit)? };
            let provenance =
                Some(Provenance { project: fix.project, revision: Some(revision), ..Provenance::default() });
            client.record_fixes(RecordFixesRequest { provenance, passes: fix.passes.into_iter().collect() }).await?;
        }
        left.write(project)
    };
    if let Err(error) = record.await {
        output::remark(&format!("A verified fix is not in the history yet: {error:#}."));
    }
}
