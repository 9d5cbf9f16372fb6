//! A real coordinator process on loopback, with a store of its own.

use std::{fs, os::unix::fs::MetadataExt, path::Path, process::Stdio};

use anyhow::{Context, Result};
use flakesift_client::{Client, Connection};
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};
use walkdir::WalkDir;

pub struct Coordinator {
    process: Child,
    pub address: String,
    pub http: String,
    folder: TempDir,
}

impl Coordinator {
    /// It is killed when this is dropped.
    pub async fn start(flakesift: &Path) -> Result<Self> {
        let folder = TempDir::new()?;
        let mut command = Command::new(flakesift);
        command
            .args([
                "coordinator",
                "--listen",
                "127.0.0.1:0",
                "--http",
                "127.0.0.1:0",
                "--log-format",
                "json",
                "--store",
            ])
            .arg(folder.path().join("store"));
        let mut process = command
            .env_remove("FLAKESIFT_LOG")
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .with_context(|| format!("cannot start {}", flakesift.display()))?;
        let mut log = BufReader::new(process.stderr.take().context("it has no log")?).lines();
        let first = log.next_line().await?.unwrap_or_default();
        let listening: serde_json::Value = serde_json::from_str(&first)?;
        let field = |name: &str| {
            listening[name]
                .as_str()
                .map(str::to_owned)
                .with_context(|| format!("the coordinator did not start: {first}"))
        };
        let (address, http) = (field("address")?, field("http")?);
        tokio::spawn(async move { while let Ok(Some(_)) = log.next_line().await {} });
        Ok(Self { process, address, http, folder })
    }

    pub fn connect(&self) -> Result<Connection> {
        Ok(Connection::to(&self.address, None, Default::default())?)
    }

    /// A client, and a snapshot that simulated workers never fetch.
    pub async fn client(&self) -> Result<(Client, flakesift_proto::v1::Digest)> {
        let (client, project) = (Client::new(self.connect()?), self.folder.path().join("project"));
        fs::create_dir_all(&project)?;
        fs::write(project.join("empty"), "")?;
        let snapshot = client.upload(&project).await?.snapshot;
        Ok((client, snapshot))
    }

    pub fn peak_bytes(&self) -> Result<u64> {
        let status =
            fs::read_to_string(format!("/proc/{}/status", self.process.id().context("the coordinator has ended")?))?;
        let peak =
            status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next()?.parse::<u64>().ok());
        Ok(peak.context("the system does not say")? << 10)
    }

    /// On the disk, free space inside the database included.
    pub fn store_bytes(&self) -> u64 {
        WalkDir::new(self.folder.path().join("store"))
            .into_iter()
            .flatten()
            .filter_map(|entry| Some(entry.metadata().ok()?.blocks() * 512))
            .sum()
    }
}
