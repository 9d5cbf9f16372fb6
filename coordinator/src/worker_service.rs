//! `flakesift.worker.v1`, as messages to the engine.

use flakesift_proto::{
    WORKER_PROTOCOL_VERSION, millis,
    worker::{
        CompleteRequest, CompleteResponse, GetJobRequest, GetJobResponse, HelloRequest, HelloResponse, LeaseRequest,
        LeaseResponse, RenewRequest, RenewResponse, worker_service_server::WorkerService,
    },
};
use tonic::{Request, Response, Status};

use crate::{Coordinator, Error, engine::Message, leases::RENEW_INTERVAL};

type Answer<T> = Result<Response<T>, Status>;

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        match error {
            Error::Invalid(message) => Self::invalid_argument(message),
            Error::Store(_) | Error::Stopped => Self::unavailable(error.to_string()),
        }
    }
}

#[tonic::async_trait]
impl WorkerService for Coordinator {
    async fn hello(&self, request: Request<HelloRequest>) -> Answer<HelloResponse> {
        match request.get_ref().protocol_version {
            WORKER_PROTOCOL_VERSION => {
                Ok(Response::new(HelloResponse { renew_interval_millis: millis(RENEW_INTERVAL) }))
            }
            other => Err(Status::failed_precondition(format!(
                "the worker speaks protocol {other} and the coordinator {WORKER_PROTOCOL_VERSION}; run the same release on both"
            ))),
        }
    }

    async fn lease(&self, request: Request<LeaseRequest>) -> Answer<LeaseResponse> {
        let task = self.ask(|reply| Message::Lease(request.into_inner(), reply)).await?;
        Ok(Response::new(LeaseResponse { task }))
    }

    async fn get_job(&self, request: Request<GetJobRequest>) -> Answer<GetJobResponse> {
        let gone = || Status::not_found("the job is not running");
        let job = request.get_ref().job.parse().map_err(|_| gone())?;
        self.ask(|reply| Message::Describe(job, reply)).await?.map(Response::new).ok_or_else(gone)
    }

    async fn renew(&self, request: Request<RenewRequest>) -> Answer<RenewResponse> {
        let unwanted = self.ask(|reply| Message::Renew(request.into_inner().attempts, reply)).await?;
        Ok(Response::new(RenewResponse { unwanted }))
    }

    async fn complete(&self, request: Request<CompleteRequest>) -> Answer<CompleteResponse> {
        let CompleteRequest { attempt, fingerprint, ending } = request.into_inner();
        let ending = Box::new(ending.ok_or_else(|| Status::invalid_argument("the request has no ending"))?);
        self.ask(|reply| Message::Complete { attempt, fingerprint, ending, reply }).await?;
        Ok(Response::new(CompleteResponse {}))
    }
}
