//! Offers a coordinator on the network: gRPC on one listener, and the dashboard and metrics over HTTP on another.
//!
//! Connections go in, and only requests that [`auth`] has let through reach the services. A coordinator inside
//! `flakesift run` has no server.

mod auth;
mod connections;
mod metrics;
mod web;

use std::{sync::Arc, time::Duration};

use axum::{Router, middleware::from_fn_with_state, routing::get};
use flakesift_proto::{
    MAX_MESSAGE_BYTES, MAX_WORKER_MESSAGE_BYTES, PUBLIC_DESCRIPTORS,
    v1::{
        analysis_service_server::AnalysisServiceServer, cluster_service_server::ClusterServiceServer,
        history_service_server::HistoryServiceServer, job_service_server::JobServiceServer,
        snapshot_service_server::SnapshotServiceServer,
    },
    worker::worker_service_server::WorkerServiceServer,
};
use tokio::net::TcpListener;
use tonic::{service::Routes, transport::ServerTlsConfig};
use tonic_health::{ServingStatus, server::HealthReporter};

use self::auth::Authorizer;
use crate::handle::Coordinator;

pub use self::auth::{InvalidToken, Role, Tokens};

/// A connection that died without a word is noticed within twice this.
const KEEP_ALIVE: Duration = Duration::from_secs(20);
/// A worker of the most slots has a lease and a few results going for each.
const MOST_CALLS_PER_CONNECTION: u32 = 8192;
const HEALTH_NAMES: [&str; 6] = [
    "",
    "flakesift.v1.AnalysisService",
    "flakesift.v1.ClusterService",
    "flakesift.v1.HistoryService",
    "flakesift.v1.JobService",
    "flakesift.v1.SnapshotService",
];

#[derive(Debug, thiserror::Error)]
pub enum ServerError {
    #[error("cannot set up TLS. Give the certificate, its key and any authority as PEM files")]
    Tls(#[source] tonic::transport::Error),
    #[error(transparent)]
    Transport(#[from] tonic::transport::Error),
    #[error(transparent)]
    Listener(#[from] std::io::Error),
    #[error(transparent)]
    Reflection(#[from] tonic_reflection::server::Error),
}

/// The services, with no check of who calls them.
pub fn services(coordinator: &Coordinator) -> Routes {
    let handle = || coordinator.clone();
    Routes::new(JobServiceServer::new(handle()).max_decoding_message_size(MAX_MESSAGE_BYTES))
        .add_service(SnapshotServiceServer::new(handle()).max_decoding_message_size(MAX_MESSAGE_BYTES))
        .add_service(ClusterServiceServer::new(handle()).max_decoding_message_size(MAX_MESSAGE_BYTES))
        .add_service(AnalysisServiceServer::new(handle()).max_decoding_message_size(MAX_MESSAGE_BYTES))
        .add_service(HistoryServiceServer::new(handle()).max_decoding_message_size(MAX_MESSAGE_BYTES))
        .add_service(WorkerServiceServer::new(handle()).max_decoding_message_size(MAX_WORKER_MESSAGE_BYTES))
}

pub struct Server {
    coordinator: Coordinator,
    auth: Arc<Authorizer>,
    transport: tonic::transport::Server,
    has_tls: bool,
    health: HealthReporter,
}

impl Server {
    /// With no tokens at all, every caller may do everything.
    pub fn new(coordinator: Coordinator, tokens: Tokens, tls: Option<ServerTlsConfig>) -> Result<Self, ServerError> {
        let mut transport = tonic::transport::Server::builder()
            .http2_keepalive_interval(Some(KEEP_ALIVE))
            .http2_keepalive_timeout(Some(KEEP_ALIVE))
            .max_concurrent_streams(MOST_CALLS_PER_CONNECTION);
        let has_tls = tls.is_some();
        if let Some(tls) = tls {
            transport = transport.tls_config(tls.timeout(KEEP_ALIVE)).map_err(ServerError::Tls)?;
        }
        let auth = Authorizer::new(tokens, coordinator.config.most_connections).into();
        Ok(Self { coordinator, auth, transport, has_tls, health: HealthReporter::new() })
    }

    /// Serves until it is dropped.
    pub async fn serve_grpc(&self, listener: TcpListener) -> Result<(), ServerError> {
        self.report_health(ServingStatus::Serving).await;
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(PUBLIC_DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        let health = tonic_health::server::HealthService::from_health_reporter(self.health.clone());
        let routes = services(&self.coordinator)
            .add_service(tonic_health::pb::health_server::HealthServer::new(health))
            .add_service(reflection().build_v1()?)
            .add_service(reflection().build_v1alpha()?);
        let guard = from_fn_with_state(self.auth.clone(), auth::guard);
        self.serve(self.transport.clone(), routes.into_axum_router().layer(guard), listener).await
    }

    /// Serves the dashboard, `/metrics` and `/healthz` until it is dropped.
    pub async fn serve_http(&self, listener: TcpListener) -> Result<(), ServerError> {
        let (coordinator, auth, address) = (self.coordinator.clone(), self.auth.clone(), listener.local_addr()?);
        let monitoring = Router::new()
            .route("/metrics", get(metrics::scrape))
            .route(auth::HEALTH_PATH, get(metrics::health))
            .route_layer(from_fn_with_state(auth.clone(), auth::guard))
            .with_state((coordinator.clone(), auth.clone()));
        let listening =
            web::Listening { port: address.port(), is_loopback: address.ip().is_loopback(), has_tls: self.has_tls };
        let router = web::router(coordinator, auth, listening).merge(monitoring);
        self.serve(self.transport.clone().accept_http1(true), router, listener).await
    }

    /// Tells health checks that no new callers should come.
    pub async fn announce_stop(&self) {
        self.report_health(ServingStatus::NotServing).await;
    }

    async fn report_health(&self, status: ServingStatus) {
        for service in HEALTH_NAMES {
            self.health.set_service_status(service, status).await;
        }
    }

    async fn serve(
        &self,
        mut transport: tonic::transport::Server,
        router: Router,
        listener: TcpListener,
    ) -> Result<(), ServerError> {
        let incoming = connections::accept(listener, self.coordinator.config.most_connections);
        Ok(transport.add_routes(router.into()).serve_with_incoming(incoming).await?)
    }
}
