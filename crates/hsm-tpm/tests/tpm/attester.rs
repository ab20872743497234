//! The machine's side, when things go wrong.

use std::{
    io::{Read, Write},
    net::{TcpListener, TcpStream},
};

use hsm_tpm::{AttestationKey, EndorsementKey};

use crate::*;

/// Listens as swtpm does, and gives the address.
pub(crate) fn serve(
    mut answer: impl FnMut(&[u8]) -> Result<Vec<u8>> + Send + 'static,
) -> Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = format!("swtpm:{}", listener.local_addr()?);
    std::thread::spawn(move || -> Result<()> {
        loop {
            let mut client = listener.accept()?.0;
            let command = message(&mut client)?;
            client.write_all(&answer(&command)?)?;
        }
    });
    Ok(address)
}

pub(crate) fn forward(address: &str, command: &[u8]) -> Result<Vec<u8>> {
    let mut tpm = TcpStream::connect(address.trim_start_matches("swtpm:"))?;
    tpm.write_all(command)?;
    message(&mut tpm)
}

/// Stands before the TPM. `meddle` sees each command's code, and may answer in the TPM's stead.
fn relay(
    tpm: &Swtpm,
    mut meddle: impl FnMut(u16) -> Option<Vec<u8>> + Send + 'static,
) -> Result<String> {
    let address = tpm.address();
    serve(move |command| {
        let answer = meddle(u16::from_be_bytes([command[8], command[9]]));
        answer.map_or_else(|| forward(&address, command), Ok)
    })
}

fn message(stream: &mut TcpStream) -> Result<Vec<u8>> {
    let mut bytes = vec![0; 6];
    stream.read_exact(&mut bytes)?;
    bytes.resize(u16::from_be_bytes([bytes[4], bytes[5]]).into(), 0);
    stream.read_exact(&mut bytes[6..])?;
    Ok(bytes)
}

#[test]
fn a_busy_tpm_is_asked_again() -> Result<()> {
    let (tpm, mut busy) = (booted()?, false);
    let address = relay(&tpm, move |_| {
        busy = !busy;
        busy.then(|| b"\x80\x01\0\0\0\x0a\0\0\x09\x22".into())
    })?;
    let (_, values) = our_quote(&mut Attester::open(&address, KeyKind::Ecc)?)?;
    assert_eq!(values, their_values(&tpm)?);
    Ok(())
}

#[test]
fn a_pcr_that_changes_before_it_is_read_is_quoted_again() -> Result<()> {
    let tpm = std::sync::Arc::new(booted()?);
    let (before, mut once) = (their_values(&tpm)?, Some(tpm.clone()));
    let address = relay(&tpm, move |code| {
        once.take_if(|_| code == 0x17e)?.extend(7, b"late").expect("the PCR is extended");
        None
    })?;
    let mut attester = Attester::open(&address, KeyKind::Ecc)?;
    let (quote, values) = our_quote(&mut attester)?;
    assert_ne!(values, before);
    let key = AttestationKey::parse(attester.attestation_key())?;
    Ok(key.verify_quote(&quote.quote, &quote.signature, NONCE, &values)?)
}

#[test]
fn a_credential_for_another_key_or_tpm_fails_and_nothing_stays_loaded() -> Result<()> {
    let (tpm, other) = (Swtpm::without_certificate()?, Swtpm::without_certificate()?);
    for (kind, ..) in KINDS {
        let mut here = Attester::open(&tpm.address(), kind)?;
        let mut there = Attester::open(&other.address(), kind)?;
        assert!(here.endorsement_certificate().is_none());
        let key = AttestationKey::parse(there.attestation_key())?;
        let made = EndorsementKey::parse(here.endorsement_key())?.make_credential(&key, SECRET)?;
        refused(here.activate(&made.credential, &made.seed), "another key");
        refused(there.activate(&made.credential, &made.seed), "ActivateCredential");
        refused(here.activate(&[0; 70_000], &made.seed), "too large");
        refused(here.quote(NONCE, &[24]), "0 to 23");
        assert_eq!(here.quote(NONCE, &Vec::from_iter(0..24))?.pcrs.len(), 24);
    }
    for handles in ["transient", "loaded-session"] {
        assert_eq!(tool(&tpm, &format!("tpm2_getcap handles-{handles}"))?, "");
    }
    Ok(())
}

#[test]
fn an_unusable_tpm_says_why() -> Result<()> {
    let tpm = Swtpm::without_certificate()?;
    let open = |name| Attester::open(&tpm.file(name).to_string_lossy(), KeyKind::Ecc);
    fs::write(tpm.file("plain"), "kept")?;
    refused(open("missing"), "can't talk");
    refused(open("plain"), "not a character device");
    assert_eq!(read(&tpm, "plain")?, b"kept");
    let web = relay(&tpm, |_| Some(b"HTTP/1.1 400 Bad Request".into()))?;
    refused(Attester::open(&web, KeyKind::Ecc), "not a TPM's");
    tool(&tpm, "tpm2_changeauth -c e locked")?;
    refused(Attester::open(&tpm.address(), KeyKind::Ecc), "password");
    Ok(())
}
