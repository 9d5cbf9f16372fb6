//! A browser gives a token once, and gets a cookie. That is good for the dashboard alone, so it cannot submit a job.

use std::{
    collections::VecDeque,
    sync::{Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use axum::{
    Extension,
    extract::{RawQuery, State},
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Redirect},
};
use flakesift_pages::dashboard::SignIn;
use serde::Deserialize;
use sha2::{Digest, Sha256};

use super::{Answer, Caller, CallerResult, Dashboard, Listening, Served, access::SIGN_IN, fields};
use crate::server::auth::Role;

/// Beyond that, the oldest ends.
const MOST_SESSIONS: usize = 4096;
const LIFETIME: Duration = Duration::from_secs(7 * 24 * 3600);

struct Session {
    /// Of its cookie's value, so that comparing tells nothing of that.
    hash: [u8; 32],
    role: Role,
    began: Instant,
}

#[derive(Default)]
pub struct Sessions(Mutex<VecDeque<Session>>);

/// A browser shares a host's cookies among its ports.
fn cookie_name(listening: Listening) -> String {
    format!("flakesift-{}", listening.port)
}

fn cookie(listening: Listening, value: &str, lifetime: Duration) -> String {
    let secure = if listening.has_tls { "; Secure" } else { "" };
    format!(
        "{}={value}; Path=/; Max-Age={}; HttpOnly; SameSite=Lax{secure}",
        cookie_name(listening),
        lifetime.as_secs()
    )
}

fn hash_of_cookie(headers: &HeaderMap, listening: Listening) -> Option<[u8; 32]> {
    let start = cookie_name(listening) + "=";
    let mut cookies =
        headers.get_all(header::COOKIE).iter().flat_map(|line| line.as_bytes().split(|&byte| byte == b';'));
    cookies
        .find_map(|cookie| cookie.trim_ascii().strip_prefix(start.as_bytes()))
        .map(|value| Sha256::digest(value).into())
}

impl Sessions {
    fn lock(&self) -> MutexGuard<'_, VecDeque<Session>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn role_of(&self, headers: &HeaderMap, listening: Listening) -> Option<Role> {
        let hash = hash_of_cookie(headers, listening)?;
        self.lock()
            .iter()
            .find(|session| session.hash == hash && session.began.elapsed() < LIFETIME)
            .map(|session| session.role)
    }

    /// Gives the cookie's value.
    fn begin(&self, role: Role) -> String {
        let (value, mut sessions) = (format!("{:032x}", rand::random::<u128>()), self.lock());
        sessions.truncate(MOST_SESSIONS - 1);
        sessions.push_front(Session { hash: Sha256::digest(&value).into(), role, began: Instant::now() });
        value
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Attempt {
    token: String,
    next: String,
}

impl Attempt {
    fn answer(self, dashboard: &Dashboard, caller: Caller) -> Answer {
        // Anything else could lead to another site.
        let is_own = self.next.starts_with('/') && !self.next.starts_with("//") && !self.next.starts_with(SIGN_IN);
        let is_plain = self.next.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\');
        let next = if is_own && is_plain { self.next } else { "/".into() };
        let error = match dashboard.auth.role_of(self.token.trim()) {
            _ if dashboard.auth.is_open() => return Ok(Redirect::to(&next).into_response()),
            Some(Role::Work) => "that is a worker's token. Give the read token or the submit token",
            None if caller.viewer.is_local => "that token is not this dashboard's. Each start of it prints a new one",
            None => "the coordinator does not know that token",
            Some(role) => {
                let cookie = cookie(dashboard.listening, &dashboard.sessions.begin(role), LIFETIME);
                return Ok(([(header::SET_COOKIE, cookie)], Redirect::to(&next)).into_response());
            }
        };
        dashboard.auth.count_refusal(SIGN_IN, error);
        Ok((StatusCode::UNAUTHORIZED, caller.show(&SignIn { next, error: Some(error.into()) })).into_response())
    }
}

/// Only a local dashboard takes its token in the address, as that one lasts no longer than its process.
pub async fn form(State(dashboard): Served, Extension(caller): CallerResult, RawQuery(query): RawQuery) -> Answer {
    let attempt: Attempt = fields(query.as_deref())?;
    if dashboard.auth.is_open() || (caller.viewer.is_local && !attempt.token.is_empty()) {
        return attempt.answer(&dashboard, caller);
    }
    Ok(caller.show(&SignIn { next: attempt.next, error: None }))
}

pub async fn sign_in(State(dashboard): Served, Extension(caller): CallerResult, form: String) -> Answer {
    fields::<Attempt>(Some(&form))?.answer(&dashboard, caller)
}

pub async fn sign_out(State(dashboard): Served, headers: HeaderMap) -> Answer {
    let hash = hash_of_cookie(&headers, dashboard.listening);
    dashboard.sessions.lock().retain(|session| Some(session.hash) != hash);
    Ok(([(header::SET_COOKIE, cookie(dashboard.listening, "", Duration::ZERO))], Redirect::to(SIGN_IN)).into_response())
}
