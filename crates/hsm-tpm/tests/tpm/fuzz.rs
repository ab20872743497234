//! Real evidence, damaged at random. `HSM_INPUTS` sets how many inputs each parser gets.

use std::{
    cell::RefCell,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
};

use fastrand::Rng;
use hsm_testkit::setting;
use hsm_tpm::{AttestationKey, EndorsementKey};

use crate::{
    attester::{forward, serve},
    *,
};

fn mutate(rng: &mut Rng, original: &[u8]) -> Vec<u8> {
    let mut bytes = original.to_vec();
    for _ in 0..rng.usize(1..4) {
        // Most of the structure is near the start.
        let reach = if rng.bool() { bytes.len().min(64) } else { bytes.len() };
        let at = rng.usize(..=reach);
        match (rng.u8(..7), bytes.get_mut(at)) {
            (0 | 1, Some(byte)) => *byte ^= 1 << rng.u8(..8),
            (2, Some(byte)) => *byte = [0, 1, 0x7f, 0x80, 0xff][rng.usize(..5)],
            (3, Some(_)) => drop(bytes.remove(at)),
            (4, _) => bytes.truncate(at),
            (5, _) => drop(bytes.splice(at..at, original[rng.usize(..original.len())..].to_vec())),
            _ => bytes.insert(at, rng.u8(..)),
        }
    }
    bytes
}

/// `holds` must neither panic nor say no.
fn fuzz(original: &[u8], holds: impl Fn(&[u8]) -> bool) {
    let mut rng = Rng::with_seed(setting("HSM_SEED").unwrap_or(1));
    for _ in 0..setting("HSM_INPUTS").unwrap_or(2000) {
        let input = mutate(&mut rng, original);
        let held = input == original
            || catch_unwind(AssertUnwindSafe(|| holds(&input))).is_ok_and(|it| it);
        assert!(held, "failed on {}", hex::encode(input));
    }
}

fn keys_and_quotes(kind: KeyKind) -> Result<()> {
    let tpm = booted()?;
    let mut attester = Attester::open(&tpm.address(), kind)?;
    let (Quote { quote, signature, .. }, values) = our_quote(&mut attester)?;
    let key = AttestationKey::parse(attester.attestation_key())?;
    key.verify_quote(&quote, &signature, NONCE, &values)?;
    fuzz(&quote, |quote| key.verify_quote(quote, &signature, NONCE, &values).is_err());
    // A number of ECDSA may lose a leading zero.
    fuzz(&signature, |other| {
        key.verify_quote(&quote, other, NONCE, &values).is_err()
            || kind == KeyKind::Ecc && other.len() < signature.len()
    });
    // The right outer length lets the damage reach the fields.
    let framed = |area: &[u8]| [&(area.len() as u16).to_be_bytes(), area].concat();
    for public in [attester.endorsement_key(), attester.attestation_key()] {
        let has_one_role = |public: &[u8]| {
            let ek = EndorsementKey::parse(public).map(|ek| ek.make_credential(&key, SECRET));
            let ak = AttestationKey::parse(public);
            let ak = ak.map(|ak| ak.verify_quote(&quote, &signature, NONCE, &values));
            ek.is_err() || ak.is_err()
        };
        fuzz(&public[2..], |area| has_one_role(area) && has_one_role(&framed(area)));
    }
    Ok(())
}

#[test]
fn damaged_rsa_evidence_never_passes_or_panics() -> Result<()> {
    keys_and_quotes(KeyKind::Rsa)
}

#[test]
fn damaged_ecc_evidence_never_passes_or_panics() -> Result<()> {
    keys_and_quotes(KeyKind::Ecc)
}

#[test]
fn a_damaged_certificate_never_says_something_else() -> Result<()> {
    let tpm = Swtpm::start()?;
    let key =
        EndorsementKey::parse(Attester::open(&tpm.address(), KeyKind::Rsa)?.endorsement_key())?;
    let (certificate, maker) = (read(&tpm, "ek.der")?, tpm.maker());
    let signed =
        &certificate[4..][..4 + usize::from(u16::from_be_bytes([certificate[6], certificate[7]]))];
    fuzz(&certificate, |other| {
        key.check_certificate(other, &maker).is_err()
            || other.windows(signed.len()).any(|it| it == signed)
    });
    fuzz(maker.as_bytes(), |other| {
        let serial = key.check_certificate(&certificate, &String::from_utf8_lossy(other));
        serial.ok().is_none_or(|serial| serial == tpm.serial())
    });
    Ok(())
}

#[test]
fn a_damaged_chain_or_file_never_panics() -> Result<()> {
    let tpm = Swtpm::start()?;
    let attester = RefCell::new(Attester::open(&tpm.address(), KeyKind::Rsa)?);
    let key = EndorsementKey::parse(attester.borrow().endorsement_key())?;
    let (certificate, cas) = (read(&tpm, "ek.der")?, pem::parse_many(tpm.maker())?);
    let (root, link) = (pem::encode(&cas[0]), cas[1].contents());
    key.check_certificate_with_chain(&certificate, link, &root)?;
    fuzz(link, |other| {
        let serial = key.check_certificate_with_chain(&certificate, other, &root);
        serial.ok().is_none_or(|serial| serial == tpm.serial())
    });
    for file in [[&certificate, link].concat(), tpm.maker().into()] {
        fuzz(&file, |other| {
            let outcome = attester.borrow_mut().add_certificates(other);
            matches!(outcome, Ok(()) | Err(Error::CertificateFile(_)))
        });
    }
    Ok(())
}

#[test]
fn damaged_responses_never_panic() -> Result<()> {
    let tpm = Swtpm::start()?;
    let (real, mut recorded) = (tpm.address(), BTreeMap::new());
    let mut rng = Rng::with_seed(setting("HSM_SEED").unwrap_or(1));
    let recording = Arc::new(AtomicBool::new(true));
    let live = recording.clone();
    // The TPM answers the first round. After that, its answers are replayed.
    let address = serve(move |command| {
        let code = command[6..10].to_vec();
        let Some(answer) = recorded.get(&code).filter(|_| !live.load(SeqCst)) else {
            let answer = forward(&real, command)?;
            recorded.insert(code, answer.clone());
            return Ok(answer);
        };
        let body =
            if rng.u8(..8) == 0 { mutate(&mut rng, &answer[6..]) } else { answer[6..].into() };
        Ok([&answer[..2], &(body.len() as u32 + 6).to_be_bytes(), &body].concat())
    })?;
    let (mut quoted, mut failed) = (0, 0);
    // A round takes a score of connections.
    for _ in 0..(setting("HSM_INPUTS").unwrap_or(0) / 100).max(200) {
        let outcome = Attester::open(&address, KeyKind::Rsa).and_then(|mut attester| {
            let key = AttestationKey::parse(attester.attestation_key())?;
            let made =
                EndorsementKey::parse(attester.endorsement_key())?.make_credential(&key, SECRET)?;
            attester.activate(&made.credential, &made.seed)?;
            attester.quote(NONCE, &[4])
        });
        recording.store(false, SeqCst);
        *if outcome.is_ok() { &mut quoted } else { &mut failed } += 1;
    }
    assert!(quoted > 1 && failed > 0, "{quoted} rounds got through, and {failed} did not");
    Ok(())
}
