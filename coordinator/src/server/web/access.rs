//! Decides who may see and change what, and sets the headers that keep a browser from being turned against its user.

use std::{net::IpAddr, time::Duration};

use axum::{
    body::to_bytes,
    extract::{Request, State},
    http::{HeaderName, HeaderValue, Method, StatusCode, header, uri::Authority},
    middleware::Next,
    response::{IntoResponse, Response},
};
use flakesift_pages::dashboard::{Problem, SignIn, Viewer};

use super::{API, Caller, Dashboard, Refusal, Served};
use crate::{config::Workers, server::auth::Role, store::now_unix_millis};

pub const SIGN_IN: &str = "/sign-in";
pub const SIGN_OUT: &str = "/sign-out";
/// Anyone can send one, so little is read of it, and not for long.
const LONGEST_KEPT_FORM: usize = 2048;
const FORM_WAIT: Duration = Duration::from_secs(5);
const HEADERS: [(HeaderName, &str); 4] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self'; \
         form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "same-origin"),
    (header::CACHE_CONTROL, "no-store"),
];

pub async fn admit(State(dashboard): Served, mut request: Request, next: Next) -> Response {
    let session = dashboard.sessions.role_of(request.headers(), dashboard.listening);
    let [may_read, may_change] =
        [Role::Read, Role::Submit].map(|role| dashboard.auth.permits(request.headers(), session, role));
    let viewer = Viewer {
        may_read,
        may_change,
        may_sign_out: session.is_some(),
        is_local: matches!(dashboard.coordinator.config.workers, Workers::InThisProcess { .. }),
        now_unix_millis: now_unix_millis(),
    };
    let caller = Caller { viewer, wants_json: request.uri().path().starts_with(API) };
    let mut wanted =
        request.uri().path_and_query().filter(|_| request.method() == Method::GET).map(ToString::to_string);
    let mut response = match check(&dashboard, &request, session) {
        Ok(()) => {
            request.extensions_mut().insert(caller);
            next.run(request).await
        }
        Err(refusal) => {
            dashboard.auth.count_refusal(request.uri().path(), &refusal.1);
            if refusal.0 == StatusCode::UNAUTHORIZED && request.method() == Method::POST {
                wanted = return_address(request).await;
            }
            refusal.into_response()
        }
    };
    if let Some(Refusal(status, error)) = response.extensions_mut().remove() {
        response = match status {
            StatusCode::UNAUTHORIZED if !caller.wants_json => {
                caller.show(&SignIn { next: wanted.unwrap_or_default(), error: None })
            }
            _ => caller.show(&Problem { title: status.canonical_reason().unwrap_or_default(), error }),
        };
        *response.status_mut() = status;
    }
    if response.status() == StatusCode::UNAUTHORIZED {
        response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    response.headers_mut().extend(HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

/// Where a form whose sign-in has expired is shown again, with its edits.
async fn return_address(request: Request) -> Option<String> {
    match request.uri().path() {
        "/settings" => {
            let form =
                tokio::time::timeout(FORM_WAIT, to_bytes(request.into_body(), LONGEST_KEPT_FORM)).await.ok()?.ok()?;
            Some(format!("/settings?{}", std::str::from_utf8(&form).ok()?))
        }
        path => path.strip_suffix("/cancel").map(str::to_owned),
    }
}

fn check(dashboard: &Dashboard, request: &Request, session: Option<Role>) -> Result<(), Refusal> {
    let header = |name| request.headers().get(name).map(|value| value.to_str().unwrap_or("?"));
    let host = request.uri().authority().map(Authority::as_str).or(header("host"));
    if dashboard.auth.is_open() && dashboard.listening.is_loopback && host.is_some_and(|host| !is_local(host)) {
        let advice =
            "a coordinator without tokens answers only at localhost or an IP address. Use one, or give it tokens";
        return Err(Refusal(StatusCode::FORBIDDEN, advice.into()));
    }
    let (path, is_reading) = (request.uri().path(), matches!(*request.method(), Method::GET | Method::HEAD));
    if !is_reading && is_cross_site(header("sec-fetch-site"), header("origin"), host) {
        return Err(Refusal(StatusCode::FORBIDDEN, "a request from another site cannot change anything".into()));
    }
    let needed = match path {
        SIGN_IN | SIGN_OUT => return Ok(()),
        _ if path.starts_with("/assets/") => return Ok(()),
        _ if is_reading || path.strip_prefix(API) == Some("/classify") => Role::Read,
        _ => Role::Submit,
    };
    Ok(dashboard.auth.admit(request, session, needed)?)
}

/// Any other name may be another site's, made to resolve to this machine.
fn is_local(host: &str) -> bool {
    let Ok(authority) = host.parse::<Authority>() else { return false };
    let name = authority.host().to_ascii_lowercase();
    name == "localhost" || name.ends_with(".localhost") || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
}

/// A browser sends one of the two headers with every POST. Other programs have no cookies to abuse.
fn is_cross_site(fetch_site: Option<&str>, origin: Option<&str>, host: Option<&str>) -> bool {
    match (fetch_site, origin) {
        (Some(site), _) => site != "same-origin" && site != "none",
        (None, Some(origin)) => origin.split_once("://").is_none_or(|(_, own)| Some(own) != host),
        (None, None) => false,
    }
}
