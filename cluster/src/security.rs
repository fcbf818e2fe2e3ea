//! How routers and nodes recognise each other: by a shared secret, by mutual TLS, or by both.

use subtle::ConstantTimeEq;
use tonic::{
    Status,
    metadata::{BinaryMetadataValue, MetadataMap},
    transport::{Certificate, ClientTlsConfig, Identity, ServerTlsConfig},
};

const SECRET_HEADER: &str = "bitshard-secret-bin";

/// The default checks nothing, which suits loopback only.
#[derive(Clone, Default)]
pub struct Security {
    pub secret: Option<String>,
    pub tls: Option<MutualTls>,
}

/// PEM text. Each side shows its certificate, and accepts only certificates that `ca` signed.
#[derive(Clone)]
pub struct MutualTls {
    pub certificate: Vec<u8>,
    pub key: Vec<u8>,
    pub ca: Vec<u8>,
    /// The name to expect in a node's certificate, if that is not the host that was dialled.
    pub server_name: Option<String>,
}

impl Security {
    /// Refuses a call that lacks the secret.
    pub fn check(&self, metadata: &MetadataMap) -> Result<(), Status> {
        let Some(secret) = &self.secret else { return Ok(()) };
        let shown = metadata.get_bin(SECRET_HEADER).and_then(|value| value.to_bytes().ok()).unwrap_or_default();
        if shown.ct_eq(secret.as_bytes()).into() {
            Ok(())
        } else {
            Err(Status::unauthenticated("the cluster secret is missing or wrong"))
        }
    }

    /// Adds the secret to a call.
    pub(crate) fn sign(&self, metadata: &mut MetadataMap) {
        if let Some(secret) = &self.secret {
            let mut value = BinaryMetadataValue::from_bytes(secret.as_bytes());
            value.set_sensitive(true);
            metadata.insert_bin(SECRET_HEADER, value);
        }
    }
}

impl MutualTls {
    pub fn server_config(&self) -> ServerTlsConfig {
        ServerTlsConfig::new().identity(self.identity()).client_ca_root(Certificate::from_pem(&self.ca))
    }

    pub(crate) fn client_config(&self) -> ClientTlsConfig {
        let config = ClientTlsConfig::new().identity(self.identity()).ca_certificate(Certificate::from_pem(&self.ca));
        match &self.server_name {
            Some(name) => config.domain_name(name),
            None => config,
        }
    }

    fn identity(&self) -> Identity {
        Identity::from_pem(&self.certificate, &self.key)
    }
}
