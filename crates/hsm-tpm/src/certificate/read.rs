//! Taking certificates out of a chip's memory, or out of a file.

use x509_parser::prelude::{FromDer, X509Certificate};

use super::{CHAIN_BYTES, CHAIN_COUNT};
use crate::{EndorsementKey, Error, marshal::LONGEST};

/// The DER certificates at the start, and what follows them. Unused memory may lie between them.
pub(super) fn split(mut bytes: &[u8]) -> (Vec<X509Certificate<'_>>, &[u8]) {
    let mut found = Vec::new();
    loop {
        while let [0 | 0xff, rest @ ..] = bytes {
            bytes = rest;
        }
        let Ok((rest, certificate)) = X509Certificate::from_der(bytes) else {
            return (found, bytes);
        };
        found.push(certificate);
        bytes = rest;
    }
}

/// As many of the certificates in this memory as a verifier takes, with nothing between them.
pub(crate) fn chain_in_chip(memory: &[u8]) -> Vec<u8> {
    let mut chain = Vec::new();
    for certificate in split(memory).0.iter().take(CHAIN_COUNT) {
        if chain.len() + certificate.as_raw().len() <= CHAIN_BYTES {
            chain.extend(certificate.as_raw());
        }
    }
    chain
}

/// The file's certificate for this key, if it has one, and its CAs together with those of `chain`.
pub(crate) fn merge_file(
    key: &EndorsementKey,
    file: &[u8],
    chain: &[u8],
) -> Result<(Option<Vec<u8>>, Vec<u8>), Error> {
    let der = der_of(file)?;
    let (found, rest) = split(&der);
    if found.is_empty() {
        return Err(Error::CertificateFile(
            "it holds no whole X.509 certificate; give DER, or PEM that is saved as UTF-8",
        ));
    }
    if !rest.trim_ascii().is_empty() {
        return Err(DAMAGED);
    }
    let own = found.iter().find(|it| key.is_subject_of(it)).map(X509Certificate::as_raw);
    if own.is_none() && !found.iter().all(|it| it.is_ca()) {
        return Err(Error::CertificateFile(
            "it is for another key; check that it is for this TPM, and for this type of key",
        ));
    }
    let in_chip = split(chain).0;
    let links = found.iter().filter(|it| it.is_ca()).chain(&in_chip);
    let mut links = Vec::from_iter(links.map(X509Certificate::as_raw));
    links.sort_unstable();
    links.dedup();
    let chain = links.concat();
    if links.len() > CHAIN_COUNT || chain.len() > CHAIN_BYTES {
        return Err(Error::CertificateFile(
            "with those in the TPM, it has more than 16 CAs or 16 KiB; keep only this key's issuers",
        ));
    }
    if own.is_some_and(|it| it.len() > LONGEST) {
        return Err(Error::CertificateFile(
            "the key's certificate is larger than 4 KiB; list the key's fingerprint instead",
        ));
    }
    Ok((own.map(Vec::from), chain))
}

const DAMAGED: Error =
    Error::CertificateFile("a certificate in it is damaged or cut short; get a new copy");

fn der_of(file: &[u8]) -> Result<Vec<u8>, Error> {
    const BEGIN: &[u8] = b"-----BEGIN ";
    let begun = file.windows(BEGIN.len()).filter(|it| *it == BEGIN).count();
    if begun == 0 {
        return Ok(file.into());
    }
    // The parser would pass over a block that has no end, and DER that stands before the text.
    let blocks = pem::parse_many(file).ok().filter(|it| it.len() == begun).ok_or(DAMAGED)?;
    let before = split(file).0;
    let blocks = blocks.iter().filter(|it| it.tag().ends_with("CERTIFICATE"));
    let parts = before.iter().map(X509Certificate::as_raw).chain(blocks.map(pem::Pem::contents));
    Ok(parts.flatten().copied().collect())
}
