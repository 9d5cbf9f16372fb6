//! Decides whether a request may go on, from its headers alone. A refused one is never read.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};

use axum::{
    extract::{Request, State},
    http::{HeaderMap, StatusCode, header},
    middleware::Next,
    response::{IntoResponse, Response},
};
use sha2::{Digest, Sha256};
use subtle::{Choice, ConstantTimeEq};
use tonic::{Code, Status, transport::server::TlsConnectInfo};

use super::connections::ConnectionStatus;

pub(super) const HEALTH_PATH: &str = "/healthz";
const SHORTEST_TOKEN: usize = 16;
/// All that the read token allows. Whatever else is added to the API needs the submit token until it is named here.
const READING: [&str; 23] = [
    "/flakesift.v1.AnalysisService/Classify",
    "/flakesift.v1.AnalysisService/Score",
    "/flakesift.v1.ClusterService/GetLimits",
    "/flakesift.v1.ClusterService/ListWorkers",
    "/flakesift.v1.HistoryService/Bisect",
    "/flakesift.v1.HistoryService/CompareCommits",
    "/flakesift.v1.HistoryService/ExportResults",
    "/flakesift.v1.HistoryService/GetHistory",
    "/flakesift.v1.HistoryService/GetStandings",
    "/flakesift.v1.HistoryService/ListFlakyTests",
    "/flakesift.v1.HistoryService/ListProjects",
    "/flakesift.v1.HistoryService/ListStandingChanges",
    "/flakesift.v1.HistoryService/ListUnstableTests",
    "/flakesift.v1.HistoryService/SampleHistories",
    "/flakesift.v1.HistoryService/Triage",
    "/flakesift.v1.JobService/GetJob",
    "/flakesift.v1.JobService/GetOverview",
    "/flakesift.v1.JobService/GetReplay",
    "/flakesift.v1.JobService/ListFeatures",
    "/flakesift.v1.JobService/ListJobs",
    "/flakesift.v1.JobService/ListResults",
    "/flakesift.v1.JobService/WatchJob",
    "/metrics",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Includes reading.
    Submit,
    Work,
    Read,
}

impl Role {
    /// Nothing for what is open to all.
    fn needed_for(path: &str) -> Option<Self> {
        if path == HEALTH_PATH || path.starts_with("/grpc.health.") || path.starts_with("/grpc.reflection.") {
            None
        } else if path.starts_with("/flakesift.worker.") {
            Some(Self::Work)
        } else {
            Some(if READING.contains(&path) { Self::Read } else { Self::Submit })
        }
    }

    fn token_name(self) -> &'static str {
        match self {
            Self::Submit => "submit",
            Self::Work => "worker",
            Self::Read => "read",
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum InvalidToken {
    #[error("a token needs at least {SHORTEST_TOKEN} ASCII characters and no spaces. `openssl rand -hex 32` makes one")]
    Weak,
    #[error("one token is given for two roles. Make one for each")]
    Shared,
}

/// Only their hashes are kept, which are all of one length.
#[derive(Default)]
pub struct Tokens(Vec<([u8; 32], Role)>);

impl Tokens {
    /// A role can have several, so that one can be replaced without a gap.
    pub fn add(&mut self, role: Role, token: &str) -> Result<(), InvalidToken> {
        if token.len() < SHORTEST_TOKEN || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(InvalidToken::Weak);
        }
        if self.role_of(token.as_bytes()).is_some_and(|other| other != role) {
            return Err(InvalidToken::Shared);
        }
        self.0.push((Sha256::digest(token).into(), role));
        Ok(())
    }

    /// Takes the same time whichever token it is, and however much of one.
    fn role_of(&self, token: &[u8]) -> Option<Role> {
        let hash = Sha256::digest(token);
        let has = |role| {
            self.0
                .iter()
                .filter(|(_, own)| *own == role)
                .fold(Choice::from(0), |found, (known, _)| found | known.ct_eq(&hash))
        };
        let matches = [Role::Submit, Role::Work, Role::Read].map(|role| (role, has(role)));
        matches.into_iter().find(|(_, found)| bool::from(*found)).map(|(role, _)| role)
    }

    /// `session` is the role of a browser that has signed in.
    fn check(&self, headers: &HeaderMap, session: Option<Role>, needed: Role) -> Result<(), Status> {
        let header = headers.get(header::AUTHORIZATION).and_then(|header| header.to_str().ok()?.split_once(' '));
        let token = header.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| token.trim());
        let wanted = needed.token_name();
        match session.map(Some).or_else(|| token.map(|token| self.role_of(token.as_bytes()))) {
            _ if self.0.is_empty() => Ok(()),
            Some(Some(role)) if role == needed || (role, needed) == (Role::Submit, Role::Read) => Ok(()),
            Some(Some(role)) => Err(Status::permission_denied(format!(
                "this needs the coordinator's {wanted} token, and the {} token was given",
                role.token_name()
            ))),
            Some(None) => Err(Status::unauthenticated(format!(
                "the coordinator does not know this token. Give its {wanted} token"
            ))),
            None => Err(Status::unauthenticated(format!(
                "the coordinator needs its {wanted} token. Give it by --token-file or FLAKESIFT_TOKEN, or as the header \"authorization: Bearer TOKEN\""
            ))),
        }
    }
}

/// Takes a request's headers, and lets it through only if its token has the role that the call needs.
pub(super) struct Authorizer {
    tokens: Tokens,
    most_connections: usize,
    pub refusals: AtomicU64,
}

impl Authorizer {
    pub fn new(tokens: Tokens, most_connections: usize) -> Self {
        Self { tokens, most_connections, refusals: AtomicU64::new(0) }
    }

    /// It has no tokens.
    pub fn is_open(&self) -> bool {
        self.tokens.0.is_empty()
    }

    pub fn role_of(&self, token: &str) -> Option<Role> {
        self.tokens.role_of(token.as_bytes())
    }

    pub fn permits(&self, headers: &HeaderMap, session: Option<Role>, needed: Role) -> bool {
        self.tokens.check(headers, session, needed).is_ok()
    }

    pub fn count_refusal(&self, path: &str, reason: &str) {
        self.refusals.fetch_add(1, Ordering::Relaxed);
        tracing::debug!(path, reason, "refused a request");
    }

    pub fn admit(&self, request: &Request, session: Option<Role>, needed: Role) -> Result<(), Status> {
        let extensions = request.extensions();
        let admission = extensions.get::<ConnectionStatus>().or_else(|| extensions.get().map(TlsConnectInfo::get_ref));
        if admission.is_some_and(|admission| admission.is_over_the_limit) {
            return Err(Status::resource_exhausted(format!(
                "the coordinator has its limit of {} connections. Try again later, or raise --max-connections",
                self.most_connections
            )));
        }
        self.tokens.check(request.headers(), session, needed)?;
        admission.into_iter().for_each(ConnectionStatus::trust);
        Ok(())
    }
}

pub(super) async fn guard(State(auth): State<Arc<Authorizer>>, request: Request, next: Next) -> Response {
    let refusal = Role::needed_for(request.uri().path()).and_then(|needed| auth.admit(&request, None, needed).err());
    let Some(refusal) = refusal else { return next.run(request).await };
    auth.count_refusal(request.uri().path(), refusal.message());
    if request.headers().get(header::CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"))
    {
        return refusal.into_http();
    }
    let status = http_status(refusal.code());
    (status, [(header::WWW_AUTHENTICATE, "Bearer")], format!("{}\n", refusal.message())).into_response()
}

pub(super) fn http_status(code: Code) -> StatusCode {
    match code {
        Code::InvalidArgument => StatusCode::BAD_REQUEST,
        Code::Unauthenticated => StatusCode::UNAUTHORIZED,
        Code::PermissionDenied => StatusCode::FORBIDDEN,
        Code::NotFound => StatusCode::NOT_FOUND,
        Code::ResourceExhausted | Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    }
}
