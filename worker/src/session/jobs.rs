//! What a worker keeps for each job that it has had a task of, and the execution of such a task.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Context, anyhow};
use flakesift_client::Backoff;
use flakesift_core::{
    order::Order,
    run::{Load, Parallelism, RunSpec},
    suite::Suite,
};
use flakesift_proto::{
    decompress,
    v1::Digest,
    worker::{DownloadBlobsRequest, GetJobRequest, GetJobResponse, Listing, Task, complete_request::Ending},
};
use flakesift_snapshot::Receiver;
use futures::{
    FutureExt, TryStreamExt,
    future::{BoxFuture, Shared},
};
use tokio::sync::OnceCell;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};
use tonic::Status;

use super::{Stub, locked, will_pass};
use crate::{
    error::TaskError,
    executor::{Executor, Request},
    masking::secrets_of,
    shared_progress::SharedProgress,
    workspace::{Download, Workspace, Workspaces},
};

/// Beyond those that are running. Each may have a fork server for every slot.
const MOST_IDLE_JOBS: usize = 4;
/// Of one run's failures. Later ones keep only their type.
const MOST_MESSAGE_BYTES: usize = 32 << 20;

/// Dropping an executor waits for its processes, so that is done on another thread.
struct Prepared {
    parts: Option<(Executor, Option<Workspace>)>,
    tracker: TaskTracker,
}

impl Drop for Prepared {
    fn drop(&mut self) {
        let parts = self.parts.take();
        self.tracker.spawn_blocking(move || drop(parts));
    }
}

struct Listed {
    suite: Suite,
    seed: u64,
    hints: String,
}

struct PreparedJob {
    id: String,
    /// A task of its own, so that a setup goes on when the attempt that began it is taken away.
    prepared: Shared<BoxFuture<'static, Result<Arc<Prepared>, Arc<TaskError>>>>,
    listed: OnceCell<Listed>,
}

pub(super) struct Jobs {
    stub: Stub,
    workspaces: Option<Arc<Workspaces>>,
    /// The latest used last.
    kept: Mutex<Vec<Arc<PreparedJob>>>,
    tracker: TaskTracker,
}

fn fault(error: impl Into<anyhow::Error>) -> TaskError {
    TaskError::Fault(error.into())
}

impl Jobs {
    pub fn new(stub: Stub, workspaces: Option<Arc<Workspaces>>) -> Self {
        Self { stub, workspaces, kept: Mutex::default(), tracker: TaskTracker::new() }
    }

    pub fn ids(&self) -> Vec<String> {
        locked(&self.kept).iter().map(|job| job.id.clone()).collect()
    }

    pub fn forget(&self, is_over: impl Fn(&str) -> bool) {
        locked(&self.kept).retain(|job| !is_over(&job.id));
    }

    /// Waits until nothing of any job is left. No task may be executing.
    pub async fn close(&self) {
        self.forget(|_| true);
        self.tracker.close();
        self.tracker.wait().await;
    }

    fn get(&self, id: &str) -> Arc<PreparedJob> {
        let mut kept = locked(&self.kept);
        let job = kept.iter().position(|job| job.id == id).map(|at| kept.remove(at)).unwrap_or_else(|| {
            let preparing = prepare(self.stub.clone(), id.to_owned(), self.workspaces.clone(), self.tracker.clone());
            let preparing = AbortOnDropHandle::new(self.tracker.spawn(preparing));
            let prepared =
                preparing.map(|ended| ended.unwrap_or_else(|error| Err(fault(error))).map(Arc::new).map_err(Arc::new));
            Arc::new(PreparedJob { id: id.to_owned(), prepared: prepared.boxed().shared(), listed: OnceCell::new() })
        });
        kept.push(job.clone());
        let is_idle = |job: &Arc<PreparedJob>| Arc::strong_count(job) == 1;
        if let Some(oldest) =
            kept.iter().position(is_idle).filter(|_| kept.iter().filter(|job| is_idle(job)).count() > MOST_IDLE_JOBS)
        {
            kept.remove(oldest);
        }
        job
    }

    /// Also gives the fingerprint of what executed it.
    pub async fn execute(
        &self,
        task: &Task,
        slot: u32,
        shared_progress: SharedProgress,
    ) -> (String, Result<Ending, TaskError>) {
        let job = self.get(&task.job);
        let prepared = job.prepared.clone().await;
        match prepared.as_ref().map(|prepared| &prepared.parts).map_err(|error| &**error) {
            Ok(Some((executor, _))) => {
                (executor.fingerprint(), self.execute_with(executor, &job, task, slot, shared_progress).await)
            }
            Ok(None) => (String::new(), Err(fault(anyhow!("the job has ended")))),
            Err(error) => {
                // The next task starts afresh.
                locked(&self.kept).retain(|other| !Arc::ptr_eq(other, &job));
                (String::new(), Err(error.reworded(std::convert::identity)))
            }
        }
    }

    async fn execute_with(
        &self,
        executor: &Executor,
        job: &PreparedJob,
        task: &Task,
        slot: u32,
        shared_progress: SharedProgress,
    ) -> Result<Ending, TaskError> {
        let slot = task.first_slot + slot;
        let Some(spec) = task.run.clone() else {
            let GetJobResponse { changed_files, wanted_inputs, .. } = describe(self.stub.clone(), &task.job).await?;
            let mut listing = executor.list(slot, task.attempt, &changed_files).await?;
            if let Some(wanted) = wanted_inputs {
                listing.inputs = Some(executor.present_inputs(wanted.names).await?);
            }
            return Ok(Ending::Listing(listing));
        };
        let fetch = || async {
            let GetJobResponse { seed, listing, .. } = describe(self.stub.clone(), &task.job).await?;
            let decode = move || {
                let listing: Listing = decompress(&listing).map_err(fault)?;
                Ok((
                    Listed { suite: listing.suite().map_err(fault)?, seed, hints: listing.hints },
                    listing.source_digests,
                ))
            };
            let (listed, digests) = tokio::task::spawn_blocking(decode).await.map_err(fault)??;
            executor.check_version(&digests).map(|()| listed)
        };
        let Listed { suite, seed, hints } = job.listed.get_or_try_init(fetch).await?;
        let spec = RunSpec::try_from(spec).map_err(fault)?;
        spec.check(suite).map_err(fault)?;
        let tests = spec.order.tests(suite, *seed);
        let names = || spec.load.modules(suite, &tests).into_iter().map(|module| suite.module_name(module)).collect();
        let request = Request {
            modules: (spec.load != Load::Suite).then(names),
            tests: tests.iter().map(|&test| (test, suite.id(test))).collect(),
            seeds: spec.seeds,
            launch: spec.launch,
            variation: spec.variation.as_ref(),
            is_drawn: matches!(spec.order, Order::Drawn { .. }),
            wants_snapshots: spec.wants_snapshots(),
            isolation: spec.isolation,
            slots: match spec.parallelism {
                // Nothing else of the job runs beside copies of a run, so every slot's number is free.
                Parallelism::Copies(copies) => (task.first_slot..).take(copies.into()).collect(),
                Parallelism::Any | Parallelism::Solo => vec![slot],
            },
            run: task.attempt,
            test_timeout: Duration::from_millis(task.timeout_millis),
            silence: Duration::from_millis(task.silence_millis),
            is_whole: tests.len() == suite.len(),
            hints,
            shared_progress,
        };
        let mut result = executor.run(&request).await?;
        result.beside = spec.parallelism.processes() - 1;
        if !spec.wants_durations() {
            result.durations.clear();
        }
        let mut bytes = 0;
        for non_pass in &mut result.non_passes {
            bytes += non_pass.failure.message.len();
            if bytes > MOST_MESSAGE_BYTES {
                non_pass.failure.message.clear();
            }
        }
        Ok(Ending::Result(result.into()))
    }
}

async fn describe(mut stub: Stub, job: &str) -> Result<GetJobResponse, TaskError> {
    let mut backoff = Backoff::endless();
    loop {
        match stub.get_job(GetJobRequest { job: job.to_owned() }).await {
            Ok(described) => return Ok(described.into_inner()),
            Err(status) if will_pass(&status) && backoff.wait().await => {}
            Err(status) => return Err(fault(anyhow!("{}", status.message()))),
        }
    }
}

async fn prepare(
    stub: Stub,
    job: String,
    workspaces: Option<Arc<Workspaces>>,
    tracker: TaskTracker,
) -> Result<Prepared, TaskError> {
    let mut execution = describe(stub.clone(), &job).await?.execution.unwrap_or_default();
    let (secrets, mut workspace) = (secrets_of(&mut execution), None);
    let masked = |error: TaskError| error.masked(&secrets);
    if let Some(snapshot) = &execution.snapshot {
        let workspaces = workspaces.context("this worker has no folder for snapshots").map_err(TaskError::Refusal)?;
        let ready = workspace.insert(workspaces.prepare(snapshot, &execution, &stub).await.map_err(masked)?);
        execution.project_dir = ready.project.to_string_lossy().into_owned();
    } else if !execution.setup.is_empty() {
        crate::sandbox::run_setup(&execution, execution.project_dir.as_ref()).await.map_err(masked)?;
    }
    let executor = Executor::prepare(execution, workspace.as_ref().map(Workspace::builds)).await;
    workspace.iter().for_each(Workspace::measure_again);
    Ok(Prepared { parts: Some((executor?, workspace)), tracker })
}

impl Download for Stub {
    async fn download(&self, digests: Vec<Digest>, receiver: Receiver) -> anyhow::Result<bool> {
        let receive = async {
            let responses = self.clone().download_blobs(DownloadBlobsRequest { digests }).await?.into_inner();
            receiver
                .receive(responses.map_ok(|response| response.chunk.unwrap_or_default()).map_err(anyhow::Error::from))
                .await
        };
        match receive.await.map_err(anyhow::Error::downcast::<Status>) {
            Ok(()) => Ok(true),
            Err(Ok(status)) if flakesift_client::is_transient(&status) => Ok(false),
            Err(Ok(status)) => Err(anyhow!("{}", status.message())),
            Err(Err(error)) => Err(error),
        }
    }
}
