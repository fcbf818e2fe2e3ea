//! How routers and nodes recognise each other: by a shared secret, by mutual TLS, or by both.

use std::io;

use tonic::{
    Status,
    metadata::{BinaryMetadataValue, MetadataMap},
};

use crate::{
    Credentials, Live,
    socket::Socket,
    tls::{Mode, MutualTls},
};

const SECRET_HEADER: &str = "bitshard-secret-bin";

/// The default checks nothing, which suits loopback only.
#[derive(Clone, Default)]
pub struct Security {
    pub secrets: Option<Live<Credentials>>,
    pub tls: Option<MutualTls>,
}

impl Security {
    /// Returns whether every caller must prove itself. TLS that a caller may leave out proves nothing.
    pub fn authenticates(&self) -> bool {
        self.secrets.is_some() || self.tls.as_ref().is_some_and(|tls| tls.mode == Mode::Require)
    }

    /// Makes the handshake that a node's new connection needs, if any.
    pub async fn accept(self, socket: Socket) -> io::Result<Socket> {
        match self.tls {
            Some(tls) => tls.accept(socket).await,
            None => Ok(socket),
        }
    }

    /// Refuses a call that has none of the secrets.
    pub fn check(&self, metadata: &MetadataMap) -> Result<(), Status> {
        let Some(secrets) = &self.secrets else { return Ok(()) };
        let (secrets, shown) = (secrets.get(), metadata.get_all_bin(SECRET_HEADER));
        let mut shown = shown.iter().take(Credentials::MOST).filter_map(|value| value.to_bytes().ok());
        if shown.any(|secret| secrets.accepts(&secret)) {
            Ok(())
        } else {
            Err(Status::unauthenticated("the cluster secret is missing or wrong"))
        }
    }

    /// Adds every secret to a call, so that two sides talk as long as they share one. The first release reads only the
    /// first.
    pub(crate) fn sign(&self, metadata: &mut MetadataMap) {
        let Some(secrets) = &self.secrets else { return };
        for secret in secrets.get().iter() {
            let mut value = BinaryMetadataValue::from_bytes(secret.as_bytes());
            value.set_sensitive(true);
            metadata.append_bin(SECRET_HEADER, value);
        }
    }
}
