//! Quotes and keys that prove nothing.

use hsm_tpm::{AttestationKey, EndorsementKey};

use crate::*;

#[test]
fn each_bad_quote_is_refused() -> Result<()> {
    let tpm = booted()?;
    for (kind, algorithm, scheme) in KINDS {
        let (foreign, values) = our_quote(&mut Attester::open(&tpm.address(), kind)?)?;
        make_keys(&tpm, algorithm, scheme)?;
        let key = AttestationKey::parse(&read(&tpm, "ak.pub")?)?;
        let check =
            |quote: &[u8], signature: &[u8]| key.verify_quote(quote, signature, NONCE, &values);
        let (quote, signature) = their_quote(&tpm, "sha256:4,7,14")?;
        check(&quote, &signature)?;

        refused(key.verify_quote(&quote, &signature, b"newer", &values), "nonce");
        let mut changed = values.clone();
        changed.insert(7, [0; 32]);
        refused(key.verify_quote(&quote, &signature, NONCE, &changed), "PCR values");
        let renamed = [4, 7, 15].into_iter().zip(values.values().copied()).collect();
        refused(key.verify_quote(&quote, &signature, NONCE, &renamed), "PCR selection");
        refused(check(&foreign.quote, &foreign.signature), "signature");
        refused(check(&[&quote[..], &[0]].concat(), &signature), "left over");
        refused(check(&quote, &[&signature[..], &[0]].concat()), "left over");
        refused(check(&quote[..50], &signature), "cut short");
        refused(check(&vec![0; 1 << 20], &signature), "too large");
        for selection in ["sha256:4,7", "sha1:4,7,14", "sha256:4,7,14+sha1:4"] {
            let (quote, signature) = their_quote(&tpm, selection)?;
            refused(check(&quote, &signature), "PCR selection");
        }

        // The key really signs these two.
        tool(&tpm, "tpm2_certify -c ak.ctx -C ak.ctx -g sha256 -o msg -s sig")?;
        refused(check(&read(&tpm, "msg")?, &read(&tpm, "sig")?), "other than PCRs");
        let made_up = [&[0], &quote[1..]].concat();
        fs::write(tpm.file("msg"), &made_up)?;
        tool(&tpm, &format!("tpm2_sign -c ak.ctx -g sha256 -s {scheme} -o sig msg"))?;
        refused(check(&made_up, &read(&tpm, "sig")?), "not made by a TPM");

        let mut attester = Attester::open(&tpm.address(), kind)?;
        let empty = attester.quote(NONCE, &[])?;
        let key = AttestationKey::parse(attester.attestation_key())?;
        refused(key.verify_quote(&empty.quote, &empty.signature, NONCE, &[].into()), "is empty");
    }
    Ok(())
}

#[test]
fn each_bad_key_is_refused() -> Result<()> {
    let tpm = Swtpm::without_certificate()?;
    let fit = "fixedtpm|fixedparent|sensitivedataorigin|userwithauth|sign";
    for (algorithm, more, cause) in [
        ("rsa2048:rsassa-sha256:null", "", "not restricted"),
        ("ecc256:ecdsa-sha256:null", "", "not restricted"),
        ("rsa1024:rsassa-sha256:null", "|restricted", "RSA-2048"),
        ("ecc384:ecdsa-sha256:null", "|restricted", "P-256"),
        ("ecc256:ecdsa-sha1:null", "|restricted", "scheme"),
        ("hmac", "|restricted", "neither"),
    ] {
        tool(&tpm, &format!("tpm2_createprimary -G {algorithm} -a {fit}{more} -c key.ctx"))?;
        tool(&tpm, "tpm2_readpublic -c key.ctx -o key.pub")?;
        refused(AttestationKey::parse(&read(&tpm, "key.pub")?), cause);
    }
    for (kind, ..) in KINDS {
        let attester = Attester::open(&tpm.address(), kind)?;
        let (ek, ak) = (attester.endorsement_key(), attester.attestation_key());
        let flip = |key: &[u8], at: usize, bit: u8| {
            let mut key = key.to_vec();
            key[at] ^= bit;
            key
        };
        for (at, bit, cause) in [
            (5, 0x0f, "SHA-256"),
            (7, 0x01, "not restricted"),
            (7, 0x02, "decrypt"),
            (7, 0x04, "sign"),
            (9, 0x02, "fixed to its TPM"),
            (9, 0x10, "fixed to its parent"),
            (9, 0x20, "made inside"),
        ] {
            refused(EndorsementKey::parse(&flip(ek, at, bit)), cause);
            refused(AttestationKey::parse(&flip(ak, at, bit)), cause);
        }
        refused(EndorsementKey::parse(ak), "must decrypt");
        refused(AttestationKey::parse(ek), "must sign");
        refused(EndorsementKey::parse(&[ek, &[0]].concat()), "left over");
        refused(AttestationKey::parse(&vec![0; 1 << 20]), "too large");
        // An even modulus, or a point off the curve.
        let (broken, ak) =
            (EndorsementKey::parse(&flip(ek, ek.len() - 1, 1)), AttestationKey::parse(ak)?);
        refused(
            broken.and_then(|ek| ek.make_credential(&ak, SECRET)),
            "endorsement key is refused",
        );
    }
    Ok(())
}
