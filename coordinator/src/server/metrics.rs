//! The coordinator's state, for Prometheus.

use std::sync::{Arc, atomic::Ordering};

use axum::{
    extract::State,
    http::{HeaderName, StatusCode, header},
};
use prometheus_client::{
    encoding::text::encode,
    metrics::{counter::ConstCounter, gauge::ConstGauge},
    registry::Registry,
};

use super::auth::Authorizer;
use crate::{engine::Engine, handle::Coordinator};

const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Served = State<(Coordinator, Arc<Authorizer>)>;

struct Metrics(Registry);

impl Metrics {
    fn gauge(&mut self, name: &str, help: &str, value: u64) {
        self.0.register(name, help, ConstGauge::new(value as i64));
    }

    fn counter(&mut self, name: &str, help: &str, value: u64) {
        self.0.register(name, help, ConstCounter::new(value));
    }

    fn of(engine: &mut Engine) -> Self {
        let mut metrics = Self(Registry::with_prefix("flakesift"));
        let waiting = engine
            .jobs
            .values()
            .filter_map(|job| job.describe().progress)
            .map(|progress| u64::from(progress.runs_waiting));
        metrics.gauge("queue_depth", "Runs that are known to be needed and have not started", waiting.sum());
        metrics.gauge("jobs_running", "Jobs that have not ended", engine.jobs.len() as u64);

        let workers = engine.scheduler.workers(engine.now());
        let ready = workers.iter().filter(|worker| !worker.stopping && !worker.profile.drained);
        metrics.gauge("workers", "Workers that have been heard from within a lease's time", workers.len() as u64);
        metrics.gauge(
            "slots",
            "Slots of the workers that take runs",
            ready.map(|worker| u64::from(worker.profile.slots)).sum(),
        );
        metrics.gauge(
            "slots_busy",
            "Runs that are going",
            workers.iter().map(|worker| u64::from(worker.running)).sum(),
        );

        let totals = engine.scheduler.totals();
        metrics.counter("runs", "Runs that were counted", totals.runs);
        metrics.counter("outcomes", "Outcomes of tests in those runs", totals.outcomes);
        metrics.counter("faults", "Attempts that a worker could not execute", totals.faults);
        metrics.counter(
            "expired_leases",
            "Attempts that were given up because their worker was silent",
            totals.expired_leases,
        );
        metrics.counter("dropped_results", "Results that were late or repeated", totals.dropped_results);
        metrics.counter("moved_runs", "Runs that were taken from a slow worker", totals.moved_runs);
        metrics.counter("store_failures", "Writes of results that failed", engine.store_failures);
        metrics
    }
}

pub(super) async fn scrape(
    State((coordinator, auth)): Served,
) -> Result<([(HeaderName, &'static str); 1], String), StatusCode> {
    let mut metrics = coordinator.ask(Metrics::of).await.map_err(|_| StatusCode::SERVICE_UNAVAILABLE)?;
    metrics.counter(
        "refused_requests",
        "Requests with a wrong token, or over the limit of connections",
        auth.refusals.load(Ordering::Relaxed),
    );
    metrics.gauge("store_bytes", "The size of the database", coordinator.store.database_bytes());
    metrics.gauge(
        "cache_bytes",
        "The size of the snapshots' files",
        coordinator.blobs.as_ref().map_or(0, |blobs| blobs.used_bytes()),
    );
    let mut text = String::new();
    encode(&mut text, &metrics.0).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(([(header::CONTENT_TYPE, CONTENT_TYPE)], text))
}

/// It answers once the engine does.
pub(super) async fn health(State((coordinator, _)): Served) -> Result<&'static str, StatusCode> {
    coordinator.ask(|_| "ok\n").await.map_err(|_| StatusCode::SERVICE_UNAVAILABLE)
}
