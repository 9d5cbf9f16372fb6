//! Posts one message, signed as the Standard Webhooks specification has it, and tries again if that may help.

use std::{sync::Arc, time::Duration};

use backon::{BlockingRetryable, ExponentialBuilder};
use base64::{Engine, engine::general_purpose::STANDARD};
use ring::hmac;
use ureq::{
    Agent,
    http::Uri,
    tls::{Certificate, RootCerts, TlsConfig},
};

use super::Message;
use crate::store::now_unix_millis;

const TIMEOUT: Duration = Duration::from_secs(10);
const FURTHER_TRIES: usize = 4;
const SLACK_HOSTS: [&str; 2] = ["hooks.slack.com", "hooks.slack-gov.com"];
const FORM: &str = "give an http or https address, with `slack+` before it for Slack's form and `OWNER=` before \
                    that for one owner's tests";

/// Its address may be a secret, so messages name only the host.
#[derive(Clone)]
pub struct Webhook {
    pub(super) owner: Option<String>,
    address: Uri,
    is_for_slack: bool,
    key: Option<hmac::Key>,
}

fn key_of(secret: &str) -> Result<hmac::Key, String> {
    let bytes = secret.strip_prefix("whsec_").map_or(Ok(secret.into()), |encoded| STANDARD.decode(encoded));
    let bytes =
        bytes.map_err(|_| "the webhook's secret starts with whsec_, and the rest is not base64. Copy all of it")?;
    Ok(hmac::Key::new(hmac::HMAC_SHA256, &bytes))
}

fn signature(key: &hmac::Key, id: &str, seconds: u64, body: &str) -> String {
    format!("v1,{}", STANDARD.encode(hmac::sign(key, format!("{id}.{seconds}.{body}").as_bytes())))
}

/// A redirect is not followed, since it would take the message to another host than was named.
#[expect(deprecated, reason = "gRPC uses ring too, and one library of ciphers is enough")]
fn agent() -> Agent {
    let authorities = rustls_native_certs::load_native_certs().certs;
    let authorities = Vec::from_iter(authorities.iter().map(|own| Certificate::from_der(own).to_owned()));
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::new_with_certs(&authorities))
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
    Agent::config_builder().tls_config(tls.build()).timeout_global(Some(TIMEOUT)).max_redirects(0).build().into()
}

impl Webhook {
    /// Takes `[OWNER=][slack+]URL`.
    pub fn parse(text: &str, secret: Option<&str>) -> Result<Self, String> {
        let named = text.split_once('=').filter(|(owner, _)| !owner.contains("://"));
        let (owner, rest) = named.map_or((None, text), |(owner, rest)| (Some(owner.to_owned()), rest));
        let address = rest.strip_prefix("slack+").unwrap_or(rest).parse::<Uri>().ok();
        let address = address.filter(|own| matches!(own.scheme_str(), Some("http" | "https"))).ok_or(FORM)?;
        let is_for_slack = rest.starts_with("slack+") || address.host().is_some_and(|own| SLACK_HOSTS.contains(&own));
        Ok(Self { owner, address, is_for_slack, key: secret.map(key_of).transpose()? })
    }

    /// Two owners may share an address, and a test that both own is still one change.
    pub(super) fn identity(&self) -> String {
        self.address.to_string()
    }

    pub(super) fn send(&self, message: &Message) -> Result<(), String> {
        let (agent, body) = (agent(), if self.is_for_slack { message.for_slack() } else { message.plain() });
        let post = || {
            let seconds = now_unix_millis() / 1000;
            let mut request = agent.post(&self.address).content_type("application/json");
            request = request.header("webhook-id", &message.id).header("webhook-timestamp", seconds);
            if let Some(key) = &self.key {
                request = request.header("webhook-signature", signature(key, &message.id, seconds, &body));
            }
            let status = request.send(&body)?.status();
            status.is_success().then_some(()).ok_or(ureq::Error::StatusCode(status.as_u16()))
        };
        let may_pass = |error: &ureq::Error| !matches!(error, ureq::Error::StatusCode(..=407 | 409..=428 | 430..=499));
        let backoff =
            ExponentialBuilder::new().with_min_delay(Duration::from_millis(500)).with_max_times(FURTHER_TRIES);
        post.retry(backoff).sleep(std::thread::sleep).when(may_pass).call().map_err(|error| {
            let cause = error.to_string().replace(&self.identity(), "its address");
            let host = self.address.host().unwrap_or_default();
            format!("The webhook at {host} has not taken a message ({cause}). Its changes are kept for the next time.")
        })
    }
}
