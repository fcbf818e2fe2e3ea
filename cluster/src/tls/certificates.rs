//! Certificates and keys, from PEM text. Whatever is wrong with the text is found here, and not in a later handshake.

use std::sync::Arc;

use bitshard_core::UnixMs;
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        self, RootCertStore, ServerConfig,
        pki_types::{
            CertificateDer, PrivateKeyDer,
            pem::{self, PemObject},
        },
        server::{NoClientAuth, VerifierBuilderError, danger::ClientCertVerifier},
        sign::{CertifiedKey, SingleCertAndKey},
    },
};
use yasna::{parse_ber, tags::TAG_UTCTIME};

use super::cryptography;

/// No message quotes the text, which may hold a private key.
#[derive(Debug, thiserror::Error)]
pub enum BadTls {
    #[error("it holds no PEM certificate")]
    NoCertificate,
    #[error("a certificate is damaged or cut off")]
    DamagedCertificate,
    #[error("it holds no whole PEM private key")]
    NoKey,
    #[error("cannot use the TLS certificate with its key: {0}")]
    Mismatch(rustls::Error),
    #[error("the certificate authorities do not admit the certificate: {0}")]
    NotAdmitted(rustls::Error),
    #[error(transparent)]
    Unusable(#[from] rustls::Error),
    #[error(transparent)]
    Authorities(#[from] VerifierBuilderError),
}

/// One certificate or more: a chain, or a set of authorities.
pub struct Certificates {
    all: Vec<CertificateDer<'static>>,
    /// When the first of them ends.
    pub expires: UnixMs,
}

impl Certificates {
    pub fn from_pem(text: &[u8]) -> Result<Self, BadTls> {
        let all: Result<Vec<_>, pem::Error> = CertificateDer::pem_slice_iter(text).collect();
        let all = all.map_err(|_| BadTls::DamagedCertificate)?;
        let ends: Option<Vec<_>> = all.iter().map(|certificate| end_of_validity(certificate)).collect();
        let expires = ends.ok_or(BadTls::DamagedCertificate)?.into_iter().min().ok_or(BadTls::NoCertificate)?;
        Ok(Self { all, expires })
    }

    pub(super) fn into_roots(self) -> Result<Arc<RootCertStore>, BadTls> {
        let mut roots = RootCertStore::empty();
        self.all.into_iter().try_for_each(|certificate| roots.add(certificate))?;
        Ok(Arc::new(roots))
    }
}

/// A certificate chain with its private key.
pub struct Identity {
    pub(super) key: Arc<CertifiedKey>,
    pub expires: UnixMs,
}

impl Identity {
    pub fn new(chain: Certificates, key_pem: &[u8]) -> Result<Self, BadTls> {
        let key = PrivateKeyDer::from_pem_slice(key_pem).map_err(|_| BadTls::NoKey)?;
        let key = CertifiedKey::from_der(chain.all, key, &cryptography()).map_err(BadTls::Mismatch)?;
        Ok(Self { key: Arc::new(key), expires: chain.expires })
    }

    /// Returns an acceptor that asks for no certificate. `protocols` are offered by ALPN.
    pub fn acceptor(&self, protocols: &[&[u8]]) -> Result<TlsAcceptor, BadTls> {
        self.acceptor_for(Arc::new(NoClientAuth), protocols)
    }

    pub(super) fn acceptor_for(
        &self,
        clients: Arc<dyn ClientCertVerifier>,
        protocols: &[&[u8]],
    ) -> Result<TlsAcceptor, BadTls> {
        let mut config = ServerConfig::builder_with_provider(cryptography())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(clients)
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(self.key.clone())));
        config.alpn_protocols = protocols.iter().map(|protocol| protocol.to_vec()).collect();
        Ok(Arc::new(config).into())
    }
}

/// Returns a certificate's `notAfter` (RFC 5280, section 4.1), which rustls checks but does not show.
fn end_of_validity(certificate: &[u8]) -> Option<UnixMs> {
    /// The tag of the version, a first field that may be left out.
    const VERSION: u8 = 0xa0;
    let fields = |der: &[u8]| parse_ber(der, |reader| reader.collect_sequence_of(|field| field.read_der())).ok();
    let signed = fields(fields(certificate)?.first()?)?;
    // The serial number, the algorithm and the issuer come before the validity.
    let validity = fields(signed.iter().skip_while(|field| field.starts_with(&[VERSION])).nth(3)?)?;
    let seconds = parse_ber(validity.get(1)?, |reader| match reader.lookahead_tag()? {
        TAG_UTCTIME => Ok(reader.read_utctime()?.datetime().unix_timestamp()),
        _ => Ok(reader.read_generalized_time()?.datetime().unix_timestamp()),
    });
    Some(UnixMs(u64::try_from(seconds.ok()?).unwrap_or(0) * 1000))
}
