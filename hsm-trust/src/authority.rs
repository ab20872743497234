//! Issuing certificates.

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, IsCa, KeyPair, KeyUsagePurpose,
};
use rustls::pki_types::ServerName;
use time::{Duration, OffsetDateTime};
use zeroize::Zeroizing;

use crate::{Error, Identity};

const VALIDITY: Duration = Duration::days(3650);

/// Edge machines often boot with a clock that is behind.
const BACKDATING: Duration = Duration::days(1);

/// Who holds a certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Role {
    /// Serves a device.
    Agent,
    /// Connects to agents.
    Operator,
}

/// A certificate authority whose key lives in memory alone.
pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Role {
    /// The DNS name in the role's certificate, which is the one that the Go operator gives it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Agent => "hsm-agent",
            Self::Operator => "hsm-manager",
        }
    }

    /// [`Role::name`], for rustls.
    pub fn server_name(self) -> ServerName<'static> {
        ServerName::try_from(self.name()).expect("each role's name is a DNS name")
    }
}

fn parameters(
    common_name: &str,
    dns_names: Vec<String>,
) -> Result<CertificateParams, rcgen::Error> {
    let mut parameters = CertificateParams::new(dns_names)?;
    parameters.distinguished_name = DistinguishedName::new();
    parameters.distinguished_name.push(DnType::CommonName, common_name);
    parameters.not_before = OffsetDateTime::now_utc() - BACKDATING;
    parameters.not_after = OffsetDateTime::now_utc() + VALIDITY;
    Ok(parameters)
}

fn issuing<T>(work: impl FnOnce() -> Result<T, rcgen::Error>) -> Result<T, Error> {
    work().map_err(|error| Error::Issue(error.into()))
}

impl Authority {
    /// A new authority.
    pub fn generate() -> Result<Self, Error> {
        issuing(|| {
            let mut parameters = parameters("hsm-secrets authority", Vec::new())?;
            parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
            parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign];
            CertifiedIssuer::self_signed(parameters, KeyPair::generate()?).map(Self)
        })
    }

    /// A new key, and a certificate for it that lasts ten years.
    pub fn issue(&self, role: Role) -> Result<Identity, Error> {
        issuing(|| {
            let mut parameters = parameters(role.name(), vec![role.name().into()])?;
            parameters.key_usages = vec![KeyUsagePurpose::DigitalSignature];
            parameters.extended_key_usages = vec![match role {
                Role::Agent => ExtendedKeyUsagePurpose::ServerAuth,
                Role::Operator => ExtendedKeyUsagePurpose::ClientAuth,
            }];
            let key = Zeroizing::new(KeyPair::generate()?);
            let certificate = parameters.signed_by(&*key, &self.0)?;
            Ok(Identity::from_pem(
                &certificate.pem(),
                &Zeroizing::new(key.serialize_pem()),
                &self.0.pem(),
            ))
        })
    }
}
