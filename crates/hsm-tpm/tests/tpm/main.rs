//! Both sides of attestation, against swtpm and tpm2-tools.

mod agreement;
mod attester;
mod certificates;
mod fuzz;
mod makers;
mod refusals;

use std::{collections::BTreeMap, fs};

use anyhow::Result;
use hsm_testkit::Swtpm;
use hsm_tpm::{Attester, Error, KeyKind, Quote};

/// Each with its name in tpm2-tools, and that of its scheme.
const KINDS: [(KeyKind, &str, &str); 2] =
    [(KeyKind::Rsa, "rsa", "rsassa"), (KeyKind::Ecc, "ecc", "ecdsa")];
const NONCE: &[u8] = b"fresh";
const SECRET: &[u8; 32] = b"thirty-two bytes that are secret";
const PCRS: [u8; 3] = [4, 7, 14];

fn tool(tpm: &Swtpm, line: &str) -> Result<String> {
    tpm.tool(&Vec::from_iter(line.split_whitespace()))
}

fn read(tpm: &Swtpm, name: &str) -> Result<Vec<u8>> {
    Ok(fs::read(tpm.file(name))?)
}

/// A TPM whose [`PCRS`] all differ.
fn booted() -> Result<Swtpm> {
    let tpm = Swtpm::without_certificate()?;
    PCRS.iter().try_for_each(|pcr| tpm.extend(*pcr, &[*pcr]))?;
    Ok(tpm)
}

/// Has tpm2-tools make ek.ctx, ek.pub, ak.ctx and ak.pub.
fn make_keys(tpm: &Swtpm, algorithm: &str, scheme: &str) -> Result<()> {
    tool(tpm, &format!("tpm2_createek -c ek.ctx -G {algorithm} -u ek.pub"))?;
    tool(tpm, &format!("tpm2_createak -C ek.ctx -c ak.ctx -G {algorithm} -s {scheme} -u ak.pub"))?;
    Ok(())
}

/// A quote of [`NONCE`] by tpm2-tools, and its signature.
fn their_quote(tpm: &Swtpm, selection: &str) -> Result<(Vec<u8>, Vec<u8>)> {
    let nonce = hex::encode(NONCE);
    tool(tpm, &format!("tpm2_quote -c ak.ctx -l {selection} -q {nonce} -g sha256 -m msg -s sig"))?;
    Ok((read(tpm, "msg")?, read(tpm, "sig")?))
}

fn their_values(tpm: &Swtpm) -> Result<BTreeMap<u8, [u8; 32]>> {
    tool(tpm, "tpm2_pcrread sha256:4,7,14 -o values")?;
    Ok(PCRS.into_iter().zip(read(tpm, "values")?.as_chunks().0.iter().copied()).collect())
}

fn our_quote(attester: &mut Attester) -> Result<(Quote, BTreeMap<u8, [u8; 32]>)> {
    let quote = attester.quote(NONCE, &PCRS)?;
    let values = PCRS.into_iter().zip(quote.pcrs.clone()).collect();
    Ok((quote, values))
}

#[track_caller]
fn refused<T>(outcome: Result<T, Error>, cause: &str) {
    let said = outcome.map_or_else(|error| error.to_string(), |_| "accepted".into());
    assert!(said.contains(cause), "expected `{cause}`, got `{said}`");
}
