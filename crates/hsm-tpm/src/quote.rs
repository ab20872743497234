//! Checking a quote.

use std::collections::BTreeMap;

use ring::{digest, signature};

use crate::{
    AttestationKey, Error,
    key::Material,
    marshal::{self, ECDSA, RSASSA, Reader, SHA256},
};

/// A restricted key signs nothing from outside that begins like this.
const TPM_GENERATED: u32 = 0xff54_4347;
const ATTEST_QUOTE: u16 = 0x8018;
const CLOCK_AND_FIRMWARE: usize = 25;
const OTHER_SELECTION: &str = "its PCR selection is not the one that was asked for";

/// A TPM's signed word on its PCRs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Quote {
    /// The TPMS_ATTEST.
    pub quote: Vec<u8>,
    /// The TPMT_SIGNATURE.
    pub signature: Vec<u8>,
    /// The values, in the order in which the PCRs were asked for.
    pub pcrs: Vec<[u8; 32]>,
}

/// What a TPMS_ATTEST says.
pub(crate) struct Statement<'a> {
    nonce: &'a [u8],
    selection: u32,
    digest: &'a [u8],
}

fn require(holds: bool, why: &'static str) -> Result<(), Error> {
    if holds { Ok(()) } else { Err(Error::Quote(why)) }
}

impl<'a> Statement<'a> {
    pub(crate) fn parse(quote: &'a [u8]) -> Result<Self, Error> {
        let mut reader = Reader::new("quote", quote)?;
        require(reader.u32()? == TPM_GENERATED, "it was not made by a TPM")?;
        require(reader.u16()? == ATTEST_QUOTE, "it attests something other than PCRs")?;
        let (_signer, nonce) = (reader.sized()?, reader.sized()?);
        reader.take(CLOCK_AND_FIRMWARE)?;
        let selection = reader.selection()?.ok_or(Error::Quote(OTHER_SELECTION))?;
        let digest = reader.sized()?;
        reader.end().map(|()| Self { nonce, selection, digest })
    }

    pub(crate) fn covers(&self, pcrs: &BTreeMap<u8, [u8; 32]>) -> bool {
        let mut hash = digest::Context::new(&digest::SHA256);
        pcrs.values().for_each(|value| hash.update(value));
        hash.finish().as_ref() == self.digest
    }
}

impl AttestationKey {
    /// Checks that this key signed a quote of this nonce and these values.
    ///
    /// The selection in the quote must be exactly these PCRs of the SHA-256 bank, and not empty.
    pub fn verify_quote(
        &self,
        quote: &[u8],
        signature: &[u8],
        nonce: &[u8],
        pcrs: &BTreeMap<u8, [u8; 32]>,
    ) -> Result<(), Error> {
        let statement = Statement::parse(quote)?;
        self.verify_signature(quote, signature)?;
        require(!nonce.is_empty() && statement.nonce == nonce, "its nonce is not the one given")?;
        require(statement.selection != 0, "its PCR selection is empty")?;
        require(Some(statement.selection) == marshal::mask(pcrs.keys().copied()), OTHER_SELECTION)?;
        require(statement.covers(pcrs), "the PCR values are not those that were quoted")
    }

    fn verify_signature(&self, message: &[u8], bytes: &[u8]) -> Result<(), Error> {
        let mut reader = Reader::new("signature", bytes)?;
        let verdict = match (&self.material, reader.u16()?, reader.u16()?) {
            (Material::Rsa(modulus), RSASSA, SHA256) => {
                let key = signature::RsaPublicKeyComponents { n: &modulus[..], e: &[1, 0, 1] };
                key.verify(&signature::RSA_PKCS1_2048_8192_SHA256, message, reader.sized()?)
            }
            (Material::Ecc(point), ECDSA, SHA256) => {
                signature::UnparsedPublicKey::new(&signature::ECDSA_P256_SHA256_FIXED, point)
                    .verify(message, &[reader.scalar()?, reader.scalar()?].concat())
            }
            _ => return Err(Error::Quote("its signature is not of the attestation key's scheme")),
        };
        reader.end()?;
        require(verdict.is_ok(), "its signature is not the attestation key's")
    }
}
