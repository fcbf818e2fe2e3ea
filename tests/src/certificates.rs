//! Throwaway certificates for TLS tests.

use std::{io, sync::Arc};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, date_time_ymd};
use tokio::net::TcpStream;
use tokio_rustls::{
    TlsConnector,
    rustls::{
        ClientConfig, RootCertStore,
        crypto::ring,
        pki_types::{CertificateDer, pem::PemObject},
    },
};

use crate::{Folder, Resp};

/// The paths of three PEM files: a new authority, and a certificate that it signed for `localhost` and `127.0.0.1`,
/// good for servers and clients alike, with its key.
pub struct Certificates {
    pub ca: String,
    pub certificate: String,
    pub key: String,
    _folder: Folder,
}

impl Certificates {
    pub fn generate() -> Self {
        Self::ending_in(4000, 4000)
    }

    /// The authority and the certificate end as these years begin.
    pub fn ending_in(authority_year: i32, year: i32) -> Self {
        Self::try_generate(authority_year, year).expect("certificates can be made")
    }

    /// Connects to a Redis port with TLS, and trusts only this authority.
    pub async fn try_resp(&self, address: &str) -> io::Result<Resp> {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(&self.ca).map_err(io::Error::other)?).map_err(io::Error::other)?;
        #[allow(deprecated, reason = "the program uses ring too")]
        let config = ClientConfig::builder_with_provider(ring::default_provider().into());
        let config = config.with_safe_default_protocol_versions().map_err(io::Error::other)?;
        let connector = TlsConnector::from(Arc::new(config.with_root_certificates(roots).with_no_client_auth()));
        let name = "localhost".try_into().map_err(io::Error::other)?;
        Ok(Resp::over(connector.connect(name, TcpStream::connect(address).await?).await?))
    }

    fn try_generate(authority_year: i32, year: i32) -> Result<Self, rcgen::Error> {
        let mut authority = CertificateParams::default();
        authority.not_after = date_time_ymd(authority_year, 1, 1);
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, "bitshard test authority");
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
        let key = KeyPair::generate()?;
        let mut certificate = CertificateParams::new(["localhost".into(), "127.0.0.1".into()])?;
        certificate.not_after = date_time_ymd(year, 1, 1);
        let certificate = certificate.signed_by(&key, &authority)?;
        let folder = Folder::new();
        Ok(Self {
            ca: folder.write("ca.pem", authority.pem()),
            certificate: folder.write("certificate.pem", certificate.pem()),
            key: folder.write("key.pem", key.serialize_pem()),
            _folder: folder,
        })
    }
}
