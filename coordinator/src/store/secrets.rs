//! The secrets of a coordinator's running jobs. Each job has a file, since the database does not erase what it frees.

use std::{
    fs,
    io::{self, Write},
    os::unix::fs::DirBuilderExt,
    path::PathBuf,
};

use super::{Fallible, JobId, Store, StoreError};
use crate::secrets::SecretValues;

impl Store {
    pub(crate) fn keep_secrets(&self, id: JobId, values: &SecretValues) -> Result<(), StoreError> {
        if values.is_empty() {
            return Ok(());
        }
        let write = || -> Fallible<()> {
            fs::DirBuilder::new().recursive(true).mode(0o700).create(self.secrets_folder())?;
            let mut file = fs::File::create(self.secrets_file(id))?;
            file.write_all(&serde_json::to_vec(values)?)?;
            Ok(file.sync_all()?)
        };
        write().map_err(|error| self.folder.unusable(&error))
    }

    /// Empty if none are kept.
    pub(crate) fn secrets(&self, id: JobId) -> Result<SecretValues, StoreError> {
        match fs::read(self.secrets_file(id)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(SecretValues::new()),
            Err(error) => Err(self.folder.unusable(&error)),
            // A crash may have cut the file short. The job then asks for its values by name.
            Ok(json) => Ok(serde_json::from_slice(&json).unwrap_or_default()),
        }
    }

    pub(super) fn forget_secrets(&self, id: JobId) -> Result<(), StoreError> {
        match fs::remove_file(self.secrets_file(id)) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(self.folder.unusable(&error)),
            _ => Ok(()),
        }
    }

    /// For a coordinator that was killed just as a job ended.
    pub(crate) fn forget_secrets_of_ended_jobs(&self) -> Result<(), StoreError> {
        let ended = self.records(|record| {
            record.ended_unix_millis.is_some() && record.job.as_ref().is_some_and(|job| !job.secret_env.is_empty())
        })?;
        ended.into_iter().try_for_each(|(id, _)| self.forget_secrets(id))
    }

    pub(super) fn secrets_folder(&self) -> PathBuf {
        self.folder.path().join("secrets")
    }

    fn secrets_file(&self, id: JobId) -> PathBuf {
        self.secrets_folder().join(id.to_string())
    }
}
