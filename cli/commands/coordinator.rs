//! `flakesift coordinator`.

use std::{net::SocketAddr, path::PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytesize::ByteSize;
use clap::Args;
use flakesift_coordinator::{
    Config, Coordinator, Workers,
    server::{Role, Server, Tokens},
    store::Store,
};
use flakesift_core::suite::MAX_TESTS;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::net::TcpListener;
use tonic::transport::{Certificate, Identity, ServerTlsConfig};

use crate::session::listen;
use crate::{
    exit::Exit,
    flags::{
        Logs,
        remote::{read_identity, read_pem, read_tokens},
        values::{Span, address, age},
        webhooks::WebhookFlags,
    },
    signals::interruption,
};

const ACCESS: &str = "Access";
const LIMITS: &str = "Limits";

#[derive(Args)]
pub struct Arguments {
    /// Where to offer gRPC, to clients and workers
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7433", value_parser = address)]
    listen: SocketAddr,

    /// Where jobs and snapshots are kept
    #[arg(long, value_name = "DIR")]
    store: PathBuf,

    /// Where to offer the dashboard, its JSON, /metrics and /healthz
    #[arg(long, value_name = "ADDR", value_parser = address)]
    http: Option<SocketAddr>,

    /// How long a silent worker keeps its runs
    #[arg(long, value_name = "DURATION", default_value_t = Span(Config::LEASE))]
    lease: Span,

    /// At SIGTERM, how long to wait for the runs that are going
    #[arg(long, value_name = "DURATION", default_value = "20s")]
    drain_timeout: Span,

    #[command(flatten)]
    pub logs: Logs,

    #[command(flatten)]
    webhook_flags: WebhookFlags,

    /// Tokens, one to a line, that may run code on the workers, and read
    #[arg(long, value_name = "FILE", help_heading = ACCESS, requires = "worker_token_file")]
    submit_token_file: Option<PathBuf>,

    /// Tokens for workers
    #[arg(long, value_name = "FILE", help_heading = ACCESS, requires = "submit_token_file")]
    worker_token_file: Option<PathBuf>,

    /// Tokens that may only read
    #[arg(long, value_name = "FILE", help_heading = ACCESS, requires = "submit_token_file")]
    read_token_file: Option<PathBuf>,

    /// Listen off loopback without tokens. Whoever can connect can then run code on the workers
    #[arg(long, help_heading = ACCESS, conflicts_with = "submit_token_file")]
    insecure: bool,

    /// This side's certificate in PEM, with its chain, for TLS
    #[arg(long, value_name = "FILE", help_heading = ACCESS)]
    tls_cert: Option<PathBuf>,

    /// The key of --tls-cert
    #[arg(long, value_name = "FILE", help_heading = ACCESS)]
    tls_key: Option<PathBuf>,

    /// Take only callers with a certificate from this authority
    #[arg(long, value_name = "FILE", help_heading = ACCESS, requires = "tls_cert")]
    tls_client_ca: Option<PathBuf>,

    /// Remove a job this long after its end, such as 90d [default: never]
    #[arg(long, value_name = "DURATION", help_heading = LIMITS, value_parser = age)]
    keep_jobs: Option<Span>,

    /// The most disk space for snapshots
    #[arg(long, value_name = "SIZE", help_heading = LIMITS, default_value_t = ByteSize(Config::CACHE_BYTES))]
    cache_size: ByteSize,

    /// The largest that one project's files may be
    #[arg(long, value_name = "SIZE", help_heading = LIMITS, default_value_t = ByteSize(Config::SNAPSHOT_BYTES))]
    max_snapshot_size: ByteSize,

    /// The most tests in one job
    #[arg(long, value_name = "N", help_heading = LIMITS, default_value_t = MAX_TESTS as u32, value_parser = clap::value_parser!(u32).range(1..=MAX_TESTS as i64))]
    max_tests: u32,

    /// The most jobs that run at once
    #[arg(long, value_name = "N", help_heading = LIMITS, default_value_t = Config::MOST_JOBS as u32, value_parser = clap::value_parser!(u32).range(1..))]
    max_jobs: u32,

    /// The most connections, of clients and workers together
    #[arg(long, value_name = "N", help_heading = LIMITS, default_value_t = Config::MOST_CONNECTIONS as u32, value_parser = clap::value_parser!(u32).range(1..))]
    max_connections: u32,
}

impl Arguments {
    fn tokens(&self) -> Result<Tokens> {
        let mut tokens = Tokens::default();
        let files = [
            (Role::Submit, &self.submit_token_file),
            (Role::Work, &self.worker_token_file),
            (Role::Read, &self.read_token_file),
        ];
        for (role, file) in files.into_iter().filter_map(|(role, file)| Some((role, file.as_ref()?))) {
            read_tokens(file)?
                .iter()
                .try_for_each(|token| tokens.add(role, token))
                .with_context(|| format!("cannot use {}", file.display()))?;
        }
        let open = self.http.iter().chain([&self.listen]).find(|address| !address.ip().is_loopback());
        if let Some(open) = open.filter(|_| self.submit_token_file.is_none() && !self.insecure) {
            bail!(
                "{open} can be reached from other machines, and submitting a job is running code on the workers. \
                 Give --submit-token-file and --worker-token-file, or --insecure"
            );
        }
        Ok(tokens)
    }

    fn tls(&self) -> Result<Option<ServerTlsConfig>> {
        let Some((certificate, key)) = read_identity(&self.tls_cert, &self.tls_key)? else { return Ok(None) };
        let tls = ServerTlsConfig::new().identity(Identity::from_pem(certificate, key));
        let authority = self.tls_client_ca.as_deref().map(read_pem).transpose()?;
        Ok(Some(authority.into_iter().fold(tls, |tls, authority| tls.client_ca_root(Certificate::from_pem(authority)))))
    }

    fn config(&self) -> Result<Config> {
        ensure!(self.lease.0.as_secs() >= 1, "--lease must be at least 1s");
        Ok(Config {
            workers: Workers::Remote,
            lease: self.lease.0,
            most_tests: self.max_tests as usize,
            most_jobs: self.max_jobs as usize,
            most_connections: self.max_connections as usize,
            snapshot_bytes: self.max_snapshot_size.min(self.cache_size).0,
            cache_bytes: self.cache_size.0,
            keep_jobs: self.keep_jobs.map(|kept| kept.0),
        })
    }
}

pub fn coordinator(arguments: &Arguments) -> Result<Exit> {
    let (tokens, tls, config) = (arguments.tokens()?, arguments.tls()?, arguments.config()?);
    raise_file_limit();
    let (has_tls, webhooks) = (tls.is_some(), arguments.webhook_flags.webhooks()?);
    let (coordinator, engine) = Coordinator::start(Store::open_or_create(&arguments.store)?, config)?;
    let served = tokio::runtime::Runtime::new()?.block_on(async {
        let served = async {
            coordinator.keep_announcing(webhooks)?;
            let (stopping, server) = (interruption()?, Server::new(coordinator.clone(), tokens, tls)?);
            let (grpc, http) = (listen(arguments.listen).await?, listen_if(arguments.http).await?);
            let (address, http_address) = (grpc.local_addr()?, http.as_ref().map(TcpListener::local_addr).transpose()?);
            tracing::info!(%address, http = http_address.map(tracing::field::display), tls = has_tls, "listening");
            if arguments.submit_token_file.is_none() {
                tracing::warn!("there are no tokens, so whoever can connect can run code on the workers");
            }
            let serve_http = async { Some(server.serve_http(http?).await) };
            let drain = async {
                stopping.await;
                tracing::info!("stopping once the runs that are going have ended");
                server.announce_stop().await;
                tokio::select! {
                    _ = tokio::time::timeout(arguments.drain_timeout.0, coordinator.drain()) => Ok(()),
                    () = interruption()? => Ok(()),
                }
            };
            tokio::select! {
                failed = server.serve_grpc(grpc) => Ok(failed?),
                Some(failed) = serve_http => Ok(failed?),
                () = coordinator.stopped() => Ok(()),
                drained = drain => drained,
            }
        };
        let served: Result<()> = served.await;
        coordinator.stop().await;
        served
    });
    engine.join().map_err(|_| anyhow!("the coordinator crashed. Its jobs go on when it is started again"))?;
    served?;
    tracing::info!("stopped");
    Ok(Exit::Success)
}

async fn listen_if(address: Option<SocketAddr>) -> Result<Option<TcpListener>> {
    match address {
        Some(address) => listen(address).await.map(Some),
        None => Ok(None),
    }
}

/// The usual 1,024 open files are fewer than a coordinator's connections.
fn raise_file_limit() {
    const PLENTY: u64 = 1 << 16;
    if let Ok((soft @ ..PLENTY, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        // It then only reaches its limit sooner.
        setrlimit(Resource::RLIMIT_NOFILE, hard.clamp(soft, PLENTY), hard).ok();
    }
}
