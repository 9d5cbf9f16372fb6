//! Workers that speak the real protocol, each on its own connection, and whose tests all pass.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use anyhow::Result;
use flakesift_client::Connection;
use flakesift_core::run::{Launch, RunResult, RunSpec};
use flakesift_proto::{
    WORKER_PROTOCOL_VERSION,
    worker::{self, complete_request::Ending, worker_service_client::WorkerServiceClient},
};
use futures::{SinkExt, StreamExt, TryStreamExt, future::try_join3};

const TESTS_PER_MODULE: u32 = 25;
const STARTUP: Duration = Duration::from_millis(300);
const MOST_UNACKNOWLEDGED: usize = 32;
const FINGERPRINT: &str = "linux x86_64, pytest 9.2.0 on Python 3.11.7 (.venv/bin/python), in overlays";

pub struct Suite {
    pub tests: u32,
    /// What each run really takes, give or take a fifth.
    pub run_time: Duration,
    /// When each run began and ended, and whether it was of the baseline.
    pub runs: Mutex<Vec<(Instant, Instant, bool)>>,
}

pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Suite {
    fn listing(&self) -> worker::Listing {
        let module = |number: u32| format!("tests/package_{}/test_module_{number}.py", number / 40);
        let test = |number: u32| {
            let id = format!("{}::test_case_{:x}", module(number / TESTS_PER_MODULE), rand::random::<u32>());
            worker::Test {
                id: format!("{id}_{}", number % TESTS_PER_MODULE),
                module: number / TESTS_PER_MODULE,
                groups: Vec::new(),
            }
        };
        let (tests, modules) =
            ((0..self.tests).map(test).collect(), (0..self.tests.div_ceil(TESTS_PER_MODULE)).map(module).collect());
        worker::Listing {
            tests,
            modules,
            overlay: true,
            forks: true,
            description: "a simulation".into(),
            ..Default::default()
        }
    }

    /// It reports tests of 1 to 9 ms, however long it took.
    async fn run(&self, spec: &RunSpec) -> RunResult {
        let began = Instant::now();
        if !self.run_time.is_zero() {
            tokio::time::sleep(self.run_time.mul_f64(rand::random_range(0.8..1.2))).await;
        }
        locked(&self.runs).push((began, Instant::now(), spec.wants_durations()));
        let (reached, forked, micros) =
            (spec.order.len() as u32, spec.launch == Launch::Forked, || rand::random_range(1000..9000));
        let startup = (if forked { STARTUP / 30 } else { STARTUP }).mul_f64(rand::random_range(0.8..1.2));
        let slowest = Duration::from_micros(micros().into());
        let durations = (0..if spec.wants_durations() { reached } else { 0 }).map(|_| micros()).collect();
        RunResult {
            reached,
            startup,
            wall: startup + slowest * reached,
            slowest,
            durations,
            forked,
            ..RunResult::default()
        }
    }
}

/// One slot. It ends only with an error.
pub async fn work(connection: Connection, suite: Arc<Suite>) -> Result<()> {
    let (stub, id) = (WorkerServiceClient::new(connection.channel()), rand::random::<u64>());
    let name = format!("flakesift-worker-6d8f7c9b54-{:05x}", id >> 44);
    let hello = worker::HelloRequest {
        protocol_version: WORKER_PROTOCOL_VERSION,
        worker: id,
        name,
        slots: 1,
        ..Default::default()
    };
    let interval = Duration::from_millis(stub.clone().hello(hello).await?.get_ref().heartbeat_millis);
    let (held, (mut results, unsent)) = (Arc::new(Mutex::new(BTreeSet::new())), futures::channel::mpsc::channel(0));
    let heartbeats = async {
        loop {
            tokio::time::sleep(interval).await;
            let attempts = locked(&held).iter().map(|&id| worker::Attempt { id, ..Default::default() }).collect();
            stub.clone().heartbeat(worker::HeartbeatRequest { worker: id, attempts, ..Default::default() }).await?;
        }
    };
    let tasks = async {
        let mut after_attempt = 0;
        loop {
            let lease = stub.clone().lease(worker::LeaseRequest { worker: id, slot: 0, after_attempt }).await?;
            let Some(task) = lease.into_inner().task else { continue };
            after_attempt = task.attempt;
            locked(&held).insert(task.attempt);
            let ending = match task.run {
                Some(spec) => Ending::Result(suite.run(&spec.try_into()?).await.into()),
                None => Ending::Listing(suite.listing()),
            };
            results
                .send(worker::CompleteRequest {
                    worker: id,
                    attempt: task.attempt,
                    fingerprint: FINGERPRINT.into(),
                    ending: Some(ending),
                })
                .await?;
        }
    };
    let deliver = |result: worker::CompleteRequest| {
        let (mut stub, held, attempt) = (stub.clone(), held.clone(), result.attempt);
        async move { anyhow::Ok(stub.complete(result).await.map(|_| _ = locked(&held).remove(&attempt))?) }
    };
    let ((), (), ()) =
        try_join3(heartbeats, tasks, unsent.map(Ok).try_for_each_concurrent(MOST_UNACKNOWLEDGED, deliver)).await?;
    Ok(())
}
