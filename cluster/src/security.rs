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
        let shown = metadata.get_bin(SECRET_HEADER).and_then(|value| value.to_bytes().ok()).unwrap_or_default();
        if secrets.get().accepts(&shown) {
            Ok(())
        } else {
            Err(Status::unauthenticated("the cluster secret is missing or wrong"))
        }
    }

    /// Adds the first secret to a call.
    pub(crate) fn sign(&self, metadata: &mut MetadataMap) {
        if let Some(secrets) = &self.secrets {
            let mut value = BinaryMetadataValue::from_bytes(secrets.get().first().as_bytes());
            value.set_sensitive(true);
            metadata.insert_bin(SECRET_HEADER, value);
        }
    }
}
