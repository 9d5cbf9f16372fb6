//! Where a command finds jobs and history: in a store on this machine, or on a coordinator.

use std::path::{Path, PathBuf};

use anyhow::Result;
use flakesift_client::Client;
use flakesift_coordinator::store::{Store, StoreError};

use crate::{
    arguments::StoreLocation,
    embedded::{with_cluster, with_coordinator},
    remote::Remote,
    settings::{DEFAULT_STORE, FILE_NAME, Settings},
};

pub enum Venue {
    Store(Store),
    Coordinator(Remote),
}

#[derive(Clone, Copy, PartialEq)]
pub enum IfMissing {
    Refuse,
    Create,
}

impl From<Remote> for StoreLocation {
    fn from(remote: Remote) -> Self {
        Self { store: None, remote }
    }
}

impl StoreLocation {
    /// For the user to type. Without these flags, a job's number would mean another job.
    pub fn command<'a>(&self, name: &str, last: impl IntoIterator<Item = &'a str>) -> String {
        let mut words = vec!["flakesift".to_owned(), name.to_owned()];
        match &self.store {
            Some(store) => words.extend(["--store".to_owned(), store.display().to_string()]),
            None => words.extend(self.remote.flags()),
        }
        words.extend(last.into_iter().map(str::to_owned));
        shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default()
    }

    pub fn resume_command(&self, name: &str, dir: &Path, job: &str) -> String {
        self.command(name, dir.to_str().filter(|dir| *dir != ".").into_iter().chain(["--resume", job]))
    }
}

impl Venue {
    /// For the project that this folder is in.
    pub fn near(location: &StoreLocation, if_missing: IfMissing) -> Result<Self> {
        Self::find(location, &store_path(&location.store)?, &Settings::nearest()?, if_missing)
    }

    /// `--store`, a coordinator that a flag or a variable names, the project's `store`, and then the project's coordinator.
    pub fn find(flags: &StoreLocation, store: &Path, settings: &Settings, if_missing: IfMissing) -> Result<Self> {
        let remote = flags.remote.clone().or(settings.remote());
        if flags.store.is_some() || flags.remote.coordinator.is_none() {
            match Store::open(store) {
                Err(StoreError::Missing(_)) if flags.store.is_none() && remote.coordinator.is_some() => {}
                Err(StoreError::Missing(_)) if if_missing == IfMissing::Create => {
                    return Ok(Self::Store(Store::open_or_create(store)?));
                }
                opened => return Ok(Self::Store(opened?)),
            }
        }
        Ok(Self::Coordinator(remote))
    }

    /// None for a coordinator.
    pub fn local_projects(&self) -> Result<Vec<flakesift_proto::v1::Project>> {
        Ok(if let Self::Store(store) = self { store.projects()? } else { Vec::new() })
    }

    /// A store gets a coordinator in this process, and with `slots` a worker too.
    pub async fn with_client<T>(self, slots: Option<u32>, work: impl AsyncFnOnce(&Client) -> Result<T>) -> Result<T> {
        match (self, slots) {
            (Self::Store(store), Some(slots)) => with_cluster(store, slots, work).await,
            (Self::Store(store), None) => with_coordinator(store, work).await,
            (Self::Coordinator(remote), _) => work(&remote.client().await?).await,
        }
    }
}

/// This folder, or the closest above it that has settings, a store or a quarantine.
pub fn project_folder() -> Result<PathBuf> {
    let here = std::env::current_dir()?;
    let is_project = |folder: &&Path| {
        [FILE_NAME, crate::quarantine::FILE_NAME].iter().any(|name| folder.join(name).exists())
            || Store::is_at(&folder.join(DEFAULT_STORE))
    };
    Ok(here.ancestors().find(is_project).unwrap_or(&here).to_owned())
}

/// The closest that exists, or else where the project would have its own.
pub fn store_path(given: &Option<PathBuf>) -> Result<PathBuf> {
    if let Some(store) = given {
        return Ok(store.clone());
    }
    let of =
        |folder: &Path| anyhow::Ok(Settings::of_project(folder)?.store.unwrap_or_else(|| folder.join(DEFAULT_STORE)));
    for folder in std::env::current_dir()?.ancestors() {
        if let Some(store) = Some(of(folder)?).filter(|store| Store::is_at(store)) {
            return Ok(store);
        }
    }
    of(&project_folder()?)
}
