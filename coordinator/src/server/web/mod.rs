//! The dashboard, and the same data as JSON.
//!
//! An HTTP request goes in, and a page of `flakesift-pages` comes out. Access is checked before any data is read.

mod access;
mod actions;
mod memo;
mod pages;
mod sessions;

use std::sync::Arc;

use axum::{
    Router,
    extract::DefaultBodyLimit,
    http::{StatusCode, header},
    middleware::from_fn_with_state,
    response::{Html, IntoResponse, Redirect, Response},
    routing::{get, post},
};
use flakesift_core::report::SCHEMA;
use flakesift_pages::dashboard::{Page, Viewer};
use serde::{Serialize, de::DeserializeOwned};
use tonic::Status;

use self::{memo::Memo, sessions::Sessions};
use crate::{
    error::Error,
    handle::Coordinator,
    history::standings::Standings,
    server::auth::{Authorizer, http_status},
    store::JobId,
    stored_job::JobStatus,
};

const API: &str = "/api/v1";
const LARGEST_FORM: usize = 256 << 10;

/// How the dashboard is reached.
#[derive(Clone, Copy)]
pub(super) struct Listening {
    pub port: u16,
    pub is_loopback: bool,
    pub has_tls: bool,
}

struct Dashboard {
    coordinator: Coordinator,
    auth: Arc<Authorizer>,
    listening: Listening,
    sessions: Sessions,
    /// By project and branch.
    standings: Memo<(String, String), Standings>,
    statuses: Memo<JobId, JobStatus>,
}

type Served = axum::extract::State<Arc<Dashboard>>;
type CallerResult = axum::Extension<Caller>;
type Answer = Result<Response, Refusal>;

#[derive(Clone, Copy)]
struct Caller {
    viewer: Viewer,
    wants_json: bool,
}

impl Caller {
    fn show(self, page: &impl Page) -> Response {
        #[derive(Serialize)]
        struct Versioned<T> {
            schema: u32,
            #[serde(flatten)]
            page: T,
        }
        if !self.wants_json {
            return Html(page.html(&self.viewer)).into_response();
        }
        match serde_json::to_string(&Versioned { schema: SCHEMA, page }) {
            Ok(json) => ([(header::CONTENT_TYPE, "application/json")], json + "\n").into_response(),
            Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
        }
    }
}

/// [`access::admit`] puts it into the form that the visitor wants.
#[derive(Clone)]
struct Refusal(StatusCode, String);

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, axum::Extension(self)).into_response()
    }
}

impl From<Status> for Refusal {
    fn from(status: Status) -> Self {
        Self(http_status(status.code()), status.message().to_owned())
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Status::from(error).into()
    }
}

/// From a query or a form. A field that is empty is not given.
fn fields<T: DeserializeOwned>(encoded: Option<&str>) -> Result<T, Refusal> {
    let given: Vec<&str> = encoded.unwrap_or_default().split('&').filter(|field| !field.ends_with('=')).collect();
    serde_urlencoded::from_str(&given.join("&")).map_err(|error| {
        Refusal(StatusCode::BAD_REQUEST, format!("a parameter cannot be used: {:.300}", error.to_string()))
    })
}

pub(super) fn router(coordinator: Coordinator, auth: Arc<Authorizer>, listening: Listening) -> Router {
    let (sessions, standings, statuses) = Default::default();
    let dashboard = Arc::new(Dashboard { coordinator, auth, listening, sessions, standings, statuses });
    let asset = |kind: &'static str, text: &'static str| get(async move || ([(header::CONTENT_TYPE, kind)], text));
    let both = Router::new()
        .route("/tests", get(pages::tests))
        .route("/test", get(pages::test))
        .route("/jobs", get(pages::jobs))
        .route("/jobs/{job}", get(pages::job))
        .route("/jobs/{job}/cancel", post(actions::cancel))
        .route("/jobs/{job}/{file}", get(actions::download))
        .route("/workers", get(pages::workers))
        .route("/settings", get(pages::settings).post(actions::save_settings));
    both.clone()
        .nest(API, both.route("/classify", post(actions::classify)))
        .route("/", get(async || Redirect::to("/tests")))
        .route(access::SIGN_IN, get(sessions::form).post(sessions::sign_in))
        .route(access::SIGN_OUT, post(sessions::sign_out))
        .route("/assets/style.css", asset("text/css", flakesift_pages::STYLE))
        .route("/assets/dashboard.js", asset("text/javascript", flakesift_pages::SCRIPT))
        .route("/assets/icon.svg", asset("image/svg+xml", flakesift_pages::ICON))
        .fallback(async || Refusal(StatusCode::NOT_FOUND, "there is nothing at this address".into()))
        .layer(DefaultBodyLimit::max(LARGEST_FORM))
        .layer(from_fn_with_state(dashboard.clone(), access::admit))
        .with_state(dashboard)
}
