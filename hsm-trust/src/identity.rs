//! One side's certificate, and the TLS settings that come from it.

use std::{fs, path::Path, sync::Arc};

use rustls::{
    ClientConfig, RootCertStore, ServerConfig,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
    version::TLS13,
};
use secrecy::{ExposeSecret, SecretString};
use zeroize::Zeroizing;

use crate::{Error, Role, verifier::OnlyRole};

/// A certificate, its key, and the authority that the other side's must come from, each as PEM.
#[derive(Clone, Debug)]
pub struct Identity {
    certificate: String,
    key: SecretString,
    authority: String,
}

fn unusable(error: impl std::error::Error + Send + Sync + 'static) -> Error {
    Error::Unusable(error.into())
}

fn certificates(pem: &str, part: &'static str) -> Result<Vec<CertificateDer<'static>>, Error> {
    let found = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>();
    found.ok().filter(|found| !found.is_empty()).ok_or(Error::NotPem(part))
}

impl Identity {
    /// The identity with these parts. They are checked when TLS settings are made from them.
    pub fn from_pem(certificate: &str, key: &str, authority: &str) -> Self {
        let clean = |pem| str::trim_start_matches(pem, '\u{feff}');
        Self {
            certificate: clean(certificate).into(),
            key: clean(key).into(),
            authority: clean(authority).into(),
        }
    }

    /// The identity in these files.
    pub fn from_files(certificate: &Path, key: &Path, authority: &Path) -> Result<Self, Error> {
        let read = |path: &Path| {
            fs::read_to_string(path)
                .map(Zeroizing::new)
                .map_err(|error| Error::Read(path.into(), error))
        };
        Ok(Self::from_pem(&read(certificate)?, &read(key)?, &read(authority)?))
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

    /// An agent's settings: TLS 1.3, for a client that the authority has named the operator.
    pub fn server_config(&self) -> Result<ServerConfig, Error> {
        let verifier =
            WebPkiClientVerifier::builder_with_provider(self.roots()?.into(), provider());
        let verifier =
            OnlyRole { role: Role::Operator, chain: verifier.build().map_err(unusable)? };
        ServerConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&TLS13])
            .map_err(unusable)?
            .with_client_cert_verifier(Arc::new(verifier))
            .with_single_cert(certificates(&self.certificate, "certificate")?, self.key()?)
            .map_err(unusable)
    }

    /// The operator's settings: TLS 1.3, for a server whose certificate is from the authority.
    pub fn client_config(&self) -> Result<ClientConfig, Error> {
        ClientConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&TLS13])
            .map_err(unusable)?
            .with_root_certificates(self.roots()?)
            .with_client_auth_cert(certificates(&self.certificate, "certificate")?, self.key()?)
            .map_err(unusable)
    }

    fn roots(&self) -> Result<RootCertStore, Error> {
        let mut roots = RootCertStore::empty();
        for certificate in certificates(&self.authority, "authority's certificate")? {
            roots.add(certificate).map_err(unusable)?;
        }
        Ok(roots)
    }

    /// The parser's own errors may quote the file.
    fn key(&self) -> Result<PrivateKeyDer<'static>, Error> {
        PrivateKeyDer::from_pem_slice(self.expose_key().as_bytes())
            .map_err(|_| Error::NotPem("key"))
    }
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
        let saved = |pem: &str| format!("\u{feff}{}", pem.replace('\n', "\r\n"));

        assert!(config(&saved(certificate), &saved(key), &saved(root)).is_ok());
        assert!(matches!(config(key, certificate, root), Err(Error::NotPem("certificate"))));
        assert!(matches!(config(certificate, root, root), Err(Error::NotPem("key"))));
        assert!(matches!(config(certificate, other.expose_key(), root), Err(Error::Unusable(_))));
        assert!(!format!("{ours:?}").contains("PRIVATE"));
    }
}
