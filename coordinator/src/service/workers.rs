//! `flakesift.worker.v1.WorkerService`.

use std::time::Duration;

use flakesift_core::worker::{Profile, RunProgress};
use flakesift_planner::scheduler::{FreeSlot, Task, UnknownWorker, WorkerId};
use flakesift_proto::{
    WORKER_PROTOCOL_VERSION, millis,
    worker::{self, worker_service_server::WorkerService},
};
use flakesift_snapshot::{Source, chunks};
use tokio::sync::oneshot;
use tokio_stream::StreamExt;
use tonic::{Request, Response, Status};

use super::{Answer, Answers, check_labels, job_id};
use crate::{
    engine::Engine,
    error::{Error, check_name, invalid},
    handle::Coordinator,
    history::carrying,
    job::Job,
};

/// A lease outlasts this many heartbeats. They are frequent anyway, since they are what stops unwanted runs.
const HEARTBEATS_PER_LEASE: u32 = 6;
const LONGEST_HEARTBEAT: Duration = Duration::from_secs(2);

fn unknown(error: UnknownWorker) -> Status {
    Status::not_found(error.to_string())
}

fn encode(Task { attempt, job, run, first_slot }: Task) -> worker::Task {
    let timeout_millis = run.as_ref().map_or(0, |run| millis(run.timeout));
    let silence_millis = run.as_ref().and_then(|run| run.silence).map_or(0, millis);
    let run = run.map(|run| (&run.spec).into());
    worker::Task { attempt, job: job.to_string(), run, timeout_millis, first_slot, silence_millis }
}

#[tonic::async_trait]
impl WorkerService for Coordinator {
    type DownloadBlobsStream = Answers<worker::DownloadBlobsResponse>;

    async fn hello(&self, request: Request<worker::HelloRequest>) -> Answer<worker::HelloResponse> {
        let worker::HelloRequest { protocol_version, worker, name, version, slots, labels, first_slot, drained } =
            request.into_inner();
        if protocol_version != WORKER_PROTOCOL_VERSION {
            return Err(Status::failed_precondition(format!(
                "the worker speaks protocol {protocol_version} and the coordinator {WORKER_PROTOCOL_VERSION}; run the same release on both"
            )));
        }
        check_name("a worker's name", &name).and(check_name("a version", &version)).and(check_labels(&labels))?;
        if !(1..=Profile::MOST_SLOTS).contains(&slots) {
            return Err(invalid(format!("a worker has from 1 to {} slots", Profile::MOST_SLOTS)).into());
        }
        tracing::info!(worker = name, slots, ?labels, "a worker has joined");
        let profile = Profile { name, version, slots, labels, first_slot, drained };
        if !self.ask(move |engine| engine.scheduler.join(WorkerId(worker), profile, engine.now())).await? {
            return Err(Status::resource_exhausted(
                "the coordinator has all the workers that it may. Use fewer, with more slots each",
            ));
        }
        let heartbeat = (self.config.lease / HEARTBEATS_PER_LEASE).min(LONGEST_HEARTBEAT);
        Ok(Response::new(worker::HelloResponse { heartbeat_millis: millis(heartbeat) }))
    }

    async fn heartbeat(&self, request: Request<worker::HeartbeatRequest>) -> Answer<worker::HeartbeatResponse> {
        let worker::HeartbeatRequest { worker, attempts, mut jobs, stopping } = request.into_inner();
        let held = |worker::Attempt { id, tests_ended, has_failure, in_test_millis }| {
            (id, RunProgress { tests_ended, has_failure, in_test: Duration::from_millis(in_test_millis) })
        };
        let holds: Vec<_> = attempts.into_iter().map(held).collect();
        let hear = move |engine: &mut Engine| {
            let orders = engine.scheduler.heartbeat(WorkerId(worker), &holds, stopping, engine.now())?;
            jobs.retain(|job| !job.parse().is_ok_and(|id| engine.jobs.contains_key(&id)));
            Ok(worker::HeartbeatResponse { unwanted: orders.unwanted, ended_jobs: jobs, drained: orders.drained })
        };
        self.ask(hear).await?.map(Response::new).map_err(unknown)
    }

    async fn goodbye(&self, request: Request<worker::GoodbyeRequest>) -> Answer<worker::GoodbyeResponse> {
        let worker = WorkerId(request.get_ref().worker);
        self.ask(move |engine| engine.scheduler.leave(worker)).await?;
        Ok(Response::new(worker::GoodbyeResponse {}))
    }

    async fn lease(&self, request: Request<worker::LeaseRequest>) -> Answer<worker::LeaseResponse> {
        let worker::LeaseRequest { worker, slot, after_attempt } = request.into_inner();
        let (waiter, task) = oneshot::channel();
        self.ask(move |engine| engine.offer(FreeSlot { worker: WorkerId(worker), slot, after_attempt }, waiter))
            .await?
            .map_err(unknown)?;
        // The waiter is dropped if the worker is given up, and its next call finds that out.
        Ok(Response::new(worker::LeaseResponse { task: task.await.ok().flatten().map(encode) }))
    }

    async fn get_job(&self, request: Request<worker::GetJobRequest>) -> Answer<worker::GetJobResponse> {
        let id = job_id(&request.get_ref().job)?;
        let describe = move |engine: &mut Engine| {
            let Job { stored, secrets, .. } = engine.jobs.get(&id)?;
            let mut execution = stored.spec.execution.clone()?;
            execution.env.extend(secrets.clone());
            // A history that cannot be read ends the job once its suite is listed.
            let wanted = stored.listing.is_empty().then(|| carrying::wanted_inputs(&engine.store, &stored.spec).ok());
            Some(worker::GetJobResponse {
                execution: Some(execution),
                seed: stored.spec.seed,
                listing: stored.listing.clone(),
                wanted_inputs: wanted.flatten().flatten().map(|names| worker::WantedInputs { names }),
                changed_files: stored.spec.change.iter().flat_map(|change| change.files.clone()).collect(),
            })
        };
        self.ask(describe).await?.map(Response::new).ok_or_else(|| Status::not_found("the job is not running"))
    }

    async fn download_blobs(
        &self,
        request: Request<worker::DownloadBlobsRequest>,
    ) -> Answer<Self::DownloadBlobsStream> {
        let locate = |this: &Self| {
            let source = |digest| {
                Ok((Source::File(this.blobs()?.find(&digest)?), digest)).map(|(source, digest)| (digest, source))
            };
            request.into_inner().digests.into_iter().map(source).collect::<Result<Vec<_>, Error>>()
        };
        let blobs = self.in_background(locate).await.map_err(|error| Status::not_found(error.to_string()))?;
        let respond =
            |chunk: Result<_, _>| Ok(worker::DownloadBlobsResponse { chunk: Some(chunk.map_err(Error::Snapshot)?) });
        Ok(Response::new(Box::pin(chunks(blobs).map(respond))))
    }

    async fn complete(&self, request: Request<worker::CompleteRequest>) -> Answer<worker::CompleteResponse> {
        let worker::CompleteRequest { worker, attempt, fingerprint, ending } = request.into_inner();
        let ending = ending.ok_or_else(|| invalid("the request has no ending"))?;
        let complete =
            move |engine: &mut Engine, reply| engine.complete((WorkerId(worker), attempt), fingerprint, ending, reply);
        self.ask_later(complete).await?.map_err(Status::internal)?;
        Ok(Response::new(worker::CompleteResponse {}))
    }
}
