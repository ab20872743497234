//! What the TPM is told to make.

use crate::{
    KeyKind,
    marshal::{AES_128_CFB, ECC, ECDSA, NULL, P256, RSA, RSASSA, SHA256, sized, words},
};

/// PolicySecret with the endorsement hierarchy.
const POLICY: &[u8; 32] = b"\x83\x71\x97\x67\x44\x84\xb3\xf8\x1a\x90\xcc\x8d\x46\xa5\xd7\x24\
    \xfd\x52\xd7\x6e\x06\x52\x0b\x64\xf2\xa1\xda\x1b\x33\x14\x69\xaa";

/// Templates L-1 and L-2 of the TCG EK Credential Profile. Any change gives another key.
pub(super) fn endorsement_key(kind: KeyKind) -> Vec<u8> {
    creation(kind, 0x0003_00b2, POLICY, &[&AES_128_CFB[..], &[NULL]].concat())
}

/// The usual attributes, and noDA: the key has no password to guess, and without it every power cut
/// would count towards the TPM's lockout.
pub(super) fn attestation_key(kind: KeyKind) -> Vec<u8> {
    let scheme = if kind == KeyKind::Rsa { RSASSA } else { ECDSA };
    creation(kind, 0x0005_0472, &[], &[NULL, scheme, SHA256])
}

/// The NV index where a maker puts the certificate of that endorsement key.
pub(super) fn certificate_index(kind: KeyKind) -> u32 {
    if kind == KeyKind::Rsa { 0x01c0_0002 } else { 0x01c0_000a }
}

/// The parameters of Create and CreatePrimary.
fn creation(kind: KeyKind, attributes: u32, policy: &[u8], schemes: &[u16]) -> Vec<u8> {
    let (algorithm, key) = match kind {
        KeyKind::Rsa => (RSA, [words(&[2048]), vec![0; 4], sized(&[0; 256])]),
        KeyKind::Ecc => (ECC, [words(&[P256, NULL]), sized(&[0; 32]), sized(&[0; 32])]),
    };
    let head = [words(&[algorithm, SHA256]), attributes.to_be_bytes().into(), sized(policy)];
    let area = [head.concat(), words(schemes), key.concat()].concat();
    let (no_password_or_data, no_outside_info, no_pcrs) = (sized(&[0; 4]), sized(&[]), vec![0; 4]);
    [no_password_or_data, sized(&area), no_outside_info, no_pcrs].concat()
}
