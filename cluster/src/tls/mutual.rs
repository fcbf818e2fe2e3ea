//! Mutual TLS inside the cluster, and the modes through which a serving cluster turns it on or off.

use std::{io, sync::Arc, time::Duration};

use bitshard_core::UnixMs;
use tokio::time::timeout;
use tokio_rustls::{
    TlsAcceptor, TlsConnector,
    rustls::{
        self, ClientConfig, InvalidMessage,
        pki_types::{ServerName, UnixTime},
        server::{WebPkiClientVerifier, danger::ClientCertVerifier},
        sign::SingleCertAndKey,
    },
};
use tonic::transport::Uri;

use super::{BadTls, Certificates, HTTP2, Identity, cryptography};
use crate::{Live, socket::Socket};

/// How long a node waits for a caller's handshake, or for its first byte of plain text.
const ACCEPT_TIMEOUT: Duration = Duration::from_secs(10);

/// Two processes can talk in any two modes, or with no TLS on one of them, except that `Require` needs `Prefer` or
/// `Require` on the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Serves plain text and TLS, and dials in plain text.
    Accept,
    /// Serves plain text and TLS, and dials with TLS, unless the node answers that in plain text.
    Prefer,
    /// Serves and dials with TLS only.
    Require,
}

#[derive(Clone)]
pub struct MutualTls {
    pub membership: Live<Membership>,
    pub mode: Mode,
    /// The name to expect in a node's certificate, if that is not the host that was dialled.
    pub server_name: Option<ServerName<'static>>,
}

/// What a process shows in a handshake, and the authorities whose certificates it accepts.
pub struct Membership {
    pub identity: Identity,
    pub authorities_expire: UnixMs,
    verifier: Arc<dyn ClientCertVerifier>,
    acceptor: TlsAcceptor,
    connector: TlsConnector,
}

impl Membership {
    pub fn new(identity: Identity, authorities: Certificates) -> Result<Self, BadTls> {
        let (authorities_expire, roots) = (authorities.expires, authorities.into_roots()?);
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.clone(), cryptography()).build()?;
        let acceptor = identity.acceptor_for(verifier.clone(), &[HTTP2])?;
        let mut client = ClientConfig::builder_with_provider(cryptography())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity.key.clone())));
        client.alpn_protocols = vec![HTTP2.to_vec()];
        Ok(Self { identity, authorities_expire, verifier, acceptor, connector: Arc::new(client).into() })
    }

    /// Fails if a node with these same authorities would turn this process away.
    pub fn check_admitted(&self, now: UnixMs) -> Result<(), BadTls> {
        let (own, intermediates) = self.identity.key.cert.split_first().ok_or(BadTls::NoCertificate)?;
        let now = UnixTime::since_unix_epoch(Duration::from_millis(now.0));
        self.verifier.verify_client_cert(own, intermediates, now).map(drop).map_err(BadTls::NotAdmitted)
    }
}

impl MutualTls {
    pub(crate) async fn accept(&self, socket: Socket) -> io::Result<Socket> {
        let acceptor = self.membership.get().acceptor.clone();
        timeout(ACCEPT_TIMEOUT, super::accept(socket, acceptor, self.mode != Mode::Require, ACCEPT_TIMEOUT)).await?
    }

    /// Connects to a node as the mode says. `connect` makes a plain connection, and `limit` is for the handshake.
    pub(crate) async fn dial<F>(&self, uri: &Uri, limit: Duration, connect: impl Fn() -> F) -> io::Result<Socket>
    where
        F: Future<Output = io::Result<Socket>>,
    {
        let socket = connect().await?;
        if self.mode == Mode::Accept {
            return Ok(socket);
        }
        let handshake = self.membership.get().connector.connect(self.name_of(uri)?, socket);
        match timeout(limit, handshake).await? {
            Ok(stream) => Ok(Box::new(stream)),
            Err(error) if !was_answered_in_plain_text(&error) => Err(error),
            Err(_) if self.mode == Mode::Prefer => connect().await,
            Err(_) => Err(io::Error::other("the node has no TLS; see --cluster-tls-mode")),
        }
    }

    fn name_of(&self, uri: &Uri) -> io::Result<ServerName<'static>> {
        let host = || uri.host().unwrap_or_default().trim_matches(['[', ']']).to_owned().try_into();
        self.server_name.clone().map_or_else(host, Ok).map_err(io::Error::other)
    }
}

/// A node without TLS greets every connection with HTTP/2's settings, whose first byte is no kind of TLS record. Any
/// other failure, such as a certificate that is not trusted, is no reason to give up encryption.
fn was_answered_in_plain_text(error: &io::Error) -> bool {
    let error = error.get_ref().and_then(|error| error.downcast_ref());
    matches!(error, Some(rustls::Error::InvalidMessage(InvalidMessage::InvalidContentType)))
}
