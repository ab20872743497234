//! Public keys, and what makes one fit for its job.

use ring::digest;

use crate::{
    Error,
    marshal::{self, AES_128_CFB, ECC, ECDSA, NULL, P256, RSA, RSASSA, Reader, SHA256},
};

const FIXED_TPM: u32 = 0x2;
const FIXED_PARENT: u32 = 0x10;
const MADE_INSIDE: u32 = 0x20;
const RESTRICTED: u32 = 0x1_0000;
const DECRYPT: u32 = 0x2_0000;
const SIGN: u32 = 0x4_0000;

/// The DER of a SubjectPublicKeyInfo around a modulus of 2048 bits, and before a point of P-256.
const RSA_HEAD: &[u8] = b"\x30\x82\x01\x22\x30\x0d\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x01\x01\
    \x05\x00\x03\x82\x01\x0f\x00\x30\x82\x01\x0a\x02\x82\x01\x01\x00";
const RSA_TAIL: &[u8] = b"\x02\x03\x01\x00\x01";
const ECC_HEAD: &[u8] = b"\x30\x59\x30\x13\x06\x07\x2a\x86\x48\xce\x3d\x02\x01\
    \x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07\x03\x42\x00";

/// Which of a TPM's two standard endorsement keys to use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum KeyKind {
    /// RSA with 2048 bits.
    Rsa,
    /// NIST P-256.
    Ecc,
}

#[derive(Clone, Debug)]
pub(crate) enum Material {
    /// The modulus. The exponent is 65537.
    Rsa(Vec<u8>),
    /// The point, uncompressed: 4, x, y.
    Ecc(Vec<u8>),
}

/// A TPM's identity. It only decrypts.
#[derive(Clone, Debug)]
pub struct EndorsementKey {
    pub(crate) material: Material,
}

/// A key that signs nothing that looks like a quote, unless its TPM made it.
#[derive(Clone, Debug)]
pub struct AttestationKey {
    pub(crate) material: Material,
    /// The hash of its whole public area. A credential is tied to it, and so to the attributes.
    pub(crate) name: Vec<u8>,
}

/// Parses a TPMT_PUBLIC that is restricted to `usage`, which is [`SIGN`] or [`DECRYPT`].
fn parse(what: &'static str, area: &[u8], usage: u32) -> Result<Material, Error> {
    let require = |holds: bool, why| if holds { Ok(()) } else { Err(Error::Key { what, why }) };
    let mut reader = Reader::new(what, area)?;
    let kind = reader.u16()?;
    require(matches!(kind, RSA | ECC), "it is neither an RSA nor an ECC key")?;
    require(reader.u16()? == SHA256, "its name is not hashed with SHA-256")?;
    let attributes = reader.u32()?;
    require(attributes & RESTRICTED != 0, "it is not restricted")?;
    require(attributes & FIXED_TPM != 0, "it is not fixed to its TPM")?;
    require(attributes & FIXED_PARENT != 0, "it is not fixed to its parent")?;
    require(attributes & MADE_INSIDE != 0, "it was not made inside the TPM")?;
    require(matches!(reader.sized()?.len(), 0 | 32), "its policy is not a SHA-256 digest")?;

    let mut expect =
        |words: &[u16], why| words.iter().try_for_each(|word| require(reader.u16()? == *word, why));
    if usage == SIGN {
        require(attributes & (SIGN | DECRYPT) == SIGN, "it must sign, and not decrypt")?;
        let scheme = if kind == RSA { RSASSA } else { ECDSA };
        expect(&[NULL, scheme, SHA256], "its scheme is not RSASSA or ECDSA with SHA-256")?;
    } else {
        require(attributes & (SIGN | DECRYPT) == DECRYPT, "it must decrypt, and not sign")?;
        expect(&AES_128_CFB, "its cipher is not AES-128-CFB")?;
        expect(&[NULL], "it has a scheme")?;
    }
    let material = if kind == RSA {
        expect(&[2048], "it is not RSA-2048")?;
        require(matches!(reader.u32()?, 0 | 65537), "its exponent is not 65537")?;
        let modulus = reader.sized()?;
        let whole = modulus.len() == 256 && modulus[0] >= 0x80 && modulus[255] & 1 == 1;
        require(whole, "its modulus is not an odd number of 2048 bits")?;
        Material::Rsa(modulus.into())
    } else {
        expect(&[P256, NULL], "it is not a plain P-256 key")?;
        Material::Ecc([&[4][..], &reader.scalar()?, &reader.scalar()?].concat())
    };
    reader.end().map(|()| material)
}

impl EndorsementKey {
    /// Reads a TPM2B_PUBLIC. Refuses one that lacks the attributes of an endorsement key.
    pub fn parse(public: &[u8]) -> Result<Self, Error> {
        let what = "endorsement key";
        Ok(Self { material: parse(what, marshal::unwrap_sized(what, public)?, DECRYPT)? })
    }

    /// `sha256:` and the hash of its DER SubjectPublicKeyInfo, in lower-case hex.
    pub fn fingerprint(&self) -> String {
        format!("sha256:{}", hex::encode(digest::digest(&digest::SHA256, &self.der())))
    }

    pub(crate) fn der(&self) -> Vec<u8> {
        match &self.material {
            Material::Rsa(modulus) => [RSA_HEAD, modulus, RSA_TAIL].concat(),
            Material::Ecc(point) => [ECC_HEAD, point].concat(),
        }
    }
}

impl AttestationKey {
    /// Reads a TPM2B_PUBLIC. The key must be restricted, made in its TPM, unable to leave it, and
    /// for signing only.
    pub fn parse(public: &[u8]) -> Result<Self, Error> {
        let what = "attestation key";
        let area = marshal::unwrap_sized(what, public)?;
        let material = parse(what, area, SIGN)?;
        let hash = digest::digest(&digest::SHA256, area);
        Ok(Self { material, name: [&SHA256.to_be_bytes(), hash.as_ref()].concat() })
    }
}
