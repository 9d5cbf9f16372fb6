//! `flakesift import`.

use std::{path::PathBuf, time::UNIX_EPOCH};

use anyhow::Result;
use clap::Args;
use flakesift_core::report::SCHEMA;
use flakesift_proto::{millis, v1};
use serde_json::json;
use tokio_stream::StreamExt;

use crate::session::history::errors_of;
use crate::{
    exit::Exit,
    flags::{
        StoreLocation,
        provenance::{HEADING, ProvenanceFlags},
    },
    input::{reports::Reports, traces::Traces},
    output::{self, Destination},
    session::{
        backend::{IfMissing, project_folder},
        history::CurrentProject,
        runtime,
    },
};

#[derive(Args)]
pub struct Arguments {
    /// JUnit XML reports and Playwright traces of one commit: files, folders or globs; - for standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,

    /// Write the tests and their outcomes as JSON; - for standard output
    #[arg(long, value_name = "FILE|-")]
    json: Option<PathBuf>,

    #[command(flatten)]
    location: StoreLocation,

    #[command(flatten)]
    provenance_flags: ProvenanceFlags,

    /// When the tests ran, such as 2026-05-01T12:00:00Z [default: as each report says, or now]
    #[arg(long, value_name = "TIME", help_heading = HEADING)]
    time: Option<humantime::Timestamp>,

    /// The machine that they ran on [default: as each report says]
    #[arg(long, value_name = "NAME", help_heading = HEADING)]
    worker: Option<String>,
}

pub fn import(Arguments { files, json, location, provenance_flags, time, worker }: Arguments) -> Result<Exit> {
    output::files::spare(json.as_deref().map(|json| ("JSON", json)), &files)?;
    let (mut reports, all_tests, destination) = (Reports::named(&files)?, json.is_some(), Destination::check(json)?);
    let CurrentProject { backend, repository, provenance, .. } =
        CurrentProject::find(&location, &provenance_flags.project, IfMissing::Create)?;
    let provenance = provenance_flags.complete(provenance, &project_folder()?, repository.as_ref())?;
    let traces = Traces::of(&mut reports);
    let first = v1::ImportRequest {
        provenance: Some(provenance.clone()),
        unix_millis: time.map(|time| millis(time.duration_since(UNIX_EPOCH).unwrap_or_default())),
        worker: worker.unwrap_or_default(),
        commit_is_guessed: provenance_flags.commit.is_none(),
        all_tests,
        chunks: Vec::new(),
    };
    let v1::ImportResponse { files, tests, import } =
        runtime()?.block_on(backend.with_client(None, async |client| {
            let rest = reports.chunks().map(|chunks| v1::ImportRequest { chunks, ..v1::ImportRequest::default() });
            let mut imported = client.import(tokio_stream::once(first).chain(rest)).await?;
            traces.import(client, &provenance.project, &reports, &mut imported.tests).await.map(|()| imported)
        }))?;
    let files = reports.account(files)?;
    let errors = errors_of(&files, "import");
    let summary = output::history::import::summary(&provenance, &files, &tests, import);
    let v1::Provenance { project, revision, .. } = provenance;
    let head = json!({"schema": SCHEMA, "project": project, "revision": revision, "errors": errors, "files": files, "import": (import > 0).then_some(import)});
    destination.deliver(&summary, &errors, &output::WithTests { head, tests })?;
    Ok(if errors.is_empty() { Exit::Success } else { Exit::CouldNotRun })
}
