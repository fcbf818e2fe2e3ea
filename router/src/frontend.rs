//! What the two frontends, gRPC and Redis, share.

use std::{io, sync::Arc};

use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        ServerConfig,
        crypto::{CryptoProvider, ring},
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    },
};

use crate::{auth::Tokens, dispatch::Dispatcher, telemetry::Telemetry};

pub struct Frontend {
    pub dispatcher: Dispatcher,
    pub tokens: Tokens,
    pub telemetry: Telemetry,
    /// Without this, clients connect in plain text.
    pub tls: Option<Tls>,
    /// The most clients that each frontend serves at once.
    pub max_connections: usize,
}

/// What the router shows its clients, as PEM text.
#[derive(Clone)]
pub struct Tls {
    pub certificate: Vec<u8>,
    pub key: Vec<u8>,
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds in a fraction of the other's time")]
pub fn cryptography() -> Arc<CryptoProvider> {
    ring::default_provider().into()
}

impl Tls {
    /// Fails if the text cannot be read, or the key is not the certificate's. `protocols` are offered by ALPN.
    pub fn acceptor(&self, protocols: &[&[u8]]) -> io::Result<TlsAcceptor> {
        let chain = CertificateDer::pem_slice_iter(&self.certificate)
            .collect::<Result<_, _>>()
            .map_err(|error| io::Error::other(format!("cannot read the TLS certificate: {error}")))?;
        let key = PrivateKeyDer::from_pem_slice(&self.key)
            .map_err(|error| io::Error::other(format!("cannot read the TLS key: {error}")))?;
        let mut config = ServerConfig::builder_with_provider(cryptography())
            .with_safe_default_protocol_versions()
            .map_err(io::Error::other)?
            .with_no_client_auth()
            .with_single_cert(chain, key)
            .map_err(|error| io::Error::other(format!("cannot use the TLS certificate with its key: {error}")))?;
        config.alpn_protocols = protocols.iter().map(|protocol| protocol.to_vec()).collect();
        Ok(Arc::new(config).into())
    }
}
