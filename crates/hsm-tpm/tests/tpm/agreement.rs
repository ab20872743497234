//! What we make, tpm2-tools takes, and the other way round.

use hsm_testkit::ensure_refused;
use hsm_tpm::{AttestationKey, EndorsementKey};
use ring::digest::{SHA256, digest};

use crate::*;

/// What tpm2-tools puts before a credential.
const MAGIC: &[u8] = b"\xba\xdc\xc0\xde\0\0\0\x01";

#[test]
fn the_endorsement_key_and_its_fingerprint_are_the_standard_ones() -> Result<()> {
    let tpm = Swtpm::without_certificate()?;
    for (kind, algorithm, _) in KINDS {
        let ours = Attester::open(&tpm.address(), kind)?.endorsement_key().to_vec();
        tool(&tpm, &format!("tpm2_createek -c ek.ctx -G {algorithm} -u ek.pub"))?;
        assert_eq!(ours, read(&tpm, "ek.pub")?);
        tool(&tpm, "tpm2_readpublic -c ek.ctx -f der -o spki")?;
        let hash = hex::encode(digest(&SHA256, &read(&tpm, "spki")?));
        assert_eq!(EndorsementKey::parse(&ours)?.fingerprint(), format!("sha256:{hash}"));
    }
    Ok(())
}

#[test]
fn the_tools_activate_our_credential() -> Result<()> {
    let tpm = Swtpm::without_certificate()?;
    for (_, algorithm, scheme) in KINDS {
        make_keys(&tpm, algorithm, scheme)?;
        let key = AttestationKey::parse(&read(&tpm, "ak.pub")?)?;
        let made = EndorsementKey::parse(&read(&tpm, "ek.pub")?)?.make_credential(&key, SECRET)?;
        fs::write(tpm.file("blob"), [MAGIC, &made.credential, &made.seed].concat())?;
        tool(&tpm, "tpm2_startauthsession --policy-session -S s.ctx")?;
        tool(&tpm, "tpm2_policysecret -S s.ctx -c e")?;
        tool(&tpm, "tpm2_activatecredential -c ak.ctx -C ek.ctx -i blob -o out -P session:s.ctx")?;
        tool(&tpm, "tpm2_flushcontext s.ctx")?;
        assert_eq!(read(&tpm, "out")?, SECRET);
    }
    Ok(())
}

#[test]
fn we_activate_the_credential_of_the_tools() -> Result<()> {
    let (tpm, verifier) = (Swtpm::without_certificate()?, Swtpm::without_certificate()?);
    for (kind, ..) in KINDS {
        let mut attester = Attester::open(&tpm.address(), kind)?;
        fs::write(verifier.file("ek.pub"), attester.endorsement_key())?;
        fs::write(verifier.file("secret"), SECRET)?;
        let name = hex::encode(digest(&SHA256, &attester.attestation_key()[2..]));
        tool(&verifier, &format!("tpm2_makecredential -u ek.pub -s secret -n 000b{name} -o blob"))?;
        let blob = read(&verifier, "blob")?.split_off(MAGIC.len());
        let (credential, seed) = blob.split_at(2 + usize::from(blob[1]));
        assert_eq!(*attester.activate(credential, seed)?, SECRET);
    }
    Ok(())
}

#[test]
fn quotes_pass_in_both_directions() -> Result<()> {
    let tpm = booted()?;
    for (kind, algorithm, scheme) in KINDS {
        make_keys(&tpm, algorithm, scheme)?;
        let ((quote, signature), values) =
            (their_quote(&tpm, "sha256:4,7,14")?, their_values(&tpm)?);
        let key = AttestationKey::parse(&read(&tpm, "ak.pub")?)?;
        key.verify_quote(&quote, &signature, NONCE, &values)?;

        let mut attester = Attester::open(&tpm.address(), kind)?;
        let (quote, ours) = our_quote(&mut attester)?;
        assert_eq!(ours, values);
        fs::write(tpm.file("ak.pub"), attester.attestation_key())?;
        fs::write(tpm.file("msg"), quote.quote)?;
        fs::write(tpm.file("sig"), quote.signature)?;
        drop(attester);
        let check = "tpm2_checkquote -u ak.pub -m msg -s sig -g sha256 -q";
        tool(&tpm, &format!("{check} {}", hex::encode(NONCE)))?;
        ensure_refused(tool(&tpm, &format!("{check} 00")), "nonce")?;
    }
    Ok(())
}
