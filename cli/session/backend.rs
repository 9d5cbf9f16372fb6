//! Where a command finds jobs and history: in a store on this machine, or on a coordinator.

use std::path::{Path, PathBuf};

use anyhow::Result;
use flakesift_client::Client;
use flakesift_coordinator::store::{Store, StoreError};

use super::{
    embedded::{with_cluster, with_coordinator},
    fixes,
};
use crate::flags::{
    StoreLocation,
    remote::Remote,
    settings::{DEFAULT_STORE, FILE_NAME, Settings},
};

/// The store or coordinator that a command's flags name. Either is reached through the same client.
pub enum Backend {
    Store(Store),
    Coordinator(Remote),
}

#[derive(Clone, Copy, PartialEq)]
pub enum IfMissing {
    Refuse,
    Create,
}

impl Backend {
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

    /// A store gets a coordinator in this process, and with `slots` a worker too. The history first hears of the verified
    /// fixes that have been committed since.
    pub async fn with_client<T>(self, slots: Option<u32>, work: impl AsyncFnOnce(&Client) -> Result<T>) -> Result<T> {
        let work = async |client: &Client| {
            if let Ok(project) = project_folder() {
                fixes::record_committed(client, &project).await;
            }
            work(client).await
        };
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

/// The flags, over the settings of the project that this folder is in.
pub fn located(flags: &Remote) -> Result<Remote> {
    Ok(flags.clone().or(Settings::nearest()?.remote()))
}
