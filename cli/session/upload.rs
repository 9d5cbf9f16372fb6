//! Turns a job on this machine's files into one that workers can run.

use std::path::Path;

use anyhow::Result;
use bytesize::ByteSize;
use flakesift_client::{Client, Uploaded};
use flakesift_core::report::{clean, counted};
use flakesift_proto::v1::JobSpec;

use crate::{flags::settings::ClusterSettings, output};

const MOST_NAMED: usize = 10;

/// Says which files were left out.
pub async fn upload_files(client: &Client, project: &Path, cluster: &ClusterSettings) -> Result<Uploaded> {
    let uploaded =
        if cluster.upload_secrets { client.upload_with_secrets(project).await } else { client.upload(project).await }?;
    if let left_out @ [_, ..] = &uploaded.left_out[..] {
        let more = left_out.len().checked_sub(MOST_NAMED + 1).map(|others| format!(" and {} more", others + 1));
        output::remark(&format!(
            "Left out {} that may hold secrets: {}{}. If the tests need any, add it to git or give --upload-secrets.",
            counted(left_out.len(), "untracked file"),
            clean(&left_out[..left_out.len().min(MOST_NAMED)].join(", ")),
            more.unwrap_or_default(),
        ));
    }
    Ok(uploaded)
}

pub async fn upload(client: &Client, project: &Path, cluster: &ClusterSettings, spec: &mut JobSpec) -> Result<()> {
    let uploaded = upload_files(client, project, cluster).await?;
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
    (execution.snapshot, execution.outputs) = (Some(uploaded.snapshot), Vec::new());
    // The project is somewhere else on a worker.
    let paths =
        execution.runner_options.values_mut().chain(&mut execution.shared_paths).chain(&mut execution.runner_args);
    for path in paths {
        if let Ok(inside) = Path::new(path).strip_prefix(project) {
            *path = Path::new(".").join(inside).to_string_lossy().into_owned();
        }
    }
}
