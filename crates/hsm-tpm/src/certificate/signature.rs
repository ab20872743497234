//! The signature on one certificate.

use p521::ecdsa::{Signature, VerifyingKey, signature::hazmat::PrehashVerifier};
use ring::digest::{SHA256, SHA384, SHA512, digest};
use x509_parser::{
    oid_registry::{
        OID_NIST_EC_P521, OID_PKCS1_SHA1WITHRSA, OID_SHA1_WITH_RSA, OID_SIG_ECDSA_WITH_SHA256,
        OID_SIG_ECDSA_WITH_SHA384, OID_SIG_ECDSA_WITH_SHA512,
    },
    prelude::{SubjectPublicKeyInfo, X509Certificate},
};

pub(super) fn check(
    subject: &X509Certificate,
    key: &SubjectPublicKeyInfo,
) -> Result<(), &'static str> {
    if [OID_PKCS1_SHA1WITHRSA, OID_SHA1_WITH_RSA].contains(&subject.signature_algorithm.algorithm) {
        return Err("its chain has a signature with SHA-1; put the CA that is so signed in the \
            maker's bundle, or list the key's fingerprint instead");
    }
    let curve = key.algorithm.parameters.as_ref().and_then(|it| it.as_oid().ok());
    let verified = if curve == Some(OID_NIST_EC_P521) {
        verify_p521(subject, &key.subject_public_key.data)
    } else {
        subject.verify_signature(Some(key)).ok()
    };
    verified.ok_or("it does not chain to the maker: a signature is wrong or of an unsupported kind")
}

/// ring lacks this curve. Makers use it with more than one hash.
fn verify_p521(subject: &X509Certificate, point: &[u8]) -> Option<()> {
    let hashes = [
        (OID_SIG_ECDSA_WITH_SHA256, &SHA256),
        (OID_SIG_ECDSA_WITH_SHA384, &SHA384),
        (OID_SIG_ECDSA_WITH_SHA512, &SHA512),
    ];
    let (_, hash) = hashes.iter().find(|(id, _)| *id == subject.signature_algorithm.algorithm)?;
    let hash = digest(hash, subject.tbs_certificate.as_ref());
    let signature = Signature::from_der(&subject.signature_value.data).ok()?;
    VerifyingKey::from_sec1_bytes(point).ok()?.verify_prehash(hash.as_ref(), &signature).ok()
}
