//! One side's certificate, and the TLS settings that come from it.

use std::{fs::File, io::Read, ops::Range, path::Path, sync::Arc, time::SystemTime};

use encoding_rs::UTF_8;
use rustls::{
    ClientConfig, RootCertStore, ServerConfig,
    client::verify_server_name,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::ParsedCertificate,
    sign::CertifiedKey,
    version::TLS13,
};
use secrecy::{ExposeSecret, SecretString};
use zeroize::Zeroizing;

use crate::{Error, Role, certificate::Certificate, verifier::OnlyRole};

/// Several times a bundle of all public authorities.
const FILE_LIMIT: u64 = 1 << 20;

/// A certificate, its key, and the authority that the other side's must come from, each as PEM.
#[derive(Clone, Debug)]
pub struct Identity {
    certificate: String,
    key: SecretString,
    authority: String,
}

pub(crate) fn unusable(error: impl std::error::Error + Send + Sync + 'static) -> Error {
    Error::Unusable(error.into())
}

fn mismatch(error: rustls::Error) -> Error {
    match error {
        rustls::Error::InconsistentKeys(_) => Error::KeyMismatch,
        other => unusable(other),
    }
}

pub(crate) fn read(path: &Path) -> Result<Zeroizing<String>, Error> {
    let mut bytes = Zeroizing::new(Vec::new());
    let read = File::open(path).and_then(|file| file.take(FILE_LIMIT).read_to_end(&mut bytes));
    read.map_err(|error| Error::Read(path.into(), error))?;
    Ok(Zeroizing::new(UTF_8.decode(&bytes).0.into_owned()))
}

/// PEM as editors and YAML leave it: with a byte order mark, or indented.
fn tidy(pem: &str) -> Zeroizing<String> {
    let mut tidy = Zeroizing::new(String::with_capacity(pem.len() + 1));
    tidy.extend(pem.trim_start_matches('\u{feff}').lines().flat_map(|line| [line.trim(), "\n"]));
    tidy
}

pub(crate) fn certificates(
    pem: &str,
    part: &'static str,
) -> Result<Vec<CertificateDer<'static>>, Error> {
    let found = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>();
    found.ok().filter(|found| !found.is_empty()).ok_or(Error::NotPem(part))
}

impl Identity {
    /// The identity with these parts. They are checked when TLS settings are made from them.
    pub fn from_pem(certificate: &str, key: &str, authority: &str) -> Self {
        Self {
            certificate: tidy(certificate).to_string(),
            key: tidy(key).as_str().into(),
            authority: tidy(authority).to_string(),
        }
    }

    /// The identity of a role in these files, checked so that an error can name the file.
    pub fn from_files(
        role: Role,
        certificate: &Path,
        key: &Path,
        authority: &Path,
    ) -> Result<Self, Error> {
        let identity = Self::from_pem(&read(certificate)?, &read(key)?, &read(authority)?);
        identity.check_files(certificate, key, Some((role, authority)))?;
        Ok(identity)
    }

    /// Checks the parts, and blames the file that each came from.
    pub(crate) fn check_files(
        &self,
        certificate: &Path,
        key: &Path,
        mutual: Option<(Role, &Path)>,
    ) -> Result<(), Error> {
        let blame = |file: &Path, error| Error::File(file.into(), Box::new(error));
        certificates(&self.certificate, "certificate")
            .map_err(|error| blame(certificate, error))?;
        if let Some((role, authority)) = mutual {
            self.check_role(role).map_err(|error| blame(certificate, error))?;
            self.roots().map_err(|error| blame(authority, error))?;
        }
        self.pair().map(drop).map_err(|error| blame(key, error))
    }

    fn check_role(&self, role: Role) -> Result<(), Error> {
        let chain = certificates(&self.certificate, "certificate")?;
        let leaf = ParsedCertificate::try_from(&chain[0]).map_err(unusable)?;
        verify_server_name(&leaf, &role.server_name()).map_err(|_| Error::WrongRole(role))
    }

    /// The certificate, with any intermediates after it.
    pub fn certificate(&self) -> &str {
        &self.certificate
    }

    /// The private key. Take care where it goes.
    pub fn expose_key(&self) -> &str {
        self.key.expose_secret()
    }

    /// The certificate of the authority.
    pub fn authority(&self) -> &str {
        &self.authority
    }

    /// From when until when the certificate is valid.
    pub fn validity(&self) -> Result<Range<SystemTime>, Error> {
        let leaf = certificates(&self.certificate, "certificate")?.swap_remove(0);
        Ok(Certificate::parse(leaf)?.validity())
    }

    /// An agent's settings: TLS 1.3, for a client that the authority has named the operator.
    pub fn server_config(&self) -> Result<ServerConfig, Error> {
        let verifier = OnlyRole::operator(self.roots()?.into())?;
        ServerConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&TLS13])
            .map_err(unusable)?
            .with_client_cert_verifier(Arc::new(verifier))
            .with_single_cert(certificates(&self.certificate, "certificate")?, self.key()?)
            .map_err(mismatch)
    }

    /// The operator's settings: TLS 1.3, for a server whose certificate is from the authority.
    pub fn client_config(&self) -> Result<ClientConfig, Error> {
        ClientConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&TLS13])
            .map_err(unusable)?
            .with_root_certificates(self.roots()?)
            .with_client_auth_cert(certificates(&self.certificate, "certificate")?, self.key()?)
            .map_err(mismatch)
    }

    pub(crate) fn roots(&self) -> Result<RootCertStore, Error> {
        let mut roots = RootCertStore::empty();
        for certificate in certificates(&self.authority, "certificate")? {
            roots.add(certificate).map_err(unusable)?;
        }
        Ok(roots)
    }

    /// The certificate and its key, if they belong together.
    pub(crate) fn pair(&self) -> Result<CertifiedKey, Error> {
        let chain = certificates(&self.certificate, "certificate")?;
        CertifiedKey::from_der(chain, self.key()?, &provider()).map_err(mismatch)
    }

    /// The parser's own errors may quote the file.
    fn key(&self) -> Result<PrivateKeyDer<'static>, Error> {
        PrivateKeyDer::from_pem_slice(self.expose_key().as_bytes())
            .map_err(|_| Error::NotPem("key"))
    }
}

/// The settings of a server that asks for no client certificate, such as the API.
pub fn open_server_config(certificate: &Path, key: &Path) -> Result<ServerConfig, Error> {
    let identity = Identity::from_pem(&read(certificate)?, &read(key)?, "");
    let chain = certificates(&identity.certificate, "certificate")
        .map_err(|error| Error::File(certificate.into(), error.into()))?;
    let builder = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .map_err(unusable)?;
    let config = identity.key().and_then(|key| {
        builder.with_no_client_auth().with_single_cert(chain, key).map_err(mismatch)
    });
    config.map_err(|error| Error::File(key.into(), error.into()))
}

/// The cryptography behind all TLS here. Some other crates need it installed as the default.
#[allow(
    deprecated,
    reason = "it lacks post-quantum key exchange, but builds with a C compiler alone"
)]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Authority;

    #[test]
    fn files_from_windows_work_and_wrong_ones_are_named() {
        let authority = Authority::generate().unwrap();
        let [ours, other] = [(); 2].map(|()| authority.issue(Role::Agent).unwrap());
        let (certificate, key, root) = (ours.certificate(), ours.expose_key(), ours.authority());
        let config = |c: &str, k: &str, a: &str| Identity::from_pem(c, k, a).server_config();
        let saved = |pem: &str| format!("\u{feff}{}", pem.replace('\n', "\r\n  "));

        assert!(config(&saved(certificate), &saved(key), &saved(root)).is_ok());
        assert!(matches!(config(key, certificate, root), Err(Error::NotPem("certificate"))));
        assert!(matches!(config(certificate, root, root), Err(Error::NotPem("key"))));
        assert!(matches!(config(certificate, other.expose_key(), root), Err(Error::KeyMismatch)));
        assert!(!format!("{ours:?}").contains("PRIVATE"));
    }
}
