//! Checking an endorsement certificate. Verifiers made for TLS refuse these.

mod chain;
mod read;
mod signature;

use x509_parser::{
    prelude::{FromDer, X509Certificate},
    public_key::RSAPublicKey,
};

pub(crate) use self::read::{chain_in_chip, merge_file};
use crate::{EndorsementKey, Error, key::Material, marshal::LONGEST};

/// How many certificates a machine may send besides its own.
const CHAIN_COUNT: usize = 16;
/// Their size together. In base64 and with the rest of the evidence, it fits a request of 32 KiB.
pub(crate) const CHAIN_BYTES: usize = 16 << 10;

impl EndorsementKey {
    /// Checks that the certificate is for this key and comes from a maker. Gives its serial number
    /// in lower-case hex, as whole bytes with no leading zero byte.
    ///
    /// The certificate is DER; whatever pads it is ignored. `authorities` is PEM, and each CA in it
    /// is trusted, whether it is a root or not. Revocation lists are not consulted.
    pub fn check_certificate(
        &self,
        certificate: &[u8],
        authorities: &str,
    ) -> Result<String, Error> {
        self.check_certificate_with_chain(certificate, &[], authorities)
    }

    /// The same, with the machine's [chain](crate::Attester::endorsement_chain): up to 16
    /// certificates and 16 KiB of DER, in any order. They may link the certificate to one of
    /// `authorities`, but are never trusted themselves.
    pub fn check_certificate_with_chain(
        &self,
        certificate: &[u8],
        chain: &[u8],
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
        let links = (chain.len() <= CHAIN_BYTES).then(|| read::split(chain).0);
        let links = links.filter(|links| links.len() <= CHAIN_COUNT).ok_or(Error::Certificate(
            "its chain has more than 16 certificates or 16 KiB; send only its own issuers",
        ))?;
        let unreadable = || Error::Certificate("the maker's bundle is not certificates in PEM");
        let blocks = pem::parse_many(authorities).map_err(|_| unreadable())?;
        let bundle: Option<Vec<_>> = blocks.iter().map(|block| parse(block.contents())).collect();
        let bundle = bundle.filter(|bundle| !bundle.is_empty()).ok_or_else(unreadable)?;
        chain::check(&leaf, &links, &bundle).map_err(Error::Certificate)?;
        Ok(hex::encode(leaf.serial.to_bytes_be()))
    }

    fn is_subject_of(&self, certificate: &X509Certificate) -> bool {
        let info = certificate.public_key();
        match &self.material {
            // Encoders differ in the parameters and the leading zero, and some name RSAES-OAEP.
            Material::Rsa(modulus) => RSAPublicKey::from_der(&info.subject_public_key.data)
                .is_ok_and(|(_, key)| {
                    key.modulus.strip_prefix(&[0]).unwrap_or(key.modulus) == modulus
                        && key.exponent == [1, 0, 1]
                }),
            Material::Ecc(_) => info.raw == self.der(),
        }
    }
}

fn parse(der: &[u8]) -> Option<X509Certificate<'_>> {
    X509Certificate::from_der(der).ok().map(|(_padding, certificate)| certificate)
}
