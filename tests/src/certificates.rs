//! Throwaway certificates for TLS tests.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use crate::Folder;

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
        Self::try_generate().expect("certificates can be made")
    }

    fn try_generate() -> Result<Self, rcgen::Error> {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, "bitshard test authority");
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
        let key = KeyPair::generate()?;
        let certificate =
            CertificateParams::new(["localhost".into(), "127.0.0.1".into()])?.signed_by(&key, &authority)?;
        let folder = Folder::new();
        Ok(Self {
            ca: folder.write("ca.pem", authority.pem()),
            certificate: folder.write("certificate.pem", certificate.pem()),
            key: folder.write("key.pem", key.serialize_pem()),
            _folder: folder,
        })
    }
}
