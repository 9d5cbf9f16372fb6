//! `flakesift history`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use flakesift_core::report::{SCHEMA, is_owned_by};
use flakesift_proto::v1;
use futures::TryStreamExt;
use serde_json::json;

use crate::{
    exit::Exit,
    flags::{CriteriaFlags, values::moment},
    output::{Destination, WithTests, history::record, summary},
    session::{
        answers::standing_changes,
        history::{CurrentProject, Reading},
        runtime,
    },
};

const COMMITS_IN_TEXT: u32 = 20;

#[derive(Args)]
pub struct Arguments {
    /// The test's id, or a part of it. Without one, those that are flaky, unstable or broken are listed
    test: Option<String>,

    /// Also list every other test with a failure in its stability window
    #[arg(long, conflicts_with = "test")]
    all: bool,

    /// List only the tests that CODEOWNERS gives to this user or team, or whose polluter it does
    #[arg(long, value_name = "NAME", conflicts_with = "test")]
    owner: Option<String>,

    /// List what is new, fixed and back again since this date or so long ago, such as 7d
    #[arg(long, value_name = "WHEN", value_parser = moment, conflicts_with_all = ["test", "all"])]
    since: Option<u64>,

    /// Show this many of the test's latest commits [default: 20, and 1,000 with --json]
    #[arg(long, value_name = "N", requires = "test", value_parser = clap::value_parser!(u32).range(1..=1000))]
    commits: Option<u32>,

    #[command(flatten)]
    criteria: CriteriaFlags,

    /// Write it as JSON; - for standard output
    #[arg(long, value_name = "FILE|-")]
    json: Option<PathBuf>,

    #[command(flatten)]
    reading: Reading,
}

pub fn history(Arguments { test, all, owner, since, commits, criteria, json, reading }: Arguments) -> Result<Exit> {
    let latest_commits = commits.unwrap_or(if json.is_some() { 0 } else { COMMITS_IN_TEXT });
    let (destination, (CurrentProject { backend, settings, .. }, scope)) = (Destination::check(json)?, reading.open()?);
    let criteria = Some(v1::StabilityCriteria {
        window: criteria.stability_window.or(settings.stability_window),
        threshold: criteria.stability_threshold.or(settings.stability_threshold),
    });
    let head = |project: &v1::Project| {
        json!({
            "schema": SCHEMA, "project": project.name,
            "stability_window": project.stability_window, "stability_threshold": project.stability_threshold,
        })
    };
    let is_wanted = |standing: &Option<v1::Standing>| {
        owner
            .as_ref()
            .zip(standing.as_ref())
            .is_none_or(|(owner, own)| is_owned_by(owner, &own.owners, &own.culprit_owners))
    };
    runtime()?.block_on(backend.with_client(None, async |client| match test {
        Some(test) => {
            let pages: Vec<_> = client
                .get_history(v1::GetHistoryRequest { scope, test, criteria, latest_commits })
                .await?
                .try_collect()
                .await?;
            let project = pages.first().and_then(|page| page.project.clone()).unwrap_or_default();
            let tests: Vec<_> = pages.into_iter().filter_map(|page| page.test).collect();
            let shown = commits.unwrap_or(COMMITS_IN_TEXT) as usize;
            let text = tests.iter().map(|test| record::of(test, shown)).collect::<Vec<_>>().join("\n");
            destination.deliver(&text, &[], &WithTests { head: head(&project), tests })
        }
        None if since.is_some() => {
            let project = scope.as_ref().map(|scope| scope.project.clone());
            let request = v1::ListStandingChangesRequest { scope, since_unix_millis: since, job: None };
            let (mut changes, mut tests) =
                standing_changes(client, request).await?.context("the coordinator gave no answer")?;
            owner.iter().for_each(|owner| changes.keep_those_of(owner));
            tests.retain(|test| is_wanted(&test.standing));
            let head = json!({ "schema": SCHEMA, "project": project, "since": changes.since });
            destination.deliver(&summary::standing_changes(&changes), &[], &WithTests { head, tests })
        }
        None => {
            let request = v1::ListUnstableTestsRequest { scope, criteria, all_failing: all };
            let pages: Vec<_> = client.list_unstable_tests(request).await?.try_collect().await?;
            let project = pages.first().and_then(|page| page.project.clone()).unwrap_or_default();
            let tests: Vec<_> =
                pages.into_iter().flat_map(|page| page.tests).filter(|test| is_wanted(&test.standing)).collect();
            destination.deliver(&record::list(&project, &tests), &[], &WithTests { head: head(&project), tests })
        }
    }))?;
    Ok(Exit::Success)
}
