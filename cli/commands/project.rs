//! `flakesift project`.

use anyhow::Result;
use clap::Args;
use flakesift_proto::v1;

use crate::flags::CriteriaFlags;
use crate::{
    exit::Exit,
    flags::{StoreLocation, provenance::ProjectFlag},
    output,
    session::{backend::IfMissing, history::CurrentProject, runtime},
};

#[derive(Args)]
pub struct Arguments {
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

pub fn project(&Arguments { criteria, auto_heal, ref location, ref project }: &Arguments) -> Result<Exit> {
    let criteria = v1::StabilityCriteria { window: criteria.stability_window, threshold: criteria.stability_threshold };
    let is_update = criteria != v1::StabilityCriteria::default() || auto_heal.is_some();
    let CurrentProject { backend, provenance, .. } =
        CurrentProject::find(location, project, if is_update { IfMissing::Create } else { IfMissing::Refuse })?;
    let projects = runtime()?.block_on(backend.with_client(None, async |client| {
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
