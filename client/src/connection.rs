//! The way to a coordinator: its address, a token, and TLS.

use std::{error::Error as _, time::Duration};

use tonic::{
    Code, Request, Status,
    metadata::{Ascii, MetadataValue},
    service::{Interceptor, interceptor::InterceptedService},
    transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity},
};

use crate::{Error, is_transient};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A connection that died without a word is noticed within twice this.
const KEEP_ALIVE: Duration = Duration::from_secs(10);

/// For an `https` address. Everything is in PEM.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Tls {
    /// Trusted in place of the system's authorities.
    pub authority: Option<Vec<u8>>,
    /// A certificate and its key, for mutual TLS.
    pub identity: Option<(Vec<u8>, Vec<u8>)>,
}

/// A channel that sends the token with every call.
pub type Authorized = InterceptedService<Channel, Bearer>;

#[derive(Clone)]
pub struct Bearer(Option<MetadataValue<Ascii>>);

impl Interceptor for Bearer {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(header) = &self.0 {
            request.metadata_mut().insert("authorization", header.clone());
        }
        Ok(request)
    }
}

/// It connects at the first call, and again whenever it has to.
#[derive(Clone)]
pub struct Connection {
    address: String,
    channel: Channel,
    bearer: Bearer,
}

impl Connection {
    /// An address without a scheme is `https` if `tls` has anything, and else `http`.
    pub fn to(address: &str, token: Option<&str>, tls: Tls) -> Result<Self, Error> {
        let has_certificates = tls.authority.is_some() || tls.identity.is_some();
        let scheme = if has_certificates { "https" } else { "http" };
        let address = if address.contains("://") { address.to_owned() } else { format!("{scheme}://{address}") };
        let wrong =
            || Error::Setting("the coordinator's address must be like http://host:7433 or https://host:7433".into());
        let mut endpoint = Endpoint::from_shared(address.clone())
            .map_err(|_| wrong())?
            .connect_timeout(CONNECT_TIMEOUT)
            .http2_keep_alive_interval(KEEP_ALIVE)
            .keep_alive_timeout(KEEP_ALIVE);
        match endpoint.uri().scheme_str().filter(|_| !address.contains('@')) {
            Some("https") => {
                endpoint = endpoint.tls_config(tls_config(tls)).map_err(|error| {
                    Error::Setting(format!(
                        "cannot set up TLS: {}. Give certificates and keys as PEM files",
                        root_cause(&error)
                    ))
                })?
            }
            Some("http") if has_certificates => {
                return Err(Error::Setting(format!("{address} has no TLS, but certificates were given. Use https://")));
            }
            Some("http") => {}
            _ => return Err(wrong()),
        }
        let header = |token| {
            let mut header: MetadataValue<Ascii> =
                format!("Bearer {token}").parse().ok().filter(|_| is_plain(token))?;
            header.set_sensitive(true);
            Some(header)
        };
        let unfit = || Error::Setting("a token is one word of ASCII letters, digits and punctuation".into());
        let bearer = Bearer(token.map(|token| header(token).ok_or_else(unfit)).transpose()?);
        Ok(Self { address, channel: endpoint.connect_lazy(), bearer })
    }

    /// For a channel that needs no token, such as one inside a process.
    #[doc(hidden)]
    pub fn over(channel: Channel, name: &str) -> Self {
        Self { address: name.to_owned(), channel, bearer: Bearer(None) }
    }

    pub fn address(&self) -> &str {
        &self.address
    }

    /// For the generated clients of any service.
    #[doc(hidden)]
    pub fn channel(&self) -> Authorized {
        InterceptedService::new(self.channel.clone(), self.bearer.clone())
    }

    #[doc(hidden)]
    pub fn explain(&self, status: &Status) -> Error {
        if is_transient(status) {
            let cause = status.source().map_or_else(|| status.message().to_owned(), root_cause);
            return Error::Unreachable { address: self.address.clone(), cause };
        }
        let message = match (status.code(), status.message()) {
            (Code::OutOfRange, message) => format!("a request is over the coordinator's limit. {message}"),
            (Code::Unimplemented, _) => format!("{} is not a coordinator, or is of an older release", self.address),
            (_, message) => message.to_owned(),
        };
        Error::Refused { code: status.code(), message }
    }
}

fn is_plain(token: &str) -> bool {
    token.bytes().all(|byte| byte.is_ascii_graphic())
}

fn tls_config(Tls { authority, identity }: Tls) -> ClientTlsConfig {
    let config = match authority {
        Some(authority) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(authority)),
        None => ClientTlsConfig::new().with_native_roots(),
    };
    let config = config.timeout(CONNECT_TIMEOUT);
    identity
        .into_iter()
        .fold(config, |config, (certificate, key)| config.identity(Identity::from_pem(certificate, key)))
}

fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error).to_string()
}
