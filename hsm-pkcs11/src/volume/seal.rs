//! Encrypting a record, and cutting it into the values of objects.

use hsm_core::{KeyProtection, Tagger, random_bytes};
use ring::{
    aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey},
    hmac,
};
use zeroize::Zeroizing;

use super::{
    census::Fingerprint,
    label::{MARKER, Unit},
};

pub(super) const FORMAT: u8 = 1;

/// The format, and the number of parts.
pub(super) const PART_HEADER: usize = 3;

/// The nonce and the authentication tag.
pub(super) const OVERHEAD: usize = NONCE_LEN + 16;

/// The other side of the ECDH: a point of P-256 whose private key nobody knows. Its x is the
/// SHA-256 of `hsm-secrets record key point 3`, the first such text to lie on the curve.
pub(super) const POINT: [u8; 65] = *b"\x04\
    \x0c\xd0\xe2\x46\x10\xe9\x4e\x7b\xcc\x9b\x8d\x12\x0a\x2f\xb5\xa2\
    \x74\xf1\x86\x2b\x73\xe2\x45\xc3\x0b\xc1\xfb\x66\x3f\xdc\x2b\x9d\
    \x81\xc2\xf9\xf1\x5e\xbe\x45\xf1\x63\x71\xe3\xaa\xd6\xa6\xb2\x80\
    \x2e\x2e\x98\xf6\x66\x8d\x90\x0e\x42\x3a\x00\x07\xfa\x32\xbb\xd0";

/// The keys of one token.
pub(super) struct Sealer {
    record_key: Zeroizing<Vec<u8>>,
    annex_key: Zeroizing<Vec<u8>>,
    pub(super) tagger: Tagger,
    pub(super) protection: KeyProtection,
}

fn bound_to(unit: Unit, generation: u64) -> Vec<u8> {
    let generation = generation.to_be_bytes();
    match unit {
        Unit::Loose(tag) => [&[unit.format()][..], &tag, &generation[4..]].concat(),
        Unit::Page(page) => [&[unit.format()][..], &page.to_be_bytes(), &generation].concat(),
    }
}

/// The number of parts that a part says it is one of, and its share of the bytes.
pub(super) fn split_part(unit: Unit, value: &[u8]) -> Option<(u16, &[u8])> {
    let (&[format, high, low], share) = value.split_first_chunk()?;
    (format == unit.format()).then_some((u16::from_be_bytes([high, low]), share))
}

/// The fingerprint of a generation, from its joined shares or the first of them.
pub(super) fn fingerprint(sealed: &[u8]) -> Fingerprint {
    sealed.first_chunk().copied().unwrap_or_default()
}

impl Sealer {
    pub(super) fn new(root: &[u8], protection: KeyProtection) -> Self {
        let root = hmac::Key::new(hmac::HMAC_SHA256, root);
        let derive = |purpose: &str| hmac::sign(&root, purpose.as_bytes()).as_ref().to_vec();
        Self {
            record_key: derive("hsm-secrets 1 records").into(),
            annex_key: derive("hsm-secrets 2 annex").into(),
            tagger: Tagger::new(derive("hsm-secrets 1 labels").into()),
            protection,
        }
    }

    /// A name in the annex, which tells nothing of what it is made from.
    pub(super) fn file_name(&self, of: &[u8]) -> String {
        let mac = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &self.annex_key), of);
        hex::encode(&mac.as_ref()[..16])
    }

    /// Made for each use, because `ring` does not wipe its keys.
    fn cipher(&self) -> Option<LessSafeKey> {
        UnboundKey::new(&CHACHA20_POLY1305, &self.record_key).ok().map(LessSafeKey::new)
    }

    /// The values of a generation's objects; `None` if there would be too many.
    pub(super) fn seal(
        &self,
        unit: Unit,
        generation: u64,
        plain: &[u8],
        object_bytes: usize,
    ) -> Option<Vec<Vec<u8>>> {
        let sealed = self.encrypt(&bound_to(unit, generation), plain)?;
        let shares = sealed.chunks(object_bytes - PART_HEADER);
        let count = u16::try_from(shares.len()).ok().filter(|count| *count <= MARKER)?;
        let start = [&[unit.format()][..], &count.to_be_bytes()].concat();
        Some(shares.map(|share| [&start, share].concat()).collect())
    }

    /// Checks and decrypts the joined shares of a generation.
    pub(super) fn open(
        &self,
        unit: Unit,
        generation: u64,
        sealed: &[u8],
    ) -> Option<Zeroizing<Vec<u8>>> {
        self.decrypt(&bound_to(unit, generation), sealed)
    }

    pub(super) fn encrypt(&self, bound_to: &[u8], plain: &[u8]) -> Option<Vec<u8>> {
        let nonce = random_bytes::<NONCE_LEN>();
        let mut sealed = Zeroizing::new([&nonce, plain, &[0; OVERHEAD - NONCE_LEN]].concat());
        let (text, mac) = sealed[NONCE_LEN..].split_at_mut(plain.len());
        let nonce = Nonce::assume_unique_for_key(nonce);
        let made = self.cipher()?.seal_in_place_separate_tag(nonce, Aad::from(bound_to), text);
        mac.copy_from_slice(made.ok()?.as_ref());
        Some(std::mem::take(&mut sealed))
    }

    pub(super) fn decrypt(&self, bound_to: &[u8], sealed: &[u8]) -> Option<Zeroizing<Vec<u8>>> {
        let (nonce, text) = sealed.split_first_chunk()?;
        let (nonce, mut text) =
            (Nonce::assume_unique_for_key(*nonce), Zeroizing::new(text.to_vec()));
        let length =
            self.cipher()?.open_in_place(nonce, Aad::from(bound_to), &mut text).ok()?.len();
        text.truncate(length);
        Some(text)
    }
}
