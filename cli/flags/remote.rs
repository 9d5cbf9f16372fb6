//! How to reach a coordinator.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
use clap::Args;
use flakesift_client::{Client, Connection, Tls};

use super::secrets::{self, TOKEN};
use crate::input;

const HEADING: &str = "Coordinator";
/// For how long a command that has reached the coordinator once goes on trying to reach it again.
const PATIENCE: Duration = Duration::from_secs(600);

#[derive(Args, Clone, Default)]
pub struct Remote {
    /// The coordinator's address, such as https://flakesift.example:7433
    #[arg(long, value_name = "URL", env = "FLAKESIFT_COORDINATOR", help_heading = HEADING)]
    pub coordinator: Option<String>,

    /// A file with the token [default: the variable FLAKESIFT_TOKEN]
    #[arg(long, value_name = "FILE", help_heading = HEADING)]
    pub token_file: Option<PathBuf>,

    /// The authority that signed the coordinator's certificate [default: the system's]
    #[arg(long, value_name = "FILE", env = "FLAKESIFT_TLS_CA", help_heading = HEADING)]
    pub tls_ca: Option<PathBuf>,

    /// This side's certificate in PEM, for mutual TLS
    #[arg(long, value_name = "FILE", env = "FLAKESIFT_TLS_CERT", help_heading = HEADING)]
    pub tls_cert: Option<PathBuf>,

    /// The key of --tls-cert
    #[arg(long, value_name = "FILE", env = "FLAKESIFT_TLS_KEY", help_heading = HEADING)]
    pub tls_key: Option<PathBuf>,
}

impl Remote {
    /// Fills what is not set from `fallback`.
    pub fn or(self, fallback: Self) -> Self {
        Self {
            coordinator: self.coordinator.or(fallback.coordinator),
            token_file: self.token_file.or(fallback.token_file.filter(|_| secrets::get(TOKEN).is_none())),
            tls_ca: self.tls_ca.or(fallback.tls_ca),
            tls_cert: self.tls_cert.or(fallback.tls_cert),
            tls_key: self.tls_key.or(fallback.tls_key),
        }
    }

    /// Needs a runtime.
    pub fn connection(&self) -> Result<Connection> {
        let address = self
            .coordinator
            .as_deref()
            .context("no coordinator is named. Give --coordinator URL, or set FLAKESIFT_COORDINATOR")?;
        let from_file = self.token_file.as_deref().map(read_tokens).transpose()?;
        let token = from_file.as_ref().map_or(secrets::get(TOKEN), |tokens| tokens.first().map(String::as_str));
        let mut tls = Tls::default();
        tls.authority = self.tls_ca.as_deref().map(read_pem).transpose()?;
        tls.identity = read_identity(&self.tls_cert, &self.tls_key)?;
        Ok(Connection::to(address, token, tls)?)
    }

    /// A coordinator that cannot be reached at all is reported at once. One that is lost later is waited for.
    pub async fn client(&self) -> Result<Client> {
        let client = Client::new(self.connection()?);
        client.limits().await?;
        Ok(client.with_patience(PATIENCE))
    }

    /// These settings as flags.
    pub fn flags(&self) -> Vec<String> {
        let files = [
            ("--token-file", &self.token_file),
            ("--tls-ca", &self.tls_ca),
            ("--tls-cert", &self.tls_cert),
            ("--tls-key", &self.tls_key),
        ];
        let files =
            files.into_iter().filter_map(|(flag, path)| Some([flag.to_owned(), path.as_ref()?.display().to_string()]));
        self.coordinator.iter().map(|url| ["--coordinator".to_owned(), url.clone()]).chain(files).flatten().collect()
    }
}

/// One to a line. There is at least one.
pub fn read_tokens(path: &Path) -> Result<Vec<String>> {
    let text = input::read_text(path)?;
    let tokens: Vec<String> =
        text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#')).map(Into::into).collect();
    Some(tokens)
        .filter(|tokens| !tokens.is_empty())
        .with_context(|| format!("{} has no token. Put one on its first line", path.display()))
}

pub fn read_pem(path: &Path) -> Result<Vec<u8>> {
    let text = Some(input::read_text(path)?).filter(|text| text.contains("-----BEGIN "));
    Ok(text.with_context(|| format!("{} is not a PEM file. Convert it with openssl", path.display()))?.into_bytes())
}

pub fn read_identity(certificate: &Option<PathBuf>, key: &Option<PathBuf>) -> Result<Option<(Vec<u8>, Vec<u8>)>> {
    match (certificate, key) {
        (Some(certificate), Some(key)) => Ok(Some((read_pem(certificate)?, read_pem(key)?))),
        (None, None) => Ok(None),
        _ => anyhow::bail!("--tls-cert and --tls-key go together. Give both"),
    }
}
