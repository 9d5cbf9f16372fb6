//! A worker's conversation with its coordinator.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use anyhow::{Context, Result};
use flakesift_core::{
    run::{Company, Load, RunSpec},
    suite::Suite,
};
use flakesift_proto::{
    MAX_MESSAGE_BYTES, WORKER_PROTOCOL_VERSION,
    worker::{
        CompleteRequest, GetJobRequest, GetJobResponse, HelloRequest, LeaseRequest, RenewRequest, Task,
        complete_request::Ending, worker_service_client::WorkerServiceClient,
    },
};
use futures::{
    SinkExt, StreamExt, TryFutureExt, TryStreamExt,
    future::{try_join, try_join_all},
};
use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;
use tonic::transport::Channel;

use crate::executor::{Executor, Request, Trouble};

/// For each slot.
const MOST_UNACKNOWLEDGED: usize = 32;

pub struct Options {
    pub name: String,
    /// How many runs may go on at once.
    pub slots: u32,
}

/// Executes the coordinator's tasks until `stop`. When this returns, no test process is left.
pub async fn serve(channel: Channel, options: Options, stop: CancellationToken) -> Result<()> {
    let mut client = WorkerServiceClient::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES);
    let hello = client.hello(HelloRequest { protocol_version: WORKER_PROTOCOL_VERSION }).await;
    let renew_interval =
        Duration::from_millis(hello.context("the coordinator refused this worker")?.get_ref().renew_interval_millis);
    let session = Session { client, name: options.name, jobs: Mutex::default(), attempts: Mutex::default() };
    let slots = try_join_all((0..options.slots).map(|slot| session.work(slot)));
    let outcome = tokio::select! {
        () = stop.cancelled() => Ok(()),
        failed = slots => failed.map(drop),
        failed = session.renew(renew_interval) => failed,
    };
    // Dropping a job waits for its processes to end and removes its scratch folder.
    tokio::task::spawn_blocking(move || drop(session)).await?;
    outcome
}

#[derive(Default)]
struct Job {
    executor: OnceCell<Executor>,
    listed: OnceCell<Listed>,
}

struct Listed {
    suite: Suite,
    seed: u64,
    hints: String,
}

struct Attempt {
    unwanted: CancellationToken,
    most_beside: u32,
}

struct Session {
    client: WorkerServiceClient<Channel>,
    name: String,
    jobs: Mutex<HashMap<String, Arc<Job>>>,
    attempts: Mutex<HashMap<u64, Attempt>>,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn fault(error: impl Into<anyhow::Error>) -> Trouble {
    Trouble::Fault(error.into())
}

fn lost(status: tonic::Status) -> anyhow::Error {
    anyhow::Error::new(status).context("lost the coordinator")
}

impl Session {
    async fn work(&self, slot: u32) -> Result<()> {
        // A result is acknowledged only once it is on the disk, which the slot does not wait for.
        let (results, unsent) = futures::channel::mpsc::channel(0);
        let client = self.client.clone();
        let complete = move |request: CompleteRequest| {
            let mut client = client.clone();
            async move { client.complete(request).await.map(drop) }
        };
        let completing = unsent.map(Ok).try_for_each_concurrent(MOST_UNACKNOWLEDGED, complete);
        try_join(self.take_tasks(slot, results), completing.map_err(lost)).await.map(drop)
    }

    async fn take_tasks(&self, slot: u32, mut results: futures::channel::mpsc::Sender<CompleteRequest>) -> Result<()> {
        let mut client = self.client.clone();
        let mut after_attempt = 0;
        loop {
            let lease = client.lease(LeaseRequest { worker: self.name.clone(), after_attempt }).await.map_err(lost)?;
            let Some(task) = lease.into_inner().task else { continue };
            let job = locked(&self.jobs).entry(task.job.clone()).or_default().clone();
            let unwanted = self.begin(task.attempt);
            let executed = unwanted.run_until_cancelled(self.execute(&job, &task, slot)).await;
            let beside = locked(&self.attempts).remove(&task.attempt).map_or(0, |attempt| attempt.most_beside);
            let ending = match executed {
                None => continue,
                Some(Ok(Ending::Result(mut result))) => {
                    result.beside += beside;
                    Ending::Result(result)
                }
                Some(Ok(ending)) => ending,
                Some(Err(Trouble::Fault(error))) => Ending::Fault(format!("{error:#}")),
                Some(Err(Trouble::Refusal(error))) => Ending::Refusal(format!("{error:#}")),
            };
            let fingerprint = job.executor.get().map(Executor::fingerprint).unwrap_or_default();
            results.send(CompleteRequest { attempt: task.attempt, fingerprint, ending: Some(ending) }).await?;
            after_attempt = task.attempt;
        }
    }

    fn begin(&self, attempt: u64) -> CancellationToken {
        let mut attempts = locked(&self.attempts);
        let (unwanted, beside) = (CancellationToken::new(), attempts.len() as u32);
        attempts.insert(attempt, Attempt { unwanted: unwanted.clone(), most_beside: 0 });
        attempts.values_mut().for_each(|attempt| attempt.most_beside = attempt.most_beside.max(beside));
        unwanted
    }

    async fn renew(&self, interval: Duration) -> Result<()> {
        loop {
            tokio::time::sleep(interval).await;
            let attempts = locked(&self.attempts).keys().copied().collect();
            let renewed = self.client.clone().renew(RenewRequest { attempts }).await.map_err(lost)?;
            let attempts = locked(&self.attempts);
            renewed
                .get_ref()
                .unwanted
                .iter()
                .filter_map(|attempt| attempts.get(attempt))
                .for_each(|attempt| attempt.unwanted.cancel());
        }
    }

    async fn describe(&self, job: &str) -> Result<GetJobResponse, Trouble> {
        Ok(self.client.clone().get_job(GetJobRequest { job: job.to_owned() }).await.map_err(fault)?.into_inner())
    }

    async fn execute(&self, job: &Job, task: &Task, slot: u32) -> Result<Ending, Trouble> {
        let prepare = async || Executor::prepare(self.describe(&task.job).await?.execution.unwrap_or_default()).await;
        let executor = job.executor.get_or_try_init(prepare).await?;
        let Some(spec) = task.run.clone() else { return executor.list(slot).await.map(Ending::Listing) };

        let fetch = async || {
            let GetJobResponse { seed, listing, .. } = self.describe(&task.job).await?;
            let listing = listing.unwrap_or_default();
            Ok(Listed { suite: listing.suite().map_err(fault)?, seed, hints: listing.hints })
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
            isolation: spec.isolation,
            // Nothing else of the job runs beside a crowd, so every slot's number is free.
            slots: if let Company::Crowd(copies) = spec.company { (0..copies.into()).collect() } else { vec![slot] },
            run: task.attempt,
            test_timeout: Duration::from_millis(task.timeout_millis),
            hints,
        };
        let mut result = executor.run(&request).await?;
        result.beside = spec.company.processes() - 1;
        if !spec.wants_durations() {
            result.durations.clear();
        }
        Ok(Ending::Result(result.into()))
    }
}
