//! A coordinator and a worker in this process, which talk gRPC as they would across a network.

use std::io;

use anyhow::{Context, Result, anyhow};
use flakesift_client::{Client, Connection};
use flakesift_coordinator::{Config, Coordinator, Workers, server::services, store::Store};
use flakesift_worker::{Options, Stop};
use hyper_util::rt::TokioIo;
use tokio::net::UnixStream;
use tokio_stream::StreamExt;
use tonic::transport::{Endpoint, Server};

/// Gives `work` a client of them. When this returns, no test process is left and the store is closed.
pub async fn with_cluster<T>(store: Store, slots: u32, work: impl AsyncFnOnce(&Client) -> Result<T>) -> Result<T> {
    with_coordinator(store, async |client| {
        let (connection, stop) = (client.connection().clone(), Stop::default());
        let options =
            Options { name: host_name(), slots, labels: Default::default(), workspaces: None, status_file: None };
        let mut worker = std::pin::pin!(flakesift_worker::serve(connection, options, stop.clone()));
        tokio::select! {
            outcome = async { worker_joined(client).await?; work(client).await } => {
                stop.at_once.cancel();
                worker.await.and(outcome)
            }
            failed = &mut worker => failed.and(Err(anyhow!("the worker stopped"))),
        }
    })
    .await
}

/// Without a worker.
pub async fn with_coordinator<T>(store: Store, work: impl AsyncFnOnce(&Client) -> Result<T>) -> Result<T> {
    let (coordinator, engine) =
        Coordinator::start(store, Config::new(Workers::InThisProcess { program: program_name() }))?;
    let outcome = work(&Client::new(connect(&coordinator).await?)).await;
    coordinator.stop().await;
    engine.join().map_err(|_| {
        anyhow!("the coordinator crashed. The job's finished runs are kept, and --resume goes on from them")
    })?;
    outcome
}

/// Or the job would be said to wait for one. Its Hello is already on the same connection.
async fn worker_joined(client: &Client) -> Result<()> {
    while client.workers().await?.is_empty() {}
    Ok(())
}

async fn connect(coordinator: &Coordinator) -> Result<Connection> {
    // A socket pair has no address, so nothing else on the machine can connect.
    let (serving, dialling) = UnixStream::pair()?;
    let incoming = tokio_stream::once(io::Result::Ok(serving)).chain(tokio_stream::pending());
    tokio::spawn(Server::builder().add_routes(services(coordinator)).serve_with_incoming(incoming));

    let mut dialling = Some(TokioIo::new(dialling));
    let connect = tower::service_fn(move |_| {
        std::future::ready(dialling.take().ok_or(io::Error::from(io::ErrorKind::NotConnected)))
    });
    let channel = Endpoint::from_static("http://embedded").connect_with_connector(connect).await;
    Ok(Connection::over(channel.context("cannot reach the embedded coordinator")?, "this process"))
}

pub fn host_name() -> String {
    nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned()
}

/// How a shell can call this program.
pub fn program_name() -> String {
    let own = std::env::current_exe().and_then(std::fs::canonicalize).ok();
    let on_path = which::which("flakesift").ok().and_then(|path| std::fs::canonicalize(path).ok());
    own.filter(|own| Some(own) != on_path.as_ref()).map_or("flakesift".into(), |own| own.to_string_lossy().into_owned())
}
