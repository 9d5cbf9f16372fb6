//! Turns a job on this machine's files into one that workers can run.

use std::path::Path;

use anyhow::Result;
use bytesize::ByteSize;
use flakesift_client::{Client, Uploaded};
use flakesift_core::report::counted;
use flakesift_proto::v1::JobSpec;

use crate::output;

pub async fn upload(client: &Client, project: &Path, spec: &mut JobSpec) -> Result<()> {
    let uploaded = client.upload(project).await?;
    output::say(&format!(
        "Uploaded {} of {} ({}) to {}",
        uploaded.files_sent,
        counted(uploaded.files, "file"),
        ByteSize(uploaded.bytes_sent),
        client.connection().address()
    ));
    move_to_workers(spec, project, uploaded);
    Ok(())
}

/// Makes it a job on the snapshot of `project`.
pub fn move_to_workers(spec: &mut JobSpec, project: &Path, uploaded: Uploaded) {
    let execution = spec.execution.get_or_insert_default();
    execution.snapshot = Some(uploaded.snapshot);
    // The project is somewhere else on a worker.
    let paths =
        execution.runner_options.values_mut().chain(&mut execution.shared_paths).chain(&mut execution.runner_args);
    for path in paths {
        if let Ok(inside) = Path::new(path).strip_prefix(project) {
            *path = Path::new(".").join(inside).to_string_lossy().into_owned();
        }
    }
}
