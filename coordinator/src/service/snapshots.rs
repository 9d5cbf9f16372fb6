//! `flakesift.v1.SnapshotService`.

use std::{collections::HashSet, sync::Arc};

use flakesift_proto::v1::{self, Digest, snapshot_service_server::SnapshotService};
use flakesift_snapshot::{Blobs, Error as SnapshotError, Limits, MOST_ENTRIES, Manifest, Receiver};
use tokio_stream::StreamExt;
use tonic::{Request, Response, Status, Streaming};

use super::{Answer, without_silences};
use crate::{
    error::{Error, invalid},
    handle::Coordinator,
};

const MOST_MISSING: usize = 20_000;

/// Lets the errors of a stream and of the cache pass through one function.
struct Failure(Status);

impl From<SnapshotError> for Failure {
    fn from(error: SnapshotError) -> Self {
        Self(Error::from(error).into())
    }
}

impl Coordinator {
    pub(super) fn blobs(&self) -> Result<&Arc<Blobs>, Error> {
        self.blobs
            .as_ref()
            .ok_or_else(|| invalid("this job was submitted to a cluster. Go on with it by `flakesift submit --resume`"))
    }

    /// Whether workers can get at the job's project.
    pub(super) fn check_files(&self, spec: &v1::JobSpec) -> Result<(), Error> {
        match spec.execution.as_ref().and_then(|execution| execution.snapshot.as_ref()) {
            Some(snapshot) => match self.missing(snapshot)?.pop() {
                Some(_) => Err(SnapshotError::Missing(format!("{} or one of its files", snapshot.sha256)).into()),
                None => Ok(()),
            },
            None if self.blobs.is_some() => Err(invalid(
                "the job has no snapshot, so workers cannot get its files. Use `flakesift submit` or SnapshotService, or for a local job `flakesift run --resume`",
            )),
            None => Ok(()),
        }
    }

    fn missing(&self, snapshot: &Digest) -> Result<Vec<Digest>, Error> {
        let limits = Limits { bytes: self.config.snapshot_bytes, entries: MOST_ENTRIES };
        match Manifest::read(self.blobs()?, snapshot, limits) {
            Err(SnapshotError::Missing(_)) => Ok(vec![snapshot.clone()]),
            manifest => Ok(manifest?.missing_from(self.blobs()?)),
        }
    }

    /// The blobs of the jobs that are running.
    fn pinned(&self, blobs: &Blobs) -> HashSet<String> {
        let jobs = self.store.unended_snapshot_jobs().unwrap_or_default();
        let mut pinned = HashSet::new();
        for snapshot in jobs.into_iter().filter_map(|(_, spec)| spec.execution?.snapshot) {
            let manifest = Manifest::read(blobs, &snapshot, Limits::WIDEST);
            pinned.extend(
                manifest.iter().flat_map(Manifest::files).chain([&snapshot]).map(|digest| digest.sha256.clone()),
            );
        }
        pinned
    }
}

#[tonic::async_trait]
impl SnapshotService for Coordinator {
    async fn check_snapshot(&self, request: Request<v1::CheckSnapshotRequest>) -> Answer<v1::CheckSnapshotResponse> {
        let snapshot = request.into_inner().snapshot.unwrap_or_default();
        let mut missing = self.in_background(move |this| this.missing(&snapshot)).await?;
        missing.truncate(MOST_MISSING);
        Ok(Response::new(v1::CheckSnapshotResponse { missing }))
    }

    async fn upload_blobs(
        &self,
        request: Request<Streaming<v1::UploadBlobsRequest>>,
    ) -> Answer<v1::UploadBlobsResponse> {
        let (this, blobs) = (self.clone(), self.blobs()?.clone());
        let receiver = Receiver {
            blobs: blobs.clone(),
            largest_blob: self.config.snapshot_bytes,
            pinned: Box::new(move || this.pinned(&blobs)),
        };
        let chunks = without_silences(request.into_inner())
            .map(|request| Ok(request.map_err(Failure)?.chunk.unwrap_or_default()));
        receiver.receive(chunks).await.map_err(|Failure(status)| status)?;
        Ok(Response::new(v1::UploadBlobsResponse {}))
    }
}
