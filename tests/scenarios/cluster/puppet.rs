//! A worker that a scenario speaks for, call by call.

use flakesift_client::{Authorized, Client};
use flakesift_core::run::RunSpec;
use flakesift_proto::{
    WORKER_PROTOCOL_VERSION,
    worker::{self, complete_request::Ending, worker_service_client::WorkerServiceClient},
};

const ID: u64 = 7;

pub struct Puppet {
    stub: WorkerServiceClient<Authorized>,
    tests: u32,
    after_attempt: u64,
}

impl Puppet {
    /// It finds this many tests in any project, and they all pass.
    pub async fn join(client: &Client, tests: u32) -> Self {
        let mut stub = WorkerServiceClient::new(client.connection().channel());
        let hello = worker::HelloRequest {
            protocol_version: WORKER_PROTOCOL_VERSION,
            worker: ID,
            name: "puppet".into(),
            slots: 1,
            ..Default::default()
        };
        // This waits for a coordinator that has just restarted.
        client.limits().await.unwrap();
        stub.hello(hello).await.unwrap();
        Self { stub, tests, after_attempt: 0 }
    }

    /// The next task's result, which is yet to be sent.
    pub async fn execute(&mut self) -> worker::CompleteRequest {
        let task = loop {
            let lease =
                self.stub.lease(worker::LeaseRequest { worker: ID, slot: 0, after_attempt: self.after_attempt }).await;
            if let Some(task) = lease.unwrap().into_inner().task {
                break task;
            }
        };
        self.after_attempt = task.attempt;
        let test = |number| worker::Test { id: format!("t{number}"), ..Default::default() };
        let ending = match task.run.map(|run| RunSpec::try_from(run).unwrap()) {
            Some(run) => Ending::Result(worker::RunResult { reached: run.order.len() as u32, ..Default::default() }),
            None => Ending::Listing(worker::Listing {
                tests: (0..self.tests).map(test).collect(),
                modules: vec!["m".into()],
                description: "puppetry".into(),
                ..Default::default()
            }),
        };
        worker::CompleteRequest { worker: ID, attempt: task.attempt, fingerprint: String::new(), ending: Some(ending) }
    }

    pub async fn send(&mut self, result: worker::CompleteRequest) {
        self.stub.complete(result).await.unwrap();
    }

    /// Executes tasks until the job has ended.
    pub async fn finish(&mut self, client: &Client, job: &str) {
        let work = async {
            loop {
                let result = self.execute().await;
                self.send(result).await;
            }
        };
        tokio::select! {
            ended = client.watch(job, |_| {}) => drop(ended.unwrap()),
            () = work => {}
        }
    }
}
