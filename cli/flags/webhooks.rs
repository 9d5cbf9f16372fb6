//! Where changes among the flaky tests are sent.

use std::path::PathBuf;

use anyhow::{Result, anyhow};
use clap::Args;
use flakesift_coordinator::webhooks::Webhook;

use super::{
    remote::read_tokens,
    secrets::{self, WEBHOOK, WEBHOOK_SECRET},
};

const HEADING: &str = "Webhooks";

#[derive(Args)]
pub struct WebhookFlags {
    /// Post each test that is newly flaky, back again, explained or fixed, once. OWNER= before the address limits that to
    /// one owner's tests, and slack+ gives Slack's form [default: the words of the variable FLAKESIFT_WEBHOOK]
    #[arg(long, value_name = "[OWNER=]URL", help_heading = HEADING)]
    webhook: Vec<String>,

    /// A file with the secret that signs them [default: the variable FLAKESIFT_WEBHOOK_SECRET]
    #[arg(long, value_name = "FILE", help_heading = HEADING)]
    webhook_secret_file: Option<PathBuf>,
}

impl WebhookFlags {
    pub fn webhooks(&self) -> Result<Vec<Webhook>> {
        let from_file = self.webhook_secret_file.as_deref().map(read_tokens).transpose()?;
        let secret = from_file.as_ref().map_or(secrets::get(WEBHOOK_SECRET), |all| all.first().map(String::as_str));
        let usual = secrets::get(WEBHOOK).filter(|_| self.webhook.is_empty()).unwrap_or_default().split_whitespace();
        let parse = |(number, text)| {
            Webhook::parse(text, secret).map_err(|cause| anyhow!("cannot use webhook number {number}: {cause}"))
        };
        (1..).zip(self.webhook.iter().map(String::as_str).chain(usual)).map(parse).collect()
    }
}
