//! TPM 2.0 attestation.
#![allow(missing_docs, unused, clippy::todo)]

use std::collections::BTreeMap;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("placeholder")]
    Placeholder,
}

// The verifier's side. It needs no TPM. Keys are given as TPM2B_PUBLIC.
pub struct EndorsementKey;
pub struct AttestationKey;

/// TPM2B_ID_OBJECT and TPM2B_ENCRYPTED_SECRET, each with its length.
#[non_exhaustive]
pub struct Credential {
    pub credential: Vec<u8>,
    pub seed: Vec<u8>,
}

impl EndorsementKey {
    pub fn parse(public: &[u8]) -> Result<Self, Error> {
        todo!()
    }
    /// `sha256:` and the hash of its DER SubjectPublicKeyInfo, in lower-case hex.
    pub fn fingerprint(&self) -> String {
        todo!()
    }
    /// Checks that the certificate (DER, perhaps padded) is for this key and chains to the PEM bundle. Gives its serial number in hex.
    pub fn check_certificate(
        &self,
        certificate: &[u8],
        authorities: &str,
    ) -> Result<String, Error> {
        todo!()
    }
    pub fn make_credential(
        &self,
        key: &AttestationKey,
        secret: &[u8; 32],
    ) -> Result<Credential, Error> {
        todo!()
    }
}

impl AttestationKey {
    /// Refuses one that is not restricted, and so on.
    pub fn parse(public: &[u8]) -> Result<Self, Error> {
        todo!()
    }
    /// The selection in the quote must be exactly these PCRs of the SHA-256 bank, and not empty.
    pub fn verify_quote(
        &self,
        quote: &[u8],
        signature: &[u8],
        nonce: &[u8],
        pcrs: &BTreeMap<u8, [u8; 32]>,
    ) -> Result<(), Error> {
        todo!()
    }
}

// The machine's side. It blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum KeyKind {
    Rsa,
    Ecc,
}

/// A TPM with its endorsement key and a new attestation key loaded. Dropping it unloads them.
pub struct Attester;

#[non_exhaustive]
pub struct Quote {
    pub quote: Vec<u8>,
    pub signature: Vec<u8>,
    pub pcrs: Vec<[u8; 32]>,
}

impl Attester {
    /// `tpm` is a device such as /dev/tpmrm0, or `swtpm:HOST:PORT`.
    pub fn open(tpm: &str, kind: KeyKind) -> Result<Self, Error> {
        todo!()
    }
    pub fn endorsement_key(&self) -> &[u8] {
        todo!()
    }
    /// As it is in the chip, if it has one for this key.
    pub fn endorsement_certificate(&self) -> Option<&[u8]> {
        todo!()
    }
    pub fn attestation_key(&self) -> &[u8] {
        todo!()
    }
    pub fn activate(
        &mut self,
        credential: &[u8],
        seed: &[u8],
    ) -> Result<zeroize::Zeroizing<Vec<u8>>, Error> {
        todo!()
    }
    /// It tries again if a PCR changes between the quote and the read.
    pub fn quote(&mut self, nonce: &[u8], pcrs: &[u8]) -> Result<Quote, Error> {
        todo!()
    }
}
