//! Endorsement certificates and their chains.

use anyhow::Context;
use hsm_tpm::EndorsementKey;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, CustomExtension, DistinguishedName,
    DnType, IsCa, KeyPair, KeyUsagePurpose, SubjectPublicKeyInfo, date_time_ymd,
};

use crate::*;

#[test]
fn p7_a_padded_certificate_is_cut_and_verified() -> Result<()> {
    let (tpm, stranger) = (Swtpm::start()?, Swtpm::start()?);
    let mut padded = read(&tpm, "ek.der")?;
    padded.resize(1600, 0xff);
    fs::write(tpm.file("padded"), &padded)?;
    tool(&tpm, "tpm2_nvundefine -C p 0x1c00002")?;
    tool(&tpm, "tpm2_nvdefine -C p -s 1600 -a ppwrite|ownerread|no_da|platformcreate 0x1c00002")?;
    assert!(Attester::open(&tpm.address(), KeyKind::Rsa)?.endorsement_certificate().is_none());
    tool(&tpm, "tpm2_nvwrite -C p -i padded 0x1c00002")?;

    let attester = Attester::open(&tpm.address(), KeyKind::Rsa)?;
    assert_eq!(attester.endorsement_certificate(), Some(&padded[..]));
    let key = EndorsementKey::parse(attester.endorsement_key())?;
    assert_eq!(key.check_certificate(&padded, &tpm.maker())?, tpm.serial());
    // The two makers have the same names.
    key.check_certificate(&padded, &(stranger.maker() + &tpm.maker()))?;
    refused(key.check_certificate(&padded, &stranger.maker()), "signature");
    let other = Attester::open(&stranger.address(), KeyKind::Rsa)?;
    let other = other.endorsement_certificate().context("no certificate")?;
    refused(key.check_certificate(other, &stranger.maker()), "another key");
    refused(key.check_certificate(&padded[..500], &tpm.maker()), "not X.509");
    refused(key.check_certificate(&vec![0; 1 << 20], &tpm.maker()), "too large");
    refused(key.check_certificate(&padded, "text"), "PEM");
    Ok(())
}

/// A certificate with an empty subject, and the PEM of its root and its intermediate.
fn chain(spki: &[u8], spoil: fn(&mut [CertificateParams; 3])) -> Result<(Vec<u8>, [String; 2])> {
    let mut all = [Some("root"), Some("intermediate"), None].map(|name| {
        let mut params = CertificateParams::default();
        params.distinguished_name = DistinguishedName::new();
        params.not_after = date_time_ymd(9999, 12, 31);
        if let Some(name) = name {
            params.distinguished_name.push(DnType::CommonName, name);
            params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        }
        params
    });
    spoil(&mut all);
    let [root, middle, leaf] = all;
    let root = CertifiedIssuer::self_signed(root, KeyPair::generate()?)?;
    let middle = CertifiedIssuer::signed_by(middle, KeyPair::generate()?, &root)?;
    let leaf = leaf.signed_by(&SubjectPublicKeyInfo::from_der(spki)?, &middle)?;
    Ok((leaf.der().to_vec(), [root.pem(), middle.pem()]))
}

#[test]
fn each_link_of_the_chain_is_checked() -> Result<()> {
    let tpm = Swtpm::without_certificate()?;
    make_keys(&tpm, "ecc", "ecdsa")?;
    tool(&tpm, "tpm2_readpublic -c ek.ctx -f der -o spki")?;
    let (key, spki) = (EndorsementKey::parse(&read(&tpm, "ek.pub")?)?, read(&tpm, "spki")?);
    let (leaf, bundle) = chain(&spki, |it| it[2].serial_number = Some(0x80ab.into()))?;
    assert_eq!(key.check_certificate(&leaf, &bundle.concat())?, "80ab");
    let [root, intermediate] = bundle;
    refused(key.check_certificate(&leaf, &root), "does not chain");
    assert_eq!(key.check_certificate(&leaf, &intermediate)?, "80ab");
    let refuses = |cause, spoil| -> Result<()> {
        let (leaf, [root, intermediate]) = chain(&spki, spoil)?;
        let link = pem::parse(intermediate)?;
        refused(key.check_certificate_with_chain(&leaf, link.contents(), &root), cause);
        Ok(())
    };
    refuses("expired", |it| it[0].not_after = date_time_ymd(2001, 1, 1))?;
    refuses("expired", |it| it[1].not_after = date_time_ymd(2001, 1, 1))?;
    refuses("not valid yet", |it| it[2].not_before = date_time_ymd(9000, 1, 1))?;
    refuses("not a CA", |it| it[1].is_ca = IsCa::ExplicitNoCa)?;
    refuses("not a CA", |it| it[1].key_usages = vec![KeyUsagePurpose::DigitalSignature])?;
    refuses("so long", |it| it[0].is_ca = IsCa::Ca(BasicConstraints::Constrained(0)))?;
    refuses("critical", |it| add_unknown_extension(&mut it[1]))?;
    refuses("critical", |it| add_unknown_extension(&mut it[2]))
}

fn add_unknown_extension(params: &mut CertificateParams) {
    let mut unknown = CustomExtension::from_oid_content(&[1, 2, 3], vec![5, 0]);
    unknown.set_criticality(true);
    params.custom_extensions.push(unknown);
}
