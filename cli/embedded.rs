//! A coordinator and a worker in this process, which talk gRPC as they would across a network.

use std::io;

use anyhow::{Context, Result};
use flakesift_coordinator::{Coordinator, store::Store};
use flakesift_worker::Options;
use hyper_util::rt::TokioIo;
use tokio::{net::UnixStream, task::JoinHandle};
use tokio_stream::StreamExt;
use tokio_util::sync::CancellationToken;
use tonic::transport::{Endpoint, Server};

pub struct Embedded {
    pub coordinator: Coordinator,
    /// Ends by itself only if the worker has failed.
    pub worker: JoinHandle<Result<()>>,
    stop: CancellationToken,
}

impl Embedded {
    /// Also gives the coordinator's thread, which closes the store once the runtime is gone.
    pub async fn start(store: Store, slots: u32) -> Result<(Self, std::thread::JoinHandle<()>)> {
        let (coordinator, engine) = Coordinator::start(store, program_name())?;
        // A socket pair has no address, so nothing else on the machine can connect.
        let (serving, dialling) = UnixStream::pair()?;
        let incoming = tokio_stream::once(io::Result::Ok(serving)).chain(tokio_stream::pending());
        tokio::spawn(Server::builder().add_service(coordinator.worker_service()).serve_with_incoming(incoming));

        let mut dialling = Some(TokioIo::new(dialling));
        let connect = tower::service_fn(move |_| {
            std::future::ready(dialling.take().ok_or(io::Error::from(io::ErrorKind::NotConnected)))
        });
        let channel = Endpoint::from_static("http://embedded")
            .connect_with_connector(connect)
            .await
            .context("cannot reach the embedded coordinator")?;
        let stop = CancellationToken::new();
        let name = nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned();
        let worker = tokio::spawn(flakesift_worker::serve(channel, Options { name, slots }, stop.clone()));
        Ok((Self { coordinator, worker, stop }, engine))
    }

    /// When this returns, no test process is left.
    pub async fn stop(self) {
        self.stop.cancel();
        if !self.worker.is_finished() {
            self.worker.await.ok();
        }
    }
}

/// How a shell can call this program.
pub fn program_name() -> String {
    let own = std::env::current_exe().and_then(std::fs::canonicalize).ok();
    let on_path = which::which("flakesift").ok().and_then(|path| std::fs::canonicalize(path).ok());
    own.filter(|own| Some(own) != on_path.as_ref()).map_or("flakesift".into(), |own| own.to_string_lossy().into_owned())
}
