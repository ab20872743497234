//! An authority whose key is stored.

use std::ops::Range;

use rcgen::{Issuer, KeyPair, PublicKeyData, SignatureAlgorithm};
use rustls::SignatureScheme;
use time::OffsetDateTime;
use zeroize::Zeroizing;

use super::Leaf;
use crate::{
    Error, Identity, Role,
    authority::{authority_parameters, issuing, leaf_parameters},
    certificate::{Bundle, Certificate, Seconds},
    identity::unusable,
};

static ALGORITHMS: [(SignatureScheme, &SignatureAlgorithm); 4] = [
    (SignatureScheme::ECDSA_NISTP256_SHA256, &rcgen::PKCS_ECDSA_P256_SHA256),
    (SignatureScheme::ECDSA_NISTP384_SHA384, &rcgen::PKCS_ECDSA_P384_SHA384),
    (SignatureScheme::ED25519, &rcgen::PKCS_ED25519),
    (SignatureScheme::RSA_PKCS1_SHA256, &rcgen::PKCS_RSA_SHA256),
];

pub(super) struct Signer {
    pub(super) certificate: Certificate,
    /// The certificate and the key as they are stored.
    pub(super) pem: (String, Zeroizing<String>),
    issuer: Issuer<'static, Key>,
}

/// rcgen loads PKCS#8 alone, and the Go operator's key is SEC1. rustls loads both, and PKCS#1.
struct Key {
    signer: Box<dyn rustls::sign::Signer>,
    algorithm: &'static SignatureAlgorithm,
    public: Vec<u8>,
}

fn dates(life: Range<Seconds>) -> Result<Range<OffsetDateTime>, rcgen::Error> {
    let date = |time| OffsetDateTime::from_unix_timestamp(time).map_err(|_| rcgen::Error::Time);
    Ok(date(life.start)?..date(life.end)?)
}

impl Signer {
    pub(super) fn generate(life: Range<Seconds>) -> Result<Self, Error> {
        // Some verifiers try only the first authority of a name.
        let name = format!("hsm-secrets authority {}", life.start);
        let (certificate, key) = issuing(|| {
            let key = Zeroizing::new(KeyPair::generate()?);
            let certificate = authority_parameters(&name, dates(life)?)?.self_signed(&*key)?;
            Ok((certificate.pem(), Zeroizing::new(key.serialize_pem())))
        })?;
        Self::parse(&certificate, &key)
    }

    /// The authority with these parts, if what it issues now is valid.
    pub(super) fn load(certificate: &str, key: &str, now: Seconds) -> Option<Self> {
        let signer = Self::parse(certificate, key).ok()?;
        let usable = signer.certificate.is_authority
            && signer.certificate.end > now
            && signer.issue(&Leaf::of(Role::Agent), now..now + 1).is_ok();
        usable.then_some(signer)
    }

    fn parse(certificate: &str, key: &str) -> Result<Self, Error> {
        let pem = (certificate.to_owned(), Zeroizing::new(key.to_owned()));
        let pair = Identity::from_pem(certificate, key, "").pair()?;
        let der = pair.end_entity_cert().map_err(unusable)?;
        let (_, parsed) = x509_parser::parse_x509_certificate(der).map_err(unusable)?;
        let public = parsed.public_key().subject_public_key.data.to_vec();
        let (signer, algorithm) = ALGORITHMS
            .iter()
            .find_map(|(scheme, algorithm)| Some((pair.key.choose_scheme(&[*scheme])?, *algorithm)))
            .ok_or_else(|| unusable(rcgen::Error::UnsupportedSignatureAlgorithm))?;
        let issuer = issuing(|| Issuer::from_ca_cert_der(der, Key { signer, algorithm, public }))?;
        Ok(Self { certificate: Certificate::parse(der.clone().into_owned())?, pem, issuer })
    }

    pub(super) fn bundle(&self) -> Bundle {
        Bundle::from_iter([self.certificate.clone()])
    }

    /// A certificate and its new key. One that does not verify is an error, or else it would be
    /// issued again at every look.
    pub(super) fn issue(
        &self,
        leaf: &Leaf,
        life: Range<Seconds>,
    ) -> Result<(String, Zeroizing<String>), Error> {
        let now = life.start;
        let (certificate, key) = issuing(|| {
            let mut parameters = leaf_parameters(leaf, dates(life)?)?;
            parameters.use_authority_key_identifier_extension = true;
            let key = Zeroizing::new(KeyPair::generate()?);
            Ok((parameters.signed_by(&*key, &self.issuer)?, Zeroizing::new(key.serialize_pem())))
        })?;
        leaf.verify(certificate.der(), &[], &self.bundle(), now)?;
        Ok((certificate.pem(), key))
    }
}

impl rcgen::SigningKey for Key {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rcgen::Error> {
        self.signer.sign(message).map_err(|_| rcgen::Error::RemoteKeyError)
    }
}

impl PublicKeyData for Key {
    fn der_bytes(&self) -> &[u8] {
        &self.public
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        self.algorithm
    }
}
