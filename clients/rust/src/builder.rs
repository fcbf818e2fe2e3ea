//! A client's settings, and its first connections.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use tokio_rustls::rustls::pki_types::{CertificateDer, pem::PemObject};
use tonic::{
    Code, Status,
    body::Body,
    codegen::http,
    transport::{Certificate, ClientTlsConfig, Endpoint},
};
use tower::{BoxError, Service, ServiceExt};

use crate::{
    Client, Error, Result,
    error::first_cause,
    routers::{Router, Routers},
    wire::{self, Transport},
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Large values arrive in few frames.
const FRAME_BYTES: u32 = 1 << 20;

/// The settings of a [`Client`].
///
/// ```
/// # #[tokio::main]
/// # async fn main() -> bitshard_client::Result<()> {
/// # let (_cluster, address) = bitshard_tests::example_cluster().await;
/// # let (first, second) = (address.as_str(), address.as_str());
/// use std::time::Duration;
///
/// let client = bitshard_client::Client::builder()
///     .token("a-token-of-the-router")
///     .database(2)
///     .timeout(Duration::from_secs(30))
///     .connect([first, second])
///     .await?;
/// assert_eq!(client.db_size().await?, 0);
/// # Ok(()) }
/// ```
#[must_use]
#[derive(Clone)]
pub struct Builder {
    token: Option<String>,
    authorities: Option<Vec<u8>>,
    server_name: Option<String>,
    database: u32,
    patience: Duration,
    timeout: Duration,
}

impl Default for Builder {
    fn default() -> Self {
        let (patience, timeout) = (Duration::from_secs(10), Duration::MAX);
        Self { token: None, authorities: None, server_name: None, database: 0, patience, timeout }
    }
}

impl Builder {
    /// Shows this token on every call.
    pub fn token(self, token: impl Into<String>) -> Self {
        Self { token: Some(token.into()), ..self }
    }

    /// Uses TLS, and trusts the certificate authorities in this PEM text.
    pub fn tls(self, authorities: impl Into<Vec<u8>>) -> Self {
        Self { authorities: Some(authorities.into()), ..self }
    }

    /// Expects this name in the routers' certificates, in place of the host that was dialled.
    pub fn tls_server_name(self, name: impl Into<String>) -> Self {
        Self { server_name: Some(name.into()), ..self }
    }

    /// Uses this database, from 0 to 15. The default is 0.
    pub fn database(self, database: u32) -> Self {
        Self { database, ..self }
    }

    /// Starts no retry later than this after a call began. The default is ten seconds, and the most is five minutes. A
    /// call whose connection fails tries each router in any case.
    pub fn patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    /// Gives up an attempt that has no answer after this long. By default an attempt lasts while its router answers
    /// pings, because a router bounds its own waits.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Connects to the routers, each at `HOST:PORT`, and fails if none can be reached. Calls take turns among them.
    pub async fn connect(self, addresses: impl IntoIterator<Item: AsRef<str>>) -> Result<Client> {
        let addresses = Vec::from_iter(addresses.into_iter().map(|address| address.as_ref().to_owned()));
        let endpoints = addresses.iter().map(|address| self.endpoint(address)).collect::<Result<Vec<_>>>()?;
        if endpoints.is_empty() {
            return Err(invalid("a client needs the address of a router".into()));
        }
        let channels = join_all(endpoints.iter().map(Endpoint::connect)).await;
        let (mut routers, mut failures) = (Vec::new(), Vec::new());
        for ((address, endpoint), channel) in addresses.iter().zip(&endpoints).zip(channels) {
            let failure = channel.as_ref().err().map(|error| format!("{address}: {}", first_cause(error)));
            let router = Router::new(transport(channel.unwrap_or_else(|_| endpoint.connect_lazy())));
            failures.extend(failure.inspect(|_| router.shun()));
            routers.push(router);
        }
        if failures.len() == routers.len() {
            return Err(Error::new(Code::Unavailable, format!("cannot connect to {}", failures.join("; "))));
        }
        self.finish(routers)
    }

    /// Sends every call to a service of your own: a tonic `Channel` with other settings, or a server in this process.
    pub fn over<S>(self, service: S) -> Result<Client>
    where
        S: Service<http::Request<Body>, Response = http::Response<Body>, Error: Into<BoxError>, Future: Send>,
        S: Clone + Send + Sync + 'static,
    {
        self.finish(vec![Router::new(transport(service))])
    }

    fn finish(self, routers: Vec<Router>) -> Result<Client> {
        Ok(Client {
            routers: Arc::new(Routers::new(routers, self.patience, self.timeout)),
            authorization: self.token.as_deref().map(wire::authorization).transpose()?,
            database: self.database,
            gives_ids: true,
        })
    }

    fn endpoint(&self, address: &str) -> Result<Endpoint> {
        let scheme = if self.authorities.is_some() { "https" } else { "http" };
        let endpoint = Endpoint::from_shared(format!("{scheme}://{address}"))
            .ok()
            .filter(|endpoint| endpoint.uri().port().is_some() && !address.contains(['/', '@']))
            .ok_or_else(|| invalid(format!("the address {address:?} is not HOST:PORT")))?
            .connect_timeout(CONNECT_TIMEOUT)
            .max_frame_size(FRAME_BYTES)
            .http2_keep_alive_interval(Duration::from_secs(10))
            .keep_alive_timeout(Duration::from_secs(20));
        let Some(authorities) = &self.authorities else {
            return match self.server_name {
                Some(_) => Err(invalid("a TLS server name needs TLS".into())),
                None => Ok(endpoint),
            };
        };
        CertificateDer::from_pem_slice(authorities)
            .map_err(|_| invalid("the TLS authorities hold no PEM certificate".into()))?;
        let mut tls =
            ClientTlsConfig::new().ca_certificate(Certificate::from_pem(authorities)).timeout(CONNECT_TIMEOUT);
        if let Some(name) = &self.server_name {
            tls = tls.domain_name(name);
        }
        endpoint.tls_config(tls).map_err(|error| invalid(format!("cannot set up TLS: {}", first_cause(&error))))
    }
}

fn invalid(message: String) -> Error {
    Error::new(Code::InvalidArgument, message)
}

fn transport<S>(service: S) -> Transport
where
    S: Service<http::Request<Body>, Response = http::Response<Body>, Error: Into<BoxError>, Future: Send>,
    S: Clone + Send + Sync + 'static,
{
    Transport::new(service.map_err(|error| Status::from_error(error.into())))
}
