//! What the dashboard does besides showing pages.

use std::io;

use axum::{
    Extension,
    body::Body,
    extract::{Path, RawQuery, State},
    http::{StatusCode, header},
    response::{IntoResponse, Redirect, Response},
};
use flakesift_core::{
    policy::{DEFAULT_CONFIDENCE, Policy},
    report::{Overview, Report},
};
use flakesift_pages::{dashboard::SettingsPage, reports::Format};
use flakesift_proto::v1::{self, history_service_server::HistoryService};
use flakesift_reports::matrix;
use serde::Deserialize;
use tokio_stream::StreamExt;
use tokio_util::io::{StreamReader, SyncIoBridge};
use tonic::Request;

use super::{Answer, CallerResult, Refusal, Served, fields};
use crate::{
    error::{Error, invalid},
    service::{LONGEST_SILENCE, job_id},
    stored_job::{overview_of, report_of},
};

pub async fn cancel(State(dashboard): Served, Extension(caller): CallerResult, Path(job): Path<String>) -> Answer {
    let id = job_id(&job)?;
    dashboard.coordinator.ask(move |engine| engine.cancel(id)).await?;
    if dashboard.coordinator.describe(id).await?.state() == v1::JobState::Running {
        dashboard.coordinator.in_background(move |this| Ok(this.store.ask_to_cancel(id)?)).await?;
    }
    match caller.wants_json {
        true => Ok(caller.show(&dashboard.job_page(id, caller).await?)),
        false => Ok(Redirect::to(&format!("/jobs/{id}")).into_response()),
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    #[serde(default)]
    project: String,
    stability_window: Option<u32>,
    stability_threshold: Option<f64>,
    auto_heal: Option<bool>,
}

pub async fn save_settings(State(dashboard): Served, Extension(caller): CallerResult, body: String) -> Answer {
    let Settings { mut project, stability_window: window, stability_threshold: threshold, auto_heal } =
        match body.trim_start().starts_with('{') {
            true => serde_json::from_str(&body)
                .map_err(|error| invalid(format!("the JSON cannot be used: {:.300}", error.to_string())))?,
            false => fields(Some(&body))?,
        };
    // A mistyped name must not make a project.
    if dashboard.projects(&mut project).await?.is_empty() {
        return Err(Error::NotFound("there is no project yet. A job or an import makes one".into()).into());
    }
    let request = v1::UpdateProjectRequest {
        project: project.clone(),
        criteria: Some(v1::StabilityCriteria { window, threshold }),
        auto_heal,
    };
    dashboard.coordinator.update_project(Request::new(request)).await?;
    match caller.wants_json {
        true => Ok(caller.show(&SettingsPage {
            projects: dashboard.projects(&mut project).await?,
            project,
            was_saved: true,
            is_unsaved: false,
        })),
        false => Ok(Redirect::to(&SettingsPage::after_saving(&project)).into_response()),
    }
}

fn written(format: Format, report: &Report, overview: &Overview) -> Result<Response, Error> {
    let mut bytes = Vec::new();
    format.write(report, overview, &mut bytes).map_err(invalid)?;
    Ok(([(header::CONTENT_TYPE, format.names()[2])], bytes).into_response())
}

pub async fn download(State(dashboard): Served, Path((job, file)): Path<(String, String)>) -> Answer {
    let (id, ending) = (job_id(&job)?, file.strip_prefix("report."));
    let format = Format::ALL.into_iter().find(|format| Some(format.names()[1]) == ending);
    let format = format.ok_or_else(|| Error::NotFound("a job has report.html, .md, .xml, .csv and .json".into()))?;
    let turn = dashboard.coordinator.classifications.clone().acquire_owned().await.map_err(|_| Error::Stopped)?;
    let response = dashboard.coordinator.in_background(move |this| {
        let (_turn, program) = (turn, this.config.program());
        written(format, &report_of(&this.store, id, program)?, &overview_of(&this.store, id, program)?)
    });
    let disposition = format!("attachment; filename=\"flakesift-job-{id}.{}\"", format.names()[1]);
    Ok(([(header::CONTENT_DISPOSITION, disposition)], response.await?).into_response())
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Scoring {
    confidence: Option<f64>,
}

/// The body is the file of `flakesift classify`.
pub async fn classify(State(dashboard): Served, RawQuery(query): RawQuery, body: Body) -> Answer {
    let Scoring { confidence } = fields(query.as_deref())?;
    let policy = Policy { confidence: confidence.unwrap_or(DEFAULT_CONFIDENCE), ..Policy::default() };
    policy.check().map_err(|error| Refusal(StatusCode::BAD_REQUEST, error.to_string()))?;
    let turn = dashboard.coordinator.turn_to_classify()?;
    let chunks = body.into_data_stream().timeout(LONGEST_SILENCE).map(|chunk| chunk?.map_err(io::Error::other));
    let source = SyncIoBridge::new(StreamReader::new(Box::pin(chunks)));
    let response = dashboard.coordinator.in_background(move |_| {
        let _turn = turn;
        let matrix = matrix::read(source);
        let matrix = matrix.map_err(|error| invalid(format!("cannot classify the matrix: {error:#}")))?;
        written(Format::Json, &matrix.classify(&policy), &Overview::default())
    });
    Ok(response.await?)
}
