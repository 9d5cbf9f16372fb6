//! `flakesift history` and `flakesift project`.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use flakesift_core::report::SCHEMA;
use flakesift_proto::v1;
use futures::TryStreamExt;
use serde_json::json;

use super::{Home, Reading};
use crate::{
    arguments::StoreLocation,
    commands::runtime,
    exit::Exit,
    output::{self, Destination, WithTests, history::record},
    provenance::ProjectFlag,
    venue::IfMissing,
};

const COMMITS_IN_TEXT: u32 = 20;

#[derive(Args, Clone, Copy)]
pub struct CriteriaFlags {
    /// A test's stability is about its last N ordinary runs, at most 20 [default: the project's, or 5]
    #[arg(long, value_name = "N")]
    stability_window: Option<u32>,

    /// A test is unstable below this stability [default: the project's, or 0.75]
    #[arg(long, value_name = "X")]
    stability_threshold: Option<f64>,
}

#[derive(Args)]
pub struct History {
    /// The test's id, or a part of it. Without one, the unstable tests are listed
    test: Option<String>,

    /// List every test with a failure in its window, unstable or not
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

#[derive(Args)]
pub struct Project {
    #[command(flatten)]
    criteria: CriteriaFlags,

    /// Whether its jobs look for replacements of unstable locators [default: true]
    #[arg(long, value_name = "BOOL", value_parser = clap::builder::BoolishValueParser::new())]
    auto_heal: Option<bool>,

    #[command(flatten)]
    location: StoreLocation,

    #[command(flatten)]
    project: ProjectFlag,
}

pub fn history(History { test, all, commits, criteria, json, reading }: History) -> Result<Exit> {
    let latest_commits = commits.unwrap_or(if json.is_some() { 0 } else { COMMITS_IN_TEXT });
    let (destination, (Home { venue, settings, .. }, scope)) = (Destination::check(json)?, reading.open()?);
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
    runtime()?.block_on(venue.with_client(None, async |client| match test {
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
            destination.deliver(&record::unstable(&project, &tests), &[], &WithTests { head: head(&project), tests })
        }
    }))?;
    Ok(Exit::Success)
}

pub fn project(&Project { criteria, auto_heal, ref location, ref project }: &Project) -> Result<Exit> {
    let criteria = v1::StabilityCriteria { window: criteria.stability_window, threshold: criteria.stability_threshold };
    let is_update = criteria != v1::StabilityCriteria::default() || auto_heal.is_some();
    let Home { venue, provenance, .. } =
        Home::find(location, project, if is_update { IfMissing::Create } else { IfMissing::Refuse })?;
    let projects = runtime()?.block_on(venue.with_client(None, async |client| {
        Ok(match is_update {
            true => vec![
                client
                    .update_project(v1::UpdateProjectRequest {
                        project: provenance.project,
                        criteria: Some(criteria),
                        auto_heal,
                    })
                    .await?,
            ],
            false => client.projects().await?,
        })
    }))?;
    output::print(&output::tables::projects(&projects))?;
    Ok(Exit::Success)
}
