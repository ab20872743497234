//! Evidence that proves too little.

use std::fs;

use anyhow::{Result, ensure};
use hsm_enrol::wire::{REQUEST_BYTES, TpmKeys, TpmProof};
use hsm_testkit::{Swtpm, ensure_refused};
use serde_json::{Value, json};

use super::{
    by_hand::{answer, blob, keys, open},
    site::Site,
};

pub(super) fn false_evidence(site: &Site) -> Result<()> {
    let (name, other) = ("honest", Swtpm::without_certificate()?);
    let tpm = site.approved(name, "")?;
    let denies = |cause, proof: &TpmProof| site.denies(name, cause, || site.join(name, proof));
    let attributes = "fixedtpm|fixedparent|sensitivedataorigin|userwithauth|sign";
    tpm.tool(&[
        "tpm2_createprimary",
        "-Gecc256:ecdsa-sha256:null",
        "-a",
        attributes,
        "-cfree.ctx",
    ])?;
    tpm.tool(&["tpm2_readpublic", "-cfree.ctx", "-ofree.pub"])?;
    let (mut attester, mut foreign) = (open(&tpm)?, open(&other)?);

    // It is good once. Editing the record ends the token that it got.
    let first = site.proof(name, &mut attester, None)?;
    site.join(name, &first)?;
    site.run(r#"patch hsmmachine honest --type=merge -p={"spec":{"paths":["none"]}}"#)?;
    site.await_no_token()?;
    denies("used", &first)?;
    let fresh = site.proof(name, &mut attester, None)?;
    let (quote, signature) = (first.quote.clone(), first.signature.clone());
    denies("nonce", &TpmProof { quote, signature, ..fresh.clone() })?;
    denies("used", &fresh)?;

    // PCR 16 holds what PCR 15 does, so only the selection in the quote differs.
    for pcrs in [Vec::new(), Vec::from_iter((0..15).chain([16]))] {
        let proof = site.proof(name, &mut attester, Some(&pcrs))?;
        denies("select", &TpmProof { pcrs: first.pcrs.clone(), ..proof })?;
    }
    denies("select", &site.proof(name, &mut attester, Some(&[0, 2, 4, 7]))?)?;

    let unrestricted =
        TpmKeys { attestation_key: fs::read(tpm.file("free.pub"))?.into(), ..keys(&attester) };
    site.denies(name, "restricted", || site.challenge(name, &unrestricted))?;

    let mixed = TpmKeys { attestation_key: blob(foreign.attestation_key()), ..keys(&attester) };
    let challenge = site.challenge(name, &mixed)?;
    let proof = answer(&mut foreign, &challenge, &[0; 32], &challenge.pcrs)?;
    for either in [&mut attester, &mut foreign] {
        let activated = either.activate(challenge.credential.expose(), challenge.seed.expose());
        ensure_refused(activated, "ActivateCredential")?;
    }
    denies("not in the TPM", &proof)
}

pub(super) fn other_keys_and_names(site: &Site) -> Result<()> {
    let (left, _right) = (site.approved("left", "")?, site.approved("right", "")?);
    let unknown = Swtpm::without_certificate()?;
    site.denies("left", "not the listed one", || site.enrol("left", &unknown))?;
    site.denies("right", "not the listed one", || site.enrol("right", &left))?;
    site.denies("new", "under another name", || site.enrol("new", &left))?;
    let proof = site.proof("left", &mut open(&left)?, None)?;
    site.denies("right", "for another name", || site.join("right", &proof))?;

    site.attest("left", &left)?;
    site.revoke("left")?;
    site.denies("left", "revoked", || site.enrol("left", &left))?;
    site.denies("new", "under another name", || site.enrol("new", &left))
}

pub(super) fn other_measurements(site: &Site) -> Result<()> {
    let name = "updated";
    let tpm = site.approved(name, "")?;
    let before = site.proof(name, &mut open(&tpm)?, None)?.pcrs;
    tpm.extend(4, b"another kernel")?;
    site.denies(name, "match none", || site.enrol(name, &tpm))?;
    let proof = site.proof(name, &mut open(&tpm)?, None)?;
    let (old, new) = (hex::encode(before[4].expose()), hex::encode(proof.pcrs[4].expose()));
    site.denies(name, "PCR", || site.join(name, &TpmProof { pcrs: before, ..proof }))?;

    // It shows PCR 4 of one set, and PCR 7 of the other.
    let measure = |set: &str, four: &str, seven: &str| {
        let spec = json!({ "pcrs": { "4": four, "7": seven } });
        site.cluster.apply(&json!({ "apiVersion": "hsm.j5t.io/v1alpha1", "kind": "HSMMeasurement", "metadata": { "name": set }, "spec": spec }))
    };
    measure("one", &old, &old)?;
    measure("two", &new, &new)?;
    site.run(
        r#"patch hsmmachine updated --type=merge -p={"spec":{"measurements":["one","two"]}}"#,
    )?;
    site.denies(name, "match none", || site.enrol(name, &tpm))?;
    measure("two", &new, &old)?;
    site.attest(name, &tpm)?;
    site.revoke(name)
}

pub(super) fn oversized_and_malformed_requests(site: &Site) -> Result<()> {
    let request = |key: String| {
        json!({ "name": "odd", "evidence": { "endorsementKey": key, "attestationKey": "" } })
            .to_string()
    };
    for (name, cause, body) in [
        ("", "limit", request("A".repeat(REQUEST_BYTES))),
        ("", "malformed", "[".repeat(REQUEST_BYTES)),
        ("odd", "malformed", request("not base64".into())),
        ("odd", "key", request("////".repeat(5000))),
    ] {
        site.denies(name, cause, || site.post("tpm/challenge", &body))?;
    }
    Ok(())
}

pub(super) fn pending_machines_are_bounded(site: &Site) -> Result<()> {
    let pending = |at| json!({ "apiVersion": "hsm.j5t.io/v1alpha1", "kind": "HSMMachine", "metadata": { "name": format!("waiting-{at}") }, "spec": {} });
    let items: Value = (1..32).map(pending).collect();
    site.cluster.apply(&json!({ "apiVersion": "v1", "kind": "List", "items": items }))?;
    let (last, late) = (Swtpm::without_certificate()?, Swtpm::without_certificate()?);
    site.refuses("last", "pending", "machine approve last", || site.enrol("last", &last))?;
    site.refuses("late", "pending", "32 machines are pending", || site.enrol("late", &late))?;
    ensure!(site.run("get hsmmachine late --ignore-not-found")?.is_empty());
    site.admin("approve last --yes")?;
    site.refuses("late", "pending", "machine approve late", || site.enrol("late", &late))
}
