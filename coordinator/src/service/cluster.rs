//! `flakesift.v1.ClusterService`.

use flakesift_planner::scheduler::WorkerStatus;
use flakesift_proto::{
    MAX_MESSAGE_BYTES, millis,
    v1::{self, WorkerState, cluster_service_server::ClusterService},
};
use flakesift_snapshot::MOST_ENTRIES;
use tonic::{Request, Response, Status};

use super::Answer;
use crate::handle::Coordinator;

fn describe(WorkerStatus { profile, stopping, running, runs, silent_for }: WorkerStatus) -> v1::Worker {
    let state = match (stopping, profile.drained, running) {
        (true, ..) => WorkerState::Stopping,
        (false, false, _) => WorkerState::Ready,
        (false, true, 0) => WorkerState::Drained,
        (false, true, _) => WorkerState::Draining,
    };
    v1::Worker {
        name: profile.name,
        state: state.into(),
        slots: profile.slots,
        busy_slots: running,
        labels: profile.labels,
        version: profile.version,
        runs,
        silent_millis: millis(silent_for),
    }
}

#[tonic::async_trait]
impl ClusterService for Coordinator {
    async fn get_limits(&self, _: Request<v1::GetLimitsRequest>) -> Answer<v1::GetLimitsResponse> {
        Ok(Response::new(v1::GetLimitsResponse {
            version: env!("CARGO_PKG_VERSION").into(),
            snapshot_bytes: self.config.snapshot_bytes,
            snapshot_entries: MOST_ENTRIES,
            tests_per_job: self.config.most_tests as u64,
            running_jobs: self.config.most_jobs as u64,
            message_bytes: MAX_MESSAGE_BYTES as u64,
            connections: self.config.most_connections as u64,
        }))
    }

    async fn list_workers(&self, _: Request<v1::ListWorkersRequest>) -> Answer<v1::ListWorkersResponse> {
        let statuses = self.ask(|engine| engine.scheduler.workers(engine.now())).await?;
        let mut workers: Vec<v1::Worker> = statuses.into_iter().map(describe).collect();
        workers.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(Response::new(v1::ListWorkersResponse { workers }))
    }

    async fn drain_worker(&self, request: Request<v1::DrainWorkerRequest>) -> Answer<v1::DrainWorkerResponse> {
        let v1::DrainWorkerRequest { name, undo } = request.into_inner();
        let wanted = name.clone();
        if self.ask(move |engine| engine.scheduler.drain(&wanted, !undo)).await? == 0 {
            return Err(Status::not_found(format!(
                "there is no worker called {name:.253?}. `flakesift workers` lists them"
            )));
        }
        tracing::info!(worker = name, drained = !undo, "a worker's state was changed");
        Ok(Response::new(v1::DrainWorkerResponse {}))
    }
}
