//! Sends a coordinator the parts of a project that it lacks.

use std::{
    path::Path,
    sync::{Arc, Mutex},
};

use flakesift_snapshot::{Capture, Limits, Scope, chunks};
use tokio_stream::StreamExt;
use tonic::Code;

use crate::{Client, Error, stub, v1};

fn unusable(cause: impl ToString) -> Error {
    Error::Snapshot(cause.to_string())
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Uploaded {
    /// For a job's `Execution`.
    pub snapshot: v1::Digest,
    pub files: u64,
    /// Those that the coordinator did not have.
    pub files_sent: u64,
    pub bytes_sent: u64,
    /// The untracked files that look like secrets, from the project's folder.
    pub left_out: Vec<String>,
}

impl Client {
    /// Takes a snapshot of `project`, by git's ignore rules, and uploads what is new of it.
    ///
    /// Files that git does not track and that look like secrets, such as `.env.local`, are left out.
    pub async fn upload(&self, project: &Path) -> Result<Uploaded, Error> {
        self.upload_by(Scope::WithoutSecrets, project).await
    }

    /// As [`Self::upload`], with the files that look like secrets.
    pub async fn upload_with_secrets(&self, project: &Path) -> Result<Uploaded, Error> {
        self.upload_by(Scope::WithSecrets, project).await
    }

    /// As [`Self::upload`], for a folder that has only what git tracks.
    pub async fn upload_checkout(&self, checkout: &Path) -> Result<Uploaded, Error> {
        self.upload_by(Scope::Checkout, checkout).await
    }

    async fn upload_by(&self, scope: Scope, project: &Path) -> Result<Uploaded, Error> {
        let limits = self.limits().await?;
        let (folder, limits) =
            (project.to_owned(), Limits { bytes: limits.snapshot_bytes, entries: limits.snapshot_entries });
        let capture = tokio::task::spawn_blocking(move || Capture::of(&folder, limits, scope)).await;
        let capture = capture.map_err(unusable)?.map_err(unusable)?;

        let stub = stub!(self, snapshot_service_client::SnapshotServiceClient);
        let mut uploaded = Uploaded {
            snapshot: capture.digest.clone(),
            files: capture.files,
            files_sent: 0,
            bytes_sent: 0,
            left_out: capture.left_out.clone(),
        };
        let mut sent = std::collections::HashSet::new();
        loop {
            let request = v1::CheckSnapshotRequest { snapshot: Some(capture.digest.clone()) };
            let missing = self.call(|| async { stub.clone().check_snapshot(request.clone()).await }).await?.missing;
            if missing.is_empty() {
                return Ok(uploaded);
            }
            let source = |digest: &v1::Digest| {
                Some((digest.clone(), capture.source(digest).filter(|_| sent.insert(digest.clone()))?))
            };
            let blobs: Vec<_> = missing.iter().map(source).collect::<Option<_>>().ok_or_else(|| Error::Refused {
                code: Code::ResourceExhausted,
                message: "the coordinator does not keep what is uploaded. Raise its --cache-size".into(),
            })?;
            let unreadable = Arc::new(Mutex::new(None));
            let send = || async {
                let unreadable = unreadable.clone();
                let requests = chunks(blobs.clone()).map_while(move |chunk| {
                    let chunk =
                        chunk.map_err(|error| unreadable.lock().map(|mut kept| *kept = Some(error)).ok()).ok()?;
                    Some(v1::UploadBlobsRequest { chunk: Some(chunk) })
                });
                stub.clone().upload_blobs(requests).await
            };
            let answer = self.call(send).await;
            if let Some(error) = unreadable.lock().ok().and_then(|mut kept| kept.take()) {
                return Err(unusable(error));
            }
            answer?;
            uploaded.files_sent += missing.iter().filter(|digest| **digest != capture.digest).count() as u64;
            uploaded.bytes_sent += missing.iter().map(|digest| digest.size).sum::<u64>();
        }
    }
}
