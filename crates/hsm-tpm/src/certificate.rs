//! Checking an endorsement certificate. Verifiers made for TLS refuse these.

use x509_parser::{
    oid_registry::{OID_PKCS1_SHA1WITHRSA, OID_SHA1_WITH_RSA},
    prelude::{FromDer, ParsedExtension, X509Certificate},
    public_key::PublicKey,
};

use crate::{EndorsementKey, Error, key::Material, marshal::LONGEST};

/// How many authorities a chain may hold.
const DEPTH: u32 = 5;

impl EndorsementKey {
    /// Checks that the certificate is for this key and comes from a maker. Gives its serial number
    /// in lower-case hex, as whole bytes with no leading zero byte.
    ///
    /// The certificate is DER; whatever pads it is ignored. `authorities` is PEM, and must hold a
    /// self-signed root and every intermediate below it. Revocation lists are not consulted.
    pub fn check_certificate(
        &self,
        certificate: &[u8],
        authorities: &str,
    ) -> Result<String, Error> {
        if certificate.len() > LONGEST {
            return Err(Error::Certificate("it is too large"));
        }
        let leaf = parse(certificate).ok_or(Error::Certificate("it is not X.509 in DER"))?;
        if !self.is_subject_of(&leaf) {
            return Err(Error::Certificate("it is for another key"));
        }
        if !leaf.validity().is_valid() {
            return Err(Error::Certificate("it has expired, or is not valid yet"));
        }
        let unreadable = || Error::Certificate("the maker's bundle is not certificates in PEM");
        let blocks = pem::parse_many(authorities).map_err(|_| unreadable())?;
        let bundle: Option<Vec<_>> = blocks.iter().map(|block| parse(block.contents())).collect();
        let bundle = bundle.filter(|bundle| !bundle.is_empty()).ok_or_else(unreadable)?;
        check_chain(&leaf, &bundle, 0).map_err(Error::Certificate)?;
        Ok(hex::encode(leaf.serial.to_bytes_be()))
    }

    fn is_subject_of(&self, certificate: &X509Certificate) -> bool {
        let info = certificate.public_key();
        match (&self.material, info.parsed()) {
            // Encoders differ in the parameters and the leading zero.
            (Material::Rsa(modulus), Ok(PublicKey::RSA(key))) => {
                key.modulus.strip_prefix(&[0]).unwrap_or(key.modulus) == modulus
                    && key.exponent == [1, 0, 1]
            }
            _ => info.raw == self.der(),
        }
    }
}

fn parse(der: &[u8]) -> Option<X509Certificate<'_>> {
    X509Certificate::from_der(der).ok().map(|(_padding, certificate)| certificate)
}

/// Looks for a way up to a root. `below` counts the authorities passed so far.
fn check_chain(
    subject: &X509Certificate,
    bundle: &[X509Certificate],
    below: u32,
) -> Result<(), &'static str> {
    if subject.extensions().iter().any(|it| it.critical && !understood(it.parsed_extension())) {
        return Err("its chain has a critical extension that is not supported");
    }
    if below > 0 && subject.subject().as_raw() == subject.issuer().as_raw() {
        // A new key may be signed by an old one of the same name, so the name does not make a root.
        if subject.verify_signature(None).is_ok() {
            return Ok(());
        }
    }
    let mut cause = "it does not chain to a root in the maker's bundle";
    let issuers = bundle.iter().filter(|it| it.subject().as_raw() == subject.issuer().as_raw());
    for issuer in issuers.filter(|_| below < DEPTH) {
        match check_link(subject, issuer, below)
            .and_then(|()| check_chain(issuer, bundle, below + 1))
        {
            Ok(()) => return Ok(()),
            Err(why) => cause = why,
        }
    }
    Err(cause)
}

fn understood(extension: &ParsedExtension) -> bool {
    matches!(
        extension,
        ParsedExtension::BasicConstraints(_)
            | ParsedExtension::KeyUsage(_)
            | ParsedExtension::ExtendedKeyUsage(_)
            | ParsedExtension::SubjectAlternativeName(_)
            | ParsedExtension::CertificatePolicies(_)
    )
}

fn check_link(
    subject: &X509Certificate,
    issuer: &X509Certificate,
    below: u32,
) -> Result<(), &'static str> {
    if [OID_PKCS1_SHA1WITHRSA, OID_SHA1_WITH_RSA].contains(&subject.signature_algorithm.algorithm) {
        return Err("its chain has a signature with SHA-1; list the key's fingerprint instead");
    }
    if subject.verify_signature(Some(issuer.public_key())).is_err() {
        return Err(
            "it does not chain to the maker: a signature is wrong or of an unsupported kind",
        );
    }
    let is_authority = issuer.basic_constraints().ok().flatten().is_some_and(|it| {
        it.value.ca && it.value.path_len_constraint.is_none_or(|most| below <= most)
    });
    let may_sign = issuer.key_usage().is_ok_and(|it| it.is_none_or(|it| it.value.key_cert_sign()));
    if !(is_authority && may_sign) {
        return Err("an issuer in its chain is not a CA, or not for so long a chain");
    }
    if !issuer.validity().is_valid() {
        return Err("an issuer in its chain has expired, or is not valid yet");
    }
    Ok(())
}
