//! Issuing certificates.

use std::ops::Range;

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, IsCa, KeyPair, KeyUsagePurpose,
};
use rustls::pki_types::ServerName;
use time::{Duration, OffsetDateTime};
use zeroize::Zeroizing;

use crate::{Error, Identity, rotation::Leaf};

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
    /// Tells the operator which devices a node has.
    Node,
}

/// A certificate authority whose key lives in memory alone.
pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Role {
    /// The DNS name in the role's certificate. The Go operator uses the same ones.
    pub fn name(self) -> &'static str {
        match self {
            Self::Agent => "hsm-agent",
            Self::Operator => "hsm-manager",
            Self::Node => "hsm-node",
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
    life: Range<OffsetDateTime>,
) -> Result<CertificateParams, rcgen::Error> {
    let mut parameters = CertificateParams::new(dns_names)?;
    parameters.distinguished_name = DistinguishedName::new();
    parameters.distinguished_name.push(DnType::CommonName, common_name);
    parameters.not_before = life.start - BACKDATING;
    parameters.not_after = life.end;
    Ok(parameters)
}

pub(crate) fn authority_parameters(
    common_name: &str,
    life: Range<OffsetDateTime>,
) -> Result<CertificateParams, rcgen::Error> {
    let mut parameters = parameters(common_name, Vec::new(), life)?;
    parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    Ok(parameters)
}

pub(crate) fn leaf_parameters(
    leaf: &Leaf,
    life: Range<OffsetDateTime>,
) -> Result<CertificateParams, rcgen::Error> {
    let common_name = leaf.dns_names.first().map_or("", String::as_str);
    let mut parameters = parameters(common_name, leaf.dns_names.clone(), life)?;
    parameters.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    parameters.extended_key_usages = vec![if leaf.client {
        ExtendedKeyUsagePurpose::ClientAuth
    } else {
        ExtendedKeyUsagePurpose::ServerAuth
    }];
    Ok(parameters)
}

fn ten_years() -> Range<OffsetDateTime> {
    let now = OffsetDateTime::now_utc();
    now..now + VALIDITY
}

pub(crate) fn issuing<T>(work: impl FnOnce() -> Result<T, rcgen::Error>) -> Result<T, Error> {
    work().map_err(|error| Error::Issue(error.into()))
}

impl Authority {
    /// A new authority.
    pub fn generate() -> Result<Self, Error> {
        issuing(|| {
            let parameters = authority_parameters("hsm-secrets authority", ten_years())?;
            CertifiedIssuer::self_signed(parameters, KeyPair::generate()?).map(Self)
        })
    }

    /// A new key, and a certificate for it that lasts ten years.
    pub fn issue(&self, role: Role) -> Result<Identity, Error> {
        issuing(|| {
            let parameters = leaf_parameters(&Leaf::of(role), ten_years())?;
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
