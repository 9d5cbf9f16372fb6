//! `flakesift heal`.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use flakesift_client::{Client, Update};
use flakesift_core::{
    report::{JobState, Locators, SCHEMA, clean},
    select::too_many,
};
use flakesift_proto::v1::{self, JobSpec};
use serde::Serialize;
use tokio::sync::Notify;

use crate::{
    exit::{Exit, Interruption},
    flags::{
        StoreLocation, hiding,
        provenance::ProvenanceFlags,
        remote::Remote,
        settings::{ClusterSettings, DEFAULT_STORE, Settings},
    },
    output::{Destination, progress::Display, text},
    session::{
        backend::{Backend, IfMissing, project_folder},
        follow::follow,
        history::recorded,
        request::Request,
        runtime,
        upload::upload,
    },
    signals::interruption,
    verifying::files::{apply_edits, edited_by},
};

/// Only its traces have the pages.
const RUNNER: &str = "playwright";
const OTHER_FLAGS: [&str; 8] =
    ["target", "fail_on", "no_heal", "no_leaks", "twice", "python", "test_command", "list_command"];

#[derive(Args)]
#[command(mut_args = hiding(&OTHER_FLAGS))]
pub struct Arguments {
    /// The test's id, or a part of it
    test: String,

    /// Make the verified change in your files
    #[arg(long)]
    apply: bool,

    /// Rerun the test even if a job has verified a repair that still fits the files
    #[arg(long)]
    rerun: bool,

    #[command(flatten)]
    settings: Settings,

    #[command(flatten)]
    provenance_flags: ProvenanceFlags,

    #[command(flatten)]
    cluster: ClusterSettings,

    #[command(flatten)]
    remote: Remote,
}

#[derive(Serialize)]
struct Healed {
    schema: u32,
    id: String,
    /// Nothing if an earlier job has verified it.
    job: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    locators: Option<Locators>,
    applied: bool,
}

pub fn heal(
    Arguments { test, apply, rerun, settings: flags, provenance_flags, cluster, remote }: Arguments,
) -> Result<Exit> {
    let Request { project, settings } = &Request::new(&project_folder()?, &flags)?;
    let (destination, store) =
        (Destination::check(flags.json.clone())?, settings.store.clone().unwrap_or(project.join(DEFAULT_STORE)));
    let mut spec = settings.job_spec(project)?;
    choose_runner(spec.execution.get_or_insert_default(), project)?;
    let backend =
        Backend::find(&StoreLocation { store: flags.store.clone(), remote }, &store, settings, IfMissing::Create)?;
    let (provenance, is_local) = (
        provenance_flags.of_job(settings.project.as_deref(), project, &backend.local_projects()?)?,
        matches!(backend, Backend::Store(_)),
    );
    let mut healed = runtime()?.block_on(backend.with_client(Some(settings.slots()?), async |client| {
        let (mut interrupted, known) = (Box::pin(interruption()?), recorded(client, &provenance.project, &test).await?);
        let found = known.as_ref().and_then(|known| Some((known.id.clone(), Locators::from(known.locators.clone()?))));
        let still_fits =
            |found: &Locators| found.verified().is_some_and(|heal| edited_by(project, &heal.edits).is_ok());
        if let Some((id, found)) = found.filter(|(_, found)| !rerun && still_fits(found)) {
            return Ok(Healed { schema: SCHEMA, id, job: None, locators: Some(found), applied: false });
        }
        aim(&mut spec, &test, known.as_ref());
        spec.provenance = Some(provenance);
        if !is_local {
            let cluster = settings.cluster().overridden_by(cluster);
            cluster.apply(&mut spec);
            tokio::select! {
                uploaded = upload(client, project, &cluster, &mut spec) => uploaded?,
                () = &mut interrupted => bail!(Interruption),
            }
        }
        let job = client.submit(spec, is_local.then(String::new)).await?.id;
        let cancelled = async {
            tokio::select! {
                () = interrupted => {}
                () = until_several_tests(client, &job) => {}
            }
        };
        let report =
            follow(client, &job, if is_local { Display::local() } else { Display::remote() }, cancelled).await?;
        ensure!(report.tests.len() <= 1, too_many(&test, report.tests.len(), &report.tests[0].id));
        ensure!(report.state != JobState::Interrupted, Interruption);
        ensure!(report.errors.is_empty(), "{}", report.errors.join("\n"));
        let own = report.tests.first().context("no test was run")?;
        Ok(Healed {
            schema: SCHEMA,
            id: own.id.clone(),
            job: Some(job),
            locators: own.locators.as_deref().cloned(),
            applied: false,
        })
    }))?;
    let edits = healed.locators.as_ref().and_then(Locators::verified).map(|heal| &heal.edits);
    if let Some(edits) = edits.filter(|_| apply) {
        apply_edits(project, edits)?;
        healed.applied = true;
    }
    destination.deliver(&summary(&healed), &[], &healed)?;
    Ok(if edits.is_some() { Exit::Success } else { Exit::Undecided })
}

/// A project often has unit tests for another runner too, which is no reason to ask.
fn choose_runner(execution: &mut v1::Execution, project: &Path) -> Result<()> {
    if execution.runner.is_empty() {
        ensure!(
            flakesift_worker::has_tests_for(RUNNER, project),
            "the healer is for Playwright Test, and {} has no sign of that. Go to the folder with its \
             playwright.config, or give --runner {RUNNER}",
            project.display()
        );
        execution.runner = RUNNER.into();
    }
    ensure!(
        execution.runner == RUNNER,
        "the healer is for Playwright Test, and the runner is {:?}. Give --runner {RUNNER}",
        execution.runner
    );
    Ok(())
}

/// Only the job's listing can tell that a pattern is ambiguous, and all its runs would be in vain.
async fn until_several_tests(client: &Client, job: &str) {
    let several = Notify::new();
    let hear = |update: Update| {
        if matches!(update, Update::News(job, _) if job.progress.as_ref().is_some_and(|progress| progress.tests > 1)) {
            several.notify_one();
        }
    };
    tokio::select! {
        () = several.notified() => {}
        _ = client.watch(job, hear) => std::future::pending().await,
    }
}

/// The test runs alone, unless its order is known to matter.
fn aim(spec: &mut JobSpec, pattern: &str, known: Option<&v1::TestRecord>) {
    let target = match known {
        // Only a report has named it, from its folder of tests.
        Some(known) if known.reported_as.is_empty() => format!("*{}", known.id.replace(" › ", "::")),
        Some(known) => known.id.clone(),
        None => format!("*{}*", pattern.replace(" › ", "::")),
    };
    spec.selection.get_or_insert_default().targets = vec![target];
    let is_od = known.is_some_and(|known| known.commits.iter().any(|commit| commit.verdict() == v1::Verdict::Od));
    let policy = spec.policy.get_or_insert_default();
    (policy.heal, policy.no_leaks, policy.no_provoke) = (Some(true), true, true);
    policy.modes.extend((policy.modes.is_empty() && !is_od).then_some(i32::from(v1::Mode::Isolated)));
}

fn summary(Healed { id, locators, applied, .. }: &Healed) -> String {
    let ending = match locators {
        None => "No failure of a locator was seen, so there is nothing to heal.",
        Some(_) if *applied => "The change is made.",
        Some(found) if found.verified().is_some() => "No file was changed. --apply makes the change.",
        Some(found) if found.unstable => "There is no verified repair.",
        Some(_) => "No locator is shown to be unstable, so there is nothing to heal.",
    };
    format!(
        "\n{}\n{}\n{ending}\n",
        console::style(clean(id)).bold(),
        locators.as_ref().map(text::locators).unwrap_or_default()
    )
}
