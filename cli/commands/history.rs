//! `flakesift history`.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use flakesift_core::report::SCHEMA;
use flakesift_proto::v1;
use futures::TryStreamExt;
use serde_json::json;

use crate::flags::CriteriaFlags;
use crate::{
    exit::Exit,
    output::{Destination, WithTests, history::record},
    session::{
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

pub fn history(Arguments { test, all, commits, criteria, json, reading }: Arguments) -> Result<Exit> {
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
        None => {
            let request = v1::ListUnstableTestsRequest { scope, criteria, all_failing: all };
            let pages: Vec<_> = client.list_unstable_tests(request).await?.try_collect().await?;
            let project = pages.first().and_then(|page| page.project.clone()).unwrap_or_default();
            let tests: Vec<_> = pages.into_iter().flat_map(|page| page.tests).collect();
            destination.deliver(&record::list(&project, &tests), &[], &WithTests { head: head(&project), tests })
        }
    }))?;
    Ok(Exit::Success)
}
